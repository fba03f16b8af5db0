"""A decoder block whose attention and MLP each sit behind a gate: h <- h + g * f(h)."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from heliostat_algorithms.skipgpt.families import Family, SplitProjection
from heliostat_algorithms.skipgpt.gates import Argmax, Given, Policy, Random, Static
from heliostat_algorithms.skipgpt.router import Router

# Finite, because the trapezoid estimator multiplies the margin by a slope of zero.
ALWAYS_RUN = 1e9


@dataclass
class Routing:
    """How one pass is gated, and what the gates did. It reaches the blocks as a keyword argument."""

    policy: Policy = field(default_factory=Argmax)
    # Gathering computes only the kept rows. Masking computes all and multiplies by the gate, which
    # training needs: a skipped module's output is the gradient that can reopen its gate.
    gathered: bool = True
    recompute: bool = False  # gradient checkpointing
    real: Tensor | None = None  # [batch, tokens], false at padding
    first: Tensor | None = None  # true at tokens that run every module; the first block sets it
    observe: Callable[[int, Tensor, Tensor], None] | None = None  # (module, h before, h after)
    gates: list[Tensor] = field(default_factory=list)  # one [batch, tokens] a module
    margins: list[Tensor] = field(default_factory=list)


class GatedBlock(nn.Module):
    """Takes over a block's sub-modules under their own names, and adds the routers."""

    mlp: nn.Module

    def __init__(self, block: Any, family: Family, index: int, routers: list[Router], *, keep_first: bool) -> None:
        super().__init__()
        self.family, self.index, self.keep_first = family, index, keep_first
        for name, child in block.named_children():
            self.add_module(name, child)
        attention = getattr(block, family.attention)
        if hasattr(attention, "c_attn"):
            attention.c_attn = SplitProjection(attention.c_attn.weight, attention.c_attn.bias)
        self.routers = nn.ModuleList(routers)  # with only one, the MLP follows the attention's gate

    def forward(self, hidden: Tensor, *positional: Any, routing: Routing, **context: Any) -> Tensor:
        context.update(zip(self.family.positional, positional, strict=False))
        if self.index == 0 and self.keep_first:
            # The first token is every later token's attention sink; damage to it spreads to them all.
            first = context["position_ids"] == 0
            routing.first = first if first.any() else None
        if routing.recompute and torch.is_grad_enabled():
            hidden, gates, margins = checkpoint(self._run, hidden, routing, context, use_reentrant=False)
        else:
            hidden, gates, margins = self._run(hidden, routing, context)
        # Recorded out here, or the recomputation in the backward pass would count each gate twice.
        routing.gates += gates
        routing.margins += margins
        return hidden

    def _run(
        self, hidden: Tensor, routing: Routing, context: dict[str, Any]
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        gates, margins, routers = [], [], len(self.routers)
        # A static mask is the same on every worker and has no gradient, so it can always be gathered.
        gathered = routing.gathered or isinstance(routing.policy, Static)
        for part, add_module in enumerate((self._add_attention, self._add_mlp)):
            if part < routers or isinstance(routing.policy, Static | Given):
                gate, margin = self._decide(part, hidden, routing)
                kept = int(gate.count_nonzero()) if gathered else None
            updated = add_module(hidden, gate, kept, context)
            if routing.observe is not None:
                routing.observe(2 * self.index + part, hidden, updated)
            hidden = updated
            gates.append(gate)
            margins.append(margin)
        return hidden, gates, margins

    def _decide(self, part: int, hidden: Tensor, routing: Routing) -> tuple[Tensor, Tensor]:
        module, policy = 2 * self.index + part, routing.policy
        if isinstance(policy, Random):
            raise TypeError("Random gates are drawn from the tokens: call the SkipModel, not `generate`.")
        if isinstance(policy, Static | Given):
            margin = torch.zeros(hidden.shape[:2], device=hidden.device)
            if isinstance(policy, Static):
                return margin + (module not in policy.shut), margin
        else:
            margin = self.routers[part](hidden)
            if routing.first is not None:
                margin = margin.masked_fill(routing.first, ALWAYS_RUN)
        return policy(module, margin, routing.real), margin

    def _add_attention(self, hidden: Tensor, gate: Tensor, kept: int | None, context: dict[str, Any]) -> Tensor:
        """Add the gated attention. `kept` counts the open gates, and is None on the masked path."""
        if kept == 0 and context.get("cache") is None:
            return hidden  # no query now and none later, so no keys either
        family = self.family
        attention = getattr(self, family.attention)
        normalised = getattr(self, family.before_attention)(hidden)
        if kept is None or kept == gate.numel():
            update = apply_optional(self, family.after_attention, attention(normalised, **context)[0])
            return hidden + (gate[..., None].to(update.dtype) * update if kept is None else update)
        keys, values = keys_and_values(attention, family, normalised, context)
        if kept == 0:
            return hidden
        rows = _open_rows(gate)
        update = gathered_attention(attention, family, normalised, rows, keys, values, context)
        return _add_rows(hidden, rows, apply_optional(self, family.after_attention, update))

    def _add_mlp(self, hidden: Tensor, gate: Tensor, kept: int | None, context: dict[str, Any]) -> Tensor:
        if kept is None:
            return hidden + gate[..., None].to(hidden.dtype) * self._mlp(hidden)
        if kept == gate.numel():
            return hidden + self._mlp(hidden)
        if kept == 0:
            return hidden
        rows = _open_rows(gate)
        return _add_rows(hidden, rows, self._mlp(hidden.flatten(0, 1).index_select(0, rows)))

    def _mlp(self, hidden: Tensor) -> Tensor:
        update = self.mlp(getattr(self, self.family.before_mlp)(hidden))
        return apply_optional(self, self.family.after_mlp, update)


def _open_rows(gate: Tensor) -> Tensor:
    return gate.flatten().nonzero().squeeze(1)


def _add_rows(hidden: Tensor, rows: Tensor, update: Tensor) -> Tensor:
    return hidden.flatten(0, 1).index_add(0, rows, update).view_as(hidden)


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
        elif tokens > 1:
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


def apply_optional(owner: nn.Module, name: str | None, hidden: Tensor) -> Tensor:
    return hidden if name is None else getattr(owner, name)(hidden)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary positions for [..., heads, head_dim], with cos and sin of shape [..., head_dim]."""
    first, second = heads.chunk(2, dim=-1)
    return heads * cos.unsqueeze(-2) + torch.cat((-second, first), dim=-1) * sin.unsqueeze(-2)
