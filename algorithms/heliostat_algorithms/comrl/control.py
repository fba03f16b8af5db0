"""The second stage: TD3+BC or SAC, for one actor that serves each task's z and also z = 0."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from heliostat_algorithms.common.training import descend
from heliostat_algorithms.comrl.network import Network

Optimizers = Mapping[str, torch.optim.Optimizer]


class Batch(NamedTuple):
    states: Tensor  # observations with z
    actions: Tensor  # in [-1, 1]
    rewards: Tensor
    next_states: Tensor
    goes_on: Tensor  # 0 after a termination, and 1 otherwise, also at a time limit


def make_optimizers(network: Network) -> dict[str, torch.optim.Optimizer]:
    parts: dict[str, list[torch.nn.Module]] = {
        "encoder": [network.encoder, network.variance, network.classifier, network.decoder, network.club],
        "critics": [network.critics],
        "actor": [network.actor, network.behaviour],
    }
    return {
        name: torch.optim.Adam([weight for module in modules for weight in module.parameters()], fused=True)
        for name, modules in parts.items()
    }


@torch.no_grad()
def make_batch(network: Network, rows: Tensor, z: Tensor, explorer_rows: int = 0) -> Batch:
    """A batch of rows [tasks, n, columns] and z [tasks, latent]. The last `explorer_rows` get z = 0 and pay for v."""
    settings, first = network.settings, rows.shape[1] - explorer_rows
    observations, actions, rewards, following, terminated = network.layout.split(rows)
    each_z = z[:, None].repeat(1, rows.shape[1], 1)
    rewards = rewards[..., 0].clone()
    each_z[:, first:] = 0
    if explorer_rows and settings.has_variance:
        rewards[:, first:] -= settings.beta * network.embed(rows[:, first:])[1] / network.mean_variance
    now, then = network.states(observations, each_z), network.states(following, each_z)
    columns = now, network.to_unit(actions), settings.reward_scale * rewards, then, 1 - terminated[..., 0]
    return Batch(*(column.flatten(0, 1) for column in columns))


def update_policy(
    network: Network, optimizers: Optimizers, batch: Batch, step: int, generator: torch.Generator
) -> dict[str, Tensor]:
    settings, is_sac = network.settings, network.settings.learner == "sac"
    noises = torch.randn(2, *batch.actions.shape, generator=generator).to(batch.actions)
    with torch.no_grad():
        if is_sac:
            raw, log_density = squashed_gaussian(network.actor(batch.next_states), noises[0])
            values = network.target_critics(batch.next_states, raw.tanh()).amin(0) - log_density
        else:
            chosen = network.target_actor(batch.next_states).chunk(2, -1)[0].tanh()
            smoothed = (chosen + (0.2 * noises[0]).clamp(-0.5, 0.5)).clamp(-1, 1)
            values = network.target_critics(batch.next_states, smoothed).amin(0)
        targets = batch.rewards + settings.gamma * batch.goes_on * values
    losses = {"critic_loss": (network.critics(batch.states, batch.actions) - targets).square().mean()}
    descend(optimizers["critics"], losses["critic_loss"], settings.lr)
    if not is_sac and step % 2:
        return losses

    network.critics.requires_grad_(False)
    losses["actor_loss"] = _sac_loss(network, batch, noises[1]) if is_sac else _td3_bc_loss(network, batch)
    descend(optimizers["actor"], losses["actor_loss"], settings.lr)
    network.critics.requires_grad_(True)
    with torch.no_grad():
        for target, online in (network.target_critics, network.critics), (network.target_actor, network.actor):
            torch._foreach_lerp_(list(target.parameters()), list(online.parameters()), settings.target_rate)
    return losses


def squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A draw before its tanh, and the log density after it."""
    mean, log_deviation = _gaussian(outputs)
    raw = mean + log_deviation.exp() * noise
    return raw, _log_density(outputs, raw)


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_deviation = outputs.chunk(2, -1)
    return mean, log_deviation.clamp(-5, 2)


def _log_density(outputs: Tensor, raw: Tensor) -> Tensor:
    mean, log_deviation = _gaussian(outputs)
    normal = -((raw - mean) / log_deviation.exp()).square() / 2 - log_deviation - math.log(2 * math.pi) / 2
    return (normal - 2 * (math.log(2) - raw - functional.softplus(-2 * raw))).sum(-1)  # less log tanh′


def _td3_bc_loss(network: Network, batch: Batch) -> Tensor:
    actions = network.actor(batch.states).chunk(2, -1)[0].tanh()
    values = network.critics(batch.states, actions)[0]
    normalised = values.mean() / values.detach().abs().mean().clamp(min=1e-8)
    return (actions - batch.actions).square().mean() - network.settings.q_weight * normalised


def _sac_loss(network: Network, batch: Batch, noise: Tensor) -> Tensor:
    raw, log_density = squashed_gaussian(network.actor(batch.states), noise)
    loss = (log_density - network.critics(batch.states, raw.tanh()).amin(0)).mean()
    if not (weight := network.settings.divergence_weight):
        return loss
    logged = network.behaviour(batch.states)
    imitation = -_log_density(logged, batch.actions.clamp(-0.99, 0.99).atanh()).mean()
    return loss + imitation + weight * (log_density - _log_density(logged.detach(), raw)).mean()
