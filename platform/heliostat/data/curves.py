"""Read the training curves of one or more runs from a table."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from heliostat.data.sources import Source
from heliostat.data.tables import read_table
from heliostat_base.errors import UsageError
from heliostat_base.tables import first_column

_CONFIG_NAMES = ("config", "configuration", "run", "run id", "name")


def read_curves(
    source: Source, columns: Mapping[str, Sequence[str]], *, optional: Collection[str] = ()
) -> dict[tuple[str, str], dict[str, np.ndarray]]:
    """Return each run's columns as floats, by its (config, seed); either is "" where the table has no such column.

    `columns` gives each wanted column's possible names. `train loss` also finds `Train/Loss` and `train_loss`.
    """
    names = read_table(source).column_names
    found = {key: first_column(candidates, names, _letters) for key, candidates in columns.items()}
    for key, name in found.items():
        if name is None and key not in optional:
            wanted = " or ".join(map(repr, columns[key]))
            raise UsageError(f"{source} has no column {wanted}. It has {', '.join(names)}.")
    config = first_column(_CONFIG_NAMES, names, _letters)
    seed = first_column(["seed"], names, _letters)
    types = {name: str for name in (config, seed) if name} | {name: float for name in found.values() if name}
    table = read_table(source, types)
    rows = defaultdict(list)
    for row, run in enumerate(zip(_labels(table, config), _labels(table, seed), strict=True)):
        rows[run].append(row)
    values = {key: table[name].to_numpy() for key, name in found.items() if name}
    return {run: {key: column[chosen] for key, column in values.items()} for run, chosen in rows.items()}


def _labels(table: pa.Table, name: str | None) -> list[str]:
    if name is None:
        return [""] * len(table)
    return table[name].cast("string").fill_null("").to_pylist()


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
