"""The coordinate check: under μP, how far a few steps move each layer's output does not depend on the width."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from heliostat_algorithms.mup_transfer.config import MupConfig
from heliostat_algorithms.mup_transfer.parameterization import ModelFactory
from heliostat_algorithms.mup_transfer.tasks import Task
from heliostat_algorithms.mup_transfer.training import Trainer


@dataclass(frozen=True)
class CoordinateCheck:
    widths: list[int]
    changes: dict[str, np.ndarray]  # by layer: the RMS change of its output at each width, averaged over seeds
    loss: float  # at the widest, after the steps
    tolerance: float

    @property
    def slopes(self) -> dict[str, float]:
        """Each layer's slope of log change against log width. One that never moves has none; NaN is a blow-up."""
        with np.errstate(divide="ignore", invalid="ignore"):
            centred = np.log(self.widths) - np.log(self.widths).mean()
            return {
                name: float(centred @ np.log(changes) / (centred @ centred))
                for name, changes in self.changes.items()
                if changes.any()
            }

    @property
    def failing(self) -> list[str]:
        return [name for name, slope in self.slopes.items() if not abs(slope) <= self.tolerance]


def check_coordinates(
    make_model: ModelFactory, task: Task, config: MupConfig, seed: int = 0, device: str = "cpu"
) -> CoordinateCheck:
    widths = sorted(config.base_width * multiple for multiple in config.check.multiples)
    probe = task.validation[0][0][: config.batch_size].to(device)
    changes: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(widths)))
    for index, width in enumerate(widths):
        for draw in range(config.check.seeds):
            trainer = Trainer(make_model, task, config, width, seed * config.check.seeds + draw, device)
            before = _layer_outputs(trainer.model, probe)
            for _ in range(config.check.steps):
                trainer.descend(1.0)
            for name, after in _layer_outputs(trainer.model, probe).items():
                changes[name][index] += (after - before[name]).square().mean().sqrt().item() / config.check.seeds
    return CoordinateCheck(widths, dict(changes), trainer.validation_loss(), config.check.tolerance)


@torch.no_grad()
def _layer_outputs(model: nn.Module, inputs: Tensor) -> dict[str, Tensor]:
    """Return the output of each module that has parameters of its own."""
    outputs: dict[str, Tensor] = {}

    def keep(name: str, _module: nn.Module, _inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        first = output[0] if isinstance(output, tuple) else output
        outputs[name] = first.to(torch.float32, copy=True)  # a later activation may work in place

    hooks = [
        module.register_forward_hook(partial(keep, name))
        for name, module in model.named_modules()
        if name and list(module.parameters(recurse=False))
    ]
    model.eval()(inputs)
    for hook in hooks:
        hook.remove()
    return outputs
