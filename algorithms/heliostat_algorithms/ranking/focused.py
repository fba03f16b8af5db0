"""Betting that spends its queries on the neighbours in a running guess at the order, and on the judges seen to be good.

The guess, the choice of a judge and the stakes use only earlier answers. So they change the cost, and never the
guarantee: wealth staked on a wrong direction is a supermartingale, and rarely reaches 1 / delta (Ville's inequality).
"""

import math

import numpy as np
from scipy.sparse.csgraph import laplacian

from heliostat_algorithms.ranking.arena import Arena, Array, Ask, Counts, Pair, Test
from heliostat_algorithms.ranking.config import RankingConfig
from heliostat_algorithms.ranking.graph import Graph, pairs_in
from heliostat_algorithms.ranking.pair_tests import value_for_money

_FALLOFF = 4  # a pair that is d places apart in the guess gets 1 / d⁴ of the queries of neighbours
_PATIENCE = 800  # of neighbours' queries beyond this, every open pair gets half, since the guess may be wrong
_LEAST_BATCH, _GROWTH = 4, 1.25
_PRIOR_ANSWERS = 8  # a judge's quality is shrunk to the judges' mean as if by this many answers
_PRIOR_LEAN = 0.2  # that mean, before any answer
_TRUST = 100  # after this many answers on a pair, a judge's quality on all pairs counts half
# How far a judge's lean on one pair is taken to stray from its quality: at first, and once the pair has resisted
# many more than `_STUBBORN` queries. The search then widens to judges that are good on this pair alone.
_FIRST_SPREAD, _LAST_SPREAD, _STUBBORN = 0.04, 0.3, 1000
_MOST_STAKE = 0.9
_CLARITY_PRIOR = 4
_RIDGE = 0.1
# A query also uses time, budget and an example, so this share of the mean price is added to each judge's.
_OVERHEAD = 0.5


