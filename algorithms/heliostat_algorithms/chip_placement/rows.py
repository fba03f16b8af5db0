"""A DEF's rows of sites, as the grid of a circuit whose standard cells are placed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from heliostat_algorithms.chip_placement.circuit import MATRICES, Circuit
from heliostat_algorithms.chip_placement.obstacles import tiling, with_separate_obstacles
from heliostat_base.errors import UsageError


class Row(NamedTuple):
    box: np.ndarray  # [[left, bottom], [right, top]]
    pitch: tuple[float, float]  # from one site to the next, and the height of a site
    orientation: int


def on_sites(circuit: Circuit, rows: Sequence[Row]) -> Circuit:
    """The grid is that of the commonest kind of row. What no row on that grid covers is blocked."""
    rows = [row for row in rows if MATRICES[row.orientation, 0, 0] and min(row.pitch) > 0]
    if not rows:
        raise UsageError("No row is horizontal, so the cells have no sites. Place the macros with layout.cells=drop.")
    kinds = [(*row.pitch, *(row.box[0] % row.pitch)) for row in rows]
    ((usual, _),) = Counter(kinds).most_common(1)
    rows = [row for row, kind in zip(rows, kinds, strict=True) if kind == usual]
    grid, offset = np.reshape(usual, (2, 2))

    steps = (circuit.die - offset) / grid
    die = offset + np.array([np.ceil(steps[0]), np.floor(steps[1])]) * grid
    if not (die[1] > die[0]).all():
        raise UsageError("layout.die holds no whole site of a row.")
    upside_down = np.zeros(round((die[1, 1] - die[0, 1]) / grid[1]), bool)
    for row in rows:
        first, last = ((row.box[:, 1] - die[0, 1]) / grid[1]).round().clip(0).astype(int)
        upside_down[first:last] = MATRICES[row.orientation, 1, 1] < 0

    is_sideways = circuit.movable & ~circuit.macros & (MATRICES[circuit.orientations, 0, 0] == 0)
    circuit = replace(circuit.turned(is_sideways), die=die, grid=grid, upside_down_rows=upside_down)
    gaps = tiling(np.array([row.box for row in rows]), outside_in=die)
    return with_separate_obstacles(circuit, circuit.fixed, gaps)
