"""`heliostat up` and `down`: a local Ray head for `ray job submit`."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from heliostat.cli.arguments import Parser
from heliostat.cluster.own_head import platform_variables, record_file, record_head, running_head
from heliostat_base.errors import UsageError

_START_TIMEOUT_S = 120


def up(arguments: Sequence[str]) -> int:
    parser = Parser(
        "heliostat up",
        "Start a Ray head on loopback, with token auth. Its jobs run in this folder and environment.",
        example="--cpus 8",
    )
    parser.add_argument("--cpus", type=int, metavar="N", help="default: all")
    parser.add_argument("--gpus", type=int, metavar="N", help="default: all")
    parser.add_argument(
        "--port", type=int, default=8265, metavar="N", help="of the jobs API and dashboard (default 8265)"
    )
    parsed = parser.parse_args(arguments)
    from heliostat.cluster.connection import LOCAL_ONLY, find_address

    if running_head():
        print("The head is already up.")
        return 0
    if address := find_address():
        raise UsageError(f"Another Ray cluster is running at {address}. Use that one, or stop it first.")
    environment = os.environ | LOCAL_ONLY | platform_variables()
    environment |= {"RAY_AUTH_MODE": "token", "PYTHONUNBUFFERED": "1"}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment.get("PATH", "")])
    environment["RAY_USAGE_STATS_REPORT_URL"] = "off"  # even with statistics off, Ray sends one report to say so
    ray = [sys.executable, "-m", "ray.scripts.scripts"]
    subprocess.run([*ray, "get-auth-token", "--generate"], env=environment, check=True, capture_output=True)
    command = [
        *ray,
        "start",
        "--head",
        "--block",
        "--port=0",
        "--include-dashboard=true",
        "--disable-usage-stats",
    ]
    command += [
        "--node-ip-address=127.0.0.1",
        "--dashboard-host=127.0.0.1",
        f"--dashboard-port={parsed.port}",
    ]
    # By default these are fixed. If another Ray on this machine holds the agent's port, no job can be submitted.
    command += [f"--{name}-port=0" for name in ("dashboard-agent-listen", "min-worker", "max-worker")]
    command += [f"--num-{name}={value}" for name in ("cpus", "gpus") if (value := getattr(parsed, name)) is not None]
    log = record_file().with_suffix(".log")
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as output:
        head = psutil.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    record_head(head)
    deadline = time.monotonic() + _START_TIMEOUT_S
    while "block forever" not in log.read_text():
        if head.poll() is not None or time.monotonic() > deadline:
            down([])
            last_lines = "\n".join(re.sub(r"\x1b\[[\d;]*m", "", log.read_text()).splitlines()[-5:])
            print(f"error: Ray did not start. From {log}:\n{last_lines}", file=sys.stderr)
            return 1
        time.sleep(0.2)
    record_head(head, find_address())
    print(f"Ray is up, with its dashboard at http://127.0.0.1:{parsed.port} (`ray get-auth-token` prints the token).")
    print("Submit with `ray job submit jobs/NAME.py`. Stop it with `heliostat down`.")
    return 0


def down(arguments: Sequence[str]) -> int:
    Parser(
        "heliostat down", "Stop the head that `heliostat up` started, and no other Ray process.", example=""
    ).parse_args(arguments)
    head = running_head()
    if head is None:
        print("No head of `heliostat up` is running.")
        return 0
    family = [head, *head.children(recursive=True)]
    for stop in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                stop(process)
        _, family = psutil.wait_procs(family, timeout=3)
    record_file().unlink()
    from heliostat.cluster.connection import forget_dead_cluster

    forget_dead_cluster()
    print("Ray is down.")
    return 0
