"""What a claims file is written with."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from heliostat_base.statistics import Interval

Verdict = Literal["holds", "fails", "inconclusive", "not run"]


class Arm:
    """One study. The keywords are those of `Job.run`; a value may be a `Dataset`.

    With `gpus`, the claim is `not run` on a cluster that lacks them.
    """

    def __init__(self, **options: Any) -> None:
        self.options = options


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    measured: float | Interval | None = None
    note: str = ""
    required: str = ""

    @classmethod
    def below(cls, measured: float | Interval, bound: float, note: str = "") -> "Finding":
        low, high = _ends(measured)
        return cls(_verdict(high < bound, low < bound), measured, note, f"< {bound:g}")

    @classmethod
    def above(cls, measured: float | Interval, bound: float, note: str = "") -> "Finding":
        low, high = _ends(measured)
        return cls(_verdict(low > bound, high > bound), measured, note, f"> {bound:g}")

    @classmethod
    def within(cls, measured: float | Interval, lowest: float, highest: float, note: str = "") -> "Finding":
        low, high = _ends(measured)
        verdict = _verdict(lowest <= low and high <= highest, lowest <= high and low <= highest)
        return cls(verdict, measured, note, f"{lowest:g} to {highest:g}")


def _ends(measured: float | Interval) -> tuple[float, float]:
    if isinstance(measured, Interval) and measured.low is not None and measured.high is not None:
        return measured.low, measured.high
    value = measured.mean if isinstance(measured, Interval) else float(measured)
    value = value if math.isfinite(value) else math.nan  # a diverged run supports no claim
    return value, value


def _verdict(certainly: bool, possibly: bool) -> Verdict:
    if certainly:
        return "holds"
    return "inconclusive" if possibly else "fails"


@dataclass(frozen=True)
class Claim:
    check: Callable[..., Finding]
    statement: str
    source: Literal["paper", "ours"]
    gated: bool
    setting: str
    published: str
    scale: str
    arms: Mapping[str, Arm | Callable[..., Arm]] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.check.__name__


def claim(
    statement: str,
    *,
    arms: Mapping[str, Arm | Callable[..., Arm]],
    source: Literal["paper", "ours"] = "ours",
    gated: bool = False,
    setting: str = "",
    published: str = "",
    scale: str = "default",
) -> Callable[[Callable[..., Finding]], Claim]:
    """Turn a function of study results, one keyword for each arm, into a claim.

    Args:
        arms: The studies needed, in order. An arm may be a function of the results before it, so that
            one arm can tune and the next can report on other seeds.
        source: Whose statement it is.
        gated: Whether a correct implementation meets it at this scale. If it does not hold, the exit status is 1.
        setting: The model, data and sizes, in words.
        published: The paper's figure.
        scale: Claims of a scale other than `default` run on request.
    """
    return lambda check: Claim(check, statement, source, gated, setting, published, scale, arms)
