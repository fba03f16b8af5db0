"""A whole trial: one method on live actors, a virtual clock or a trace, then its baselines on the same delays."""

import math
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from heliostat_algorithms.async_sgd.clock import Scenario
from heliostat_algorithms.async_sgd.comparison import Comparison, Curve, Standing
from heliostat_algorithms.async_sgd.config import AsyncSGDConfig, split_baseline
from heliostat_algorithms.async_sgd.factory import MethodFactory, find_constants, make_problem
from heliostat_algorithms.async_sgd.problems import Dataset
from heliostat_algorithms.async_sgd.replay import Replay
from heliostat_algorithms.async_sgd.theory import Constant, Constants
from heliostat_algorithms.async_sgd.traces import Trace
from heliostat_algorithms.common.journal import Journal, Recorder

if TYPE_CHECKING:
    from heliostat_algorithms.async_sgd.actors import Live

QUANTILES = {"median": 0.5, "q90": 0.9, "q99": 0.99, "max": 1.0}


@dataclass(frozen=True)
class Delivery:
    """The weights to save. `baseline` names whose they are, and is None for the trial's own method."""

    baseline: str | None
    point: np.ndarray
    error: float


@dataclass(frozen=True)
class Outcome:
    point: np.ndarray
    trace: Trace
    accepted: np.ndarray
    start_error: float
    curve: Curve
    constants: dict[str, Constant]
    lost_jobs: list[list[int]]  # round, worker and job number
    standings: list[Standing]
    left_out: list[str]  # baselines that need job times which the trace lacks
    delivery: Delivery


