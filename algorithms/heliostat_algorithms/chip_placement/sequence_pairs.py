"""Placements as sequence pairs, on the grid, and annealing over them.

Of two bodies, one that comes first in both orders lies to the left; first in the second order alone, it lies below.
So no pair can overlap, and all that can go wrong is that a chain of them is longer than the die.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from heliostat_algorithms.chip_placement.circuit import Circuit
from heliostat_algorithms.common.compiled import compiled

_SLACK = 1e-9  # of a grid step: what dividing by one may be off by
_CHECKS = 400  # times in an annealing that the temperature and the weight of the excess change


class Board(NamedTuple):
    """A circuit's bodies in whole grid steps, rounded outwards, and its nets in the file's units."""

    sizes: np.ndarray  # [bodies, as it is or turned, 2]
    pinned: np.ndarray  # [bodies, 2]: an obstacle's corner, or -1
    limits: np.ndarray
    grid: np.ndarray
    pin_bodies: np.ndarray  # the pins of movable bodies, net by net
    pin_offsets: np.ndarray  # [pins, as it is or turned, 2], from the body's corner
    net_starts: np.ndarray
    net_boxes: np.ndarray  # [nets, low and high, 2] of each net's fixed pins
    may_rotate: bool

    @classmethod
    def of(cls, circuit: Circuit) -> Self:
        is_body, origin, grid = circuit.bodies, circuit.die[0], circuit.grid
        limits = np.floor((circuit.die[1] - origin) / grid + _SLACK)
        forms = (circuit, circuit.turned(circuit.turnable))
        sizes = np.ceil(np.stack([each.sizes for each in forms], 1) / grid - _SLACK)
        low = np.floor((circuit.corners - origin) / grid + _SLACK).clip(0, limits)
        high = np.ceil((circuit.corners + circuit.sizes - origin) / grid - _SLACK).clip(0, limits)
        sizes[circuit.fixed] = (high - low)[circuit.fixed, None]
        owners, nets = circuit.pin_objects, circuit.pin_nets
        moves, count = circuit.movable[owners], len(circuit.net_starts) - 1
        boxes = np.tile([[np.inf], [-np.inf]], (count, 1, 2))
        at = circuit.centres[owners] + circuit.pin_offsets - origin
        np.minimum.at(boxes[:, 0], nets[~moves], at[~moves])
        np.maximum.at(boxes[:, 1], nets[~moves], at[~moves])
        return cls(
            sizes[is_body].astype(np.int64),
            np.where(circuit.fixed[:, None], low, -1)[is_body].astype(np.int64),
            limits.astype(np.int64),
            grid,
            (is_body.cumsum() - 1)[owners[moves]],
            np.stack([each.sizes[owners] / 2 + each.pin_offsets for each in forms], 1)[moves],
            np.searchsorted(nets[moves], np.arange(count + 1)),
            boxes,
            circuit.may_rotate,
        )


class Arrangement(NamedTuple):
    orders: np.ndarray  # [2, bodies]
    turns: np.ndarray
    wishes: np.ndarray  # [bodies, 2]: the corners that the bodies take where there is room

    @classmethod
    def of(cls, circuit: Circuit, board: Board) -> Self:
        """The sequence pair of a placement. Two bodies keep their order on the axis where they are further apart."""
        corners = (circuit.corners[circuit.bodies] - circuit.die[0]) / circuit.grid
        wishes, sizes = np.where(board.pinned < 0, corners.round(), board.pinned).astype(np.int64), board.sizes[:, 0]
        centres = (wishes + sizes / 2) * circuit.grid
        ahead = centres - centres[:, None]  # [i, j]: from i to j
        gaps = np.abs(ahead) - (sizes + sizes[:, None]) / 2 * circuit.grid
        parts = (gaps > -_SLACK * circuit.grid) | (gaps == gaps.max(2, keepdims=True))
        orders = []
        for direction in np.array([[1, -1], [1, 1]]):
            # A pair that is apart on both axes binds only the order on which the two agree.
            before = ((ahead * direction > 0) | ~parts).all(2)
            orders.append(_topological(before, centres @ direction))
        return cls(np.array(orders), np.zeros(len(sizes), np.int64), wishes)

    def relations(self) -> np.ndarray:
        """[axis, i, j]: whether i lies before j."""
        first, second = (ranks[:, None] < ranks for ranks in self.orders.argsort(1))
        return np.stack([first & second, first.T & second])

    def applied(self, circuit: Circuit, corners: np.ndarray) -> Circuit:
        turns = np.zeros_like(circuit.fixed)
        turns[circuit.bodies] = self.turns
        placed = circuit.corners.copy()
        placed[circuit.movable] = (circuit.die[0] + corners * circuit.grid)[circuit.movable[circuit.bodies]]
        return replace(circuit.turned(turns & circuit.turnable), corners=placed).facing_rows()


def _topological(before: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Sort topologically, with ties by key. A cycle, which overlaps can make, is cut where it breaks least."""
    waiting, order = before.sum(0) + keys.argsort().argsort() / len(keys), []
    for _ in keys:
        chosen = waiting.argmin()
        order.append(chosen)
        waiting -= before[chosen]
        waiting[chosen] = np.inf
    return np.array(order)


