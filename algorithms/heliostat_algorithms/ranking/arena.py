"""Run tests of pairs against the judges: side by side, in a fixed order, and within the budget."""

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cache
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
Array = NDArray[np.float64]
Pair = tuple[int, int]


class Ask(NamedTuple):
    """Fresh queries on a pair to some distinct judges: `counts` each, and `total` in all."""

    pair: Pair
    judges: Counts
    counts: Counts | int
    total: int


class Tally(NamedTuple):
    """How often each judge asked was for the pair's first item, and against it. `made` also counts failed queries."""

    won: Counts
    lost: Counts
    made: int
    tossed: Pair = (0, 0)  # of all those won, and of those lost, the ties that a coin decided


Test = Generator[Ask, Tally, int]
"""A test of a pair. It returns 1 if the first item is better, -1 if the second is, and 0 if unsure."""


class Judges(Protocol):
    """The judges of one ranking. `prices` are expected dollars for a query; the other arrays are totals by judge."""

    kind: str
    items: list[str]
    names: list[str]
    prices: Array
    failed: Counts
    ties: Counts
    is_capped: bool

    @property
    def dollars(self) -> Array: ...
    def available(self, pair: Pair) -> Counts: ...
    def answer(self, asks: Sequence[Ask]) -> list[Tally]: ...


def streams(seed: Sequence[int], purpose: int) -> Callable[[Pair], np.random.Generator]:
    """A generator for each pair, so that what happens to one pair does not depend on the others."""
    of = cache(lambda low, high: np.random.default_rng([*seed, purpose, low, high]))
    return lambda pair: of(min(pair), max(pair))


class Arena:
    """Runs tests. `wins[i, j, u]` counts judge u's verdicts for i over j, and `made[i, j]`, with i < j, the queries."""

    def __init__(self, judges: Judges, budget: int, seed: Sequence[int], max_dollars: float = math.inf) -> None:
        self.judges, self.budget, self.queries = judges, budget, 0
        self.size = len(judges.items)
        self.generator = streams(seed, 0)
        self.wins = np.zeros((self.size, self.size, len(judges.names)), dtype=np.int64)
        self.made = np.zeros((self.size, self.size), dtype=np.int64)
        self._tossed = np.zeros_like(self.made)
        self.stopped: Literal["queries", "dollars", "examples"] | None = None
        self.after_batch: Callable[[], None] = lambda: None
        self._max_dollars = max_dollars

    @property
    def affordable(self) -> float:
        """The queries that both caps allow in all, at the mean price so far."""
        dollars = self.judges.dollars.sum()
        return min(self.budget, self._max_dollars * self.queries / dollars) if dollars else self.budget

    @property
    def points(self) -> Array:
        """[i, j]: the verdicts of all judges for i over j, with a tie as half of one."""
        return self.wins.sum(axis=2) + (self._tossed.T - self._tossed) / 2

    def askable(self, pairs: Iterable[Pair]) -> list[Pair]:
        """Those of the pairs that some judge can still be asked about."""
        return [pair for pair in pairs if len(self.judges.available(pair))]

    def agreement(self, beats: NDArray[np.bool_]) -> tuple[Counts, Counts]:
        """Each judge's verdicts for the winners of these pairs, and against them."""
        return self.wins[beats].sum(axis=0), self.wins[beats.T].sum(axis=0)

    def run(self, tests: Sequence[Test]) -> list[int]:
        """Run tests together, with one request of each in a batch. A test that a cap cuts short is unsure."""
        results = [0] * len(tests)
        waiting: dict[int, Tally | None] = dict.fromkeys(range(len(tests)))
        while waiting:
            asks, left = {}, self.budget - self.queries
            for index, tally in waiting.items():
                try:
                    ask = next(tests[index]) if tally is None else tests[index].send(tally)
                except StopIteration as finished:
                    results[index] = finished.value
                    continue
                if ask.total > left:
                    self.stopped = self.stopped or "queries"
                if not self.stopped:
                    asks[index], left = ask, left - ask.total
            waiting = dict(zip(asks, self._answer(list(asks.values())), strict=True)) if asks else {}
        return results

    def _answer(self, asks: Sequence[Ask]) -> list[Tally]:
        tallies = self.judges.answer(asks)
        for ((first, second), judges, _, _), (won, lost, made, tossed) in zip(asks, tallies, strict=True):
            self.wins[first, second][judges] += won
            self.wins[second, first][judges] += lost
            self._tossed[first, second] += tossed[0]
            self._tossed[second, first] += tossed[1]
            self.made[min(first, second), max(first, second)] += made
            self.queries += made
        if self.judges.is_capped:
            self.stopped = "dollars"
        self.after_batch()
        return tallies
