"""Trained weights on disk, and their predictions for new rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from heliostat_algorithms.async_sgd.config import AsyncSGDConfig
from heliostat_algorithms.async_sgd.problems import Dataset, Problem
from heliostat_algorithms.common.classifiers import Label, as_trained
from heliostat_algorithms.common.saving import ModelCard
from heliostat_base.errors import UsageError

if TYPE_CHECKING:
    from torch import nn


class Card(ModelCard):
    FILE = "async_sgd.json"
    KIND = "a model that async_sgd saved"
    model: str
    error: float
    classes: list[Label] | None = None
    columns: list[str] | None = None


@dataclass(frozen=True)
class Trained:
    card: Card
    weights: dict[str, np.ndarray]  # a network's state_dict, or `weight` and `bias`
    scaling: dict[str, np.ndarray]  # the model reads (features - mean) / scale

    @classmethod
    def of(cls, config: AsyncSGDConfig, problem: Problem, data: Dataset | None, point: np.ndarray) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):
            error = problem.error(point)
        if data is None:
            return cls(Card(model="quadratic", error=error), problem.tensors(point), {})
        card = Card(model=config.model or "logistic", error=error, classes=data.classes, columns=data.columns)
        return cls(card, problem.tensors(point), {"mean": data.mean, "scale": data.scale})

    def save(self, folder: Path) -> None:
        self.card.write_to(folder, weights=self.weights, scaling=self.scaling)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        card = Card.read_from(folder)
        return cls(card, card.read_weights(folder, "weights", "numpy"), card.read_weights(folder, "scaling", "numpy"))

    def predict(
        self, features: np.ndarray, columns: list[str] | None = None, module: "nn.Module | None" = None
    ) -> np.ndarray:
        """A label or an amount for each row. For a model of your own, pass a `module` to load the weights into."""
        if not self.scaling:
            raise UsageError("The saved model is a quadratic's minimiser, which predicts nothing.")
        mean, scale = self.scaling["mean"], self.scaling["scale"]
        inputs = (as_trained(features, columns, self.card.columns, mean.size).reshape(-1, *mean.shape) - mean) / scale
        if self.card.model == "logistic":
            scores = inputs.reshape(len(inputs), -1) @ self.weights["weight"] + self.weights["bias"]
            return np.array(self.card.classes)[(scores > 0).astype(int)]
        from heliostat_algorithms.async_sgd import network

        if self.card.model == "mlp":
            width, hidden = self.weights["3.weight"].shape
            module = network.mlp(inputs[0].size, width, hidden)
        elif module is None:
            raise UsageError(f"These weights belong to {self.card.model!r}. Pass that model and its model_args too.")
        outputs = network.apply(module, self.weights, inputs)
        return np.array(self.card.classes)[outputs.argmax(axis=1)] if self.card.classes else outputs.ravel()
