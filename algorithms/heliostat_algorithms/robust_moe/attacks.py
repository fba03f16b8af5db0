"""L∞ attacks, and the audit that they make up. An image that is misclassified to begin with counts as broken."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from heliostat_algorithms.robust_moe.mixtures import Dual, Mixture, Route, evaluating

Loss = Callable[[Tensor], Tensor]
_ROUTE_WEIGHT, _BYTE = 5.0, 127
summed_loss = partial(functional.cross_entropy, reduction="sum")


@dataclass(frozen=True)
class PGD:
    eps: float
    stride: float  # a share of eps
    steps: int

    def iterates(self, images: Tensor, loss: Loss, start: Tensor | None = None) -> Iterator[Tensor]:
        """Signed steps up `loss`, projected onto the ball and the box. `start` is in units of eps, or else uniform."""
        low, high = (images - self.eps).clamp(min=0), (images + self.eps).clamp(max=1)
        moved = (images + self.eps * (2 * torch.rand_like(images) - 1 if start is None else start)).clamp(low, high)
        yield moved
        for _ in range(self.steps):
            with torch.enable_grad():
                leaf = moved.detach().requires_grad_()
                (gradient,) = torch.autograd.grad(loss(leaf), leaf)
            moved = (moved + self.stride * self.eps * gradient.sign()).clamp(low, high)
            yield moved

    def __call__(self, model: nn.Module, images: Tensor, loss: Loss, start: Tensor | None = None) -> Tensor:
        """Attack, and return the last iterate. The model's weights, buffers and mode are left as they were."""
        with evaluating(model):
            return deque(self.iterates(images, loss, start), maxlen=1)[0]


class CarriedAttack:
    """PGD that goes on from where it last left each image, as in ATTA (Zheng et al. 2020, recalled).

    The model changes little between an image's visits, so one step a visit adds up to a strong attack. An offset is
    kept in a byte for each pixel.
    """

    def __init__(self, pgd: PGD, shape: tuple[int, ...]) -> None:
        self._pgd, self._offsets = pgd, torch.randint(-_BYTE, _BYTE + 1, shape, dtype=torch.int8)

    def __call__(self, model: nn.Module, rows: Tensor, images: Tensor, loss: Loss) -> Tensor:
        moved = self._pgd(model, images, loss, self._offsets[rows].to(images.device) / _BYTE)
        if self._pgd.eps:
            offsets = ((moved - images) / self._pgd.eps).clamp(-1, 1)
            self._offsets[rows] = offsets.mul(_BYTE).round().to("cpu", torch.int8)
        return moved

    def state_dict(self) -> dict[str, Any]:
        return {"offsets": self._offsets}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._offsets = state_dict["offsets"]


def _steered(model: Mixture | Dual, route: Route, labels: Tensor, images: Tensor) -> Tensor:
    logits, shortfall = model.on_route(images, route)
    return summed_loss(logits, labels) - _ROUTE_WEIGHT * shortfall.sum()


@torch.no_grad()
def audit(model: Mixture | Dual, images: Tensor, labels: Tensor, pgd: PGD) -> dict[str, Tensor]:
    """For each attack, which images withstand it.

    Plain PGD sees only the expert in use, and is judged at its last iterate. The route-aware attack also steers the
    router to each route while it attacks that route's experts, and tests the real model at every iterate.
    """

    def correct(shown: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        return model(shown).argmax(1) == labels[rows]

    with evaluating(model):
        clean = correct(images)
        robust = clean.clone()
        for moved in pgd.iterates(images, lambda x: summed_loss(model(x), labels)):
            last = correct(moved)
            robust &= last
        found = {"accuracy": clean, "plain_accuracy": clean & last}
        for route in model.routes():
            rows = robust.nonzero()[:, 0]
            if len(rows):
                for moved in pgd.iterates(images[rows], partial(_steered, model, route, labels[rows])):
                    robust[rows] &= correct(moved, rows)
        found["robust_accuracy"] = robust
        if isinstance(model, Mixture) and len(model.experts) > 1:
            gates = model.router(images)
            on_experts = pgd(model, images, lambda x: summed_loss(model(x, gates), labels))
            on_router = pgd(model, images, lambda x: summed_loss(model.router(x), gates.argmax(1)))
            found["experts_attacked"] = clean & (model(on_experts, gates).argmax(1) == labels)
            found["router_attacked"] = clean & correct(on_router)
    return found
