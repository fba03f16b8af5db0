"""Looks for judges that lean against the others, which the guarantee assumes away.

If no judge leans against the true order, and that order was found, an audit finds something with probability at
most delta. Its three checks take a third of that each.
"""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, betaln

from heliostat_algorithms.ranking.arena import Arena, Array, Counts, Pair, Test
from heliostat_algorithms.ranking.graph import Graph, pairs_in
from heliostat_algorithms.ranking.pair_tests import spread

_MOST_PAIRS_NAMED = 10


@dataclass(frozen=True)
class Audit:
    queries: int
    findings: list[str]


def audit(arena: Arena, graph: Graph, queries: int, delta: float) -> Audit:
    """Check the order with fresh queries to all judges alike, since ranking itself hears mostly the loudest."""
    before, names = arena.queries, arena.judges.names
    agreed, disagreed = np.zeros((2, len(names)), dtype=np.int64)

    def ask(pair: Pair, count: int) -> Test:
        asked = spread(arena, pair, arena.judges.available(pair), count)
        won, lost, *_ = yield asked
        agreed[asked.judges] += won
        disagreed[asked.judges] += lost
        return 0

    if pairs := arena.askable(pairs_in(graph.beats)):
        drawn = Counter(arena.generator((0, 0)).integers(len(pairs), size=queries).tolist())
        arena.run([ask(pairs[place], count) for place, count in drawn.items()])

    def opposes(backing: int, opposing: int) -> bool:
        """Whether a judge opposes the order, by the binomial tail P(at most `backing`) of a fair coin."""
        return opposing > 0 and betainc(opposing, backing + 1, 0.5) <= delta / 3 / len(names)

    findings = [
        f"{name} opposes the order: it agrees in {backing} of {backing + opposing} answers."
        for name, backing, opposing in zip(names, agreed, disagreed, strict=True)
        if opposes(backing, opposing)
    ]
    loudest = int(np.subtract(*arena.agreement(graph.beats)).argmax())
    backing = agreed.sum() - agreed[loudest]
    opposing = disagreed.sum() - disagreed[loudest]
    if opposes(backing, opposing):
        findings.append(
            f"The order rests on {names[loudest]}: the others agree in {backing} of {backing + opposing} answers."
        )
    return Audit(arena.queries - before, findings + _split_pairs(arena, delta / 3))


def log_evidence(won: Counts, lost: Counts) -> Array:
    """The likelihood ratio of p uniform on (1/2, 1) to a fair coin. It is valid however the queries were chosen."""
    with np.errstate(divide="ignore"):
        return (won + lost + 1) * math.log(2) + betaln(won + 1, lost + 1) + np.log(betainc(lost + 1, won + 1, 0.5))


def _split_pairs(arena: Arena, delta: float) -> list[str]:
    """Pairs on which two judges are each significant, in opposite directions, over all answers so far."""
    items, names, findings = arena.judges.items, arena.judges.names, []
    for first, second in pairs_in(arena.made > 0):
        won, lost = arena.wins[first, second], arena.wins[second, first]
        backing, opposing = log_evidence(won, lost), log_evidence(lost, won)
        if min(backing.max(), opposing.max()) >= math.log(math.comb(arena.size, 2) * len(names) / delta):
            one = names[backing.argmax()]
            other = names[opposing.argmax()]
            findings.append(f"{one} prefers {items[first]} to {items[second]}, and {other} the reverse.")
    return findings[:_MOST_PAIRS_NAMED]
