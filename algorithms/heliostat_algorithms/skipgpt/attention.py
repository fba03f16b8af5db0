"""Attention from some of a pass's tokens to all of them."""

import sys
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from heliostat_algorithms.skipgpt.families import Family, apply_optional

# The kernels that take a mask for each query. Others, such as FlashAttention, need every query in its place.
GATHERING_KERNELS = ("sdpa", "eager")


def keys_and_values(attention: Any, family: Family, hidden: Tensor, context: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """Return the cached and the new keys and values, each [batch, heads, keys, head_dim]. Updates the cache.

    `hidden` is [batch, tokens, width], already normalised; `context` is what the model passed to the block.
    """
    heads = (*hidden.shape[:2], -1, attention.head_dim)
    keys = apply_optional(attention, family.key_norm, attention.get_submodule(family.key)(hidden).view(heads))
    if (rotation := context.get("position_embeddings")) is not None:
        keys = _rotate(keys, *rotation)
    keys = keys.transpose(1, 2)
    values = attention.get_submodule(family.value)(hidden).view(heads).transpose(1, 2)
    cache = context.get("cache")
    return (keys, values) if cache is None else cache.update(keys, values, attention.layer_idx)


def gathered_attention(
    attention: Any, family: Family, hidden: Tensor, rows: Tensor, keys: Tensor, values: Tensor, context: dict[str, Any]
) -> Tensor:
    """Attend from the tokens at `rows` (rising indices into batch * tokens) to all keys. Returns [rows, width]."""
    batch, tokens, _ = hidden.shape
    rotation = context.get("position_embeddings")  # cos and sin, [1 or batch, tokens, head_dim]
    queries = attention.get_submodule(family.query)(hidden.flatten(0, 1).index_select(0, rows))
    queries = apply_optional(attention, family.query_norm, queries.view(len(rows), -1, attention.head_dim))
    sequence, position = rows // tokens, rows % tokens
    if rotation is not None:
        queries = _rotate(queries, *(part.expand(batch, -1, -1)[sequence, position] for part in rotation))

    mask = context.get("attention_mask")  # [batch, 1, tokens, keys], or None where the causal flag will do
    if mask is None and 2 * len(rows) > batch * tokens:
        # The causal kernel does half the work of a masked one, so leave these queries in their places.
        slot, slots = position, tokens
    else:
        # Sequences keep different numbers of tokens: pack each to the left.
        slot = torch.arange(len(rows), device=rows.device) - torch.searchsorted(sequence, sequence)
        slots = len(rows) if batch == 1 else int(slot.max()) + 1
        positions = position.new_full((batch, slots), tokens - 1).index_put_((sequence, slot), position)
        if mask is not None:
            sequences = torch.arange(batch, device=mask.device)[:, None]
            mask = mask.expand(batch, -1, -1, -1)[sequences, 0, positions][:, None]
        else:
            mask = (torch.arange(keys.shape[2], device=keys.device) <= positions[..., None])[:, None]

    places = sequence * slots + slot  # the outputs of the other slots are never read
    packed = queries.new_zeros(batch * slots, *queries.shape[1:]).index_copy_(0, places, queries)
    eager = sys.modules[type(attention).__module__].eager_attention_forward
    outputs, _ = ALL_ATTENTION_FUNCTIONS.get_interface(attention.config._attn_implementation, eager)(
        attention,
        packed.unflatten(0, (batch, slots)).transpose(1, 2),
        keys,
        values,
        mask,
        scaling=attention.scaling,
        softcap=getattr(attention, "attn_logit_softcapping", None),
    )
    return attention.get_submodule(family.output)(outputs.reshape(batch * slots, -1).index_select(0, places))


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary positions for [..., heads, head_dim], with cos and sin of shape [..., head_dim]."""
    first, second = heads.chunk(2, dim=-1)
    return heads * cos.unsqueeze(-2) + torch.cat((-second, first), dim=-1) * sin.unsqueeze(-2)
