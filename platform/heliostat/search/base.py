"""What a study asks of a searcher and of a scheduler.

Both know a config by its number in the study, and see only its objectives' means over seeds. The base classes are the
plain cases: a fixed list of configs, each of which runs to its end.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Means = Mapping[str, float]  # by objective
Values = dict[str, Any]  # the swept fields, by dotted name
Ending = Literal["complete", "pruned", "failed"]


def are_finite(means: Means) -> bool:
    return all(map(math.isfinite, means.values()))


def even_rungs(interval: int, budget: int) -> range:
    """Return each multiple of `interval`, except one that is too near the end to be worth a restart."""
    return range(interval, budget - interval // 2, interval)


class Searcher:
    """Chooses the configs to try."""

    def __init__(self, listed: Sequence[Values]) -> None:
        self._listed = listed
        self._taken = 0

    @property
    def exhausted(self) -> bool:
        return self._taken >= len(self._listed)

    def suggest(self, number: int) -> tuple[int, Values] | None:
        """Return the next config's place in the grid and its values, or None to wait for more results."""
        self._taken += 1
        return 0, self._listed[self._taken - 1]

    def replay(self, number: int, grid_index: int, values: Values) -> None:
        """Count a suggestion that an earlier launch stored."""
        self._taken += 1

    def report(self, number: int, step: int, means: Means) -> None:
        """Note that a config has reached a rung."""

    def close(self, number: int, ending: Ending, means: Means) -> None:
        """Note that a config has ended."""


@dataclass(frozen=True)
class Decision:
    """What becomes of a config that waits at a rung."""

    number: int
    action: Literal["run", "prune"]
    until: int | None = None  # the rung to run to; None is the job's end
    donor: int | None = None  # PBT: the config whose checkpoints it continues from
    values: Values | None = None  # PBT: its values from now on


class Scheduler:
    """Decides which configs go on at each rung. `rungs` are the steps at which a config waits for that."""

    admits_all_first = False  # it ranks whole rungs, so it must know every config
    has_history = False  # a trial's result depends on other trials, so no other study may reuse it

    def __init__(self, rungs: Sequence[int] = ()) -> None:
        self.rungs = rungs

    def rung_after(self, step: float) -> int | None:
        return next((rung for rung in self.rungs if rung > step), None)

    def add(self, number: int, values: Values) -> None:
        """Note that a config starts towards the first rung."""

    def report(self, number: int, step: int, means: Means) -> list[Decision]:
        """Note that a config waits at the rung `step`. The decisions may concern any config that waits."""
        return []

    def close(self, number: int, means: Means | None) -> list[Decision]:
        """Note that a config ran to its end or, if `means` is None, failed."""
        return []

    def release(self) -> list[Decision]:
        """Decide about the configs that wait, now that none runs and no more will come."""
        return []

    def resume(self, number: int, values: Values) -> None:
        """Note that a config leaves its rung, with these values."""

    def series(self, parent: int | None, values: Values) -> dict[str, float]:
        """Return the metrics that a trial logs as it continues from the config `parent`."""
        return {}
