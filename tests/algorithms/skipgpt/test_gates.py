import numpy as np
import pytest
import torch

from heliostat_algorithms.skipgpt.calibration import TOLERANCE, calibrate
from heliostat_algorithms.skipgpt.evaluation import score_text
from heliostat_algorithms.skipgpt.gates import Argmax, FixedCapacity, Random, Sampled, gumbel_difference
from heliostat_algorithms.skipgpt.router import FoldedRouter, Router
from heliostat_base.errors import UsageError

DRAWS = 40_000
MARGINS = torch.tensor([-2.0, 0.0, 0.5, 3.0])


def noise():
    return gumbel_difference((1, 4, DRAWS), torch.Generator().manual_seed(0))


@pytest.mark.parametrize("temperature", [1.0, 5.0])
def test_sampled_gates_are_binary_with_mean_sigmoid_of_the_margin(temperature):
    gates = Sampled(noise(), temperature)(0, MARGINS[:, None], None)
    expected = torch.sigmoid(MARGINS)
    assert set(gates.unique().tolist()) == {0.0, 1.0}
    assert ((gates.mean(1) - expected).abs() < 4 * (expected * (1 - expected) / DRAWS).sqrt()).all()


@pytest.mark.parametrize("temperature", [1.0, 5.0])
def test_gumbel_gradient_is_p_run_p_skip_over_tau(temperature):
    router, gumbels = Router(4, normalise=False), torch.tensor([0.3, -0.9])
    router.start_constant(1.5)
    policy = Sampled((gumbels[0] - gumbels[1]).view(1, 1, 1), temperature)
    policy(0, router(torch.ones(1, 1, 4)), None).sum().backward()
    slope = ((router.bias.detach() + gumbels) / temperature).softmax(0).prod() / temperature
    torch.testing.assert_close(router.bias.grad, torch.stack([slope, -slope]))


def test_trapezoid_gradient_is_unbiased_for_a_quadratic_loss():
    margins = MARGINS[:, None].repeat(1, DRAWS).requires_grad_()
    gates = Sampled(noise(), estimator="trapezoid")(0, margins, None)
    (gates - 0.9).square().sum().backward()
    p = torch.sigmoid(MARGINS)
    exact = p * (1 - p) * (0.1**2 - 0.9**2)
    assert ((margins.grad.mean(1) - exact).abs() < 4 * margins.grad.std(1) / DRAWS**0.5).all()


def test_router_is_a_linear_map_of_the_standardised_input():
    generator = torch.Generator().manual_seed(0)
    router, hidden = Router(6, normalise=True), 100 * torch.randn(2, 5, 6, generator=generator)
    for tensor in router.state_dict().values():
        tensor.uniform_(0.5, 1.5, generator=generator)
    features = (torch.nn.functional.rms_norm(hidden, (6,)) - router.mean) / router.spread
    logits = features @ router.weight.T + router.bias
    torch.testing.assert_close(router(hidden), logits[..., 0] - logits[..., 1])
    assert torch.equal(FoldedRouter(router)(hidden), router(hidden))


def test_fixed_capacity_runs_the_top_share_of_real_tokens():
    margins = torch.tensor([[4.0, 1, 3, 2, 0, 5], [1, 2, 4, 3, 9, 9]])
    real = torch.tensor([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0]]).bool()
    assert FixedCapacity(0.5)(0, margins, real).tolist() == [[1, 0, 1, 0, 0, 1], [0, 0, 1, 1, 0, 0]]


def test_random_gates_have_their_rate_whatever_the_batching(llama, routed, windows):
    one, eight = (score_text(routed(llama), windows.validation, n, Random(0.3, 0)) for n in (1, 8))
    assert np.array_equal(one.gates, eight.gates)
    assert one.skip_rates.mean() == pytest.approx(0.3, abs=4 * (0.21 / one.gates.size) ** 0.5)


@pytest.mark.parametrize("unit", ["parameters", "modules"])
@pytest.mark.parametrize("target", [0.1, 0.4, 0.8])
def test_calibration_meets_the_budget(llama, routed, target, unit):
    # Random bytes: in real text every space has one margin at the first router, which is a large tie.
    model, text = routed(llama), torch.randint(256, (32, 16), generator=torch.Generator().manual_seed(0))
    rates = score_text(model, text, 32, Argmax(calibrate(model, text, 32, target, unit))).skip_rates
    assert rates @ model.costs.shares(unit) == pytest.approx(target, abs=TOLERANCE)


def test_calibration_of_tied_margins_never_undershoots(llama, routed, windows):
    model = routed(llama)
    for module, router in model.routers.items():
        router.start_constant(module // 2)
    threshold = calibrate(model, windows.validation, 8, 0.3, "modules")
    rates = score_text(model, windows.validation, 8, Argmax(threshold)).skip_rates
    assert rates.tolist() == [15 / 16] * 4 + [0] * 4
    with pytest.raises(UsageError, match="out of reach"):
        calibrate(model, windows.validation, 8, 0.99, "modules")
