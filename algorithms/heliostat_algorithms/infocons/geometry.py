"""Neighbours, spread-out samples and interpolation, on clouds of shape (batch, points, channels)."""

import torch
from torch import Tensor


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """`values[b, indices[b, …]]` for each cloud b."""
    offsets = torch.arange(len(values), device=values.device).view(-1, *[1] * (indices.ndim - 1)) * values.shape[1]
    return values.flatten(0, 1).index_select(0, (indices + offsets).flatten()).view(*indices.shape, *values.shape[2:])


@torch.no_grad()
def nearest(queries: Tensor, points: Tensor, count: int) -> Tensor:
    """The `count` nearest points to each query, nearest first, or all of them if deletion has left fewer."""
    return torch.cdist(queries, points).topk(min(count, points.shape[1]), largest=False).indices


@torch.no_grad()
def farthest_points(points: Tensor, count: int) -> Tensor:
    """Pick spread-out points, starting from the farthest from the mean, so that their order does not matter."""
    gaps, picked = (points - points.mean(1, keepdim=True)).square().sum(-1), []
    for number in range(min(count, points.shape[1])):
        picked.append(gaps.argmax(1, keepdim=True))
        to_latest = (points - gather(points, picked[-1])).square().sum(-1)
        gaps = torch.minimum(gaps, to_latest) if number else to_latest
    return torch.cat(picked, 1)


def interpolate(values: Tensor, centres: Tensor, points: Tensor) -> Tensor:
    """A value for each point from those at its three nearest centres, by inverse squared distance."""
    indices = nearest(points, centres, 3)
    weights = 1 / ((gather(centres, indices) - points[:, :, None]).square().sum(-1) + 1e-8)
    return (weights * gather(values, indices)).sum(-1) / weights.sum(-1)


def ranked(scores: Tensor) -> Tensor:
    """Each cloud's points, highest score first. Ties fall at random, by torch's generator."""
    shuffle = torch.rand(scores.shape).argsort(1).to(scores.device)
    return shuffle.gather(1, scores.gather(1, shuffle).argsort(dim=1, descending=True, stable=True))
