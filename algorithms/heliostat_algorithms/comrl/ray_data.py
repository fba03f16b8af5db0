"""Logs from a Ray Data set, checked block by block and grouped by task once."""

import ray

from heliostat_algorithms.common.ray_data import in_order
from heliostat_algorithms.comrl.logs import Logs


def read_dataset(dataset: "ray.data.Dataset", place: str = "data") -> Logs:
    return Logs.of_tables(in_order(dataset), place)


def read_parquet(path: str | list[str]) -> Logs:
    return read_dataset(ray.data.read_parquet(path, num_cpus=0), str(path))
