"""Tune each baseline on the same grid and delays, and report it on seeds that the tuning never saw."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from heliostat_algorithms.async_sgd.clock import Scenario
from heliostat_algorithms.async_sgd.config import AsyncSGDConfig
from heliostat_algorithms.async_sgd.factory import MethodFactory
from heliostat_algorithms.async_sgd.replay import Replay
from heliostat_algorithms.async_sgd.traces import Trace

_CURVE_POINTS = 30
_WEIGHTS_AT_ONCE = 2**20  # over all the steps that are tried in one pass


@dataclass(frozen=True)
class Curve:
    rounds: list[float]
    seconds: list[float]  # empty if the trace has no times
    errors: list[float]


@dataclass(frozen=True)
class Standing:
    """One baseline's result. The curve and the shares are medians over the repeats."""

    name: str
    setting: dict[str, float]  # what tuning chose; empty where the theory chooses
    at_grid_edge: bool
    errors: list[float]  # at the end of each repeat; infinite if it overflowed
    diverged: int  # repeats that ended above their start
    used_share: float
    curve: Curve
    share_of_bound: float | None  # the mean
    tuning_error: float = math.inf  # the mean over the tuning's seeds

    @property
    def median(self) -> float:
        return float(np.median(self.errors))


class Comparison:
    """Tunes and scores baselines. Seeds differ in their samples and, without an `observed` trace, in job times."""

    def __init__(self, factory: MethodFactory, observed: Trace | None) -> None:
        self._factory, self._problem, self._observed = factory, factory.problem, observed
        config, tuning = factory.config, factory.config.tuning
        first = (factory.seed + 1) << 32  # clear of every trial's own seed
        scenarios = [Scenario(config, first + index, observed) for index in range(tuning.seeds + tuning.repeats)]
        self._for_tuning, self._for_report = scenarios[: tuning.seeds], scenarios[tuning.seeds :]

    def standing(self, name: str) -> Standing:
        config = self._factory.config.as_baseline(name)
        tuning_error, setting = self._tune(config)
        config = config.model_copy(update=setting)
        curves, used, shares = [], [], []
        for scenario in self._for_report:
            replay = self._replay(config, scenario)
            curves.append(self._curve(replay))
            used.append(replay.accepted.mean())
            shares.append(replace(self._factory, config=config).share_of_bound(replay.method))
        errors = [curve.errors[-1] for curve in curves]
        bounded = [share for share in shares if share is not None]
        return Standing(
            name=name,
            setting=setting,
            at_grid_edge=_at_grid_edge(setting, config),
            errors=errors,
            diverged=int(np.sum(np.array(errors) > self._problem.error(self._problem.start))),
            used_share=float(np.median(used)),
            curve=_median_curve(curves),
            share_of_bound=float(np.mean(bounded)) if bounded else None,
            tuning_error=tuning_error,
        )

    def train(self, standing: Standing) -> np.ndarray:
        """The weights that a tuned baseline reaches on the trial's own delays and samples."""
        config = self._factory.config
        tuned = config.as_baseline(standing.name).model_copy(update=standing.setting)
        replay = self._replay(tuned, Scenario(config, self._factory.seed, self._observed))
        replay.advance(len(replay.trace))
        return replay.method.output()

    def _tune(self, config: AsyncSGDConfig) -> tuple[float, dict[str, Any]]:
        """The lowest mean error and its setting. A setting that diverges on one seed loses."""
        if not config.sizes_to_tune:
            replays = (self._replay(config, scenario) for scenario in self._for_tuning)
            return float(np.mean([self._final_errors(replay) for replay in replays])), {}
        lrs, at_once = config.tuning.lrs, max(1, _WEIGHTS_AT_ONCE // len(self._problem.start))
        tried: list[tuple[float, dict[str, Any]]] = []
        for size in config.sizes_to_tune:
            sized = config.model_copy(update=size)
            for group in (lrs[first : first + at_once] for first in range(0, len(lrs), at_once)):
                errors = [self._final_errors(self._replay(sized, scenario, group)) for scenario in self._for_tuning]
                means = (sum(each) / len(each) for each in zip(*errors, strict=True))
                tried += [(mean, {"lr": lr, **size}) for mean, lr in zip(means, group, strict=True)]
        return min(tried, key=lambda each: each[0])

    def _replay(self, config: AsyncSGDConfig, scenario: Scenario, lrs: list[float] | None = None) -> Replay:
        method = replace(self._factory, config=config, seed=scenario.seed).build(scenario, lrs)
        return Replay(method, self._problem, scenario.trace_for(config.method, on_the_clock=True), scenario.seed)

    def _final_errors(self, replay: Replay) -> list[float]:
        replay.advance(len(replay.trace))
        return [self.error(point) for point in np.atleast_2d(replay.method.output())]

    def _curve(self, replay: Replay) -> Curve:
        last, errors = len(replay.trace), []
        rounds = np.geomspace(max(1, last / 100), last, _CURVE_POINTS).round().astype(int)
        for round in rounds.tolist():
            replay.advance(round)
            errors.append(self.error(replay.method.output()))
        ends = replay.trace.ends
        return Curve(rounds.tolist(), [] if ends is None else ends[rounds - 1].tolist(), errors)

    def error(self, point: np.ndarray) -> float:
        """The problem's error, or infinity if it overflowed."""
        with np.errstate(over="ignore", invalid="ignore"):
            error = self._problem.error(point)
        return error if math.isfinite(error) else math.inf


def _median_curve(curves: list[Curve]) -> Curve:
    columns = zip(*((curve.rounds, curve.seconds, curve.errors) for curve in curves), strict=True)
    return Curve(*(np.median(column, axis=0).tolist() for column in columns))


def _at_grid_edge(setting: dict[str, Any], config: AsyncSGDConfig) -> bool:
    """Whether a wider grid might do better. No size is smaller than 1."""
    lrs, sizes = config.tuning.lrs, config.tuning.sizes
    lr_edges = {min(lrs), max(lrs)}
    size_edges = {min(sizes), max(sizes)} - {1}
    return any(value in (lr_edges if name == "lr" else size_edges) for name, value in setting.items())
