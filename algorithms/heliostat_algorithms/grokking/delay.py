"""How long generalisation comes after the fit, on any training curves."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from heliostat_base.errors import UsageError


@dataclass(frozen=True)
class Curves:
    """Values at increasing times. NaN marks a time at which a curve was not measured."""

    time: np.ndarray
    train_loss: np.ndarray
    test_loss: np.ndarray
    test_accuracy: np.ndarray


@dataclass(frozen=True)
class Delay:
    """When a model fitted and generalised. A time is None if its threshold was not reached for good by `end`."""

    fitted_at: float | None
    generalised_at: float | None
    end: float
    rise: float | None  # the test loss over its running minimum, at its largest

    @property
    def is_censored(self) -> bool:
        return self.fitted_at is None or self.generalised_at is None

    @property
    def decades(self) -> float:
        """log10(t_gen / t_fit), with the end of the run in place of a time that was never reached."""
        return math.log10((self.generalised_at or self.end) / (self.fitted_at or self.end))

    def __str__(self) -> str:
        if self.fitted_at is None:
            return "unknown: the training set was not fitted"
        bound = "more than " if self.is_censored else ""
        return f"{bound}{self.decades:.2f} decades"


def measure(curves: Curves, fit_loss: float = 0.05, accuracy: float = 0.95) -> Delay:
    """Measure the delay by last crossings: a curve that touches its threshold and leaves has not arrived."""
    if not (curves.time > 0).any():
        raise UsageError("The curves need a step above 0.")
    time = np.maximum(curves.time, curves.time[curves.time > 0].min())  # step 0 has no logarithm
    losses = curves.test_loss[curves.test_loss > 0]
    return Delay(
        fitted_at=_stays_from(time, curves.train_loss, curves.train_loss <= fit_loss),
        generalised_at=_stays_from(time, curves.test_accuracy, curves.test_accuracy >= accuracy),
        end=float(time[-1]),
        rise=float((losses / np.minimum.accumulate(losses)).max()) if len(losses) else None,
    )


def summary_metrics(delays: Collection[Delay]) -> dict[str, float]:
    """Medians over runs, and the share of them that are censored."""
    columns = {
        "delay": [each.decades for each in delays],
        "rise": [each.rise for each in delays if each.rise],
        "generalised_log10_time": [math.log10(each.generalised_at) for each in delays if each.generalised_at],
    }
    medians = {name: float(np.median(values)) for name, values in columns.items() if values}
    return medians | {"censored": sum(each.is_censored for each in delays) / len(delays)}


def _stays_from(time: np.ndarray, values: np.ndarray, is_met: np.ndarray) -> float | None:
    measured = ~np.isnan(values)
    stays = np.logical_and.accumulate(is_met[measured][::-1])[::-1]
    return float(time[measured][stays][0]) if stays.any() else None


def recorded_curves(
    step: np.ndarray, train_loss: np.ndarray, test_loss: np.ndarray | None, test_accuracy: np.ndarray
) -> Curves:
    """Make curves of one run's rows in a user's table, in any order, with accuracy as a share or in percent.

    A step may have several rows, as Lightning and transformers log training and evaluation apart.
    """
    if np.isnan(step).any() or (step < 0).any():
        raise UsageError("Each row of the curves needs a step of 0 or more.")
    for name, values in ("training loss", train_loss), ("test accuracy", test_accuracy):
        if np.isnan(values).all():
            raise UsageError(f"The curves have no {name}.")
    if np.nanmin(test_accuracy) < 0 or np.nanmax(test_accuracy) > 100:
        raise UsageError("The test accuracy must be a share or a percentage.")
    shares = test_accuracy / (100 if np.nanmax(test_accuracy) > 1 else 1)
    losses = np.full(len(step), np.nan) if test_loss is None else test_loss
    return Curves(np.unique(step), *(_by_step(step, values) for values in (train_loss, losses, shares)))


def _by_step(step: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The value at each of the distinct steps, in their order."""
    steps, places = np.unique(step, return_inverse=True)
    measured = ~np.isnan(values)
    repeated = steps[np.bincount(places[measured], minlength=len(steps)) > 1]
    if repeated.size:
        raise UsageError(f"Step {repeated[0]:g} occurs twice. Tell runs apart in a `config` or `seed` column.")
    merged = np.full(len(steps), np.nan)
    merged[places[measured]] = values[measured]
    return merged
