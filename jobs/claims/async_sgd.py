"""Claims on asynchronous mini-batching. Each trial tunes its baselines on 3 seeds and reports them on 10 others."""

from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import mean_interval


def simulated(values: dict[str, Any], **options: Any) -> Arm:
    return Arm(preset="paper", values=values, gpus=0, **options)


TAILS = {"trace": "builtin:periodic-10,builtin:periodic-100,builtin:periodic-1000", "quadratic.noise": 0.001}
PERIODIC = simulated({**TAILS, "baselines": ["plain", "minibatch"], "tuning.sizes": [1]})
PERIODIC_THRESHOLD = simulated({**TAILS, "baselines": ["threshold"], "tuning.sizes": [2]})
FULL_STEP = simulated({"baselines": ["plain", "minibatch"], "tuning.lrs": [1.0], "tuning.sizes": [1]})
PARETO = simulated({})
NOISY = simulated({"quadratic.noise": 1.0})
MIXTURE = simulated({"cluster.times": "mixture", "baselines": ["plain", "sweep+accelerated"]})
THOUSAND = simulated({"cluster.workers": 1000, "baselines": ["plain", "minibatch+accelerated"]})
LOGISTIC = simulated(
    {"data": "builtin:breast_cancer", "intercept": False, "batch_size": 1, "baselines": ["plain", "minibatch"]}
)
DIGITS = simulated(
    {"data": "builtin:digits", "model": "mlp", "optimizer": "sgd", "output": "random", "baselines": []}, seeds=5
)
LIVE = Arm(values={"cluster.workers": 4, "cluster.kill_rounds": [500], "baselines": []}, gpus=0)

ON_PERIODIC = "Quadratic, σ = 0.001; 3 in 4 delays are τ"
ON_PARETO = "Quadratic, σ = 0.01, 64 Pareto workers"
ON_DIGITS = "64-32-10 tanh network on digits, 64 Pareto workers, 5 seeds"

on_periodic = partial(claim, setting=ON_PERIODIC, arms={"study": PERIODIC})
at_full_step = partial(claim, setting=ON_PARETO, arms={"study": FULL_STEP})
on_pareto = partial(claim, setting=ON_PARETO, arms={"study": PARETO})


def last(study: StudyResult, metric: str) -> float:
    return float(study.values(metric)[-1])


def repeats(study: StudyResult, baseline: str) -> np.ndarray:
    """The final errors on the reporting seeds, which all baselines share."""
    return study.trials[0].curves()[f"{baseline}/error_by_repeat"].values


def ratio(study: StudyResult, first: str, second: str) -> float:
    return last(study, f"{first}/error") / last(study, f"{second}/error")


def medians(study: StudyResult, *baselines: str) -> str:
    return "; ".join(f"{name} {', '.join(f'{e:.1e}' for e in study.values(f'{name}/error'))}" for name in baselines)


def lower_error(study: StudyResult, ours: str, theirs: str) -> Finding:
    return Finding.below(ratio(study, ours, theirs), 1, note=medians(study, ours, theirs))


@on_periodic(
    "Mini-batching with B = 1 is as good at τ = 1,000 as at τ = 10 (spread of its error)",
    source="paper",
    gated=True,
    published="the rate depends on a quantile",
)
def the_tail_does_not_matter(study: StudyResult) -> Finding:
    errors = study.values("minibatch/error")
    return Finding.below(errors.max() / errors.min() - 1, 0.05, note=medians(study, "minibatch", "plain"))


@on_periodic("Tuned plain SGD is 10 times worse than mini-batching at τ = 100", gated=True)
def plain_suffers_at_100(study: StudyResult) -> Finding:
    return Finding.above(study.values("plain/error")[1] / study.values("minibatch/error")[1], 10)


@on_periodic("Tuned plain SGD is 50 times worse than mini-batching at τ = 1,000", gated=True)
def plain_suffers_at_1000(study: StudyResult) -> Finding:
    return Finding.above(ratio(study, "plain", "minibatch"), 50)


@claim(
    "The staleness threshold R = 2 ties with mini-batching (largest relative gap)",
    setting=ON_PERIODIC,
    arms={"study": PERIODIC, "threshold": PERIODIC_THRESHOLD},
)
def the_threshold_ties(study: StudyResult, threshold: StudyResult) -> Finding:
    return Finding.below(np.abs(threshold.values("threshold/error") / study.values("minibatch/error") - 1).max(), 0.05)


