"""Four kinds of expert, each a whole classifier of images (channels, height, width)."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

Shape = tuple[int, int, int]


class Normalise(nn.Module):
    """Standardises images inside the model, so that attacks and radii are in pixels."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Tensor, deviation: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean.clone())
        self.register_buffer("deviation", deviation.clone())

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation


def mlp(shape: Shape, classes: int, width: int = 48) -> list[nn.Module]:
    return [nn.Flatten(), nn.Linear(math.prod(shape), width), nn.ReLU(), nn.Linear(width, classes)]


def cnn(shape: Shape, classes: int, width: int = 16) -> list[nn.Module]:
    first, second = nn.Conv2d(shape[0], width, 3, 2, 1), nn.Conv2d(width, 2 * width, 3, 2, 1)
    left = 2 * width, math.ceil(shape[1] / 4), math.ceil(shape[2] / 4)
    return [first, nn.ReLU(), second, nn.ReLU(), *mlp(left, classes, 4 * width)]


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, features: Tensor) -> Tensor:
        return self.branch(features) + self.shortcut(features)


class BatchNorm(nn.BatchNorm2d):
    """Batch norm that uses its running statistics when an expert is sent a single image."""

    def forward(self, features: Tensor) -> Tensor:
        if len(features) > 1:
            return super().forward(features)
        return functional.batch_norm(
            features, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


def resnet18(shape: Shape, classes: int, width: int = 64, norm: str = "group") -> list[nn.Module]:
    """List ResNet-18's layers, with CIFAR's stem. Group norm suits small batches; only batch norm is certified."""
    if norm not in ("group", "batch"):
        raise TypeError(f"norm must be group or batch, not {norm!r}")

    def convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
        scaling = nn.GroupNorm(math.gcd(8, outputs), outputs) if norm == "group" else BatchNorm(outputs)
        return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), scaling)

    layers, inputs = [convolution(shape[0], width, 3, 1), nn.ReLU()], width
    for outputs in (width * 2**stage for stage in range(4) for _ in range(2)):
        stride = outputs // inputs
        branch = nn.Sequential(convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3, 1))
        layers += [Residual(branch, convolution(inputs, outputs, 1, 2) if stride > 1 else nn.Identity()), nn.ReLU()]
        inputs = outputs
    return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes)]


class Tokens(nn.Module):
    """A class token and the patches, through a transformer. It returns the class token."""

    def __init__(self, shape: Shape, width: int, depth: int, heads: int, patch: int) -> None:
        super().__init__()
        if shape[1] % patch or shape[2] % patch or width % heads:
            raise TypeError(f"patch must divide the images' {shape[1]} × {shape[2]}, and heads must divide width")
        self.embed = nn.Conv2d(shape[0], width, patch, patch)
        self.positions = nn.Parameter(0.02 * torch.randn(1 + shape[1] * shape[2] // patch**2, width))
        block = partial(nn.TransformerEncoderLayer, dropout=0.0, activation="gelu", batch_first=True, norm_first=True)
        self.blocks = nn.Sequential(*(block(width, heads, 4 * width) for _ in range(depth)))

    def forward(self, images: Tensor) -> Tensor:
        patches = self.embed(images).flatten(2).mT
        return self.blocks(functional.pad(patches, (0, 0, 1, 0)) + self.positions)[:, 0]


def vit(
    shape: Shape, classes: int, width: int = 384, depth: int = 12, heads: int = 6, patch: int = 4
) -> list[nn.Module]:
    """List a vision transformer's layers. The defaults are ViT-small's sizes, with patches for small images."""
    return [Tokens(shape, width, depth, heads, patch), nn.LayerNorm(width), nn.Linear(width, classes)]


LAYERS: dict[str, Callable[..., list[nn.Module]]] = {"mlp": mlp, "cnn": cnn, "resnet18": resnet18, "vit": vit}
