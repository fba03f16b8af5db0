"""Three classifiers of clouds (batch, points, 3), for any number of points."""

import torch
from torch import Tensor, nn

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.settings import resolve
from heliostat_algorithms.infocons.config import InfoConsConfig
from heliostat_algorithms.infocons.geometry import farthest_points, gather, nearest
from heliostat_base.errors import UsageError

NEIGHBOURS = 16


class Shared(nn.Module):
    """The same linear layer, batch norm and ReLU at every point."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.norm = nn.BatchNorm1d(outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(self.linear(features.flatten(0, -2))).relu().view(*features.shape[:-1], -1)


class Head(nn.Sequential):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__(Shared(width, width // 2), nn.Linear(width // 2, classes))

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.max(1).values)


class PointNet(nn.Module):
    explained_layer = "point3"

    def __init__(self, classes: int, width: int = 32) -> None:
        super().__init__()
        self.point1, self.point2, self.point3 = Shared(3, width), Shared(width, 2 * width), Shared(2 * width, 4 * width)
        self.head = Head(4 * width, classes)

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.point3(self.point2(self.point1(points))))


class EdgeConvolution(nn.Module):
    """The maximum over a point's neighbours j, in feature space, of a shared layer on [h_i, h_j - h_i]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.edges = Shared(2 * inputs, outputs)

    def forward(self, features: Tensor) -> Tensor:
        others = gather(features, nearest(features, features, NEIGHBOURS))
        own = features[:, :, None].expand_as(others)
        return self.edges(torch.cat([own, others - own], -1)).max(2).values


class DGCNN(nn.Module):
    explained_layer = "fuse"

    def __init__(self, classes: int, width: int = 32) -> None:
        super().__init__()
        self.edge1, self.edge2 = EdgeConvolution(3, width), EdgeConvolution(width, width)
        self.fuse = Shared(2 * width, 4 * width)
        self.head = Head(4 * width, classes)

    def forward(self, points: Tensor) -> Tensor:
        first = self.edge1(points)
        return self.head(self.fuse(torch.cat([first, self.edge2(first)], -1)))


class SetAbstraction(nn.Module):
    """Keeps one point in `stride`, and pools each one's neighbourhood. Returns the centres and their features."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride, self.layers = stride, nn.Sequential(Shared(3 + inputs, outputs), Shared(outputs, outputs))

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        centres = gather(points, farthest_points(points, -(-points.shape[1] // self.stride)))
        around = nearest(centres, points, NEIGHBOURS)
        groups = torch.cat([gather(points, around) - centres[:, :, None], gather(features, around)], -1)
        return centres, self.layers(groups).max(2).values


class PointNet2(nn.Module):
    explained_layer = "level1"  # a centre of level2 sees half of a small cloud, and so places nothing

    def __init__(self, classes: int, width: int = 32) -> None:
        super().__init__()
        self.level1, self.level2 = SetAbstraction(3, width, 4), SetAbstraction(width, 4 * width, 2)
        self.head = Head(4 * width, classes)

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.level2(*self.level1(points, points))[1])


def build_classifier(config: InfoConsConfig, classes: int) -> nn.Module:
    """Build the config's classifier. A user's function gets `model_args` alone."""
    built_in = {"pointnet": PointNet, "dgcnn": DGCNN, "pointnet2": PointNet2}.get(config.model)
    if built_in and classes < 2:
        raise UsageError(
            f"model={config.model} needs clouds of two classes or more to learn from, such as class/*.ply."
        )
    with refusing(f"model={config.model} cannot be built with these model_args", TypeError, RuntimeError):
        arguments = config.model_args
        module = built_in(classes, **arguments) if built_in else resolve("model", config.model)(**arguments)
    if not isinstance(module, nn.Module):
        raise UsageError(f"model={config.model} must return a torch.nn.Module.")
    return module
