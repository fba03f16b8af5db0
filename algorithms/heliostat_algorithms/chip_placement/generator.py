"""Training circuits: a placement is drawn first, and then a netlist that suits it."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from heliostat_algorithms.chip_placement.circuit import Circuit, Pin, fine_grid, net_arrays
from heliostat_algorithms.chip_placement.config import GeneratorConfig
from heliostat_algorithms.common.mapping import each_of

TRAINING, HELD_OUT, EXAMPLE = range(3)
_DIE, _TRIES, _CIRCUITS_IN_A_TASK, _DRIVERS_AT_ONCE = np.array([[-1.0, -1], [1, 1]]), 10, 250, 256


def generate(config: GeneratorConfig, count: int, seed: int, purpose: int, tasks: int = 0) -> Iterator[Circuit]:
    """Generate circuits. Each has its own random stream, so the number of Ray tasks changes none."""

    def part(number: int) -> list[Circuit]:
        numbers = range(count)[number * _CIRCUITS_IN_A_TASK :][:_CIRCUITS_IN_A_TASK]
        return [draw_circuit(config, np.random.default_rng([seed, purpose, each])) for each in numbers]

    return chain.from_iterable(each_of(part, math.ceil(count / _CIRCUITS_IN_A_TASK), tasks))


def draw_circuit(config: GeneratorConfig, rng: np.random.Generator) -> Circuit:
    stretch = math.sqrt(400 / config.candidates)  # k, by which the paper's lengths for 400 candidates grow
    nets: list[list[Pin]] = []
    while not nets:
        sizes, centres = _draw_objects(config.candidates, stretch, rng)
        trials = np.maximum(4, np.ceil(128 * stretch**-1.3 * sizes.prod(1) ** 0.65)).astype(int)
        owners = np.repeat(np.arange(len(sizes)), rng.binomial(trials, 0.5).clip(1, 256))
        offsets = _on_perimeters(sizes[owners], rng)
        reach = stretch * config.scale * config.scale_spread ** rng.uniform(-1, 1)
        positions = centres[owners] + offsets
        wired = _draw_nets(owners, positions, reach, 0.0212 * (stretch / reach) ** 1.42, rng)
        if config.join_isolated:
            _join_isolated(wired, owners, positions, rng)
        nets = [[(owners[pin], *offsets[pin]) for pin in (driver, *sinks)] for driver, sinks in wired.items()]

    pads = _on_perimeters(np.full((rng.integers(config.pads + 1) * rng.integers(2), 2), 2.0), rng)
    for number, pad in enumerate(pads, len(sizes)):
        pin = (rng.gumbel(size=len(owners)) - np.abs(positions - pad).sum(1) / reach).argmax()
        nets.append([(number, 0, 0), (owners[pin], *offsets[pin])])
    is_object = np.arange(len(sizes) + len(pads)) < len(sizes)
    return Circuit(
        names=[f"{'block' if each else 'pad'}{number}" for number, each in enumerate(is_object)],
        sizes=np.vstack([sizes, 0 * pads]),
        corners=np.vstack([centres - sizes / 2, pads]),
        fixed=~is_object,
        solid=is_object,
        macros=is_object,
        orientations=np.zeros(len(is_object), int),
        die=_DIE,
        grid=fine_grid(np.array([0.5]), _DIE),
        may_rotate=False,
        **net_arrays(nets),
    )


def _draw_objects(count: int, stretch: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    longer = (stretch * rng.exponential(0.08, count).clip(0.02, 1)).clip(max=1)
    sizes = rng.permuted(np.column_stack([longer, longer * rng.uniform(0.25, 1, count)]), axis=1)
    sizes = sizes[np.argsort(-sizes.prod(1))]
    tried_before = sizes.prod(1).cumsum() - sizes.prod(1)  # dropped objects count too
    sizes = sizes[tried_before < 4 * rng.uniform(0.75, 0.9)]
    spots = rng.uniform(-1, 1, (len(sizes), _TRIES, 2)) * (1 - sizes / 2)[:, None]
    centres, kept = np.empty_like(sizes), 0
    for size, tries in zip(sizes.copy(), spots, strict=True):
        is_free = (np.abs(tries[:, None] - centres[:kept]) >= (size + sizes[:kept]) / 2).any(2).all(1)
        if is_free.any():
            sizes[kept], centres[kept] = size, tries[is_free.argmax()]
            kept += 1
    return sizes[:kept], centres[:kept]


def _on_perimeters(sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    offsets = rng.uniform(-0.5, 0.5, sizes.shape)
    along_x = rng.random(len(sizes)) * sizes.sum(1) < sizes[:, 0]
    offsets[np.arange(len(sizes)), along_x.astype(int)] = rng.integers(2, size=len(sizes)) - 0.5
    return offsets * sizes


def _draw_nets(
    owners: np.ndarray, positions: np.ndarray, reach: float, density: float, rng: np.random.Generator
) -> dict[int, list[int]]:
    is_driver, nets = rng.random(len(owners)) < 0.3, dict[int, list[int]]()
    drivers, sinks = np.flatnonzero(is_driver), np.flatnonzero(~is_driver)
    for first in range(0, len(drivers), _DRIVERS_AT_ONCE):
        some = drivers[first : first + _DRIVERS_AT_ONCE]
        distances = np.abs(positions[some, None] - positions[sinks]).sum(2)
        chances = np.minimum(0.9, density * np.exp(-distances / reach)) * (owners[some, None] != owners[sinks])
        for driver, sink in zip(*np.nonzero(rng.random(chances.shape) < chances), strict=True):
            nets.setdefault(some[driver], []).append(sinks[sink])
    return nets


def _join_isolated(
    nets: dict[int, list[int]], owners: np.ndarray, positions: np.ndarray, rng: np.random.Generator
) -> None:
    drivers = np.array(list(nets), int)
    for alone in np.setdiff1d(owners, owners[[*nets, *chain(*nets.values())]]) if nets else ():
        pin = rng.choice(np.flatnonzero(owners == alone))
        nets[drivers[np.abs(positions[drivers] - positions[pin]).sum(1).argmin()]].append(pin)
