"""Put any model in μP, by comparing its parameters' shapes at two widths.

With m = width / base width, and variances and rates relative to those at the base width:

    kind      growing dimensions   variance   forward   Adam rate   SGD rate
    hidden    two                  1/m        1         1/m         1
    vector    one                  1          1         1           m
    readout   the input's          1 or 0     1/m       1           m
    fixed     none                 1          1         1           1
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from heliostat_algorithms.mup_transfer.config import MupConfig
from heliostat_base.errors import UsageError

ModelFactory = Callable[[int], nn.Module]
Kind = Literal["hidden", "vector", "readout", "fixed"]

_LINEAR = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_BASE_DRAWS = 8  # a base model's bias has too few entries to show its scale in one


@dataclass(frozen=True)
class Rule:
    kind: Kind
    fan_in: float = 1.0  # its ratio to the base width's
    fan_out: float = 1.0

    @property
    def init_factor(self) -> float:
        return self.fan_in**-0.5 if self.kind == "hidden" else 1.0

    def rate_factor(self, optimizer: str) -> float:
        if self.kind == "hidden":
            return (self.fan_out if optimizer == "sgd" else 1) / self.fan_in
        return self.fan_in * self.fan_out if optimizer == "sgd" else 1.0


@dataclass(frozen=True)
class Scaling:
    """What μP changes at one width. Under SP every ratio is 1."""

    rules: dict[str, Rule]  # by parameter
    multipliers: dict[str, float]  # of each readout module's input; the model's output comes last
    attention_scales: dict[str, float]  # by module

    def group_settings(self, name: str, config: MupConfig) -> dict[str, float]:
        factor = self.rules[name].rate_factor(config.optimizer)
        return {"lr": config.lr * factor, "weight_decay": config.weight_decay / factor}


@dataclass(frozen=True)
class Parameterized:
    """A model in μP. Its scaling is in hooks and rates, so a checkpoint loads with `model.load_state_dict` alone."""

    model: nn.Module
    scaling: Scaling

    def optimizer(self, config: MupConfig) -> torch.optim.Optimizer:
        by_settings = defaultdict(list)
        for name, weight in self.model.named_parameters():
            by_settings[tuple(self.scaling.group_settings(name, config).items())].append(weight)
        groups = [{"params": weights, **dict(settings)} for settings, weights in by_settings.items()]
        if config.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=config.momentum)
        return torch.optim.AdamW(groups, eps=config.epsilon)


def parameterize(make_model: ModelFactory, config: MupConfig, width: int, seed: int = 0) -> Parameterized:
    scaling = scaling_at(make_model, config, width)
    model = _seeded(make_model, width, seed)
    is_rescaled = config.parameterization == "mup" and width != config.base_width
    base_rms = _base_rms(make_model, config.base_width) if is_rescaled else {}
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if is_rescaled and scaling.rules[name].kind != "fixed" and (rms := _rms(weight)):
                weight.mul_(base_rms[name] * scaling.rules[name].init_factor / rms)
            if weight.ndim > 1:
                weight.mul_(config.init_scale)
        output: Any = model.get_submodule(list(scaling.multipliers)[-1])
        is_tied = sum(each is output.weight for _, each in model.named_parameters(remove_duplicate=False)) > 1
        if config.zero_readout and not is_tied:
            output.weight.zero_()
    for name, multiplier in scaling.multipliers.items():
        model.get_submodule(name).register_forward_pre_hook(partial(_scale_input, multiplier))
    for name, scale in scaling.attention_scales.items():
        attention: Any = model.get_submodule(name)
        attention.scaling = scale
    return Parameterized(model, scaling)


def scaling_at(make_model: ModelFactory, config: MupConfig, width: int) -> Scaling:
    """Work out μP's changes from shapes alone, so that the width may be one that does not fit in memory."""
    base, double = (skeleton(make_model, config.base_width * multiple) for multiple in (1, 2))
    target = skeleton(make_model, width) if config.parameterization == "mup" else base
    shapes = [
        {name: each.shape for name, each in model.named_parameters(remove_duplicate=False)}
        for model in (base, double, target)
    ]
    if not shapes[0].keys() == shapes[1].keys() == shapes[2].keys():
        raise UsageError("The model must have the same parameters at every width, but for their sizes.")
    growing = {
        name: [axis for axis, size in enumerate(shape) if size != shapes[1][name][axis]]
        for name, shape in shapes[0].items()
    }
    ratios = {name: [shapes[2][name][axis] / shapes[0][name][axis] for axis in axes] for name, axes in growing.items()}
    readouts = _readouts(base, growing, config.readout)
    multipliers = {name: 1 / ratios[f"{name}.weight"][0] for name in readouts}
    multipliers[readouts[-1]] *= config.output_multiplier
    rules = {
        name: _rule(name, ratios[name], name.removesuffix(".weight") in readouts) for name, _ in base.named_parameters()
    }
    return Scaling(rules, multipliers, _attention_scales(base, target))


def skeleton(make_model: ModelFactory, width: int) -> nn.Module:
    """Build the model with shapes and no values."""
    with torch.device("meta"):
        model = make_model(width)
    if not isinstance(model, nn.Module):
        raise UsageError(f"model must return a torch.nn.Module, not {type(model).__name__}.")
    return model


def _readouts(model: nn.Module, growing: dict[str, list[int]], named: str | None) -> list[str]:
    """Name each module that maps the width to a fixed size, with the `named` one last."""
    found = [
        name
        for name, module in model.named_modules()
        if isinstance(module, _LINEAR) and growing.get(f"{name}.weight") == [1]
    ]
    if named is not None:
        if len(growing.get(f"{named}.weight", [])) != 1:
            raise UsageError(f"readout={named} is no module whose weight grows in one dimension. Found: {found}.")
        return [*(name for name in found if name != named), named]
    if not found:
        raise UsageError("No linear layer maps the width to a fixed size. Name the output module as `readout`.")
    return found


def _rule(name: str, ratios: list[float], is_readout: bool) -> Rule:
    match ratios:
        case []:
            return Rule("fixed")
        case [ratio]:
            return Rule("readout", fan_in=ratio) if is_readout else Rule("vector", fan_out=ratio)
        case [fan_out, fan_in]:
            return Rule("hidden", fan_in, fan_out)
    raise UsageError(f"{name} grows in {len(ratios)} dimensions, and μP has rules for at most two.")


def _attention_scales(base: Any, target: Any) -> dict[str, float]:
    """1 / d_head in place of 1 / √d_head, for modules with `head_dim` and `scaling`, as transformers' have."""
    return {
        name: module.scaling * module.head_dim / target.get_submodule(name).head_dim
        for name, module in base.named_modules()
        if hasattr(module, "head_dim") and isinstance(getattr(module, "scaling", None), float)
    }


def _scale_input(multiplier: float, _: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Scale a module's input, and not its output, so that the bias is left alone."""
    return (inputs[0] * multiplier, *inputs[1:])


def _seeded(make_model: ModelFactory, width: int, seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return make_model(width)


def _base_rms(make_model: ModelFactory, base_width: int) -> dict[str, float]:
    mean_squares: dict[str, float] = defaultdict(float)
    for seed in range(_BASE_DRAWS):
        for name, weight in _seeded(make_model, base_width, seed).named_parameters():
            mean_squares[name] += _rms(weight) ** 2 / _BASE_DRAWS
    return {name: math.sqrt(each) for name, each in mean_squares.items()}


def _rms(weight: Tensor) -> float:
    return weight.detach().float().square().mean().sqrt().item()
