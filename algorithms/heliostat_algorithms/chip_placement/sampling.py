"""Denoising, with each prediction of the clean placement nudged towards short wires and no overlap."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from heliostat_algorithms.chip_placement.circuit import Circuit
from heliostat_algorithms.chip_placement.config import SamplingConfig
from heliostat_algorithms.chip_placement.denoiser import Graph
from heliostat_algorithms.chip_placement.potentials import Scaled, at_scaled_centres, descend, overlap
from heliostat_algorithms.common.diffusion import CLEAN, Level, move

Velocity = Callable[[Graph, Tensor, Tensor], Tensor]
_MARGIN, _TAPER_BELOW, _OVERLAP_ALLOWED = 1e-4, 0.22, 1e-4


@dataclass
class Guide:
    scaled: Scaled
    config: SamplingConfig
    weight: float = 0.0  # λ
    first: float = 0.0  # the moments of its own Adam
    second: float = 0.0
    steps: int = 0

    def nudge(self, x: np.ndarray, time: float) -> None:
        config, kappa = self.config, float(np.interp(time, [0.1, 1], [20, 10]))
        if not config.overlap_lr:
            self.weight = config.overlap_weight * max(0, 1 - 2 * time)
        elif time < 0.5:
            self._ascend(overlap(self.scaled, x, kappa, 0.0, np.zeros_like(x)) - _OVERLAP_ALLOWED, config.overlap_lr)
        wires = self.scaled.usual_wire_weight if config.wire_weight is None else config.wire_weight
        step = config.lr * min(1, max(time / _TAPER_BELOW, 0.1)), kappa, self.weight, wires
        descend(self.scaled, x, np.tile(step, (config.inner_steps, 1)))

    def _ascend(self, excess: float, rate: float) -> None:
        for _ in range(self.config.inner_steps):
            self.steps += 1
            self.first, self.second = 0.9 * self.first + 0.1 * excess, 0.99 * self.second + 0.01 * excess**2
            change = self.first / (1 - 0.9**self.steps) / (math.sqrt(self.second / (1 - 0.99**self.steps)) + 1e-8)
            self.weight = min(max(self.weight + rate * change, 0), self.config.overlap_weight)


@torch.no_grad()
def sample(
    velocity: Velocity | None,
    circuits: Sequence[Circuit],
    rngs: Sequence[np.random.Generator],
    config: SamplingConfig,
    device: str = "cpu",
) -> list[Circuit]:
    """A placement of each circuit, from its own generator. With no model, x₀ is predicted as for unrelated objects."""
    graph = Graph.join([Graph.of(each) for each in circuits], device)
    guides = [Guide(Scaled.of(c), config) for c in circuits]
    counts = [len(guide.scaled.sizes) for guide in guides]
    bodies = len(graph.owners)
    fixed, given, room = (each[:bodies].cpu() for each in (graph.fixed[:, None], graph.centres, 1 - graph.sizes / 2))

    def fresh() -> Tensor:
        return torch.tensor(np.vstack([rng.standard_normal((n, 2)) for rng, n in zip(rngs, counts, strict=True)]))

    times = np.linspace(1 - _MARGIN, _MARGIN, config.steps)
    x = torch.where(fixed, given, fresh())
    for time, following in zip(times, [*map(Level.cosine, times[1:]), CLEAN], strict=True):
        level = Level.cosine(time)
        predicted = torch.zeros_like(x)
        if velocity:
            predicted = velocity(graph, x.float().to(device), torch.full([len(circuits)], time, device=device)).to(x)
        clean, e = level.from_velocity(x, predicted)
        clean = torch.where(fixed, given, clean.clamp(-room, room))
        for guide, part in zip(guides, clean.split(counts), strict=True):
            guide.nudge(part.numpy(), time)
        x = torch.where(fixed, given, move(clean, e, level, following, 1, fresh()).clamp(-2, 2))
    return [at_scaled_centres(each, part.numpy()) for each, part in zip(circuits, x.split(counts), strict=True)]
