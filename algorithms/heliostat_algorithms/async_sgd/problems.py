"""What is minimised. Every worker samples the same distribution, so dropping a slow one's gradients adds no bias."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from heliostat_algorithms.async_sgd.config import AsyncSGDConfig, QuadraticConfig
from heliostat_algorithms.async_sgd.streams import Purpose, Streams
from heliostat_algorithms.async_sgd.theory import Constant
from heliostat_algorithms.common.classifiers import Label, encode_labels
from heliostat_base.errors import UsageError

_NOISE_SAMPLES = 256


@dataclass(frozen=True)
class Dataset:
    """A user's rows, ready for a model."""

    inputs: np.ndarray  # (features - mean) / scale, rows first
    targets: np.ndarray  # places in `classes`, or amounts if there are none
    classes: list[Label] | None
    mean: np.ndarray
    scale: np.ndarray
    columns: list[str] | None

    @classmethod
    def prepare(
        cls, config: AsyncSGDConfig, features: np.ndarray, labels: np.ndarray | None, columns: list[str] | None = None
    ) -> Self:
        if config.task == "classification":
            classes, targets = encode_labels(labels)
        elif labels is None or labels.dtype.kind not in "biuf":
            raise UsageError("task=regression needs a column of numbers to predict. Name it with label=NAME.")
        else:
            classes, targets = None, labels.astype(float)
        features = features.astype(float)
        mean, scale = np.zeros(features.shape[1:]), np.ones(features.shape[1:])
        if config.standardise:
            # A constant column's deviation is rounding error, not always zero.
            mean = features.mean(axis=0)
            scale = np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), 1.0)
        return cls((features - mean) / scale, targets, classes, mean, scale, columns)


class Problem(ABC):
    """A function to minimise, with its gradients and the four constants of `theory.Constants`."""

    start: np.ndarray
    convex = True

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the tensors that a point holds, end to end."""
        return [self.start.shape]

    @abstractmethod
    def gradient(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An unbiased gradient. A stack of points shares one sample."""

    @abstractmethod
    def full_gradient(self, point: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def error(self, point: np.ndarray) -> float:
        """f - f*, or f where f* is unknown."""

    def tensors(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """Return the named arrays that a saved model holds."""
        return {"weight": point}

    @abstractmethod
    def smoothness(self) -> Constant: ...

    @abstractmethod
    def distance(self) -> Constant: ...

    def gap(self) -> Constant:
        return Constant(self.error(self.start), "computed")

    def noise(self) -> Constant:
        """Estimate σ from gradients drawn at the start."""
        streams = Streams(0, Purpose.ESTIMATE)
        mean = self.full_gradient(self.start)
        noises = (self.gradient(self.start, streams.at(0, draw)) - mean for draw in range(_NOISE_SAMPLES))
        return Constant(math.sqrt(np.mean([each @ each for each in noises])), "estimated")


class Quadratic(Problem):
    def __init__(self, config: QuadraticConfig) -> None:
        self.start = np.ones(config.dimensions)
        self.curvatures = np.geomspace(1 / config.condition, 1, config.dimensions)
        self._noise, self._deviation = config.noise, config.noise / math.sqrt(config.dimensions)

    def gradient(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.curvatures * point + rng.normal(0, self._deviation, len(self.start))

    def full_gradient(self, point: np.ndarray) -> np.ndarray:
        return self.curvatures * point

    def error(self, point: np.ndarray) -> float:
        return float(self.curvatures @ point**2 / 2)

    def smoothness(self) -> Constant:
        return Constant(1.0, "computed")

    def distance(self) -> Constant:
        return Constant(math.sqrt(len(self.start)), "computed")

    def noise(self) -> Constant:
        return Constant(self._noise, "computed")


class Logistic(Problem):
    """The mean of ln(1 + exp(-y x·w)), plus penalty * |w|². An intercept is the last weight, and is penalised too."""

    def __init__(self, data: Dataset, config: AsyncSGDConfig) -> None:
        if data.classes is None or len(data.classes) != 2:
            found = f"{len(data.classes):,} classes" if data.classes else "amounts"
            raise UsageError(f"Logistic regression needs two classes, and the labels are {found}. Try model=mlp.")
        inputs = data.inputs.reshape(len(data.inputs), -1)
        self._width = inputs.shape[1]
        if config.intercept:
            inputs = np.column_stack([inputs, np.ones(len(inputs))])
        self._signed = inputs * (2.0 * data.targets - 1)[:, None]
        self._penalty, self._batch_size = config.penalty, config.batch_size
        self.start = np.zeros(inputs.shape[1])

    def loss(self, point: np.ndarray) -> float:
        return float(np.logaddexp(0, -self._signed @ point).mean() + self._penalty * point @ point)

    def _gradient_on(self, rows: np.ndarray, point: np.ndarray) -> np.ndarray:
        pulls = np.exp(-np.logaddexp(0, point @ rows.T))
        return 2 * self._penalty * point - pulls @ rows / len(rows)

    def gradient(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._gradient_on(self._signed[rng.integers(len(self._signed), size=self._batch_size)], point)

    def full_gradient(self, point: np.ndarray) -> np.ndarray:
        return self._gradient_on(self._signed, point)

    @cached_property
    def minimum(self) -> tuple[np.ndarray, float]:
        from scipy.optimize import minimize

        options = {"ftol": 0, "gtol": 1e-10, "maxiter": 5000}
        found = minimize(self.loss, self.start, jac=self.full_gradient, method="L-BFGS-B", options=options)
        return found.x, float(found.fun)

    def error(self, point: np.ndarray) -> float:
        return self.loss(point) - self.minimum[1]

    def tensors(self, point: np.ndarray) -> dict[str, np.ndarray]:
        return {"weight": point[: self._width], "bias": point[self._width :].sum(keepdims=True)}

    def smoothness(self) -> Constant:
        """The curvature at w = 0, where it is largest."""
        largest = np.linalg.norm(self._signed, 2) ** 2 / (4 * len(self._signed))
        return Constant(float(largest + 2 * self._penalty), "computed")

    def distance(self) -> Constant:
        return Constant(float(np.linalg.norm(self.minimum[0])), "computed")
