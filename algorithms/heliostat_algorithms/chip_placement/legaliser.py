"""Exact legality: fit a placement's sequence pair into the die, and solve for the positions that it allows."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from heliostat_algorithms.chip_placement.circuit import Circuit
from heliostat_algorithms.chip_placement.sequence_pairs import Arrangement, Board, anneal, pack
from heliostat_base.errors import UsageError

# A hotter round fits more surely, and keeps less of the placement. Each has a share of the moves.
_REPAIR_ROUNDS = [((0.05, 0.25), 0.05), ((0.1, 0.5), 0.15), ((0.2, 1.5), 0.2), ((0.3, 3.0), 0.2), ((1.0, 10.0), 0.4)]
_REFINING_HEATS, _FULL_HEATS = (0.03, 0.003), (0.5, 0.003)


def check_room(circuit: Circuit) -> None:
    extent, sizes = np.ptp(circuit.die, axis=0), circuit.sizes
    fits = (sizes <= extent).all(1) | (circuit.may_rotate & (sizes[:, ::-1] <= extent).all(1))
    is_too_large = circuit.movable & ~fits
    if is_too_large.any():
        name = circuit.names[is_too_large.argmax()]
        raise UsageError(f"{name} is larger than the die, which is {extent[0]:g} by {extent[1]:g}.")
    if (share := sizes[circuit.movable].prod(1).sum() / extent.prod()) > 1:
        raise UsageError(f"The objects need {share:.0%} of the die's area. Set layout.die or layout.white_space.")


def legalise(circuit: Circuit, moves: int, rng: np.random.Generator) -> Circuit | None:
    """A legal placement near this one, or None if `moves` moves found none."""
    check_room(circuit)
    steps = (circuit.corners - circuit.die[0])[circuit.movable] / circuit.grid
    if np.allclose(steps, steps.round(), rtol=0, atol=1e-9) and not circuit.fault():
        return circuit.facing_rows()
    board = Board.of(circuit)
    state = Arrangement.of(circuit, board)
    for heats, share in _REPAIR_ROUNDS:
        if anneal(board, state, int(share * moves), heats, False, int(rng.integers(2**31))):
            return _solved(circuit, board, state, for_wires=False)
    return None


def refine(circuit: Circuit, moves: int, rng: np.random.Generator) -> Circuit:
    """A legal placement with wires no longer than those of this legal one."""
    best = circuit
    for budget in (0, moves) if moves else ():
        board = Board.of(best)
        state = Arrangement.of(best, board)
        if anneal(board, state, budget, _REFINING_HEATS, True, int(rng.integers(2**31))):
            best = min(best, _solved(best, board, state, for_wires=True), key=Circuit.hpwl)
    return best


def annealed(start: Circuit, moves: int, rng: np.random.Generator) -> Circuit:
    """Anneal from hot, as the baseline does. The result may still stick out of the die."""
    board = Board.of(start)
    state = Arrangement.of(start, board)
    anneal(board, state, moves, _FULL_HEATS, True, int(rng.integers(2**31)))
    corners = np.empty_like(state.wishes)
    pack(board, state, corners)
    return state.applied(start, corners)


def _solved(circuit: Circuit, board: Board, state: Arrangement, *, for_wires: bool) -> Circuit:
    sizes = board.sizes[np.arange(len(state.turns)), state.turns]
    wishes = state.wishes + (board.sizes[:, 0] - sizes) // 2
    for axis, before in enumerate(state.relations()):
        wishes[:, axis] = _programme(board, state, axis, before, sizes[:, axis], None if for_wires else wishes[:, axis])
    # The solver's tolerance is in floats. Packing its rounded answer in whole numbers makes it exact.
    corners = np.empty_like(wishes)
    pack(board, state._replace(wishes=wishes), corners)
    placed = state.applied(circuit, corners)
    if fault := placed.fault():
        raise RuntimeError(f"The legaliser left a fault: {fault}.")
    return placed


def _programme(
    board: Board, state: Arrangement, axis: int, before: np.ndarray, sizes: np.ndarray, wishes: np.ndarray | None
) -> np.ndarray:
    """Corners on one axis with the least total span. A span is a net's, or that from a body to its wish."""
    count = len(sizes)
    links = before.astype(np.float32)
    first, second = np.nonzero(before & (links @ links == 0))  # the other pairs follow from these
    if wishes is None:
        bodies, spans = board.pin_bodies, np.repeat(np.arange(len(board.net_boxes)), np.diff(board.net_starts))
        offsets = board.pin_offsets[np.arange(len(bodies)), state.turns[bodies], axis] / board.grid[axis]
        lows, highs = board.net_boxes[..., axis].T / board.grid[axis]
    else:
        bodies = spans = np.arange(count)
        offsets = np.zeros(count)
        lows = highs = wishes
    # Each row says variable[plus] − variable[minus] ≤ bound. The variables are corners, spans' lows and spans' highs.
    plus = np.concatenate([first, count + spans, bodies])
    minus = np.concatenate([second, bodies, count + len(lows) + spans])
    variables = sparse.eye_array(count + 2 * len(lows), format="csr")
    pinned, endless = board.pinned[:, axis], np.full(len(lows), np.inf)
    lowest = np.concatenate([pinned.clip(0), -endless, highs])
    highest = np.concatenate([np.where(pinned < 0, board.limits[axis] - sizes, pinned), lows, endless])
    result = linprog(
        np.repeat([0, -1, 1], [count, len(lows), len(lows)]),
        variables[plus] - variables[minus],
        np.concatenate([-sizes[first], offsets, -offsets]),
        bounds=np.column_stack([lowest, highest]),
    )
    return np.floor(result.x[:count] + 0.5) if result.success else state.wishes[:, axis]
