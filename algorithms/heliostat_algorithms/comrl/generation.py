"""Collect logs of mixed quality from an env, a task at a time."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np
import pyarrow as pa
import torch

from heliostat_algorithms.common.mapping import each_of
from heliostat_algorithms.comrl.config import CertainSettings, GenerationConfig
from heliostat_algorithms.comrl.control import make_batch, make_optimizers, squashed_gaussian, update_policy
from heliostat_algorithms.comrl.envs import bounds_of
from heliostat_algorithms.comrl.episodes import Played, play
from heliostat_algorithms.comrl.logs import COLUMNS, Layout
from heliostat_algorithms.comrl.network import Network
from heliostat_base.errors import UsageError

_STRENGTHS, _NOISE = (0, 0.25, 0.5, 0.75, 1), 0.5


def generate(
    make_env: Callable[[], gym.Env], settings: CertainSettings, config: GenerationConfig, longest: int, seed: int = 0
) -> Iterator[pa.Table]:
    """A table for each task of the three splits, with RLlib's column names."""
    tasks = [*settings.train_tasks, *settings.validation_tasks, *settings.test_tasks]

    def collect(number: int) -> pa.Table:
        rng = np.random.default_rng([seed, zlib.crc32(tasks[number].encode())])
        envs = [make_env() for _ in range(config.episodes)]
        task = settings.value_of(tasks[number])
        collector = _scripted if config.collector == "scripted" else partial(_sac, config, settings.gamma)
        layout = bounds_of(envs[0].observation_space, envs[0].action_space)[0]
        table = _table(tasks[number], list(collector(envs, task, longest, rng)), layout)
        for env in envs:
            env.close()
        return table

    return each_of(collect, len(tasks), config.tasks)


def _scripted(envs: Sequence[gym.Env], task: Any, longest: int, rng: np.random.Generator) -> Iterator[Played]:
    if not (expert := getattr(envs[0].unwrapped, "expert", None)):
        raise UsageError("This env has no method `expert`. Pass your logs as data, or generation.collector=sac.")

    def act(strength: float, observations: np.ndarray, _: Any) -> np.ndarray:
        actions = strength * expert(observations)
        return actions + _NOISE * rng.standard_normal(actions.shape)

    return (play(envs, task, partial(act, strength), longest, rng) for strength in _STRENGTHS)


def _sac(
    config: GenerationConfig, gamma: float, envs: Sequence[gym.Env], task: Any, longest: int, rng: np.random.Generator
) -> Iterator[Played]:
    """Train SAC online on one task, and yield the episodes that each checkpoint's stochastic policy plays."""
    shared = config.model_dump(include={"hidden", "lr", "reward_scale"})
    settings = CertainSettings(learner="sac", latent=1, encoder_hidden=[1], gamma=gamma, target_rate=0.01, **shared)
    generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
    z = torch.zeros(1, 1)
    with torch.random.fork_rng([]):
        torch.manual_seed(generator.initial_seed())
        network = Network(*bounds_of(envs[0].observation_space, envs[0].action_space), settings)

    @torch.no_grad()
    def act(observations: np.ndarray, _: Any) -> np.ndarray:
        noise = torch.randn(len(observations), network.layout.actions, generator=generator)
        outputs = network.actor(network.states(torch.from_numpy(observations), z))
        return squashed_gaussian(outputs, noise)[0].tanh().numpy()

    warm_up = play(envs, task, act, longest, rng)
    optimizers = make_optimizers(network)
    size = warm_up.env_steps()
    replay = np.empty((size + config.steps + longest, warm_up.rows.shape[-1]), np.float32)
    replay[:size] = warm_up.rows[warm_up.mask]
    ends = [config.steps * checkpoint // config.checkpoints for checkpoint in range(config.checkpoints + 1)]
    for start, end in pairwise(ends):
        for step in range(start, end):
            if step >= size - warm_up.env_steps():
                (fresh,) = play(envs[:1], task, act, longest, rng).rows
                replay[size : size + len(fresh)] = fresh
                size += len(fresh)
            rows = torch.from_numpy(replay[rng.integers(size, size=(1, config.batch_size))])
            update_policy(network, optimizers, make_batch(network, rows, z), step, generator)
        yield play(envs, task, act, longest, rng)


def _table(task: str, batches: Sequence[Played], layout: Layout) -> pa.Table:
    lengths = np.concatenate([batch.mask.sum(1) for batch in batches])
    parts = layout.split(np.concatenate([batch.rows[batch.mask] for batch in batches]))
    columns: dict[str, Any] = dict(zip(COLUMNS, parts, strict=True))
    for name in ("obs", "actions", "new_obs"):
        columns[name] = pa.FixedSizeListArray.from_arrays(columns[name].ravel(), columns[name].shape[1])
    times = np.concatenate([np.arange(n) for n in lengths])
    columns["rewards"] = columns["rewards"][:, 0]
    columns["terminateds"] = columns["terminateds"][:, 0] > 0
    columns["truncateds"] = (times == np.repeat(lengths - 1, lengths)) & ~columns["terminateds"]
    columns["eps_id"] = np.repeat([f"{task}/{number}" for number in range(len(lengths))], lengths)
    return pa.table(columns | {"t": times, "task_id": [task] * len(times)})
