"""The router: two logits a token, for running a module and for skipping it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Router(nn.Module):
    """z = W x + b, with row 0 for "run" and row 1 for "skip". Returns the margin z_run - z_skip.

    The paper's x is the raw residual stream h. With `normalise`, x = (h / rms(h) - mean) / spread: residual
    norms differ a hundredfold between tokens, and without centring a step on W mostly acts as a step on b.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int, *, normalise: bool) -> None:
        super().__init__()
        self.normalise = normalise
        self.weight = nn.Parameter(torch.zeros(2, width))
        self.bias = nn.Parameter(torch.zeros(2))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def forward(self, hidden: Tensor) -> Tensor:
        """Map [batch, tokens, width] to margins [batch, tokens], in fp32 whatever the model's precision."""
        return _margin(hidden, *self.fold(), self.normalise)

    def fold(self) -> tuple[Tensor, Tensor]:
        """Reduce the two logits and the standardisation to one direction [1, width] and an offset."""
        weight, bias = self.weight.float(), self.bias.float()
        direction = (weight[:1] - weight[1:]) / self.spread
        offset = bias[0] - bias[1] - (direction * self.mean).sum()
        return direction * (math.sqrt(len(self.mean)) if self.normalise else 1.0), offset

    @torch.no_grad()
    def start_random(self, generator: torch.Generator) -> None:
        """Start as the paper does, with Kaiming-uniform weights and no bias."""
        weight = nn.init.kaiming_uniform_(torch.empty(self.weight.shape), a=math.sqrt(5), generator=generator)
        self.weight.copy_(weight)
        self.bias.zero_()

    @torch.no_grad()
    def start_constant(self, margin: float) -> None:
        """Give every token the same margin."""
        self.weight.zero_()
        self.bias.copy_(torch.tensor([margin / 2, -margin / 2]))


class FoldedRouter(nn.Module):
    """A router folded once, for serving. Folding at each call would double its operations in decoding."""

    direction: Tensor
    offset: Tensor

    def __init__(self, router: Router) -> None:
        super().__init__()
        self.normalise = router.normalise
        for name, value in zip(("direction", "offset"), router.fold(), strict=True):
            self.register_buffer(name, value.detach())

    def forward(self, hidden: Tensor) -> Tensor:
        return _margin(hidden, self.direction.float(), self.offset, self.normalise)


def _margin(hidden: Tensor, direction: Tensor, offset: Tensor, normalise: bool) -> Tensor:
    hidden = hidden.float()
    product = F.linear(hidden, direction).squeeze(-1)
    if not normalise:
        return product + offset
    # Dividing the product instead of the input saves two passes over the hidden states.
    return torch.addcdiv(offset, product, torch.linalg.vector_norm(hidden, dim=-1).clamp_min(1e-6))
