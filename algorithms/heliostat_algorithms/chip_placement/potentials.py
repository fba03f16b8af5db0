"""Overlap and wirelength on the scaled die, with their gradients, and descent on them."""

import math
from typing import NamedTuple, Self

import numpy as np

from heliostat_algorithms.chip_placement.circuit import Circuit
from heliostat_algorithms.common.compiled import compiled


class Scaled(NamedTuple):
    """A circuit's bodies and then its pads, in the order of `Graph.of`."""

    sizes: np.ndarray  # [bodies, 2]
    movable: np.ndarray
    pads: np.ndarray  # their centres
    pin_objects: np.ndarray
    pin_offsets: np.ndarray
    net_starts: np.ndarray
    axis_weights: np.ndarray  # a die that is not square stretches one axis

    @classmethod
    def of(cls, circuit: Circuit) -> Self:
        half, is_body = np.ptp(circuit.die, axis=0) / 2, circuit.bodies
        places = np.argsort(~is_body, kind="stable").argsort()
        return cls(
            circuit.sizes[is_body] / half,
            circuit.movable[is_body],
            (circuit.centres[~is_body] - circuit.die.mean(0)) / half,
            places[circuit.pin_objects],
            circuit.pin_offsets / half,
            circuit.net_starts,
            half / half.mean(),
        )

    @property
    def usual_wire_weight(self) -> float:
        return 1e-3 * 40 / self.movable.sum() * math.sqrt(40 / max(len(self.net_starts) - 1, 1))


def scaled_centres(circuit: Circuit) -> np.ndarray:
    return (circuit.centres[circuit.bodies] - circuit.die.mean(0)) / np.ptp(circuit.die, axis=0) * 2


def at_scaled_centres(circuit: Circuit, scaled: np.ndarray) -> Circuit:
    centres = circuit.centres
    centres[circuit.bodies] = circuit.die.mean(0) + scaled * np.ptp(circuit.die, axis=0) / 2
    return circuit.at_centres(centres)


@compiled()
def overlap(scaled: Scaled, x: np.ndarray, kappa: float, weight: float, gradient: np.ndarray) -> float:
    """Return the overlap P, and add its weighted gradient. In a pair, the smaller object gives way more.

    The softmax counts as a constant. Through it, overlapping objects would attract on one axis and jam in a row.
    """
    sizes, total = scaled.sizes, 0.0
    masses = np.sqrt(sizes[:, 0] * sizes[:, 1]) + 1e-12
    apart = 0.28 / kappa  # the soft maximum is within this of the hard
    for i in range(len(x)):
        for axis in range(2):
            beyond = abs(x[i, axis]) + sizes[i, axis] / 2 - 1
            if scaled.movable[i] and beyond > 0:
                total += beyond**2 / 2
                gradient[i, axis] += weight * math.copysign(beyond, x[i, axis])
        for j in range(i):
            across, up = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1]
            dx = abs(across) - (sizes[i, 0] + sizes[j, 0]) / 2
            dy = abs(up) - (sizes[i, 1] + sizes[j, 1]) / 2
            if max(dx, dy) > apart or not (scaled.movable[i] or scaled.movable[j]):
                continue
            share = 1 / (1 + math.exp(kappa * (dy - dx)))
            gap = share * dx + (1 - share) * dy
            if gap >= 0:
                continue
            total += gap**2 / 4
            along_x = weight * gap / 2 * share * math.copysign(1, across)
            along_y = weight * gap / 2 * (1 - share) * math.copysign(1, up)
            both_move = scaled.movable[i] and scaled.movable[j]
            own = masses[j] / (masses[i] + masses[j]) if both_move else 1.0 * scaled.movable[i]
            gradient[i, 0] += own * along_x
            gradient[i, 1] += own * along_y
            gradient[j, 0] -= (1 - own) * along_x
            gradient[j, 1] -= (1 - own) * along_y
    return total


@compiled()
def wirelength(scaled: Scaled, x: np.ndarray, weight: float, gradient: np.ndarray) -> float:
    """Return the HPWL, and add its weighted gradient."""
    total, bodies = 0.0, len(x)
    for net in range(len(scaled.net_starts) - 1):
        for axis in range(2):
            low, high, lowest, highest = np.inf, -np.inf, 0, 0
            for pin in range(scaled.net_starts[net], scaled.net_starts[net + 1]):
                owner = scaled.pin_objects[pin]
                centre = x[owner, axis] if owner < bodies else scaled.pads[owner - bodies, axis]
                at = scaled.pin_offsets[pin, axis] + centre
                if at < low:
                    low, lowest = at, owner
                if at > high:
                    high, highest = at, owner
            total += scaled.axis_weights[axis] * (high - low)
            if highest < bodies:
                gradient[highest, axis] += weight * scaled.axis_weights[axis]
            if lowest < bodies:
                gradient[lowest, axis] -= weight * scaled.axis_weights[axis]
    return total


@compiled()
def descend(scaled: Scaled, x: np.ndarray, schedule: np.ndarray) -> None:
    """Move x in place with a fresh Adam. A row of `schedule` is a step's rate, κ, λ and w."""
    gradient, first, second = np.zeros_like(x), np.zeros_like(x), np.zeros_like(x)
    for step in range(len(schedule)):
        gradient[:] = 0
        if schedule[step, 2]:
            overlap(scaled, x, schedule[step, 1], schedule[step, 2], gradient)
        if schedule[step, 3]:
            wirelength(scaled, x, schedule[step, 3], gradient)
        rate, unbias = schedule[step, 0] / (1 - 0.8 ** (step + 1)), 1 - 0.99 ** (step + 1)
        for i in range(len(x)):
            for axis in range(2 * scaled.movable[i]):
                first[i, axis] += 0.2 * (gradient[i, axis] - first[i, axis])
                second[i, axis] += 0.01 * (gradient[i, axis] ** 2 - second[i, axis])
                x[i, axis] -= rate * first[i, axis] / (math.sqrt(second[i, axis] / unbias) + 1e-8)


def spread(circuit: Circuit, steps: int) -> Circuit:
    """Descend on the overlap alone. The exact legaliser removes what is left of it."""
    scaled = Scaled.of(circuit)
    x = scaled_centres(circuit)
    progress = np.linspace(0, 1, steps)
    side = np.sqrt(scaled.sizes[scaled.movable].prod(1)).mean()
    kappas = np.geomspace(5, 50, steps) / side
    descend(scaled, x, np.column_stack([0.02 * side * (1.02 - progress), kappas, np.ones(steps), np.zeros(steps)]))
    return at_scaled_centres(circuit, x)
