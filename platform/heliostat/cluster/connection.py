"""The Ray cluster that a launch uses: the running one, or else a private one on loopback."""

import logging
import math
import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from unittest import mock

from heliostat.cluster.collector import collector_paused
from heliostat.cluster.own_head import platform_variables, runs_this_installation
from heliostat.sources.snapshot import Snapshot
from heliostat.spec.trees import counted
from heliostat.storage.records import Resources
from heliostat_base.errors import UsageError

LOCAL_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
CLIENT_SETTINGS = {
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",  # the snapshot replaces a job's --working-dir
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would build a second environment
    "RAY_SCHEDULER_EVENTS": "0",
    # Ray stops its OpenTelemetry exporter only once in a process. Those of later connections keep running, and crash
    # the process if they wake while it exits. The OpenCensus exporter, which takes its place, stops every time.
    "RAY_enable_open_telemetry": "0",
}
# Otherwise a new node fetches the source of every earlier launch. If Ray has dropped one, the node remembers the
# failure, and refuses the next launch of that source.
_ON_DEMAND = {"config": {"eager_install": False}}
_NO_EARLY_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
_START_TRIES = 3


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Set variables for a while. Others, which Ray sets meanwhile, stay."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@dataclass(frozen=True)
class NodeType:
    cpus: float
    gpus: float
    count: int = 1

    @classmethod
    def of(cls, resources: dict[str, float], count: int = 1) -> "NodeType":
        return cls(resources.get("CPU", 0), resources.get("GPU", 0), count)

    def workers(self, resources: Resources) -> int:
        """How many workers fit on one such node. A fraction of a GPU cannot straddle two."""
        limits = [math.floor(self.cpus / resources.cpus + 1e-9)]
        if resources.gpus:
            per_gpu = math.floor(1 / resources.gpus + 1e-9)
            limits.append(int(self.gpus) * per_gpu if per_gpu else int(self.gpus // resources.gpus))
        return min(limits)


@dataclass(frozen=True)
class Capacity:
    """The nodes that a cluster has or, if it autoscales, can have at most."""

    nodes: list[NodeType]
    autoscaling: bool = False

    @property
    def gpus(self) -> float:
        return sum(node.gpus * node.count for node in self.nodes)

    def slots(self, resources: Resources) -> int:
        """How many trials can run at once."""
        return sum(node.workers(resources) * node.count for node in self.nodes) // resources.workers

    def __str__(self) -> str:
        cpus = sum(node.cpus * node.count for node in self.nodes)
        count = sum(node.count for node in self.nodes)
        size = f"{cpus:g} CPUs and {self.gpus:g} GPUs on {counted(count, 'node')}"
        return f"at most {size}" if self.autoscaling else size


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=3).close()
    except (OSError, ValueError):
        return False
    return True


def find_address() -> str | None:
    """The running cluster's address, or None if a private one is needed."""
    from ray._private.services import canonicalize_bootstrap_address

    wanted: Any = os.environ.get("RAY_ADDRESS") or None
    if wanted and "://" in wanted:
        raise UsageError(
            f"RAY_ADDRESS is {wanted}, and a study must run on the cluster itself. Use `heliostat submit` to send "
            "it there, or unset RAY_ADDRESS to run it here."
        )
    try:
        address = canonicalize_bootstrap_address(wanted)
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"RAY_ADDRESS is {wanted}: {error}") from None
    if address and _answers(address):
        return address
    if address and wanted:
        raise UsageError(f"No Ray cluster answers at RAY_ADDRESS={wanted}.")
    return None  # `ray start` leaves its address behind when its cluster dies


def forget_dead_cluster() -> None:
    """Delete the address that a dead cluster left behind, for which `ray.init()` would wait."""
    from ray._private.utils import get_ray_address_file, read_ray_address

    if (address := read_ray_address()) and not _answers(address):
        Path(get_ray_address_file(None)).unlink()


