import math
import random
import signal
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import ray
from ray import tune

from heliostat.adapters.tune_pareto import ParetoScheduler
from heliostat.pareto import pareto_order
from heliostat.spec.objective import Objective
from heliostat_base.errors import UsageError

OBJECTIVES = [Objective("score", "max"), Objective("cost", log=True)]


def make_metrics():
    def metrics(index, step):
        """Noise that differs at each step, so that ranking the wrong result picks other trials."""
        generator = random.Random(1000 * index + step)
        return {"step": step, "score": generator.randint(0, 9), "cost": 10 ** generator.randint(0, 4)}

    return metrics  # a closure, which reaches Ray's workers by value


metrics = make_metrics()


def halving(indices, rungs, max_t, fails_at=None):
    """The step at which each trial that does not fail ends, from the pure function alone."""
    ends, alive = {}, list(indices)
    for rung in [*rungs, max_t]:
        alive = [index for index in alive if (fails_at or {}).get(index, math.inf) > rung]
        order = pareto_order([metrics(index, rung) for index in alive], OBJECTIVES)
        kept = math.ceil(len(alive) / 3) if rung < max_t else 0
        ends |= {alive[place]: rung for place in order[kept:]}
        alive = sorted(alive[place] for place in order[:kept])
    return ends


@dataclass
class SimulatedTrial:
    index: int
    trial_id: str
    status: str = "PENDING"
    step: int = 0


class Simulation:
    """Tune's side of the protocol, with results that arrive in a random order."""

    def __init__(self, scheduler, count, *, seed=0, slots=3, stride=1, fails_at=None, report=metrics):
        self.scheduler, self.slots, self.stride, self.report = scheduler, slots, stride, report
        self.fails_at, self.random, self.trials = fails_at or {}, random.Random(seed), []
        self.search_alg = SimpleNamespace(is_finished=lambda: True)
        self.add(count)

    def add(self, count):
        for index in range(len(self.trials), len(self.trials) + count):
            self.trials.append(SimulatedTrial(index, f"{index:04}"))
            self.scheduler.on_trial_add(self, self.trials[-1])

    def get_trials(self):
        return self.trials

    def stop_trial(self, trial):
        assert trial.status == "PAUSED"
        self.scheduler.on_trial_remove(self, trial)
        trial.status = "TERMINATED"

    def running(self):
        return [trial for trial in self.trials if trial.status == "RUNNING"]

    def run(self):
        while True:
            while len(self.running()) < self.slots and (trial := self.scheduler.choose_trial_to_run(self)):
                trial.status = "RUNNING"
            if not self.running():
                assert {trial.status for trial in self.trials} <= {"TERMINATED", "ERROR"}
                return {trial.index: trial.step for trial in self.trials if trial.status == "TERMINATED"}
            trial = self.random.choice(self.running())
            trial.step += self.stride
            if trial.step == self.fails_at.get(trial.index):
                self.scheduler.on_trial_error(self, trial)
                trial.status = "ERROR"
                continue
            decision = self.scheduler.on_trial_result(self, trial, self.report(trial.index, trial.step))
            trial.status = {"CONTINUE": "RUNNING", "PAUSE": "PAUSED", "STOP": "TERMINATED"}[decision]


def scheduler(min_t=1, max_t=27, **options):
    return ParetoScheduler(OBJECTIVES, min_t=min_t, max_t=max_t, **options)


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_arrival_promotes_what_the_pure_function_does(seed):
    generator = random.Random(seed)
    count = generator.randint(1, 60)
    fails_at = {generator.randrange(count): generator.randint(1, 9) for _ in range(seed % 4 * 4)}
    simulation = Simulation(scheduler(), count, seed=seed, slots=generator.randint(1, 9), fails_at=fails_at)
    assert simulation.run() == halving(range(count), [1, 3, 9], 27, fails_at)


def test_a_result_beyond_two_rungs_counts_at_both():
    ends = Simulation(scheduler(), 18, stride=4).run()
    first = sorted(pareto_order([metrics(index, 4) for index in range(18)], OBJECTIVES)[:6])
    second = pareto_order([metrics(index, 4) for index in first], OBJECTIVES)[:2]
    assert {index for index, end in ends.items() if end > 4} == {first[place] for place in second}
    assert sorted(ends.values())[-2:] == [12, 28]


def quality(scores):
    return lambda index, step: {"step": step, "score": scores[index], "cost": 1}


