"""Claims on asynchronous mini-batching. Each trial tunes its baselines on 3 seeds and reports them on 10 others."""

from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim, every_run, exact
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval, ratio_interval


def simulated(values: dict[str, Any], **options: Any) -> Arm:
    return Arm(preset="paper", values={**values, "deliver": "method"}, gpus=0, **options)


ON_CANCER = {"data": "builtin:breast_cancer", "driver": "simulated", "cluster.workers": 64, "tuning.repeats": 1}
DEFAULT = Arm(values=ON_CANCER, seeds=8, gpus=0)
# 170 steps for each of two baselines are as many settings as the default tries.
FINE_GRID = {"baselines": ["plain", "plain+averaged"], "tuning.lrs": [2 ** (power / 10) for power in range(-150, 20)]}
PLAIN = Arm(values={**ON_CANCER, "method": "plain", **FINE_GRID}, seeds=8, gpus=0)
TAILS = {"trace": "builtin:periodic-10,builtin:periodic-1000", "quadratic.noise": 0.001}
PERIODIC = simulated({**TAILS, "baselines": ["plain", "minibatch"], "tuning.sizes": [1]})
THRESHOLD = simulated({**TAILS, "trace": "builtin:periodic-1000", "baselines": ["threshold"], "tuning.sizes": [2]})
FULL_STEP = simulated({"baselines": ["plain", "minibatch"], "tuning.lrs": [1.0], "tuning.sizes": [1]})
PARETO = simulated({"baselines": ["plain", "minibatch", "minibatch+accelerated", "sweep", "sweep+accelerated"]})
NOISY = simulated({"quadratic.noise": 1.0, "baselines": ["plain", "minibatch+accelerated"]})
MIXTURE = simulated({"cluster.times": "mixture", "baselines": ["plain", "sweep+accelerated"]})
THOUSAND = simulated({"cluster.workers": 1000, "baselines": ["plain", "minibatch+accelerated"]})
SWEEPS = simulated({"quadratic.noise": "0.01,1", "cluster.times": "pareto,mixture", "baselines": []}, seeds=3)
DIGITS = simulated(
    {"data": "builtin:digits", "model": "mlp", "optimizer": "sgd", "output": "random", "baselines": []}, seeds=5
)
LIVE = Arm(values={"cluster.workers": 4, "cluster.kill_rounds": [500], "baselines": []}, gpus=0)

on_cancer = partial(
    claim, setting="Logistic regression on the breast-cancer data, 64 Pareto workers, 2,000 rounds, 8 seeds"
)
on_periodic = partial(claim, setting="Quadratic, σ = 0.001; 3 in 4 delays are τ; 10 seeds")
on_pareto = partial(claim, setting="Quadratic, σ = 0.01, 64 Pareto workers, 10 seeds")


def repeats(study: StudyResult, baseline: str, config: int = -1) -> np.ndarray:
    """The final errors on the reporting seeds, which all baselines share."""
    return study.trials[config].curves()[f"{baseline}/error_by_repeat"].values


def ratio(study: StudyResult, first: str, second: str) -> Interval:
    return ratio_interval(repeats(study, first), repeats(study, second))


def medians(study: StudyResult, first: str, second: str) -> str:
    return f"median errors {np.median(repeats(study, first)):.1e} against {np.median(repeats(study, second)):.1e}"


def beats_plain(study: StudyResult, baseline: str, share: float = 1) -> Finding:
    return Finding.below(ratio(study, baseline, "plain"), share, medians(study, baseline, "plain"))


@on_cancer(
    "The delivered weights have a lower error than plain SGD's, averaged or not, with its step tuned over as many "
    "settings (ratio)",
    arms={"default": DEFAULT, "plain": PLAIN},
)
def rival(default: StudyResult, plain: StudyResult) -> Finding:
    ours, theirs = default.values("delivered/error"), plain.values("delivered/error")
    untuned = ratio_interval(ours, default.values("error"))
    note = f"mean errors {ours.mean():.1e} against {theirs.mean():.1e}; {untuned} of untuned mini-batching's"
    return Finding.below(ratio_interval(ours, theirs), 1, note)


@on_periodic(
    "Mini-batching with B = 1 is as good at τ = 1,000 as at τ = 10 (ratio of errors)",
    source="paper",
    gated=True,
    published="the rate depends on a quantile",
    arms={"study": PERIODIC},
)
def the_tail_does_not_matter(study: StudyResult) -> Finding:
    ours, plain = (ratio_interval(repeats(study, name, 1), repeats(study, name, 0)) for name in ("minibatch", "plain"))
    note = f"at τ = 1,000, {medians(study, 'minibatch', 'plain')}"
    return Finding.below(ours, 1.05, note).against("tuned plain SGD", plain)


