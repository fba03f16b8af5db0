"""Local models in named Ray actors, so that the trials of a study load each model once between them."""

import gc
import math
import os
import queue
import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakSet

from heliostat_algorithms.common.errors import InputError
from heliostat_algorithms.common.llm.calls import Reply, Request
from heliostat_algorithms.common.llm.config import ClientConfig

_RESTARTS = 2
# An actor lives as long as its creator's handle. Kept here, it serves this worker's next trial too.
_handles: dict[tuple[str, ...], Any] = {}
_engines: WeakSet["SharedEngine"] = WeakSet()


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def gpu_share(config: ClientConfig, models: int) -> float:
    """The largest share at which every actor of a run fits the cluster at once."""
    import ray

    if config.gpus is not None:
        return config.gpus
    gpus = ray.cluster_resources().get("GPU", 0)
    return math.floor(1000 / math.ceil(models * config.replicas / gpus)) / 1000 if gpus else 0.0


class _Holder:
    """Loads on first use: an error in a constructor would reach the caller only as a dead actor."""

    def __init__(self, source: str, dtype: str, device: str) -> None:
        self._arguments = source, dtype, device

    @cached_property
    def _engine(self) -> Any:
        from heliostat_algorithms.common.llm.engine import Engine

        return Engine(*self._arguments)

    def call(self, method: str, argument: Any, threads: int) -> Any:
        import torch

        torch.set_num_threads(threads)
        return getattr(self._engine, method)(argument)


class SharedEngine:
    """Stands in for an `Engine`, and sends each batch to a replica that is free."""

    def __init__(self, identity: str, source: str, dtype: str, gpus: float, replicas: int) -> None:
        self._arguments, self._gpus = (source, dtype, "cuda" if gpus else "cpu"), gpus
        self.names = [f"language-model-{identity}-{replica}" for replica in range(replicas)]
        self._free: queue.SimpleQueue[str] = queue.SimpleQueue()
        for name in self.names:
            self._free.put(name)
        _engines.add(self)

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return self._call("answer", requests)

    def seconds_per_token(self, batch_size: int) -> dict[str, float]:
        return self._call("seconds_per_token", batch_size)

    def _call(self, method: str, argument: Any) -> Any:
        import ray

        name = self._free.get()
        # The actor works on the CPUs that its caller holds. Ray states their number in this variable.
        threads = max(1, int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1) // len(self.names))
        try:
            for restarts_left in reversed(range(_RESTARTS + 1)):
                try:
                    return ray.get(self._actor(name).call.remote(method, argument, threads))
                except ray.exceptions.RayActorError:  # it went with its node, or with the trial that started it
                    _handles.pop(_key(name), None)
                    if not restarts_left:
                        raise
        except InputError as error:
            raise InputError(str(getattr(error, "cause", error))) from None  # without the actor's traceback
        finally:
            self._free.put(name)

    def _actor(self, name: str) -> Any:
        import ray

        if (key := _key(name)) not in _handles:
            _release_unused()
            # No CPU, and outside the trial's placement group: its callers hold their CPUs while they wait for it.
            holder: Any = ray.remote(_Holder)
            placement = {"num_cpus": 0, "num_gpus": self._gpus, "scheduling_strategy": "DEFAULT"}
            _handles[key] = holder.options(name=name, get_if_exists=True, **placement).remote(*self._arguments)
        return _handles[key]


def _key(name: str) -> tuple[str, ...]:
    """A handle is of no use once this process has left its cluster, even if it joins the same one again."""
    import ray

    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id(), name


def _release_unused() -> None:
    """An earlier trial's model must not keep the GPU that this one needs."""
    gc.collect()
    for key in _handles.keys() - {_key(name) for engine in _engines for name in engine.names}:
        _handles.pop(key, None)
