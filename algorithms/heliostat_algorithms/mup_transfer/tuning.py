"""The procedure: after a narrow, early sweep over rates, widen it, look later, or take its winner."""

from dataclasses import dataclass

from heliostat_algorithms.mup_transfer.selection import Sweep

FEWEST_SEEDS = 3  # single seeds disagree by a grid step
_MOST_RATES = 21


@dataclass(frozen=True)
class Round:
    rates: list[float]
    stop_share: float
    reason: str


def first_round(lr: float, stop_share: float) -> Round:
    rates = [lr * 2.0**power for power in range(-3, 4)]
    return Round(rates, stop_share, f"Sweeping {len(rates)} rates for {stop_share:.0%} of the run.")


def next_round(sweep: Sweep[float], stop_share: float) -> Round | None:
    if (rates := widened_grid(sweep)) and len(rates) <= _MOST_RATES:
        return Round(rates, stop_share, f"The best rate, {sweep.leader():.3g}, is at the grid's edge. Widening it.")
    if stop_share < 1 and not has_settled(sweep):
        later = min(2 * stop_share, 1)
        return Round(sorted(sweep.settings), later, f"The best rate still moves. Looking at {later:.0%} of the run.")
    return None


def widened_grid(sweep: Sweep[float]) -> list[float] | None:
    """Add two more factors of 2 past the edge that the leader is at. None if it is at neither."""
    rates = sorted(sweep.settings)
    best = sweep.leader()
    if best == rates[0]:
        return [best / 4, best / 2, *rates]
    return [*rates, best * 2, best * 4] if best == rates[-1] else None


def has_settled(sweep: Sweep[float]) -> bool:
    """Whether the leader has moved by at most one grid step since half way."""
    rates = sorted(sweep.settings)
    return abs(rates.index(sweep.leader()) - rates.index(sweep.leader(0.5))) <= 1


def savings(trial_cost: dict[str, float], trials: int) -> dict[str, float]:
    """Compare the cost with that of the same trials at full width and length, from `transfer.trial_cost`."""
    sweep, check, wide_sweep = trials * trial_cost["narrow"], trial_cost["check"], trials * trial_cost["wide"]
    return {
        "sweep": sweep,
        "check": check,
        "wide_run": trial_cost["wide"],
        "wide_sweep": wide_sweep,
        "saved_share": 1 - (sweep + check) / wide_sweep,
    }