@compiled(inline="always")
def _highest_below(tree: np.ndarray, place: int) -> int:
    """The highest value before `place` in a Fenwick tree of maxima."""
    highest = 0
    while place > 0:
        highest, place = max(highest, tree[place]), place & (place - 1)
    return highest


@compiled(inline="always")
def _raise(tree: np.ndarray, place: int, value: int) -> None:
    place += 1
    while place < len(tree) and tree[place] < value:
        tree[place] = value
        place += place & -place


@compiled()
def pack(board: Board, state: Arrangement, corners: np.ndarray) -> float:
    """Put each body as near to its wish as the others allow. Gives the total length that does not fit, 0 if legal."""
    count, excess, second = len(corners), 0.0, state.orders[1]
    ranks, tree = np.empty(count, np.int64), np.empty(count + 1, np.int64)
    for axis in range(2):
        for place in range(count):
            ranks[state.orders[0, place]] = count - 1 - place if axis else place
        tree[:] = 0
        for place in range(count - 1, -1, -1):  # the latest corner that leaves room for all that follow
            body = second[place]
            room = board.limits[axis] - board.sizes[body, state.turns[body], axis]
            latest = room - _highest_below(tree, count - 1 - ranks[body])
            excess += max(0, max(board.pinned[body, axis], 0) - latest) * board.grid[axis]
            corners[body, axis] = latest if board.pinned[body, axis] < 0 else board.pinned[body, axis]
            _raise(tree, count - 1 - ranks[body], board.limits[axis] - corners[body, axis])
        tree[:] = 0
        for body in second:
            if board.pinned[body, axis] < 0:
                wish = min(state.wishes[body, axis], corners[body, axis])
                corners[body, axis] = max(wish, _highest_below(tree, ranks[body]))
            _raise(tree, ranks[body], corners[body, axis] + board.sizes[body, state.turns[body], axis])
    return excess


@compiled()
def _wirelength(board: Board, turns: np.ndarray, corners: np.ndarray) -> float:
    total, boxes = 0.0, board.net_boxes
    for net in range(len(boxes)):
        left, bottom, right, top = boxes[net, 0, 0], boxes[net, 0, 1], boxes[net, 1, 0], boxes[net, 1, 1]
        for pin in range(board.net_starts[net], board.net_starts[net + 1]):
            body = board.pin_bodies[pin]
            x = corners[body, 0] * board.grid[0] + board.pin_offsets[pin, turns[body], 0]
            y = corners[body, 1] * board.grid[1] + board.pin_offsets[pin, turns[body], 1]
            left, right = min(left, x), max(right, x)
            bottom, top = min(bottom, y), max(top, y)
        total += right - left + top - bottom
    return total


@compiled()
def _cost(board: Board, turns: np.ndarray, corners: np.ndarray, origins: np.ndarray, for_wires: bool) -> float:
    """The wirelength, or else how far the bodies have moved from their `origins`."""
    if for_wires:
        return _wirelength(board, turns, corners)
    total = 0.0
    for body in range(len(corners)):
        for axis in range(2):
            shift = (board.sizes[body, turns[body], axis] - board.sizes[body, 0, axis]) / 2
            total += abs(corners[body, axis] + shift - origins[body, axis]) * board.grid[axis]
    return total


@compiled()
def _copy(source: Arrangement, target: Arrangement) -> None:
    for body in range(len(source.turns)):
        target.turns[body] = source.turns[body]
        for k in range(2):
            target.orders[k, body], target.wishes[body, k] = source.orders[k, body], source.wishes[body, k]


