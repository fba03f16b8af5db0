"""Search on the validation items, then score the result and its baselines on the test items."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from heliostat_algorithms.common.llm.calls import Estimate, Prices
from heliostat_algorithms.common.llm.progress import Progress
from heliostat_algorithms.exemplar_selection.arms import features_of, tokens_in
from heliostat_algorithms.exemplar_selection.bandit import Array
from heliostat_algorithms.exemplar_selection.config import Baseline, SelectionConfig
from heliostat_algorithms.exemplar_selection.delivery import Delivery, choose
from heliostat_algorithms.exemplar_selection.embeddings import choose_sets
from heliostat_algorithms.exemplar_selection.evaluation import Ledger, Policy, always, tested
from heliostat_algorithms.exemplar_selection.examples import Example, Exemplars, Split
from heliostat_algorithms.exemplar_selection.problem import Problem
from heliostat_algorithms.exemplar_selection.searches import Searched, search
from heliostat_algorithms.exemplar_selection.task import Task
from heliostat_base.errors import UsageError
from heliostat_base.statistics import mean_interval

LABELS = {
    "selected": "Selected",
    "classifier": "A plain classifier",
    "blend": "Selected and classifier",
    "zero_shot": "Zero-shot",
    "random_set": "A random set",
    "random_search": "Random search",
    "case": "CASE alone",
    "halving": "Successive halving",
    "exhaustive": "Exhaustive search",
    "nearest": "Nearest of the pool",
    "knn": "Top sets by KNN",
    "mmr": "Top sets by MMR",
}


class Row(NamedTuple):
    scores: Array  # by test item; NaN where the call failed
    calls: int = 0  # of its search


def interval(scores: Array) -> tuple[float, float, float]:
    """The mean over the items that did not fail, with Student's 95% interval."""
    scores = scores[~np.isnan(scores)]
    found = mean_interval(scores) if len(scores) else None
    if found is None or found.low is None or found.high is None:
        return math.nan, math.nan, math.nan
    return found.mean, found.low, found.high


@dataclass(frozen=True)
class Selected:
    """A search's result. `sets` are best first, and `validation` is their scores, which selection has inflated."""

    name: str
    sets: list[Exemplars]
    validation: list[float]
    offsets: list[float]
    searched: Searched
    rows: dict[str, Row]
    spread: float | None  # between the best and the worst of the random sets, on test items
    delivery: Delivery

    @property
    def route(self) -> str:
        surrogate, bandit = self.searched.surrogate, self.searched.bandit
        ran = f"CASE made {bandit.pulls} pulls (stop: {bandit.stopped})" if bandit else "no CASE"
        return f"R² {surrogate.r_squared:.2f}, {ran}"

    def metrics(self) -> dict[str, float]:
        bandit = self.searched.bandit
        metrics = {"validation/score": self.validation[0], "selected/tokens": tokens_in(self.sets[0])}
        metrics |= {"surrogate/r2": self.searched.surrogate.r_squared, "case/used": bandit is not None}
        metrics |= {"case/pulls": bandit.pulls, "case/confident": bandit.stopped == "confident"} if bandit else {}
        metrics |= {} if self.spread is None else {"random_set/test/spread": self.spread}
        metrics |= {f"{name}/validation/score": score for name, score in self.delivery.validation.items()}
        for name, row in (self.rows | {"delivered": self.rows[self.delivery.name]}).items():
            score, low, high = interval(row.scores)
            metrics |= {f"{name}/test/score": score, f"{name}/test/score_low": low, f"{name}/test/score_high": high}
            metrics |= {f"{name}/test/failed": int(np.isnan(row.scores).sum()), f"{name}/calls": row.calls}
        return metrics

    def table(self) -> list[dict[str, Any]]:
        table = []
        for name, row in self.rows.items():
            test = "{:.3f} [{:.2f}, {:.2f}]".format(*interval(row.scores))
            lead = "{:+.3f} [{:+.2f}, {:+.2f}]".format(*interval(self.rows["selected"].scores - row.scores))
            if name == "selected":
                lead = f"{self.name}; {self.route}"
            scores = {"test": test, "failed": int(np.isnan(row.scores).sum()), "lead of the selected": lead}
            choice = {"on the pool": self.delivery.validation.get(name, "")}
            choice["delivered"] = "yes" if name == self.delivery.name else ""
            table.append({"prompt": LABELS[name], "search calls": row.calls, **scores, **choice})
        return table


