"""From whole episodes to rows whose losses add up to minus the estimate of J."""

from collections.abc import Mapping

import numpy as np
from scipy.signal import lfilter
from torch import Tensor

from heliostat_algorithms.common.distributions import log_probability_and_entropy
from heliostat_algorithms.common.rollouts import Episodes
from heliostat_algorithms.random_horizon.config import RandomHorizonSettings

MODEL_KEYS = ("score", "reward_gradient")  # ∇ₐ log p(s' | s, a) and ∇ₐ r(s, a)


def step_weights(episodes: Episodes, settings: RandomHorizonSettings) -> np.ndarray:
    """Ψ for each row: G₀ or Gₙ, or γGₙ₊₁ in the deterministic form, since the noise of step n acts on what follows."""
    rewards = np.split(episodes.rows["rewards"], episodes.lengths.cumsum()[:-1])
    to_go = [lfilter([1], [1, -settings.gamma], each[::-1])[::-1] for each in rewards]
    if settings.returns == "whole":
        weights = np.repeat([each[0] for each in to_go], episodes.lengths)
    else:
        weights = np.concatenate(to_go) - settings.deterministic * episodes.rows["rewards"]
    if settings.baseline:
        steps = np.concatenate([np.arange(length) for length in episodes.lengths])
        others = np.bincount(steps)[steps] - 1
        weights = weights - (np.bincount(steps, weights)[steps] - weights) / others.clip(1)
    return (weights - weights.mean()) / (weights.std() + 1e-8) if settings.standardise else weights


def gradient_rows(
    episodes: Episodes, settings: RandomHorizonSettings, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """The rows to learn from. Their `weights` hold all factors, Ẑ included, so they may be split and summed."""
    weights = step_weights(episodes, settings)
    total = episodes.env_steps()
    rows = {"obs": episodes.rows["observations"], "actions": episodes.rows["actions"], "weights": weights}
    if settings.deterministic:
        score, reward_gradient = (episodes.rows[name].reshape(total, -1) for name in MODEL_KEYS)
        rows["weights"] = reward_gradient + weights[:, None] * score
    if settings.estimator != "trajectory" and settings.row_share < 1:
        chosen = rng.choice(total, max(1, round(settings.row_share * total)), replace=False)
        rows = {name: column[chosen] for name, column in rows.items()}
    mean_length = 1 if settings.estimator == "biased" else episodes.lengths.mean()
    return rows | {"weights": rows["weights"] * mean_length / len(rows["weights"])}


def surrogate_loss(outputs: Tensor, rows: Mapping[str, Tensor], deterministic: bool) -> Tensor:
    """Minus the estimate of J. `outputs` are a deterministic policy's actions, or a stochastic one's parameters."""
    terms = outputs if deterministic else log_probability_and_entropy(outputs, rows["actions"])[0]
    return -(terms * rows["weights"]).sum()
