"""A trace: who delivered each round's gradient, and how old it was."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from heliostat_base.errors import UsageError


@dataclass(frozen=True)
class Trace:
    """The arrivals, one a round. A worker and its job number fix a gradient's sample. Times are in seconds."""

    source_rounds: np.ndarray
    workers: np.ndarray
    jobs: np.ndarray
    starts: np.ndarray | None = None
    ends: np.ndarray | None = None

    @classmethod
    def of_delays(cls, delays: ArrayLike) -> Self:
        rounds = np.arange(np.size(delays))
        return cls(rounds - np.asarray(delays, np.int64), np.zeros_like(rounds), rounds)

    @classmethod
    def of_arrivals(cls, arrivals: ArrayLike) -> Self:
        """Build a trace from rows of (source round, worker, job, start, end)."""
        table = np.reshape(arrivals, (-1, 5))
        sources, workers, jobs = table[:, :3].astype(np.int64).T
        return cls(sources, workers, jobs, table[:, 3], table[:, 4])

    def __len__(self) -> int:
        return len(self.source_rounds)

    @property
    def delays(self) -> np.ndarray:
        return np.arange(len(self)) - self.source_rounds

    def first(self, rounds: int) -> Self:
        if len(self) < rounds:
            raise UsageError(f"The trace has {len(self):,} rounds, fewer than steps={rounds}. Pass steps={len(self)}.")
        return replace(self, **{name: column[:rounds] for name, column in vars(self).items() if column is not None})

    def without_delays(self) -> Self:
        """Return a trace of the same samples at the same times, each taken at the newest point."""
        return replace(self, source_rounds=np.arange(len(self)))

    def has_barriers(self) -> bool:
        """Whether several workers made more than one step, each starting only once all had delivered."""
        rounds = np.arange(len(self))
        count = len(np.unique(self.workers))
        waited = (self.source_rounds >= rounds - rounds % count).all() and self.delays.max() == count - 1
        return 1 < count < len(self) and bool(waited)

    def quantile(self, share: float) -> int:
        """τ_q: the delay of rank ⌈qT⌉, without interpolation."""
        rank = max(1, math.ceil(round(share * len(self), 9)))  # 0.07 * 100 is a little above 7
        return int(np.partition(self.delays, rank - 1)[rank - 1])

    def guaranteed_updates(self, size: int) -> int:
        """The updates that Algorithm 1 is sure to finish: the best ⌊m / (B + d_(m))⌋.

        Of the m rounds with the smallest delays, a batch accepts at most B, and can reject only those in its first
        d_(m) rounds.
        """
        return int((np.arange(1, len(self) + 1) // (size + np.sort(self.delays))).max())


def periodic_trace(rounds: int, delay: int) -> Trace:
    """Build a trace in which every fourth gradient is fresh, and the others are `delay` rounds old."""
    t = np.arange(rounds)
    return Trace.of_delays(np.where(t % 4 == 0, 0, np.minimum(t, min(delay, rounds))))
