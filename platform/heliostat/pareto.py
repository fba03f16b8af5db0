"""Ranking by several objectives at once.

The order is that of Salinas, Swelam and Hutter, "Tuning LLM Judge Design Decisions for 1/1000 of the Cost"
(ICML 2025). How distances are scaled and ties are broken is our reconstruction.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from heliostat.spec.objective import Objective
from heliostat_base.errors import UsageError

__all__ = ["hypervolume", "pareto_front", "pareto_order"]

Point = Mapping[str, float | None]


def pareto_order(points: Sequence[Point], objectives: Sequence[Objective]) -> list[int]:
    """Return the positions of `points`, best first.

    Non-dominated fronts come one after another. Each starts with its best point on the first objective and
    goes on with the point farthest from those taken, so that any prefix spans the trade-off. Ties go to the
    better objectives, in order, and then to the earlier position. After the fronts come the points at or
    beyond a floor, by their objectives, and last those with a missing or non-finite value.
    """
    losses = _losses(points, objectives)
    eligible = _eligible(losses, objectives)
    order = _sorted(losses, eligible)
    if len(objectives) > 1 and len(order):
        places = _scaled(losses[order], objectives)
        depths = _depths(losses[order])
        fronts = (np.flatnonzero(depths == depth) for depth in range(depths.max() + 1))
        order = order[np.concatenate([front[_farthest_first(places[front])] for front in fronts])]
    finite = np.isfinite(losses).all(axis=1)
    return np.concatenate([order, _sorted(losses, finite & ~eligible), np.flatnonzero(~finite)]).tolist()


def pareto_front(points: Sequence[Point], objectives: Sequence[Objective]) -> list[int]:
    """Return the positions of the finite points above every floor that no other such point dominates."""
    losses = _losses(points, objectives)
    remaining, front = _sorted(losses, _eligible(losses, objectives)), []
    while len(remaining):  # nothing dominates the first in sorted order, or its equals
        rows = losses[remaining]
        front += remaining[(rows == rows[0]).all(axis=1)].tolist()
        remaining = remaining[(rows < rows[0]).any(axis=1)]
    return sorted(front)


def hypervolume(points: Sequence[Point], objectives: Sequence[Objective], reference: Mapping[str, float]) -> float:
    """The volume that the front dominates and that is better than `reference` on every objective.

    A `log` objective is measured in decades. The result is exact, at a cost of n^(objectives - 1).
    """
    rows = _losses([reference, *(points[index] for index in pareto_front(points, objectives))], objectives)
    if not np.isfinite(rows[0]).all():
        raise UsageError(f"The reference point needs a finite value for each objective, unlike {reference}.")
    for column, objective in zip(rows.T, objectives, strict=True):
        if objective.log:
            sign = objective.loss(1)
            if (sign * column <= 0).any():
                raise UsageError(f"{objective.name!r} is on a log scale, so its values must be positive.")
            column[:] = sign * np.log10(sign * column)
    sides = rows[0] - rows[1:]
    return _union_of_boxes(sides[(sides > 0).all(axis=1)])


def _losses(points: Sequence[Point], objectives: Sequence[Objective]) -> np.ndarray:
    """Return the values as losses[point, objective], in which lower is better."""
    if not objectives:
        raise UsageError("Ranking needs at least one objective.")
    rows = [[objective.loss(point.get(objective.name)) for objective in objectives] for point in points]
    return np.array(rows, dtype=float).reshape(len(points), len(objectives))


def _eligible(losses: np.ndarray, objectives: Sequence[Objective]) -> np.ndarray:
    floors = [objective.loss(objective.floor) for objective in objectives]  # no floor is an infinite loss
    return np.all(losses < floors, axis=1)


def _sorted(losses: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return the chosen positions, sorted by each objective in turn and then by position."""
    return np.flatnonzero(chosen)[np.lexsort(losses[chosen].T[::-1])]


def _depths(rows: np.ndarray) -> np.ndarray:
    """Each sorted row's front: one more than that of the deepest row, always earlier, that dominates it."""
    others = np.ascontiguousarray(rows.T[1:])
    repeated = (rows[1:] == rows[:-1]).all(axis=1)
    depths = np.zeros(len(rows), dtype=int)
    for index in range(1, len(rows)):
        if repeated[index - 1]:
            depths[index] = depths[index - 1]
        else:
            dominating = (others[:, :index] <= others[:, index, None]).all(axis=0)
            depths[index] = (dominating * (depths[:index] + 1)).max()
    return depths


def _scaled(rows: np.ndarray, objectives: Sequence[Objective]) -> np.ndarray:
    """Each objective on [0, 1], after log10 where it asks for that."""
    columns = []
    for column, objective in zip(rows.T, objectives, strict=True):
        values = objective.loss(1) * column
        if objective.log and (values > 0).any():  # what is free counts as a decade below the cheapest
            positive = values > 0
            values = np.log10(np.where(positive, values, values[positive].min())) - ~positive
        halved = values / 2  # so that the range cannot overflow
        columns.append((halved - halved.min()) / (np.ptp(halved) or 1))
    return np.stack(columns, axis=1)


def _farthest_first(places: np.ndarray) -> list[int]:
    columns = np.ascontiguousarray(places.T)
    order, nearest = [0], np.full(len(places), math.inf)
    for _ in range(len(places) - 1):
        nearest = np.minimum(nearest, np.sqrt(((columns - columns[:, order[-1], None]) ** 2).sum(axis=0)))
        nearest[order[-1]] = -1
        order.append(int(np.argmax(nearest >= nearest.max() - 1e-12)))  # rounding must not break a tie
    return order


def _union_of_boxes(sides: np.ndarray) -> float:
    """The volume of boxes [box, side] that share a corner, summed in slices along the last side."""
    if not len(sides):
        return 0.0
    if sides.shape[1] == 1:
        return float(sides.max())
    sides = sides[np.argsort(-sides[:, -1])]
    thickness = sides[:, -1] - np.append(sides[1:, -1], 0)
    if sides.shape[1] == 2:
        return float(thickness @ np.maximum.accumulate(sides[:, 0]))
    return float(sum(thickness[box] * _union_of_boxes(sides[: box + 1, :-1]) for box in np.flatnonzero(thickness)))
