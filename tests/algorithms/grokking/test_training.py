import numpy as np
import pytest
import torch

from heliostat_algorithms.grokking.config import GrokkingConfig
from heliostat_algorithms.grokking.delay import measure, recorded_curves
from heliostat_algorithms.grokking.sample import draw_sample
from heliostat_algorithms.grokking.simulation import Dynamics, simulate
from heliostat_base.errors import UsageError


@pytest.mark.parametrize(("name", "peer"), [("gd", torch.optim.SGD), ("adam", torch.optim.Adam)])
def test_steps_match_torchs_optimisers_on_autograds_gradient(name, peer):
    config = GrokkingConfig(points=30, ratio=0.4, optimizer=name, steps=50, weight_decay=0.1)
    sample = draw_sample(config, seed=0)
    weights, bias = (torch.zeros(size, dtype=torch.float64, requires_grad=True) for size in (12, 1))
    optimizer = peer([{"params": [weights], "weight_decay": 0.1}, {"params": [bias]}], lr=config.lr)
    for _ in range(config.steps):
        optimizer.zero_grad()
        torch.nn.functional.softplus(torch.from_numpy(sample.points) @ weights + bias).mean().backward()
        optimizer.step()
    run = simulate(sample, config)
    assert [*run.weights, run.bias[-1]] == pytest.approx([*weights.tolist(), bias.item()])


@pytest.mark.parametrize("weight_decay", [0, 0.1])
def test_the_integrator_follows_plain_descent_in_which_the_bias_always_falls(weight_decay):
    flow = GrokkingConfig(ratio=0.45, until=100, weight_decay=weight_decay)
    sample = draw_sample(flow, seed=0)
    descent = Dynamics(sample, flow.model_copy(update={"optimizer": "gd"}))
    state, biases = descent.start(), []
    while state.time < 100:
        descent.advance(state)
        biases.append(state.weights[-1].item())
    assert (np.diff(biases) < 0).all()
    run = simulate(sample, flow)
    assert run.curves.time[-1] == 100
    assert (run.spread[-1], run.bias[-1]) == pytest.approx(
        (sample.spread(state.weights[:-1].numpy()), biases[-1]), 0.03
    )


def test_the_bias_alone_generalises_at_once_and_follows_its_closed_form():
    config = GrokkingConfig(points=20, ratio=0.8, optimizer="bias_only", until=1e12, growth=0.02)
    run = simulate(draw_sample(config, seed=0), config)
    assert (run.curves.test_accuracy == 1).all()
    # db/dt = -sigmoid(b), so t = exp(-b) - b - 1.
    assert np.exp(-run.bias[-1]) - run.bias[-1] - 1 == pytest.approx(1e12, rel=0.02)


def test_the_delay_takes_last_crossings_and_skips_gaps():
    step = np.array([1000, 0, 10, 50, 100, 10_000, 5000.0])
    train_loss = np.array([0.0, 1, 0.01, 0.2, 0.01, 0, np.nan])
    test_loss = np.array([3.0, 1, 0.5, 1, 2, 0.1, np.nan])
    percent = np.array([60, 50, 99, 55, 55, 97, np.nan])
    delay = measure(recorded_curves(step, train_loss, test_loss, percent))
    assert (delay.fitted_at, delay.generalised_at, delay.decades, delay.rise) == (100, 10_000, 2, 6)

    stuck = measure(recorded_curves(step, train_loss, None, percent / 200))
    assert (str(stuck), stuck.is_censored, stuck.rise) == ("more than 2.00 decades", True, None)
    assert "not fitted" in str(measure(recorded_curves(step, train_loss + 1, None, percent)))
    with pytest.raises(UsageError, match="Step 0 occurs twice"):
        recorded_curves(step * 0, train_loss, None, percent)