@on_periodic(
    "At τ = 1,000 the staleness threshold R = 2 ties with mini-batching (ratio of errors)",
    arms={"study": PERIODIC, "threshold": THRESHOLD},
)
def the_threshold_ties(study: StudyResult, threshold: StudyResult) -> Finding:
    return Finding.within(ratio_interval(repeats(threshold, "threshold"), repeats(study, "minibatch")), 0.95, 1.05)


@on_pareto(
    "In every run mini-batching converges at the synchronous step 1/β (error)", gated=True, arms={"study": FULL_STEP}
)
def the_synchronous_step_is_safe(study: StudyResult) -> Finding:
    ours, plain = (every_run(np.minimum(repeats(study, name), 1e9)) for name in ("minibatch", "plain"))
    return Finding.below(ours, 1e-3).against("plain SGD, capped at 10⁹", plain)


@on_pareto(
    "Tuned accelerated mini-batching has under a third of tuned plain SGD's error (ratio)",
    source="paper",
    gated=True,
    published="an accelerated rate under delays",
    arms={"study": PARETO},
)
def acceleration_survives(study: StudyResult) -> Finding:
    finding = beats_plain(study, "minibatch_accelerated", 1 / 3)
    return finding.against("without acceleration", ratio(study, "minibatch", "plain"))


@on_pareto(
    "The untuned accelerated sweep has under two thirds of tuned plain SGD's error (ratio)",
    gated=True,
    arms={"study": PARETO},
)
def the_sweep_needs_no_tuning(study: StudyResult) -> Finding:
    finding = beats_plain(study, "sweep_accelerated", 2 / 3)
    return finding.against("without acceleration", ratio(study, "sweep", "plain"))


@claim(
    "The accelerated sweep meets its bound on the error (a seed's largest share of it)",
    setting="Quadratic, σ = 0.01 and 1, 64 workers with Pareto times and with the mixture, 3 seeds",
    arms={"study": SWEEPS},
)
def the_sweep_meets_its_bound(study: StudyResult) -> Finding:
    shares = study.values("share_of_bound").reshape(len(study.configs), -1)
    return Finding.below(mean_interval(shares.max(axis=0)), 1)


@claim(
    "The non-convex sweep meets its bound on the squared gradient (share of it)",
    setting="64-32-10 tanh network on digits, 64 Pareto workers, 5 seeds",
    arms={"study": DIGITS},
)
def the_non_convex_sweep_meets_its_bound(study: StudyResult) -> Finding:
    note = f"loss {study.values('error').mean():.2f} from {study.values('constants/gap').mean():.2f}; β, σ, F estimated"
    return Finding.below(mean_interval(study.values("share_of_bound")), 1, note=note)


@claim(
    "A live trial that loses an actor replays bit for bit (weights that differ)",
    setting="Quadratic, 4 Ray actors, 2,000 rounds, one killed",
    arms={"study": LIVE},
)
def a_live_run_replays(study: StudyResult) -> Finding:
    metrics = study.trials[0].metrics
    if not metrics["lost_jobs"]:
        return Finding("inconclusive", note="no job was lost")
    return Finding.below(exact(metrics["replay/differing_weights"]), 1, f"jobs lost: {metrics['lost_jobs']:g}")


@claim(
    "Accelerated mini-batching beats tuned plain SGD with 1,000 workers (ratio of errors)",
    setting="Quadratic, σ = 0.01, Pareto times, 10 seeds",
    arms={"study": THOUSAND},
)
def wins_with_a_thousand_workers(study: StudyResult) -> Finding:
    return beats_plain(study, "minibatch_accelerated")


@claim(
    "Accelerated mini-batching beats tuned plain SGD when noise dominates (ratio of errors)",
    setting="Quadratic, σ = 1, 64 Pareto workers, 10 seeds",
    arms={"study": NOISY},
)
def wins_under_noise(study: StudyResult) -> Finding:
    return beats_plain(study, "minibatch_accelerated")


@on_cancer("Tuned mini-batching without acceleration beats tuned plain SGD (ratio of errors)", arms={"study": DEFAULT})
def wins_on_logistic_regression(study: StudyResult) -> Finding:
    return Finding.below(ratio_interval(study.values("minibatch/error"), study.values("plain/error")), 1)


@claim(
    "The accelerated sweep beats tuned plain SGD when 8% of jobs take 150 times longer (ratio of errors)",
    setting="Quadratic, σ = 0.01, 64 workers, exponential times, 10 seeds",
    arms={"study": MIXTURE},
)
def wins_on_the_mixture(study: StudyResult) -> Finding:
    return beats_plain(study, "sweep_accelerated")
