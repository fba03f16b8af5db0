"""The hashing coreset: the first row in each cell of a randomly shifted grid. Side w gives a w√d-cover."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from heliostat_algorithms.kcenter.kernels import first_in_cells
from heliostat_algorithms.kcenter.points import Block, Points

BISECTIONS, SPAN = 8, 16  # log2 of the side is bisected over that span
_FINEST = -48  # cells far inside int64, and still wider than a coordinate's rounding


def cells_met(dimensions: int, ratio: float) -> float:
    """Λ: the mean number of cells that a ball meets, if its radius is `ratio` times their side."""
    term = total = 1.0
    for j in range(1, dimensions + 1):  # C(d, j) V_j ratio^j, with V_j the volume of the unit j-ball
        volumes = math.sqrt(math.pi) * math.exp(math.lgamma((j + 1) / 2) - math.lgamma(j / 2 + 1))
        term *= (dimensions - j + 1) / j * volumes * ratio
        total += term
    return total


@dataclass(frozen=True)
class Grid:
    """A shifted grid, complete but for its side. Every worker gets this same object."""

    corner: np.ndarray
    shift: np.ndarray
    multipliers: np.ndarray

    def cells(self, points: np.ndarray, side: float, limit: int) -> tuple[np.ndarray, np.ndarray]:
        return first_in_cells(points, self.corner, side, self.shift, self.multipliers, limit)


def _projected(block: Block, origin: np.ndarray, matrix: np.ndarray | None) -> Block:
    return block if matrix is None else replace(block, points=(block.points - origin) @ matrix)


def _union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Unite two sets of keys. Sorting is several times faster here than `np.union1d`."""
    if not len(first):
        return second
    both = np.sort(np.concatenate([first, second]))
    return both[np.append(True, both[1:] != both[:-1])]


class Hasher:
    def __init__(self, points: Points, projection: int, seed: int, *, shifted: bool = True) -> None:
        rng, (self._rows, origin, _) = np.random.default_rng(seed), points.extent
        matrix = rng.normal(0, projection**-0.5, (len(origin), projection)) if len(origin) > projection else None
        self._points, self._project = points, partial(_projected, origin=origin, matrix=matrix)
        self._hashed = points if matrix is None else points.derive(self._project)
        _, lowest, highest = self._hashed.extent
        self.dimensions = len(lowest)
        self._widest = float((highest - lowest).max()) or 1.0
        multipliers = rng.integers(2**63, size=len(lowest), dtype=np.uint64) * np.uint64(2) + np.uint64(1)
        self.grid = Grid(lowest, rng.random(len(lowest)) * shifted, multipliers)

    def fit(self, sides: Sequence[float], limit: int) -> list[bool]:
        """For each side, whether it gives at most `limit` cells. One pass."""
        grid, seen = self.grid, [np.empty(0, np.uint64)] * len(sides)
        for _, found in self._hashed.scan(lambda block: [grid.cells(block.points, side, limit)[1] for side in sides]):
            for place, keys in enumerate(found):
                if len(seen[place]) <= limit:
                    seen[place] = _union(seen[place], keys)
            if min(map(len, seen)) > limit and not self._points.streams:
                break
        return [len(keys) <= limit for keys in seen]

    def coreset(self, side: float) -> Block:
        grid, project = self.grid, self._project

        def firsts(block: Block) -> tuple[Block, np.ndarray]:
            places, keys = grid.cells(project(block).points, side, len(block))
            return block[places], keys

        parts, seen = [], np.empty(0, np.uint64)
        for offset, (block, keys) in self._points.scan(firsts):
            new = ~np.isin(keys, seen, assume_unique=True)
            parts.append(block[new].moved(offset))
            seen = np.concatenate([seen, keys[new]])
        return Block.join(parts)

    def side_for_size(self, size: int) -> float:
        """Bisect for a side that was seen to give at most `size` cells. Their count is not monotone in the side."""
        known: dict[float, bool] = {}
        lookahead = self._points.lookahead

        def fits(power: float, likely_next: Sequence[float]) -> bool:
            if power not in known:
                powers = [power, *likely_next] if lookahead > 1 else [power]
                known.update(zip(powers, self.fit([self._widest * 2.0**each for each in powers], size), strict=True))
            return known[power]

        # A side above the data's range still cuts each coordinate with probability range / side.
        high = 1.0
        while not fits(high, [high + more - less for more in range(6) for less in (0, SPAN)]):
            high += 1
        while high - SPAN >= _FINEST and fits(high - SPAN, []):
            high -= SPAN
        low = max(high - SPAN, _FINEST)
        for _ in range(BISECTIONS):
            middle, ahead = (low + high) / 2, np.linspace(low, high, 2**lookahead + 1)[1:-1].tolist()
            low, high = (low, middle) if fits(middle, ahead) else (middle, high)
        return self._widest * 2.0**high

    def side_for_guess(self, k: int, guess: float, beta: float | None) -> float:
        """Double the guess τ until cells of diameter βτ are no more than twice what τ ≥ OPT gives on average."""
        beta = beta or self.dimensions**1.5
        limit = int(min(self._rows, 2 * k * cells_met(self.dimensions, math.sqrt(self.dimensions) / beta)))
        side = max(beta * guess / math.sqrt(self.dimensions), self._widest * 2.0**_FINEST)
        while True:
            sides = [side * 2**doubling for doubling in range(2**self._points.lookahead - 1)]
            fitting = self.fit(sides, limit)
            if any(fitting):
                return sides[fitting.index(True)]
            side = 2 * sides[-1]
