"""The compiled conversions against torch's, bit for bit."""

import sys

import numpy as np
import pytest
import torch

from heliostat_algorithms.elmo.config import HeadConfig
from heliostat_algorithms.elmo.cpu_kernels import round_stochastically, widen_fp8
from heliostat_algorithms.elmo.head import Head, Pairs, is_worth_compiling
from heliostat_algorithms.elmo.rounding import FP8, Noise, round_into


def same_bits(first, second):
    return torch.equal(first.view(torch.uint8), second.view(torch.uint8))


def test_every_finite_code_is_widened_as_torch_does():
    codes = torch.tensor([code for code in range(256) if code & 0x7F != 0x7F], dtype=torch.uint8).view(FP8)
    assert same_bits(widen_fp8(codes, torch.empty(codes.shape)), codes.float())


@pytest.mark.parametrize("dtype", [FP8, torch.bfloat16])
def test_values_of_every_size_are_rounded_with_the_same_draws(dtype):
    labels, noise = range(2**26, 2**26 + 400), Noise(3, 7, 77)
    values = torch.randn(400, 77, generator=torch.Generator().manual_seed(0)) * torch.logspace(-7, 4, 400)[:, None]
    values[0, :4] = torch.tensor([0.0, -0.0, 448.0, -(2.0**-6)])
    compiled, expected = torch.empty(2, 400, 77, dtype=dtype)
    round_stochastically(compiled, values, noise, labels)
    round_into(expected, values, "stochastic", noise.draw(labels))
    assert same_bits(compiled, expected)


@pytest.mark.parametrize("stored_as", ["fp8", "bf16"])
def test_a_compiled_head_trains_to_the_same_bits(stored_as, monkeypatch):
    def trained():
        config = HeadConfig(format=stored_as, start="xavier", weight_decay=0.1)
        head = Head(config, 101, 13, chunk_labels=40, compensated=np.arange(0, 101, 7))
        steps = [head.step(features, Pairs(np.arange(9), np.arange(9) * 11), 0.02, step) for step in (1, 2, 3)]
        return head, steps[-1].feature_gradient

    features = torch.randn(9, 13, generator=torch.Generator().manual_seed(0))
    plain, expected = trained()
    monkeypatch.setattr("heliostat_algorithms.elmo.head.FEWEST_COMPILED_WEIGHTS", 0)
    compiled, gradient = trained()
    assert compiled.compiled and not plain.compiled
    assert same_bits(compiled.weights, plain.weights) and same_bits(compiled.errors, plain.errors)
    assert torch.equal(gradient, expected)


def test_without_numba_a_large_head_takes_the_torch_path(monkeypatch):
    assert is_worth_compiling(HeadConfig(), 10**9, "cpu")
    monkeypatch.setitem(sys.modules, "numba", None)
    assert not is_worth_compiling(HeadConfig(), 10**9, "cpu")
