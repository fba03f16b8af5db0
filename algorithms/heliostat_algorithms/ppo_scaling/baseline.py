"""Stable-Baselines3's PPO with the same network and losses, for as much processor time as ours took."""

import sys
import time
from typing import SupportsFloat

import gymnasium as gym
import numpy as np
import torch

from heliostat_algorithms.common.environments import SingleEnv, make_vector_env
from heliostat_algorithms.common.extras import require
from heliostat_algorithms.common.rollouts import Collector
from heliostat_algorithms.common.settings import AgentConfig
from heliostat_algorithms.ppo_scaling.config import PPOSettings


def _single_env(task: AgentConfig, settings: PPOSettings) -> gym.Env:
    """One environment, without a vector env's cost around it where that can be had."""
    vector = make_vector_env(task.env, 1, task.env_args)
    if isinstance(vector, gym.vector.SyncVectorEnv):
        env = vector.envs[0]
    elif task.env in gym.registry:
        env = gym.make(task.env, disable_env_checker=True, **task.env_args)
    else:
        env = SingleEnv({"name": task.env, "options": task.env_args, "longest": task.max_episode_steps})

    def shaped(reward: SupportsFloat) -> float:
        return settings.reward_scale * (np.sign(float(reward)) if settings.clip_rewards else float(reward))

    return gym.wrappers.TransformReward(env, shaped)


def stable_baselines3(
    task: AgentConfig, settings: PPOSettings, *, envs: int, rollout: int, lr: float, seconds: float, seed: int
) -> dict[str, float]:
    """Train for `seconds`, over which the rate falls to zero, and return the evaluation's mean and the steps taken."""
    library = require("stable_baselines3", extra="baselines")
    activation = torch.nn.ReLU if settings.activation == "relu" else torch.nn.Tanh
    began = time.process_time()

    def share_left() -> float:
        return max(0.0, 1 - (time.process_time() - began) / seconds)

    model = library.PPO(
        "MlpPolicy",
        library.common.vec_env.DummyVecEnv([lambda: _single_env(task, settings)] * envs),
        learning_rate=lambda _: lr * share_left(),
        n_steps=rollout,
        batch_size=settings.minibatch_size or max(2, envs * rollout // settings.num_minibatches),
        n_epochs=settings.num_epochs,
        gamma=settings.gamma,
        gae_lambda=settings.lambda_,
        clip_range=settings.clip_param,
        clip_range_vf=settings.clip_param if settings.clip_values else None,
        ent_coef=settings.entropy_coeff,
        vf_coef=settings.vf_loss_coeff,
        max_grad_norm=settings.grad_clip,
        policy_kwargs={"net_arch": settings.hidden, "activation_fn": activation},
        seed=seed,
        device="cpu",
    )
    model.learn(sys.maxsize, callback=lambda *_: share_left() > 0)
    evaluation = make_vector_env(task.env, task.evaluation_episodes, task.env_args, seed)
    episodes = Collector(evaluation, np.random.default_rng(seed)).episodes(
        lambda observations, _: model.predict(observations, deterministic=False)[0],  # ours draws its actions too
        task.evaluation_episodes,
        task.max_episode_steps,
        observations=False,
    )
    return {"return": float(episodes.returns.mean()), "env_steps": model.num_timesteps}
