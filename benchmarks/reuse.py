#!/usr/bin/env python3
"""What it costs to know whether a result still holds: a second launch over a large input, and observing a loop's reads.

Exits with 1 if either misses its target.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np

from heliostat.jobs import load_job

MOST_WALKS, MOST_SLOWDOWN = 2, 0.02
FOLDERS = 100

COUNTING = """
import heliostat
class Config(heliostat.Config):
    data: heliostat.Data
@heliostat.job(objective="done")
def counting(config: Config, trial):
    trial.log(0, {"done": 1})
"""

# Hooks cannot be taken off, so the loop runs in a child with them and in one without, which take turns on one core.
LOOP = """
import os, sys, time
import numpy as np

os.sched_setaffinity(0, {0})
folder, count = sys.argv[1][::-1], int(sys.argv[2])
order, weights = np.random.default_rng(0).permutation(count), np.zeros((256, 10), np.float32)
for line in sys.stdin:
    first, last = map(int, line.split())
    began = time.perf_counter()
    for batch in order[first:last].reshape(-1, 50):
        inputs = np.stack([np.load(f"{folder}/{number % FOLDERS}/{number}.npy") for number in batch])
        weights -= 0.01 * inputs.T @ (inputs @ weights - 1) / len(batch)
    print(time.perf_counter() - began, flush=True)
"""
TRAINING = """
import os, subprocess, sys
import heliostat
class Config(heliostat.Config):
    watched: str
    unwatched: str  # backwards, so that it names no place
    count: int
@heliostat.job(objective="ratio")
def training(config: Config, trial):
    plain = {name: value for name, value in os.environ.items() if name != "HELIOSTAT_ATTEMPT"}
    children = [
        subprocess.Popen(
            [sys.executable, "loop.py", folder[::-1], str(config.count)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables,
        )
        for folder, variables in ((config.watched, os.environ), (config.unwatched[::-1], plain))
    ]
    seconds = [0.0, 0.0]
    for turn, first in enumerate(range(0, config.count, 500)):
        for which in (0, 1) if turn % 2 else (1, 0):
            print(first, first + 500, file=children[which].stdin, flush=True)
            seconds[which] += float(children[which].stdout.readline())
    for child in children:
        child.communicate()
    trial.log(0, {"ratio": seconds[0] / seconds[1], "microseconds": seconds[1] / config.count * 1e6})
"""


def write_samples(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(count):
        (folder / str(number % FOLDERS)).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number % FOLDERS}/{number}.npy", rng.normal(size=256).astype(np.float32))


def bare_walk(folder: str) -> None:
    for entry in os.scandir(folder):
        bare_walk(entry.path) if entry.is_dir() else entry.stat()


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def second_launch(scratch: Path, repeats: int) -> tuple[float, float, float]:
    """Seconds for a whole launch that reuses its trial, for one over a single file, and for the walk."""
    (scratch / "counting.py").write_text(COUNTING)
    job, large, small = load_job(scratch / "counting.py"), scratch / "a", scratch / "a/0/0.npy"

    def launch(data: Path, is_reused: bool = True) -> None:
        assert job.run(values={"data": str(data)}, home=scratch / "home").trials[0].reused == is_reused

    for data in large, small:
        launch(data, is_reused=False)
    actions = (lambda: launch(large), lambda: launch(small), lambda: bare_walk(str(large)))
    turns = [[seconds(action) for action in actions] for _ in range(repeats)]
    whole, least, walk = map(statistics.median, zip(*turns, strict=True))
    return whole, least, walk


def observed_loop(scratch: Path, count: int, repeats: int) -> tuple[list[float], float]:
    """Each run's time with its reads observed over its time without, and the microseconds that a file takes."""
    (scratch / "loop.py").write_text(LOOP.replace("FOLDERS", str(FOLDERS)))
    (scratch / "training.py").write_text(TRAINING)
    values = {"watched": str(scratch / "a"), "unwatched": str(scratch / "b")[::-1], "count": count}
    study = load_job(scratch / "training.py").run(values=values, seeds=repeats, max_concurrent=1, home=scratch / "home")
    metrics = [trial.metrics for trial in study.trials]
    return [each["ratio"] for each in metrics], statistics.median(each["microseconds"] for each in metrics)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, mock.patch("heliostat.study.launch.BackgroundWriter"):
        os.chdir(scratch := Path(name))
        for copy in "ab":
            write_samples(scratch / copy, arguments.files)
        for file in scratch.glob("[ab]/*/*"):  # so that neither copy pays for a first access
            file.read_bytes()
        os.sync()
        whole, least, walk = second_launch(scratch, arguments.repeats)
        print(
            f"A second launch over {arguments.files:,} files: {whole:.2f} s, {whole / walk:.2f} times a stat walk's "
            f"{walk:.2f} s. Over one file: {least:.2f} s"
        )
        ratios, microseconds = observed_loop(scratch, arguments.files, arguments.repeats)
        slowdown = statistics.median(ratios) - 1
        print(
            f"Observing an epoch at {microseconds:.0f} microseconds a file: {slowdown:+.1%} "
            f"({min(ratios) - 1:+.1%} to {max(ratios) - 1:+.1%})"
        )
    met = whole / walk <= MOST_WALKS and slowdown < MOST_SLOWDOWN
    print(f"Targets {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