@at_full_step("Mini-batching converges at the synchronous step 1/β (worst error of 10)", gated=True)
def the_synchronous_step_is_safe(study: StudyResult) -> Finding:
    return Finding.below(last(study, "minibatch/worst_error"), 1e-3)


@at_full_step("Plain SGD diverges at the synchronous step 1/β (seeds of 10)", gated=True)
def plain_diverges_at_that_step(study: StudyResult) -> Finding:
    return Finding.above(last(study, "plain/diverged"), 8)


@on_pareto(
    "Tuned accelerated mini-batching is 3 times better than tuned plain SGD",
    source="paper",
    gated=True,
    published="an accelerated rate under delays",
)
def acceleration_survives(study: StudyResult) -> Finding:
    note = medians(study, "plain", "minibatch", "minibatch_accelerated")
    return Finding.above(ratio(study, "plain", "minibatch_accelerated"), 3, note=note)


@on_pareto("Tuned accelerated mini-batching beats tuned plain SGD seed by seed (of 10)", gated=True)
def acceleration_wins_by_seed(study: StudyResult) -> Finding:
    return Finding.above(float((repeats(study, "minibatch_accelerated") < repeats(study, "plain")).sum()), 8)


@on_pareto("The untuned accelerated sweep is 1.5 times better than tuned plain SGD", gated=True)
def the_sweep_needs_no_tuning(study: StudyResult) -> Finding:
    return Finding.above(ratio(study, "plain", "sweep_accelerated"), 1.5, note=medians(study, "sweep_accelerated"))


@claim(
    "The accelerated sweep meets its bound (largest share of it)",
    gated=True,
    setting="Quadratic; Pareto times at σ = 0.01 and 1, and the mixture",
    arms={"pareto": PARETO, "noisy": NOISY, "mixture": MIXTURE},
)
def the_sweep_meets_its_bound(**studies: StudyResult) -> Finding:
    return Finding.below(max(last(study, "sweep_accelerated/share_of_bound") for study in studies.values()), 1)


@claim(
    "The non-convex sweep meets its bound on the squared gradient (share of it)",
    gated=True,
    setting=ON_DIGITS,
    arms={"study": DIGITS},
)
def the_non_convex_sweep_meets_its_bound(study: StudyResult) -> Finding:
    note = f"loss {study.values('error').mean():.2f} from {study.values('constants/gap').mean():.2f}; β, σ, F estimated"
    return Finding.below(mean_interval(study.values("share_of_bound")), 1, note=note)


@claim(
    "A live trial that loses an actor replays bit for bit (weights that differ)",
    gated=True,
    setting="Quadratic, 4 Ray actors, 2,000 rounds, one killed",
    arms={"study": LIVE},
)
def a_live_run_replays(study: StudyResult) -> Finding:
    if not (lost := last(study, "lost_jobs")):
        return Finding("inconclusive", note="no job was lost")
    return Finding.below(last(study, "replay/differing_weights"), 1, note=f"jobs lost: {lost:g}")


@claim(
    "Accelerated mini-batching beats plain SGD with 1,000 workers (error ratio)",
    setting="Quadratic, σ = 0.01, Pareto",
    arms={"study": THOUSAND},
)
def wins_with_a_thousand_workers(study: StudyResult) -> Finding:
    return lower_error(study, "minibatch_accelerated", "plain")


@claim(
    "Accelerated mini-batching beats plain SGD when noise dominates (error ratio)",
    setting="Quadratic, σ = 1, 64 Pareto workers",
    arms={"study": NOISY},
)
def wins_under_noise(study: StudyResult) -> Finding:
    return lower_error(study, "minibatch_accelerated", "plain")


@claim(
    "Mini-batching beats plain SGD on logistic regression (error ratio)",
    setting="Breast-cancer data, one row a gradient, 64 Pareto workers",
    arms={"study": LOGISTIC},
)
def wins_on_logistic_regression(study: StudyResult) -> Finding:
    note = f"{medians(study, 'minibatch', 'plain')}; B = {last(study, 'minibatch/accumulation'):g}"
    return Finding.below(ratio(study, "minibatch", "plain"), 1, note=note)


@claim(
    "The accelerated sweep beats tuned plain SGD when 8% of jobs take 150 times longer (error ratio)",
    setting="Quadratic, σ = 0.01, 64 workers, exponential times",
    arms={"study": MIXTURE},
)
def wins_on_the_mixture(study: StudyResult) -> Finding:
    return lower_error(study, "sweep_accelerated", "plain")
