"""`heliostat doctor`: check what a study needs, on every node, and name the fix for each failure."""

import importlib.metadata
import logging
import os
import platform
import shlex
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import pyarrow.fs as pafs

from heliostat.cluster.connection import Cluster, environment
from heliostat.sources.snapshot import PLATFORM_PACKAGES
from heliostat.spec.redaction import Scrubber
from heliostat.spec.trees import counted
from heliostat.storage.home import Home
from heliostat.tracking.server import connect, tracking_uri
from heliostat_base.errors import UsageError

# Not Heliostat itself: each launch ships the driver's copy to the workers.
LIBRARIES = "ray pydantic pyarrow numpy scipy torch transformers peft deepspeed gymnasium".split()  # noqa: SIM905
TIMEOUT_S = 180
_RESTART_RAY = "in the environment that Ray starts in on those nodes, then restart Ray there"
_USE_EVERY_GPU = """
import torch
assert torch.backends.cuda.is_built(), f"torch {torch.__version__} is built without CUDA"
for index in range({count}):
    torch.ones(1, device=index).item()
"""


@dataclass(frozen=True)
class Finding:
    check: str
    text: str
    fix: str | None = None  # only a failure has one

    def __str__(self) -> str:
        line = f"{'FAIL' if self.fix else 'ok':<6}{self.check:<10}{self.text}"
        return f"{line}\n{'':<16}Fix: {self.fix}" if self.fix else line


@dataclass(frozen=True)
class NodeView:
    """What one node says of itself."""

    versions: dict[str, str]
    storage_problem: str | None
    gpus: int
    gpu_problem: str | None
    has_hub_token: bool


def doctor(address: str | None = None) -> int:
    """Print each finding and return the exit status. Given a jobs API's URL, it runs on that cluster."""
    address = address or os.environ.get("RAY_ADDRESS", "")
    if address.startswith(("http://", "https://")):
        return _run_as_job(address)
    scrub, failed = Scrubber(), False
    with environment({"RAY_ADDRESS": address} if address else {}):
        for finding in examine():
            failed |= finding.fix is not None
            print(scrub(str(finding)), flush=True)
    return int(failed)


def examine() -> Iterator[Finding]:
    with ExitStack() as stack:
        try:
            home = Home.open()
            home.create()
            folder = f".doctor-{uuid.uuid4().hex}"
            (home.root / folder).write("driver", b"")
        except (UsageError, OSError) as error:
            yield Finding(
                "storage",
                str(error),
                "Set HELIOSTAT_HOME to a place that you can write to; for a bucket, check your credentials.",
            )
            return
        stack.callback(home.root.remove, folder)
        yield from check_nodes(home, folder)
    yield check_mlflow(home)


def check_nodes(home: Home, folder: str) -> Iterator[Finding]:
    views: dict[str, NodeView] = {}
    try:
        with Cluster() as cluster:
            capacity = cluster.capacity()
            if cluster.is_private:
                yield Finding("ray", f"No cluster is running, so a study starts its own: {capacity}.")
                views["this machine"] = look_around(home.location, folder, int(capacity.gpus))
            else:
                caveat = " Only the nodes that are up now are checked." if capacity.autoscaling else ""
                yield Finding("ray", f"{cluster.address} has {capacity}.{caveat}")
                for node, answer in _visit_nodes(home, folder):
                    if isinstance(answer, NodeView):
                        views[node] = answer
                    else:
                        fix = "Install the project's dependencies there; if they are, read its raylet.err."
                        yield Finding("ray", f"{node} could not run the checks: {answer}", fix)
    except UsageError as error:
        fix = "Correct RAY_ADDRESS and RAY_AUTH_TOKEN, or unset RAY_ADDRESS to use this machine."
        yield Finding("ray", str(error), fix)
    if views:
        yield from check_versions(installed_versions(), views)
        yield from check_storage(home, views)
        yield from check_gpus(views)
        yield from check_hub_token(has_hub_token(), views)


