"""A user's Tune scheduler as a `Scheduler`. It sees each config as one trial, with the means over seeds."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import HyperBandScheduler, TrialScheduler

from heliostat.adapters.tune_pareto import ParetoScheduler
from heliostat.search.base import Decision, Means, Scheduler, Values, are_finite
from heliostat.spec.objective import Objective


@dataclass(eq=False)
class _StandIn:
    """What schedulers read of a Tune trial."""

    number: int
    config: Values
    status: str = Trial.RUNNING
    last_result: dict[str, Any] = field(default_factory=dict)
    is_saving: bool = False

    @property
    def trial_id(self) -> str:
        return f"{self.number:06d}"

    def is_finished(self) -> bool:
        return self.status in (Trial.TERMINATED, Trial.ERROR)


class TuneScheduler(Scheduler):
    """Wraps the scheduler, and stands in for the parts of Tune's controller that schedulers call."""

    def __init__(
        self, given: TrialScheduler, primary: Objective, rungs: Sequence[int], budget: int, planned: int
    ) -> None:
        super().__init__(rungs)
        self._inner: Any = copy.deepcopy(given)
        self._inner.set_search_properties(primary.name, primary.mode)
        self._budget, self._planned = budget, planned
        self._trials: dict[int, _StandIn] = {}
        self._counts: Counter[str] = Counter()  # by status
        self._decisions: list[Decision] = []
        self.admits_all_first = isinstance(given, ParetoScheduler | HyperBandScheduler)

    def add(self, number: int, values: Values) -> None:
        trial = self._trials[number] = _StandIn(number, values)
        self._counts[trial.status] += 1
        self._inner.on_trial_add(self, trial)

    def report(self, number: int, step: int, means: Means) -> list[Decision]:
        trial = self._trials[number]
        if not are_finite(means):  # ASHA would let NaN continue
            self._decisions.append(Decision(number, "prune"))
            return self.close(number, None)
        trial.last_result = _result(trial, step, means)
        action = self._inner.on_trial_result(self, trial, trial.last_result)
        if action == TrialScheduler.STOP:
            self.stop_trial(trial)
        elif action == TrialScheduler.CONTINUE:
            self._promote(trial)
        elif not trial.is_finished():
            self._move(trial, Trial.PAUSED)
        return self._collect()

    def close(self, number: int, means: Means | None) -> list[Decision]:
        trial = self._trials[number]
        if means is None or not are_finite(means):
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
        self._decisions.append(Decision(trial.number, "run", self.rung_after(trial.last_result["step"])))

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
        self._decisions.append(Decision(trial.number, "prune"))


def _result(trial: _StandIn, step: int, means: Means) -> dict[str, Any]:
    return {**means, "step": step, "training_iteration": step, "trial_id": trial.trial_id}
