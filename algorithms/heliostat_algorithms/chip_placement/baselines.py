"""Placers without a model. Like a sample, their results go to the legaliser."""

import numpy as np

from heliostat_algorithms.chip_placement.circuit import Circuit
from heliostat_algorithms.chip_placement.config import SamplingConfig
from heliostat_algorithms.chip_placement.potentials import Scaled, at_scaled_centres, descend, scaled_centres

_CELLS = 64


def at_random(circuit: Circuit, rng: np.random.Generator) -> Circuit:
    room = np.ptp(circuit.die, axis=0) - circuit.sizes
    return circuit.at_centres(circuit.die.mean(0) + room * rng.uniform(-0.5, 0.5, room.shape))


def by_descent(circuit: Circuit, config: SamplingConfig, rng: np.random.Generator) -> Circuit:
    """Descend the sampler's potentials for as many steps as it takes, with a rising weight on the overlap."""
    scaled = Scaled.of(circuit)
    x = scaled_centres(at_random(circuit, rng))
    times = np.linspace(1, 0, config.steps * max(config.inner_steps, 1))
    wires = np.full_like(times, scaled.usual_wire_weight if config.wire_weight is None else config.wire_weight)
    weights = config.overlap_weight * 1e-3**times
    descend(scaled, x, np.column_stack([2 * config.lr * (times + 0.05), 20 - 10 * times, weights, wires]))
    return at_scaled_centres(circuit, x)


def greedily(circuit: Circuit) -> Circuit:
    """Place the largest first, each at the grid cell that overlaps least and, among those, adds the least wire."""
    corners, nets, owners = circuit.corners.copy(), circuit.pin_nets, circuit.pin_objects
    is_down, blocks = circuit.fixed.copy(), circuit.obstacles
    for each in np.flatnonzero(circuit.movable)[np.argsort(-circuit.sizes.prod(1)[circuit.movable], kind="stable")]:
        size = circuit.sizes[each]
        spots = np.linspace(circuit.die[0], circuit.die[1] - size, _CELLS)  # [cells, axis]
        low, high = corners[blocks, None], (corners + circuit.sizes)[blocks, None]
        shared = (np.minimum(high, spots + size) - np.maximum(low, spots)).clip(0)
        added, at = 1e-9 * np.abs(spots - spots.mean(0)), (corners + circuit.sizes / 2)[owners] + circuit.pin_offsets
        for pin in np.flatnonzero(owners == each):
            net = slice(*circuit.net_starts[nets[pin] : nets[pin] + 2])
            others = at[net][is_down[owners[net]]]
            if len(others):
                own = spots + size / 2 + circuit.pin_offsets[pin]
                added += np.abs(own - own.clip(others.min(0), others.max(0)))
        best = np.lexsort([(added[:, :1] + added[:, 1]).ravel(), (shared[..., 0].T @ shared[..., 1]).ravel()])[0]
        corners[each], is_down[each], blocks[each] = spots[divmod(best, _CELLS), [0, 1]], True, True
    return circuit.at_centres(corners + circuit.sizes / 2)
