"""A decoder block whose attention and MLP each sit behind a gate: h <- h + g f(h) + (1 - g) bypass(h)."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache
from transformers.utils.output_capturing import install_output_capuring_hook

from heliostat_algorithms.skipgpt.attention import GATHERING_KERNELS, gathered_attention, keys_and_values
from heliostat_algorithms.skipgpt.bypass import Bypass, FoldedBypass
from heliostat_algorithms.skipgpt.config import RouterLayout
from heliostat_algorithms.skipgpt.families import Family, SplitProjection, apply_optional
from heliostat_algorithms.skipgpt.gates import Argmax, Given, Policy, Random, Static, fixed_gate
from heliostat_algorithms.skipgpt.router import FoldedRouter, Router

# Finite, because the trapezoid estimator multiplies the margin by a slope of zero.
ALWAYS_RUN = 1e9
ATTENTION, MLP = 0, 1
Context = dict[str, Any]  # what the model passes to a block besides the hidden states


@dataclass
class Routing:
    """How one pass is gated, and what the gates did. It reaches the blocks as a keyword argument."""

    policy: Policy = field(default_factory=Argmax)
    # Gathering computes only the kept rows. Masking computes all and multiplies by the gate, which
    # training needs: a skipped module's output is the gradient that can reopen its gate.
    gathered: bool = True
    recompute: bool = False  # gradient checkpointing
    records: bool = True  # whether to fill `gates`, `margins` and `contexts`
    real: Tensor | None = None  # [batch, tokens], false at padding
    first: Tensor | None = None  # true at tokens that no router may skip; the first block sets it
    observe: Callable[[int, Tensor, Tensor], None] | None = None  # (module, h before, h after)
    gates: list[Tensor] = field(default_factory=list)  # one [batch, tokens] a module
    margins: list[Tensor] = field(default_factory=list)
    contexts: list[Context] = field(default_factory=list)  # one a block


class GatedBlock(nn.Module):
    """Takes over a block's sub-modules under their own names, and adds the routers and the bypasses."""

    mlp: nn.Module

    def __init__(self, block: Any, family: Family, index: int) -> None:
        super().__init__()
        self.family, self.index = family, index
        for name, child in block.named_children():
            self.add_module(name, child)
        attention = getattr(block, family.attention)
        if hasattr(attention, "c_attn"):
            attention.c_attn = SplitProjection(attention.c_attn.weight, attention.c_attn.bias)
        # Transformers finds the layers for `output_hidden_states` by their class, which this one replaces.
        install_output_capuring_hook(self, "hidden_states", 0)

    def reset(self, layout: RouterLayout, rank: int, bypassed: Collection[int]) -> None:
        """Add new routers, which let every token through, and bypasses of zero for the modules in `bypassed`."""
        norm = getattr(self, self.family.before_attention).weight
        self.keep_first = layout.keep_first
        # With only one router, the MLP follows the attention's gate.
        count = 1 if layout.per == "block" else 2
        self.routers = nn.ModuleList(Router(len(norm), normalise=layout.normalise) for _ in range(count))
        parts = [part for part in (ATTENTION, MLP) if 2 * self.index + part in bypassed]
        self.bypasses = nn.ModuleDict({str(part): Bypass(len(norm), rank) for part in parts})
        for added in self.routers, self.bypasses:
            added.to(norm.device).requires_grad_(False)

    def fold(self) -> None:
        """Replace the routers and the bypasses with their faster forms, which cannot be tuned."""
        dtype = getattr(self, self.family.before_attention).weight.dtype
        for part, router in enumerate(self.routers):
            if isinstance(router, Router):
                self.routers[part] = FoldedRouter(router)
        for name, bypass in self.bypasses.items():
            if isinstance(bypass, Bypass):
                self.bypasses[name] = FoldedBypass(bypass, dtype)

    def bypass(self, part: int) -> Any:
        return getattr(self.bypasses, str(part)) if str(part) in self.bypasses else None

    def forward(self, hidden: Tensor, *positional: Any, routing: Routing, **context: Any) -> Tensor:
        context.update(zip(self.family.positional, positional, strict=False))
        if self.index == 0 and self.keep_first:
            # The first token is every later token's attention sink; damage to it spreads to them all.
            first = context["position_ids"] == 0
            routing.first = first if torch.compiler.is_compiling() or first.any() else None
        if routing.recompute and torch.is_grad_enabled():
            hidden, gates, margins = checkpoint(self._run, hidden, routing, context, use_reentrant=False)
        else:
            hidden, gates, margins = self._run(hidden, routing, context)
        # Recorded out here, or the recomputation in the backward pass would count each gate twice.
        if routing.records:
            routing.gates += gates
            routing.margins += margins
            routing.contexts.append(context)
        return hidden

    def update(self, part: int, hidden: Tensor, context: Context) -> Tensor:
        """Return f(h) of the attention or the MLP, with its norms."""
        family = self.family
        if part == MLP:
            return apply_optional(self, family.after_mlp, self.mlp(getattr(self, family.before_mlp)(hidden)))
        normalised = getattr(self, family.before_attention)(hidden)
        return apply_optional(self, family.after_attention, getattr(self, family.attention)(normalised, **context)[0])

    def _run(self, hidden: Tensor, routing: Routing, context: Context) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        gates, margins, policy = [], [], routing.policy
        for part in ATTENTION, MLP:
            module = 2 * self.index + part
            runs = fixed_gate(policy, module)
            if runs is None:
                if part < len(self.routers) or isinstance(policy, Given):
                    gate, margin = self._decide(part, hidden, routing)
                # A compiled graph cannot branch on the gates.
                is_gathered = routing.gathered and not torch.compiler.is_compiling()
                updated = (self._gathered if is_gathered else self._masked)(part, hidden, gate, context)
            else:
                # The same for every token and on every worker, so there is nothing to decide or to mask.
                updated = hidden + self.update(part, hidden, context) if runs else self._shut(part, hidden, context)
                if routing.records:
                    gate = torch.full(hidden.shape[:2], float(runs), device=hidden.device)
                    margin = (2 * gate - 1) * ALWAYS_RUN
            if routing.observe is not None:
                routing.observe(module, hidden, updated)
            hidden = updated
            if routing.records:
                gates.append(gate)
                margins.append(margin)
        return hidden, gates, margins

    def _decide(self, part: int, hidden: Tensor, routing: Routing) -> tuple[Tensor, Tensor]:
        policy = routing.policy
        if isinstance(policy, Random | Static):
            raise TypeError("Random gates are drawn from the tokens: call the SkipModel, not `generate`.")
        if isinstance(policy, Given):
            margin = torch.zeros(hidden.shape[:2], device=hidden.device)
        else:
            margin = self.routers[part](hidden)
            if routing.first is not None:
                margin = margin.masked_fill(routing.first, ALWAYS_RUN)
        return policy(2 * self.index + part, margin, routing.real), margin

    def _shut(self, part: int, hidden: Tensor, context: Context) -> Tensor:
        """Leave out a module that no token runs, now or later."""
        if part == ATTENTION and (cache := context.get("cache")) is not None:
            # No query will read these, but the model takes the length of the past from its cache's layers.
            heads = width = 1  # a cache that grows takes any shape, and copies all of it at every step
            if type(cache) is not DynamicCache:
                attention = getattr(self, self.family.attention)
                heads = getattr(attention.config, "num_key_value_heads", attention.config.num_attention_heads)
                width = attention.head_dim
            blank = hidden.new_zeros(hidden.shape[0], heads, hidden.shape[1], width)
            cache.update(blank, blank, self.index)
        return self._bypassed(part, hidden)

    def _bypassed(self, part: int, hidden: Tensor) -> Tensor:
        bypass = self.bypass(part)
        return hidden if bypass is None else hidden + bypass(hidden)

    def _masked(self, part: int, hidden: Tensor, gate: Tensor, context: Context) -> Tensor:
        gate = gate[..., None].to(hidden.dtype)
        updated = hidden + gate * self.update(part, hidden, context)
        bypass = self.bypass(part)
        return updated if bypass is None else updated + (1 - gate) * bypass(hidden)

    def _gathered(self, part: int, hidden: Tensor, gate: Tensor, context: Context) -> Tensor:
        kept = int(gate.count_nonzero())
        if kept == gate.numel():
            return hidden + self.update(part, hidden, context)
        family = self.family
        # Without a query now and without a cache for later ones, keys are of no use.
        if part == ATTENTION and (kept or context.get("cache") is not None):
            attention = getattr(self, family.attention)
            # In decoding the kernel runs for every sequence anyway, and packing queries costs more than it saves.
            is_decoding = hidden.shape[1] == 1
            if kept and (is_decoding or attention.config._attn_implementation not in GATHERING_KERNELS):
                return self._masked(part, hidden, gate, context)
            normalised = getattr(self, family.before_attention)(hidden)
            keys, values = keys_and_values(attention, family, normalised, context)
        if kept == 0:
            return self._bypassed(part, hidden)

        states = hidden.flatten(0, 1)
        rows, others = gate.flatten().argsort(descending=True, stable=True).split([kept, len(states) - kept])
        if part == ATTENTION:
            update = gathered_attention(attention, family, normalised, rows, keys, values, context)
            update = apply_optional(self, family.after_attention, update)
        else:
            update = self.update(MLP, states.index_select(0, rows), context)
        updated = states.index_add(0, rows, update)
        if (bypass := self.bypass(part)) is not None:
            updated.index_add_(0, others, bypass(states.index_select(0, others)))
        return updated.view_as(hidden)
