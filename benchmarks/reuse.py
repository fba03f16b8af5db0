#!/usr/bin/env python3
"""What it costs to know whether a result still holds: a second launch over a large input, and observing a loop's reads.

Observing has a fixed cost for each file, so it is shown for a loop that trains a small network and for one that only
loads. Exits with 1 if the launch or the training loop misses its target.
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

from heliostat.spec.jobs import load_job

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
import torch
from torch import nn

os.sched_setaffinity(0, {0})
folder, count, trains = sys.argv[1][::-1], int(sys.argv[2]), sys.argv[3] == "True"
order = np.random.default_rng(0).permutation(count)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10))
optimizer = torch.optim.Adam(model.parameters())
for line in sys.stdin:
    first, last = map(int, line.split())
    began = time.perf_counter()
    for batch in order[first:last].reshape(-1, 50):
        inputs = np.stack([np.load(f"{folder}/{number % FOLDERS}/{number}.npy") for number in batch])
        if trains:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(torch.from_numpy(inputs)), torch.from_numpy(batch % 10)).backward()
            optimizer.step()
    print(time.perf_counter() - began, flush=True)
"""
TRAINING = """
import os, subprocess, sys
import heliostat
class Config(heliostat.Config):
    watched: str
    unwatched: str  # backwards, so that it names no place
    count: int
    trains: bool
@heliostat.job(objective="ratio")
def training(config: Config, trial):
    plain = {name: value for name, value in os.environ.items() if name != "HELIOSTAT_ATTEMPT"}
    children = [
        subprocess.Popen(
            [sys.executable, "loop.py", folder[::-1], str(config.count), str(config.trains)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables,
        )
        for folder, variables in ((config.watched, os.environ), (config.unwatched[::-1], plain))
    ]
    for child in children:  # until both have started
        print(0, 0, file=child.stdin, flush=True)
        child.stdout.readline()
    seconds = [], []
    for turn, first in enumerate(range(0, config.count, 100)):
        for which in (0, 1) if turn % 2 else (1, 0):
            print(first, first + 100, file=children[which].stdin, flush=True)
            seconds[which].append(float(children[which].stdout.readline()))
    for child in children:
        child.communicate()
    observed, plain = map(sum, seconds)
    trial.log(0, {"ratio": observed / plain, "microseconds": plain / config.count * 1e6})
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
    job, large, small = load_job(scratch / "counting.py"), scratch / "all", scratch / "all/0/0.npy"

    def launch(data: Path, is_reused: bool = True) -> None:
        assert job.run(values={"data": str(data)}, home=scratch / "home").trials[0].reused == is_reused

    for data in large, small:
        launch(data, is_reused=False)
    actions = (lambda: launch(large), lambda: launch(small), lambda: bare_walk(str(large)))
    turns = [[seconds(action) for action in actions] for _ in range(repeats)]
    whole, least, walk = map(statistics.median, zip(*turns, strict=True))
    return whole, least, walk


def observed_loop(scratch: Path, count: int, trains: bool, repeats: int) -> tuple[list[float], float]:
    """Each run's time with its reads observed over its time without, and the microseconds that a file takes."""
    (scratch / "loop.py").write_text(LOOP.replace("FOLDERS", str(FOLDERS)))
    (scratch / "training.py").write_text(TRAINING)
    job, runs = load_job(scratch / "training.py"), []
    for watched, unwatched in "ab", "ba":  # one copy may lie better on the disk or in memory
        values = {"watched": str(scratch / watched), "unwatched": str(scratch / unwatched)[::-1], "count": count}
        values |= {"trains": trains}
        study = job.run(values=values, seeds=repeats, max_concurrent=1, home=scratch / "home")
        runs.append([trial.metrics for trial in study.trials])
    ratios = [(first["ratio"] * second["ratio"]) ** 0.5 for first, second in zip(*runs, strict=True)]
    return ratios, statistics.median(each["microseconds"] for each in runs[0] + runs[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--loop-files", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, mock.patch("heliostat.study.launch.BackgroundWriter"):
        os.chdir(scratch := Path(name))
        for copy, count in ("all", arguments.files), ("a", arguments.loop_files), ("b", arguments.loop_files):
            write_samples(scratch / copy, count)
        for file in scratch.glob("[ab]/*/*"):  # so that neither copy pays for a first access
            file.read_bytes()
        os.sync()
        whole, least, walk = second_launch(scratch, 3 * arguments.repeats)
        print(
            f"A second launch over {arguments.files:,} files: {whole:.2f} s, {whole / walk:.2f} times a stat walk's "
            f"{walk:.2f} s. Over one file: {least:.2f} s"
        )
        for name, trains in ("only loads", False), ("trains", True):
            ratios, microseconds = observed_loop(scratch, arguments.loop_files, trains, arguments.repeats)
            slowdown = statistics.median(ratios) - 1
            print(
                f"Observing a loop that {name}, at {microseconds:.0f} microseconds a file: {slowdown:+.1%} "
                f"({min(ratios) - 1:+.1%} to {max(ratios) - 1:+.1%})"
            )
    met = whole / walk <= MOST_WALKS and slowdown < MOST_SLOWDOWN
    print(f"Targets {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
