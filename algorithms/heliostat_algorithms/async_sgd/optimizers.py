"""The inner optimisers. They are synchronous, and never see a delay.

A point is a float64 array that is never changed in place, so whoever holds an old one holds the past. It has shape
(weights,), or (k, weights) with `lr` of shape (k, 1): which gradients a method accepts does not depend on the step,
so k steps can be tried in one pass.
"""

from abc import ABC, abstractmethod

import numpy as np

from heliostat_algorithms.async_sgd.state import Stateful
from heliostat_algorithms.async_sgd.streams import Purpose, Streams

Step = float | np.ndarray


class Optimizer(Stateful, ABC):
    @abstractmethod
    def query(self) -> np.ndarray:
        """Where the next gradient is wanted."""

    @abstractmethod
    def update(self, gradient: np.ndarray, scale: float = 1.0) -> None:
        """Take one step, `scale` times as long as usual."""

    @abstractmethod
    def output(self) -> np.ndarray:
        """The answer so far."""


class Descent(Optimizer):
    """An optimiser that queries its iterate. It answers with the last one, a mean, or a uniformly drawn one."""

    saved = ("point", "answer", "updates")

    def __init__(self, start: np.ndarray, output: str, seed: int) -> None:
        self.point = self.answer = start
        self.updates = 0
        self._rule, self._draws = output, Streams(seed, Purpose.OUTPUT)

    @abstractmethod
    def _moved(self, gradient: np.ndarray, scale: float) -> np.ndarray: ...

    def query(self) -> np.ndarray:
        return self.point

    def update(self, gradient: np.ndarray, scale: float = 1.0) -> None:
        queried, self.point = self.point, self._moved(gradient, scale)
        self.updates += 1
        if self._rule == "last":
            self.answer = self.point
        elif self._rule == "average":  # of w_1 … w_K, as in the convex bound
            self.answer = self.answer + (self.point - self.answer) / self.updates
        elif self._rule == "recent":  # w_k has weight k (k + 1) (k + 2), so the start is soon forgotten
            self.answer = self.answer + (self.point - self.answer) * (4 / (self.updates + 3))
        elif self._draws.at(0, self.updates).random() < 1 / self.updates:  # of w_0 … w_(K-1), as in the non-convex one
            self.answer = queried

    def output(self) -> np.ndarray:
        return self.answer


class SGD(Descent):
    def __init__(self, start: np.ndarray, lr: Step, output: str = "last", seed: int = 0) -> None:
        super().__init__(start, output, seed)
        self._lr = lr

    def _moved(self, gradient: np.ndarray, scale: float) -> np.ndarray:
        return self.point - (self._lr * scale) * gradient


class Accelerated(Optimizer):
    """Lan's accelerated stochastic approximation (AC-SA). Its guarantee needs lr ≤ 1/(4β)."""

    saved = ("x", "y", "k")

    def __init__(self, start: np.ndarray, lr: Step) -> None:
        self.x = self.y = start
        self.k = 1
        self._lr = lr

    def query(self) -> np.ndarray:
        return self.y + 2 / (self.k + 1) * (self.x - self.y)

    def update(self, gradient: np.ndarray, scale: float = 1.0) -> None:
        self.x = self.x - (self._lr * (scale * self.k)) * gradient
        self.y = self.query()  # the same blend, of the new x
        self.k += 1

    def output(self) -> np.ndarray:
        return self.y
