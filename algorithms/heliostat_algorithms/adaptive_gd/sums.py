"""The few sums over the rows that a step needs. Parts of the rows can compute them apart and merge them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from heliostat_algorithms.adaptive_gd.losses import Logistic, Loss
from heliostat_algorithms.adaptive_gd.model import Model


def log_sum_exp(values: np.ndarray) -> float:
    """Return ln Σ exp(values). SciPy's takes ten times as long on a few hundred values."""
    top = values.max()
    return float(top + np.log(np.exp(values - top).sum()))


@dataclass(frozen=True)
class Score:
    """How some rows fare at one point."""

    rows: int
    mistakes: int  # a margin of 0 is one
    lowest: float  # of the margins
    highest: float
    log_total: float  # ln Σ ℓ(m_i)
    log_logistic_total: float  # the same for the logistic loss, by which all methods are compared

    @property
    def log_risk(self) -> float:
        return self.log_total - math.log(self.rows)

    @property
    def log_logistic_risk(self) -> float:
        return self.log_logistic_total - math.log(self.rows)

    @classmethod
    def merge(cls, parts: Sequence["Score"]) -> "Score":
        rows, mistakes, lowest, highest, own, logistic = np.array([[*vars(part).values()] for part in parts]).T
        counts = int(rows.sum()), int(mistakes.sum())
        return cls(*counts, float(lowest.min()), float(highest.max()), log_sum_exp(own), log_sum_exp(logistic))


@dataclass(frozen=True)
class Pull:
    """-Σ ∇ℓ(m_i) = exp(top) * direction, and -Σ ℓ'(m_i) = exp(top) * total."""

    score: Score
    top: float
    total: float
    direction: np.ndarray

    @classmethod
    def merge(cls, parts: Sequence["Pull"]) -> "Pull":
        top = max(part.top for part in parts)
        shares = np.exp([part.top - top for part in parts])
        direction = np.tensordot(shares, [part.direction for part in parts], 1)
        total = float(shares @ [part.total for part in parts])
        return cls(Score.merge([part.score for part in parts]), top, total, direction)


class Rows(Protocol):
    def score(self, weights: np.ndarray) -> Score: ...
    def pull(self, weights: np.ndarray) -> Pull: ...


class Shard:
    """Rows in this process. On a GPU, the two matrix products run there, in float64."""

    def __init__(self, inputs: np.ndarray, signs: np.ndarray, model: Model, loss: Loss, device: str = "cpu") -> None:
        self._signs, self._model, self._loss, self._device = signs, model, loss, device
        self._inputs = self._placed(inputs)

    def score(self, weights: np.ndarray) -> Score:
        return self._score(self._margins(weights)[0])

    def pull(self, weights: np.ndarray) -> Pull:
        margins, gains = self._margins(weights)
        log_slopes = self._loss.log_slope(margins)
        top = float(log_slopes.max())
        slopes = np.exp(log_slopes - top)
        direction = self._fetched(self._placed(gains * slopes[:, None]).T @ self._inputs)
        return Pull(self._score(margins), top, float(slopes.sum()), direction)

    def _margins(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        activations = self._fetched(self._inputs @ self._placed(weights).T)  # (rows, units)
        gains = self._signs[:, None] * self._model.gains(activations)
        return (gains * activations).sum(axis=1), gains

    def _score(self, margins: np.ndarray) -> Score:
        totals = (log_sum_exp(loss.log_value(margins)) for loss in (self._loss, Logistic()))
        return Score(len(margins), int((margins <= 0).sum()), float(margins.min()), float(margins.max()), *totals)

    def _placed(self, array: np.ndarray) -> Any:
        if self._device == "cpu":
            return array
        import torch

        return torch.tensor(array, device=self._device)

    def _fetched(self, array: Any) -> np.ndarray:
        return array if self._device == "cpu" else array.cpu().numpy()
