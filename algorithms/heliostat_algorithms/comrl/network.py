"""The encoder with its variance, the heads that train it, and the actor and critics."""

import copy
import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from heliostat_algorithms.comrl.config import CertainSettings, Pooling
from heliostat_algorithms.comrl.logs import Layout

VARIANCE_FLOOR = 1e-3


def mlp(inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
    linears = [nn.Linear(*sizes) for sizes in itertools.pairwise([inputs, *hidden, outputs])]
    return nn.Sequential(*[layer for linear in linears for layer in (linear, nn.ReLU())][:-1])


def pooling_weights(variances: Tensor, mask: Tensor, pooling: Pooling) -> Tensor:
    """Each transition's weight in its context, which is the last axis. Padding and empty contexts get none."""
    if pooling in ("min", "quantile"):
        ordered = variances.masked_fill(~mask, torch.inf).sort(-1).values
        count = mask.sum(-1, keepdim=True)
        first, last = ((share * count).long() for share in ((0, 0) if pooling == "min" else (0.05, 0.2)))
        # By value and not by rank, so that ties share alike whatever their order.
        mask = mask & (variances >= ordered.gather(-1, first)) & (variances <= ordered.gather(-1, last))
    scores = {"softmax": -variances, "inverse_variance": -variances.log()}.get(pooling, torch.zeros_like(variances))
    return scores.masked_fill(~mask, -1e30).softmax(-1) * mask


class TwinCritics(nn.Module):
    """Two MLPs as one batched product. Gives [2, rows]."""

    def __init__(self, inputs: int, hidden: Sequence[int]) -> None:
        super().__init__()
        pairs = [[nn.Linear(*sizes) for _ in range(2)] for sizes in itertools.pairwise([inputs, *hidden, 1])]
        self.weights = nn.ParameterList(torch.stack([each.weight.data.T for each in pair]) for pair in pairs)
        self.biases = nn.ParameterList(torch.stack([each.bias.data[None] for each in pair]) for pair in pairs)

    def forward(self, states: Tensor, actions: Tensor) -> Tensor:
        values = torch.cat([states, actions], -1).expand(2, -1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.baddbmm(bias, values.relu() if layer else values, weight)
        return values[..., 0]


class Network(nn.Module):
    """All of the agent's networks. It takes rows in the logs' units, and is the one place where they are scaled."""

    mean: Tensor
    deviation: Tensor
    low: Tensor
    high: Tensor
    mean_variance: Tensor
    updates: Tensor

    def __init__(self, layout: Layout, low: np.ndarray, high: np.ndarray, settings: CertainSettings) -> None:
        super().__init__()
        self.layout, self.settings = layout, settings
        seen, latent, width = layout.observations, settings.latent, settings.encoder_hidden[-1:]
        self._cause, self._effect = seen + layout.actions, 1 + seen * settings.dynamics
        self.encoder = mlp(self._cause + self._effect, settings.encoder_hidden, latent)
        self.variance = mlp(latent, width, 1)
        self.classifier = mlp(latent, width, max(len(settings.train_tasks), 1))
        self.decoder = mlp(self._cause + latent, settings.encoder_hidden, self._effect)
        self.club = mlp(self._cause, settings.encoder_hidden, 2 * latent)
        self.actor, self.behaviour = (mlp(seen + latent, settings.hidden, 2 * layout.actions) for _ in range(2))
        self.critics = TwinCritics(seen + latent + layout.actions, settings.hidden)
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        columns = sum(layout.widths)
        buffers = {"mean": np.zeros(columns), "deviation": np.ones(columns), "low": low, "high": high}
        for name, value in (buffers | {"mean_variance": 0}).items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))
        self.register_buffer("updates", torch.tensor(0))

    def causes_and_effects(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Standardised (s, a), and r with s′ if the dynamics differ."""
        scaled = (rows - self.mean) / self.deviation
        return scaled[..., : self._cause], scaled[..., self._cause : self._cause + self._effect]

    def embed(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Each transition's z and v. No gradient reaches the encoder through v."""
        z = self.encoder(torch.cat(self.causes_and_effects(rows), -1)).tanh()
        if not self.settings.has_variance:
            return z, z.new_ones(z.shape[:-1])
        return z, functional.softplus(self.variance(z.detach())[..., 0]) + VARIANCE_FLOOR

    def weights(self, variances: Tensor, mask: Tensor | None = None, pooling: Pooling | None = None) -> Tensor:
        mask = torch.ones_like(variances, dtype=torch.bool) if mask is None else mask
        return pooling_weights(variances, mask, pooling or self.settings.pooling)

    def infer_task(self, context: Tensor, mask: Tensor | None = None, pooling: Pooling | None = None) -> Tensor:
        """Pool contexts [..., transitions, columns] into task embeddings [..., latent]."""
        if not context.shape[-2]:
            return context.new_zeros(*context.shape[:-2], self.settings.latent)
        z, variances = self.embed(context)
        return (self.weights(variances, mask, pooling)[..., None] * z).sum(-2)

    def states(self, observations: Tensor, z: Tensor) -> Tensor:
        count = self.layout.observations
        scaled = (observations - self.mean[:count]) / self.deviation[:count]
        return torch.cat([scaled, z.expand(*scaled.shape[:-1], -1)], -1)

    def act(self, observations: Tensor, z: Tensor) -> Tensor:
        """The likeliest actions, in [-1, 1]."""
        return self.actor(self.states(observations, z))[..., : self.layout.actions].tanh()

    def to_unit(self, actions: Tensor) -> Tensor:
        return 2 * (actions - self.low) / (self.high - self.low).clamp(min=1e-12) - 1

    def from_unit(self, actions: Tensor) -> Tensor:
        return self.low + (actions + 1) / 2 * (self.high - self.low)