class Experiment:
    """Runs a method and its baselines. A `trace` overrides `config.driver`; live actors need `ray.init` first."""

    def __init__(
        self,
        config: AsyncSGDConfig,
        data: Dataset | None = None,
        trace: Trace | None = None,
        *,
        seed: int = 0,
        device: str = "cpu",
        journal: Journal | None = None,
    ) -> None:
        self._config, self._seed, self._recorder = config, seed, Recorder(journal)
        self._given = trace.first(config.steps) if trace is not None else None
        self.is_live = trace is None and config.driver == "live"
        actors_device = "cuda" if config.cluster.actor_gpus else device
        self._make_actors_problem = partial(make_problem, config, data, seed, actors_device)
        self._can_replay = actors_device == device  # a CPU and a GPU round differently
        self.problem = make_problem(config, data, seed, device)
        self._constants = find_constants(self.problem, config.constants)
        values = Constants(**{name: constant.value for name, constant in self._constants.items()})
        self._factory = MethodFactory(config, self.problem, values, seed)
        for name in config.baselines:  # so that a misspelt optimiser is refused before any work
            MethodFactory(config.as_baseline(name), self.problem, values, seed).optimizer(self.problem.start, None)
        self.driver = self._make_driver()
        self._curve = Curve([], [], [])
        self._standings: list[Standing] = []

    def run(self) -> Outcome:
        self._restore()
        if self.driver.round < self._config.steps:
            self._drive()
        observed = self.driver.trace if self.is_live else self._given
        untimed = observed is not None and observed.starts is None
        left_out = [name for name in self._config.baselines if untimed and split_baseline(name)[0] == "synchronous"]
        comparison = Comparison(self._factory, observed)
        self._compare([name for name in self._config.baselines if name not in left_out], comparison)
        delivery = self._choose(comparison)
        self._recorder.log(self._config.steps, {"delivered/error": delivery.error})
        driver = self.driver
        return Outcome(
            point=driver.method.output(),
            trace=driver.trace,
            accepted=driver.accepted,
            start_error=self.problem.error(self.problem.start),
            curve=self._curve,
            constants=self._constants,
            lost_jobs=[] if isinstance(driver, Replay) else driver.lost,
            standings=self._standings,
            left_out=left_out,
            delivery=delivery,
        )

    def _make_driver(self) -> "Live | Replay":
        config = self._config
        if not self.is_live:
            scenario = Scenario(config, self._seed, self._given)
            return Replay(self._factory.build(scenario), self.problem, scenario.trace_for(config.method), self._seed)
        from heliostat_algorithms.async_sgd.actors import Live

        config.check_for_actors()
        method, synchronous = self._factory.build(), config.method == "synchronous"
        problem = self._make_actors_problem
        return Live(method, problem, config.cluster, self._seed, config.steps, synchronous=synchronous)

    def _drive(self) -> None:
        driver, steps = self.driver, self._config.steps
        log_every = self._config.log_every or math.ceil(steps / 40)
        checkpoint_every = self._config.checkpoint_every or math.ceil(steps / 10)
        running: AbstractContextManager[Any] = nullcontext() if isinstance(driver, Replay) else driver
        with running:
            while driver.round < steps:
                due = (driver.round + every - driver.round % every for every in (log_every, checkpoint_every))
                driver.advance(min(steps, *due))
                self._evaluate()
                if driver.round % checkpoint_every == 0 and driver.round < steps:
                    self._checkpoint(driver.round)
        self._recorder.log(steps, self._final_metrics())
        self._checkpoint(steps)

    def _evaluate(self) -> None:
        round, method = self.driver.round, self.driver.method
        with np.errstate(over="ignore", invalid="ignore"):
            error = self.problem.error(method.output())
        metrics = {"error": error, "updates": method.updates, "used_share": self.driver.accepted[:round].mean()}
        self._curve.rounds.append(round)
        self._curve.errors.append(error)
        if (ends := self.driver.trace.ends) is not None:
            self._curve.seconds.append(float(ends[round - 1]))
            metrics["seconds"] = ends[round - 1]
        self._recorder.log(round, metrics)

    def _final_metrics(self) -> dict[str, float]:
        driver, trace = self.driver, self.driver.trace
        metrics = {"delay/mean": trace.delays.mean()}
        metrics |= {f"delay/{name}": trace.quantile(share) for name, share in QUANTILES.items()}
        metrics |= {f"constants/{name}": constant.value for name, constant in self._constants.items()}
        with np.errstate(over="ignore", invalid="ignore"):
            metrics["squared_gradient"] = np.sum(self.problem.full_gradient(driver.method.output()) ** 2)
        if (share := self._factory.share_of_bound(driver.method)) is not None:
            metrics["share_of_bound"] = share
        if not isinstance(driver, Replay):
            metrics["lost_jobs"] = len(driver.lost)
            if self._config.verify_replay and self._can_replay:
                metrics["replay/differing_weights"] = self._differences_on_replay()
        return metrics

    def _differences_on_replay(self) -> int:
        replay = Replay(self._factory.build(), self.problem, self.driver.trace, self._seed)
        replay.advance(self._config.steps)
        live, replayed = (np.stack([each.output(), each.point]) for each in (self.driver.method, replay.method))
        return int((~np.isclose(live, replayed, rtol=0, atol=0, equal_nan=True)).any(axis=0).sum())

    def _compare(self, names: list[str], comparison: Comparison) -> None:
        steps = self._config.steps
        for name in names[len(self._standings) :]:
            standing = comparison.standing(name)
            self._standings.append(standing)
            metrics = {
                "error": standing.median,
                "worst_error": max(standing.errors),
                "diverged": standing.diverged,
                "used_share": standing.used_share,
                "share_of_bound": standing.share_of_bound,
                **standing.setting,
            }
            prefix = re.sub(r"\W", "_", name)
            self._recorder.log(steps, {f"{prefix}/{key}": value for key, value in metrics.items()})
            for repeat, error in enumerate(standing.errors):
                self._recorder.log(repeat, {f"{prefix}/error_by_repeat": error})
            self._checkpoint(steps + len(self._standings))

    def _choose(self, comparison: Comparison) -> Delivery:
        """Train the baseline that tuned best, and keep the trial's own weights unless that one ends lower."""
        point = self.driver.method.output()
        own = Delivery(None, point, comparison.error(point))
        # No cluster can run without delays, so that floor is never recommended.
        candidates = [each for each in self._standings if split_baseline(each.name)[0] != "delay_free"]
        if self._config.deliver == "method" or not candidates:
            return own
        best = min(candidates, key=lambda standing: standing.tuning_error)
        point = comparison.train(best)
        tuned = Delivery(best.name, point, comparison.error(point))
        return tuned if tuned.error < own.error else own

    def _checkpoint(self, step: int) -> None:
        progress = {"curve": asdict(self._curve), "standings": list(map(asdict, self._standings))}
        self._recorder.save(step, {"driver.npz": self.driver.state(), "progress.json": progress})

    def _restore(self) -> None:
        if self._recorder.resumed:
            self.driver.restore(self._recorder.load("driver.npz"))
            progress = self._recorder.load("progress.json")
            self._curve = Curve(**progress["curve"])
            self._standings = [Standing(**each | {"curve": Curve(**each["curve"])}) for each in progress["standings"]]
