"""The GFlowNet claims. Figures are medians over 3 seeds, and exact wherever the states can be listed."""

import math
from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult


def arm(**values: Any) -> Arm:
    return Arm(values={"normalise_reward": False, "evaluations": 1, "metropolis": False, **values}, seeds=3)


def permutations(items: int, **values: Any) -> Arm:
    return arm(env="permutations", env_args={"items": items}, **values)


STABLE = {"loss": "sdb", "scale": "flow", "penalty": 0}
PENALTIES = arm(penalty="0,0.001,0.01,0.1", metropolis=True)
# The stop is far above the claim's 50, which one batch of early walks can pass by chance.
FROM_ZERO = arm(penalty="0,0.001", log_z_offset=-math.log(7 * 7), max_mean_length=150)
STABLE_GRID = arm(**STABLE)
FIXED = arm(backward="fixed", penalty=0, steps=3000)
LARGE, STABLE_LARGE = (permutations(20, steps=1500, max_episode_steps=100, **each) for each in ({}, STABLE))
SMALL, STABLE_SMALL = (permutations(4, steps=2000, **each) for each in ({}, STABLE))
GRID = "7×7 grid, 4,000 updates"

on_penalties = partial(claim, setting=GRID, arms={"study": PENALTIES})
of_the_paper = partial(claim, source="paper", gated=True, setting=GRID)
on_fixed = partial(of_the_paper, setting="7×7 grid, 3,000 updates", arms={"study": FIXED})
on_large = partial(of_the_paper, setting="20 items, 1,500 updates, 10,000 samples")


def median(study: StudyResult, metric: str, **where: Any) -> float:
    return float(np.median(study.values(metric if "/" in metric else f"evaluation/{metric}", **where)))


def share_of_bounds(study: StudyResult, bounds: dict[str, float], **where: Any) -> Finding:
    """Several upper bounds as one: the largest figure over its bound."""
    found = {name: median(study, name, **where) for name in bounds}
    note = ", ".join(f"{name} {found[name]:.3g} (at most {bound:g})" for name, bound in bounds.items())
    return Finding.below(max(found[name] / bound for name, bound in bounds.items()), 1, note)


@on_penalties(
    "With λ = 0.001, detailed balance is exact and short (largest share of a bound)", source="paper", gated=True
)
def small_penalty(study: StudyResult) -> Finding:
    return share_of_bounds(study, {"error": 0.03, "length": 4, "log_z_error": 0.05}, penalty=0.001)


@on_penalties("With λ = 0.01, detailed balance nears the shortest length, 2.297", gated=True)
def middle_penalty(study: StudyResult) -> Finding:
    return share_of_bounds(study, {"error": 0.04, "length": 2.55}, penalty=0.01)


@on_penalties("With λ = 0.1, walks are shorter than with smaller penalties (difference)", gated=True)
def large_penalty_is_shorter(study: StudyResult) -> Finding:
    *others, own = (median(study, "length", penalty=each) for each in (0.001, 0.01, 0.1))
    return Finding.below(own - min(others), 0, f"length {own:.3g}")


@on_penalties("With λ = 0.1, the sampler is biased (L1)", source="paper", gated=True)
def large_penalty_is_biased(study: StudyResult) -> Finding:
    return Finding.above(median(study, "error", penalty=0.1), 0.04)


@claim(
    "With no penalty and log Z starting at 0, the walks pass 50 steps",
    gated=True,
    setting=f"{GRID}, stopped at a length of 150",
    arms={"study": FROM_ZERO},
)
def no_penalty_explodes_from_zero(study: StudyResult) -> Finding:
    free, penalised = (median(study, "learner/mean_length", penalty=each) for each in (0, 0.001))
    return Finding.above(free, 50, f"{penalised:.3g} with λ = 0.001")


@on_penalties(
    "With no penalty and log Z starting at its default, log N, the walks pass 50 steps",
    published="Unbounded on the 20⁴ grid, not on this one (second-hand)",
)
def no_penalty_explodes(study: StudyResult) -> Finding:
    note = f"log Z error {median(study, 'log_z_error', penalty=0):.2g}"
    return Finding.above(median(study, "length", penalty=0), 50, note)


@of_the_paper("The stable loss in the flow scale stays short with no penalty (length)", arms={"study": STABLE_GRID})
def stable_is_short(study: StudyResult) -> Finding:
    return Finding.below(median(study, "length"), 5)


@of_the_paper(
    "The stable loss is less exact than λ = 0.001 (ratio of L1)", arms={"stable": STABLE_GRID, "study": PENALTIES}
)
def stable_is_less_exact(stable: StudyResult, study: StudyResult) -> Finding:
    return Finding.above(median(stable, "error") / median(study, "error", penalty=0.001), 1)


@on_penalties("λ = 0.001 beats Metropolis-Hastings at equal reward calls (ratio of L1)")
def beats_metropolis(study: StudyResult) -> Finding:
    ours, chain, floor = (
        median(study, f"{name}/error", penalty=0.001) for name in ("evaluation", "metropolis", "histogram")
    )
    return Finding.below(ours / chain, 1, f"{ours:.3g} against {chain:.3g}; as many exact samples give {floor:.3g}")


@on_fixed("A fixed backward policy needs no penalty (L1)")
def fixed_is_exact(study: StudyResult) -> Finding:
    return Finding.below(median(study, "error"), 0.02)


@on_fixed("With a fixed backward policy, the length is within 3% of the solved 65.83")
def fixed_has_the_solved_length(study: StudyResult) -> Finding:
    return Finding.within(median(study, "length"), 63.86, 67.80)


@on_large(
    "On a large space the log scale learns (largest share of a bound)",
    published="L1 0.041, log Z error 0.023 (second-hand)",
    arms={"study": LARGE},
)
def log_scale_learns(study: StudyResult) -> Finding:
    return share_of_bounds(study, {"error": 0.15, "log_z_error": 0.3})


@on_large(
    "On a large space the flow scale collapses (L1 of the fixed points' law)",
    published="0.452 (second-hand)",
    arms={"study": STABLE_LARGE},
)
def flow_scale_collapses(study: StudyResult) -> Finding:
    return Finding.above(median(study, "error"), 0.35)


@claim(
    "The log scale beats the flow scale on a small space (ratio of L1)",
    setting="4 items, 2,000 updates",
    arms={"log": SMALL, "flow": STABLE_SMALL},
)
def log_scale_wins_when_small(log: StudyResult, flow: StudyResult) -> Finding:
    ours, stable = median(log, "error"), median(flow, "error")
    return Finding.below(ours / stable, 1, f"{ours:.3g} against {stable:.3g}")


PUBLISHED = Arm(preset="paper", values={"metropolis": False})
ON_PUBLISHED = "8 items, 100,000 updates of 512 walks, 1 seed"
on_published = partial(claim, setting=ON_PUBLISHED, arms={"study": PUBLISHED}, scale="long", source="paper")


@on_published(
    "The sampler matches the published error to a quarter (L1 of the fixed points' law)",
    published="0.036, with a log Z error of 0.018 (second-hand)",
)
def published_error(study: StudyResult) -> Finding:
    note = f"log Z error {median(study, 'log_z_error'):.3g}; L1 over all 40,320 states {median(study, 'error'):.3g}"
    return Finding.below(median(study, "statistic_error"), 0.045, note)


@on_published(
    "The sampler matches the published length to 5% (states + 1, as the official code counts)",
    published="2.80 (second-hand)",
)
def published_length(study: StudyResult) -> Finding:
    return Finding.within(median(study, "length") + 1, 2.66, 2.94)
