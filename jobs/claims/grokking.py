"""Grokking's claims, on 200 points."""

from functools import partial

import numpy as np
from scipy.stats import quantile_test

from heliostat.claims import Arm, Finding, claim, every_run
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval, paired_interval

SEEDS, EDGE_SEEDS = 8, 40  # at the edge the delay ranges over five decades
FAR = Arm(values={"ratio": 0.1}, seeds=SEEDS)
NEARER = Arm(values={"below_edge": 20}, seeds=SEEDS)
EDGE = Arm(values={"below_edge": 4}, seeds=EDGE_SEEDS, first_seed=1000)  # the sample's size was set on other seeds
QUIET = Arm(values={"below_edge": 4, "sigma": 1}, seeds=SEEDS)
SEPARABLE = Arm(values={"ratio": 0.8, "until": 1e60, "growth": 0.3}, seeds=SEEDS)
DECAYED = Arm(values={"below_edge": 4, "weight_decay": 0.1}, seeds=SEEDS)
PUBLISHED = Arm(preset="paper", values={"ratio": "0.48,0.52"}, seeds=3, gpus=1)


def on(case: str, sigma: int = 5, samples: int = SEEDS) -> str:
    return f"N = 200, {case}, σ = {sigma}, {samples} samples"


def span(study: StudyResult, metric: str) -> str:
    values = study.values(metric)
    return f"{metric} {values.min():.2f} to {values.max():.2f}"


def median(study: StudyResult, metric: str) -> Interval:
    """The median, with the interval between order statistics, which assumes no distribution."""
    values = study.values(metric)
    low, high = quantile_test(values).confidence_interval()
    return Interval(float(np.median(values)), float(low), float(high), len(values))


def forecast_errors(study: StudyResult) -> np.ndarray:
    return np.abs(study.values("forecast_log10_time") - study.values("generalised_log10_time"))


paper_gate = partial(claim, source="paper", gated=True)
at_the_edge = partial(paper_gate, setting=on("d* − 4", samples=EDGE_SEEDS), arms={"edge": EDGE, "far": FAR})


@at_the_edge(
    "Just short of separable, generalisation comes decades after the fit (median delay)",
    published="λ = 0.48 groks at N = 40,000",
)
def groks_at_the_edge(edge: StudyResult, far: StudyResult) -> Finding:
    finding = Finding.above(median(edge, "delay"), 2, f"{span(edge, 'delay')}, {span(edge, 'rho')}")
    return finding.against("d = 20", median(far, "delay"))


@at_the_edge("Just short of separable, the test loss first climbs (median rise)")
def test_loss_rises(edge: StudyResult, far: StudyResult) -> Finding:
    return Finding.above(median(edge, "rise"), 1.25, span(edge, "rise")).against("d = 20", median(far, "rise"))


@at_the_edge(
    "Just short of separable, the model generalises in the end (median accuracy at t = 10³⁰)",
    arms={"edge": EDGE, "separable": SEPARABLE},
)
def generalises_in_the_end(edge: StudyResult, separable: StudyResult) -> Finding:
    finding = Finding.above(median(edge, "test/accuracy"), 0.999)
    return finding.against("separable, at d = 160", median(separable, "test/accuracy"))


@paper_gate("Far from the edge there is no delay (mean delay)", setting=on("d = 20"), arms={"far": FAR, "edge": EDGE})
def no_delay_far_from_the_edge(far: StudyResult, edge: StudyResult) -> Finding:
    return Finding.below(mean_interval(far.values("delay")), 0).against("d* − 4", mean_interval(edge.values("delay")))


@claim(
    "The delay grows towards the edge: at d* − 20 it lies between the medians at d = 20 and d* − 4 (mean delay)",
    source="paper",
    setting=on("d* − 20"),
    arms={"far": FAR, "nearer": NEARER, "edge": EDGE},
)
def delay_grows_towards_the_edge(far: StudyResult, nearer: StudyResult, edge: StudyResult) -> Finding:
    lowest, highest = (round(median(each, "delay").mean, 2) for each in (far, edge))
    return Finding.within(mean_interval(nearer.values("delay")), lowest, highest)


@paper_gate(
    "With small features there is no delay at the edge (mean delay)",
    setting=on("d* − 4", 1),
    arms={"quiet": QUIET, "edge": EDGE},
)
def needs_large_features(quiet: StudyResult, edge: StudyResult) -> Finding:
    return Finding.below(mean_interval(quiet.values("delay")), 0).against("σ = 5", mean_interval(edge.values("delay")))


@paper_gate(
    "In every run a separable sample stalls at the accuracy Φ(1 / σM) (error at t = 10⁶⁰)",
    setting=on("d = 160"),
    published="λ = 0.52 never generalises",
    arms={"separable": SEPARABLE},
)
def separable_samples_stall(separable: StudyResult) -> Finding:
    accuracies = separable.values("test/accuracy")
    errors = np.abs(accuracies - separable.values("limit_accuracy"))
    finding = Finding.below(every_run(errors), 0.005, span(separable, "test/accuracy"))
    return finding.against("predicting chance", every_run(np.abs(accuracies - 0.5)))


@paper_gate(
    "In every run S settles at S∞ (relative error of σ‖S‖ against ρ)", setting=on("d* − 20"), arms={"nearer": NEARER}
)
def weights_settle(nearer: StudyResult) -> Finding:
    spreads, limits = nearer.values("spread"), nearer.values("rho")
    finding = Finding.below(every_run(np.abs(spreads / limits - 1)), 0.01)
    return finding.against("another sample's ρ", every_run(np.abs(spreads / np.roll(limits, 1) - 1)))


@claim(
    "The forecast gives the time of generalisation (mean error, in decades)",
    gated=True,
    setting=on("d* − 20"),
    arms={"nearer": NEARER, "edge": EDGE},
)
def forecast_is_close(nearer: StudyResult, edge: StudyResult) -> Finding:
    shuffled = np.abs(np.roll(nearer.values("forecast_log10_time"), 1) - nearer.values("generalised_log10_time"))
    note = f"at d* − 4 it errs by up to {np.nanmax(forecast_errors(edge)):.1f}"
    finding = Finding.below(mean_interval(forecast_errors(nearer)), 0.3, note)
    return finding.against("another sample's forecast", mean_interval(shuffled))


@claim(
    "Weight decay of 0.1 on S removes the delay at the edge (mean delay)",
    setting=on("d* − 4"),
    arms={"decayed": DECAYED},
)
def weight_decay_removes_it(decayed: StudyResult) -> Finding:
    return Finding.below(mean_interval(decayed.values("delay")), 0)


@claim(
    "At the end of plain descent, λ = 0.48 is more accurate than λ = 0.52 (difference)",
    source="paper",
    scale="paper",
    setting="N = 40,000, σ = 5, rate 0.01, 10⁷ steps, 3 samples",
    published="0.48 groks; 0.52 never generalises",
    arms={"study": PUBLISHED},
)
def published_size(study: StudyResult) -> Finding:
    below, above = (study.values("test/accuracy", ratio=ratio) for ratio in (0.48, 0.52))
    return Finding.above(paired_interval(below, above), 0, f"accuracy {below.mean():.3f} against {above.mean():.3f}")
