"""Simulated judges: a probability for each ordered pair and judge, answered by binomial draws."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from heliostat_algorithms.ranking.arena import Array, Ask, Counts, Pair, Tally, streams
from heliostat_algorithms.ranking.config import Simulation, check_size
from heliostat_base.errors import UsageError

_SHARP, _FAINT, _MODEST, _CONTRARIAN = 0.3, 0.03, 0.1, -0.45  # leans p - 1/2 towards the better item


class SimulatedJudges:
    """Judges of whom u prefers i to j with `probabilities[i, j, u]`. `truth` is the order behind them, if known."""

    kind, is_capped = "simulated", False

    def __init__(
        self, probabilities: Array, seed: Sequence[int], prices: Array | None = None, truth: list[int] | None = None
    ) -> None:
        if probabilities.ndim != 3 or probabilities.shape[0] != probabilities.shape[1] or not probabilities.shape[2]:
            raise UsageError(
                f"The probabilities must have the shape (items, items, judges), not {probabilities.shape}."
            )
        size, _, judges = probabilities.shape
        check_size(size, judges)
        others = ~np.eye(size, dtype=bool)
        forward, backward = probabilities[others], probabilities.transpose(1, 0, 2)[others]
        if not (np.allclose(forward + backward, 1, atol=1e-6) and (abs(forward - 0.5) <= 0.5).all()):
            raise UsageError("The probabilities must lie between 0 and 1, with p[i, j, u] + p[j, i, u] = 1.")
        self.items = [f"item {number}" for number in range(size)]
        self.names = [f"simulated {number}" for number in range(judges)]
        self.prices, self.truth = np.zeros(judges) if prices is None else prices, truth
        self.failed, self.ties, self.calls = np.zeros((3, judges), dtype=np.int64)
        self._probabilities = probabilities
        self._generator = streams(seed, 1)
        self._everyone = np.arange(judges)

    @property
    def dollars(self) -> Array:
        return self.calls * self.prices

    def available(self, pair: Pair) -> Counts:
        return self._everyone

    def answer(self, asks: Sequence[Ask]) -> list[Tally]:
        tallies = []
        for pair, judges, counts, total in asks:
            won = self._generator(pair).binomial(counts, self._probabilities[pair][judges])
            self.calls[judges] += counts
            tallies.append(Tally(won, counts - won, total))
        return tallies


def simulate(settings: Simulation, seed: Sequence[int]) -> SimulatedJudges:
    """Simulate judges of items whose true order is a random permutation."""
    generator, size, judges = np.random.default_rng([*seed, 2]), settings.items, settings.judges
    ranks = generator.permutation(size)
    lead = ranks - ranks[:, None]  # [i, j]: how many places i is ahead of j
    leans, prices = np.zeros((size, size, judges)), None
    match settings.setting:
        case "mixed":  # a third are coins, the others of rising sharpness; the sharper tend to cost more
            sharpness = np.maximum(0, np.linspace(0.9, -0.4, judges))
            leans[:] = expit(abs(lead)[..., None] * sharpness) - 0.5
            prices = 1e-4 * 10 ** (sharpness + generator.uniform(0, 1, judges))
        case "flat":
            leans[..., 0] = _SHARP
        case "adjacent":
            expert = np.triu(generator.integers(judges, size=(size, size)))
            strength = np.where(abs(lead) == 1, _SHARP, _FAINT)
            np.put_along_axis(leans, (expert + np.triu(expert, 1).T)[..., None], strength[..., None], axis=2)
        case "equal" | "contrarian":
            leans[:] = _MODEST
            leans[..., -1] = _CONTRARIAN if settings.setting == "contrarian" else _MODEST
    return SimulatedJudges(0.5 + np.sign(lead)[..., None] * leans, seed, prices, np.argsort(ranks).tolist())
