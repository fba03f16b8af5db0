"""What policy networks share: their input and output sizes, and the densities of their actions."""

import math

import gymnasium as gym
import torch
from torch import Tensor


def flat_features(observations: Tensor, space: gym.Space) -> Tensor:
    if isinstance(space, gym.spaces.Discrete):
        return torch.nn.functional.one_hot(observations.long() - int(space.start), int(space.n)).float()
    return observations.reshape(len(observations), -1).float()


def log_probability_and_entropy(parameters: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    """Return both, for logits and integer actions, or for means followed by log deviations as in RLlib."""
    if not actions.is_floating_point():
        logs = parameters.log_softmax(-1)
        return logs.gather(1, actions[:, None].long())[:, 0], -(logs.exp() * logs).sum(-1)
    means, log_stds = parameters.chunk(2, -1)
    normaliser = log_stds + math.log(2 * math.pi) / 2
    return (-(((actions - means) / log_stds.exp()) ** 2) / 2 - normaliser).sum(-1), (normaliser + 0.5).sum(-1)
