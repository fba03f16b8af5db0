"""Noise levels, and moves between them. At a level, x = signal · x₀ + noise · e, and signal² + noise² = 1."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


class Level(NamedTuple):
    signal: float
    noise: float

    @classmethod
    def cosine(cls, time: float) -> Self:
        return cls(math.cos(math.pi * time / 2), math.sin(math.pi * time / 2))

    @classmethod
    def of_fraction(cls, fraction: float) -> Self:
        """Make a level from the cumulative signal fraction, which diffusers calls alphas_cumprod."""
        return cls(math.sqrt(fraction), math.sqrt(1 - fraction))

    def from_velocity(self, x: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
        """Return x₀ and e from a predicted velocity. Unlike `clean`, this divides by no small signal."""
        return self.signal * x - self.noise * velocity, self.noise * x + self.signal * velocity

    def clean(self, x: Tensor, e: Tensor) -> Tensor:
        return (x - self.noise * e) / self.signal


CLEAN = Level(1.0, 0.0)


def scaled_linear_fractions() -> np.ndarray:
    """Return the cumulative signal fractions of Stable Diffusion's schedule."""
    return np.cumprod(1 - np.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2)


def noised(clean: Tensor, signal: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A training pair at each row's own level: x, and the velocity that a model should predict from it."""
    e = torch.randn(clean.shape).to(clean)
    return signal * clean + noise * e, signal * e - noise * clean


def move(clean: Tensor, e: Tensor, start: Level, end: Level, eta: float = 0, fresh: Tensor | None = None) -> Tensor:
    """Take a DDIM step from the predictions at `start`. eta = 1 is ancestral. Towards noise it adds none."""
    if fresh is None or not eta or end.noise >= start.noise:
        return end.signal * clean + end.noise * e
    spread = eta * end.noise / start.noise * math.sqrt(1 - (start.signal / end.signal) ** 2)
    return end.signal * clean + math.sqrt(max(end.noise**2 - spread**2, 0)) * e + spread * fresh
