"""Successive halving, and the searches that it is compared with."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from heliostat_algorithms.common.llm.calls import Estimate
from heliostat_algorithms.judge_tuning.config import Baseline, JudgeTuningConfig
from heliostat_algorithms.judge_tuning.judge import Judge
from heliostat_algorithms.judge_tuning.pairs import Pair
from heliostat_algorithms.judge_tuning.verdicts import Panel, Scorer, Scores

Order = Callable[[Sequence[Scores]], list[int]]
"""The positions of some scores, best first."""


class Rung(NamedTuple):
    judges: int
    pairs: int


@dataclass(frozen=True)
class Standing:
    """A rung's scores by judge, and what the search has cost so far. A prefix of the pairs is paid for once."""

    pairs: int
    scores: dict[int, Scores]
    judgements: int
    dollars: float


def schedule_for(config: JudgeTuningConfig, judges: int, pairs: int) -> list[Rung]:
    """The judges and pairs of each rung. A rung that would see no new pair is dropped."""
    stated = config.schedule or [
        (math.ceil(judges / config.eta**rung), max(1, round(pairs / config.eta ** (config.rungs - 1 - rung))))
        for rung in range(config.rungs)
    ]
    schedule: list[Rung] = []
    for most_judges, most_pairs in stated:
        if not schedule or min(most_pairs, pairs) > schedule[-1].pairs:
            schedule.append(Rung(min(most_judges, judges), min(most_pairs, pairs)))
    return schedule


def judgements_of(schedule: Sequence[Rung]) -> int:
    seen = [0, *(rung.pairs for rung in schedule)]
    return sum(rung.judges * (rung.pairs - before) for rung, before in zip(schedule, seen, strict=False))


def baseline_schedule(name: Baseline, halving: Sequence[Rung], judges: int) -> Sequence[Rung]:
    """A baseline's rungs. Random and low-fidelity search get halving's judgements, in whole judges or pairs."""
    judgements, pairs = judgements_of(halving), halving[-1].pairs
    return {
        "exhaustive": [Rung(judges, pairs)],
        "random_search": [Rung(min(judges, round(judgements / pairs)), pairs)],
        "low_fidelity": [Rung(judges, max(1, round(judgements / judges)))],
        "agreement_only": halving,
    }[name]


def by_agreement(scores: Sequence[Scores]) -> list[int]:
    return sorted(range(len(scores)), key=lambda place: -scores[place]["agreement"])


def halve(
    panel: Panel, pairs: Sequence[Pair], schedule: Sequence[Rung], order: Order, max_failures: float, seed: int
) -> Iterator[Standing]:
    """Yield each rung's standing. Its judges see the same prefix of `pairs`; one that fails too often is out."""
    ranked = random.Random(seed).sample(range(len(panel.names)), len(panel.names))
    seen, judgements, dollars = 0, 0, 0.0
    for rung in schedule:
        alive = sorted(ranked[: rung.judges])
        verdicts = panel.judge(alive, pairs[: rung.pairs])
        judgements += len(alive) * (rung.pairs - seen)
        dollars += sum(float(each.dollars[seen:].sum()) for each in verdicts)
        scores = dict(zip(alive, map(Scorer(pairs[: rung.pairs], max_failures), verdicts), strict=True))
        yield Standing(rung.pairs, dict(scores), judgements, dollars)
        usable = [index for index in alive if not math.isnan(scores[index]["agreement"])]
        ranked, seen = [usable[place] for place in order([scores[index] for index in usable])], rung.pairs


def estimate(judges: Sequence[Judge], validation: Sequence[Pair], test: int, config: JudgeTuningConfig) -> Estimate:
    """Estimate the cost, as if survivors cost what the average judge does and the last rung were all on the front."""
    schedule = schedule_for(config, len(judges), len(validation))
    searches = [schedule, *(baseline_schedule(name, schedule, len(judges)) for name in config.baselines or [])]
    judgements = sum(judgements_of(each) + min(each[-1].judges, schedule[-1].judges) * test for each in searches) + test
    swap, share = "flip_rate" in config.extra_objectives, math.ceil(len(validation) / len(judges))
    total = Estimate()
    for index, judge in enumerate(judges):  # each on a few pairs, so that together they cover all
        total += judge.estimate([validation[(index * share + k) % len(validation)] for k in range(share)], swap=swap)
    return total * (judgements / len(judges))
