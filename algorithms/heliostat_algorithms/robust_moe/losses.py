"""What each method minimises on a batch."""

import torch
from torch import Tensor
from torch.nn import functional

from heliostat_algorithms.robust_moe.attacks import PGD, summed_loss
from heliostat_algorithms.robust_moe.config import Method
from heliostat_algorithms.robust_moe.mixtures import Mixture, evaluating


def divergence(clean: Tensor, attacked: Tensor) -> Tensor:
    """KL(softmax clean ‖ softmax attacked), as a batch mean, with gradients through both."""
    return functional.kl_div(attacked.log_softmax(1), clean.log_softmax(1), reduction="batchmean", log_target=True)


def _against(model: Mixture, chosen: Tensor, images: Tensor, labels: Tensor, pgd: PGD) -> Tensor:
    """The chosen experts' logits, each under an attack on that expert alone."""
    return model.dispatch(pgd(model, images, lambda x: summed_loss(model.dispatch(x, chosen), labels)), chosen)


@torch.no_grad()
def _preferences(model: Mixture, images: Tensor) -> Tensor:
    with evaluating(model):
        return model.router(images).argsort(dim=1, descending=True, stable=True)


def expert_term(model: Mixture, images: Tensor, labels: Tensor, pgd: PGD, *, all_experts: bool = False) -> Tensor:
    """Return RT-ER's term: the router's second choice should answer alike on an image and under attack."""
    choices = _preferences(model, images).T
    terms = [
        divergence(model.dispatch(images, chosen), _against(model, chosen, images, labels, pgd))
        for chosen in (choices if all_experts else choices[1:2])
    ]
    return torch.stack(terms).sum()


def training_loss(
    method: Method, model: Mixture, images: Tensor, labels: Tensor, pgd: PGD, beta: float, *, all_experts: bool = False
) -> Tensor:
    if method == "standard":
        return functional.cross_entropy(model(images), labels)
    if method == "trades":
        with evaluating(model), torch.no_grad():
            target = model(images)
        clean = model(images)
        attacked = pgd(model, images, lambda x: divergence(target, model(x)))
        return functional.cross_entropy(clean, labels) + beta * divergence(clean, model(attacked))
    loss = functional.cross_entropy(model(pgd(model, images, lambda x: summed_loss(model(x), labels))), labels)
    if method == "rt_er" and beta:
        return loss + beta * expert_term(model, images, labels, pgd, all_experts=all_experts)
    if method == "labelled_other":
        places = torch.randint(1, len(model.experts), (len(images), 1)).to(images.device)
        other = _preferences(model, images).gather(1, places)[:, 0]
        return loss + functional.cross_entropy(_against(model, other, images, labels, pgd), labels)
    return loss


def imbalance(model: Mixture, images: Tensor) -> Tensor:
    """E Σ (an expert's share of the images) × (its mean gate), which is 1 for even loads."""
    gates = model.router(images).softmax(1)
    loads = functional.one_hot(gates.argmax(1), len(model.experts)).float().mean(0)
    return len(model.experts) * (loads @ gates.mean(0))
