"""Obstacles and a DEF's rows of sites, in the form that the legaliser needs: on a grid, with no two overlapping."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from heliostat_algorithms.chip_placement.circuit import MATRICES, Circuit
from heliostat_base.errors import UsageError


def with_separate_obstacles(circuit: Circuit, chosen: np.ndarray, forbidden: np.ndarray | None = None) -> Circuit:
    """Replace the `chosen` obstacles that overlap, and the `forbidden` boxes, by blockages that tile the same area.

    Boxes are [n, low and high, 2]. A replaced object keeps its place and its pins, and is no longer solid.
    """
    numbers, origin, grid = np.flatnonzero(circuit.obstacles & chosen), circuit.die[0], circuit.grid
    extra = np.empty((0, 2, 2)) if forbidden is None else forbidden
    boxes = np.concatenate([np.stack([circuit.corners, circuit.corners + circuit.sizes], 1)[numbers], extra])
    steps = (boxes.clip(*circuit.die) - origin) / grid
    low, high = np.floor(steps[:, 0]), np.ceil(steps[:, 1])
    is_merged = np.arange(len(boxes)) >= len(numbers)
    for each in range(len(boxes)):
        is_merged[each] |= ((low < high[each]) & (high > low[each])).all(1).sum() > 1
    tiles = origin + tiling(np.stack([low, high], 1)[is_merged]) * grid
    solid = circuit.solid.copy()
    count = len(tiles)
    solid[numbers[is_merged[: len(numbers)]]] = False
    return replace(
        circuit,
        names=[*circuit.names, *["a blockage"] * count],
        sizes=np.concatenate([circuit.sizes, tiles[:, 1] - tiles[:, 0]]),
        corners=np.concatenate([circuit.corners, tiles[:, 0]]),
        fixed=np.append(circuit.fixed, np.ones(count, bool)),
        solid=np.append(solid, np.ones(count, bool)),
        macros=np.append(circuit.macros, np.ones(count, bool)),
        orientations=np.append(circuit.orientations, np.zeros(count, int)),
    )


def tiling(boxes: np.ndarray, outside_in: np.ndarray | None = None) -> np.ndarray:
    """Disjoint boxes that cover the union of `boxes`, or else the rest of the box `outside_in`."""
    if outside_in is not None:
        boxes = boxes.clip(*outside_in)
    edges = boxes if outside_in is None else np.concatenate([boxes, outside_in[None]])
    xs, ys = np.unique(edges[..., 0]), np.unique(edges[..., 1])
    tiles: list[np.ndarray] = []
    below: dict[tuple[float, float], np.ndarray] = {}
    for bottom, top in pairwise(ys):
        is_covered = np.zeros(len(xs) - 1, bool)
        for start, end in xs.searchsorted(boxes[(boxes[:, 0, 1] <= bottom) & (boxes[:, 1, 1] >= top), :, 0]):
            is_covered[start:end] = True
        is_wanted = is_covered if outside_in is None else ~is_covered
        strip = {}
        for left, right in xs[np.diff(is_wanted, prepend=False, append=False)].reshape(-1, 2):
            if (left, right) not in below:
                tiles.append(np.array([[left, bottom], [right, top]]))
            strip[left, right] = below.get((left, right), tiles[-1])
            strip[left, right][1, 1] = top  # a tile grows upwards while its sides stay the same
        below = strip
    return np.reshape(tiles, (-1, 2, 2))


class Row(NamedTuple):
    box: np.ndarray  # [[left, bottom], [right, top]]
    pitch: tuple[float, float]  # from one site to the next, and the height of a site
    orientation: int


def on_sites(circuit: Circuit, rows: Sequence[Row]) -> Circuit:
    """Put the circuit on the grid of the commonest kind of row, and block what no row on that grid covers."""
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