def test_late_arrivals_are_ranked_against_the_whole_rung():
    simulation = Simulation(scheduler(max_t=3), 3, report=quality([5, 6, 7, 4, 9, 3]))
    assert simulation.run() == {0: 1, 1: 1, 2: 3}
    simulation.add(1)
    assert simulation.run()[3] == 1
    simulation.add(2)
    assert simulation.run() == {0: 1, 1: 1, 2: 3, 3: 1, 4: 3, 5: 1}


def test_missing_and_non_finite_values_lose():
    ends = Simulation(scheduler(max_t=3), 4, report=quality([math.nan, -5, None, -7])).run()
    assert ends == {0: 1, 1: 3, 2: 1, 3: 3}


def test_asynchronous_mode_judges_each_trial_against_those_before_it():
    simulation = Simulation(scheduler(max_t=3, synchronous=False), 6, slots=1, report=quality([5, 4, 6, 5.5, 1, 9]))
    assert simulation.run() == {0: 3, 1: 1, 2: 3, 3: 3, 4: 1, 5: 3}


def test_rungs_and_bad_settings():
    assert scheduler(30, 270).rungs == [30, 90]
    assert scheduler(1, 125, eta=5).rungs == [1, 5, 25]
    assert scheduler(2, 20).rungs == [2, 6, 18]
    assert scheduler(5, 5).rungs == []
    with pytest.raises(UsageError, match="min_t=0"):
        scheduler(min_t=0)
    with pytest.raises(UsageError, match="must exceed 1"):
        scheduler(eta=1)


@pytest.fixture
def connected(cluster):
    ray.init(cluster.address, log_to_driver=False)
    yield
    ray.shutdown()


def make_trainable(fails_at):
    class Steps(tune.Trainable):
        def step(self):
            if fails_at.get(self.config["index"]) == self.iteration + 1:
                raise RuntimeError("planned failure")
            return metrics(self.config["index"], self.iteration + 1)

        def reset_config(self, config):
            return True

        def save_checkpoint(self, folder):
            return {"step": self.iteration}

        def load_checkpoint(self, state):
            assert state["step"] == self.iteration

    return Steps


def tuner(trainable, folder, count, callbacks=None, **options):
    return tune.Tuner(
        trainable,
        param_space={"index": tune.grid_search(range(count))},
        tune_config=tune.TuneConfig(scheduler=scheduler(2, 18), reuse_actors=True, **options),
        run_config=tune.RunConfig(name="halving", storage_path=str(folder), verbose=0, callbacks=callbacks),
    )


def ends_of(results):
    return {result.config["index"]: result.metrics["step"] for result in results if not result.error}


def test_tune_finishes_with_two_slots_and_failed_trials(connected, tmp_path):
    fails_at = {4: 1}
    results = tuner(make_trainable(fails_at), tmp_path, 11).fit()
    assert ends_of(results) == halving(range(11), [2, 6], 18, fails_at)
    assert results.num_errors == 1


def test_tune_finishes_in_waves_under_max_concurrent_trials(connected, tmp_path):
    ends = ends_of(tuner(make_trainable({}), tmp_path, 7, max_concurrent_trials=2).fit())
    assert len(ends) == 7
    assert {2, 18} <= set(ends.values()) <= {2, 6, 18}
    best = pareto_order([metrics(index, 2) for index in range(7)], OBJECTIVES)[0]
    assert ends[best] > 2


class ControlC(tune.Callback):
    """Interrupts the driver, once, while a trial waits at the second rung.

    Tune then takes a last snapshot and waits for it. After a crash there may be none to restore: Tune rewrites
    the file in place while a thread copies it.
    """

    def __init__(self, marker):
        self.marker = marker

    def on_step_end(self, iteration, trials, **info):
        waiting = [trial for trial in trials if trial.status == "PAUSED" and trial.last_result["step"] == 6]
        if waiting and not self.marker.exists():
            self.marker.touch()
            signal.raise_signal(signal.SIGINT)


@pytest.mark.slow
def test_tuner_restore_keeps_the_rungs(connected, tmp_path):
    # One trial at a time, so that none is caught between its result at a rung and its checkpoint.
    trainable = tune.with_resources(make_trainable({}), {"cpu": 2})
    interrupted = tuner(trainable, tmp_path, 10, [ControlC(tmp_path / "interrupted")]).fit()
    assert sorted(ends_of(interrupted).values()) == [2] * 9 + [6]
    ends = ends_of(tune.Tuner.restore(str(tmp_path / "halving"), trainable).fit())
    # Tune restarts every paused trial, so one that was waiting takes another step before it pauses again.
    assert {index: 6 if end == 7 else end for index, end in ends.items()} == halving(range(10), [2, 6], 18)
