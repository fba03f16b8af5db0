"""Read the training curves of one or more runs from a table."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from heliostat.data.sources import Source
from heliostat.data.tables import read_table
from heliostat_base.errors import UsageError

_CONFIG_NAMES = ("config", "configuration", "run", "run id", "name")


def read_curves(
    source: Source, columns: Mapping[str, Sequence[str]], *, optional: Collection[str] = ()
) -> dict[tuple[str, str], dict[str, np.ndarray]]:
    """Return each run's columns as floats, by its (config, seed); either is "" where the table has no such column.

    `columns` gives each wanted column's possible names. `train loss` also finds `Train/Loss` and `train_loss`.
    """
    names = read_table(source).column_names
    found = {key: _first_of(candidates, names) for key, candidates in columns.items()}
    for key, name in found.items():
        if name is None and key not in optional:
            wanted = " or ".join(map(repr, columns[key]))
            raise UsageError(f"{source} has no column {wanted}. It has {', '.join(names)}.")
    config = _first_of(_CONFIG_NAMES, names)
    seed = _first_of(["seed"], names)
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


def _first_of(candidates: Sequence[str], names: Sequence[str]) -> str | None:
    """Return the name that matches the earliest candidate, exactly or apart from case and punctuation."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]+", "", name.casefold())

    by_letters = {letters(name): name for name in reversed(names)} | {name: name for name in names}
    for candidate in candidates:
        if name := by_letters.get(candidate) or by_letters.get(letters(candidate)):
            return name
    return None
