"""Generalised advantage estimation and the clipped loss."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from heliostat_algorithms.common.distributions import log_probability_and_entropy
from heliostat_algorithms.common.rollouts import Rollout
from heliostat_algorithms.ppo_scaling.config import PPOSettings


def advantages(rollout: Rollout, values: np.ndarray, final_values: np.ndarray, settings: PPOSettings) -> np.ndarray:
    """The advantages [T, N], from the values of the rollout's observations and of its final observations."""
    following = np.where(rollout.terminated, 0, values[1:])
    following[rollout.truncated] = final_values
    rewards = settings.reward_scale * (np.sign(rollout.rewards) if settings.clip_rewards else rollout.rewards)
    estimates = rewards + settings.gamma * following - values[:-1]
    carried = settings.gamma * settings.lambda_ * ~(rollout.terminated | rollout.truncated)
    for step in reversed(range(len(estimates) - 1)):
        estimates[step] += carried[step] * estimates[step + 1]
    return estimates


def losses(parameters: Tensor, values: Tensor, rows: Mapping[str, Tensor], settings: PPOSettings) -> dict[str, Tensor]:
    """The losses of one minibatch, from the network's action parameters and values. Columns have RLlib's names."""
    log_probabilities, entropies = log_probability_and_entropy(parameters, rows["actions"])
    ratios, clip = (log_probabilities - rows["action_logp"]).exp(), settings.clip_param
    gains = rows["advantages"]
    if len(gains) > 1:
        gains = (gains - gains.mean()) / (gains.std() + 1e-8)
    policy = -torch.minimum(ratios * gains, ratios.clamp(1 - clip, 1 + clip) * gains).mean()
    errors = (values - rows["value_targets"]).square()
    if settings.clip_values:
        old = rows["value_targets"] - rows["advantages"]
        errors = torch.maximum(errors, (old + (values - old).clamp(-clip, clip) - rows["value_targets"]).square())
    value = errors.mean()
    entropy = entropies.mean()
    total = policy + settings.vf_loss_coeff * value - settings.entropy_coeff * entropy
    return {"total_loss": total, "policy_loss": policy, "vf_loss": value, "entropy": entropy}
