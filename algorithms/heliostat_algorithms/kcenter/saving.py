"""The picked rows, and every row's centre, as Parquet."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from pydantic import Field, ValidationError

from heliostat_algorithms.common.saving import ModelCard
from heliostat_algorithms.kcenter.config import Metric
from heliostat_algorithms.kcenter.neighbours import Nearest
from heliostat_algorithms.kcenter.points import Block, Points
from heliostat_base.errors import UsageError


class Card(ModelCard):
    """Kept in the metadata of selection.parquet, and not in a file of its own."""

    KIND = "a selection.parquet that kcenter wrote"
    metric: Metric
    columns: list[str] = Field([])


@dataclass(frozen=True)
class Centres:
    card: Card
    block: Block

    def save(self, path: Path, members: np.ndarray) -> None:
        points = self.block.points
        vectors = pa.FixedSizeListArray.from_arrays(points.ravel(), points.shape[1])
        columns = {"id": self.block.names, "row": self.block.rows, "members": members, "point": vectors}
        parquet.write_table(pa.table(columns, metadata={"kcenter": self.card.model_dump_json()}), path)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            card = Card.model_validate_json((parquet.read_schema(path).metadata or {})[b"kcenter"])
            table = parquet.read_table(path, columns=["id", "row", "point"], arrow_extensions_enabled=False)
        except (OSError, KeyError, ValidationError, pa.ArrowException):
            raise UsageError(f"{path} is not {Card.KIND}.") from None
        block = Block.of(np.stack(table["point"].to_numpy()), table["id"].to_numpy())
        return cls(card, replace(block, rows=table["row"].to_numpy()))

    def assign(self, points: Points, path: Path, device: str = "cpu") -> tuple[float, np.ndarray]:
        """Write each row's centre and distance, a block at a time. Returns the radius, and each centre's members."""
        if (width := len(points.extent.lowest)) != self.block.points.shape[1]:
            raise UsageError(f"The centres have {self.block.points.shape[1]} numbers each, and the rows have {width}.")
        nearest = Nearest(self.block.points, device)
        names = pa.array(self.block.names)
        radius, members, writer = 0.0, np.zeros(len(self.block), np.int64), None
        for offset, (ids, chosen, distances) in points.scan(lambda block: (block.ids, *nearest(block.points))):
            own = offset + np.arange(len(chosen)) if ids is None else ids
            table = pa.table({"id": own, "centre": names.take(chosen), "distance": distances})
            writer = writer or parquet.ParquetWriter(path, table.schema)
            writer.write_table(table)
            radius = max(radius, float(distances.max(initial=0)))
            members += np.bincount(chosen, minlength=len(members))
        if writer:
            writer.close()
        return radius, members


def find_rows(points: Points, names: list[object]) -> Block:
    """The rows with these ids, in this order. Without an id column, an id is a position from 0."""
    given = np.array(names)

    def possible(block: Block) -> Block:
        """Keep the rows that may be wanted. Without ids that is all, since a block does not know its offset."""
        return block if block.ids is None else block[np.isin(*_comparable(block.ids, given))]

    blocks = (block.moved(offset) for offset, block in points.scan(possible))
    found = Block.join([block[np.isin(*_comparable(block.names, given))] for block in blocks])
    present, asked = _comparable(found.names, given)
    wanted = list(dict.fromkeys(asked.tolist()))
    places: dict[object, int] = {}
    for place, name in enumerate(present.tolist()):
        if places.setdefault(name, place) != place:
            raise UsageError(f"keep: several rows have the id {str(name)!r}.")
    if missing := [name for name in wanted if name not in places]:
        raise UsageError(f"keep: no row has the id {str(missing[0])!r} ({len(missing):,} are missing).")
    return found[np.array([places[name] for name in wanted])]


def _comparable(ids: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Make ids comparable: numbers by value, since pandas may save 5 as 5.0, and anything else as text."""
    if np.issubdtype(ids.dtype, np.number) and np.issubdtype(others.dtype, np.number):
        return ids, others
    return ids.astype(str, copy=False), others.astype(str, copy=False)
