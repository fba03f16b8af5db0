#!/usr/bin/env python3
"""ELMO's memory and speed on a CPU, each case in a fresh process. Linux only. Exits with 1 if a target is missed.

whole: the whole job at 500,000 labels, with MiniLM trained from the first step, in each precision.
speed: a head's step in each format, with the formats taking turns.
heads: each format at 500,000 labels x 384, through its start, steps, a prediction, saving and loading.
jobs:  the whole job beside the peak that --dry-run predicts for it.
scale: the same at 3 million labels, with a prediction from the saved tagger.
"""

import argparse
import importlib.util
import multiprocessing
import os
import re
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
from heliostat_algorithms.elmo.head import Head, Pairs, fastest_chunk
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

WHOLE = {
    "Mixed precision, Renee-style": {"head.format": "renee", "encoder.precision": "mixed"},
    "fp32": {"head.format": "fp32", "encoder.precision": "fp32"},
    "FP8 head and bf16 encoder": {},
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


def new_head(stored_as: str) -> Head:
    config = HeadConfig(format=stored_as, start="xavier")
    return head_class(config)(config, LABELS, WIDTH, chunk_labels=fastest_chunk(WIDTH, BATCH, "cpu"))


def random_batch() -> tuple[torch.Tensor, Pairs]:
    return 0.2 * torch.randn(BATCH, WIDTH), Pairs(np.arange(BATCH), np.arange(BATCH) * 3001)


def measure_head(stored_as: str) -> int:
    """Return the peak growth beyond the libraries. The whole jobs count Numba too."""
    if importlib.util.find_spec("numba"):
        from heliostat_algorithms.elmo.cpu_kernels import widen_fp8

        widen_fp8(torch.zeros(1, dtype=torch.float8_e4m3fn), torch.zeros(1))
    before = start_counting()
    head, (features, positives) = new_head(stored_as), random_batch()
    for step in 1, 2:
        head.step(features, positives, 1e-4, step)
    head.rank(features, 5)
    with tempfile.TemporaryDirectory() as folder:
        head.save(Path(folder))
        head.load(Path(folder))
    return resident("VmHWM") - before


class LoneTrial:
    """What a worker's job sees, without the driver that would share its process under --debug."""

    seed, rank, world_size, device = 0, 0, 1, "cpu"

    def __init__(self, folder: Path) -> None:
        self.artifacts, self.cache = folder, str(folder)

    def checkpoint(self, step: int) -> nullcontext[Path]:
        return nullcontext(self.artifacts / "checkpoint")

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_, **__: None


def random_rows(folder: Path, labels: int, *, as_texts: bool) -> dict[str, Any]:
    generator = np.random.default_rng(0)
    (folder / "x.txt").write_text("".join(f"The title of book number {row} in a catalogue\n" for row in range(512)))
    np.save(folder / "x.npy", 0.2 * generator.standard_normal((512, WIDTH), np.float32))
    rows = (" ".join(f"{label}:1" for label in generator.integers(labels, size=5)) for _ in range(512))
    (folder / "y.txt").write_text("\n".join([f"512 {labels}", *rows]))
    files = {"data": str(folder / ("x.txt" if as_texts else "x.npy")), "labels": str(folder / "y.txt")}
    return files | {"steps": 3, "batch_size": BATCH, "lr": 1e-4, "select.test_share": 0, "head.bias": False}


def measure_job(values: dict[str, Any]) -> tuple[int, int, int]:
    """The imports' bytes, the job's peak growth beyond them, and the prediction of that growth."""
    from heliostat_jobs import elmo

    from heliostat import hub
    from heliostat.spec.config import build_config
    from heliostat.trial.running.group import join_group
    from heliostat_algorithms.elmo.tagger import Tagger

    modules = ["heliostat.data", "heliostat_algorithms.elmo.training", "heliostat_algorithms.elmo.results"]
    if has_texts := any(name.startswith("encoder.") for name in values):
        modules += ["heliostat_algorithms.elmo.encoder", "transformers.models.bert.modeling_bert", "deepspeed"]
    for module in modules:
        importlib.import_module(module)
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1")
    join_group(0, 1, None)
    with tempfile.TemporaryDirectory() as scratch:
        folder, model = Path(scratch), elmo.Config().model
        inputs = random_rows(folder, values["labels"], as_texts=has_texts) if "labels" in values else {}
        if has_texts:
            inputs["model"] = str(hub.download(model, hub.pin_commit(model)))
        config, before = build_config(elmo.Config, values | inputs), start_counting()
        elmo.train(config, LoneTrial(folder))
        if not has_texts:
            (tags,) = Tagger.load(folder / "model").predict(np.load(folder / "x.npy")[:1])
            assert len(tags) == 5
        return before, resident("VmHWM") - before, int(elmo.estimate(config, 1)["peak GiB"] * GIB)


def whole() -> dict[str, bool]:
    common = {"labels": LABELS, "encoder.frozen_share": 0.0}
    return jobs({name: common | values for name, values in WHOLE.items()})


def speed() -> dict[str, bool]:
    # On one thread, CPU time is the time that an idle machine would take.
    now = time.process_time if torch.get_num_threads() == 1 else time.perf_counter
    turns, batch = {name: new_head(name) for name in ("fp32", "bf16", "fp8")}, random_batch()
    seconds: dict[str, list[float]] = {name: [] for name in turns}
    for step in range(1, 7):
        for name, head in turns.items():
            start = now()
            head.step(*batch, 1e-4, step)
            seconds[name].append(now() - start)
    # The first step compiles the kernels.
    slowdowns = {name: np.divide(times, seconds["fp32"])[1:] for name, times in seconds.items()}
    print("| Head | Seconds a step | Times fp32's | Least and most |\n| --- | --- | --- | --- |")
    for name, ratios in slowdowns.items():
        span = f"{ratios.min():.2f} to {ratios.max():.2f}"
        print(f"| {name} | {np.median(seconds[name][1:]):.2f} | {np.median(ratios):.2f} | {span} |")
    return {"An FP8 step takes at most 1.3 times an fp32 step": bool(np.median(slowdowns["fp8"]) <= 1.3)}


def heads() -> dict[str, bool]:
    growth = {}
    print("| Head | Peak growth, MiB | Times below Renee-style |\n| --- | --- | --- |")
    for name in "renee", "fp32", "bf16", "fp8":
        growth[name] = in_fresh_process(measure_head, name)
        print(f"| {name} | {growth[name] / MIB:,.0f} | {growth['renee'] / growth[name]:.1f} |")
    over_weights = growth["fp8"] / (LABELS * WIDTH)
    return {
        f"FP8 grows by {over_weights:.2f} times its weights, at most 1.5": over_weights <= 1.5,
        "FP8 is at least 6 times below Renee-style": growth["renee"] >= 6 * growth["fp8"],
        "bf16 is at least 3.5 times below Renee-style": growth["renee"] >= 3.5 * growth["bf16"],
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
    parts = {part.__name__: part for part in (whole, speed, heads, jobs, scale)}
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
