"""A study's results as plain data, and how its configs rank."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from heliostat.pareto import pareto_front, pareto_order
from heliostat.spec.artifacts import SUMMARY_FILE
from heliostat.spec.objective import Objective
from heliostat.spec.purposes import Purpose
from heliostat.spec.trees import flatten, is_spelt, label
from heliostat_base.errors import UsageError, did_you_mean
from heliostat_base.statistics import Interval, difference_interval, mean_interval, paired_interval

if TYPE_CHECKING:
    import pandas

__all__ = [
    "Comparison",
    "Conclusion",
    "ConfigResult",
    "Confirmation",
    "Curve",
    "RaceResult",
    "Score",
    "Spending",
    "StudyResult",
    "TrialResult",
]

# A launch returns no `running` or `paused` trial; they appear when a live study is read.
TrialStatus = Literal["finished", "pruned", "diverged", "failed", "interrupted", "running", "paused"]
StudyStatus = Literal["finished", "failed", "interrupted", "capped", "running"]
Verdict = Literal["ahead", "behind", "not separated"]

IDENTICAL_SEEDS = (
    "The seeds gave identical curves, so they are no evidence, and there is no interval or verdict. Usually the job "
    "sets a fixed seed of its own, or draws nothing at random. Seed it from trial.seed."
)
_NEARLY_ALL = 0.9
_BROKEN = ("failed", "diverged")


class Curve(NamedTuple):
    """One metric of one trial, in step order."""

    steps: np.ndarray
    values: np.ndarray


def as_judged(objective: Objective, curve: Curve) -> Curve:
    """Return the curve that an objective ranks by: under `best`, the best value so far at each step."""
    if not objective.best:
        return curve
    values = np.where(np.isfinite(curve.values), curve.values, np.nan)
    return Curve(curve.steps, (np.fmin if objective.mode == "min" else np.fmax).accumulate(values))


class Score(NamedTuple):
    """What a trial counts with for an objective, and the step that this value comes from."""

    value: float
    step: int | None

    @classmethod
    def best_of(cls, objective: Objective, curve: Curve) -> "Score":
        best = float(as_judged(objective, curve).values[-1])
        return cls(best, int(curve.steps[np.argmax(curve.values == best) if math.isfinite(best) else -1]))


@dataclass(frozen=True)
class TrialResult:
    """One config with one seed. `metrics` holds each metric's value at its highest step."""

    id: str
    config: dict[str, Any]
    seed: int
    status: TrialStatus
    metrics: dict[str, float]
    name: str = ""
    reused: bool = False
    run_id: str | None = None
    step: int | None = None
    seconds: float = 0.0
    attempts: int = 1
    error: str | None = None
    traceback: str | None = None
    bad_input: bool = False  # it failed on its config or data, and not on a fault of the job
    budget: int | None = None  # the steps that its config asks for
    scores: dict[str, Score] = field(default_factory=dict)  # by objective
    seconds_left: float | None = None  # of a running trial, if that can be told
    extends: str | None = None  # the trial with a smaller budget that it continues
    # Curves and artifacts can be large, so they are read from storage when asked for.
    curves: Callable[[], dict[str, Curve]] = field(default=dict, repr=False, compare=False)
    artifact_names: Callable[[], list[str]] = field(default=list, repr=False, compare=False)
    artifact: Callable[[str], Path] = field(default=Path, repr=False, compare=False)
    # What it wrote by relative paths.
    file_names: Callable[[], list[str]] = field(default=list, repr=False, compare=False)
    file: Callable[[str], Path] = field(default=Path, repr=False, compare=False)

    checkpoint: Callable[[], Path] = field(default=Path, repr=False, compare=False)
    # The state of the code, data and libraries that it read, by kind and name.
    rests_on: Callable[[], dict[str, dict[str, str]]] = field(default=dict, repr=False, compare=False)

    def score(self, metric: str) -> float:
        """Return the metric's last value or, for an objective that is ranked at its best, its best one."""
        return self.scores[metric].value if metric in self.scores else self.metrics.get(metric, math.nan)

    def summary(self) -> list[dict[str, Any]]:
        """The rows that the job gave to `trial.summarize`."""
        if SUMMARY_FILE not in self.artifact_names():
            return []
        return json.loads(self.artifact(SUMMARY_FILE).read_bytes())

    def to_json(self) -> dict[str, Any]:
        names = "id name config seed status reused metrics run_id step seconds attempts error".split()  # noqa: SIM905
        scores = {name: score._asdict() for name, score in self.scores.items()}
        return {name: getattr(self, name) for name in (*names, "seconds_left", "extends")} | {"objectives": scores}


