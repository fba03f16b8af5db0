"""The sampling coreset: draw rows, forget those that the draws cover, and draw again from the rest."""

import math
from functools import partial

import numpy as np

from heliostat_algorithms.kcenter.neighbours import Nearest
from heliostat_algorithms.kcenter.points import Block, Points, farthest

ROUNDS = 8
_PROBES = 2048


def _uncovered(block: Block, nearest: Nearest, radius: float) -> Block:
    block = nearest.lower_reach(block)
    assert block.reach is not None
    return block[block.reach > radius]


def sample_to_size(points: Points, size: int, seed: int, device: str = "cpu") -> Block:
    """Draw a coreset of `size` rows. Each round keeps the farthest share, so that the last can take all left.

    The cut is a quantile among further random rows, so no round needs a distance for every row at once.
    """
    salts = np.random.default_rng(seed).integers(2**63, size=ROUNDS).tolist()
    rounds = min(ROUNDS, size)
    draws = size // rounds
    parts: list[Block] = []
    for number in range(max(1, rounds - 1)):
        sample, left = points.sample(draws + _PROBES, salts[number])
        if len(sample) <= size - number * draws and len(sample) < draws + _PROBES:
            return Block.join([*parts, sample])  # all that is left fits
        parts.append(sample[:draws])
        nearest = Nearest(sample.points[:draws], device)
        share = (draws / left) ** (1 / max(1, rounds - 1 - number))
        reach = nearest.lower_reach(sample[draws:]).reach
        assert reach is not None
        # Just below a probe's own distance, so that rounding cannot decide the fate of the rows that tie with it.
        radius = float(np.quantile(reach, 1 - share, method="lower")) * (1 - 1e-9)
        points = points.derive(partial(_uncovered, nearest=nearest, radius=radius))
    room = size - sum(map(len, parts))
    return Block.join([*parts, points.top(partial(farthest, count=room))[0]] if room else parts)


def sample_by_guessing(points: Points, k: int, guess: float, seed: int, device: str = "cpu") -> tuple[Block, float]:
    """A coreset, and the distance 2τ within which it covers every row.

    For τ ≥ OPT, a round of k ln n draws very likely covers half of what is left. If one does not, τ is doubled.
    """
    rng = np.random.default_rng(seed)
    draws = math.ceil(k * math.log(points.extent.rows + 1))
    while True:
        left, before = points, math.inf
        parts: list[Block] = []
        while True:
            sample, count = left.sample(draws, int(rng.integers(2**63)))
            if len(sample) < draws:
                return Block.join([*parts, sample]), 2 * guess
            if count > before / 2:
                break
            parts.append(sample)
            uncovered = partial(_uncovered, nearest=Nearest(sample.points, device), radius=2 * guess)
            left, before = left.derive(uncovered), count
        guess = 2 * guess or float(sample.reach.min())  # type: ignore[union-attr]