def check_versions(here: dict[str, str], views: dict[str, NodeView]) -> Iterator[Finding]:
    differences = {
        node: ", ".join(
            f"{name} is {view.versions[name]}, not {version}"
            for name, version in here.items()
            if view.versions[name] != version
        )
        for node, view in views.items()
    }
    fix = "Give every node the same image, or install this machine's versions there."
    passed = (
        f"Python {here['python']}, Ray {here['ray']} and torch {here['torch']}, alike on {counted(len(views), 'node')}."
    )
    return _findings("versions", differences, fix, passed)


def check_storage(home: Home, views: dict[str, NodeView]) -> Iterator[Finding]:
    fix = (
        "Set HELIOSTAT_HOME to a bucket, or to a disk that every node mounts at the same path."
        if home.root.local
        else f"Give them a role that can read and write the bucket, or put its keys {_RESTART_RAY}."
    )
    problems = {node: view.storage_problem for node, view in views.items()}
    return _findings("storage", problems, fix, f"{home} can be read and written from {counted(len(views), 'node')}.")


def check_gpus(views: dict[str, NodeView]) -> Iterator[Finding]:
    total = sum(view.gpus for view in views.values())
    fix = (
        "Install a CUDA build of torch and an NVIDIA driver that supports it, and start any container with "
        "--gpus all. If there is no GPU, start Ray without --num-gpus."
    )
    passed = f"torch computes on all {total}." if total else "None is up, so trials run on CPUs."
    return _findings("gpus", {node: view.gpu_problem for node, view in views.items()}, fix, passed)


def check_hub_token(here: bool, views: dict[str, NodeView]) -> Iterator[Finding]:
    """Check that the nodes have a Hugging Face token if this machine has one, as gated models need."""
    problems = {
        node: "there is no Hugging Face token, though this machine has one"
        for node, view in views.items()
        if here and not view.has_hub_token
    }
    passed = (
        f"A Hugging Face token is set on {counted(len(views), 'node')}."
        if here
        else "No token: gated models need HF_TOKEN."
    )
    return _findings("hub", problems, f"Set HF_TOKEN {_RESTART_RAY}.", passed)


def check_mlflow(home: Home) -> Finding:
    """Check that this machine can use MLflow. Workers never talk to it."""
    uri = tracking_uri(home)
    try:
        connect(home).search_experiments(max_results=1)
    except Exception as error:  # each kind of store has errors of its own
        reason = " ".join(str(error).split())
        status = error.get_http_status_code() if hasattr(error, "get_http_status_code") else None
        if status == 401:
            fix = "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD where the driver runs."
        elif "Invalid Host header" in reason:
            fix = "Add this host and port to the server's MLFLOW_SERVER_ALLOWED_HOSTS."
        else:
            fix = "Start the server or correct MLFLOW_TRACKING_URI; then `heliostat sync` catches up."
        return Finding("mlflow", f"Cannot use {uri}: {reason[:300]}", fix)
    if home.root.local is None and not os.environ.get("MLFLOW_TRACKING_URI"):
        fix = "Set MLFLOW_TRACKING_URI to a server, and run `heliostat sync` to fill it from the bucket."
        return Finding("mlflow", f"The home is a bucket, but runs go to {uri}, which only this machine has.", fix)
    return Finding("mlflow", f"{uri} answers.")


def _findings(check: str, problems: Mapping[str, str | None], fix: str, passed: str) -> Iterator[Finding]:
    """Yield one failure for each distinct problem, naming the nodes that have it, or else one pass."""
    nodes = defaultdict(list)
    for node, problem in problems.items():
        if problem:
            nodes[problem].append(node)
    for problem, names in nodes.items():
        yield Finding(check, f"On {', '.join(sorted(names))}: {problem.rstrip('.')}.", fix)
    if not nodes:
        yield Finding(check, passed)


