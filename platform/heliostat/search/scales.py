"""Notice when a job logs its objective on another scale than the budget that a scheduler divides."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from heliostat_base.errors import UsageError

# A job with a second stage may well run to twice its budget. One that mixes up batches and epochs is further off.
_FAR = 4
_TRIALS_THAT_END_ALIKE = 3


@dataclass
class ScaleCheck:
    """`field_name` holds `budget`, and the scheduler first decides at `first_rung`."""

    field_name: str
    budget: int
    first_rung: int
    planned_trials: int
    _short_ends: dict[str, int] = field(default_factory=dict)
    _has_reached_rung: bool = False

    def check(self, trial: str, objective: str, steps: Sequence[int], finished_at: int | None) -> None:
        """`steps` are the objective's. `finished_at` is the highest step of any metric, if the trial has finished."""
        first, last = int(steps[0]), int(steps[-1])
        if first > self.budget + 1 or last > _FAR * self.budget:
            step = first if first > self.budget + 1 else last
            raise self._disagreement(f"{objective!r} was logged at step {step}", "be judged before their time")
        self._has_reached_rung |= last >= self.first_rung
        if finished_at is None or self._has_reached_rung or len(steps) < 2:
            return
        # One trial may have stopped early. Not so if its other metrics ran to the budget, or if several end alike.
        self._short_ends[trial] = last
        ends = list(self._short_ends.values())
        end_alike = len(ends) >= min(_TRIALS_THAT_END_ALIKE, self.planned_trials) and len(set(ends)) == 1
        if end_alike or finished_at >= self.budget * (1 - 1 / _FAR):
            seen = (
                f"a whole trial logs {objective!r} only up to step {last}, before the first rung at {self.first_rung}"
            )
            advice = f" If the trials do end that early, pass --rung {max(last // 3, 1)}."
            raise self._disagreement(seen, "never be judged", advice)

    def _disagreement(self, seen: str, judged: str, more: str = "") -> UsageError:
        return UsageError(
            f"The scales of the budget and the objective disagree: the budget is {self.field_name}={self.budget}, and "
            f"{seen}. Configs would {judged}. Log the objective at a step that counts {self.field_name}, or name the "
            f"field that its steps count with @heliostat.job(budget=...).{more}"
        )
