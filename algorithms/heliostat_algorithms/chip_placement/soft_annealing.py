"""Annealing on the positions themselves, with a rising price on overlap, in the manner of TimberWolf.

A move changes one or two bodies, so only their nets and overlaps are counted again. A move on a sequence pair must pack
all bodies and count all nets.
"""

import math

import numpy as np

from heliostat_algorithms.chip_placement.circuit import Circuit
from heliostat_algorithms.chip_placement.sequence_pairs import Board
from heliostat_algorithms.common.compiled import compiled

_ROUNDS, _ACCEPTED_SHARE = 200, 0.3
# Each goes from the first value to the last, and was chosen on ami33 and n30. A heat of 1 accepts moving a body by
# its side, and at a price of 1, covering a whole body costs as much as that move.
_HEATS, _PRICES = (0.4, 0.01), (0.3, 3.0)


def softly_annealed(start: Circuit, moves: int, rng: np.random.Generator) -> Circuit:
    """Anneal from hot. The result lies in the die, and a little overlap remains for the legaliser."""
    board = Board.of(start)
    lows = np.where(board.pinned < 0, start.corners[start.bodies] - start.die[0], board.pinned * board.grid)
    nets = np.repeat(np.arange(len(board.net_boxes)), np.diff(board.net_starts))
    owners, own_nets = np.unique(np.column_stack([board.pin_bodies, nets]), axis=0).T
    boxes = np.vstack([lows.T, (lows + board.sizes[:, 0] * board.grid).T]).copy(order="C")
    turns, firsts = np.zeros(len(lows), np.int64), np.searchsorted(owners, np.arange(len(lows) + 1))
    anneal_softly(board, boxes, turns, own_nets.copy(), firsts, moves, _HEATS, _PRICES, int(rng.integers(2**31)))
    is_turned, centres = np.zeros_like(start.fixed), start.centres
    is_turned[start.bodies], centres[start.bodies] = turns, start.die[0] + (boxes[:2] + boxes[2:]).T / 2
    return start.turned(is_turned & start.turnable).at_centres(centres)


@compiled(fastmath=True, inline="always")
def _overlap(boxes: np.ndarray, body: int) -> float:
    """The area that a body shares with the others. `boxes` has rows of left, bottom, right and top."""
    left, bottom, right, top, total = boxes[0, body], boxes[1, body], boxes[2, body], boxes[3, body], 0.0
    for other in range(boxes.shape[1]):
        across = min(right, boxes[2, other]) - max(left, boxes[0, other])
        up = min(top, boxes[3, other]) - max(bottom, boxes[1, other])
        total += max(across, 0.0) * max(up, 0.0)
    return total - (right - left) * (top - bottom)


@compiled()
def anneal_softly(
    board: Board,
    boxes: np.ndarray,
    turns: np.ndarray,
    own_nets: np.ndarray,
    firsts: np.ndarray,
    moves: int,
    heats: tuple[float, float],
    prices: tuple[float, float],
    seed: int,
) -> None:
    """Anneal `boxes` and `turns` in place. A body's nets are `own_nets[firsts[body] : firsts[body + 1]]`."""
    np.random.seed(seed)
    owners, offsets, starts, fixed_pins = board.pin_bodies, board.pin_offsets, board.net_starts, board.net_boxes
    sizes, limits = board.sizes * board.grid, board.limits * board.grid
    movable = np.flatnonzero(board.pinned[:, 0] < 0)
    side = np.sqrt(sizes[movable, 0, 0] * sizes[movable, 0, 1]).mean()
    pull = max(len(owners) / len(movable), 1.0)

    def length(net: int) -> float:
        left, bottom = fixed_pins[net, 0, 0], fixed_pins[net, 0, 1]
        right, top = fixed_pins[net, 1, 0], fixed_pins[net, 1, 1]
        for pin in range(starts[net], starts[net + 1]):
            owner = owners[pin]
            x = boxes[0, owner] + offsets[pin, turns[owner], 0]
            y = boxes[1, owner] + offsets[pin, turns[owner], 1]
            left, right, bottom, top = min(left, x), max(right, x), min(bottom, y), max(top, y)
        return right - left + top - bottom if starts[net] < starts[net + 1] else 0.0

    def put(body: int, x: float, y: float, turn: int) -> None:
        width, height = sizes[body, turn, 0], sizes[body, turn, 1]
        left = max(min(x - width / 2, limits[0] - width), 0.0)
        bottom = max(min(y - height / 2, limits[1] - height), 0.0)
        boxes[0, body], boxes[1, body], boxes[2, body], boxes[3, body] = left, bottom, left + width, bottom + height
        turns[body] = turn

    lengths, tried = np.empty(len(fixed_pins)), np.empty(len(fixed_pins))
    for net in range(len(lengths)):
        lengths[net] = length(net)
    counted_at, move, reach = np.full(len(lengths), -1), 0, limits.max()
    for number in range(_ROUNDS):
        progress = number / (_ROUNDS - 1)
        temperature = pull * side * heats[0] * (heats[1] / heats[0]) ** progress
        price = pull / side * prices[0] * (prices[1] / prices[0]) ** progress
        shifts, accepted = 1, 0
        while move < moves * (number + 1) // _ROUNDS:
            move += 1
            kind, a = np.random.random(), movable[int(np.random.random() * len(movable))]
            b = movable[int(np.random.random() * len(movable))] if kind < 0.3 else a
            ax, ay, a_turn = (boxes[0, a] + boxes[2, a]) / 2, (boxes[1, a] + boxes[3, a]) / 2, turns[a]
            bx, by, b_turn = (boxes[0, b] + boxes[2, b]) / 2, (boxes[1, b] + boxes[3, b]) / 2, turns[b]
            change = -_overlap(boxes, a)
            if a != b:
                put(a, bx, by, a_turn ^ (board.may_rotate and np.random.random() < 0.5))
                change += _overlap(boxes, a) - _overlap(boxes, b)
                put(b, ax, ay, b_turn ^ (board.may_rotate and np.random.random() < 0.5))
            elif kind < 0.4 and board.may_rotate:
                put(a, ax, ay, a_turn ^ 1)
            else:
                put(a, ax + reach * (np.random.random() - 0.5), ay + reach * (np.random.random() - 0.5), a_turn)
            change = price * (change + _overlap(boxes, b))
            for body in (a, b):
                for place in range(firsts[body], firsts[body + 1]):
                    net = own_nets[place]
                    if counted_at[net] != move:
                        counted_at[net], tried[net] = move, length(net)
                        change += tried[net] - lengths[net]
            is_accepted = change <= -temperature * math.log(1 - np.random.random())
            if is_accepted:
                for body in (a, b):
                    for place in range(firsts[body], firsts[body + 1]):
                        lengths[own_nets[place]] = tried[own_nets[place]]
            else:
                put(b, bx, by, b_turn)
                put(a, ax, ay, a_turn)
            shifts, accepted = shifts + (kind >= 0.4), accepted + (kind >= 0.4 and is_accepted)
        reach = min(reach * (1 - _ACCEPTED_SHARE + accepted / shifts), limits.max())
