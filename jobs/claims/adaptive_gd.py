"""Claims on adaptive large-step descent. The cone has 200 rows, 20 features and margin 0.1 unless it says otherwise."""

import math
from functools import partial

import numpy as np

from heliostat.claims import Arm, Finding, claim, every_run, exact
from heliostat.results import StudyResult
from heliostat.statistics import mean_interval, paired_interval

LARGE = (10, 1000, 1e6)
NARROWING = "0.2,0.1,0.05"
ALONE = {"baselines": [], "deliver": "adaptive"}
RATES = Arm(values={"lr": "1,10,1000,1e6", "baselines": ["constant_large"], "deliver": "adaptive"}, seeds=5)
RIVALS = Arm(values={"steps": 200, "lr": 100, "baselines": ["constant_large", "lbfgs"], "deliver": "adaptive"}, seeds=5)
LOGISTIC = Arm(values={"steps": 200, "lr": 1000, "loss": "logistic", "normalise": "false,true", **ALONE}, seeds=5)
CONES = Arm(values={"steps": 400, "lr": 1000, "generated.margin": NARROWING, **ALONE}, seeds=3)
WEDGE = {"lr": 1000, "generated.shape": "wedge", "generated.rows": 100, **ALONE}
WEDGES = Arm(values={**WEDGE, "steps": 7000, "generated.margin": f"{NARROWING},0.025,0.0125"})
COUNTER_EXAMPLE = Arm(values={**WEDGE, "steps": 60, "generated.margin": 0.5, "loss": "exponential,logistic"})
NETWORKS = Arm(values={"model": "network", "steps": 1200, "lr": "100,1e4", "baselines": []}, seeds=3)
ON_DIGITS = {"data": "builtin:digits", "standardise": True}
LONG_FIT = {"steps": 10_000, "lr": 1000, "baselines": ["perceptron", "lbfgs"], "deliver": "adaptive"}
DIGITS = Arm(values={**ON_DIGITS, "positive": 0, **LONG_FIT})
# The rule for choosing was developed on the other five digits.
HELD_OUT = Arm(values={**ON_DIGITS, "positive": "0,2,5,6,8", "require_separable": False}, seeds=10)

on_cone = partial(claim, setting="Cone of 200 rows, γ = 0.1, 5 seeds")


def rates(study: StudyResult, step: int, **where: float) -> np.ndarray:
    """ln L / η at a step, for each trial with these fields."""
    trials = (trial for trial in study.trials if where.items() <= trial.config.items())
    return np.array([np.interp(step, *trial.curves()["log_risk"]) / trial.config["lr"] for trial in trials])


def large_rates(study: StudyResult, step: int) -> np.ndarray:
    return np.concatenate([rates(study, step, lr=eta) for eta in LARGE])


def constant_rates(study: StudyResult, eta: float) -> np.ndarray:
    return study.values("constant_large/log_logistic_risk", lr=eta) / eta


def published_rate(margin: float, step: int) -> float:
    x = margin**2 * (step + 1)
    return -(x**2 - 1) / (4 * x)


def burn_ins(study: StudyResult) -> tuple[np.ndarray, np.ndarray]:
    """The margins, and the first separating steps by margin and seed."""
    margins = np.array([each.config["generated"]["margin"] for each in study.configs])
    return margins, study.values("first_separating").reshape(len(margins), -1)


def exponents(study: StudyResult) -> np.ndarray:
    """For each seed, the power of 1/γ that the burn-in grows with."""
    margins, steps = burn_ins(study)
    return np.polyfit(-np.log(margins), np.log(steps), 1)[0]


@claim(
    "The delivered model makes fewer test errors than tuned ridge logistic regression (difference in points)",
    setting="Digits 0, 2, 5, 6 and 8, each against the rest, standardised; 359 rows choose and 359 test; 10 splits",
    arms={"study": HELD_OUT},
)
def rival(study: StudyResult) -> Finding:
    def errors(metric: str) -> np.ndarray:
        return 100 * study.values(metric).reshape(len(study.configs), -1).mean(axis=0)

    ours, ridge, adaptive = map(errors, ("test/error", "ridge/test_error", "adaptive/test_error"))
    note = f"{ours.mean():.2f}% against {ridge.mean():.2f}%; adaptive descent alone {adaptive.mean():.2f}%"
    return Finding.below(paired_interval(ours, ridge), 0, note)


@on_cone(
    "In every run the average meets the guarantee at every step, for η from 1 to 10⁶ (least slack over η)",
    gated=True,
    arms={"study": RATES, "logistic": LOGISTIC},
)
def the_guarantee_holds(study: StudyResult, logistic: StudyResult) -> Finding:
    slack = -(0.1**2 * 201 - 1) / 2 - rates(logistic, 200, normalise=False)
    finding = Finding.above(every_run(study.values("least_slack")), 0)
    return finding.against("the logistic rule at step 200, η = 1,000", every_run(slack))


@on_cone(
    "In every run ln risk is linear in η from 10 to 10⁶ (ln L / η at step 200)",
    source="paper",
    gated=True,
    published="exp(-Θ(ηt))",
    arms={"study": RATES, "rivals": RIVALS},
)
def linear_in_the_step_size(study: StudyResult, rivals: StudyResult) -> Finding:
    finding = Finding.within(every_run(large_rates(study, 200)), -1.1, -0.8)
    return finding.against("constant steps of 100", every_run(constant_rates(rivals, 100)))


