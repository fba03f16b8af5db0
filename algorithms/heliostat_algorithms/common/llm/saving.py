"""Results that name a model. An endpoint's key is left out when they are saved, and given again to load them."""

from pathlib import Path
from typing import Self

from pydantic import SecretStr

from heliostat_algorithms.common.llm.config import Endpoint, ModelSpec
from heliostat_algorithms.common.saving import ModelCard
from heliostat_algorithms.common.settings import Settings
from heliostat_base.errors import UsageError


class Saved(ModelCard, Settings, ser_json_inf_nan="null"):
    KIND = "a saved result"
    name: str  # of the model
    model: ModelSpec
    validation: float | None = None  # the score that it was chosen on

    def save(self, folder: Path) -> None:
        self._with_key(None).write_to(folder)

    @classmethod
    def load(cls, path: str | Path, api_key: SecretStr | str | None = None) -> Self:
        """Load a saved result from its folder, or from the file in it."""
        try:
            return cls.read_from(path)._with_key(api_key)
        except UsageError:  # its details may quote a key
            raise UsageError(f"{path} holds no {cls.FILE} that this version of Heliostat can use.") from None

    def _with_key(self, api_key: SecretStr | str | None) -> Self:
        if not isinstance(self.model, Endpoint):
            return self
        key = SecretStr(api_key) if isinstance(api_key, str) else api_key
        return self.model_copy(update={"model": self.model.model_copy(update={"api_key": key})})
