"""Start, await and end the processes of the testbed."""

import contextlib
import functools
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cluster.testbed import REPOSITORY

PATH = os.pathsep.join([str(Path(sys.executable).parent), str(REPOSITORY / ".tools/bin"), os.environ["PATH"]])

# Built from nothing, so that the developer's own cluster, bucket or tokens can never be reached by a test.
ENVIRONMENT = {
    "PATH": PATH,
    "PYTHONPATH": str(REPOSITORY / "tests/support/startup"),
    "LANG": "C.UTF-8",
    "COLUMNS": "400",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "METRICS_RECORD_INTERVAL_S": "3600",
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
}

# Root in a user namespace may mount. Killing `unshare` ends all that runs inside, as a power cut would.
OWN_MACHINE = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program, path=PATH)]:
        pytest.skip(f"{', '.join(missing)} not found: .ci/install-servers installs the servers and checkers")


def require_namespaces():
    if not _can_unshare():
        pytest.skip("giving each node its own disk needs Linux, util-linux's unshare and user namespaces")


@functools.cache
def _can_unshare():
    return shutil.which("unshare") and subprocess.run([*OWN_MACHINE, "true"]).returncode == 0


def on_own_disk(disk, command):
    """`command` on a machine whose /tmp is the folder `disk`, and whose /dev/shm is empty. It starts in /tmp/home."""
    (disk / "home").mkdir(parents=True, exist_ok=True)
    steps = []
    # Software that is itself installed under /tmp must stay visible.
    for software in sorted({REPOSITORY, Path(sys.prefix), Path(sys.base_prefix)}):
        if software.is_relative_to("/tmp"):
            target = disk / software.relative_to("/tmp")
            steps += [["mkdir", "-p", target], ["mount", "--rbind", software, target]]
    steps += [
        ["mount", "--rbind", disk, "/tmp"],
        ["mount", "-t", "tmpfs", "own", "/dev/shm"],
        ["cd", "/tmp/home"],
        command,
    ]
    return [*OWN_MACHINE, "sh", "-c", " && ".join(shlex.join(map(str, step)) for step in steps)]


def run(*command, env=None, check=True, timeout=300, **options):
    """Run to the end. `.stdout` holds both streams unless `stderr` says otherwise."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL, **options}
    result = subprocess.run(command, env=ENVIRONMENT | (env or {}), text=True, timeout=timeout, **options)
    assert not check or result.returncode == 0, f"{command}:\n{result.stdout}\n{result.stderr or ''}"
    return result


_PORTS = iter(range(20000, 30000))


def free_port():
    """One below the range that the kernel hands out, so that it is still free when its server starts."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("", port := next(_PORTS)))
            return port


def wait_until(condition, what, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}")
        time.sleep(0.25)
    return value


class ExitedError(RuntimeError):
    pass


class Daemon(contextlib.AbstractContextManager):
    """A background process that is killed, with its process group, on leaving the block."""

    def __init__(self, command, log, env=None, cwd=None):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                command,
                env=ENVIRONMENT | (env or {}),
                cwd=cwd or log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def wait_until(self, condition, what, timeout_s=180):
        def holds():
            if self.process.poll() is not None:
                raise ExitedError(f"exited before {what}:\n{self.output[-4000:]}")
            with contextlib.suppress(OSError):  # it is not listening yet
                return condition()

        try:
            return wait_until(holds, what, timeout_s)
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.output[-4000:]}") from None

    def wait_for_output(self, text):
        self.wait_until(lambda: text in self.output, f"the message {text!r}")

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def __exit__(self, *_):
        self.kill()
