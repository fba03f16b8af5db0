"""Training curves of one or more runs, from a table."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from heliostat.data.sources import Source
from heliostat.data.tables import read_table
from heliostat_base.errors import UsageError

_CONFIG_NAMES, _SEED_NAMES = ("config", "configuration", "run", "run id", "name"), ("seed",)


def read_curves(
    source: Source, columns: Mapping[str, Sequence[str]], *, optional: Collection[str] = ()
) -> dict[tuple[str, str], dict[str, np.ndarray]]:
    """Each run's columns as floats, by its (config, seed); either is "" where the table has no such column.

    `columns` gives each wanted column's possible names. `train loss` also finds `Train/Loss` and `train_loss`.
    """
    names = read_table(source).column_names
    found = {key: _first_of(candidates, names) for key, candidates in columns.items()}
    for key in (key for key, name in found.items() if name is None and key not in optional):
        raise UsageError(f"{source} has no column {' or '.join(map(repr, columns[key]))}. It has {', '.join(names)}.")
    labels = [_first_of(candidates, names) for candidates in (_CONFIG_NAMES, _SEED_NAMES)]
    types = {name: str for name in labels if name} | {name: float for name in found.values() if name}
    table = read_table(source, types)
    configs, seeds = (
        table[name].cast("string").fill_null("").to_pylist() if name else [""] * len(table) for name in labels
    )
    rows = defaultdict(list)
    for row, run in enumerate(zip(configs, seeds, strict=True)):
        rows[run].append(row)
    values = {key: table[name].to_numpy() for key, name in found.items() if name}
    return {run: {key: column[chosen] for key, column in values.items()} for run, chosen in rows.items()}


def _first_of(candidates: Sequence[str], names: Sequence[str]) -> str | None:
    def letters(name: str) -> str:
        return re.sub(r"[\W_]+", "", name.casefold())

    by_letters = {letters(name): name for name in reversed(names)} | {name: name for name in names}
    return next(filter(None, (by_letters.get(each) or by_letters.get(letters(each)) for each in candidates)), None)
