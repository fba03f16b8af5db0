"""Results that name a model. An endpoint's key is left out when they are saved, and given again to load them."""

import json
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import SecretStr

from heliostat_algorithms.common.llm.config import Endpoint, ModelSpec
from heliostat_algorithms.common.settings import Settings
from heliostat_base.errors import UsageError


class Saved(Settings):
    FILE: ClassVar[str]
    format: Literal[1] = 1
    name: str  # of the model
    model: ModelSpec
    validation: float | None = None  # the score that it was chosen on

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self.FILE).write_text(self._with_key(None).model_dump_json(indent=2), "utf-8")

    @classmethod
    def load(cls, path: str | Path, api_key: SecretStr | str | None = None) -> Self:
        """`path` is the saved folder, or the file in it."""
        file = Path(path, cls.FILE) if Path(path).is_dir() else Path(path)
        try:
            return cls.model_validate(json.loads(file.read_bytes()))._with_key(api_key)
        except (OSError, ValueError):
            raise UsageError(f"{path} holds no {cls.FILE} that this version of Heliostat can use.") from None

    def _with_key(self, api_key: SecretStr | str | None) -> Self:
        if not isinstance(self.model, Endpoint):
            return self
        key = SecretStr(api_key) if isinstance(api_key, str) else api_key
        return self.model_copy(update={"model": self.model.model_copy(update={"api_key": key})})
