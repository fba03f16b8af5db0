"""One backbone, a closed head over the known classes, and a binary head for each. Outcome K is "other"."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from heliostat_algorithms.common.images import as_floats
from heliostat_algorithms.ucdm.config import Backbone

_IMAGES_AT_ONCE = 256


class Logits(NamedTuple):
    closed: Tensor  # each [images, K]
    yes: Tensor  # u
    no: Tensor  # v

    def views(self) -> tuple[Tensor, Tensor]:
        """Two laws over the K + 1 outcomes: A trusts the binary heads on "other", and B on each class."""
        margins, shares = self.yes - self.no, self.closed.softmax(1)
        log_other = functional.logsigmoid(-margins).sum(1, keepdim=True)  # the product shrinks as K grows
        known = margins.sigmoid() * shares
        first = torch.cat([-log_other.expm1() * shares, log_other.exp()], 1)
        return first, torch.cat([known, 1 - known.sum(1, True)], 1)

    def confident(self, confidence: float) -> Tensor:
        """Each image's outcome where both views are sure of the same one, and else -1."""
        first, second = (view.max(1) for view in self.views())
        is_sure = (first.indices == second.indices) & (torch.minimum(first.values, second.values) > confidence)
        return first.indices.where(is_sure, -1)


def triple_losses(
    positive: Logits, negative: Logits, classes: Tensor, binary_weight: float, closed_weight: float
) -> Tensor:
    """The loss of each triple of a positive, a negative and a class. Only that class's binary head counts."""
    accepted, rejected = ((each.yes - each.no).gather(1, classes[:, None])[:, 0] for each in (positive, negative))
    binary = functional.softplus(-accepted) + functional.softplus(rejected)
    closed = sum(functional.cross_entropy(each, classes, reduction="none") for each in (positive.closed, positive.yes))
    return binary_weight * binary + closed_weight * closed


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.before = nn.Sequential(nn.BatchNorm2d(inputs), nn.LeakyReLU(0.1))
        self.layers = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.LeakyReLU(0.1),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.before(x)
        return self.layers(active) + (self.shortcut(active) if self.shortcut else x)


def _wide_resnet(channels: int) -> list[nn.Module]:
    """The layers of WideResNet-28-2."""
    stages = (16, 32, 1), (32, 64, 2), (64, 128, 2)
    blocks = [_Residual(*(stage if block == 0 else (stage[1], stage[1], 1))) for stage in stages for block in range(4)]
    ending = [nn.BatchNorm2d(128), nn.LeakyReLU(0.1), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return [nn.Conv2d(channels, 16, 3, 1, 1, bias=False), *blocks, *ending]


class Judge(nn.Module):
    """A module that gives `Logits`."""

    @torch.no_grad()
    def judge(self, pixels: Tensor) -> Logits:
        """The logits of images on the CPU, of bytes or floats, in evaluation mode and without gradients."""
        was_training, device = self.training, next(iter(self.state_dict().values())).device
        self.eval()
        parts = [self(as_floats(part.to(device))) for part in pixels.split(_IMAGES_AT_ONCE)]
        self.train(was_training)
        return Logits(*(torch.cat(each).cpu() for each in zip(*parts, strict=True)))


class OpenSetNetwork(Judge):
    def __init__(self, backbone: Backbone, shape: Sequence[int], classes: int) -> None:
        super().__init__()
        if backbone == "mlp":
            layers = [nn.Flatten(), nn.Linear(math.prod(shape), 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()]
        else:
            layers = _wide_resnet(shape[0])
        self.backbone = nn.Sequential(*layers)
        self.heads = nn.Linear(128, 3 * classes)

    def forward(self, images: Tensor) -> Logits:
        return Logits(*self.heads(self.backbone(2 * images - 1)).chunk(3, 1))
