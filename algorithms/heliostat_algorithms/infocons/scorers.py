"""The scorers. A scorer maps clouds, and the class to explain in each, to a score for every point."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from heliostat_algorithms.infocons.bottleneck import Bottleneck
from heliostat_algorithms.infocons.classifier import Classifier
from heliostat_algorithms.infocons.config import InfoConsConfig, LimeConfig
from heliostat_algorithms.infocons.geometry import farthest_points, gather, nearest
from heliostat_algorithms.infocons.refining import refine

Scorer = Callable[[Tensor, Tensor], Tensor]
_LIME_KERNEL_WIDTH = 0.25
_SHARE_FOR_LIME = 0.6  # of refined's passes. LIME finds the scattered points that keep a class, which no region does


def make_scorer(name: str, config: InfoConsConfig, classifier: Classifier, bottleneck: Bottleneck) -> Scorer:
    """The scorer of this name. For `untrained`, pass a bottleneck that is."""

    def refined(clouds: Tensor, classes: Tensor) -> Tensor:
        rough = config.lime.model_copy(update={"queries": round(_SHARE_FOR_LIME * config.refining_queries)})
        starts = [scorers[start](clouds, classes) for start in ("infocons", "cp_plus", "radius")]
        starts.append(lime(classifier, rough, clouds, classes))
        left = config.refining_queries - rough.queries
        return refine(classifier, clouds, classes, starts, config.deletion.share, left)

    scorers: dict[str, Scorer] = {
        "infocons": lambda clouds, _: bottleneck.score(classifier, clouds),
        "refined": refined,
        "random": lambda clouds, _: torch.rand(clouds.shape[:2]).to(clouds),
        "patch": _patch,
        "radius": lambda clouds, _: (clouds - clouds.mean(1, keepdim=True)).norm(dim=-1),
        "untrained": lambda clouds, _: bottleneck.score(classifier, clouds),
        "cp": lambda clouds, _: classifier.score(clouds, channels_won),
        "cp_plus": lambda clouds, _: classifier.score(clouds, lambda z: z.abs().mean(-1)),
        "pcsam": partial(pcsam, classifier),
        "lime": partial(lime, classifier, config.lime),
    }
    return scorers[name]


def _patch(clouds: Tensor, _: Tensor) -> Tensor:
    """Nearness to a random point: the control that is as contiguous as a concept."""
    seeds = torch.randint(clouds.shape[1], (len(clouds), 1)).to(clouds.device)
    return -(clouds - gather(clouds, seeds)).norm(dim=-1)


def channels_won(z: Tensor) -> Tensor:
    """Count the channels each point wins, as Critical Points does. A constant channel has no winner."""
    top, winners = z.max(1)
    return torch.zeros_like(z[..., 0]).scatter_add_(1, winners, (top > z.amin(1)).to(z))


def pcsam(classifier: Classifier, clouds: Tensor, classes: Tensor) -> Tensor:
    """Saliency maps: the rise in the loss as a point moves to the median, times its distance from there."""
    moving = clouds.detach().requires_grad_()
    with torch.enable_grad():
        loss = functional.cross_entropy(classifier(moving), classes, reduction="sum")
        (gradient,) = torch.autograd.grad(loss, moving)
    # `median` finds indices too, for which a GPU has no deterministic kernel.
    outward = clouds - clouds.quantile(0.5, dim=1, keepdim=True, interpolation="lower")
    return -(gradient * outward).sum(-1) * outward.norm(dim=-1)


@torch.no_grad()
def lime(classifier: Classifier, config: LimeConfig, clouds: Tensor, classes: Tensor) -> Tensor:
    """A weighted ridge fit of the class's probability to which clusters were left in."""
    centres = gather(clouds, farthest_points(clouds, config.clusters))
    scores = []
    for cloud, members, wanted in zip(clouds, nearest(clouds, centres, 1)[..., 0], classes, strict=True):
        present = (torch.rand(config.queries, centres.shape[1]) < 0.5).to(cloud.device)
        present[0] = True
        present[present[:, members].sum(1) < 2] = True  # a cloud cannot be empty
        probabilities = _probabilities(classifier, cloud, present[:, members])[:, wanted]
        design = present.to(cloud)
        weights = torch.exp(-(((1 - design.mean(1).sqrt()) / _LIME_KERNEL_WIDTH) ** 2) / 2)  # of the cosine distance
        design = design - weights @ design / weights.sum()
        weighted = design.T * weights
        ridge = weighted @ design + torch.eye(design.shape[1]).to(cloud)
        scores.append(torch.linalg.solve(ridge, weighted @ probabilities)[members])
    return torch.stack(scores)


def _probabilities(classifier: Classifier, cloud: Tensor, kept: Tensor) -> Tensor:
    """Classify the points that each row of `kept` leaves. Only rows that keep equally many share a batch."""
    counts = kept.sum(1)
    order = counts.argsort()
    parts = []
    for rows in order.split(counts[order].unique_consecutive(return_counts=True)[1].tolist()):
        parts.append(classifier.logits(cloud[kept[rows].nonzero()[:, 1].view(len(rows), -1)], 64))
    return torch.cat(parts)[order.argsort()].softmax(1)
