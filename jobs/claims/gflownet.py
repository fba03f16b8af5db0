"""The GFlowNet claims. Intervals are over seeds, and errors are exact wherever the states can be listed."""

import math
from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval, paired_interval, ratio_interval

AS_PUBLISHED = {"normalise_reward": False, "evaluations": 1, "metropolis": False, "deliver": "network"}


def arm(**values: Any) -> Arm:
    return Arm(values=AS_PUBLISHED | values, seeds=3, first_seed=100)


def permutations(items: int, **values: Any) -> Arm:
    return arm(env="permutations", env_args={"items": items}, **values)


STABLE = {"loss": "sdb", "scale": "flow", "penalty": 0}
PENALTIES = arm(penalty="0,0.001,0.01,0.1", metropolis=True)
# The stop is far above the claim's 50, which one batch of early walks can pass by chance.
FROM_ZERO = arm(penalty="0,0.001", log_z_offset=-math.log(7 * 7), max_mean_length=150)
STABLE_GRID = arm(**STABLE)
FIXED = arm(backward="fixed", penalty=0, steps=3000)
LARGE = permutations(20, steps=1500, max_episode_steps=100, metropolis=True, deliver="best")
# An L1 of 10,000 draws varies by half from seed to seed, so three seeds cannot tell two good samplers apart.
CONTEST = Arm(values=LARGE.options["values"], seeds=20, first_seed=200)
STABLE_LARGE = permutations(20, steps=1500, max_episode_steps=100, **STABLE)
SMALL, STABLE_SMALL = (permutations(4, steps=2000, **each) for each in ({}, STABLE))
GRID = "7×7 grid, 4,000 updates, 3 seeds"

on_penalties = partial(claim, setting=GRID, arms={"study": PENALTIES})
on_stable = partial(claim, source="paper", setting=GRID, arms={"stable": STABLE_GRID, "study": PENALTIES})
on_fixed = partial(
    claim, source="paper", setting="7×7 grid, 3,000 updates, 3 seeds", arms={"study": FIXED}, scale="long"
)
on_large = partial(claim, setting="Permutations of 20 items, 1,500 updates, 10,000 samples, 3 seeds")


def of(study: StudyResult, metric: str, **where: Any) -> np.ndarray:
    return study.values(metric if "/" in metric else f"evaluation/{metric}", **where)


def mean(study: StudyResult, metric: str, **where: Any) -> Interval:
    return mean_interval(of(study, metric, **where))


def share_of_bounds(study: StudyResult, bounds: dict[str, float], **where: Any) -> Interval:
    """Several upper bounds as one: each seed's largest figure over its bound."""
    return mean_interval(np.max([of(study, name, **where) / bound for name, bound in bounds.items()], axis=0))


def within_bounds(study: StudyResult, bounds: dict[str, float], **where: Any) -> Finding:
    note = ", ".join(
        f"{name} {of(study, name, **where).mean():.3g} (at most {bound:g})" for name, bound in bounds.items()
    )
    return Finding.below(share_of_bounds(study, bounds, **where), 1, note)


def lower(ours: np.ndarray, theirs: np.ndarray, note: str = "") -> Finding:
    return Finding.below(ratio_interval(ours, theirs), 1, f"{ours.mean():.3g} against {theirs.mean():.3g}{note}")


@claim(
    "The delivered draws beat the better of Metropolis-Hastings and resampling uniform states, at equal reward calls "
    "(ratio of L1 of the fixed points' law)",
    setting="Permutations of 20 items, 1,500 updates, 10,000 samples, 20 seeds",
    arms={"study": CONTEST},
)
def rival(study: StudyResult) -> Finding:
    validation, test = (
        np.array([of(study, f"{split}/{name}/error") for name in ("metropolis", "resampling")])
        for split in ("validation", "test")
    )
    theirs = test[validation.argmin(0), np.arange(test.shape[1])]
    chosen = {row["sampler"] for trial in study.trials for row in trial.summary() if "delivered" in row["sampler"]}
    network, corrected = (of(study, f"test/{name}/error").mean() for name in ("network", "reweighted"))
    note = f"; the network has {network:.3g}, and {corrected:.3g} reweighted; {', '.join(sorted(chosen))}"
    return lower(of(study, "test/error"), theirs, note)


@on_large("Reweighting the network's walks lowers their error (ratio of L1)", arms={"study": LARGE})
def reweighting_helps(study: StudyResult) -> Finding:
    return lower(of(study, "test/reweighted/error"), of(study, "test/network/error"))


@on_penalties(
    "With λ = 0.001, detailed balance is exact and short (largest share of a bound)", source="paper", gated=True
)
def small_penalty(study: StudyResult) -> Finding:
    bounds = {"error": 0.03, "length": 4, "log_z_error": 0.05}
    return within_bounds(study, bounds, penalty=0.001).against("no penalty", share_of_bounds(study, bounds, penalty=0))


@on_penalties("With λ = 0.01, detailed balance nears the shortest length, 2.297 (largest share of a bound)")
def middle_penalty(study: StudyResult) -> Finding:
    return within_bounds(study, {"error": 0.04, "length": 2.55}, penalty=0.01)


