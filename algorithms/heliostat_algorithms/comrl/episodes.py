"""Episodes of one task, one in each of several envs, and the protocols that are made of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from heliostat_algorithms.comrl.envs import bounds_of
from heliostat_algorithms.comrl.network import Network
from heliostat_algorithms.comrl.task_filter import TaskFilter

_RANDOM_SHARE = 0.5  # of CSRO's first episode


@dataclass(frozen=True)
class Played:
    rows: np.ndarray  # [episodes, steps, columns]
    mask: np.ndarray
    returns: np.ndarray

    def env_steps(self) -> int:
        return int(self.mask.sum())

    agent_steps = env_steps


Actor = Callable[[np.ndarray, list[np.ndarray]], np.ndarray]  # observations, the rows so far -> actions in [-1, 1]


def play(envs: Sequence[gym.Env], task: Any, act: Actor, longest: int, rng: np.random.Generator) -> Played:
    space = envs[0].action_space
    layout, low, high = bounds_of(envs[0].observation_space, space)
    starts = [env.reset(seed=int(rng.integers(2**31)), options={"task": task})[0] for env in envs]
    current = np.array(starts, np.float32).reshape(len(envs), -1)
    running, steps, masks = np.ones(len(envs), bool), list[np.ndarray](), []
    while running.any() and len(steps) < longest:
        masks.append(running.copy())
        rows = np.zeros((len(envs), sum(layout.widths)), np.float32)
        observations, actions, rewards, following, ended = layout.split(rows)
        observations[:], actions[:] = current, low + (act(current, steps).clip(-1, 1) + 1) / 2 * (high - low)
        for number in np.flatnonzero(running).tolist():
            action = actions[number].reshape(space.shape).copy()
            seen, rewards[number], ended[number], is_cut, _ = envs[number].step(action)
            following[number], running[number] = np.ravel(seen), not (ended[number, 0] or is_cut)
        steps.append(rows)
        current = following
    rows = np.stack(steps, 1)
    return Played(rows, np.stack(masks, 1), layout.split(rows)[2].sum((1, 2), dtype=float))


def _pooling(network: Network) -> Callable[[Tensor], Tensor]:
    """A function that takes each env's newest row, and returns the encoder's z of all so far. It embeds each once."""
    embedded = []

    def observe(rows: Tensor) -> Tensor:
        embedded.append(network.embed(rows))
        z, variances = (torch.stack(each, 1) for each in zip(*embedded, strict=True))
        return (network.weights(variances)[..., None] * z).sum(1)

    return observe


def _filtering(network: Network, task_filter: TaskFilter) -> Callable[[Tensor], Tensor]:
    """A function that takes each env's newest row, and returns the filter's z of all so far."""
    total = torch.zeros(())

    def observe(rows: Tensor) -> Tensor:
        nonlocal total
        total = total + task_filter.log_likelihoods(network, rows)
        return task_filter.mean_task(total)

    return observe


@dataclass
class Protocols:
    network: Network
    envs: Sequence[gym.Env]
    task: Any
    longest: int
    rng: np.random.Generator

    def with_task(self, z: Tensor, noise: float = 0) -> Played:
        return self._play(lambda seen, _: self._act(seen, z) + noise * self.rng.standard_normal(self._shape))

    def first_episode(self) -> Played:
        return self.with_task(torch.zeros(self.network.settings.latent), self.network.settings.first_episode_noise)

    @torch.no_grad()
    def after(self, first: Played, task_filter: TaskFilter | None = None) -> Played:
        infer = partial(task_filter.infer_task, self.network) if task_filter else self.network.infer_task
        return self.with_task(infer(torch.from_numpy(first.rows), torch.from_numpy(first.mask)))

    @torch.no_grad()
    def returns(self, logged: np.ndarray | None, baselines: bool) -> dict[str, float]:
        """The mean return under each protocol. `logged` holds a context for each env."""
        first = self.first_episode()
        played = {"zero_shot": first, "one_shot": self.after(first)}
        if logged is not None:
            played["given_context"] = self.with_task(self.network.infer_task(torch.tensor(logged)))
        if baselines:
            played["one_shot_random"] = self.after(self._play(lambda *_: self._random()))
            played["one_shot_csro"] = self.after(self._random_then_adapting(int(_RANDOM_SHARE * first.mask.shape[1])))
            if expert := getattr(self.envs[0].unwrapped, "expert", None):
                played["expert"] = self._play(lambda seen, _: expert(seen))
        variances = self.network.embed(torch.from_numpy(first.rows))[1]
        weights = self.network.weights(variances, torch.from_numpy(first.mask))
        size = (1 / weights.square().sum(-1)).mean().item()
        return {name: float(each.returns.mean()) for name, each in played.items()} | {"effective_context": size}

    @torch.no_grad()
    def stepwise_returns(self, task_filter: TaskFilter | None) -> dict[str, float]:
        """Both episodes' mean returns when z is inferred at every step of the first: by a filter, or by the encoder."""
        network, noise = self.network, self.network.settings.first_episode_noise
        observe = _filtering(network, task_filter) if task_filter else _pooling(network)

        def act(seen: np.ndarray, steps: list[np.ndarray]) -> np.ndarray:
            z = observe(torch.from_numpy(steps[-1])) if steps else torch.zeros(network.settings.latent)
            return self._act(seen, z) + noise * self.rng.standard_normal(self._shape)

        first = self._play(act)
        second = self.after(first, task_filter)
        return {"first_episode": float(first.returns.mean()), "second_episode": float(second.returns.mean())}

    def _random_then_adapting(self, random_steps: int) -> Played:
        def act(seen: np.ndarray, steps: list[np.ndarray]) -> np.ndarray:
            if len(steps) <= random_steps:
                return self._random()
            return self._act(seen, self.network.infer_task(torch.from_numpy(np.stack(steps, 1))))

        return self._play(act)

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.envs), self.network.layout.actions

    def _random(self) -> np.ndarray:
        return self.rng.uniform(-1, 1, self._shape)

    @torch.no_grad()
    def _act(self, observations: np.ndarray, z: Tensor) -> np.ndarray:
        return self.network.act(torch.from_numpy(observations), z).numpy()

    def _play(self, act: Actor) -> Played:
        return play(self.envs, self.task, act, self.longest, self.rng)
