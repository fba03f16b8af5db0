"""Rows that Ray actors hold in parts. A step moves only the weights and each part's sums."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray

from heliostat_algorithms.adaptive_gd.config import AdaptiveGDConfig
from heliostat_algorithms.adaptive_gd.datasets import Dataset
from heliostat_algorithms.adaptive_gd.losses import Loss
from heliostat_algorithms.adaptive_gd.model import Model
from heliostat_algorithms.adaptive_gd.sums import Pull, Score, Shard
from heliostat_base.errors import UsageError

_START_TIMEOUT_S = 300


@dataclass(frozen=True)
class RemoteRows:
    actors: list[Any]

    def score(self, weights: np.ndarray) -> Score:
        return Score.merge(ray.get([actor.score.remote(weights) for actor in self.actors]))

    def pull(self, weights: np.ndarray) -> Pull:
        return Pull.merge(ray.get([actor.pull.remote(weights) for actor in self.actors]))


@contextmanager
def sharded(config: AdaptiveGDConfig, data: Dataset, model: Model, loss: Loss) -> Iterator[RemoteRows]:
    """Hold the rows in actors. They keep no other state, so Ray may restart one and repeat its call."""
    options: dict[str, Any] = {"num_cpus": config.shard_cpus, "max_restarts": 3, "max_task_retries": 3}
    if config.shard_cpus:
        options["scheduling_strategy"] = "SPREAD"  # and so out of the caller's placement group
    remote: Any = ray.remote(Shard).options(**options)
    count = min(config.shards, len(data.signs))
    parts = [[ray.put(part) for part in np.array_split(array, count)] for array in (data.inputs, data.signs)]
    actors = [remote.remote(inputs, signs, model, loss) for inputs, signs in zip(*parts, strict=True)]
    try:
        started = [actor.score.remote(model.start(data.inputs.shape[1], 0)) for actor in actors]
        if ray.wait(started, num_returns=count, timeout=_START_TIMEOUT_S)[1]:
            raise UsageError(f"{count} actors did not start. Lower shards or shard_cpus to what the cluster has free.")
        yield RemoteRows(actors)
    finally:
        for actor in actors:
            ray.kill(actor)
