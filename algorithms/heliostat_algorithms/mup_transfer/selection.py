"""What a sweep's curves say: which setting leads at each step, and what choosing it there would have cost."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from heliostat_base.errors import UsageError

Setting = TypeVar("Setting", bound=Hashable)
Curve = tuple[np.ndarray, np.ndarray]  # steps, losses


@dataclass(frozen=True)
class Sweep(Generic[Setting]):
    settings: list[Setting]
    steps: np.ndarray
    losses: np.ndarray  # [settings, steps]: the mean over seeds, and +∞ once any of them has diverged or ended

    @classmethod
    def of(cls, curves: Mapping[Setting, Sequence[Curve]]) -> "Sweep[Setting]":
        """Average the seeds on the longest curve's steps, interpolating the others. NaN marks no measurement."""
        measured = {setting: [_measured(*curve) for curve in seeds] for setting, seeds in curves.items()}
        grid = max(
            (steps[steps > 0] for seeds in measured.values() for steps, _ in seeds),
            key=lambda steps: (steps.max(initial=0), len(steps)),
        )
        if not len(grid):
            raise UsageError("The curves have no finite loss after step 0.")

        def on_grid(steps: np.ndarray, losses: np.ndarray) -> np.ndarray:
            return np.interp(grid, steps, losses, left=np.inf, right=np.inf) if len(steps) else grid * np.inf

        means = [np.mean([on_grid(*curve) for curve in seeds], axis=0) for seeds in measured.values()]
        return cls(list(curves), grid, np.array(means))

    def leader(self, share: float = 1.0) -> Setting:
        """The setting with the lowest loss at the step nearest to this share of the run."""
        return self.settings[self.losses[:, np.abs(self.steps - share * self.steps[-1]).argmin()].argmin()]

    def regret(self, setting: Setting) -> float:
        """Return a setting's final loss over the best one, less 1."""
        final = self.losses[:, -1]
        if not 0 < final.min() < np.inf:
            raise UsageError(f"Regret needs a best final loss that is positive and finite, not {final.min():g}.")
        return float(final[self.settings.index(setting)] / final.min() - 1)

    @property
    def regrets(self) -> np.ndarray:
        """The regret of the choice at each step."""
        return np.array([self.regret(self.settings[index]) for index in self.losses.argmin(axis=0)])

    def safe_from(self, tolerance: float) -> float:
        """The step from which on every choice has at most this regret."""
        return float(self.steps[np.logical_and.accumulate(self.regrets[::-1] <= tolerance)[::-1]][0])


def _measured(steps: np.ndarray, losses: np.ndarray) -> Curve:
    known = np.isfinite(steps) & np.isfinite(losses)
    order = np.argsort(steps[known])
    if (np.diff(steps[known][order]) == 0).any():
        raise UsageError("A step occurs twice in one run. Tell runs apart in `config` and `seed` columns.")
    return steps[known][order], losses[known][order]
