"""Logs through Ray Data, checked block by block and grouped by task once."""

from typing import TYPE_CHECKING

import pyarrow as pa
from pyarrow import dataset as arrow_dataset

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.ray_data import in_order, spread
from heliostat_algorithms.comrl.logs import COLUMNS, Logs
from heliostat_base.tables import refuse_pickled_columns

if TYPE_CHECKING:
    import ray.data

_READING_TASKS = 4


def read_dataset(dataset: "ray.data.Dataset", place: str = "data") -> Logs:
    return Logs.of_tables(in_order(dataset), place)


def read_parquet(path: str | list[str]) -> Logs:
    """A task for each file. Ray's own reader first samples the files on CPUs, and waits if Tune's trials hold them."""
    with refusing(f"{path} is not Parquet that can be read", OSError, pa.ArrowException):
        files = list(arrow_dataset.dataset(path, format="parquet").get_fragments())

    def read(number: int) -> pa.Table:
        schema = files[number].physical_schema
        refuse_pickled_columns(schema, files[number].path)
        return files[number].to_table(columns=[name for name in (*COLUMNS, "task_id") if name in schema.names])

    return Logs.of_tables(spread(read, len(files), _READING_TASKS), str(path))
