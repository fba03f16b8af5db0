#!/usr/bin/env python3
"""`read_table` beside pyarrow's own reader, on clean CSV files of 100 MB.

Exits with 1 unless each file gives the same table in at most twice pyarrow's time.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from heliostat.data import read_table

MAX_RATIO = 2
ENGLISH = ["the", "model", "learns", "slowly,", "then", "all", "at", "once"]
FOREIGN = ["the", "modèle", "lernt", "mühsam,", "después", "всё", "学习", "once"]


def numbers(rng: np.random.Generator, rows: int) -> pa.Table:
    features = {f"x{index}": rng.normal(size=rows).round(6) for index in range(16)}
    return pa.table({**features, "label": rng.integers(10, size=rows)})


def mixed(rng: np.random.Generator, rows: int, words: list[str]) -> pa.Table:
    text = pc.binary_join_element_wise(*(pc.take(words, rng.integers(len(words), size=rows)) for _ in range(6)), " ")
    columns = {"id": np.arange(rows), "score": rng.normal(size=rows), "count": rng.integers(1000, size=rows)}
    return pa.table({**columns, "ok": rng.random(rows) < 0.5, "text": text})


TABLES: dict[str, Callable[[np.random.Generator, int], pa.Table]] = {
    "Numbers": numbers,
    "Numbers and quoted text": partial(mixed, words=ENGLISH),
    "Numbers and text beyond ASCII": partial(mixed, words=FOREIGN),
}


def write(make: Callable[[np.random.Generator, int], pa.Table], path: Path, megabytes: float) -> None:
    csv.write_csv(make(np.random.default_rng(0), 100_000), path)
    rows = round(100_000 * megabytes * 1e6 / path.stat().st_size)
    csv.write_csv(make(np.random.default_rng(0), rows), path)


def seconds(read: Callable[[Path], pa.Table], path: Path) -> float:
    began = time.perf_counter()
    read(path)
    return time.perf_counter() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=100, help="the size of each file")
    parser.add_argument("--repeats", type=int, default=7, help="pairs of reads, whose median ratio counts")
    arguments = parser.parse_args()
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        for name, make in TABLES.items():
            write(make, path := Path(scratch, "table.csv"), arguments.megabytes)
            same = read_table(path).equals(csv.read_csv(path))
            pairs = [(seconds(read_table, path), seconds(csv.read_csv, path)) for _ in range(arguments.repeats)]
            ratios = [ours / theirs for ours, theirs in pairs]
            ratio, baseline = statistics.median(ratios), statistics.median(theirs for _, theirs in pairs)
            print(
                f"{name}, {path.stat().st_size / 1e6:.0f} MB: {ratio:.2f} times ({min(ratios):.2f} to "
                f"{max(ratios):.2f}) pyarrow's {baseline:.2f} s on {pa.cpu_count()} threads, same table: {same}"
            )
            met &= same and ratio <= MAX_RATIO
    print(f"Target {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
