"""A fitted separator on disk, in the units of the user's features."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from heliostat_algorithms.adaptive_gd.datasets import Dataset
from heliostat_algorithms.adaptive_gd.model import Model
from heliostat_algorithms.common.classifiers import Label, as_trained
from heliostat_base.errors import UsageError

_CARD, _WEIGHTS = "adaptive_gd.json", "weights.safetensors"


class Card(BaseModel):
    """The contents of adaptive_gd.json."""

    format: Literal[1] = 1
    slope: float
    log_risk: float
    classes: list[Label] = Field(min_length=1, max_length=2)  # as in `Dataset`
    columns: list[str] | None = None


@dataclass(frozen=True)
class Separator:
    card: Card
    weight: np.ndarray  # (units, features); a hyperplane has one unit
    bias: np.ndarray

    @classmethod
    def of(cls, model: Model, data: Dataset, weights: np.ndarray, log_risk: float) -> Self:
        card = Card(slope=model.slope, log_risk=log_risk, classes=data.classes, columns=data.columns)
        return cls(card, *data.in_user_units(weights))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_file({"weight": self.weight, "bias": self.bias}, folder / _WEIGHTS)
        (folder / _CARD).write_text(self.card.model_dump_json(indent=2))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        try:
            card, arrays = Card.model_validate_json(Path(folder, _CARD).read_bytes()), load_file(Path(folder, _WEIGHTS))
            return cls(card, arrays["weight"], arrays["bias"])
        except (OSError, KeyError, ValidationError, SafetensorError) as error:
            raise UsageError(f"{folder} is not a model that adaptive_gd saved: {error}") from None

    def scores(self, features: np.ndarray, columns: list[str] | None = None) -> np.ndarray:
        """Above 0 for the positive class. They grow with η and the steps, so they are not log-odds."""
        rows = as_trained(features, columns, self.card.columns, self.weight.shape[1])
        activations = rows.reshape(len(rows), -1) @ self.weight.T + self.bias
        return (Model(len(self.weight), self.card.slope).gains(activations) * activations).sum(axis=1)

    def predict(self, features: np.ndarray, columns: list[str] | None = None) -> np.ndarray:
        """Each row's label or, for one class against several, whether the row is of that class."""
        positive = self.scores(features, columns) > 0
        return np.array(self.card.classes)[positive.astype(int)] if len(self.card.classes) == 2 else positive

    def as_predicted(self, labels: np.ndarray) -> np.ndarray:
        """True labels, in the form that `predict` gives."""
        if len(self.card.classes) == 2:
            return labels
        (name,) = self.card.classes
        if isinstance(name, str):
            return np.strings.lower(np.strings.strip(labels.astype(str))) == name.strip().lower()
        return labels == name
