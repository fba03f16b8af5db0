"""From a narrow sweep to the wide model's settings, and what each part costs."""

from typing import Any

from heliostat_algorithms.mup_transfer.config import MupConfig
from heliostat_algorithms.mup_transfer.parameterization import ModelFactory, scaling_at, skeleton

SETTINGS_VERSION = 1


def step_cost(make_model: ModelFactory, width: int) -> int:
    """The number of parameters, to which the arithmetic of a step at a fixed batch is about proportional."""
    return sum(weight.numel() for weight in skeleton(make_model, width).parameters())


def trial_cost(make_model: ModelFactory, config: MupConfig) -> dict[str, float]:
    """Count parameters × steps for a sweep's trial with its earlier looks, the check, and the wide training."""
    share, shares = config.early_share, config.stop_share
    while share < config.stop_share:
        share, shares = 2 * share, shares + share
    checked = sum(step_cost(make_model, config.base_width * multiple) for multiple in config.check.multiples)
    return {
        "narrow": shares * config.steps * step_cost(make_model, config.width or config.base_width),
        "check": checked * config.check.steps * config.check.seeds,
        "wide": config.steps * step_cost(make_model, config.target_width),
    }


def wide_settings(make_model: ModelFactory, config: MupConfig, width: int) -> dict[str, Any]:
    """All that another training loop needs to use the config at `width`."""
    scaling = scaling_at(make_model, config, width)
    dimensions = {name: weight.ndim for name, weight in skeleton(make_model, width).named_parameters()}
    return {
        "version": SETTINGS_VERSION,
        "width": width,
        **config.model_dump(include={"base_width", "parameterization", "optimizer", "lr", "epsilon", "zero_readout"}),
        "parameters": {
            name: {
                "kind": rule.kind,
                "init_std_over_base": rule.init_factor * (config.init_scale if dimensions[name] > 1 else 1),
                **scaling.group_settings(name, config),
            }
            for name, rule in scaling.rules.items()
        },
        "readout_input_multipliers": scaling.multipliers,
        "attention_scales": scaling.attention_scales,
    }