@on_cone(
    "In every run ln risk keeps falling linearly with the steps, for η from 10 to 10⁶ (ln L / η at step 300)",
    source="paper",
    gated=True,
    published="exp(-Θ(ηt))",
    arms={"study": RATES},
)
def linear_in_the_steps(study: StudyResult) -> Finding:
    constant = np.concatenate([constant_rates(study, eta) for eta in LARGE])
    return Finding.below(every_run(large_rates(study, 300)), -1.005).against("constant steps", every_run(constant))


@on_cone(
    "At η = 1,000 the last iterate's risk rises on at least 50 of 300 steps",
    source="paper",
    gated=True,
    published="possibly not monotone",
    arms={"study": RATES},
)
def large_steps_are_not(study: StudyResult) -> Finding:
    large, small = (mean_interval(study.values("rises", lr=eta)) for eta in (1000, 1))
    return Finding.above(large, 49).against("η = 1", small)


@on_cone("At η = 100, 200 adaptive steps bring ln logistic risk below -50", gated=True, arms={"study": RIVALS})
def adaptive_steps_go_far(study: StudyResult) -> Finding:
    ours, constant, lbfgs = (
        mean_interval(study.values(f"{prefix}log_logistic_risk")) for prefix in ("", "constant_large/", "lbfgs/")
    )
    return Finding.below(ours, -50, f"L-BFGS: {lbfgs}").against("constant steps of 100", constant)


@claim(
    "In every run the average separates the rows within 1/γ² steps (share of them)",
    source="paper",
    gated=True,
    setting="Cones with γ = 0.2, 0.1 and 0.05, 3 seeds, and the wedge with γ = 0.5; η = 1,000",
    published="at most 1/γ² steps",
    arms={"cones": CONES, "wedge": COUNTER_EXAMPLE},
)
def the_burn_in_is_bounded(cones: StudyResult, wedge: StudyResult) -> Finding:
    margins, steps = burn_ins(cones)
    exponential, logistic = wedge.values("first_separating") * 0.5**2
    shares = np.append(steps * margins[:, None] ** 2, exponential)
    note = f"mean steps on the cones: {', '.join(f'{each:.0f}' for each in steps.mean(axis=1))}"
    return Finding.below(every_run(shares), 1, note).against("the logistic rule on the wedge", exact(logistic))


@claim(
    "On hard data the burn-in grows as 1/γ² (fitted exponent)",
    gated=True,
    setting="Wedges with γ from 0.2 to 0.0125; η = 1,000; nothing is random",
    published="Ω(1/γ²) on the paper's own hard data",
    arms={"wedges": WEDGES, "cones": CONES},
)
def the_burn_in_is_tight(wedges: StudyResult, cones: StudyResult) -> Finding:
    note = f"first separating steps: {'; '.join(f'{each:,.0f}' for each in wedges.values('first_separating'))}"
    finding = Finding.within(exact(exponents(wedges)[0]), 1.9, 2.1, note)
    return finding.against("cones", mean_interval(exponents(cones)))


@claim(
    "The logistic rule first separates the counter-example at step 49, though 1/γ² = 4",
    gated=True,
    setting="Wedge with γ = 0.5; η = 1,000; nothing is random",
    arms={"study": COUNTER_EXAMPLE},
)
def the_counter_example(study: StudyResult) -> Finding:
    exponential, logistic = map(exact, study.values("first_separating"))
    return Finding.within(logistic, 49, 49).against("the exponential rule", exponential)


@on_cone(
    "In every run the logistic rule meets the published bound at η = 1,000 (ln L / η at step 200)",
    source="paper",
    published="-(x² - 1)/(4x), x = γ²(t + 1) (recalled, as is the rule)",
    arms={"study": LOGISTIC},
)
def the_logistic_rule_meets_the_bound(study: StudyResult) -> Finding:
    return Finding.below(every_run(rates(study, 200, normalise=False)), published_rate(0.1, 200))


@on_cone(
    "In every run the logistic rule with normalised steps meets the published bound at η = 1,000 "
    "(ln L / η at step 200)",
    gated=True,
    arms={"study": LOGISTIC},
)
def normalising_meets_the_bound(study: StudyResult) -> Finding:
    plain, normalised = (every_run(rates(study, 200, normalise=each)) for each in (False, True))
    return Finding.below(normalised, published_rate(0.1, 200)).against("not normalised", plain)


@claim(
    "In every run a network's best iterate meets the guarantee with margin αγ (least slack over η)",
    setting="16 units, slope α = 0.5, cone with γ = 0.1, η = 100 and 10⁴, 3 seeds",
    published="the paper covers some two-layer networks",
    arms={"study": NETWORKS},
)
def networks_meet_their_guarantee(study: StudyResult) -> Finding:
    note = f"ln L / η at step 1,200: {every_run(rates(study, 1200))}"
    return Finding.above(every_run(study.values("least_slack")), 0, note)


@claim(
    "On real features adaptive descent reaches a lower risk than L-BFGS in as many passes (difference of ln risk)",
    setting="Digits, 0 against the rest, standardised; η = 1,000; 10,000 steps; nothing is random",
    arms={"study": DIGITS},
)
def beats_lbfgs_on_digits(study: StudyResult) -> Finding:
    metrics = study.trials[0].metrics
    ours, lbfgs = metrics["log_logistic_risk"], metrics["lbfgs/log_logistic_risk"]
    firsts = [metrics.get(f"{name}first_separating", math.nan) for name in ("", "lbfgs/", "perceptron/")]
    note = "{:.0f} against {:.0f}; γ = {:.3g}; separates at pass {:g}, L-BFGS at {:g}, the Perceptron at {:g}"
    return Finding.below(exact(ours - lbfgs), 0, note.format(ours, lbfgs, metrics["exact/margin"], *firsts))
