"""What a claim's check measures, and the verdict that follows from it."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from numpy.typing import ArrayLike

from heliostat_base.statistics import Interval, checked_sample

Verdict = Literal["holds", "fails", "inconclusive", "not run"]


@dataclass(frozen=True)
class EveryRun:
    """The least and the greatest value among `n` runs."""

    low: float
    high: float
    n: int

    def __str__(self) -> str:
        span = f"{self.low:.4g}" if self.low == self.high else f"{self.low:.4g} to {self.high:.4g}"
        return f"{span} in {self.n:,} runs" if self.n > 1 else f"{span} in one run"


@dataclass(frozen=True)
class Exact:
    value: float

    def __str__(self) -> str:
        return f"{self.value:.4g}, exactly"


Measure = Interval | EveryRun | Exact


def every_run(values: ArrayLike) -> EveryRun:
    """For a statement about each run, such as a guarantee. One run that misses the bound refutes it."""
    sample = checked_sample(values, 1, 0.95)
    return EveryRun(float(sample.min()), float(sample.max()), len(sample))


def exact(value: float) -> Exact:
    """For a value that no seed changes, such as a closed form's error or the weights that differ in a replay."""
    return Exact(float(value))


def centre(measured: Measure) -> float:
    match measured:
        case Interval(mean):
            return mean
        case EveryRun(low, high):
            return (low + high) / 2
        case Exact(value):
            return value
    return float(measured)


def _has_spread(measured: Measure) -> bool:
    return isinstance(measured, Interval | EveryRun) and measured.n > 1


@dataclass(frozen=True)
class Bound:
    lowest: float
    highest: float
    includes_ends: bool

    def __str__(self) -> str:
        if self.includes_ends:
            return f"{self.lowest:g} to {self.highest:g}"
        return f"< {self.highest:g}" if self.lowest == -math.inf else f"> {self.lowest:g}"

    def admits(self, value: float) -> bool:
        if not math.isfinite(value):  # a diverged run supports no claim
            return False
        return self.lowest <= value <= self.highest if self.includes_ends else self.lowest < value < self.highest

    def judge(self, measured: Measure) -> Verdict:
        match measured:
            case Exact(value):
                return "holds" if self.admits(value) else "fails"
            case EveryRun(low, high, n):
                if not (self.admits(low) and self.admits(high)):
                    return "fails"
                return "holds" if n > 1 else "inconclusive"
            case Interval(_, low, high) if low is not None and high is not None:
                if self.admits(low) and self.admits(high):
                    return "holds"
                overlaps = self.admits(low) or self.admits(high) or (low <= self.lowest and self.highest <= high)
                return "inconclusive" if overlaps else "fails"
            case Interval(mean):
                return "inconclusive" if math.isfinite(mean) else "fails"
        return "holds" if self.admits(measured) else "fails"


@dataclass(frozen=True)
class Finding:
    """A verdict with its evidence. Only `below`, `above` and `within` can give `holds`."""

    verdict: Verdict
    measured: Measure | None = None
    note: str = ""
    bound: Bound | None = None
    control: str = ""

    def __post_init__(self) -> None:
        is_shown = self.bound and self.measured is not None and self.bound.judge(self.measured) == "holds"
        if self.verdict == "holds" and not is_shown:
            raise TypeError("A claim holds only by Finding.below, Finding.above or Finding.within.")

    @property
    def required(self) -> str:
        return str(self.bound or "")

    @classmethod
    def below(cls, measured: Measure, bound: float, note: str = "") -> "Finding":
        """Judge whether all of the measure is less than `bound`."""
        return cls._judged(measured, Bound(-math.inf, bound, includes_ends=False), note)

    @classmethod
    def above(cls, measured: Measure, bound: float, note: str = "") -> "Finding":
        """Judge whether all of the measure is greater than `bound`."""
        return cls._judged(measured, Bound(bound, math.inf, includes_ends=False), note)

    @classmethod
    def within(cls, measured: Measure, lowest: float, highest: float, note: str = "") -> "Finding":
        """Judge whether all of the measure lies between the two, which count as inside."""
        return cls._judged(measured, Bound(lowest, highest, includes_ends=True), note)

    @classmethod
    def _judged(cls, measured: Measure, bound: Bound, note: str) -> "Finding":
        return cls(bound.judge(measured), measured, note, bound)

    def against(self, control: str, measured: Measure) -> "Finding":
        """Add the same measure of a control, such as random search or the method switched off.

        A bound that the control meets too says nothing of the method, so the claim is then inconclusive.
        """
        if self.bound is None:
            return self
        passes = self.bound.judge(measured if _has_spread(measured) else Exact(centre(measured))) == "holds"
        text = f"{control}: {measured}" + (", which passes too" if passes else "")
        verdict = "inconclusive" if passes and self.verdict == "holds" else self.verdict
        return replace(self, verdict=verdict, control="; ".join(filter(None, (self.control, text))))
