"""Two classifiers that go by the cosine between images: our kernel one, and the nearest-neighbour baseline."""

from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from heliostat_algorithms.common.images import as_floats
from heliostat_algorithms.ucdm.network import Judge, Logits
from heliostat_algorithms.ucdm.pairs import Pairs

_MOST_IMAGES, _MOST_CENTRES, _ROWS_AT_ONCE = 2000, 2048, 4096
# These were chosen on digits, with another split of the images and other seeds than the claims have.
_VOTES, _NEIGHBOURS, _SPREAD, _LEAST_SHARE = 3, 5, 0.9, 0.6
_SHARPNESS, _RIDGE, _ACCEPTED, _SLOPE = 2.5, 0.1, 0.45, 10
_RADIUS_QUANTILE = 0.95


def directions(images: np.ndarray | Tensor) -> Tensor:
    """Each image [..., channels, height, width] as a unit vector."""
    return functional.normalize(as_floats(torch.as_tensor(images)).flatten(-3), dim=-1)


def propagate(real: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """Label real images [n, D] from pairs [n, K, D]. Outcome K is "other".

    Each generated image votes for or against its class at the real images nearest to it. The votes then spread over
    the graph of real neighbours (Zhou et al., 2004), and so reach images that are less typical than any positive.
    """
    count, classes = positives.shape[:2]

    def votes(made: Tensor) -> Tensor:
        nearest = ((each @ real.T).topk(min(_VOTES, count)).indices.flatten() for each in made.unbind(1))
        return torch.stack([torch.bincount(each, minlength=count) for each in nearest], 1).float()

    distances = (1 - real @ real.T).clamp(min=1e-6).fill_diagonal_(3)
    near, others = distances.topk(min(_NEIGHBOURS, count), largest=False)
    links = torch.zeros_like(distances).scatter_(1, others, (-2 * near / near[:, -1:]).exp())
    links = links + links.T
    cast = torch.cat([votes(positives), votes(negatives)], 1)
    ayes, noes = torch.linalg.solve(links.sum(1).diag() - _SPREAD * links, cast).chunk(2, 1)
    shares, labels = (ayes / (ayes + noes + 1e-12)).max(1)
    return labels.where(shares > _LEAST_SHARE, classes)


class KernelClassifier(Judge):
    """Kernel ridge regression of each class against all. Scores fade to 0 far from the data, which is "other"."""

    centres: Tensor
    weights: Tensor
    width: Tensor

    def __init__(self, centres: int, dimensions: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(centres, dimensions))
        self.register_buffer("weights", torch.zeros(centres, classes))
        self.register_buffer("width", torch.ones(()))

    @classmethod
    def fitted(cls, images: np.ndarray, pairs: Pairs, rows: np.ndarray) -> Self:
        """Fit to the first 2,000 of these shuffled rows: their pairs, and themselves under propagated labels."""
        rows = rows[:_MOST_IMAGES]
        real, positives, negatives = (directions(each[rows]) for each in (images, pairs.positives, pairs.negatives))
        classes = positives.shape[1]
        own = functional.one_hot(propagate(real, positives, negatives), classes + 1)[:, :-1].float()
        added = torch.eye(classes).expand(len(rows), -1, -1)
        points = torch.cat([real, positives.flatten(0, 1), negatives.flatten(0, 1)])
        # A negative keeps its seed image's class, unless that is the one erased.
        targets = torch.cat([own, added.flatten(0, 1), (own[:, None] * (1 - added)).flatten(0, 1)])

        model = cls(min(len(points), _MOST_CENTRES), points.shape[1], classes)
        model.centres[:] = points[np.random.default_rng(0).permutation(len(points))[:_MOST_CENTRES]]
        model.width.fill_((1 - real @ real.T).median().clamp(min=1e-3) / _SHARPNESS)
        # Nyström's normal equations. With every point as a centre, they give plain kernel ridge regression.
        left = _RIDGE * model.similarities(model.centres).double() + 1e-5 * torch.eye(len(model.centres))
        right = model.weights.double()
        for part, wanted in zip(points.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), strict=True):
            design = model.similarities(part).double()
            left, right = left + design.T @ design, right + design.T @ wanted.double()
        model.weights[:] = torch.linalg.solve(left, right)
        return model

    def similarities(self, points: Tensor) -> Tensor:
        return ((points @ self.centres.T - 1) / self.width).exp()

    def forward(self, images: Tensor) -> Logits:
        margins = _SLOPE * (self.similarities(directions(images)) @ self.weights - _ACCEPTED)
        return Logits(margins, margins, torch.zeros_like(margins))


def nearest_neighbour(
    examples: np.ndarray, outcomes: np.ndarray, classes: int, images: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's outcome, and its nearest example's class.

    An image is "other" if it is further from every example than 95% of the examples are from their own nearest.
    """
    known = directions(examples)
    radius = (1 - known @ known.T).fill_diagonal_(2).amin(1).quantile(_RADIUS_QUANTILE)
    distances, nearest = (1 - directions(images) @ known.T).min(1)
    closed = outcomes[nearest.numpy()]
    return np.where((distances <= radius).numpy(), closed, classes), closed
