"""The fused update for GPUs: G^T X, the SGD step and stochastic rounding, a tile at a time, in Triton.

It takes the same draws as the torch path, so the two differ only in the order of their sums.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from heliostat_algorithms.elmo.chunks import Chunk, Update

TILE = {"TILE_LABELS": 128, "TILE_WIDTH": 64, "TILE_BATCH": 32}


@triton.jit
def _round_to_bf16_grid(values: tl.tensor, draws: tl.tensor) -> tl.tensor:
    bits = values.to(tl.int32, bitcast=True) + ((draws >> 16) & 0xFFFF)
    return (bits & -0x10000).to(tl.float32, bitcast=True)


@triton.jit
def _round_to_fp8_grid(values: tl.tensor, draws: tl.tensor) -> tl.tensor:
    """Lift each magnitude by a binade, as `rounding.py` explains, round it there and bring it back."""
    magnitudes = tl.minimum(tl.abs(values), 448.0)
    bits = (magnitudes + tl.maximum(magnitudes, 1 / 64)).to(tl.int32, bitcast=True) + ((draws >> 12) & 0xFFFFF)
    lifted = (bits & -0x100000).to(tl.float32, bitcast=True)
    rounded = tl.minimum(lifted * 0.5, lifted - 1 / 64)
    return tl.where(values < 0, -rounded, rounded)


@triton.jit
def descend_tile(
    weights: tl.tensor,  # [label_count, width], bf16 or FP8
    errors: tl.tensor,  # [compensated labels, width], bf16
    slots: tl.tensor,  # [label_count]: each label's row of `errors`, or -1
    gradient: tl.tensor,  # [batch, label_count]
    features: tl.tensor,  # [batch, width]
    keys: tl.tensor,
    multipliers: tl.tensor,
    offsets: tl.tensor,
    lr: float,
    decay: float,
    label_count: int,
    width: int,
    BATCH: tl.constexpr,
    TILE_LABELS: tl.constexpr,
    TILE_WIDTH: tl.constexpr,
    TILE_BATCH: tl.constexpr,
) -> None:
    labels = tl.program_id(0).to(tl.int64) * TILE_LABELS + tl.arange(0, TILE_LABELS)[:, None]
    columns = tl.program_id(1) * TILE_WIDTH + tl.arange(0, TILE_WIDTH)[None, :]
    is_label, is_column = labels < label_count, columns < width

    total = tl.zeros((TILE_LABELS, TILE_WIDTH), tl.float32)
    for first in range(0, BATCH, TILE_BATCH):
        rows = (first + tl.arange(0, TILE_BATCH)).to(tl.int64)
        transposed = tl.load(gradient + rows[None, :] * label_count + labels, is_label & (rows[None, :] < BATCH), 0.0)
        inputs = tl.load(features + rows[:, None] * width + columns, is_column & (rows[:, None] < BATCH), 0.0)
        total = tl.dot(transposed, inputs, total)

    slot = tl.load(slots + labels, is_label, -1).to(tl.int64)
    own_weights, is_weight = weights + labels * width + columns, is_label & is_column
    own_errors, is_error = errors + slot * width + columns, (slot >= 0) & is_column
    values = decay * tl.load(own_weights, is_weight).to(tl.float32) - lr * total
    values += tl.load(own_errors, is_error, 0.0).to(tl.float32)

    draws = tl.load(keys + labels, is_label) * tl.load(multipliers + columns, is_column)
    draws += tl.load(offsets + columns, is_column)
    if weights.dtype.element_ty == tl.bfloat16:
        rounded = _round_to_bf16_grid(values, draws)
    else:
        rounded = _round_to_fp8_grid(values, draws)
    tl.store(own_weights, rounded.to(weights.dtype.element_ty), is_weight)
    tl.store(own_errors, (values - rounded).to(tl.bfloat16), is_error)


def fused_descend(chunk: Chunk, gradient: Tensor, update: Update) -> None:
    (label_count, width), device, noise = chunk.weights.shape, chunk.weights.device, update.noise
    slots = torch.full((label_count,), -1, dtype=torch.int32, device=device)
    slots[chunk.compensated] = torch.arange(len(chunk.compensated), dtype=torch.int32, device=device)
    tiles = triton.cdiv(label_count, TILE["TILE_LABELS"]), triton.cdiv(width, TILE["TILE_WIDTH"])
    descend_tile[tiles](
        chunk.weights,
        chunk.errors,
        slots,
        gradient.contiguous(),
        update.features.contiguous(),
        noise.keys(chunk.labels),
        noise.multipliers,
        noise.offsets,
        update.lr,
        update.decay,
        label_count,
        width,
        BATCH=len(gradient),
        **TILE,
    )
