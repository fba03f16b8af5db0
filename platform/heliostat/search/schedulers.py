"""A Tune scheduler (ASHA, Pareto or the user's own) that is shown each config as one trial."""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, HyperBandScheduler, TrialScheduler

from heliostat.search.pareto_scheduler import ParetoScheduler
from heliostat.search.strategy import Means, Scheduler, Values
from heliostat.spec.objective import Objective
from heliostat.storage.records import Decision

ETA = 3


@dataclass(eq=False)
class _StandIn:
    """What schedulers read of a Tune trial."""

    candidate: int
    config: Values
    status: str = Trial.RUNNING
    last_result: dict[str, Any] = field(default_factory=dict)
    is_saving: bool = False

    @property
    def trial_id(self) -> str:
        return f"{self.candidate:06d}"

    def is_finished(self) -> bool:
        return self.status in (Trial.TERMINATED, Trial.ERROR)


class TuneScheduler(Scheduler):
    """Also plays the part of Tune's controller and search algorithm, as far as schedulers use them."""

    def __init__(
        self,
        given: TrialScheduler | str,
        objectives: Sequence[Objective],
        first_rung: int,
        budget: int,
        planned: int,
    ) -> None:
        primary = objectives[0]
        inner: Any
        if isinstance(given, str):
            # A rung in the last third of a run would save too little to be worth a restart.
            geometric = (first_rung * ETA**power for power in range(64))
            self._rungs = [rung for rung in geometric if rung == first_rung or rung <= budget * 2 / ETA]
            if given == "pareto":  # the result is a front, which takes several survivors
                worthwhile = sum(math.ceil(planned / ETA**cuts) >= ETA for cuts in range(1, len(self._rungs) + 1))
                self._rungs = self._rungs[: max(worthwhile, 1)]
            inner = (
                ParetoScheduler(objectives, min_t=first_rung, max_t=self._rungs[-1] * ETA, eta=ETA)
                if given == "pareto"
                else ASHAScheduler("step", grace_period=first_rung, max_t=budget, reduction_factor=ETA)
            )
        else:
            self._rungs, inner = (
                list(range(first_rung, budget - first_rung // 2, first_rung)),
                copy.deepcopy(given),
            )
        inner.set_search_properties(primary.name, primary.mode)
        self._inner = inner
        self._budget, self._planned = budget, planned
        self._trials: dict[int, _StandIn] = {}
        self._counts: Counter[str] = Counter()  # by status
        self._decisions: list[Decision] = []
        self.admits_all_first = isinstance(inner, ParetoScheduler | HyperBandScheduler)

    def add(self, candidate: int, values: Values) -> int | None:
        trial = self._trials[candidate] = _StandIn(candidate, values)
        self._counts[trial.status] += 1
        self._inner.on_trial_add(self, trial)
        return next(iter(self._rungs), None)

    def report(self, candidate: int, step: int, means: Means) -> list[Decision]:
        trial = self._trials[candidate]
        if not all(map(math.isfinite, means.values())):  # ASHA would let NaN continue
            self._decisions.append(Decision(candidate=candidate, action="prune"))
            return self.close(candidate, None)
        trial.last_result = _result(trial, step, means)
        action = self._inner.on_trial_result(self, trial, trial.last_result)
        if action == TrialScheduler.STOP:
            self.stop_trial(trial)
        elif action == TrialScheduler.CONTINUE:
            self._promote(trial)
        elif not trial.is_finished():
            self._move(trial, Trial.PAUSED)
        return self._collect()

    def close(self, candidate: int, means: Means | None) -> list[Decision]:
        trial = self._trials[candidate]
        if means is None or not all(map(math.isfinite, means.values())):
            self._inner.on_trial_error(self, trial)
            self._move(trial, Trial.ERROR)
        else:
            self._inner.on_trial_complete(self, trial, _result(trial, self._budget, means))
            self._move(trial, Trial.TERMINATED)
        return self._collect()

    def release(self) -> list[Decision]:
        self._planned = 0
        decisions = self._collect()
        if not decisions:
            for trial in self.get_live_trials():
                self.stop_trial(trial)
        return decisions or self._collect()

    def _move(self, trial: _StandIn, status: str) -> None:
        self._counts[trial.status] -= 1
        self._counts[status] += 1
        trial.status = status

    def _promote(self, trial: _StandIn) -> None:
        self._move(trial, Trial.RUNNING)
        until = next((rung for rung in self._rungs if rung > trial.last_result["step"]), None)
        self._decisions.append(Decision(candidate=trial.candidate, action="run", until=until))

    def _collect(self) -> list[Decision]:
        # Asking costs a pass over all trials, and Pareto's answer is None until its rung is full.
        rung_is_open = (
            isinstance(self._inner, ParetoScheduler) and self._inner.synchronous and self._counts[Trial.RUNNING]
        )
        while self._counts[Trial.PAUSED] and not rung_is_open:
            chosen = self._inner.choose_trial_to_run(self)
            if chosen is None or chosen.status != Trial.PAUSED:
                break
            self._promote(chosen)
        decisions, self._decisions = self._decisions, []
        return decisions

    # Tune's side.

    @property
    def search_alg(self) -> "TuneScheduler":
        return self

    def is_finished(self) -> bool:
        return len(self._trials) >= self._planned and not self._counts[Trial.RUNNING]

    def get_trials(self) -> list[_StandIn]:
        return list(self._trials.values())

    def get_live_trials(self) -> list[_StandIn]:
        return [trial for trial in self._trials.values() if not trial.is_finished()]

    def stop_trial(self, trial: _StandIn) -> None:
        if trial.is_finished():
            return
        if trial.status == Trial.PAUSED:
            self._inner.on_trial_remove(self, trial)
        else:
            self._inner.on_trial_complete(self, trial, trial.last_result)
        self._move(trial, Trial.TERMINATED)
        self._decisions.append(Decision(candidate=trial.candidate, action="prune"))


def _result(trial: _StandIn, step: int, means: Means) -> dict[str, Any]:
    return {**means, "step": step, "training_iteration": step, "trial_id": trial.trial_id}
