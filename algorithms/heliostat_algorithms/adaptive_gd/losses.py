"""Losses ℓ of a margin, as logarithms: at large steps the risk itself overflows and underflows within a few steps."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.settings import resolve
from heliostat_base.errors import UsageError

_TAIL = 36.0  # beyond it, 1 + exp(-m) rounds to 1


class Loss(ABC):
    """A positive, decreasing ℓ. Subclass it for a loss of your own; the first two methods are enough."""

    @abstractmethod
    def log_value(self, margins: np.ndarray) -> np.ndarray:
        """ln ℓ(m)."""

    @abstractmethod
    def log_slope(self, margins: np.ndarray) -> np.ndarray:
        """ln(-ℓ'(m))."""

    def log_slope_at_risk(self, log_risk: float, lowest: float, highest: float) -> float:
        """ln(-ℓ'(ℓ⁻¹(L))), by which the step is divided. ℓ⁻¹(L) lies between the lowest and the highest margin."""
        from scipy.optimize import brentq

        def excess(margin: float) -> float:
            return float(self.log_value(np.array([margin]))[0]) - log_risk

        if excess(lowest) <= 0 or excess(highest) >= 0:  # all margins are equal, up to rounding
            return float(self.log_slope(np.array([lowest]))[0])
        return float(self.log_slope(np.array([brentq(excess, lowest, highest, maxiter=1000)]))[0])


class Exponential(Loss):
    """exp(-m). The step is η / L."""

    def log_value(self, margins: np.ndarray) -> np.ndarray:
        return -margins

    def log_slope(self, margins: np.ndarray) -> np.ndarray:
        return -margins

    def log_slope_at_risk(self, log_risk: float, lowest: float, highest: float) -> float:
        return log_risk


class Logistic(Loss):
    """ln(1 + exp(-m)). The step is η / (1 - exp(-L))."""

    def log_value(self, margins: np.ndarray) -> np.ndarray:
        return np.where(margins > _TAIL, -margins, np.log(np.logaddexp(0, -np.minimum(margins, _TAIL))))

    def log_slope(self, margins: np.ndarray) -> np.ndarray:
        return -np.logaddexp(0, margins)

    def log_slope_at_risk(self, log_risk: float, lowest: float, highest: float) -> float:
        return log_risk if log_risk < -_TAIL else math.log(-math.expm1(-math.exp(log_risk)))


def make_loss(name: str, arguments: dict[str, Any]) -> Loss:
    factory = {"exponential": Exponential, "logistic": Logistic}.get(name) or resolve("loss", name)
    with refusing(f"loss={name} cannot be built with these loss_args", TypeError):
        loss = factory(**arguments)
    if not isinstance(loss, Loss):
        raise UsageError(f"loss={name} must be a subclass of {Loss.__module__}.Loss.")
    # A wrong derivative would not fail; it would descend on some other loss.
    margins, step = np.array([-2.3, -0.4, 0.7, 3.1]), 1e-6
    measured = (loss.log_value(margins - step) - loss.log_value(margins + step)) / (2 * step)
    if not np.allclose(measured, np.exp(loss.log_slope(margins) - loss.log_value(margins)), rtol=1e-4):
        raise UsageError(f"loss={name}: log_slope is not ln(-ℓ') of the ℓ whose logarithm log_value gives.")
    return loss