@compiled()
def _place_of(order: np.ndarray, body: int) -> int:
    place = 0
    while order[place] != body:
        place += 1
    return place


@compiled()
def _perturb(board: Board, state: Arrangement, corners: np.ndarray, movable: np.ndarray, may_shift: bool) -> None:
    """Turn a body, shift it, exchange it with one nearby, or put it beside that one in one order or both."""
    body = movable[np.random.randint(len(movable))]
    kind = np.random.random()
    if kind < 0.15 and board.may_rotate:
        state.turns[body] ^= 1
        return
    if kind > 0.85 and may_shift:
        axis = np.random.randint(2)
        state.wishes[body, axis] = corners[body, axis] + round(np.random.randn() * (1 + board.sizes[body, 0, axis] / 3))
        return
    other, nearest = body, np.inf
    for _ in range(1 + np.random.randint(1 + len(corners) // 4)):
        each, distance = np.random.randint(len(corners)), 0.0
        for axis in range(2):
            sizes = board.sizes[each, state.turns[each], axis] - board.sizes[body, state.turns[body], axis]
            distance += abs(corners[each, axis] - corners[body, axis] + sizes / 2) * board.grid[axis]
        if each != body and distance < nearest:
            other, nearest = each, distance
    is_exchange, which = kind < 0.45 and board.pinned[other, 0] < 0, np.random.randint(3)
    for k in range(2):
        order = state.orders[k]
        start, end = _place_of(order, body), _place_of(order, other)
        if is_exchange:
            order[start], order[end] = other, body
            if may_shift:
                state.wishes[body, k], state.wishes[other, k] = corners[other, k], corners[body, k]
        elif which != 1 - k and start != end:
            step = 1 if end > start else -1
            end -= step * (which == 2 and np.random.random() < 0.5)
            for place in range(start, end, step):
                order[place] = order[place + step]
            order[end] = body


@compiled()
def anneal(
    board: Board, state: Arrangement, moves: int, heats: tuple[float, float], for_wires: bool, seed: int
) -> bool:
    """Anneal `state` in place, and return whether it ends legal.

    For wires, it ends at the shortest legal state that it met. Otherwise it ends at the first legal one, and strays as
    little as it can on the way. A heat of 1 accepts moving a body by its own side.
    """
    np.random.seed(seed)
    movable = np.flatnonzero(board.pinned[:, 0] < 0)
    origins = state.wishes.copy()
    side = np.sqrt(board.sizes[movable, 0, 0] * board.grid[0] * board.sizes[movable, 0, 1] * board.grid[1]).mean()
    pull = max(len(board.pin_bodies) / len(movable), 1.0) if for_wires else 1.0
    corners, tried = np.empty_like(origins), np.empty_like(origins)
    trial = Arrangement(state.orders.copy(), state.turns.copy(), state.wishes.copy())
    best = Arrangement(state.orders.copy(), state.turns.copy(), state.wishes.copy())
    excess = pack(board, state, corners)
    cost = _cost(board, state.turns, corners, origins, for_wires)
    least = cost if excess == 0 else np.inf
    weight, growth = (pull * 0.5, 1.015) if for_wires else (pull * 2.0, 1.012)
    for check in range(_CHECKS):
        temperature = pull * side * heats[0] * (heats[1] / heats[0]) ** (check / (_CHECKS - 1))
        for _ in range(moves * (check + 1) // _CHECKS - moves * check // _CHECKS):
            if excess == 0 and not for_wires:
                return True
            _copy(state, trial)
            _perturb(board, trial, corners, movable, for_wires)
            allowed = cost + weight * excess - temperature * math.log(1 - np.random.random())
            new_excess = pack(board, trial, tried)
            if for_wires and weight * new_excess > allowed - 0.9 * cost:  # no one move saves a tenth of the wires
                continue
            new_cost = _cost(board, trial.turns, tried, origins, for_wires)
            if new_cost + weight * new_excess <= allowed:
                _copy(trial, state)
                corners, tried, cost, excess = tried, corners, new_cost, new_excess
                if excess == 0 and cost < least:
                    least = cost
                    _copy(state, best)
        weight *= growth if excess else 0.97
    if least < np.inf:
        _copy(best, state)
    return least < np.inf
