"""How a study talks to a searcher and a scheduler. Both see candidates: configs, each with its mean over seeds.

The base classes are the plain cases: a list of points, each run to its end.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from heliostat.storage.records import Decision

Means = Mapping[str, float]
Values = dict[str, Any]


class Suggester:
    def __init__(self, points: Sequence[Values]) -> None:
        self._points, self._taken = points, 0

    @property
    def exhausted(self) -> bool:
        return self._taken >= len(self._points)

    def suggest(self, candidate: int) -> tuple[int, Values] | None:
        """The stream (grid point) that the values come from, and the values. None means "not now"."""
        self._taken += 1
        return 0, self._points[self._taken - 1]

    def replay(self, candidate: int, stream: int, values: Values) -> None:
        """Take up a suggestion that an earlier launch stored."""
        self._taken += 1

    def report(self, candidate: int, step: int, means: Means) -> None:
        """The candidate reached a rung."""

    def close(self, candidate: int, how: Literal["complete", "pruned", "failed"], means: Means) -> None:
        """The candidate will not be heard of again."""


class Scheduler:
    admits_all_first = False  # it ranks whole rungs, so it must know every candidate
    has_history = False  # results depend on other trials, so none can be reused

    def add(self, candidate: int, values: Values) -> int | None:
        """Returns the first rung."""
        return None

    def report(self, candidate: int, step: int, means: Means) -> list[Decision]:
        """The candidate waits at a rung. Decisions may concern any waiting candidate."""
        return []

    def close(self, candidate: int, means: Means | None) -> list[Decision]:
        """The candidate ran to its end or, without means, failed."""
        return []

    def rung_after(self, step: int) -> int | None:
        return None

    def changed(self, candidate: int, values: Values) -> None:
        """The candidate goes on with these values."""

    def series(self, parent: int | None, values: Values) -> dict[str, float]:
        """What a trial logs as it continues from the candidate `parent` with these values."""
        return {}

    def release(self) -> list[Decision]:
        """Nothing runs and nothing more will be added: decide about those that wait."""
        return []
