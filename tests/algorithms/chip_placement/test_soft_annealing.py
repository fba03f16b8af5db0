"""Annealing with a price on overlap, against an optimum worked by hand."""

from dataclasses import replace

import numpy as np
import pytest

from heliostat_algorithms.chip_placement.circuit import Circuit, net_arrays
from heliostat_algorithms.chip_placement.legaliser import legalise
from heliostat_algorithms.chip_placement.soft_annealing import softly_annealed


def corridor():
    """Three blocks of 10 by 4 fill a die of 34 by 4 beside an obstacle. Wires chain them from it to a pad."""
    sizes = np.array([[10, 4], [10, 4], [10, 4], [4, 4], [0, 0]], float)
    corners = np.array([[100, 50], [100, 50], [100, 50], [100, 50], [134, 52]], float)
    nets = [[(first, 0, 0), (second, 0, 0)] for first, second in ((3, 2), (2, 0), (0, 1), (1, 4))]
    flags = np.arange(5) > 2, np.arange(5) < 4, np.ones(5, bool), np.zeros(5, int)
    die = np.array([[100, 50], [134, 54]], float)
    return Circuit(list("abcop"), sizes, corners, *flags, die=die, grid=np.ones(2), **net_arrays(nets))


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_one_order_that_does_not_double_back(seed):
    rng = np.random.default_rng(seed)
    annealed = softly_annealed(corridor(), 20_000, rng)
    assert annealed.legality() > 0.95
    placed = legalise(annealed, 1000, rng)
    assert (placed.corners[:, 0].tolist(), placed.hpwl()) == ([114, 124, 104, 100, 134], 32)


def test_it_turns_blocks_only_where_it_may():
    upright = corridor().turned(np.arange(5) < 3)
    for may_rotate, size in (True, [10, 4]), (False, [4, 10]):
        # Each block is wired to the die's bottom edge, to which its centre is nearer when it lies flat.
        die = np.array([[100, 50], [134, 60]], float)
        nets = [[(each, 0, 0), (4, -34 + 10 * each + 9, -2)] for each in range(3)]
        start = replace(upright, may_rotate=may_rotate, die=die, **net_arrays(nets))
        assert softly_annealed(start, 20_000, np.random.default_rng(0)).sizes[:3].tolist() == [size] * 3
