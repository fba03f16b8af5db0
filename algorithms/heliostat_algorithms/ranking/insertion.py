"""Methods that insert one item at a time into a sorted list: RMO-SST's outer loop, and binary insertion."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import count

import numpy as np

from heliostat_algorithms.ranking.arena import Arena, Counts, Pair, Test
from heliostat_algorithms.ranking.graph import Graph
from heliostat_algorithms.ranking.pair_tests import PairTest, pooled

Locate = Callable[[int, list[int]], int]
"""Finds the slot of an item in a list that runs from best to worst."""

_STEP_SUCCESS = 15 / 16  # q: the least probability that a step of the walk goes the right way


class _Stopped(Exception):
    pass


def insert_all(arena: Arena, graph: Graph, locate: Locate, after_each: Callable[[], None] = lambda: None) -> None:
    ranked = [0]
    for item in range(1, arena.size):
        try:
            slot = locate(item, ranked)
        except _Stopped:
            return
        for better in ranked[max(0, slot - 1) : slot]:
            graph.add((better, item))
        for worse in ranked[slot : slot + 1]:
            graph.add((item, worse))
        ranked.insert(slot, item)
        after_each()


def _compare(arena: Arena, test: PairTest, pair: Pair, levels: Iterable[int], delta: float) -> int:
    for level in levels:
        if not len(arena.judges.available(pair)):
            arena.stopped = "examples"
        elif answer := arena.run([test(pair, level, delta)])[0]:
            return answer
        if arena.stopped:
            raise _Stopped
    return 0


def by_bisection(arena: Arena, test: PairTest, delta: float) -> Locate:
    comparisons = sum(length.bit_length() for length in range(arena.size))

    def locate(item: int, ranked: list[int]) -> int:
        low, high = 0, len(ranked)
        while low < high:
            middle = (low + high) // 2
            is_better = _compare(arena, test, (item, ranked[middle]), count(1), delta / comparisons) > 0
            low, high = (low, middle) if is_better else (middle + 1, high)
        return low

    return locate


def by_tree_walk(arena: Arena, test: PairTest, delta: float) -> Locate:
    """Locate as RMO-SST does: walk t compares up to level t at a constant error, and corrects it by backing up."""

    def locate(item: int, ranked: list[int]) -> int:
        share = 6 * delta / (arena.size - 1)
        walks = (_walk(arena, test, item, ranked, t, share / (math.pi * t) ** 2) for t in count(1))
        return next(slot for slot in walks if slot is not None)

    return locate


def _walk(arena: Arena, test: PairTest, item: int, ranked: list[int], levels: int, delta: float) -> int | None:
    """Find the item's slot, or None. A node is the open interval between two positions, from -1 to len(ranked)."""

    def against(position: int, comparisons: int) -> int:
        if position in (-1, len(ranked)):
            return -1 if position < 0 else 1
        error = 1 - _STEP_SUCCESS ** (1 / comparisons)
        return _compare(arena, test, (item, ranked[position]), range(1, levels + 1), error)

    def lies_between(low: int, high: int, comparisons: int) -> bool:
        return against(low, comparisons) < 0 and against(high, comparisons) > 0

    def child(low: int, high: int, comparisons: int) -> tuple[int, int]:
        middle = (low + high) // 2
        answer = against(middle, comparisons) or arena.generator((item, ranked[middle])).random() - 0.5
        return (low, middle) if answer > 0 else (middle, high)

    steps = math.ceil(max(4 * math.ceil(1 + math.log2(len(ranked) + 1)), 512 / 25 * math.log(2 / delta)))
    path, counters = [(-1, len(ranked))], Counter[int]()
    for step in range(1, steps + 1):
        low, high = path[-1]
        if len(path) == 1:
            path.append(child(low, high, 1))
        elif high - low > 1:
            if lies_between(low, high, 3):
                path.append(child(low, high, 3))
            else:
                path.pop()
        elif lies_between(low, high, 2):
            counters[high] += 1
            if counters[high] > step / 2 + math.sqrt(step / 2 * math.log((math.pi * step) ** 2 / (3 * delta))) + 1:
                return high
        elif counters[high]:
            counters[high] -= 1
        else:
            path.pop()
    return next((slot for slot, counter in counters.items() if counter >= 1 + 5 * steps / 16), None)


class DroppingJudges:
    """Ada-IIR's pooled test, without the judges that agree with the list clearly less than another does."""

    def __init__(self, arena: Arena, graph: Graph, delta: float) -> None:
        self._arena, self._graph, self._delta = arena, graph, delta
        self.active: Counts = np.arange(len(arena.judges.names))

    def __call__(self, pair: Pair, level: int, delta: float) -> Test:
        return pooled(self._arena, pair, level, delta, self.active)

    def drop(self) -> None:
        agreed, disagreed = (counts[self.active] for counts in self._arena.agreement(self._graph.beats))
        if fewest := (agreed + disagreed).min():
            means = agreed / (agreed + disagreed)
            radius = math.sqrt(math.log(2 * len(self._arena.judges.names) / self._delta) / (2 * fewest))
            self.active = self.active[means + radius >= means.max() - radius]