def _visit_nodes(home: Home, folder: str) -> Iterator[tuple[str, NodeView | str]]:
    """Run the checks on each live node, and yield its view or the reason why it gave none."""
    import ray

    # A node need not have Heliostat installed, or this version of it.
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    task, pending = ray.remote(num_cpus=0, max_retries=0)(look_around), {}
    for node in (each for each in ray.nodes() if each["Alive"]):
        placed = task.options(label_selector={"ray.io/node-id": node["NodeID"]})
        name = f"{node['NodeManagerAddress']} ({node['NodeID'][-6:]})"
        pending[name] = placed.remote(home.location, folder, int(node["Resources"].get("GPU", 0)))
    ray.wait(list(pending.values()), num_returns=len(pending), timeout=TIMEOUT_S)
    for name, answer in pending.items():
        try:
            yield name, ray.get(answer, timeout=1)
        except ray.exceptions.GetTimeoutError:
            yield name, f"no answer in {TIMEOUT_S} s."
        except ray.exceptions.RayError as error:
            yield name, _last_line(str(error))


def look_around(home: str, folder: str, gpus: int) -> NodeView:
    """Check the node that this runs on. Heliostat may not be installed there, so use nothing outside this file."""
    return NodeView(installed_versions(), _try_storage(home, folder), gpus, _try_gpus(gpus), has_hub_token())


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()} | dict.fromkeys(LIBRARIES, "missing")
    for name in LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            # Without the build's tag: a head may have torch 2.13.0+cpu beside the workers' 2.13.0+cu130.
            versions[name] = importlib.metadata.version(name).partition("+")[0]
    return versions


def has_hub_token() -> bool:
    from huggingface_hub import get_token

    return get_token() is not None


def _try_storage(home: str, folder: str) -> str | None:
    try:
        filesystem, root = pafs.FileSystem.from_uri(home) if "://" in home else (pafs.LocalFileSystem(), home)
        path = f"{root.rstrip('/')}/{folder}"
        if not filesystem.get_file_info(f"{path}/driver").is_file:
            return f"a file just written to {home} is not there"
        with filesystem.open_output_stream(f"{path}/{uuid.uuid4().hex}") as stream:
            stream.write(b"node")
    except OSError as error:
        return str(error)
    return None


def _try_gpus(count: int) -> str | None:
    if not count:
        return None
    # In a process of its own, which gives the GPUs' memory back.
    command = [sys.executable, "-c", _USE_EVERY_GPU.replace("{count}", str(count))]
    trial = subprocess.run(command, capture_output=True, text=True)
    if trial.returncode == 0:
        return None
    cause = next((line for line in reversed(trial.stderr.splitlines()) if "Error: " in line), "torch crashed")
    return f"Ray counts {count} {'GPU' if count == 1 else 'GPUs'}, but {cause.partition('Error: ')[2] or cause}"


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def _run_as_job(url: str) -> int:
    from ray.job_submission import JobSubmissionClient

    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
    program = f"import sys; from {__name__} import doctor; sys.exit(doctor())"
    try:
        with environment({"RAY_API_SERVER_ADDRESS": url}):  # Ray lets this variable win over an argument
            client = JobSubmissionClient(url)
        job_id = client.submit_job(
            entrypoint=shlex.join(["python", "-c", program]),
            runtime_env={"py_modules": list(map(str, PLATFORM_PACKAGES))},
        )
    except Exception as error:  # Ray's errors share no base class
        fix = "Open the tunnel (`ray dashboard`, `kubectl port-forward`) and set RAY_AUTH_TOKEN."
        print(Scrubber()(str(Finding("ray", f"Cannot use the jobs API: {' '.join(str(error).split())}", fix))))
        return 1
    while not client.get_job_status(job_id).is_terminal():
        time.sleep(0.5)
    print(client.get_job_logs(job_id).rstrip() or client.get_job_info(job_id).message)
    return int(client.get_job_status(job_id) != "SUCCEEDED")
