"""Run commands as a user would."""

import json
import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.startup.warm_start import IS_COMMAND

CHECKOUT = Path(__file__).parents[2]
TIMEOUT_S = 400


@dataclass(frozen=True)
class Head:
    address: str
    jobs_api: str
    home: Path  # of the jobs that are submitted to it
    variables: dict


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run(*command, env=None, status=0, **settings):
    """Standard error is folded into `.stdout`. `status=None` accepts any."""
    settings = {"stdin": subprocess.DEVNULL} | settings if "input" not in settings else settings
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT_S,
        **settings,
    )
    assert status in (None, done.returncode), f"exit status {done.returncode}:\n{done.stdout}"
    return done


def imports_in(output):
    """The modules that `python -X importtime` has listed."""
    return {line.rpartition("|")[2].strip() for line in output.splitlines()}


def heliostat(*arguments, env=None, **settings):
    return run("heliostat", *arguments, env=(env or {}) | {IS_COMMAND: "1"}, **settings)


def results(*arguments, **settings):
    """What a heliostat command writes to `--json`, with what it printed under `output`."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "results.json")
        output = heliostat(*arguments, "--json", file, **settings).stdout
        written = json.loads(file.read_text())
    return written | {"output": output} if isinstance(written, dict) else written


class Background:
    def __init__(self, command, folder, env):
        self._log, self._json = Path(folder, "log"), Path(folder, "results.json")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, command), "--json", self._json],
                env=os.environ | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_until(self, condition):
        def check():
            outcome = condition()
            assert outcome or self.process.poll() is None, f"it ended early:\n{self.output}"
            return outcome

        return wait_until(check)

    def results(self, status=0):
        assert self.process.wait(TIMEOUT_S) == status, self.output
        return json.loads(self._json.read_text()) | {"output": self.output}

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def started(*arguments, env=None):
    """A heliostat command in the background."""
    with tempfile.TemporaryDirectory() as scratch:
        launch = Background(["heliostat", *arguments], scratch, env)
        try:
            yield launch
        finally:
            launch.kill()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S / 2
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return outcome
