"""What skipping saves, counted in modules, parameters and floating-point operations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import nn

from heliostat_algorithms.skipgpt.config import BudgetUnit
from heliostat_algorithms.skipgpt.families import Family


@dataclass(frozen=True)
class Sparsity:
    """Shares skipped, per token. `parameters` is of the blocks alone; `flops` is of the whole model."""

    modules: float
    parameters: float
    flops: float


@dataclass(frozen=True)
class Costs:
    """Sizes of a model, with one value a module in each array. FLOPs are those of matrix products."""

    parameters: NDArray[np.float64]
    gated_flops: NDArray[np.float64]  # the MLP, or the query and output projections
    key_value_flops: NDArray[np.float64]
    flops_per_key: NDArray[np.float64]  # one query's score and weighted sum
    router_flops: float
    head_flops: float

    @classmethod
    def of(cls, blocks: Sequence[nn.Module], family: Family, head: nn.Module) -> "Costs":
        rows = []
        for block in blocks:
            attention, mlp = block.get_submodule(family.attention), block.get_submodule("mlp")
            query, key, value, output = (
                attention.get_submodule(name) for name in (family.query, family.key, family.value, family.output)
            )
            attention_parts = (family.attention, family.before_attention, family.after_attention)
            per_key = 4 * query.get_parameter("weight").shape[0]
            rows.append((_size(block, attention_parts), _flops(query, output), _flops(key, value), per_key))
            rows.append((_size(block, ("mlp", family.before_mlp, family.after_mlp)), _flops(mlp), 0, 0))
        # A router's two rows are subtracted before the product, which halves its work.
        router_flops = sum(_flops(block.get_submodule("routers")) for block in blocks) / 2
        parameters, gated, key_value, keys = np.array(rows, dtype=np.float64).T
        return cls(parameters, gated, key_value, keys, router_flops, _flops(head))

    def shares(self, unit: BudgetUnit) -> NDArray[np.float64]:
        """Each module's weight in the budget. They add up to one."""
        weights = self.parameters if unit == "parameters" else np.ones_like(self.parameters)
        return weights / weights.sum()

    def flops(self, skip_rates: ArrayLike, *, keys: float, routed: bool, head_share: float = 1.0) -> float:
        """FLOPs a token, when a query sees `keys` keys and `head_share` of the tokens need logits.

        A routed model pays for its routers and for every key and value. A static one deletes its modules.
        """
        running = 1 - np.asarray(skip_rates, dtype=np.float64)
        gated = running @ (self.gated_flops + keys * self.flops_per_key)
        fixed = self.key_value_flops.sum() + self.router_flops if routed else running @ self.key_value_flops
        return float(gated + fixed + head_share * self.head_flops)

    def sparsity(self, skip_rates: ArrayLike, *, window: int, routed: bool, head_share: float = 1.0) -> Sparsity:
        rates = np.asarray(skip_rates, dtype=np.float64)
        keys = (window + 1) / 2  # the mean under a causal mask
        spent = self.flops(rates, keys=keys, routed=routed, head_share=head_share)
        dense = self.flops(np.zeros_like(rates), keys=keys, routed=False, head_share=head_share)
        return Sparsity(float(rates.mean()), float(rates @ self.shares("parameters")), 1 - spent / dense)


def _size(block: nn.Module, names: Sequence[str | None]) -> int:
    return sum(weight.numel() for name in names if name for weight in block.get_submodule(name).parameters())


def _flops(*layers: nn.Module) -> int:
    return 2 * sum(weight.numel() for layer in layers for weight in layer.parameters() if weight.ndim == 2)