def select(config: SelectionConfig, problem: Problem, seed: int = 0, progress: Progress | None = None) -> Selected:
    arms, progress = problem.arms, progress or Progress()
    names = config.features or ["vote" if problem.task.labels else "similarity"]
    features = features_of(arms, problem.split.validation, problem.similarity, names, standardise=config.standardise)
    ledger = Ledger(problem, config, config.calls, lambda it: progress.record(it.calls, {"search/sets": len(it.tried)}))
    searched = search(config.strategy, ledger, features, seed)
    if not (best := ledger.best()[: config.top]):
        raise UsageError(f"Every set failed on more than {config.max_failures:.0%} of the items (max_failures).")
    sets = [arms[arm] for arm in best]
    drawn = random.Random(seed).sample(range(len(arms)), min(config.random_sets, len(arms)))
    random_scores: list[Array] = []

    def among_the_top(rule: str) -> Policy:
        if rule == "static":
            return always(sets[0])
        return lambda items: [sets[place] for place in choose_sets(sets, items, problem.similarity, rule)]

    def nearest(items: Sequence[Example]) -> list[Exemplars]:
        """The pool's examples nearest to each item, with the most similar next to the query."""
        ranked = problem.similarity(items, problem.split.pool).argsort(axis=1)[:, -config.shots :]
        return [tuple(problem.split.pool[place] for place in places) for places in ranked]

    def baseline(name: Baseline) -> Row:
        match name:
            case "zero_shot" | "nearest":
                return Row(tested(problem, nearest if name == "nearest" else always(()))[0])
            case "knn" | "mmr":
                return Row(tested(problem, among_the_top(name))[0], ledger.calls)
            case "random_set":
                random_scores.extend(tested(problem, always(arms[arm]))[0] for arm in drawn)
                return Row(np.ma.masked_invalid(random_scores).mean(axis=0).filled(math.nan))
        # Random search scores whole sets, so its calls are rounded up.
        equal = math.ceil(ledger.calls / ledger.items) * ledger.items
        budget = {"random_search": equal, "exhaustive": len(arms) * ledger.items}.get(name, config.calls)
        other = Ledger(problem, config, budget)
        search(name, other, features, seed)
        if not (found := other.best()):
            return Row(np.full(len(problem.split.test), math.nan), other.calls)
        return Row(tested(problem, always(arms[found[0]]))[0], other.calls)

    scores, offsets = tested(problem, among_the_top(config.per_query))
    delivery = choose(config, problem, among_the_top(config.per_query), offsets)
    rows = {"selected": Row(scores, ledger.calls)}
    rows |= {name: Row(each, ledger.calls if name == "blend" else 0) for name, each in delivery.tests.items()}
    rows |= {name: baseline(name) for name in dict.fromkeys(config.baselines)}
    spread = float(np.ptp([interval(each)[0] for each in random_scores])) if len(random_scores) > 1 else None
    validation = [ledger.score(arm, ledger.items) for arm in best]
    return Selected(problem.name, sets, validation, offsets, searched, rows, spread, delivery)


def estimate(config: SelectionConfig, split: Split, task: Task, prices: Prices) -> Estimate:
    """Estimate the calls and their cost, as if no searches shared a call and exemplars were of average length."""
    items = len(split.validation)
    budgets = {"case": config.calls, "halving": config.calls, "random_search": math.ceil(config.calls / items) * items}
    budgets["exhaustive"] = config.arms * items
    prompts = 1 + sum(config.random_sets if name == "random_set" else 1 for name in set(config.baselines))
    votes = len(task.requests((), "", voting=True))
    calls = config.calls + sum(budgets.get(name, 0) for name in set(config.baselines))
    calls += prompts * (votes * len(split.test) + config.scoring.calibrate * items)
    if task.labels and config.deliver != "prompt":
        calls += votes * min(config.choosing, len(split.pool))
    generator, total = random.Random(0), Estimate()
    for item in split.validation:
        total += Estimate.of(task.requests(tuple(generator.sample(split.pool, config.shots)), item.input)[0], prices)
    return total * (calls / items)
