"""Gonzalez's picks, with one matrix product for a batch of them where the plain rule makes a pass for each.

A row's distance from the picks can only fall, so an old distance is an upper bound. While the farthest of a shortlist
is farther than every other row's bound, it is the farthest of all. A row meets newer picks only once its bound could
put it on the shortlist, and most rows soon lie too near a pick for that.
"""

import numpy as np

_LEAST_SHORTLIST, _SHORTLIST_SHARE = 256, 1 / 64
_ROWS_AT_ONCE, _ROWS_FOR_MIDDLE = 256, 256


def farthest_rows(points: np.ndarray, count: int, start: np.ndarray) -> np.ndarray:
    """The rows that Gonzalez's rule adds to the centres `start`, at most `count`. Rounding may reorder near ties."""
    reach = _Reach(points, start)
    size = min(len(points), max(_LEAST_SHORTLIST, int(_SHORTLIST_SHARE * len(points))))
    picked: list[int] = []
    while len(picked) < count:
        shortlist = reach.farthest(size)
        found = _pick(reach.centred(shortlist), reach.squares[shortlist], reach.bounds[shortlist], count - len(picked))
        if not found:  # every row coincides with a centre
            break
        picked += shortlist[found].tolist()
        reach.add_centres(shortlist[found])
    return np.array(picked, np.int64)


class _Reach:
    """`bounds` has each row's squared distance from the centres that it has met, which are always the first ones."""

    def __init__(self, points: np.ndarray, start: np.ndarray) -> None:
        # |x|² - 2x·c + |c|² cancels badly far from the origin. A median, since outliers would move a mean.
        self._middle = np.median(points[:: max(1, len(points) // _ROWS_FOR_MIDDLE)], axis=0)
        self._points, self._centres = points, start - self._middle
        self._met = np.zeros(len(points), np.int64)
        self.squares, self.bounds = np.empty(len(points)), np.full(len(points), np.inf)

    def centred(self, rows: np.ndarray) -> np.ndarray:
        chosen = self._points[rows]
        chosen -= self._middle
        return chosen

    def add_centres(self, rows: np.ndarray) -> None:
        self._centres = np.concatenate([self._centres, self.centred(rows)])
        self.bounds[rows] = 0

    def farthest(self, size: int) -> np.ndarray:
        """The `size` farthest rows, in the data's order. Their bounds are then exact."""
        halves = np.einsum("ij,ij->i", self._centres, self._centres) / 2
        wanted = size
        while True:
            shortlist = np.argpartition(-self.bounds, size - 1)[:size]
            if (self._met[shortlist] == len(halves)).all():
                return np.sort(shortlist)
            wanted = min(2 * wanted, len(self.bounds))
            rows = np.sort(np.argpartition(-self.bounds, wanted - 1)[:wanted])
            rows = np.union1d(rows, shortlist)  # among equal bounds, the two partitions may differ
            met = self._met[rows]
            for first in np.unique(met[met < len(halves)]).tolist():
                self._meet(rows[met == first], first, halves)

    def _meet(self, rows: np.ndarray, first: int, halves: np.ndarray) -> None:
        """Lower these rows' bounds by the centres from `first` on."""
        for begin in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[begin : begin + _ROWS_AT_ONCE]
            points = self.centred(some)
            if not first:
                self.squares[some] = np.einsum("ij,ij->i", points, points)
            scores = self._centres[first:] @ points.T - halves[first:, None]  # (centres, rows)
            self.bounds[some] = np.minimum(self.bounds[some], self.squares[some] - 2 * scores.max(axis=0))
        self._met[rows] = len(halves)


def _pick(points: np.ndarray, squares: np.ndarray, reach: np.ndarray, most: int) -> list[int]:
    """Gonzalez's rule on the shortlist, for as long as no row outside it can be farther."""
    outside, found = reach.min(), list[int]()
    while len(found) < most:
        row = int(reach.argmax())
        if reach[row] < outside or reach[row] <= 0:
            break
        found.append(row)
        np.minimum(reach, squares - 2 * (points @ points[row]) + squares[row], out=reach)
        reach[row] = 0
    return found
