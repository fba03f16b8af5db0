"""`rounding.py`'s conversions in one pass each, compiled by Numba. They give the same bits.

In torch they take some twenty passes over a chunk, which cost as much as the step's three products.
"""

import numpy as np
import torch
from numpy import float32, uint32
from torch import Tensor

from heliostat_algorithms.common.compiled import compiled
from heliostat_algorithms.elmo.rounding import FP8, FP8_LARGEST, FP8_SMALLEST_NORMAL, Noise

# Numba widens integers to 64 bits, which would halve the vectors, so each result below is cast back.
_LIFTED_ZERO = (127 - 6) << 3  # the top 12 bits of 2^-6


def widen_fp8(stored: Tensor, values: Tensor) -> Tensor:
    """Write the FP8 tensor `stored` to the contiguous fp32 `values`, and return those."""
    _decode_fp8(stored.view(torch.uint8).numpy().reshape(-1), values.numpy().reshape(-1))
    return values


def round_stochastically(stored: Tensor, values: Tensor, noise: Noise, labels: range) -> None:
    """Write fp32 `values` to the bf16 or FP8 tensor `stored`, with the draws of `noise.draw(labels)`."""
    words = [each.numpy().view(uint32) for each in (noise.keys(labels), noise.multipliers, noise.offsets)]
    if stored.dtype == FP8:
        _encode_fp8(stored.view(torch.uint8).numpy(), values.numpy(), *words)
    else:
        _encode_bf16(stored.view(torch.uint16).numpy(), values.numpy().view(uint32), *words)


@compiled()
def _decode_fp8(codes: np.ndarray, values: np.ndarray) -> None:
    for place in range(len(codes)):
        code = codes[place]
        lifted = uint32(((code & 0x7F) + _LIFTED_ZERO) << 20).view(float32)
        magnitude = min(lifted * float32(0.5), lifted - float32(FP8_SMALLEST_NORMAL))
        values[place] = uint32(float32(magnitude).view(uint32) | uint32((code & 0x80) << 24)).view(float32)


@compiled()
def _encode_fp8(
    codes: np.ndarray, values: np.ndarray, keys: np.ndarray, multipliers: np.ndarray, offsets: np.ndarray
) -> None:
    for label in range(len(codes)):
        key, row, row_codes = keys[label], values[label], codes[label]
        for column in range(len(row)):
            draw = uint32(key * multipliers[column] + offsets[column])
            magnitude = min(abs(row[column]), float32(FP8_LARGEST))
            lifted = float32(magnitude + max(magnitude, float32(FP8_SMALLEST_NORMAL))).view(uint32)
            top = uint32(uint32(lifted + uint32(draw >> 12)) >> 20)
            sign = uint32(float32(row[column]).view(uint32) >> 24) & uint32(0x80)
            row_codes[column] = uint32(top - uint32(_LIFTED_ZERO)) | sign


@compiled()
def _encode_bf16(
    codes: np.ndarray, bits: np.ndarray, keys: np.ndarray, multipliers: np.ndarray, offsets: np.ndarray
) -> None:
    for label in range(len(codes)):
        key, row, row_codes = keys[label], bits[label], codes[label]
        for column in range(len(row)):
            draw = uint32(key * multipliers[column] + offsets[column])
            row_codes[column] = uint32(row[column] + uint32(draw >> 16)) >> 16
