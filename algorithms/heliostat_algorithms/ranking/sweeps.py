"""Methods that work on many pairs at once: RMO-WST's outer loop, and two that take every pair."""

import math
from itertools import count

import numpy as np

from heliostat_algorithms.ranking.arena import Arena, Pair, Test
from heliostat_algorithms.ranking.graph import Graph, pairs_in
from heliostat_algorithms.ranking.pair_tests import PairTest, spread


def probe(arena: Arena, graph: Graph, test: PairTest, delta: float, top: int | None = None) -> None:
    """RMO-WST: find the best unranked item, again and again, by sweeps over the pairs that touch an unbeaten one.

    Two equal leaders would take the whole budget and leave the easy pairs below them open. So a pair waits once it
    has had its allowance, which doubles after each pass down the order. With ample budget none ever waits.
    """
    size, levels = arena.size, np.ones_like(arena.made)
    for halvings in reversed(range(math.ceil(math.log2(4 * max(size, 1))) + 1)):
        unranked = np.ones(size, dtype=bool)
        while size - unranked.sum() < min(top or size, size) and not arena.stopped:
            leaders = unranked & ~graph.beats[unranked].any(axis=0)
            wanted = graph.undecided & np.outer(unranked, unranked) & (leaders[:, None] | leaders)
            if halvings:
                wanted &= arena.made <= arena.affordable / 2**halvings
            if not (pairs := arena.askable(pairs_in(wanted))):
                unranked &= ~leaders
                continue
            lowest = int(min(levels[pair] for pair in pairs))
            pairs = [pair for pair in pairs if levels[pair] == lowest]
            answers = arena.run([test(pair, lowest, delta / math.comb(size, 2)) for pair in pairs])
            for pair, answer in zip(pairs, answers, strict=True):
                graph.add(pair, answer)
                levels[pair] += 1


def all_pairs(arena: Arena, graph: Graph, test: PairTest, delta: float) -> None:
    pairs = pairs_in(graph.undecided)
    for level in count(1):
        if arena.stopped or not (pairs := arena.askable(pairs)):
            return
        answers = arena.run([test(pair, level, delta / math.comb(arena.size, 2)) for pair in pairs])
        for pair, answer in zip(pairs, answers, strict=True):
            graph.add(pair, answer)
        pairs = [pair for pair, answer in zip(pairs, answers, strict=True) if not answer]


def uniform(arena: Arena, graph: Graph) -> None:
    """Spends the budget evenly on pairs and judges, in growing rounds, and decides nothing."""

    def ask(pair: Pair, queries: int) -> Test:
        yield spread(arena, pair, arena.judges.available(pair), queries)
        return 0

    while not arena.stopped and (pairs := arena.askable(pairs_in(graph.undecided))):
        each = max(1, min(arena.queries // 4, arena.budget - arena.queries) // len(pairs))
        arena.run([ask(pair, each) for pair in pairs])