@dataclass(frozen=True)
class ConfigResult:
    """One config over its seeds. `values` holds the swept fields by dotted name."""

    values: dict[str, Any]
    config: dict[str, Any]
    trials: list[TrialResult]
    _identical: dict[str, bool] = field(default_factory=dict, init=False, repr=False, compare=False)  # by metric

    @property
    def name(self) -> str:
        return label(self.values) or "base"

    @property
    def status(self) -> TrialStatus:
        """The worst status among the seeds."""
        order = ["failed", "diverged", "running", "paused", "interrupted", "pruned", "finished"]
        return min((trial.status for trial in self.trials), key=order.index)

    def samples(self, metric: str) -> list[float]:
        """The score in `metric` for each seed; NaN where it was not logged."""
        return [trial.score(metric) for trial in self.trials]

    def steps_of(self, objective: str) -> int | str | None:
        """Return the step that its seeds' scores come from or, if they differ, a range such as `3 to 7`."""
        steps = sorted(
            {score.step for each in self.trials if (score := each.scores.get(objective)) and score.step is not None}
        )
        return f"{steps[0]} to {steps[-1]}" if len(steps) > 1 else next(iter(steps), self.last_step)

    def checkpoint(self, seed: int | None = None) -> Path:
        """Return the local folder of the checkpoint that a seed's result comes from."""
        return self.trial(seed).checkpoint()

    def artifact(self, name: str, seed: int | None = None) -> Path:
        """Return the local path of a seed's artifact, or of a file or folder that it wrote."""
        return self.trial(seed).artifact(name)

    def trial(self, seed: int | None = None) -> TrialResult:
        """Return a seed's trial. By default that is the first, since the luckiest would flatter the config."""
        found = next((each for each in self.trials if seed in (None, each.seed)), None)
        if found is None:
            raise UsageError(f"{self.name} has no seed {seed}. It has {', '.join(str(e.seed) for e in self.trials)}.")
        return found

    def mean(self, metric: str) -> float:
        """The mean over seeds of the score in `metric`."""
        return sum(self.samples(metric)) / len(self.trials)

    def interval(self, metric: str) -> Interval:
        """Return the metric's mean over seeds with its 95% interval, which identical seeds do not get."""
        interval = mean_interval(self.samples(metric))
        return replace(interval, low=None, high=None) if self.has_identical_seeds(metric) else interval

    def has_identical_seeds(self, metric: str) -> bool:
        """Whether several seeds all gave one curve, so that together they say no more than one of them."""
        if metric not in self._identical:
            first, *others = self.samples(metric)
            is_identical = bool(others) and self.status not in _BROKEN and all(each == first for each in others)
            if is_identical:
                one, *curves = (trial.curves().get(metric) for trial in self.trials)
                is_identical = all(np.array_equal(each or (), one or (), equal_nan=True) for each in curves)
            self._identical[metric] = is_identical
        return self._identical[metric]

    @property
    def last_step(self) -> int | None:
        """The last step of its shortest trial."""
        return min((trial.step for trial in self.trials if trial.step is not None), default=None)


@dataclass(frozen=True)
class Comparison:
    """The winner against one rival on fresh seeds. `lead` is positive where the winner is better."""

    rival: ConfigResult
    lead: Interval
    verdict: Verdict | None  # None if the seeds were identical, or both configs broke


@dataclass(frozen=True)
class Confirmation:
    """The search's winner and its rivals, run again on seeds that the search never saw."""

    winner: ConfigResult
    comparisons: list[Comparison]

    @property
    def verdict(self) -> Verdict | None:
        # "Ahead" needs every comparison to say so, which is why they need no joint correction.
        verdicts = {comparison.verdict for comparison in self.comparisons}
        if "behind" in verdicts:
            return "behind"
        if None in verdicts:
            return None
        return "ahead" if verdicts == {"ahead"} else "not separated"


@dataclass(frozen=True)
class Spending:
    """What a race spent on one purpose, in full trainings, and on how many configs."""

    purpose: Purpose
    configs: int
    cost: float


