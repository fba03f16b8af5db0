"""Which steps each metric has, and the checks on what a job logs."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any

from heliostat.storage.records import SYSTEM_PREFIX


@dataclass(slots=True)
class Series:
    name: str
    step: float = -math.inf  # the highest
    value: float = math.nan
    logged: array = field(default_factory=lambda: array("q"))  # this attempt's steps, sorted
    inherited: Container[int] = ()  # steps from before the checkpoint


class Metrics:
    def __init__(self) -> None:
        self.series: dict[str, Series] = {}

    def add(self, step: int, metrics: Mapping[str, Any]) -> dict[str, float]:
        """Check and note a step's values, and return them without any that repeat a step before the checkpoint."""
        counted = {}
        for name, value in metrics.items():
            if type(value) is not float:
                value = _as_number(name, value)
            series = self.series.get(name) or self._new_series(name)
            if step > series.step:
                series.step, series.value = step, value
                series.logged.append(step)
            elif not _insert(series, step):
                continue
            counted[series.name] = value
        return counted

    def highest_step(self, name: str) -> float:
        return series.step if (series := self.series.get(name)) else -math.inf

    def _new_series(self, name: Any) -> Series:
        if not isinstance(name, str) or not name or name.startswith(SYSTEM_PREFIX):
            raise ValueError(f"A metric's name must be text that does not start with {SYSTEM_PREFIX!r}: {name!r}.")
        plain = name.encode().decode()  # an enum's member becomes its text, and a lone surrogate fails at the call
        return self.series.setdefault(plain, Series(plain))


def _insert(series: Series, step: int) -> bool:
    """Note a step that is not the highest. False if it repeats one from before the checkpoint, which stands."""
    position = bisect_left(series.logged, step)
    if position < len(series.logged) and series.logged[position] == step:
        raise ValueError(
            f"The metric {series.name!r} was logged twice at step {step}. Use another step or another name."
        )
    series.logged.insert(position, step)
    return step not in series.inherited


def as_step(step: Any) -> int:
    """Return a step as an int. A whole number of any type counts, such as the 50.0 that Trainers log."""
    try:
        whole = int(step)
        if whole != step:
            raise ValueError
        return array("q", [whole])[0]
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise TypeError(f"A step must be a 64-bit integer, not {step!r}.") from None


def _as_number(name: str, value: Any) -> float:
    try:
        if isinstance(value, str | bytes):
            raise TypeError
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"The metric {name!r} must be one number, not {value!r:.80}.") from None
