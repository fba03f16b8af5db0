"""What adding and erasing a class need of a generator, and the class-conditional stand-in."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from heliostat_algorithms.common.diffusion import Level, noised, scaled_linear_fractions
from heliostat_algorithms.common.images import Images
from heliostat_algorithms.common.saving import ModelCard, load_weights
from heliostat_algorithms.common.stages import Stages
from heliostat_algorithms.common.training import cosine, descend
from heliostat_algorithms.ucdm.config import StandInConfig
from heliostat_base.errors import UsageError

_FRACTIONS, _TIME_WIDTH, _UNCONDITIONAL_SHARE = scaled_linear_fractions(), 32, 0.2


class Generator(Protocol):
    """A conditional denoiser. Images are [n, channels, height, width] in [0, 1]; times are its training steps."""

    @property
    def usual_guidance(self) -> float: ...
    def schedule(self) -> Sequence[Level]: ...
    def encode(self, images: Tensor) -> Tensor: ...
    def decode(self, latents: Tensor, shape: Sequence[int]) -> Tensor: ...
    def noise(self, latents: Tensor, time: int, name: str | None) -> Tensor: ...


class StandInCard(ModelCard):
    FILE = "generator.json"
    KIND = "a generator that ucdm saved"
    classes: list[str]
    shape: tuple[int, int, int]
    width: int


class StandIn(nn.Module):
    """A residual MLP that predicts the velocity. Its last condition is the null one."""

    usual_guidance = 2.0  # 7.5 pushes so small a model off the data

    def __init__(self, card: StandInCard) -> None:
        super().__init__()
        self.card, width, pixels = card, card.width, math.prod(card.shape)
        self.first, self.time = nn.Linear(pixels, width), nn.Linear(_TIME_WIDTH, width)
        self.conditions = nn.Embedding(len(card.classes) + 1, width)
        self.last = nn.Linear(width, pixels)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(2)
        )
        nn.init.normal_(self.conditions.weight, std=0.3)

    def forward(self, x: Tensor, times: Tensor, conditions: Tensor) -> Tensor:
        angles = times[:, None] * torch.logspace(-3, -1, _TIME_WIDTH // 2, device=x.device)
        context = self.time(torch.cat([angles.sin(), angles.cos()], 1)) + self.conditions(conditions)
        hidden = self.first(x.flatten(1))
        for block in self.blocks:
            hidden = hidden + block(hidden + context)
        return self.last(hidden).view_as(x)

    def schedule(self) -> list[Level]:
        return list(map(Level.of_fraction, _FRACTIONS))

    def encode(self, images: Tensor) -> Tensor:
        return 2 * images.to(self.first.weight) - 1

    def decode(self, latents: Tensor, shape: Sequence[int]) -> Tensor:
        return (latents + 1) / 2

    def noise(self, latents: Tensor, time: int, name: str | None) -> Tensor:
        condition = len(self.card.classes) if name is None else self.number_of(name)
        times, conditions = (torch.tensor([each], device=latents.device) for each in (time, condition))
        return Level.of_fraction(_FRACTIONS[time]).from_velocity(latents, self(latents, times, conditions))[1]

    def number_of(self, name: str) -> int:
        if name.casefold() not in (known := [each.casefold() for each in self.card.classes]):
            raise UsageError(f"The generator has no class {name!r}. It has {', '.join(self.card.classes):.300}.")
        return known.index(name.casefold())

    def digest(self) -> str:
        weights = b"".join(each.cpu().numpy().tobytes() for each in self.state_dict().values())
        return hashlib.sha256(weights + self.card.model_dump_json().encode()).hexdigest()

    def save(self, folder: Path) -> None:
        self.card.write_to(folder, generator=self)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        generator = cls(StandInCard.read_from(folder))
        load_weights(generator, Path(folder, "generator.safetensors"))
        return generator


def train_stand_in(images: Images, config: StandInConfig, stages: Stages, device: str = "cpu") -> StandIn:
    classes, labels = np.unique(np.asarray(images.labels).astype(str), return_inverse=True)
    stages.seed("generator")
    model = StandIn(StandInCard(classes=classes.tolist(), shape=images.pixels.shape[1:], width=config.width)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    fractions = torch.tensor(_FRACTIONS).float()

    def take_step(step: int) -> dict[str, Tensor]:
        rows = torch.randint(len(labels), (config.batch_size,)).numpy()
        times = torch.randint(1000, (config.batch_size,))
        conditions = torch.where(torch.rand(len(rows)) < _UNCONDITIONAL_SHARE, len(classes), torch.tensor(labels[rows]))
        fraction = fractions[times, None, None, None].to(device)
        x, velocity = noised(model.encode(images.batch(rows)), fraction.sqrt(), (1 - fraction).sqrt())
        loss = (model(x, times.to(device), conditions.to(device)) - velocity).square().mean()
        descend(optimizer, loss, cosine(config.lr, step, config.steps) * min(1, 10 * (step + 1) / config.steps))
        return {"loss": loss}

    stages.train("generator", model, [optimizer], config.steps, take_step)
    return model