@dataclass(frozen=True)
class RaceResult:
    """How a race ended. `leaders` hold the seeds that chose them, best first, and `fresh` the winner's other seeds."""

    objective: Objective
    budget: int
    spending: list[Spending]
    leaders: list[ConfigResult]
    is_decided: bool
    fresh: ConfigResult | None = None
    unfinished: list[TrialResult] = field(default_factory=list)  # further seeds, which count for no config yet

    @property
    def spent(self) -> float:
        return sum(each.cost for each in self.spending)

    @property
    def interval(self) -> Interval | None:
        """The winner's mean on seeds that took no part in its choice, with the 95% interval."""
        return self.fresh.interval(self.objective.name) if self.fresh and self.fresh.status == "finished" else None

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The winner's fresh seeds against each other leader's seeds.

        Those of a rival helped to make it a leader. Its luck is thus still in them, so it is never found to be ahead.
        """
        if self.fresh is None or self.interval is None or self.interval.low is None:
            return []

        def losses(config: ConfigResult) -> list[float]:
            return [self.objective.loss(value) for value in config.samples(self.objective.name)]

        leads = [(rival, difference_interval(losses(rival), losses(self.fresh))) for rival in self.leaders[1:]]
        return [Comparison(rival, lead, "ahead" if (lead.low or 0) > 0 else "not separated") for rival, lead in leads]

    @property
    def verdict(self) -> Verdict | None:
        if not self.comparisons:
            return None
        return "ahead" if all(each.verdict == "ahead" for each in self.comparisons) else "not separated"

    @property
    def statement(self) -> str:
        """The outcome in words, for the terminal and the report."""
        if not self.leaders or (self.fresh and self.fresh.status in _BROKEN):
            return "The race has no winner: no config is known to run to its end on all its seeds."
        name = self.leaders[0].name
        if not self.is_decided:
            return f"The race is not over. {name} leads, on seeds that flatter it."
        if self.interval is None:
            return f"The winner is {name}. It has not run on fresh seeds, so its figures flatter it."
        seeds = f"{self.interval.n} fresh {'seeds' if self.interval.n > 1 else 'seed'}"
        found = f"The winner is {name}, with {self.objective.name} {self.interval} on {seeds}."
        if close := [each.rival.name for each in self.comparisons if each.verdict != "ahead"]:
            return f"{found} The leaders cannot be told apart: {' or '.join(close)} may be as good."
        return f"{found} It is ahead of the other leaders." if self.comparisons else found


@dataclass(frozen=True)
class Conclusion:
    """What a job's `conclude` returns. `then` asks for another study: keywords of `Job.run`, over this launch's."""

    text: str
    then: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class StudyResult:
    """The trials of one launch. `leaders` holds the reruns on fresh seeds, the search's winner first."""

    id: str
    job: str
    status: StudyStatus
    objectives: list[Objective]
    configs: list[ConfigResult]
    name: str = ""
    swept: dict[str, str] = field(default_factory=dict)  # field -> its space, as typed
    leaders: list[ConfigResult] = field(default_factory=list)
    command: str = ""
    created_at: float = 0.0
    planned_trials: int = 0
    run_id: str | None = None
    message: str | None = None  # why the study stopped early
    # What the job's `conclude` said and wrote.
    conclusion: str | None = None
    artifact_names: Callable[[], list[str]] = field(default=list, repr=False, compare=False)
    artifact: Callable[[str], Path] = field(default=Path, repr=False, compare=False)
    race: RaceResult | None = None
    search: dict[str, Any] = field(default_factory=dict)  # its seeds, samples, searcher and scheduler
    extends: str | None = None  # the study that it builds on

    @property
    def trials(self) -> list[TrialResult]:
        counted = [trial for config in (*self.configs, *self.leaders) for trial in config.trials]
        return counted + (self.race.unfinished if self.race else [])

    def is_complete(self, config: ConfigResult) -> bool:
        """Whether every seed finished with finite objectives, the fresh seeds of `--confirm` included."""
        return self.status_of(config) == "finished" and all(
            math.isfinite(config.mean(objective.name)) for objective in self.objectives
        )

    def status_of(self, config: ConfigResult) -> TrialStatus:
        """Return the config's status, or that of its `--confirm` rerun if that failed or diverged."""
        reruns = (each.status for each in self.leaders if each.config == config.config and each.status in _BROKEN)
        return next(reruns, config.status)

    @cached_property
    def has_short_trials(self) -> bool:
        """Whether a trial ended well short of its budget, in which case rankings show each config's last step."""
        return any(each.step is not None and each.step + 1 < _NEARLY_ALL * (each.budget or 0) for each in self.trials)

    @cached_property
    def has_identical_seeds(self) -> bool:
        return any(each.has_identical_seeds(self.objectives[0].name) for each in (*self.configs, *self.leaders))

    @cached_property
    def ranking(self) -> list[ConfigResult]:
        """The configs by their mean over seeds, best first: complete ones, stopped ones, then broken ones.

        A race's leaders come first, in its order, since a mean over one seed must not outrank a mean over many.
        """
        complete = [config for config in self.configs if self.is_complete(config)]
        primary = self.objectives[0]

        def rank_incomplete(config: ConfigResult) -> tuple[bool, int, float]:
            reached = min(trial.step or 0 for trial in config.trials)
            broken = self.status_of(config) in (*_BROKEN, "finished")
            return broken, -reached, primary.loss(config.mean(primary.name))

        rest = sorted((config for config in self.configs if not self.is_complete(config)), key=rank_incomplete)
        places = {id(config): place for place, config in enumerate(self.race.leaders if self.race else [])}
        by_means = [complete[index] for index in pareto_order(self._means(complete), self.objectives)]
        return sorted(by_means, key=lambda config: places.get(id(config), len(places))) + rest

    @cached_property
    def front(self) -> list[ConfigResult]:
        """The complete configs that no other beats on every objective."""
        complete = [config for config in self.ranking if self.is_complete(config)]
        return [complete[index] for index in sorted(pareto_front(self._means(complete), self.objectives))]

    @cached_property
    def confirmation(self) -> Confirmation | None:
        if len(self.leaders) < 2:
            return None
        winner, *rivals = self.leaders
        return Confirmation(winner, [self._compare(winner, rival) for rival in rivals])

    def _compare(self, leader: ConfigResult, rival: ConfigResult) -> Comparison:
        objective = self.objectives[0]

        def losses(config: ConfigResult) -> list[float]:
            # The last value of a trial that did not finish is no result.
            return [
                objective.loss(trial.score(objective.name)) if trial.status == "finished" else math.nan
                for trial in config.trials
            ]

        lead = paired_interval(losses(rival), losses(leader))
        leader_broke, rival_broke = leader.status in _BROKEN, rival.status in _BROKEN
        if leader_broke and rival_broke:
            return Comparison(rival, lead, None)
        if leader_broke or rival_broke:
            return Comparison(rival, lead, "behind" if leader_broke else "ahead")
        if any(each.has_identical_seeds(objective.name) for each in (leader, rival)):
            return Comparison(rival, replace(lead, low=None, high=None), None)
        if lead.low is not None and lead.low > 0:
            return Comparison(rival, lead, "ahead")
        return Comparison(rival, lead, "behind" if lead.high is not None and lead.high < 0 else "not separated")

    @cached_property
    def best(self) -> ConfigResult | None:
        """The top complete config, unless fresh seeds showed a rival to be better. A race's is on its fresh seeds."""
        if self.race and self.race.interval:
            return self.race.fresh
        sound = [each for each in self.leaders if each.status not in _BROKEN]
        comparisons = [self._compare(sound[0], rival) for rival in sound[1:]]
        if beaten_by := [each for each in comparisons if each.verdict == "behind"]:
            rival = min(beaten_by, key=lambda each: each.lead.mean).rival
            return next(config for config in self.configs if config.config == rival.config)
        return next((config for config in self.ranking if self.is_complete(config)), None)

    @property
    def headline(self) -> ConfigResult | None:
        """The best config, on its fresh seeds if it has any. The seeds that chose it flatter it."""
        reruns = (each for each in self.leaders if self.best and each.config == self.best.config)
        return next(filter(self.is_complete, reruns), self.best)

    @property
    def step_heading(self) -> str:
        return "best step" if self.objectives[0].best else "last step"

    def choose(self, wanted: Mapping[str, str], *, may_be_none: bool = False) -> list[TrialResult]:
        """Return the trials with these values, as typed or as a table shows them. `seed` is one too."""
        chosen = [(trial, {**flatten(trial.config), "seed": trial.seed}) for trial in self.trials]
        for name, text in wanted.items():
            known = {key for _, values in chosen for key in values}
            if chosen and name not in known:
                raise UsageError(f"{self.id} has no field {name!r}.{did_you_mean(name, known)}")
            offered = {label({name: values[name]}) for _, values in chosen if name in values}
            chosen = [each for each in chosen if name in each[1] and is_spelt(each[1][name], text)]
            if not (chosen or may_be_none):
                raise UsageError(
                    f"{self.id} has no trial with {label(wanted)}.{did_you_mean(f'{name}={text}', offered)}"
                )
        return [trial for trial, _ in chosen]

    def curves(self) -> "pandas.DataFrame":
        """Return a data frame with a row for each value: its trial, seed, swept `config.*` fields, metric and step."""
        import pandas

        parts = []
        for trial in self.trials:
            config = flatten(trial.config)
            for metric, (steps, values) in trial.curves().items():
                swept = {f"config.{name}": [config.get(name)] * len(steps) for name in self.swept}
                about = {"trial": trial.id, "seed": trial.seed, **swept, "metric": metric}
                parts.append(pandas.DataFrame(about | {"step": steps, "value": values}))
        columns = ["trial", "seed", *(f"config.{name}" for name in self.swept), "metric", "step", "value"]
        return pandas.concat(parts, ignore_index=True) if parts else pandas.DataFrame(columns=columns)

    def values(self, metric: str, **where: Any) -> np.ndarray:
        """Last values of `metric` in config order, then seed order, for configs with the given fields."""
        chosen = [each for each in self.configs if where.items() <= flatten(each.config).items()]
        if not chosen:
            raise UsageError(f"Study {self.id} has no config with {label(where)}.")
        logged = {name for config in chosen for trial in config.trials for name in trial.metrics}
        if metric not in logged:
            raise UsageError(f"Study {self.id} has no metric {metric!r}.{did_you_mean(metric, logged)}")
        return np.array([value for config in chosen for value in config.samples(metric)])

    def frame(self) -> "pandas.DataFrame":
        """Return a data frame with a row for each trial: its status, `config.*` fields and last metrics."""
        import pandas

        return pandas.DataFrame(
            {
                **trial.metrics,
                **{f"config.{name}": value for name, value in flatten(trial.config).items()},
                "trial": trial.id,
                "seed": trial.seed,
                "status": trial.status,
                "run_id": trial.run_id,
            }
            for trial in self.trials
        )

    def to_json(self) -> dict[str, Any]:
        """What `--json` writes."""

        def describe(config: ConfigResult) -> dict[str, Any]:
            scores = {each.name: asdict(config.interval(each.name)) for each in self.objectives}
            run_ids = [trial.run_id for trial in config.trials]
            return {
                "config": config.config,
                "values": config.values,
                "objectives": scores,
                "run_ids": run_ids,
                "identical_seeds": config.has_identical_seeds(self.objectives[0].name),
                "last_step": config.last_step,
                "step": config.steps_of(self.objectives[0].name),
            }

        document: dict[str, Any] = {
            "study": self.id,
            "status": self.status,
            "message": self.message,
            "conclusion": self.conclusion,
            "run_id": self.run_id,
            "name": self.name,
            "extends": self.extends,
            "best": describe(self.best) if self.best else None,
            "front": [describe(config) for config in self.front],
            "trials": [trial.to_json() for trial in self.trials],
        }

        def compared(comparisons: list[Comparison]) -> list[dict[str, Any]]:
            return [
                {**describe(each.rival), "lead": asdict(each.lead), "verdict": each.verdict} for each in comparisons
            ]

        if race := self.race:
            document["race"] = {
                "budget": race.budget,
                "spent": race.spent,
                "spending": [asdict(each) for each in race.spending],
                "decided": race.is_decided,
                "interval": asdict(race.interval) if race.interval else None,
                "verdict": race.verdict,
                "rivals": compared(race.comparisons),
            }
        if self.confirmation:
            document["confirmation"] = {
                "verdict": self.confirmation.verdict,
                "winner": describe(self.confirmation.winner),
                "rivals": compared(self.confirmation.comparisons),
            }
        return document

    def _means(self, configs: list[ConfigResult]) -> list[dict[str, float]]:
        return [{each.name: config.mean(each.name) for each in self.objectives} for config in configs]
