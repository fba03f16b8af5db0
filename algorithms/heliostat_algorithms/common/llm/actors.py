"""Local models in named Ray actors, so that the trials of a study load each model once between them."""

import math
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from heliostat_algorithms.common.llm.calls import Reply, Request
from heliostat_algorithms.common.llm.config import ClientConfig
from heliostat_base.errors import UsageError

_RESTARTS = 2
# An actor outlives the trial that started it, so that the next finds the model loaded. It ends once no engine has
# shown interest for a while, which also frees its GPU for another model.
_REMIND_INTERVAL_S = 3.0
_PATIENCE_S = 15.0


def is_connected() -> bool:
    """Whether this process uses Ray, or was started by a Ray worker and so connects on first use."""
    return "RAY_RAYLET_PID" in os.environ or ("ray" in sys.modules and sys.modules["ray"].is_initialized())


def gpu_share(config: ClientConfig, models: int) -> float:
    """The largest share at which every actor of a trial fits the cluster at once."""
    import ray

    if config.gpus is not None:
        return config.gpus
    gpus = ray.cluster_resources().get("GPU", 0)
    return math.floor(1000 / math.ceil(models * config.replicas / gpus)) / 1000 if gpus else 0.0


class _Holder:
    """The actor. It loads its model on first use, since a constructor's error shows only as a dead actor."""

    def __init__(self, source: str, dtype: str, device: str) -> None:
        self._arguments = source, dtype, device
        self._wanted_at = time.monotonic()
        threading.Thread(target=self._end_when_unwanted, daemon=True).start()

    @cached_property
    def _engine(self) -> Any:
        from heliostat_algorithms.common.llm.engine import Engine

        return Engine(*self._arguments)

    def call(self, method: str, argument: Any, threads: int) -> Any:
        self._wanted_at = math.inf
        try:
            import torch

            torch.set_num_threads(threads)
            return getattr(self._engine, method)(argument)
        finally:
            self.remind()

    def remind(self) -> None:
        self._wanted_at = time.monotonic()

    def _end_when_unwanted(self) -> None:
        while time.monotonic() - self._wanted_at < _PATIENCE_S:
            time.sleep(1)
        os._exit(0)


class SharedEngine:
    """Stands in for an `Engine`, and sends each batch to a replica that is free."""

    def __init__(self, identity: str, source: str, dtype: str, gpus: float, replicas: int) -> None:
        self._arguments, self._gpus = (source, dtype, "cuda" if gpus else "cpu"), gpus
        self.names = [f"language-model-{identity}-{replica}" for replica in range(replicas)]
        self._free: queue.SimpleQueue[str] = queue.SimpleQueue()
        for name in self.names:
            self._free.put(name)
        self._handles: dict[tuple[str, ...], Any] = {}
        threading.Thread(target=_remind, args=(weakref.ref(self),), daemon=True).start()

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
                except ray.exceptions.RayActorError:  # it went with its node, or ended just now
                    self._handles.pop(_key(name), None)
                    if not restarts_left:
                        raise
        except UsageError as error:
            raise UsageError(str(getattr(error, "cause", error))) from None  # without the actor's traceback
        finally:
            self._free.put(name)

    def _actor(self, name: str) -> Any:
        import ray

        if (key := _key(name)) not in self._handles:
            # No CPU, and outside the trial's placement group: its callers hold their CPUs while they wait for it.
            holder: Any = ray.remote(num_cpus=0, num_gpus=self._gpus, scheduling_strategy="DEFAULT")(_Holder)
            named = holder.options(name=name, get_if_exists=True, lifetime="detached")
            self._handles[key] = named.remote(*self._arguments)
        return self._handles[key]


def _key(name: str) -> tuple[str, ...]:
    """Return a key for this connection to Ray. Actor handles do not outlive one, even on the same cluster."""
    import ray

    context = ray.get_runtime_context()  # which connects, if need be
    return context.get_node_id(), context.get_job_id(), name


def _remind(reference: "weakref.ref[SharedEngine]") -> None:
    """Keep an engine's actors for as long as it exists and its connection to Ray lasts."""
    while (engine := reference()) is not None:
        for key, handle in list(engine._handles.items()):
            if sys.modules["ray"].is_initialized() and key == _key(key[-1]):
                handle.remind.remote()
        del engine
        time.sleep(_REMIND_INTERVAL_S)
