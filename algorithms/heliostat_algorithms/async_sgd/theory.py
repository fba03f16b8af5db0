"""The steps and batch sizes that the guarantees prescribe.

f is β-smooth, a gradient's noise is σ, F ≥ f(w_0) - f* and D ≥ |w_0 - w*|. An epoch makes K updates of B gradients.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

Schedule = Literal["non_convex", "convex", "accelerated"]


class Constant(NamedTuple):
    value: float
    origin: Literal["supplied", "computed", "estimated"]


@dataclass(frozen=True)
class Constants:
    smoothness: float
    noise: float
    gap: float
    distance: float

    def largest_step(self, accelerated: bool) -> float:
        return 1 / ((4 if accelerated else 1) * self.smoothness)

    def step(self, accelerated: bool, size: int, updates: int) -> float:
        """Return Algorithm 1's step, which balances the noise against the distance left."""
        variance = self.noise**2 / size
        if not variance:
            return self.largest_step(accelerated)
        if accelerated:
            squared = 3 * self.distance**2 / (4 * variance * updates * (updates + 1) ** 2)
        else:
            squared = 2 * self.gap / (variance * self.smoothness * updates)
        return min(self.largest_step(accelerated), math.sqrt(squared))

    def epoch_size(self, schedule: Schedule, updates: int) -> int:
        """Return the sweep's B, at which noise costs about as much as making only K updates."""
        beta, reach = self.smoothness, (self.smoothness * self.distance) ** 2
        ratio = {
            "non_convex": updates / (2 * beta * self.gap),
            "convex": updates / reach,
            "accelerated": updates * (updates + 1) ** 2 / (12 * reach),
        }[schedule]
        return max(1, math.ceil(self.noise**2 * ratio))

    def non_convex_bound(self, updates: int) -> float:
        """Bound the expected |∇f|² at a random iterate of a finished epoch."""
        return 6 * self.smoothness * self.gap / updates

    def accelerated_bound(self, updates: int) -> float:
        """Bound the expected f - f* of a finished epoch."""
        return 12 * self.smoothness * self.distance**2 / (updates * (updates + 1))


def quantile_plan(rounds: int, quantile: float, delay_bound: int) -> tuple[int, int]:
    """B and K, such that K updates are sure to finish if that share of the delays is within the bound."""
    return max(1, delay_bound), max(1, math.floor(quantile * rounds / (1 + 2 * delay_bound)))
