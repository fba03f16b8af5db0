"""Obstacles in the form that the legaliser needs: on the grid, no two may overlap."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from heliostat_algorithms.chip_placement.circuit import Circuit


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
    solid, count = circuit.solid.copy(), len(tiles)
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