class Cluster(ExitStack):
    """Connects on first need, so that a study with nothing to compute starts no Ray."""

    def __init__(self, *, ignore_running: bool = False) -> None:
        super().__init__()
        self.address = None if ignore_running else find_address()
        self.snapshot: Snapshot | None = None
        self._connected = False
        self._scalable: list[NodeType] | None = None

    @property
    def is_private(self) -> bool:
        return self.address is None

    @cached_property
    def has_this_platform(self) -> bool:
        """Whether workers need nothing shipped. Ray starts them a second sooner if they have no `runtime_env`."""
        if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:  # the job's own working_dir has to be replaced
            return False
        return self.address is None or runs_this_installation(self.address)

    def connect(self) -> None:
        """Connect to Ray, starting a private one if none runs. Tasks and actors then run this process's platform."""
        import ray

        if self._connected:
            return
        if ray.is_initialized():
            raise UsageError("Heliostat connects to Ray itself, to ship the job's source. Call ray.shutdown() first.")
        runtime_env: dict[str, Any] = {} if self.has_this_platform else dict(_ON_DEMAND)
        if self.snapshot and not self.has_this_platform:
            folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="heliostat-source-")))
            import_path = os.pathsep.join([*self.snapshot.unpack_for_workers(folder), "${PYTHONPATH}"])
            runtime_env |= {"working_dir": str(folder), "env_vars": {"PYTHONPATH": import_path}}
        self.enter_context(environment(CLIENT_SETTINGS))
        self.callback(_shut_down)
        settings: dict[str, Any] = {"runtime_env": runtime_env, "log_to_driver": False, "logging_level": logging.ERROR}
        if self.address:
            try:
                ray.init(self.address, **settings)
            except (ray.exceptions.AuthenticationError, ConnectionError, RuntimeError) as error:
                raise UsageError(f"Cannot use the Ray cluster at {self.address}: {error}") from None
        else:
            with environment(platform_variables()):
                start_private(ray.init, settings)
        self._connected = True

    def capacity(self) -> Capacity:
        import ray

        from heliostat.cluster.autoscaler import scalable_node_types

        if self.is_private:
            return _this_machine()
        self.connect()
        if self._scalable is None:
            self._scalable = [NodeType.of(resources, count) for resources, count in scalable_node_types() if count]
        alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        fixed = [NodeType.of(each) for each in alive if not self._scalable or "node:__internal_head__" in each]
        return Capacity(fixed + self._scalable, autoscaling=bool(self._scalable))

    def dead_nodes(self) -> set[str]:
        if self.is_private:
            return set()
        import ray

        return {node["NodeID"] for node in ray.nodes() if not node["Alive"]}


def _shut_down() -> None:
    import ray

    # If another thread's collection frees one of Ray's handles meanwhile, Ray ends the whole process.
    with collector_paused():
        ray.shutdown()


def _this_machine() -> Capacity:
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Gpus
    from ray._private.utils import get_num_cpus

    visible = Gpus.get_current_process_visible_accelerator_ids()
    gpus = Gpus.get_current_node_num_accelerators()
    return Capacity([NodeType(get_num_cpus(), gpus if visible is None else min(gpus, len(visible)))])


def start_private(init: Callable[..., Any], settings: dict) -> Any:
    """Start a Ray on loopback. `init` is the true `ray.init`, which an attempt has replaced."""
    import ray
    from ray._private import ray_constants, services
    from ray._private.node import Node

    # A signal to the whole process group, as from `timeout` or a closed terminal, must not end Ray before the study has
    # stopped, or each call to it waits a minute. The kernel still ends these processes when their parent dies.
    in_own_session = partial(services.ConsolePopen, start_new_session=True)
    # Even with the dashboard and usage statistics off, Ray starts a process that asks cloud metadata
    # services where it is. A private cluster needs nothing from that process.
    # Nor has it a use for an autoscaler, or for a worker on every core.
    unneeded = [
        "start_api_server",
        "start_monitor",
        *(() if settings.get("log_to_driver", True) else ["start_log_monitor"]),
    ]
    with (
        mock.patch.object(services, "ConsolePopen", in_own_session),
        mock.patch.multiple(Node, **dict.fromkeys(unneeded, mock.DEFAULT)),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        environment(LOCAL_ONLY | _NO_EARLY_WORKERS),
    ):
        for tries_left in reversed(range(_START_TRIES)):
            try:
                return init("local", include_dashboard=False, **settings)
            except Exception:  # on a busy machine, Ray gives up waiting for its own processes
                ray.shutdown()
                if not tries_left:
                    raise
    return None
