"""Search on the validation pairs, then score the front once on the test pairs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from heliostat_algorithms.common.llm.progress import Progress
from heliostat_algorithms.judge_tuning.config import Baseline, JudgeTuningConfig
from heliostat_algorithms.judge_tuning.pairs import Pair
from heliostat_algorithms.judge_tuning.search import (
    Order,
    Standing,
    baseline_schedule,
    by_agreement,
    halve,
    schedule_for,
)
from heliostat_algorithms.judge_tuning.verdicts import Panel, Scorer, Scores, Verdicts, free_judges
from heliostat_base.errors import UsageError

BASELINE_LABELS = {
    "random": "Random",
    "longer": "The longer answer",
    "first": "Always the first",
    "untuned": "Untuned",
}


@dataclass(frozen=True)
class Pareto:
    """Ranking by several objectives, which `heliostat.pareto` supplies. Each function takes a list of scores."""

    order: Order
    front: Order
    hypervolume: Callable[[Sequence[Scores]], float]


@dataclass(frozen=True)
class Tuned:
    """A search's result. `front` is cheapest first; `test` holds its judges' scores, and `baselines` the others'."""

    kind: str
    names: list[str]
    rungs: list[Standing]
    front: list[int]
    chosen: int
    chosen_verdicts: Verdicts
    test: dict[int, Scores]
    baselines: dict[str, Scores]
    metrics: dict[str, float]

    def candidates(self) -> list[dict[str, Any]]:
        """A row for every judge, at the last rung that it reached, the survivors first."""
        last = {index: rung for rung in self.rungs for index in rung.scores}
        return [
            {"judge": self.names[index], "kind": self.kind, "pairs": last[index].pairs}
            | {"validation": last[index].scores[index], "test": self.test.get(index)}
            for index in sorted(last, key=lambda index: (-last[index].pairs, index not in self.front, index))
        ]

    def table(self) -> list[dict[str, Any]]:
        def row(number: int | None, name: str, validation: float | None, test: Scores) -> dict[str, Any]:
            return {
                "front": number,
                "judge": name,
                "$ per 1,000": 1000 * test["dollars"],
                "validation": validation,
                "test": "{agreement:.3f} [{agreement_low:.2f}, {agreement_high:.2f}]".format_map(test),
                **{name.replace("_", " "): test[name] for name in ("half_credit", "unparsed", "failed")},
            }

        scores, labels = self.rungs[-1].scores, BASELINE_LABELS | {"untuned": f"Untuned: {self.names[0]}"}
        rows = []
        for number, index in enumerate(self.front, start=1):
            name = f"{self.names[index]} (chosen)" if index == self.chosen else self.names[index]
            rows.append(row(number, name, scores[index]["agreement"], self.test[index]))
        return rows + [row(None, labels[name], None, test) for name, test in self.baselines.items()]


def tune(
    config: JudgeTuningConfig,
    panel: Panel,
    validation: Sequence[Pair],
    test: Sequence[Pair],
    pareto: Pareto,
    seed: int = 0,
    progress: Progress | None = None,
) -> Tuned:
    progress, scorer = progress or Progress(), Scorer(test, config.max_failures)

    def front_of(standing: Standing) -> list[int]:
        """The front, cheapest first. Of judges that tie on every objective, the first stands for all."""
        indices, distinct = list(standing.scores), dict[tuple[float, ...], int]()
        for index in (indices[place] for place in pareto.front(list(standing.scores.values()))):
            objectives = "dollars", "agreement", *config.extra_objectives
            distinct.setdefault(tuple(standing.scores[index][name] for name in objectives), index)
        return [distinct[values] for values in sorted(distinct)]

    def most_accurate(standing: Standing) -> int:
        return max(front_of(standing), key=lambda index: standing.scores[index]["agreement"])

    def search_metrics(name: str, last: Standing) -> dict[str, float]:
        front = front_of(last)
        scores = dict(zip(front, map(scorer, panel.judge(front, test)), strict=True))
        return {
            f"{name}/judgements": last.judgements,
            f"{name}/dollars": last.dollars,
            f"{name}/front_size": len(front),
            f"{name}/test/hypervolume": pareto.hypervolume(list(scores.values())),
            f"{name}/test/agreement": scores[most_accurate(last)]["agreement"] if front else math.nan,
        }

    schedule, rungs = schedule_for(config, len(panel.names), len(validation)), []
    for step, rung in enumerate(halve(panel, validation, schedule, pareto.order, config.max_failures, seed), start=1):
        rungs.append(rung)
        usable = [each for each in rung.scores.values() if not math.isnan(each["agreement"])]
        if not usable:
            raise UsageError(f"Every judge failed on more than {config.max_failures:.0%} of the pairs (max_failures).")
        best = max(each["agreement"] for each in usable)
        sizes = {"rung/judges": len(rung.scores), "rung/pairs": rung.pairs}
        quality = {"validation/agreement": best, "validation/hypervolume": pareto.hypervolume(usable)}
        progress.record(step, sizes | quality)
    last = rungs[-1]
    if not (front := front_of(last)):
        raise UsageError(f"No judge is above floor={config.floor}: the best agreement is {best:.3f}.")

    wanted = math.inf if config.min_agreement is None else config.min_agreement
    chosen = next((index for index in front if last.scores[index]["agreement"] >= wanted), most_accurate(last))
    untuned, *verdicts = panel.judge([0, *front], test)
    on_test: dict[int, Scores] = dict(zip(front, map(scorer.with_interval, verdicts), strict=True))
    others = free_judges(test, seed) | {"untuned": untuned}
    baselines: dict[str, Scores] = {name: scorer.with_interval(each) for name, each in others.items()}

    metrics = search_metrics("halving", last) | {f"test/{name}": value for name, value in on_test[chosen].items()}
    metrics |= {f"{name}/test/agreement": scores["agreement"] for name, scores in baselines.items()}
    if config.min_agreement is not None:
        metrics["min_agreement_met"] = last.scores[chosen]["agreement"] >= wanted
    usual = () if panel.kind == "live" else get_args(Baseline)
    for name in usual if config.baselines is None else config.baselines:
        order = by_agreement if name == "agreement_only" else pareto.order
        other_schedule = baseline_schedule(name, schedule, len(panel.names))
        *_, final = halve(panel, validation, other_schedule, order, config.max_failures, seed)
        metrics |= search_metrics(name, final)
    chosen_verdicts = verdicts[front.index(chosen)]
    return Tuned(panel.kind, panel.names, rungs, front, chosen, chosen_verdicts, on_test, baselines, metrics)
