"""AdamW for weights that exist in bf16 alone."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_BLOCK = {"cpu": 2**16, "cuda": 2**24}  # values widened to fp32 at once


def kahan_add(weights: Tensor, errors: Tensor, update: Tensor) -> None:
    """Add an fp32 `update`, and keep in `errors` what rounding the sum lost, to be added next time."""
    exact = update.add_(errors).add_(weights)
    weights.copy_(exact)
    errors.copy_(exact.sub_(weights))


class KahanAdamW(torch.optim.Optimizer):
    """AdamW with Kahan summation. Both moments and the error have the weights' type: 8 bytes a bf16 weight."""

    def __init__(
        self,
        weights: Iterable[Tensor],
        *,
        lr: float,
        betas: tuple[float, float],
        weight_decay: float,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(weights, {"lr": lr, "betas": betas, "weight_decay": weight_decay, "eps": eps})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None:
                    self._update(weights, group)

    def _update(self, parameter: Tensor, group: dict[str, Any]) -> None:
        state, buffers = self.state[parameter], ("mean", "square", "error")
        if not state:
            state.update({name: torch.zeros_like(parameter) for name in buffers}, step=0)
        state["step"] += 1
        lr, (beta1, beta2) = group["lr"], group["betas"]
        mean_debias, root_debias = 1 - beta1 ** state["step"], math.sqrt(1 - beta2 ** state["step"])

        tensors: list[Any] = [parameter, parameter.grad, *(state[name] for name in buffers)]
        blocks = (tensor.view(-1).split(_BLOCK[parameter.device.type]) for tensor in tensors)
        for weights, stored_gradient, stored_mean, stored_square, errors in zip(*blocks, strict=True):
            gradient = stored_gradient.float()
            mean = stored_mean.float().lerp_(gradient, 1 - beta1)
            square = stored_square.float().lerp_(gradient.square(), 1 - beta2)
            stored_mean.copy_(mean)
            stored_square.copy_(square)
            direction = mean.div(square.sqrt().div_(root_debias).add_(group["eps"])).div_(mean_debias)
            kahan_add(weights, errors, direction.add_(weights, alpha=group["weight_decay"]).mul_(-lr))
