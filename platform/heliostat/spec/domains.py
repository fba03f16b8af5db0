"""The ways in which one field is swept: a grid of options, or a distribution."""

import itertools
import math
import random
from bisect import bisect_right
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from heliostat.spec.trees import as_text

PLAIN_KINDS = ("choice", "randint", "uniform", "loguniform")  # those that every searcher knows
_FARTHEST_TAIL = 1e-9


@dataclass(frozen=True)
class Grid:
    options: list[Any]

    def __str__(self) -> str:
        return ",".join(map(as_text, self.options))


@dataclass(frozen=True)
class Domain:
    """A sampled field.

    The `arguments` are the options of a `choice`, pairs of an option and its weight for `weighted`, the bounds of
    `randint`, `uniform` and `loguniform`, the mean and deviation of `normal` and of the logarithm of `lognormal`, or
    the two shapes of `beta`. A `q` before a continuous kind rounds it to multiples of a third argument.
    """

    kind: str
    arguments: list[Any]

    def __str__(self) -> str:
        return ":".join([self.kind, *map(as_text, self.arguments)])

    def sample(self, rng: random.Random) -> Any:
        if self.kind == "choice":
            return rng.choice(self.arguments)
        return rng.randrange(*self.arguments) if self.kind == "randint" else self.quantile(rng.random())

    def quantile(self, share: float) -> Any:
        """Return the value below which `share` of the draws lie, for any kind but `choice` and `randint`."""
        if self.kind == "weighted":
            totals = list(itertools.accumulate(weight for _, weight in self.arguments))
            return self.arguments[bisect_right(totals[:-1], share * totals[-1])][0]
        if self.kind.startswith("q"):
            return self.rounded(Domain(self.kind[1:], self.arguments[:2]).quantile(share))
        first, second = self.arguments
        if self.kind == "uniform":
            return first + (second - first) * share
        if self.kind == "loguniform":
            return min(max(math.exp(math.log(first) + (math.log(second) - math.log(first)) * share), first), second)
        if self.kind == "beta":
            from scipy.special import betaincinv

            return float(betaincinv(first, second, share))
        normal = NormalDist(first, second).inv_cdf(min(max(share, _FARTHEST_TAIL), 1 - _FARTHEST_TAIL))
        return normal if self.kind == "normal" else math.exp(normal)

    def rounded(self, value: float) -> float:
        """For a kind with `q`, return the nearest multiple of its unit that lies within its bounds."""
        low, high, unit = self.arguments
        count = round(value / unit)
        if self.kind.endswith("uniform"):
            count = min(max(count, math.ceil(low / unit - 1e-9)), math.floor(high / unit + 1e-9))
        return count * unit if isinstance(unit, int) else float(f"{count * unit:.12g}")


def listed_values(setting: Any) -> list[Any]:
    """Return the options of a grid or a choice, or a single value as a list. Other distributions list none."""
    if isinstance(setting, Domain):
        return setting.arguments if setting.kind == "choice" else []
    return setting.options if isinstance(setting, Grid) else [setting]
