"""A process that is forked from a warm server must behave as a new one does, or every other test could mislead."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from support import warm
from support.commands import run, wait_until
from support.startup.warm_start import IS_COMMAND

pytestmark = pytest.mark.skipif(not warm.is_allowed("command"), reason="HELIOSTAT_COLD_TESTS is set")
WARM = {IS_COMMAND: "1"}


def test_it_has_the_arguments_variables_folder_and_streams_of_a_new_process(tmp_path):
    (tmp_path / "show.py").write_text(
        "import atexit, json, os, sys\n"
        "facts = [sys.argv, sys.path, os.getcwd(), os.environ['NOTE'], input(), 'heliostat' in sys.modules]\n"
        "atexit.register(print, json.dumps(['ray' in sys.modules, facts]), file=sys.stderr)\n"
        "sys.exit(3)\n"
    )
    new, forked = (
        json.loads(run(sys.executable, "show.py", "a b", env=env, cwd=tmp_path, input="typed\n", status=3).stdout)
        for env in ({"NOTE": "x"}, {"NOTE": "x"} | WARM)
    )
    assert (new[0], forked[0]) == (False, True)
    assert forked[1] == new[1]


def test_two_of_them_draw_different_numbers():
    draw = "import numpy, random, ray; print(random.random(), numpy.random.rand(), ray.NodeID.from_random())"
    first, second = (run(sys.executable, "-c", draw, env=WARM).stdout.split() for _ in range(2))
    assert not set(first) & set(second)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_a_signal_to_the_started_process_ends_the_fork(how, monkeypatch):
    monkeypatch.setenv(IS_COMMAND, "1")
    waiting = "import os, time; print(os.getpid(), flush=True); time.sleep(300)"
    with subprocess.Popen([sys.executable, "-c", waiting], stdout=subprocess.PIPE) as process:
        fork = int(process.stdout.readline())
        process.send_signal(how)
        assert process.wait() == -how
    wait_until(lambda: not psutil.pid_exists(fork))
