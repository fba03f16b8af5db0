"""The GPU's code without a GPU: the kernel in Triton's interpreter and compiler, and torchao's emulation.

Triton reads TRITON_INTERPRET as it is imported, so this file runs as a script for that comparison.
"""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch import nn

from heliostat_algorithms.elmo.config import HeadConfig
from heliostat_algorithms.elmo.head import Head, Pairs
from heliostat_algorithms.elmo.linears import SimulatedFp8Linear, WidenedLinear, torchao_linear


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"{package} comes with the extra elmo-gpu")


def compare_fused_and_torch_steps():
    """No size is a multiple of its tile, and weights run from below FP8's smallest step to beyond its largest."""
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(37, 70, generator=generator) * torch.logspace(-3, 0, 70)
    features[:, -1] = 5000
    positives = Pairs.of(csr_array(torch.rand(37, 301, generator=generator).numpy() < 0.3))
    for stored_as in "fp8", "bf16":
        for compensated in None, np.arange(0, 301, 7):
            config = HeadConfig(format=stored_as, weight_decay=0.5)
            plain, fused = (Head(config, 301, 70, chunk_labels=170, compensated=compensated) for _ in range(2))
            fused.fused = True
            for step in 1, 2:
                fused.weights.copy_(plain.weights)
                fused.errors.copy_(plain.errors)
                for head in plain, fused:
                    head.step(features, positives, 0.02, step)
                # A sum in another order tips a rounding now and then.
                assert (fused.weights.float() != plain.weights.float()).float().mean() < 1e-3
                is_close = torch.isclose(fused.errors.float(), plain.errors.float(), atol=1e-6, rtol=0.02)
                assert (~is_close).sum() <= 1e-3 * is_close.numel()
            sizes = plain.weights.float().abs()
            assert ((sizes > 0) & (sizes < 2**-6)).any()
            assert sizes.max() >= 448


@needs("triton")
def test_the_interpreted_kernel_takes_the_torch_paths_steps():
    done = subprocess.run([sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@needs("triton")
@pytest.mark.parametrize("weights", ["*fp8e4nv", "*bf16"])
@pytest.mark.slow
def test_the_kernel_compiles_for_sm_90_and_uses_tensor_cores(weights, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from heliostat_algorithms.elmo.kernel import TILE, descend_tile

    types = [weights, "*bf16", "*i32", "*bf16", "*bf16", "*i32", "*i32", "*i32", "fp32", "fp32", "i32", "i32"]
    signature = dict(zip(descend_tile.arg_names, [*types, *["constexpr"] * 4], strict=True))
    kernel = triton.compile(ASTSource(descend_tile, signature, {"BATCH": 128, **TILE}), GPUTarget("cuda", 90, 32))
    assert kernel.asm["cubin"]
    assert "wgmma" in kernel.asm["ptx"]


def passes(layer, like):
    """The output and the gradients of a layer that has the parameters of `like`."""
    generator = torch.Generator().manual_seed(0)
    layer.load_state_dict(like.state_dict())
    inputs = torch.randn(3, 7, 32, generator=generator).to(like.weight.dtype).requires_grad_()
    outputs = layer(inputs)
    outputs.backward(torch.randn(3, 7, 48, generator=generator).to(outputs.dtype))
    return [each.float() for each in (outputs, inputs.grad, layer.weight.grad, layer.bias.grad)]


def distances(ours, theirs):
    return [((one - other).norm() / other.norm()).item() for one, other in zip(ours, theirs, strict=True)]


def test_widened_products_are_the_bf16_layers():
    linear = nn.Linear(32, 48, dtype=torch.bfloat16)
    assert max(distances(passes(WidenedLinear(32, 48, dtype=torch.bfloat16), linear), passes(linear, linear))) < 0.01


@needs("torchao")
def test_the_simulated_fp8_layer_is_torchaos_and_not_the_exact_one():
    linear = nn.Linear(32, 48)
    simulated = passes(SimulatedFp8Linear(32, 48), linear)
    assert max(distances(simulated, passes(torchao_linear(nn.Linear(32, 48)), linear))) < 1e-3
    assert min(distances(simulated, passes(linear, linear))[:3]) > 0.01


if __name__ == "__main__":
    compare_fused_and_torch_steps()
