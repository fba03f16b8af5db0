"""A netlist on a die, in its file's units, and the measures of its placement."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

# Each maps an offset from the centre, as drawn, to that of the placed object.
ORIENTATIONS = {
    "N": ((1, 0), (0, 1)),
    "W": ((0, -1), (1, 0)),
    "S": ((-1, 0), (0, -1)),
    "E": ((0, 1), (-1, 0)),
    "FN": ((-1, 0), (0, 1)),
    "FW": ((0, 1), (1, 0)),
    "FS": ((1, 0), (0, -1)),
    "FE": ((0, -1), (-1, 0)),
}
MATRICES = np.array(list(ORIENTATIONS.values()))
_QUARTER_TURN, _UPSIDE_DOWN = list(ORIENTATIONS).index("W"), list(ORIENTATIONS).index("FS")
_AFTER = np.array([[MATRICES.tolist().index((change @ each).tolist()) for each in MATRICES] for change in MATRICES])
Pin = tuple[int, float, float]  # its object, and its offset from that one's centre


@dataclass(frozen=True)
class Circuit:
    """Objects and nets. Sizes and offsets are those of the present orientation. A net's first pin is its driver."""

    names: list[str]
    sizes: np.ndarray  # [objects, 2]
    corners: np.ndarray  # lower left; NaN where the file gives none
    fixed: np.ndarray
    solid: np.ndarray  # false for pads and others that may be overlapped
    macros: np.ndarray
    orientations: np.ndarray  # places in ORIENTATIONS
    pin_objects: np.ndarray
    pin_offsets: np.ndarray
    net_starts: np.ndarray  # [nets + 1], into the pins
    die: np.ndarray  # [[left, bottom], [right, top]]
    grid: np.ndarray  # corners lie on multiples of these, from the die's corner
    may_rotate: bool = False
    upside_down_rows: np.ndarray | None = None  # for each grid step upwards, if cells must face as their row does

    @property
    def centres(self) -> np.ndarray:
        return self.corners + self.sizes / 2

    @property
    def movable(self) -> np.ndarray:
        return ~self.fixed

    @property
    def turnable(self) -> np.ndarray:
        return self.movable if self.upside_down_rows is None else self.movable & self.macros

    @property
    def bodies(self) -> np.ndarray:
        """Whether each object takes up room on the die."""
        return self.movable | self.obstacles

    @property
    def obstacles(self) -> np.ndarray:
        within = np.minimum(self.corners + self.sizes, self.die[1]) - np.maximum(self.corners, self.die[0])
        return self.fixed & self.solid & (within > 0).all(1)

    @property
    def pin_nets(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.net_starts) - 1), np.diff(self.net_starts))

    def at_centres(self, centres: np.ndarray) -> Self:
        return replace(self, corners=np.where(self.fixed[:, None], self.corners, centres - self.sizes / 2))

    def oriented(self, orientations: np.ndarray) -> Self:
        """Give these orientations to objects that lie as drawn. Corners stay."""
        matrices = MATRICES[orientations]
        sizes, offsets = np.einsum("nij,nj->ni", np.abs(matrices), self.sizes), self.pin_offsets
        offsets = np.einsum("nij,nj->ni", matrices[self.pin_objects], offsets)
        return replace(self, sizes=sizes, pin_offsets=offsets, orientations=orientations)

    def turned(self, chosen: np.ndarray) -> Self:
        """Turn the chosen objects by a quarter, anticlockwise. Corners stay."""
        return self._changed(np.where(chosen, _QUARTER_TURN, 0))

    def facing(self, orientations: np.ndarray) -> Self:
        """Turn the objects from their present orientations to these. Corners stay."""
        return self._changed((_AFTER[:, self.orientations] == orientations).argmax(0))

    def facing_rows(self) -> Self:
        """Mirror each cell whose power rails would not meet those of its row."""
        if self.upside_down_rows is None:
            return self
        is_cell = self.movable & ~self.macros
        rows = np.where(is_cell, (self.corners[:, 1] - self.die[0, 1]) / self.grid[1], 0).round().astype(int)
        is_wrong = (MATRICES[self.orientations, 1, 1] < 0) != self.upside_down_rows.take(rows, mode="clip")
        return self._changed(np.where(is_cell & is_wrong, _UPSIDE_DOWN, 0))

    def _changed(self, changes: np.ndarray) -> Self:
        return replace(self.oriented(changes), orientations=_AFTER[changes, self.orientations])

    def hpwl(self) -> float:
        if len(self.net_starts) < 2:
            return 0.0
        pins, starts = self.centres[self.pin_objects] + self.pin_offsets, self.net_starts[:-1]
        return float((np.maximum.reduceat(pins, starts) - np.minimum.reduceat(pins, starts)).sum())

    def legality(self) -> float:
        """The share of the movable objects' area that is in the die and free of each other and of obstacles."""
        boxes = np.stack([self.corners, self.corners + self.sizes], 1).clip(*self.die)
        obstacles = self.obstacles
        covered = union_area(boxes[self.movable | obstacles]) - union_area(boxes[obstacles])
        return covered / self.sizes[self.movable].prod(1).sum()

    def fault(self) -> str | None:
        """Why the placement is not legal, or None if it is. The slack is that of adding two floats."""
        slack, low, high = 1e-12 * np.abs(self.die).max(), self.corners, self.corners + self.sizes
        inside = ((low >= self.die[0] - slack) & (high <= self.die[1] + slack)).all(1)
        outside = np.flatnonzero(self.movable & ~inside)
        if outside.size:
            return f"{self.names[outside[0]]} is outside the die"
        others = np.flatnonzero(self.bodies)
        for each in np.flatnonzero(self.movable):
            shared = np.minimum(high[each], high[others]) - np.maximum(low[each], low[others])
            hit = others[(shared > slack).all(1) & (others != each)]
            if hit.size:
                return f"{self.names[each]} overlaps {self.names[hit[0]]}"
        return None


def union_area(boxes: np.ndarray) -> float:
    """The area under boxes [n, low and high, 2], summed over the strips between neighbouring x edges."""
    boxes = boxes[boxes[:, 0, 1].argsort()]
    edges, area = np.unique(boxes[..., 0]), 0.0
    for first in range(0, len(edges) - 1, 256):
        strip = edges[first : first + 257]
        spans = (boxes[:, 0, 0] <= strip[:-1, None]) & (boxes[:, 1, 0] >= strip[1:, None])
        reach = np.maximum.accumulate(np.where(spans, boxes[:, 1, 1], -np.inf), 1)
        before = np.column_stack([np.full(len(reach), -np.inf), reach[:, :-1]])
        area += np.diff(strip) @ (spans * (boxes[:, 1, 1] - np.maximum(before, boxes[:, 0, 1])).clip(0)).sum(1)
    return float(area)


def net_arrays(nets: Sequence[Sequence[Pin]]) -> dict[str, np.ndarray]:
    pins = np.array([pin for net in nets for pin in net], float).reshape(-1, 3)
    starts = np.cumsum([0, *(len(net) for net in nets if net)])
    return {"pin_objects": pins[:, 0].astype(int), "pin_offsets": pins[:, 1:], "net_starts": starts}


def fine_grid(sizes: np.ndarray, die: np.ndarray) -> np.ndarray:
    """The grid's step: 1 where the sizes are whole, and else a power of two, whose multiples are exact."""
    is_whole = (sizes % 1 == 0).all()
    return np.full(2, 1.0 if is_whole else 2.0 ** np.floor(np.log2(np.ptp(die, axis=0).min()) - 16))
