"""Successive halving on several objectives, as a Ray Tune scheduler."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict

from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler

from heliostat.pareto import pareto_order
from heliostat.spec.objective import Objective
from heliostat_base.errors import UsageError

if TYPE_CHECKING:
    from ray.tune.execution.tune_controller import TuneController


class _Progress(TypedDict):
    results: list[dict[str, float | None]]  # the objectives at each rung that the trial has reached
    promotions: int
    eliminated: bool


class ParetoScheduler(FIFOScheduler):
    """Keeps the best 1 / `eta` of the trials at `min_t`, `min_t * eta`, ... and ends the rest at `max_t`.

    "Best" is `pareto_order`, with ties by trial id. A trial's entry at a rung is its first result at or
    beyond it, and it goes on if that is among the best ceil(n / eta) of the rung's n entries so far.

    `synchronous` pauses trials at a rung until every live one has arrived, so the outcome does not depend on
    the order of arrival. The trainable must checkpoint when it reports, or a promoted trial starts again.
    Tune counts paused trials towards `max_concurrent_trials`, so under that limit a rung is ranked in waves,
    each against all earlier ones. To rank whole rungs, limit concurrency by the trials' resources instead.
    Without `synchronous`, nothing pauses and each trial is judged as it arrives.
    """

    _supports_buffered_results = False

    def __init__(
        self,
        objectives: Sequence[Objective],
        *,
        time_attr: str = "step",
        min_t: float,
        max_t: float,
        eta: float = 3,
        synchronous: bool = True,
    ) -> None:
        if not objectives:
            raise UsageError("The Pareto scheduler needs at least one objective.")
        if not 0 < min_t <= max_t < math.inf:
            raise UsageError(f"The rungs need 0 < min_t <= max_t, not min_t={min_t} and max_t={max_t}.")
        if not eta > 1:
            raise UsageError(f"eta, the factor by which each rung thins the trials, must exceed 1, not {eta}.")
        super().__init__()
        self.objectives, self.time_attr, self.max_t = list(objectives), time_attr, max_t
        self.eta, self.synchronous = eta, synchronous
        count = math.ceil(math.log(max_t / min_t, eta) - 1e-9)
        self.rungs = [min_t * eta**rung for rung in range(count)]
        self._progress: dict[str, _Progress] = {}

    def on_trial_add(self, tune_controller: "TuneController", trial: Trial) -> None:
        fresh = _Progress(results=[], promotions=0, eliminated=False)
        if isinstance(trial, Trial):
            # `Tuner.restore` brings back the trials' attributes but none of a scheduler's.
            fresh = vars(trial).setdefault("pareto_progress", fresh)
        self._progress.setdefault(trial.trial_id, fresh)

    def on_trial_result(self, tune_controller: "TuneController", trial: Trial, result: dict[str, Any]) -> str:
        progress, time = self._progress[trial.trial_id], result.get(self.time_attr)
        if time is None:
            return self.CONTINUE
        if time >= self.max_t:
            return self.STOP
        if reached := [rung for rung in self.rungs[len(progress["results"]) :] if time >= rung]:
            values = {objective.name: result.get(objective.name) for objective in self.objectives}
            entry = {name: None if value is None else float(value) for name, value in values.items()}
            progress["results"] += [entry] * len(reached)
            if not self.synchronous:
                while _is_waiting(progress):
                    self._rank(progress["promotions"])
            elif tune_controller.search_alg.is_finished():
                self._rank_full_rungs(tune_controller)
            if isinstance(trial, Trial):
                trial.invalidate_json_state()
        if progress["eliminated"]:
            return self.STOP
        return self.PAUSE if _is_waiting(progress) else self.CONTINUE

    def on_trial_error(self, tune_controller: "TuneController", trial: Trial) -> None:
        self._withdraw(trial)

    def on_trial_remove(self, tune_controller: "TuneController", trial: Trial) -> None:
        self._withdraw(trial)

    def choose_trial_to_run(self, tune_controller: "TuneController") -> Trial | None:
        live = _live(tune_controller)
        # Tune has just asked the searcher for trials. If all are paused even so, it is waiting for us.
        stalled = all(trial.status == Trial.PAUSED and _is_waiting(self._of(trial)) for trial in live)
        if stalled or tune_controller.search_alg.is_finished():
            self._rank_full_rungs(tune_controller)
        for trial in live:
            if trial.status == Trial.PAUSED and self._of(trial)["eliminated"]:
                tune_controller.stop_trial(trial)
        paused = (trial for trial in live if trial.status == Trial.PAUSED)
        promoted = (trial for trial in paused if _may_run(self._of(trial)))
        return next(promoted, None) or next((trial for trial in live if trial.status == Trial.PENDING), None)

    def debug_string(self) -> str:
        counts = (f"{len(self._entrants(rung))} at {time:g}" for rung, time in enumerate(self.rungs))
        return f"Using Pareto successive halving. Trials by rung: {', '.join(counts) or 'no rungs'}."

    def _of(self, trial: Trial) -> _Progress:
        return self._progress[trial.trial_id]

    def _withdraw(self, trial: Trial) -> None:
        """Drop a leaving trial's unranked results, so that it cannot take another's promotion."""
        progress = self._of(trial)
        if _is_waiting(progress):
            del progress["results"][progress["promotions"] :]

    def _rank_full_rungs(self, controller: "TuneController") -> None:
        """Rank the lowest open rung, again and again, for as long as all its live trials have arrived there."""
        contenders = [self._of(trial) for trial in _live(controller)]
        while contenders := [progress for progress in contenders if not progress["eliminated"]]:
            rung = min(progress["promotions"] for progress in contenders)
            if not all(_is_waiting(progress) for progress in contenders if progress["promotions"] == rung):
                return
            self._rank(rung)

    def _entrants(self, rung: int) -> list[_Progress]:
        everyone = (self._progress[trial_id] for trial_id in sorted(self._progress))
        return [each for each in everyone if each["promotions"] >= rung and len(each["results"]) > rung]

    def _rank(self, rung: int) -> None:
        """Promote or eliminate the trials that wait at `rung`. Earlier decisions stand."""
        entrants = self._entrants(rung)
        order = pareto_order([progress["results"][rung] for progress in entrants], self.objectives)
        for place, index in enumerate(order):
            progress = entrants[index]
            if _is_waiting(progress) and progress["promotions"] == rung:
                if place < math.ceil(len(entrants) / self.eta):
                    progress["promotions"] += 1
                else:
                    progress["eliminated"] = True


def _is_waiting(progress: _Progress) -> bool:
    return not progress["eliminated"] and len(progress["results"]) > progress["promotions"]


def _may_run(progress: _Progress) -> bool:
    return not progress["eliminated"] and not _is_waiting(progress)


def _live(controller: "TuneController") -> list[Trial]:
    # Tune's own `get_live_trials` is unordered and keeps the trials that failed.
    return [trial for trial in controller.get_trials() if trial.status not in (Trial.TERMINATED, Trial.ERROR)]
