#!/usr/bin/env python3
"""ELMO's memory and speed on a CPU, each case in a fresh process. Linux only. Exits with 1 if a target is missed.

heads: each format at 500,000 labels x 384, through its start, steps, a prediction, saving and loading.
jobs:  the whole job beside the peak that --dry-run predicts for it.
scale: the same at 3 million labels, with a prediction from the saved tagger.
"""

import argparse
import importlib
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch

from heliostat_algorithms.elmo.config import HeadConfig
from heliostat_algorithms.elmo.head import Pairs, fastest_chunk
from heliostat_algorithms.elmo.memory import GIB, MIB
from heliostat_algorithms.elmo.renee import head_class

LABELS, WIDTH, BATCH = 500_000, 384, 128
FEW_TEXTS = {"steps": 8, "select.train_rows": 512, "select.validation_share": 0.01, "select.test_rows": 128}
JOBS = {
    "MiniLM, trained": FEW_TEXTS | {"encoder.frozen_share": 0.5},
    "MiniLM, frozen": FEW_TEXTS | {"encoder.train": False},
    "500,000 labels in bf16": {"labels": LABELS, "head.format": "bf16"},
    "the same in chunks of 50,000": {"labels": LABELS, "head.format": "bf16", "head.chunk_labels": 50_000},
}


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def resident(field: str) -> int:
    """VmRSS is the present size, and VmHWM the peak."""
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def start_counting() -> int:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    return resident("VmRSS")


def measure_head(stored_as: str) -> tuple[int, float]:
    """Peak growth, and the median seconds of a step that also returns the features' gradient."""
    before, config = start_counting(), HeadConfig(format=stored_as, start="xavier")
    features, positives = 0.2 * torch.randn(BATCH, WIDTH), Pairs(np.arange(BATCH), np.arange(BATCH) * 3001)
    head = head_class(config)(config, LABELS, WIDTH, chunk_labels=fastest_chunk(WIDTH, BATCH, "cpu"))
    times = [time.perf_counter()]
    for step in 1, 2, 3:
        head.step(features, positives, 1e-4, step)
        times.append(time.perf_counter())
    head.rank(features, 5)
    with tempfile.TemporaryDirectory() as folder:
        head.save(Path(folder))
        head.load(Path(folder))
    return resident("VmHWM") - before, statistics.median(np.diff(times))


class LoneTrial:
    """What a worker's job sees, without the driver that would share its process under --debug."""

    seed, rank, world_size, device = 0, 0, 1, "cpu"

    def __init__(self, folder: Path) -> None:
        self.artifacts, self.cache = folder, str(folder)

    def checkpoint(self, step: int) -> nullcontext[Path]:
        return nullcontext(self.artifacts / "checkpoint")

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_, **__: None


def random_rows(folder: Path, labels: int) -> dict[str, Any]:
    generator = np.random.default_rng(0)
    np.save(folder / "x.npy", 0.2 * generator.standard_normal((512, WIDTH), np.float32))
    rows = (" ".join(f"{label}:1" for label in generator.integers(labels, size=5)) for _ in range(512))
    (folder / "y.txt").write_text("\n".join([f"512 {labels}", *rows]))
    files = {"data": str(folder / "x.npy"), "labels": str(folder / "y.txt")}
    return files | {"steps": 3, "batch_size": BATCH, "lr": 1e-4, "select.test_share": 0, "head.bias": False}


def measure_job(values: dict[str, Any]) -> tuple[int, int, int]:
    """The imports' bytes, the job's peak growth beyond them, and the prediction of that growth."""
    from heliostat_jobs import elmo

    from heliostat import hub
    from heliostat.spec.config import build_config
    from heliostat.trial.running.group import join_group
    from heliostat_algorithms.elmo.tagger import Tagger

    modules = ["heliostat.data", "heliostat_algorithms.elmo.training", "heliostat_algorithms.elmo.results"]
    if has_texts := "labels" not in values:
        modules += ["heliostat_algorithms.elmo.encoder", "transformers.models.bert.modeling_bert", "deepspeed"]
    for module in modules:
        importlib.import_module(module)
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1")
    join_group(0, 1, None)
    with tempfile.TemporaryDirectory() as scratch:
        folder, model = Path(scratch), elmo.Config().model
        inputs = (
            {"model": str(hub.download(model, hub.pin_commit(model)))}
            if has_texts
            else random_rows(folder, values["labels"])
        )
        config, before = build_config(elmo.Config, values | inputs), start_counting()
        elmo.train(config, LoneTrial(folder))
        if not has_texts:
            (tags,) = Tagger.load(folder / "model").predict(np.load(folder / "x.npy")[:1])
            assert len(tags) == 5
        return before, resident("VmHWM") - before, int(elmo.estimate(config, 1)["peak GiB"] * GIB)


def heads() -> dict[str, bool]:
    growth, seconds = {}, {}
    print("| Head | Peak growth, MiB | Times below Renee-style | Seconds a step |\n| --- | --- | --- | --- |")
    for name in "renee", "fp32", "bf16", "fp8":
        growth[name], seconds[name] = in_fresh_process(measure_head, name)
        print(f"| {name} | {growth[name] / MIB:,.0f} | {growth['renee'] / growth[name]:.1f} | {seconds[name]:.2f} |")
    over_weights, slowdown = growth["fp8"] / (LABELS * WIDTH), seconds["fp8"] / seconds["fp32"]
    return {
        f"FP8 grows by {over_weights:.2f} times its weights, at most 1.5": over_weights <= 1.5,
        "FP8 is at least 6 times below Renee-style": growth["renee"] >= 6 * growth["fp8"],
        "bf16 is at least 3.5 times below Renee-style": growth["renee"] >= 3.5 * growth["bf16"],
        f"An FP8 step takes {slowdown:.2f} times an fp32 step, at most 2": slowdown <= 2,
    }


def jobs(cases: dict[str, dict[str, Any]] = JOBS, limit_gib: float | None = None) -> dict[str, bool]:
    targets = {}
    print("| Job | Imports, MiB | Peak growth, MiB | Predicted | Error |\n| --- | --- | --- | --- | --- |")
    for name, values in cases.items():
        imports, growth, predicted = in_fresh_process(measure_job, values)
        error = predicted / growth - 1
        print(f"| {name} | {imports / MIB:,.0f} | {growth / MIB:,.0f} | {predicted / MIB:,.0f} | {error:+.0%} |")
        targets[f"{name}: predicted within 20%"] = abs(error) <= 0.2
        if limit_gib:
            targets[f"{name}: under {limit_gib} GiB"] = growth < limit_gib * GIB
    return targets


def scale() -> dict[str, bool]:
    return jobs({"3,000,000 labels in FP8": {"labels": 3_000_000}}, limit_gib=2)


def main() -> int:
    parts = {part.__name__: part for part in (heads, jobs, scale)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=parts, action="append")
    targets = {}
    for name in parser.parse_args().only or parts:
        targets |= parts[name]()
    for target, is_met in targets.items():
        print("ok    " if is_met else "MISSED", target)
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
