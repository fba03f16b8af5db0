"""One judge's verdicts on some pairs, and how good they are."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from heliostat_algorithms.judge_tuning.pairs import TIE, Pair

Array = NDArray[np.float64]
Scores = Mapping[str, float]
_RESAMPLES = 2000


@dataclass(frozen=True)
class Verdicts:
    """A judge's verdicts, by pair. A preference is 0 for the answer shown first and NaN for a failed call.

    `swapped` is NaN where the other order was not asked. `unparsed` marks the replies that were taken for a tie.
    """

    stored: Array
    swapped: Array
    both_orders: bool
    unparsed: NDArray[np.bool_]
    dollars: Array

    @property
    def preferences(self) -> Array:
        # (p_AB + 1 - p_BA) / 2, in a form that rounding cannot move off a tie.
        return TIE + (self.stored - self.swapped) / 2 if self.both_orders else self.stored

    def at(self, rows: Sequence[int] | NDArray[np.intp]) -> "Verdicts":
        return Verdicts(
            self.stored[rows], self.swapped[rows], self.both_orders, self.unparsed[rows], self.dollars[rows]
        )


class Panel(Protocol):
    """The judges that a search chooses among. `kind` is live, recorded or simulated."""

    kind: str
    names: list[str]

    def judge(self, candidates: Sequence[int], pairs: Sequence[Pair]) -> list[Verdicts]: ...


class Scorer:
    """Scores verdicts on one list of pairs. Failed calls are left out; past `max_failures` there is no agreement."""

    def __init__(self, pairs: Sequence[Pair], max_failures: float = 1.0) -> None:
        self._pairs, self._max_failures = pairs, max_failures
        self._people = np.sign(np.array([pair.label for pair in pairs]) - TIE)
        self.longer = np.sign([len(pair.b) - len(pair.a) for pair in pairs])

    def __call__(self, verdicts: Verdicts) -> dict[str, float]:
        sides = np.sign(verdicts.preferences - TIE)
        answered = ~np.isnan(sides)
        failed = 1 - _mean(answered)
        judge, people = sides[answered], self._people[answered]
        agreement = _mean(judge == people) if failed <= self._max_failures + 1e-9 else math.nan
        by_chance = sum(_mean(judge == side) * _mean(people == side) for side in (-1, 0, 1))
        disagreement_of_orders = np.sign(verdicts.stored - TIE) + np.sign(verdicts.swapped - TIE)
        return {
            "agreement": agreement,
            "dollars": _mean(verdicts.dollars[answered]),
            "half_credit": 1 - _mean(abs(judge - people)) / 2,
            "kappa": (agreement - by_chance) / (1 - by_chance) if by_chance < 1 else math.nan,
            "flip_rate": _mean(disagreement_of_orders[~np.isnan(disagreement_of_orders)] != 0),
            "length_bias": abs(_mean((judge - people) * self.longer[answered])) / 2,
            "unparsed": _mean(verdicts.unparsed),
            "failed": failed,
        }

    def with_interval(self, verdicts: Verdicts) -> dict[str, float]:
        """The scores, with a 95% interval of agreement from resampling instructions, whose pairs are dependent."""
        totals: dict[str, Array] = defaultdict(lambda: np.zeros(2))
        for pair, side, people in zip(self._pairs, np.sign(verdicts.preferences - TIE), self._people, strict=True):
            if not np.isnan(side):
                totals[pair.group or pair.instruction] += side == people, 1
        scores, bounds = self(verdicts), [math.nan, math.nan]
        if not math.isnan(scores["agreement"]):
            groups = np.array(list(totals.values()))
            generator = np.random.default_rng(0)
            draws = (groups[generator.integers(len(groups), size=len(groups))].sum(axis=0) for _ in range(_RESAMPLES))
            bounds = np.quantile([right / count for right, count in draws], [0.025, 0.975]).tolist()
        return scores | {"agreement_low": bounds[0], "agreement_high": bounds[1]}


def _mean(values: NDArray[Any]) -> float:
    return float(values.sum()) / len(values) if len(values) else math.nan


def free_judges(pairs: Sequence[Pair], seed: int) -> dict[str, Verdicts]:
    """The verdicts of judges that need no model. The random one says A, B or tie as often as people did."""
    count = len(pairs)
    longer = Scorer(pairs).longer / 2
    guesses = np.random.default_rng(seed).choice([pair.label for pair in pairs], size=(2, count))
    preferences: dict[str, Any] = {"random": guesses, "longer": (TIE + longer, TIE - longer)}
    preferences["first"] = np.zeros((2, count))
    unparsed, dollars = np.zeros(count, dtype=bool), np.zeros(count)
    return {
        name: Verdicts(stored, swapped, False, unparsed, dollars) for name, (stored, swapped) in preferences.items()
    }


def verdict_rows(pairs: Sequence[Pair], verdicts: Verdicts) -> list[dict[str, Any]]:
    rows = []
    for pair, preference, unparsed in zip(pairs, verdicts.preferences.tolist(), verdicts.unparsed, strict=True):
        failed = math.isnan(preference)
        verdict = None if failed else {-1: "A", 0: "tie", 1: "B"}[np.sign(preference - TIE)]
        rows.append(
            {"id": pair.id, "instruction": pair.instruction, "output_a": pair.a, "output_b": pair.b}
            | {"verdict": verdict, "p": None if failed else preference, "unparsed": bool(unparsed)}
        )
    return rows
