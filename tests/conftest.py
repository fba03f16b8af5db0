import atexit
import compileall
import contextlib
import gc
import os
import re
import secrets
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import psutil
import pytest
from hypothesis import settings

from support import lanes, warm
from support.commands import CHECKOUT, Head, free_port, run
from support.scratch import TEMPORARY
from support.startup.warm_start import IS_COMMAND

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Before Ray or MLflow is imported: the tests must find none of the developer's clusters, homes or servers.
for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "MLFLOW_TRACKING_URI", "HELIOSTAT_HOME"):
    os.environ.pop(name, None)
SCRATCH = Path(tempfile.mkdtemp(prefix="ht.", dir=TEMPORARY))  # short, since socket paths are limited to 107 bytes
if "PYTEST_XDIST_WORKER" not in os.environ:  # the lanes share it, as a machine's processes do
    (SCRATCH / "tmp").mkdir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(SCRATCH / "tmp")
os.environ.update(
    PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    PYTHONPATH=str(Path(__file__).parent / "support" / "startup"),
    RAY_TMPDIR=str(SCRATCH / "own"),
    RAY_AUTH_MODE="token",
    RAY_AUTH_TOKEN=secrets.token_hex(16),
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_enable_open_telemetry="0",  # as in `Cluster`, for the tests that call `ray.init` themselves
    RAY_LOG_MONITOR_MANY_FILES_THRESHOLD="0",  # or it lists a long-lived cluster's logs ten times a second
    METRICS_RECORD_INTERVAL_S="3600",  # Ray's dashboard would read the memory maps of its processes
    RAY_worker_niceness="0",  # or a worker would get a thirtieth of a core that another lane uses too
    MLFLOW_DISABLE_TELEMETRY="true",
    OMP_NUM_THREADS="1",  # two processes with two threads each slow each other fourfold on two cores
    OMP_WAIT_POLICY="PASSIVE",  # for the trials that ask for two: a thread that waits leaves its core to other lanes
)
warm.prepare(SCRATCH)


def pytest_configure(config):
    if not lanes.is_lane(config):  # PYTHONDONTWRITEBYTECODE would make each new process compile all that it imports
        for folder in ("platform", "algorithms"):
            compileall.compile_dir(CHECKOUT / folder, quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the rewritten test modules, for the other lanes and the next run."""
    with mock.patch.object(sys, "dont_write_bytecode", False):
        return (yield)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    lanes.mark_and_order(items)


def pytest_collection_finish():
    gc.freeze()  # later collections then pass over the libraries
    gc.set_threshold(50_000, 10)  # more often than in `sitecustomize`, since a lane lives long


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    return lanes.scheduler(config, log)


def pytest_unconfigure():
    shutil.rmtree(SCRATCH, ignore_errors=True)
    # If its objects were frozen at the exit, Triton would list them as leaked.
    atexit.unregister(gc.freeze)  # from `sitecustomize`
    gc.unfreeze()


@pytest.fixture(autouse=True)
def warm_attempts(request):
    warm.allow("attempts", request.node.get_closest_marker("warm_attempts") is not None)


@pytest.fixture(scope="session", autouse=True)
def shared_launchers():
    """For the attempts that the tests' own process supervises. Commands that they start use the real thing."""
    from heliostat.trial.supervision import launcher, supervisor
    from support import crashes
    from support.launchers import SharedLaunchers

    arming = f"scope = {{}}; exec(open({crashes.__file__!r}).read(), scope); scope['arm'](); "
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(supervisor, "Launcher", SharedLaunchers)
        patch.setattr(launcher, "_SERVE", arming + launcher._SERVE)
        yield
    SharedLaunchers.close_all()


@pytest.fixture(scope="session")
def empty_mlflow(tmp_path_factory):
    """Creating MLflow's tables takes seconds, so most tests start from a copy."""
    file = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    create = f"import mlflow; mlflow.MlflowClient('sqlite:///{file}').search_experiments()"
    run(sys.executable, "-c", create, cwd=file.parent, env={IS_COMMAND: "1"})
    return file


@pytest.fixture
def home(tmp_path, monkeypatch, empty_mlflow):
    folder = tmp_path / "home"
    folder.mkdir()
    shutil.copy(empty_mlflow, folder)
    monkeypatch.setenv("HELIOSTAT_HOME", str(folder))
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder, with the jobs of `support/jobs`, as the current one."""
    folder = shutil.copytree(Path(__file__).parent / "support" / "jobs", tmp_path / "project")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return folder


@pytest.fixture(scope="session")
def head(empty_mlflow):
    """The one cluster that the tests of a lane share: `heliostat up`, typed in the checkout."""
    folder = SCRATCH / "home"
    folder.mkdir()
    shutil.copy(empty_mlflow, folder)
    port, variables = free_port(), {"RAY_TMPDIR": str(SCRATCH / "up"), "HELIOSTAT_HOME": str(folder)}
    variables["RAY_enable_open_telemetry"] = "1"  # Ray's default
    command = ["heliostat", "up", "--cpus", 2, "--gpus", 0, "--port", port]
    for _ in range(3):  # on a busy machine Ray gives up waiting for its own processes
        up = run(*command, env=variables, cwd=CHECKOUT, status=None)
        if up.returncode == 0:
            break
    assert up.returncode == 0, up.stdout
    # It would poll the log of every worker that the head has ever had, and no launch asks for their lines.
    (log_monitor,) = (
        each
        for each in psutil.process_iter(["cmdline"])
        if re.search(rf"log_monitor\.py .*{SCRATCH}/up/", " ".join(each.info["cmdline"] or []))
    )
    log_monitor.suspend()
    yield Head((SCRATCH / "up/ray/ray_current_cluster").read_text(), f"http://127.0.0.1:{port}", folder, variables)
    log_monitor.kill()
    run("heliostat", "down", env=variables)


@pytest.fixture(scope="module")
def private_ray():
    """One Ray for a module's tests. Once it is connected, the attempts that they supervise join it."""
    from heliostat.cluster.connection import Cluster

    class Lasting(Cluster):
        def connect(self):
            # Workers inherit this folder. The test's own is deleted after it, and importing torch there ends a process.
            with contextlib.chdir(SCRATCH):
                super().connect()

    with pytest.MonkeyPatch.context() as patch, Lasting(ignore_running=True) as private:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        yield private


@pytest.fixture
def cluster(head, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", head.address)
    return head
