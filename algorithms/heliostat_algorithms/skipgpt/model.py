"""A pretrained decoder with a router in front of every attention and MLP module."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from heliostat_algorithms.skipgpt.block import GatedBlock, Routing
from heliostat_algorithms.skipgpt.config import RouterLayout
from heliostat_algorithms.skipgpt.cost import Costs
from heliostat_algorithms.skipgpt.families import family_of
from heliostat_algorithms.skipgpt.gates import Argmax, FixedCapacity, Policy, Random
from heliostat_algorithms.skipgpt.router import FoldedRouter, Router
from heliostat_base.errors import UsageError


class Output(NamedTuple):
    logits: Tensor  # [batch, tokens, vocabulary]
    gates: Tensor  # [modules, batch, tokens]
    margins: Tensor  # [modules, batch, tokens]
    cache: Any


class SkipModel(nn.Module):
    """Wraps a transformers causal language model, in place, and freezes its weights.

    `policy` decides the gates wherever a call names none. New routers let every token through.
    """

    def __init__(self, language_model: Any, layout: RouterLayout | None = None) -> None:
        super().__init__()
        config = language_model.config
        self.family = family_of(config.model_type)
        if getattr(config, "add_cross_attention", False):
            raise UsageError("SkipGPT does not support blocks with cross-attention.")
        if config._attn_implementation not in ("sdpa", "eager"):
            raise UsageError(
                f"SkipGPT needs attn_implementation 'sdpa' or 'eager', not {config._attn_implementation!r}: "
                "the gathered path gives each query a mask of its own."
            )
        self.layout = layout or RouterLayout()
        self.policy: Policy = Argmax()
        self.gathered = True
        self.language_model = language_model
        blocks = language_model.base_model.get_submodule(self.family.blocks)
        for index, block in enumerate(blocks):
            routers = [
                Router(config.hidden_size, normalise=self.layout.normalise).to(language_model.device)
                for _ in range(1 if self.layout.per == "block" else 2)
            ]
            blocks[index] = GatedBlock(block, self.family, index, routers, keep_first=self.layout.keep_first)
        self.blocks: list[GatedBlock] = list(blocks)
        self.costs = Costs.of(self.blocks, self.family, language_model.get_output_embeddings())
        language_model.base_model.register_forward_pre_hook(self._supply_routing, with_kwargs=True)
        self.requires_grad_(False).eval()

    @property
    def module_count(self) -> int:
        return 2 * len(self.blocks)

    @property
    def device(self) -> torch.device:
        return self.language_model.device

    @property
    def routers(self) -> dict[int, Router]:
        """The tunable routers, by the number of the module whose input they read."""
        return {
            2 * block.index + part: router
            for block in self.blocks
            for part, router in enumerate(block.routers)
            if isinstance(router, Router)
        }

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        routing: Routing | None = None,
        **options: Any,
    ) -> Output:
        """Run a gated pass. `options` go to the language model: `use_cache`, `cache`, `logits_to_keep`, etc."""
        routing = routing or Routing(self.policy, self.gathered)
        if isinstance(routing.policy, Random):
            routing.policy = routing.policy.draw(self.module_count, input_ids)
        if attention_mask is not None:
            new = slice(-input_ids.shape[1], None)
            routing.real = attention_mask[:, new].bool()
            # Count positions as `generate` does, so that left padding changes nothing.
            options.setdefault("position_ids", (attention_mask.long().cumsum(-1) - 1).clamp_min(0)[:, new])
        options.setdefault("use_cache", "cache" in options)
        output = self.language_model(input_ids, attention_mask=attention_mask, routing=routing, **options)
        return Output(output.logits, torch.stack(routing.gates), torch.stack(routing.margins), output.cache)

    def fold_routers(self) -> None:
        """Replace the routers with their faster form, which gives the same margins and cannot be tuned."""
        for module, router in self.routers.items():
            self.blocks[module // 2].routers[module % 2] = FoldedRouter(router)

    def generate(self, *inputs: Any, **options: Any) -> Any:
        """Call transformers' `generate`, with its arguments and its result."""
        if isinstance(self.policy, FixedCapacity):
            raise UsageError("Fixed-capacity routing ranks a whole sequence, so it cannot generate one.")
        return self.language_model.generate(*inputs, **options)

    def _supply_routing(
        self, _: nn.Module, inputs: tuple[Any, ...], options: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Gate the calls that come straight to the language model, as those of `generate` do."""
        return inputs, {"routing": Routing(self.policy, self.gathered), **options}
