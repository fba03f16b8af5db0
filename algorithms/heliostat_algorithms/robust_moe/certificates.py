"""Radii in L∞ within which a prediction cannot change. They rest on the weights alone, never on sampled gradients."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from heliostat_algorithms.robust_moe.experts import BatchNorm, Normalise, Residual
from heliostat_algorithms.robust_moe.mixtures import Dual, Mixture, OnlyRoute, evaluating

_KEEP_DISTANCES = (nn.ReLU, nn.Tanh, nn.Identity, nn.Dropout)
_AVERAGE_OR_PICK = (nn.Flatten, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.MaxPool2d, OnlyRoute)


class Unbounded(Exception):
    """The model holds a layer for which no bound is known, such as attention or group norm."""


def spread(module: nn.Module, moves: Tensor) -> Tensor:
    """How far each output can move if each input moves by at most `moves`.

    It is never above the product of the layers' largest absolute row sums. Types must match exactly, since a
    subclass may compute anything.
    """
    kind = type(module)
    if kind in _KEEP_DISTANCES:
        return moves
    if kind in _AVERAGE_OR_PICK:
        return module(moves)
    if type(module) is nn.Sequential:
        for layer in module:
            moves = spread(layer, moves)
        return moves
    if type(module) is nn.Linear:
        return functional.linear(moves, module.weight.abs())
    if type(module) is nn.Conv2d and module.padding_mode == "zeros":
        layout: tuple[Any, ...] = module.stride, module.padding, module.dilation, module.groups
        return functional.conv2d(moves, module.weight.abs(), None, *layout)
    if isinstance(module, nn.BatchNorm2d) and kind in (nn.BatchNorm2d, BatchNorm) and module.running_var is not None:
        gains = (module.running_var + module.eps).rsqrt() * (module.weight.abs() if module.affine else 1)
        return moves * gains[:, None, None]
    if type(module) is Residual:
        return spread(module.branch, moves) + spread(module.shortcut, moves)
    if type(module) is Normalise:
        return moves / module.deviation.abs()
    raise Unbounded(kind.__name__)


def gap_constants(network: nn.Module, unit: Tensor) -> Tensor:
    """[y, k]: the Lipschitz constant of logit y minus logit k. For a linear network it is exact."""
    if type(network) is nn.Sequential and type(network[-1]) is nn.Linear:
        weight = network[-1].weight
        moves = spread(network[:-1], unit)[0]
        return torch.stack([(row - weight).abs() @ moves for row in weight])
    moves = spread(network, unit)[0]
    return moves[:, None] + moves


def radius(outputs: Tensor, constants: Tensor, alpha: float = 1.0) -> Tensor:
    """min over k ≠ y of (α gap_k - (1 - α)) / (α C_k), and at least 0. `constants` is C_k for each row.

    With α below 1, the outputs are probabilities, and another model of weight 1 - α may say anything.
    """
    top, predicted = outputs.max(1, keepdim=True)
    slack = alpha * (top - outputs) - (1 - alpha)
    radii = torch.where(slack > 0, slack / (alpha * constants), 0.0)
    return radii.scatter(1, predicted, math.inf).amin(1)


def _logit_radius(network: nn.Module, images: Tensor, unit: Tensor) -> Tensor:
    logits = network(images)
    return radius(logits, gap_constants(network, unit)[logits.argmax(1)])


def _probability_constant(network: nn.Module, unit: Tensor) -> Tensor:
    """Bound a probability's Lipschitz constant. Its gradient in the logits has 1-norm 2p(1 - p), at most ½."""
    return spread(network, unit).max() / 2


def _of_mixture(model: Mixture, images: Tensor, alpha: float) -> Tensor:
    unit = torch.ones_like(images[:1])
    gates = model.router(images)
    if model.routing == "soft" or alpha < 1:
        # C = Σ_i 2 r_i + a_i 2 L_i: each change is (a_i' - a_i) f_i' + a_i (f_i' - f_i), and f_i ≤ 1.
        experts = 2 * torch.stack([_probability_constant(expert, unit) for expert in model.experts])
        if model.routing == "soft":
            constants = 2 * len(experts) * _probability_constant(model.router, unit) + gates.softmax(1) @ experts
            return radius(model(images).softmax(1), constants[:, None], alpha)
        within_route = radius(model(images).softmax(1), experts[gates.argmax(1), None], alpha)
    else:
        within_route = torch.zeros_like(gates[:, 0])
        for number, expert in enumerate(model.experts):
            rows = gates.argmax(1) == number
            if rows.any():
                within_route[rows] = _logit_radius(expert, images[rows], unit)
    # A hard route is a jump, so nothing is promised beyond the distance at which it can change.
    return torch.minimum(within_route, _logit_radius(model.router, images, unit))


@torch.no_grad()
def certify(model: Mixture | Dual, images: Tensor) -> Tensor | None:
    """A radius for each image, or None for a model that has no certificate."""
    if isinstance(model, Dual) and model.mix == "logits" and model.alpha < 1:
        return None
    mixture, alpha = (model.robust, model.alpha) if isinstance(model, Dual) else (model, 1.0)
    try:
        with evaluating(mixture):
            return _of_mixture(mixture, images, alpha).clamp(max=1)
    except Unbounded:
        return None
