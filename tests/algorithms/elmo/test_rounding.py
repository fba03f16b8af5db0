"""The formats, stochastic rounding and Kahan summation, against their definitions."""

import pytest
import torch

from heliostat_algorithms.elmo.kahan import KahanAdamW, kahan_add
from heliostat_algorithms.elmo.rounding import FP8, Noise, round_into, unit_interval, widen

CODES = torch.tensor([code for code in range(256) if code & 0x7F != 0x7F], dtype=torch.uint8).view(FP8)
EVERY_BF16 = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16).float()
GRIDS = {FP8: CODES.float().unique(), torch.bfloat16: EVERY_BF16[EVERY_BF16.isfinite()].unique()}


def rounded(values, dtype, rounding="stochastic", step=1):
    stored = torch.empty(values.shape, dtype=dtype)
    round_into(stored, values.clone(), rounding, Noise(0, step, values.shape[1]).draw(range(len(values))))
    return stored


def neighbours(values, dtype):
    grid = GRIDS[dtype]
    return grid[torch.searchsorted(grid, values, right=True) - 1], grid[torch.searchsorted(grid, values)]


def test_widening_agrees_with_torch_on_every_code():
    assert torch.equal(widen(CODES).view(torch.int32), CODES.float().view(torch.int32))


@pytest.mark.parametrize("draw", [0, -1, 2**31 - 1, -(2**31)])
def test_all_254_codes_are_left_unchanged_by_the_extreme_draws(draw):
    stored = torch.empty_like(CODES)
    round_into(stored, CODES.float(), "stochastic", torch.full((254,), draw, dtype=torch.int32))
    assert torch.equal(stored.view(torch.uint8), CODES.view(torch.uint8))


@pytest.mark.parametrize("dtype", GRIDS)
def test_only_the_two_neighbours_come_out(dtype):
    generator = torch.Generator().manual_seed(0)
    values = (torch.rand(500, 200, generator=generator) * 2 - 1) * 448 * 2.0 ** -(torch.arange(200) % 25)
    lower, upper = neighbours(values, dtype)
    result = rounded(values, dtype).float()
    assert ((result == lower) | (result == upper)).all()


@pytest.mark.parametrize("dtype", GRIDS)
@pytest.mark.parametrize("value", [0.0005, -0.0005, 0.0012, -0.0012, 0.0045, -0.0045, 0.0155, 0.02, 0.3, -300.0])
def test_the_mean_of_400_000_draws_is_the_value(dtype, value):
    values = torch.full((1000, 400), value)
    lower, upper = (each.item() for each in neighbours(values[0, :1], dtype))
    exact = values[0, 0].item()
    standard_error = ((exact - lower) * (upper - exact) / values.numel()) ** 0.5
    assert abs(rounded(values, dtype).double().mean() - exact) <= 4 * standard_error


@pytest.mark.parametrize(("value", "steps"), [(0.0005, 0), (0.0012, 1), (0.0025, 1), (0.0045, 2)])
def test_the_official_bit_trick_rounds_small_weights_to_nearest_and_large_ones_fairly(value, steps):
    assert (rounded(torch.full((100, 100), value), FP8, "bit_trick").float() == steps * 2**-9).all()
    assert rounded(torch.full((100, 100), 0.3), FP8, "bit_trick").float().mean() == pytest.approx(0.3, abs=1e-3)


@pytest.mark.parametrize("rounding", ["stochastic", "nearest", "bit_trick"])
def test_fp8_saturates(rounding):
    values = torch.tensor([449.0, 1e30, torch.inf, -500.0]).repeat(50, 1)
    assert torch.equal(rounded(values, FP8, rounding).float(), 448 * values.sign())


def test_a_thousand_small_additions_to_one():
    nearest, kahan, stochastic = (torch.ones(40, 50, dtype=torch.bfloat16) for _ in range(3))
    errors = torch.zeros_like(kahan)
    for step in range(1000):
        nearest = rounded(nearest.float() + 0.001, torch.bfloat16, "nearest")
        stochastic = rounded(stochastic.float() + 0.001, torch.bfloat16, step=step)
        kahan_add(kahan, errors, torch.full(kahan.shape, 0.001))
    assert (nearest == 1).all()
    assert (kahan.float() - 2).abs().max() < 0.02
    assert stochastic.float().mean() == pytest.approx(2, abs=0.01)


def test_noise_is_uniform_and_uncorrelated_across_labels_columns_steps_and_seeds():
    first, next_step, next_seed = (
        unit_interval(Noise(seed, step, 300).draw(range(1000))) for seed, step in [(0, 1), (0, 2), (1, 1)]
    )
    assert first.histc(10, 0, 1) / first.numel() == pytest.approx([0.1] * 10, abs=0.003)
    for other in next_step, next_seed, first.roll(1, 0), first.roll(1, 1):
        assert torch.corrcoef(torch.stack([first.flatten(), other.flatten()]))[0, 1].abs() < 0.01


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.005)])
def test_kahan_adamw_follows_torchs_in_fp32_on_steps_that_bf16_alone_would_lose(dtype, tolerance):
    generator, settings = torch.Generator().manual_seed(0), {"lr": 5e-4, "betas": (0.9, 0.98), "weight_decay": 0.1}
    ours, theirs = torch.ones(64, dtype=dtype, requires_grad=True), torch.ones(64, requires_grad=True)
    optimizers = KahanAdamW([ours], **settings), torch.optim.AdamW([theirs], **settings)
    for _ in range(200):
        ours.grad = (1 + torch.randn(64, generator=generator)).to(dtype)
        theirs.grad = ours.grad.float()
        for optimizer in optimizers:
            optimizer.step()
    assert theirs.max() < 0.95
    torch.testing.assert_close(ours.float(), theirs, atol=tolerance, rtol=0)
    assert {value.dtype for value in optimizers[0].state[ours].values() if torch.is_tensor(value)} == {dtype}
