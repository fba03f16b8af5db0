"""From a user's table or array to points whose Euclidean distances are the ones wanted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.kcenter.config import GeneratedConfig, Metric
from heliostat_algorithms.kcenter.points import BadRow, Block, Local, Points
from heliostat_base.errors import UsageError
from heliostat_base.tables import find_column, first_column

EARTH_RADIUS_KM = 6371.0
BLOCK_NUMBERS = 2**21
_LARGEST = 1e150  # beyond it, squares overflow
_ID_NAMES, _LATITUDES, _LONGITUDES = ("id", "index"), ("latitude", "lat"), ("longitude", "lon", "lng", "long")


def embed(values: np.ndarray, ids: np.ndarray | None, metric: Metric) -> Block:
    """Turn rows into points: cosine ones on the unit sphere, degrees on the Earth's, with chords in km."""

    def refuse(bad: np.ndarray | np.bool, problem: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            raise BadRow(row, None if ids is None else ids[row], problem)

    points = np.asarray(values, np.float64)
    refuse(~(np.abs(points) < _LARGEST).all(axis=1), "has a number that is missing, infinite or above 1e150")
    if metric == "cosine":
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        refuse(lengths[:, 0] == 0, "is all zeros, so it has no direction")
        points = points / lengths
    elif metric == "geo":
        if points.shape[1] != 2:
            raise UsageError(f"metric=geo needs latitude and longitude, and a row has {points.shape[1]} numbers.")
        refuse((np.abs(points) > [90, 360]).any(axis=1), "is not a latitude and then a longitude, in degrees")
        up, around = np.radians(points).T
        directions = np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)
        points = EARTH_RADIUS_KM * np.column_stack(directions)
    return Block.of(points, ids)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _is_list(kind: pa.DataType) -> bool:
    lists = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return lists and _is_number(kind.value_type)


@dataclass(frozen=True)
class Layout:
    """Which columns of a table make a point, and which one names it."""

    vectors: list[str]
    id: str | None
    metric: Metric

    @classmethod
    def find(
        cls,
        schema: pa.Schema,
        columns: Sequence[str] = (),
        ignore: Sequence[str] = (),
        id_column: str | None = None,
        metric: Metric | None = None,
    ) -> Self:
        """Choose the columns: `columns`, or the one of lists, or a latitude and longitude, or all the numbers."""
        named = partial(find_column, names=schema.names, place="The data")
        usual = partial(first_column, names=schema.names)
        id_name = named(id_column) if id_column else usual(_ID_NAMES)
        vectors = list(map(named, columns))
        if not vectors:
            left_out = {id_name, *map(named, ignore), *(usual([name]) for name in _ID_NAMES)}
            fields = [field for field in schema if field.name not in left_out]
            lists = [field.name for field in fields if _is_list(field.type)]
            if len(lists) > 1:
                raise UsageError(f"{', '.join(lists)} all hold lists of numbers. Pick with columns=[NAME].")
            vectors = lists or [field.name for field in fields if _is_number(field.type)]
        place = [name for name in (usual(_LATITUDES), usual(_LONGITUDES)) if name in vectors]
        if len(place) == 2 and metric in (None, "geo"):
            if len(vectors) > 2 and not metric:
                raise UsageError("The data has places and other numbers. Pass metric=geo, or metric=euclidean for all.")
            return cls([str(name) for name in place], id_name, "geo")
        kinds = {name: schema.field(name).type for name in vectors}
        if not vectors or (odd := [name for name, kind in kinds.items() if not (_is_number(kind) or _is_list(kind))]):
            raise UsageError(f"The column {odd[0]!r} holds no numbers." if vectors else "No column holds numbers.")
        return cls(vectors, id_name, metric or "euclidean")

    def to_block(self, table: pa.Table) -> Block:
        ids = table[self.id].to_numpy() if self.id else None
        if self.id and table[self.id].null_count:
            raise BadRow(pc.index(table[self.id].is_null(), True).as_py(), None, "has no id")
        return embed(np.hstack([_numbers(table[name], ids) for name in self.vectors]), ids, self.metric)

    def in_memory(self, table: pa.Table) -> Points:
        if not len(table):
            raise UsageError("The data has no rows.")
        first = Local([(0, partial(self.to_block, table.slice(0, 1)))]).collect()
        size = max(1, BLOCK_NUMBERS // first.points.shape[1])
        makers = ((start, partial(self.to_block, table.slice(start, size))) for start in range(0, len(table), size))
        return Local(makers).kept()


def _numbers(cells: pa.ChunkedArray, ids: np.ndarray | None) -> np.ndarray:
    values, width = cells, 1
    if _is_list(cells.type):
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        values = pc.list_flatten(cells)
        width = int(lengths[0])
        odd = (lengths != width) | (lengths == 0)
        if odd.any():
            row = int(odd.argmax())
            problem = f"has {lengths[row]} numbers, after a row of {width}" if row else "has no numbers"
            raise BadRow(row, None if ids is None else ids[row], problem)
    return values.cast(pa.float64(), safe=False).to_numpy().reshape(len(cells), width)


@dataclass(frozen=True)
class ArrayFile:
    """A .npy file, memory-mapped. Nothing is unpickled."""

    path: Path
    metric: Metric

    def open(self) -> np.ndarray:
        with refusing(f"{self.path} is not a whole, local .npy file of numbers", OSError, ValueError, EOFError):
            array = np.load(self.path, mmap_mode="r", allow_pickle=False)
        if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.size:
            raise UsageError(f"{self.path} must hold rows of numbers, not {array.dtype} of shape {array.shape}.")
        return array

    def starts(self) -> range:
        rows, width = self.open().shape
        return range(0, rows, max(1, BLOCK_NUMBERS // width))

    def block(self, number: int) -> Block:
        size = self.starts().step
        return embed(self.open()[number * size : (number + 1) * size], None, self.metric)

    def in_memory(self) -> Points:
        makers = ((start, partial(self.block, number)) for number, start in enumerate(self.starts()))
        return Local(makers).kept()


def of_array(values: np.ndarray, metric: Metric = "euclidean", block_rows: int | None = None) -> Points:
    size = block_rows or max(1, BLOCK_NUMBERS // values.shape[1])
    makers = ((at, partial(embed, values[at : at + size], None, metric)) for at in range(0, len(values), size))
    return Local(makers).kept()


def generate(config: GeneratedConfig) -> np.ndarray:
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(config.rows, config.dimensions))
    if config.shape == "sphere":
        return noise / np.linalg.norm(noise, axis=1, keepdims=True)
    shares = np.arange(1, config.clusters + 1) ** -1.5
    members = rng.choice(config.clusters, config.rows, p=shares / shares.sum())
    members[: config.clusters] = np.arange(config.clusters)[: config.rows]  # none is empty
    return rng.normal(0, 10, (config.clusters, config.dimensions))[rng.permutation(members)] + 0.1 * noise
