"""The explainer: a mask on a frozen classifier's features, trained to keep the class with as little as it can."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from heliostat_algorithms.infocons.classifier import Classifier
from heliostat_algorithms.infocons.config import NoiseSource

FLOOR = 1e-4


class Bottleneck(nn.Module):
    """Makes a mask for features z, both (batch, points, D). Attention runs across channels, for any point count."""

    def __init__(self, channels: int, rank: int) -> None:
        super().__init__()
        self.project = nn.Linear(channels, 3 * rank, bias=False)
        last = nn.Linear(64, channels)
        nn.init.constant_(last.bias, 2.0)  # it starts by letting most through
        self.expand = nn.Sequential(nn.Linear(rank, 64), nn.ReLU(), last)

    def forward(self, z: Tensor) -> Tensor:
        queries, keys, values = self.project(z).chunk(3, -1)
        values = functional.elu(values)
        attention = (queries.mT @ keys / z.shape[1]).softmax(-1)  # (batch, R, R)
        return self.expand(values + values @ attention.mT).sigmoid().clamp(FLOOR, 1 - FLOOR)

    def score(self, classifier: Classifier, clouds: Tensor) -> Tensor:
        """Score each point in [0, 1] by its mean mask, with no noise."""
        return classifier.score(clouds, lambda z: self(z).mean(-1))


def moments(z: Tensor, over: NoiseSource = "cloud") -> tuple[Tensor, Tensor]:
    """Return each channel's mean and deviation, over a cloud's own points or over those of the whole batch."""
    axes = 1 if over == "cloud" else (0, 1)
    mean = z.mean(axes, keepdim=True)
    return mean, (z - mean).square().mean(axes, keepdim=True).sqrt() + 1e-3


def mix(z: Tensor, mask: Tensor, noise: Tensor, *, stop_gradient: bool = True) -> Tensor:
    """Replace what the mask removes by noise like the cloud's other points, and not by zero."""
    return mask * z + (1 - (mask.detach() if stop_gradient else mask)) * noise


def divergence(z: Tensor, mask: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    """KL(N(m z + (1 - m) μ, ((1 - m) σ)²) ‖ N(μ, σ²)). A mean, not a sum, so that β does not depend on the sizes."""
    return (-torch.log1p(-mask) + ((1 - mask) ** 2 + (mask * (z - mean) / deviation) ** 2 - 1) / 2).mean()


def terms(
    bottleneck: Bottleneck,
    classifier: Classifier,
    clouds: Tensor,
    labels: Tensor,
    *,
    noise: NoiseSource = "cloud",
    stop_gradient: bool = True,
) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}

    def squeezed(_: Tensor, z: Tensor) -> Tensor:
        mask = bottleneck(z)
        mean, deviation = moments(z, noise)
        found.update(kl=divergence(z, mask, mean, deviation), mask=mask.mean())
        return mix(z, mask, mean + deviation * torch.randn_like(z), stop_gradient=stop_gradient)

    return {"cross_entropy": functional.cross_entropy(classifier(clouds, squeezed), labels), **found}
