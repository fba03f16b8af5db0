"""The acceptance rules and the optimisers, against hand calculations and plain loops."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from heliostat_algorithms.async_sgd.clock import Scenario
from heliostat_algorithms.async_sgd.config import AsyncSGDConfig, QuadraticConfig
from heliostat_algorithms.async_sgd.factory import MethodFactory
from heliostat_algorithms.async_sgd.methods import EveryGradient, MiniBatch, Sweep
from heliostat_algorithms.async_sgd.optimizers import SGD, Accelerated
from heliostat_algorithms.async_sgd.problems import Quadratic
from heliostat_algorithms.async_sgd.replay import Replay
from heliostat_algorithms.async_sgd.report import batch_sizes
from heliostat_algorithms.async_sgd.streams import Purpose, Streams
from heliostat_algorithms.async_sgd.theory import Constants, quantile_plan
from heliostat_algorithms.async_sgd.torch_optimizer import TorchOptimizer
from heliostat_algorithms.async_sgd.traces import Trace

PROBLEM = Quadratic(QuadraticConfig(dimensions=4, condition=10, noise=0.3))
START = PROBLEM.start
CONSTANTS = Constants(smoothness=1, noise=0.3, gap=1, distance=2)

traces = st.lists(st.integers(0, 3) | st.integers(0, 60), min_size=1, max_size=80).map(
    lambda delays: Trace.of_delays(np.minimum(delays, np.arange(len(delays))))
)


def replayed(method, trace, problem=PROBLEM):
    replay = Replay(method, problem, trace, seed=0)
    replay.advance(len(trace))
    return replay


def build(scenario=None, lrs=None, **settings):
    return MethodFactory(AsyncSGDConfig(**settings), PROBLEM, CONSTANTS, seed=0).build(scenario, lrs)


def sampled_gradient(point, round):
    return PROBLEM.gradient(point, Streams(0, Purpose.SAMPLE).at(0, round))


def test_a_trace_worked_by_hand():
    method = MiniBatch(SGD(START, 0.1), 2)
    rejected, updated = [], []
    for round, delay in enumerate([0, 1, 0, 2, 0, 0, 5, 1, 0, 3, 0, 1]):
        before = method.updates
        rejected += [round] * (not method.on_gradient(round, round - delay, START))
        updated += [round] * (method.updates - before)
    assert (updated, rejected) == ([1, 4, 7, 10], [3, 6, 9, 11])


@given(traces, st.integers(1, 6))
def test_algorithm_1_finishes_its_guaranteed_updates(trace, size):
    replay = replayed(MiniBatch(SGD(START, 0.1), size), trace)
    guaranteed = max(m // (size + delay) for m, delay in enumerate(sorted(trace.delays), 1))
    assert replay.method.updates >= guaranteed == trace.guaranteed_updates(size)
    assert replay.accepted.sum() == replay.method.updates * size + replay.method.count


@given(traces)
def test_the_trace_report_counts_what_the_method_does(trace):
    for row in batch_sizes(trace):
        replay = replayed(MiniBatch(SGD(START, 0.1), row["accumulation"]), trace)
        assert (row["updates"], row["discarded_share"]) == (replay.method.updates, 1 - replay.accepted.mean())


@given(traces, st.sampled_from([0.25, 0.5, 0.9, 1.0]))
def test_the_quantile_settings_finish_their_updates_and_then_stop(trace, quantile):
    settings = {"method": "quantile", "quantile": quantile, "steps": len(trace)}
    method = replayed(build(Scenario(AsyncSGDConfig(**settings), 0, trace), **settings), trace).method
    planned = int(quantile * len(trace) / (1 + 2 * trace.quantile(quantile)))
    assert method.updates == planned or (planned == 0 and method.updates <= 1)


@given(traces, st.sampled_from([0.0, 0.4, 1.5]))
def test_the_sweep_leaves_only_an_epoch_that_no_quantile_could_finish(trace, growth):
    def size(updates):
        return max(1, int(growth * updates))

    def epoch(updates, start, first_round):
        return MiniBatch(SGD(start, 0.1), size(updates), max_updates=updates, first_round=first_round)

    unfinished = 2 ** replayed(Sweep(START, epoch), trace).method.finished_epochs
    assert all(m < 2 * unfinished * (size(unfinished) + delay) for m, delay in enumerate(sorted(trace.delays), 1))


@given(traces, st.integers(1, 4), st.sampled_from([SGD, Accelerated]))
def test_the_inner_optimizer_runs_synchronously_on_the_accepted_samples(trace, size, optimizer):
    replay, synchronous = replayed(MiniBatch(optimizer(START, 0.1), size), trace), optimizer(START, 0.1)
    for batch in np.flatnonzero(replay.accepted)[: replay.method.updates * size].reshape(-1, size):
        synchronous.update(sum(sampled_gradient(synchronous.query(), round) for round in batch) / size)
    np.testing.assert_array_equal(replay.method.output(), synchronous.output())


@given(traces, st.sampled_from(["minibatch", "threshold", "sweep"]))
def test_rejected_gradients_may_as_well_be_nan(trace, name):
    replay, method, points = replayed(build(method=name), trace), build(method=name), []
    for round, (source, accepted) in enumerate(zip(trace.source_rounds, replay.accepted, strict=True)):
        points.append(method.point)
        gradient = sampled_gradient(points[source], round) if accepted else np.full(4, np.nan)
        assert method.on_gradient(round, source, gradient) == accepted
    assert np.isfinite(method.output()).all()
    np.testing.assert_array_equal(method.output(), replay.method.output())


def by_plain_loop(trace, step):
    """`step(delay, updates missed)` is the step size, or None to drop the gradient."""
    points, updates = [START], [0]
    for round, source in enumerate(trace.source_rounds):
        lr = step(round - source, updates[-1] - updates[source])
        points.append(points[-1] - (lr or 0) * sampled_gradient(points[source], round))
        updates.append(updates[-1] + (lr is not None))
    return points[-1]


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({"method": "plain"}, lambda delay, missed: 0.1),
        ({"method": "delay_adaptive", "delay_scale": 2}, lambda delay, missed: 0.1 * min(1, 2 / max(delay, 1))),
        ({"method": "threshold", "max_staleness": 3}, lambda delay, missed: 0.1 if missed < 3 else None),
        ({"method": "threshold", "max_staleness": 1}, lambda delay, missed: None if missed else 0.1),
        ({"method": "minibatch", "accumulation": 1}, lambda delay, missed: None if missed else 0.1),
    ],
)
@given(trace=traces)
def test_a_rule_matches_its_definition(settings, step, trace):
    method = replayed(build(lr=0.1, **settings), trace).method
    np.testing.assert_array_equal(method.output(), by_plain_loop(trace, step))


def test_without_delays_a_batch_of_one_is_sgd():
    trace = Trace.of_delays([0] * 30)
    np.testing.assert_array_equal(
        replayed(MiniBatch(SGD(START, 0.1), 1), trace).method.output(), by_plain_loop(trace, lambda *_: 0.1)
    )


@given(traces)
def test_without_noise_the_delays_leave_no_mark(trace):
    problem = Quadratic(QuadraticConfig(dimensions=4, noise=0))
    method = replayed(MiniBatch(SGD(START, 0.7), 2), trace, problem).method
    np.testing.assert_allclose(method.output(), (1 - 0.7 * problem.curvatures) ** method.updates, rtol=1e-12)


@pytest.mark.parametrize(("warm_start", "updates"), [(False, 4), (True, 7)])
def test_the_sweep_answers_with_its_last_finished_epoch(warm_start, updates):
    problem = Quadratic(QuadraticConfig(dimensions=4, noise=0))
    sweep = build(method="sweep", lr=0.5, warm_start=warm_start)
    np.testing.assert_array_equal(sweep.output(), START)
    replayed(sweep, Trace.of_delays([0] * 14), problem)  # epochs of 1, 2 and 4, and 7 updates of 8
    assert (sweep.updates, sweep.answer_updates) == (14, 4)
    np.testing.assert_allclose(sweep.output(), (1 - 0.5 * problem.curvatures) ** updates)


def test_a_gradient_from_an_earlier_epoch_is_rejected_though_the_point_is_the_same():
    assert replayed(build(method="sweep"), Trace.of_delays([0, 1, 1])).accepted.tolist() == [True, False, True]


def test_two_accelerated_steps_by_hand():
    optimizer = Accelerated(np.array([1.0]), 0.25)
    optimizer.update(optimizer.query())  # f = w²/2: x = y = 3/4
    optimizer.update(optimizer.query())  # x = 3/4 - 2 * 3/16 = 3/8, y = 3/4 + 2/3 * (3/8 - 3/4)
    assert (optimizer.output()[0], optimizer.query()[0]) == pytest.approx((0.5, 0.4375))


def test_the_outputs_are_the_last_the_mean_and_a_uniform_draw():
    def output(rule, seed=0):
        optimizer = SGD(np.zeros(1), 1.0, rule, seed)
        for _ in range(4):
            optimizer.update(-np.ones(1))
        return optimizer.output()[0]

    assert (output("last"), output("average")) == (4, 2.5)
    assert np.bincount([int(output("random", seed)) for seed in range(1000)]) == pytest.approx([250] * 4, abs=45)


def test_the_schedules_by_hand():
    constants = Constants(smoothness=2, noise=6, gap=3, distance=0.5)
    assert [constants.epoch_size(each, 4) for each in ("non_convex", "convex", "accelerated")] == [12, 144, 300]
    assert constants.step(False, size=3, updates=100) == pytest.approx(0.05)
    assert constants.step(True, size=4, updates=3) == pytest.approx(1 / 48)
    assert (constants.step(False, 10**6, 1), constants.step(True, 10**6, 1)) == (0.5, 0.125)
    assert (quantile_plan(1000, 0.5, 12), quantile_plan(1000, 0.5, 0)) == ((12, 20), (1, 500))


@pytest.mark.parametrize("name", ["Adam", "Adafactor", "RMSprop"])
def test_a_torch_optimizer_sees_the_model_s_own_tensors(name):
    factory = getattr(torch.optim, name)
    ours = TorchOptimizer(START, 0.1, "last", 0, factory=factory, shapes=[(2, 2)])
    weight = torch.ones(2, 2, dtype=torch.float64)
    theirs = factory([weight], lr=0.1)
    for round in range(5):
        ours.update(sampled_gradient(ours.query(), round))
        weight.grad = torch.tensor(sampled_gradient(weight.numpy().ravel(), round)).view(2, 2)
        theirs.step()
    np.testing.assert_array_equal(ours.output(), weight.numpy().ravel())


def test_a_torch_optimizer_s_step_shrinks_with_the_delay():
    trace = Trace.of_delays([0, 1, 2, 3, 1, 5])
    wrapped = TorchOptimizer(START, 0.1, "last", 0, factory=torch.optim.SGD, shapes=[(4,)])
    ours, theirs = (replayed(EveryGradient(each, 1), trace).method.output() for each in (SGD(START, 0.1), wrapped))
    np.testing.assert_allclose(theirs, ours, rtol=1e-14)


@pytest.mark.parametrize("optimizer", ["sgd", "accelerated", "torch.optim:Adam"])
@pytest.mark.parametrize("name", ["delay_adaptive", "minibatch", "sweep"])
def test_steps_tried_in_one_pass_match_separate_runs(name, optimizer):
    trace, lrs = Trace.of_delays(np.arange(60) % 3), [0.01, 0.2]
    together = replayed(build(lrs=lrs, method=name, optimizer=optimizer), trace).method.output()
    apart = [replayed(build(lr=lr, method=name, optimizer=optimizer), trace).method.output() for lr in lrs]
    np.testing.assert_allclose(together, apart, rtol=1e-13)
