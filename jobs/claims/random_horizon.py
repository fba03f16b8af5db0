"""The random-horizon claims, on the mountain car and the double well. Each estimator has its own rates."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim, every_run
from heliostat.results import StudyResult, TrialResult
from heliostat.statistics import mean_interval, paired_interval, ratio_interval

NEAR_OPTIMAL = -3.290  # at h = 4
# Each rate was the quickest of three on seeds 0 to 4, among those at which no seed failed.
AS_PUBLISHED = {"longest_step": None, "evaluations": 1}
UNBIASED = Arm(values=AS_PUBLISHED | {"lr": 0.03}, seeds=6, first_seed=100)
BIASED = Arm(values=AS_PUBLISHED | {"estimator": "biased", "lr": 10, "steps": 50}, seeds=6, first_seed=100)
# The default's longest step was chosen among 0.1, 0.2 and 1, on seeds below 50.
CUT, UNCUT = (Arm(values=each, seeds=20, first_seed=200) for each in ({"evaluations": 1}, AS_PUBLISHED))


def well(height: int, **values: Any) -> Arm:
    return Arm(preset="double_well", values={"env_args": {"height": height}, "evaluations": 1, **values}, seeds=5)


SAME_RATE = well(1, estimator="trajectory,biased")
DEEP_UNBIASED = well(4)
DEEP_BIASED = well(4, estimator="biased", lr=100)

on_car = partial(
    claim,
    setting="Mountain car, K = 16, 6 seeds, steps uncut; rates 0.03 (unbiased) and 10 (biased), tuned on other seeds",
    arms={"unbiased": UNBIASED, "biased": BIASED},
)
on_deep_well = partial(claim, setting="Double well, h = 4, 150 iterations, 5 seeds")


def iterations_until(trial: TrialResult, metric: str, is_met: Callable[[np.ndarray], np.ndarray]) -> float:
    steps, values = trial.curves()[metric]
    return steps[is_met(values)].min(initial=1 + trial.config["steps"])


def until_short(study: StudyResult) -> np.ndarray:
    return np.array([iterations_until(each, "learner/mean_length", lambda z: z < 300) for each in study.trials])


def within_5_percent(study: StudyResult) -> np.ndarray:
    bound = 1.05 * NEAR_OPTIMAL
    return np.array([iterations_until(each, "exact/return", lambda j: j > bound) for each in study.trials])


def late_returns(study: StudyResult) -> list[float]:
    return [each.curves()["episode/return"].values[-10:].mean() for each in study.trials]


def diverged(study: StudyResult) -> str:
    return f"{sum(each.status == 'diverged' for each in study.trials)} of {len(study.trials)} seeds diverged"


@claim(
    "In every run the default, whose steps are cut to 0.2, ends well (mean return of the last 10 of 100 iterations)",
    setting="Mountain car, K = 16, 20 seeds",
    arms={"study": CUT, "uncut": UNCUT},
)
def the_default_is_safe(study: StudyResult, uncut: StudyResult) -> Finding:
    found = Finding.above(every_run(late_returns(study)), -240, f"{diverged(study)}; uncut, {diverged(uncut)}")
    return found.against("uncut steps", every_run(late_returns(uncut)))


@on_car("The unbiased form soon shortens its episodes (iterations to a mean length below 300)")
def unbiased_is_quick(unbiased: StudyResult, biased: StudyResult) -> Finding:
    ours, usual = until_short(unbiased), until_short(biased)
    note = "by seed: " + ", ".join(f"{each:g}" for each in ours)
    return Finding.below(mean_interval(ours), 15, note).against("the biased form", mean_interval(usual))


@on_car("The unbiased form ends well (mean return of the last 10 of 100 iterations)", arms={"study": UNBIASED})
def unbiased_ends_well(study: StudyResult) -> Finding:
    first = mean_interval([each.curves()["episode/return"].values[0] for each in study.trials])
    return Finding.above(mean_interval(late_returns(study)), -240, diverged(study)).against("before any update", first)


@on_car(
    "The tuned biased form needs 1.5 times the unbiased form's iterations to a mean length below 300 (ratio)",
    source="paper",
    published="Clearly better convergence (abstract; no values)",
)
def biased_is_slower(unbiased: StudyResult, biased: StudyResult) -> Finding:
    return Finding.above(ratio_interval(until_short(biased), until_short(unbiased)), 1.5)


@claim(
    "The deterministic unbiased form nears the bound of -1.854 (exact J)",
    source="paper",
    gated=True,
    setting="Double well, h = 1, 150 iterations, 5 seeds",
    arms={"study": SAME_RATE},
)
def deterministic_form_converges(study: StudyResult) -> Finding:
    ours, usual = (mean_interval(study.values("exact/return", estimator=name)) for name in ("trajectory", "biased"))
    return Finding.above(ours, -1.92).against("the biased form at the same rate, which lacks the scale", usual)


@on_deep_well(
    "In a deep well the unbiased form ends near the best known return of -3.29 (exact J)",
    gated=True,
    arms={"study": DEEP_UNBIASED},
)
def deep_well_ends_well(study: StudyResult) -> Finding:
    first = mean_interval([each.curves()["exact/return"].values[0] for each in study.trials])
    return Finding.above(mean_interval(study.values("exact/return")), -3.4).against("at the first iteration", first)


@on_deep_well(
    "In a deep well the unbiased form gets within 5% of the best known return sooner than the biased form at its own "
    "rate of 100 (iterations saved)",
    source="paper",
    arms={"unbiased": DEEP_UNBIASED, "biased": DEEP_BIASED},
)
def beats_the_tuned_biased_form(unbiased: StudyResult, biased: StudyResult) -> Finding:
    ours, usual = within_5_percent(unbiased), within_5_percent(biased)
    return Finding.above(paired_interval(usual, ours), 0, f"{ours.mean():.0f} against {usual.mean():.0f}")
