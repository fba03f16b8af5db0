"""The compiled loops. All compute in float64 by subtraction, so a row's result never depends on its neighbours."""

import numpy as np

from heliostat_algorithms.common.compiled import compiled

TILE = 256  # rows whose coordinates lie side by side, so that one instruction serves several rows
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@compiled(nogil=True)
def farthest_first(points: np.ndarray, k: int, fixed: int) -> tuple[np.ndarray, np.ndarray]:
    """Gonzalez's rule after the first `fixed` rows: the rows picked, and the radius after each. Ties go to the first.

    It stops early once every row coincides with a picked one.
    """
    rows, width = points.shape
    count = -(-rows // TILE)
    tiles, nearest = np.zeros((count, width, TILE)), np.zeros((count, TILE))  # padding stays at distance 0
    for row in range(rows):
        nearest[row // TILE, row % TILE] = np.inf
        for axis in range(width):
            tiles[row // TILE, axis, row % TILE] = points[row, axis]
    # Floats of one sign are ordered as their bits are, and an integer maximum can be vectorised.
    squares = np.empty(TILE)
    nearest_bits, square_bits = nearest.view(np.int64), squares.view(np.int64)
    picked, radii, row = np.empty(k, np.int64), np.empty(k), 0
    for number in range(k):
        picked[number] = row
        farthest, farthest_tile = -1, 0
        for tile in range(count):
            _squared_distances(tiles[tile], points[row], squares)
            top = _lower_and_find_top(nearest_bits[tile], square_bits)
            if top > farthest:
                farthest, farthest_tile = top, tile
        place = np.argmax(nearest_bits[farthest_tile])
        radii[number] = np.sqrt(nearest[farthest_tile, place])
        if farthest == 0 and number + 1 >= fixed:
            return picked[: number + 1], radii[: number + 1]
        row = number + 1 if number + 1 < fixed else farthest_tile * TILE + int(place)
    return picked, radii


@compiled(inline="always")
def _squared_distances(tile: np.ndarray, centre: np.ndarray, squares: np.ndarray) -> None:
    first = centre[0]
    for place in range(TILE):
        gap = tile[0, place] - first
        squares[place] = gap * gap
    for axis in range(1, len(centre)):
        coordinate = centre[axis]
        for place in range(TILE):
            gap = tile[axis, place] - coordinate
            squares[place] += gap * gap


@compiled(inline="always")
def _lower_and_find_top(nearest: np.ndarray, squares: np.ndarray) -> int:
    top = 0
    for place in range(TILE):
        lowered = min(nearest[place], squares[place])
        nearest[place] = lowered
        top = max(top, lowered)
    return top


@compiled(inline="always")
def _mix(key: np.uint64) -> np.uint64:
    """SplitMix64's finaliser: a bijection in which every bit moves every other."""
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@compiled(nogil=True)
def first_in_cells(
    points: np.ndarray, corner: np.ndarray, side: float, shift: np.ndarray, multipliers: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """The first row in each cell ⌊(x - corner) / side + shift⌋, and the cell folded into 64 bits.

    It gives up after `limit` + 1 cells, which makes a side that is too small cheap to try.
    """
    most, bits = min(limit + 1, len(points)), 2
    while 1 << bits < 4 * most:
        bits += 1
    slots = np.full(1 << bits, -1, np.int32)
    firsts, keys, found, scale = np.empty(most, np.int64), np.empty(most, np.uint64), 0, 1 / side
    for row in range(len(points)):
        key = np.uint64(0)
        for axis in range(len(corner)):
            cell = np.int64(np.floor((points[row, axis] - corner[axis]) * scale + shift[axis]))
            key += np.uint64(cell) * multipliers[axis]
        slot = np.int64((key * _GOLDEN) >> np.uint64(64 - bits))
        while slots[slot] >= 0 and keys[slots[slot]] != key:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot], firsts[found], keys[found] = found, row, key
            found += 1
            if found == most:
                break
    return firsts[:found], keys[:found]


@compiled(nogil=True)
def content_keys(points: np.ndarray, salt: np.uint64) -> np.ndarray:
    """A random rank for each row that depends on its numbers alone, and so not on its block or its position."""
    keys = np.empty(len(points), np.uint64)
    for row in range(len(points)):
        key = _mix(salt + _GOLDEN)
        for axis in range(points.shape[1]):
            key = _mix(key ^ np.float64(points[row, axis] + 0.0).view(np.uint64))  # -0 + 0 is 0
        keys[row] = key
    return keys


@compiled(nogil=True)
def distances_to(points: np.ndarray, centres: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    distances = np.empty(len(points))
    for row in range(len(points)):
        total = 0.0
        for axis in range(points.shape[1]):
            total += (points[row, axis] - centres[chosen[row], axis]) ** 2
        distances[row] = np.sqrt(total)
    return distances


@compiled(nogil=True)
def bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's least and greatest value. NumPy takes ten times as long on a narrow array."""
    lowest, highest = np.full(points.shape[1], np.inf), np.full(points.shape[1], -np.inf)
    for row in range(len(points)):
        for axis in range(points.shape[1]):
            lowest[axis], highest[axis] = min(lowest[axis], points[row, axis]), max(highest[axis], points[row, axis])
    return lowest, highest


def warm_up() -> None:
    """Compile or load everything, so that no method's time includes that."""
    points = np.zeros((1, 1))
    farthest_first(points, 1, 0)
    first_in_cells(points, points[0], 1.0, points[0], np.ones(1, np.uint64), 1)
    content_keys(points, np.uint64(0))
    distances_to(points, points, np.zeros(1, np.int64))
    bounds(points)