class Focused:
    """A judge's lean is its mean answer on a pair, +1 if right and -1 if wrong. Its quality is that on all pairs."""

    def __init__(self, arena: Arena, graph: Graph, config: RankingConfig) -> None:
        self._arena, self._graph, self._config = arena, graph, config
        prices = arena.judges.prices
        self._value = value_for_money(prices + _OVERHEAD * prices.mean(), config.price_aware)
        self._rows: dict[Pair, int] = {}  # of the pairs asked so far, in the arrays below
        judges = len(self._value)
        self._asked, self._decisive, self._sums = np.zeros((3, 0, judges))  # a sum has +1 for the first item
        self._log_wealth = np.zeros((0, 2))  # of those who back the first item, and the second
        self._quality, self._variance = np.full(judges, _PRIOR_LEAN), np.full(judges, 1 / _PRIOR_ANSWERS)

    def run(self) -> Array:
        """Certify what the budget allows, and return the items' strengths."""
        arena, allowance = self._arena, float(_LEAST_BATCH)
        while True:
            self._learn_qualities()
            strengths = self._strengths()
            pairs, distances = self._open_pairs(self._graph.order(strengths))
            if arena.stopped or not pairs:
                return strengths
            made = np.array([arena.made[pair] + _LEAST_BATCH for pair in pairs])
            needs = np.minimum(made * distances**_FALLOFF, 2 * made + _PATIENCE)
            allowance = max(allowance, needs.min() * _GROWTH)
            due = [pair for pair, need in zip(pairs, needs, strict=True) if need <= allowance]
            self._make_room(due)
            for pair, answer in zip(due, arena.run([self._bet(pair) for pair in due]), strict=True):
                self._graph.add(pair, answer)

    def _open_pairs(self, order: list[int]) -> tuple[list[Pair], Array]:
        """The pairs that can still settle a wanted place, and how far apart they are. Places below `top` are one."""
        places = np.minimum(np.argsort(order), self._config.top or len(order))
        distances = abs(places - places[:, None])
        pairs = self._arena.askable(pairs_in(self._graph.undecided & (distances > 0)))
        return pairs, np.array([distances[pair] for pair in pairs], float)

    def _make_room(self, pairs: list[Pair]) -> None:
        for pair in pairs:
            self._rows.setdefault(pair, len(self._rows))
        padding = (0, len(self._rows) - len(self._sums)), (0, 0)
        tables = self._asked, self._decisive, self._sums, self._log_wealth
        self._asked, self._decisive, self._sums, self._log_wealth = (np.pad(table, padding) for table in tables)

    def _learn_qualities(self) -> None:
        """Take a step of expectation-maximisation, with the pairs' true directions as the hidden variables."""
        directions = np.tanh(self._sums @ np.arctanh(self._quality))
        agreement, answers = directions @ self._sums, self._decisive.sum(axis=0)
        mean = (agreement.sum() + _PRIOR_LEAN * _PRIOR_ANSWERS) / (answers.sum() + _PRIOR_ANSWERS)
        self._quality = ((agreement + _PRIOR_ANSWERS * mean) / (answers + _PRIOR_ANSWERS)).clip(0.01, _MOST_STAKE)
        self._variance = 1 / (self._asked.sum(axis=0) + _PRIOR_ANSWERS)

    def _strengths(self) -> Array:
        """Fit answer = quality × (difference of strengths) by least squares."""
        size = self._arena.size
        first, second = np.array(list(self._rows), int).reshape(-1, 2).T
        weights, leads = np.zeros((2, size, size))
        weights[first, second] = self._decisive @ self._quality**2
        leads[first, second] = self._sums @ self._quality
        return np.linalg.solve(laplacian(weights + weights.T) + _RIDGE * np.eye(size), (leads - leads.T).sum(axis=1))

    def _bet(self, pair: Pair) -> Test:
        """Add a quarter to the pair's queries, one at a time. A tie or a failed call moves no wealth."""
        arena, row = self._arena, self._rows[pair]
        asked, decisive, sums, log_wealth = (
            self._asked[row],
            self._decisive[row],
            self._sums[row],
            self._log_wealth[row],
        )
        goal = math.log(math.comb(arena.size, 2) / self._config.delta)
        for _ in range(max(_LEAST_BATCH, int(asked.sum() * (_GROWTH - 1)))):
            if not len(judges := arena.judges.available(pair)):
                break
            judge = self._choose(row, judges, arena.generator(pair))
            tally = yield Ask(pair, np.array([judge]), 1, 1)
            asked[judge] += tally.made
            if answer := 0 if any(tally.tossed) else int(tally.won[0] - tally.lost[0]):
                for side, sign in enumerate((1, -1)):
                    # Kelly's stake is the judge's lean, as estimated if this side is right.
                    expected = self._clarity(row, sign) * self._quality[judge]
                    lean = (sign * sums[judge] + _TRUST * expected) / (decisive[judge] + _TRUST)
                    log_wealth[side] += math.log1p(min(max(lean, 0), _MOST_STAKE) * sign * answer)
                decisive[judge] += 1
                sums[judge] += answer
            if log_wealth.max() >= goal:
                return 1 if log_wealth[0] >= goal else -1
        return 0

    def _clarity(self, row: int, direction: int) -> float:
        """The judges' leans on this pair as a multiple of their qualities, shrunk towards 1."""
        lead, weight = direction * self._sums[row] @ self._quality, self._decisive[row] @ self._quality**2
        return max(0.0, (lead + _CLARITY_PRIOR) / (weight + _CLARITY_PRIOR))

    def _choose(self, row: int, judges: Counts, generator: np.random.Generator) -> int:
        """Thompson sampling of each judge's lean on this pair."""
        asked, sums = self._asked[row], self._sums[row]
        direction = 1 if sums @ self._quality >= 0 else -1
        widening = _LAST_SPREAD * asked.sum() / (asked.sum() + _STUBBORN)
        prior_weight = 1 / (self._variance + _FIRST_SPREAD**2 + widening**2)
        weights = asked + prior_weight
        leans = (direction * sums + prior_weight * self._quality) / weights
        leans = leans + generator.standard_normal(len(leans)) / np.sqrt(weights)
        return int(judges[(abs(leans) * self._value)[judges].argmax()])
