"""The random-horizon claims, on the mountain car and the double well. Each estimator has its own rates."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult, TrialResult
from heliostat.statistics import mean_interval, paired_interval

CAR, SHALLOW, DEEP = "Mountain car, K = 16, 5 seeds", "Double well, h = 1, 5 seeds", "Double well, h = 4, 5 seeds"
NEAR_OPTIMAL = -3.290  # at h = 4
UNBIASED = Arm(values={"lr": "0.01,0.03,0.1", "evaluations": 1}, seeds=5)
BIASED = Arm(values={"estimator": "biased", "lr": "3,10,30", "evaluations": 1}, seeds=5)


def well(height: int, **values: Any) -> Arm:
    return Arm(preset="double_well", values={"env_args": {"height": height}, "evaluations": 1, **values}, seeds=5)


SAME_RATE = well(1, estimator="trajectory,biased")
DEEP_UNBIASED = well(4)
DEEP_BIASED = well(4, estimator="biased", lr=100)

on_car = partial(claim, setting=CAR, arms={"study": UNBIASED})
on_shallow_well = partial(claim, setting=SHALLOW, arms={"study": SAME_RATE})
on_deep_well = partial(claim, setting=DEEP, arms={"study": DEEP_UNBIASED})


def iterations_until(trial: TrialResult, metric: str, is_met: Callable[[np.ndarray], np.ndarray]) -> float:
    steps, values = trial.curves()[metric]
    return steps[is_met(values)].min(initial=1 + trial.config["steps"])


def median_by_rate(study: StudyResult) -> dict[float, float]:
    """The median iterations until Ẑ < 300 at each learning rate, or infinity if a seed failed at it."""
    medians = {}
    for each in study.configs:
        counts = (iterations_until(trial, "learner/mean_length", lambda z: z < 300) for trial in each.trials)
        medians[each.config["lr"]] = float(np.median(list(counts))) if each.status == "finished" else math.inf
    return medians


def within_5_percent(study: StudyResult) -> np.ndarray:
    bound = 1.05 * NEAR_OPTIMAL
    return np.array([iterations_until(each, "exact/return", lambda j: j > bound) for each in study.trials])


@on_car("The unbiased form soon shortens its episodes (median iterations to Ẑ < 300, rate 0.03)", gated=True)
def unbiased_is_quick(study: StudyResult) -> Finding:
    return Finding.within(median_by_rate(study)[0.03], 1, 15)


@on_car("The unbiased form ends well (median return of the last 10 iterations)", gated=True)
def unbiased_ends_well(study: StudyResult) -> Finding:
    late = [each.curves()["episode/return"].values[-10:].mean() for each in study.trials if each.config["lr"] == 0.03]
    return Finding.above(float(np.median(late)), -240)


@on_car(
    "At its best safe rate, the biased form needs more iterations than the unbiased (ratio of medians)",
    source="paper",
    gated=True,
    published="Clearly better convergence (abstract; no values)",
    arms={"unbiased": UNBIASED, "biased": BIASED},
)
def biased_is_slower(unbiased: StudyResult, biased: StudyResult) -> Finding:
    ours, usual = median_by_rate(unbiased), median_by_rate(biased)
    rows = (", ".join(f"{lr:g}: {n:g}" for lr, n in each.items()) for each in (ours, usual))
    note = "; ".join(rows).replace("inf", "failed")
    return Finding.above(min(usual.values()) / min(ours.values()), 1.5, note)


@on_shallow_well("The deterministic form nears the bound of -1.854 (exact J)", source="paper", gated=True)
def deterministic_form_converges(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(study.values("exact/return", estimator="trajectory")), -1.92)


@on_shallow_well(
    "At the unbiased form's rate the biased one hardly moves, which shows only the missing scale", gated=True
)
def biased_lacks_the_scale(study: StudyResult) -> Finding:
    return Finding.below(mean_interval(study.values("exact/return", estimator="biased")), -3)


@on_deep_well(
    "In a deep well the unbiased form gets within 5% of the near-optimal control (most iterations)", gated=True
)
def deep_well_is_quick(study: StudyResult) -> Finding:
    return Finding.within(within_5_percent(study).max(), 1, 60)


@on_deep_well("In a deep well the unbiased form stays near the optimum (exact J)", gated=True)
def deep_well_ends_well(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(study.values("exact/return")), -3.4)


@on_deep_well(
    "In a deep well the unbiased form beats the biased one at that one's rate of 100 (iterations saved)",
    source="paper",
    arms={"unbiased": DEEP_UNBIASED, "biased": DEEP_BIASED},
)
def beats_the_tuned_biased_form(unbiased: StudyResult, biased: StudyResult) -> Finding:
    ours, usual = within_5_percent(unbiased), within_5_percent(biased)
    return Finding.above(paired_interval(usual, ours), 0, f"{ours.mean():.0f} against {usual.mean():.0f}")
