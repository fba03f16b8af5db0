"""A mixture of experts, and the dual of two. A *route* names one expert of each mixture in a model."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.settings import resolve
from heliostat_algorithms.robust_moe.config import Architecture, Routing
from heliostat_algorithms.robust_moe.experts import LAYERS, Normalise
from heliostat_base.errors import UsageError

Route = tuple[int, ...]
_ROUTE_MARGIN = 0.02


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put the model in eval mode, and afterwards every submodule back as it was."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


class Mixture(nn.Module):
    def __init__(self, router: nn.Module, experts: nn.ModuleList, routing: Routing) -> None:
        super().__init__()
        self.router, self.experts, self.routing = router.requires_grad_(routing != "frozen"), experts, routing

    def forward(self, images: Tensor, gates: Tensor | None = None) -> Tensor:
        """Logits; with soft routing, log-probabilities. `gates` stands in for the router's logits."""
        gates = self.router(images) if gates is None else gates
        if self.routing == "soft":
            each = torch.stack([expert(images).log_softmax(1) for expert in self.experts], 1)
            return (gates.log_softmax(1)[..., None] + each).logsumexp(1)
        logits = self.dispatch(images, gates.argmax(1))
        if self.routing == "learned" and self.training:  # straight through: a factor of 1, with the gate's gradient
            chosen = gates.softmax(1).amax(1, keepdim=True)
            return logits * (1 + chosen - chosen.detach())
        return logits

    def dispatch(self, images: Tensor, chosen: Tensor) -> Tensor:
        """Send each image through its own expert. An expert that gets none is not run."""
        order = chosen.argsort(stable=True)
        batches = images.index_select(0, order).split(chosen.bincount(minlength=len(self.experts)).tolist())
        logits = [expert(batch) for expert, batch in zip(self.experts, batches, strict=True) if len(batch)]
        return torch.cat(logits).index_select(0, order.argsort())

    def routes(self) -> list[Route]:
        return [(expert,) for expert in range(len(self.experts))]

    def on_route(self, images: Tensor, route: Route) -> tuple[Tensor, Tensor]:
        """The logits if the router chose that route, and how far it is from doing so."""
        (expert,), gates = route, self.router(images)
        rivals = gates.index_fill(1, torch.tensor([expert], device=gates.device), -math.inf).amax(1)
        return self.experts[expert](images), (rivals - gates[:, expert] + _ROUTE_MARGIN).relu()


class Dual(nn.Module):
    def __init__(self, standard: Mixture, robust: Mixture, alpha: float, mix: str) -> None:
        super().__init__()
        self.standard, self.robust, self.alpha, self.mix = standard, robust, alpha, mix

    def forward(self, images: Tensor) -> Tensor:
        return self._blend(self.standard(images), self.robust(images))

    def _blend(self, standard: Tensor, robust: Tensor) -> Tensor:
        if self.mix == "logits":
            return (1 - self.alpha) * standard + self.alpha * robust
        weighted = ((1 - self.alpha, standard), (self.alpha, robust))
        return torch.stack([math.log(share) + each.log_softmax(1) for share, each in weighted if share]).logsumexp(0)

    def routes(self) -> list[Route]:
        """List the pairs of experts that can occur: all, unless the two routers are equal and so choose alike."""
        pairs = itertools.product(range(len(self.standard.experts)), range(len(self.robust.experts)))
        first, second = (list(each.router.state_dict().values()) for each in (self.standard, self.robust))
        same = len(first) == len(second) > 0 and all(map(torch.equal, first, second))
        return [pair for pair in pairs if not same or pair[0] == pair[1]]

    def on_route(self, images: Tensor, route: Route) -> tuple[Tensor, Tensor]:
        standard, first = self.standard.on_route(images, route[:1])
        robust, second = self.robust.on_route(images, route[1:])
        return self._blend(standard, robust), first + second


class OnlyRoute(nn.Module):
    """The router of a single network."""

    def forward(self, images: Tensor) -> Tensor:
        return images.new_zeros(len(images), 1)


def as_dense(mixture: Mixture) -> Mixture:
    return Mixture(OnlyRoute(), nn.ModuleList([mixture.experts[0]]), "frozen")


def build_mixture(config: Architecture, sample: Tensor, classes: int) -> Mixture:
    """Build the config's mixture. `sample` gives the images' shape and statistics to built-in parts."""
    with refusing("The model cannot be built with these expert_args or model_args", TypeError, RuntimeError):
        if config.model:
            own = resolve("model", config.model)(**config.model_args)
            if not all(isinstance(getattr(own, name, None), nn.Module) for name in ("router", "experts")):
                raise UsageError(f"model={config.model} must return a module with a `router` and a list of `experts`.")
            mixture = Mixture(own.router, nn.ModuleList(own.experts), config.routing)
        else:
            # On pixels that are not centred, a random router would send nearly every image to one expert.
            centre = Normalise(sample.mean(0), torch.ones(()))
            router = nn.Sequential(centre, nn.Flatten(), nn.Linear(sample[0].numel(), config.experts, bias=False))
            experts = nn.ModuleList(_expert(config, sample, classes) for _ in range(config.experts))
            mixture = Mixture(router, experts, config.routing)
    _check_outputs(mixture, sample[:2], classes)
    if config.model and type(own).forward is not nn.Module.forward:
        _check_same(mixture, own, sample[:16])
    return mixture


def _expert(config: Architecture, sample: Tensor, classes: int) -> nn.Module:
    if config.expert not in LAYERS:
        return resolve("expert", config.expert)(**config.expert_args)
    deviation, mean = torch.std_mean(sample, (0, 2, 3), correction=0)
    normalise = Normalise(mean[:, None, None], deviation[:, None, None].clamp(min=0.01))
    return nn.Sequential(normalise, *LAYERS[config.expert](tuple(sample.shape[1:]), classes, **config.expert_args))


def _check_outputs(mixture: Mixture, images: Tensor, classes: int) -> None:
    failure = f"The model fails on images of shape {tuple(images.shape[1:])}"
    errors = RuntimeError, ValueError, IndexError, TypeError, AttributeError
    with refusing(failure, *errors), evaluating(mixture), torch.no_grad():
        gates = mixture.router(images)
        logits = mixture.experts[0](images)
        functional.log_softmax(logits, 1)
    if gates.shape != (len(images), len(mixture.experts)) or logits.ndim != 2 or logits.shape[1] < classes:
        raise UsageError(
            f"The router must give {len(mixture.experts)} logits for an image, and an expert {classes}. "
            f"They give shapes {tuple(gates.shape[1:])} and {tuple(logits.shape[1:])}."
        )


def _check_same(mixture: Mixture, own: nn.Module, images: Tensor) -> None:
    """Refuse a model whose forward does more than its router and experts, since only those are audited."""
    with evaluating(own), evaluating(mixture), torch.no_grad():
        if not torch.allclose(own(images).softmax(1), mixture(images).softmax(1), atol=1e-4):
            raise UsageError(
                f"The model's forward differs from its router and experts under routing={mixture.routing}. "
                "Move any normalisation into them, or pass the routing that it uses."
            )