@on_penalties("With λ = 0.1, walks are shorter than with λ = 0.001 or 0.01 (difference in length)")
def large_penalty_is_shorter(study: StudyResult) -> Finding:
    *others, own = (of(study, "length", penalty=each) for each in (0.001, 0.01, 0.1))
    return Finding.below(paired_interval(own, np.min(others, axis=0)), 0, f"length {own.mean():.3g}")


@on_penalties("With λ = 0.1, the sampler is biased (L1)", source="paper", gated=True)
def large_penalty_is_biased(study: StudyResult) -> Finding:
    biased, control = (mean(study, "error", penalty=each) for each in (0.1, 0.001))
    return Finding.above(biased, 0.04).against("λ = 0.001", control)


@claim(
    "With no penalty and log Z starting at 0, the walks pass 50 steps (length)",
    gated=True,
    setting=f"{GRID}, stopped at a length of 150",
    arms={"study": FROM_ZERO},
)
def no_penalty_explodes_from_zero(study: StudyResult) -> Finding:
    free, penalised = (mean(study, "learner/mean_length", penalty=each) for each in (0, 0.001))
    return Finding.above(free, 50).against("λ = 0.001", penalised)


@on_penalties(
    "With no penalty and log Z starting at its default, log N, the walks pass 50 steps (length)",
    published="Unbounded on the 20⁴ grid, not on this one (second-hand)",
)
def no_penalty_explodes(study: StudyResult) -> Finding:
    note = f"log Z error {of(study, 'log_z_error', penalty=0).mean():.2g}"
    return Finding.above(mean(study, "length", penalty=0), 50, note)


@on_stable("The stable loss in the flow scale stays short with no penalty (length)", gated=True)
def stable_is_short(stable: StudyResult, study: StudyResult) -> Finding:
    return Finding.below(mean(stable, "length"), 5).against("detailed balance", mean(study, "length", penalty=0))


@on_stable("The stable loss is less exact than detailed balance with λ = 0.001 (ratio of L1)")
def stable_is_less_exact(stable: StudyResult, study: StudyResult) -> Finding:
    return Finding.above(ratio_interval(of(stable, "error"), of(study, "error", penalty=0.001)), 1)


@on_penalties("With λ = 0.001, the network beats Metropolis-Hastings at equal reward calls (ratio of L1)")
def beats_metropolis(study: StudyResult) -> Finding:
    ours, chain, floor = (
        of(study, f"{name}/error", penalty=0.001) for name in ("evaluation", "metropolis", "histogram")
    )
    return lower(ours, chain, f"; as many exact samples give {floor.mean():.3g}")


@on_large(
    "On a large space the log scale learns (largest share of a bound)",
    source="paper",
    published="L1 0.041, log Z error 0.023 (second-hand)",
    arms={"study": LARGE},
)
def log_scale_learns(study: StudyResult) -> Finding:
    return within_bounds(study, {"error": 0.15, "log_z_error": 0.3})


@on_large(
    "On a large space the flow scale collapses (L1 of the fixed points' law)",
    source="paper",
    gated=True,
    published="0.452 (second-hand)",
    arms={"study": STABLE_LARGE, "log": LARGE},
)
def flow_scale_collapses(study: StudyResult, log: StudyResult) -> Finding:
    return Finding.above(mean(study, "error"), 0.35).against("the log scale", mean(log, "error"))


@claim(
    "The log scale beats the flow scale on a small space (ratio of L1)",
    setting="Permutations of 4 items, 2,000 updates, 3 seeds",
    arms={"log": SMALL, "flow": STABLE_SMALL},
    scale="long",
)
def log_scale_wins_when_small(log: StudyResult, flow: StudyResult) -> Finding:
    return lower(of(log, "error"), of(flow, "error"))


@on_fixed("A fixed backward policy needs no penalty (L1)")
def fixed_is_exact(study: StudyResult) -> Finding:
    return Finding.below(mean(study, "error"), 0.02)


@on_fixed("With a fixed backward policy, the length is within 3% of the solved 65.83")
def fixed_has_the_solved_length(study: StudyResult) -> Finding:
    return Finding.within(mean(study, "length"), 63.86, 67.80)


PUBLISHED = Arm(preset="paper", values={"metropolis": False}, seeds=3)
ON_PUBLISHED = "Permutations of 8 items, 100,000 updates of 512 walks, 3 seeds"
on_published = partial(claim, setting=ON_PUBLISHED, arms={"study": PUBLISHED}, scale="long", source="paper")


@on_published(
    "The sampler matches the published error to a quarter (L1 of the fixed points' law)",
    published="0.036, with a log Z error of 0.018 (second-hand)",
)
def published_error(study: StudyResult) -> Finding:
    note = (
        f"log Z error {of(study, 'log_z_error').mean():.3g}; L1 over all 40,320 states {of(study, 'error').mean():.3g}"
    )
    return Finding.below(mean(study, "statistic_error"), 0.045, note)


@on_published(
    "The sampler matches the published length to 5% (states + 1, as the official code counts)",
    published="2.80 (second-hand)",
)
def published_length(study: StudyResult) -> Finding:
    return Finding.within(mean_interval(of(study, "length") + 1), 2.66, 2.94)
