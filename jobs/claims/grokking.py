"""Grokking's claims, on 200 points."""

from functools import partial

import numpy as np

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult

SEEDS, EDGE_SEEDS = 10, 40  # at the edge the delay ranges over five decades, too widely for a median of ten
FAR = Arm(values={"ratio": 0.1}, seeds=SEEDS)
NEARER = Arm(values={"below_edge": 20}, seeds=SEEDS)
EDGE = Arm(values={"below_edge": 4}, seeds=EDGE_SEEDS)
QUIET = Arm(values={"below_edge": 4, "sigma": 1}, seeds=SEEDS)
SEPARABLE = Arm(values={"ratio": 0.8, "until": 1e60, "growth": 0.3}, seeds=SEEDS)
DECAYED = Arm(values={"below_edge": 4, "weight_decay": 0.1}, seeds=SEEDS)
PUBLISHED = Arm(preset="paper", values={"ratio": "0.48,0.52"}, gpus=1)


def on(case: str, sigma: int = 5, samples: int = SEEDS) -> str:
    return f"N = 200, {case}, σ = {sigma}, {samples} samples"


def span(study: StudyResult, metric: str) -> str:
    values = study.values(metric)
    return f"{metric} {values.min():.2f} to {values.max():.2f}"


def median(study: StudyResult, metric: str) -> float:
    return float(np.median(study.values(metric)))


def forecast_error(study: StudyResult) -> float:
    return float(np.abs(study.values("forecast_log10_time") - study.values("generalised_log10_time")).max())


at_the_edge = partial(claim, setting=on("d* − 4", samples=EDGE_SEEDS), arms={"edge": EDGE})
far_from_the_edge = partial(claim, setting=on("d = 20"), arms={"far": FAR})
paper_gate = partial(claim, source="paper", gated=True)


@at_the_edge(
    "Just short of separable, generalisation comes decades after the fit (median delay)",
    source="paper",
    gated=True,
    published="λ = 0.48 groks at N = 40,000",
)
def groks_at_the_edge(edge: StudyResult) -> Finding:
    return Finding.above(median(edge, "delay"), 2, f"{span(edge, 'delay')}, {span(edge, 'rho')}")


@at_the_edge("Just short of separable, the test loss first climbs (median rise)", source="paper", gated=True)
def test_loss_rises(edge: StudyResult) -> Finding:
    return Finding.above(median(edge, "rise"), 1.25, span(edge, "rise"))


@at_the_edge(
    "Just short of separable, the model generalises in the end (median accuracy at t = 10³⁰)",
    source="paper",
    gated=True,
)
def generalises_in_the_end(edge: StudyResult) -> Finding:
    return Finding.above(median(edge, "test/accuracy"), 0.999)


@far_from_the_edge("Far from the edge there is no delay (largest)", source="paper", gated=True)
def no_delay_far_from_the_edge(far: StudyResult) -> Finding:
    return Finding.below(far.values("delay").max(), 0)


@far_from_the_edge("Far from the edge the test loss does not rise (largest rise)", gated=True)
def no_rise_far_from_the_edge(far: StudyResult) -> Finding:
    return Finding.below(far.values("rise").max(), 1.02)


@paper_gate(
    "The median delay grows towards the edge: at d* − 20 it lies between those at d = 20 and d* − 4",
    setting=on("d* − 20"),
    arms={"far": FAR, "nearer": NEARER, "edge": EDGE},
)
def delay_grows_towards_the_edge(far: StudyResult, nearer: StudyResult, edge: StudyResult) -> Finding:
    return Finding.within(median(nearer, "delay"), round(median(far, "delay"), 2), round(median(edge, "delay"), 2))


@paper_gate(
    "With small features there is no delay at the edge (largest)", setting=on("d* − 4", 1), arms={"quiet": QUIET}
)
def needs_large_features(quiet: StudyResult) -> Finding:
    return Finding.below(quiet.values("delay").max(), 0)


@paper_gate(
    "A separable sample stalls at the accuracy Φ(1 / σM) (largest error at t = 10⁶⁰)",
    setting=on("d = 160"),
    published="λ = 0.52 never generalises",
    arms={"separable": SEPARABLE},
)
def separable_samples_stall(separable: StudyResult) -> Finding:
    errors = separable.values("test/accuracy") - separable.values("limit_accuracy")
    return Finding.below(np.abs(errors).max(), 0.005, span(separable, "test/accuracy"))


@paper_gate("S settles at S∞ (largest relative error of s against ρ)", setting=on("d* − 20"), arms={"nearer": NEARER})
def weights_settle(nearer: StudyResult) -> Finding:
    return Finding.below(np.abs(nearer.values("spread") / nearer.values("rho") - 1).max(), 0.01)


@claim(
    "The forecast gives the time of generalisation (largest error, in decades)",
    gated=True,
    setting=on("d* − 20"),
    arms={"nearer": NEARER, "edge": EDGE},
)
def forecast_is_close(nearer: StudyResult, edge: StudyResult) -> Finding:
    return Finding.below(forecast_error(nearer), 0.3, f"at d* − 4 it errs by up to {forecast_error(edge):.1f}")


@claim("Weight decay of 0.1 on S removes the delay (median)", setting=on("d* − 4"), arms={"decayed": DECAYED})
def weight_decay_removes_it(decayed: StudyResult) -> Finding:
    return Finding.below(median(decayed, "delay"), 0, span(decayed, "delay"))


@claim(
    "At the end of plain descent, λ = 0.48 is more accurate than λ = 0.52",
    source="paper",
    scale="paper",
    setting="N = 40,000, σ = 5, rate 0.01, 10⁷ steps, 1 sample",
    published="0.48 groks; 0.52 never generalises",
    arms={"study": PUBLISHED},
)
def published_size(study: StudyResult) -> Finding:
    below, above = (study.values("test/accuracy", ratio=ratio)[0] for ratio in (0.48, 0.52))
    return Finding.above(below - above, 0, f"accuracy {below:.3f} against {above:.3f}")
