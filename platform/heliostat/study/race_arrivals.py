"""Read from storage how far a race's trial has come, and so what it has cost."""

import math

import numpy as np

from heliostat.results import as_judged
from heliostat.search.base import Means, are_finite
from heliostat.search.lengths import Yardstick
from heliostat.search.racing.ledger import Arrival
from heliostat.search.racing.readings import reading
from heliostat.spec.objective import Objective
from heliostat.storage.studies import StudyStore
from heliostat.storage.trials import TrialStore

_FAILED = Arrival(math.nan, math.nan, -1, 0, 0, has_failed=True)


def read_arrival(
    trial: TrialStore,
    study: StudyStore,
    objective: Objective,
    until: int | None,
    length: int | None,
    yardstick: Yardstick | None,
    means: Means | None,
) -> Arrival:
    """`means` are the objectives at the rung `until`, or None for a failure. `length` is that of a full training.

    A program has a `yardstick`, which turns its steps into the race's units. A trial that another study took further
    counts as if it had stopped at the rung. The race then spends the same whatever the home holds.
    """
    curves, last = trial.curves(), trial.last_attempt()
    if objective.name not in curves or last is None or last.end is None:
        return _FAILED
    steps, values = as_judged(objective, curves[objective.name])
    places = steps  # in the race's units
    if yardstick:
        positions = yardstick.positions(last.end.pace, steps.tolist()) if last.end.pace else None
        if not (positions or means):
            return _FAILED
        places = np.minimum(positions or [yardstick.budget] * len(steps), yardstick.budget)
    place, value, recent = reading(places, values, until)
    is_reused = last.start.study != study.id or last.start.started_at < study.spec.created_at
    reached = place if is_reused else int(places[-1])
    is_finished = last.end.status == "finished"
    has_ended = is_finished and reached == places[-1]
    is_sound = means is not None and are_finite(means)
    checkpoint = None if is_finished else trial.newest_checkpoint()
    if yardstick:
        done = yardstick.budget if has_ended and is_sound else reached
        saved = int(max(places[steps <= checkpoint.step], default=0)) if checkpoint else 0
    else:
        offset = int(any(each.steps[0] == 0 for each in curves.values()) or _counts_from_zero(int(steps[0]), length))
        done = reached + offset
        saved = checkpoint.step + offset if checkpoint else 0
        if has_ended and is_sound and length:
            # It may have run on for as long as it ever went without logging.
            done = min(done + (int(np.diff(steps).max()) if len(steps) > 1 else length), length)
        elif not is_reused and saved <= (length or 0):
            done = max(done, saved)
    return Arrival(
        value=value if is_sound else math.nan,
        recent=recent,
        logged_step=reached,
        steps=done,
        kept_steps=done if is_finished else min(done, saved),
        has_ended=bool(has_ended),
        has_failed=means is None,
        is_reused=is_reused,
    )


def _counts_from_zero(first_step: int, length: int | None) -> bool:
    """Whether a first value, such as one at step 99 of 1,000, closes a block of steps that began at 0."""
    return bool(length and first_step > 0 and length % first_step and not length % (first_step + 1))
