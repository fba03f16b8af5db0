"""How faithful an order of points is to a prediction, and a search that makes one more so. Both are ours."""

from collections.abc import Sequence

import torch
from torch import Tensor

from heliostat_algorithms.infocons.classifier import Classifier
from heliostat_algorithms.infocons.geometry import gather

CURVE_STEPS = 5
_QUERIES_A_TRIAL = 2 * CURVE_STEPS
_BUMP_WIDTH, _BUMP_HEIGHT = 0.25, 0.7  # in the cloud's root-mean-square radius, and in the range of the scores


@torch.no_grad()
def areas(
    classifier: Classifier, clouds: Tensor, classes: Tensor, order: Tensor, share: float
) -> tuple[Tensor, Tensor]:
    """Each cloud's mean probability of its class with only its top points, and without them.

    The means are over five counts of points, up to `share` of them. Faithfulness is the first less the second.
    """

    def probability(points: Tensor) -> Tensor:
        return classifier(gather(clouds, points)).softmax(1).gather(1, classes[:, None])[:, 0]

    counts = [max(2, round(share * clouds.shape[1] * step / CURVE_STEPS)) for step in range(1, CURVE_STEPS + 1)]
    inserted = torch.stack([probability(order[:, :count]) for count in counts])
    deleted = torch.stack([probability(order[:, count:]) for count in counts])
    return inserted.mean(0), deleted.mean(0)


@torch.no_grad()
def refine(
    classifier: Classifier, clouds: Tensor, classes: Tensor, starts: Sequence[Tensor], share: float, queries: int
) -> Tensor:
    """Take each cloud's most faithful start, then raise or lower a random region whenever that is more faithful.

    The regions are smooth, since single points would find the classifier's quirks and not its reasons.
    """
    radius = (clouds - clouds.mean(1, keepdim=True)).square().sum(-1).mean(1, keepdim=True).sqrt().clamp(min=1e-12)
    scores, best = torch.zeros_like(starts[0]), torch.full_like(radius, -torch.inf)
    for trial in range(max(len(starts), queries // _QUERIES_A_TRIAL)):
        if trial < len(starts):
            proposed = starts[trial].argsort(dim=1, stable=True).argsort(1) / (clouds.shape[1] - 1)
        else:
            centres = gather(clouds, torch.randint(clouds.shape[1], (len(clouds), 1)).to(clouds.device))
            distances = (clouds - centres).norm(dim=-1) / (_BUMP_WIDTH * radius)
            heights = _BUMP_HEIGHT * torch.randn(len(clouds), 1).to(clouds)
            proposed = scores + heights * (-distances.square() / 2).exp()
        order = proposed.argsort(dim=1, descending=True, stable=True)
        inserted, deleted = areas(classifier, clouds, classes, order, share)
        found = (inserted - deleted)[:, None]
        scores, best = proposed.where(found > best, scores), torch.maximum(found, best)
    scores = scores - scores.amin(1, keepdim=True)
    return scores / scores.amax(1, keepdim=True).clamp(min=1e-12)
