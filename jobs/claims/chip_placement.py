"""Chip placement's claims. One small model, trained on generated circuits, places every real one."""

from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim
from heliostat.results import StudyResult

FLOORPLANS = Dataset(
    "placement/floorplans.tar.gz", how="MCNC's and GSRC's Bookshelf floorplans; the method's page says which copies."
)
IBM01 = Dataset("placement/ibm01_mixed.tar.gz", how="The mixed-size ibm01 of ISPD 2002, as Bookshelf files.")
CIRCUITS, ANNEALERS_HPWL = ("ami33", "ami49", "n30", "n100_plain"), 223_071
TRAINING = Arm(values={"baselines": [], "samples": 1, "refining_moves": 0})
REAL = "ami33, ami49, n30 and n100; best of 4, 1 seed"

on_generated = partial(claim, setting="24 unseen generated circuits, 1 seed", arms={"study": TRAINING})


def placing(training: StudyResult, **values: Any) -> Arm:
    common = {"samples": 4, "equal_time": True, "baselines": ["random", "descent", "annealing"]}
    return Arm(values={"saved": str(training.trials[0].artifact("model")), **common, **values})


def roomy(training: StudyResult, **_: StudyResult) -> Arm:
    layout = {"circuit": ",".join(CIRCUITS), "white_space": 0.5, "stretch_pads": True}
    return placing(training, data=FLOORPLANS, layout=layout)


def tight(training: StudyResult, **_: StudyResult) -> Arm:
    return placing(training, data=FLOORPLANS, layout={"circuit": ",".join(CIRCUITS)})


def macros(training: StudyResult, **_: StudyResult) -> Arm:
    return placing(training, data=IBM01)


ALL: dict[str, Any] = {"training": TRAINING, "at_50": roomy, "at_15": tight, "ibm01": macros}

on_real_circuits = partial(claim, setting=f"{REAL}; ibm01's 246 macros", arms=ALL)


def generated(study: StudyResult, method: str, metric: str = "sampled_hpwl") -> float:
    return float(study.values(f"generated/{method}/{metric}")[0])


def ratio(study: StudyResult, method: str, rival: str, bound: float, metric: str = "sampled_hpwl") -> Finding:
    ours, theirs = generated(study, method, metric), generated(study, rival, metric)
    return Finding.below(ours / theirs, bound, f"{ours:.2f} against {theirs:.2f} of the drawn placement's")


def real(studies: dict[str, StudyResult], metric: str) -> np.ndarray:
    """The metric on the four floorplans at 50% and at 15% white space, and on ibm01."""
    return np.concatenate([studies[name].values(metric) for name in ("at_50", "at_15", "ibm01")])


def real_ratios(studies: dict[str, StudyResult], rival: str, metric: str) -> tuple[np.ndarray, str]:
    ratios = real(studies, f"diffusion/{metric}") / real(studies, f"{rival}/{metric}")
    parts = (" ".join(f"{each:.2f}" for each in part).replace("nan", "illegal") for part in np.split(ratios, [4, 8]))
    return ratios, "at 50%: {}; at 15%: {}; ibm01: {}".format(*parts)


def typical_ratio(studies: dict[str, StudyResult], rival: str) -> Finding:
    (ratios, note), (refined, _) = (real_ratios(studies, rival, metric) for metric in ("legal_hpwl", "hpwl"))
    before, after = (float(np.exp(np.nanmean(np.log(each)))) for each in (ratios, refined))
    return Finding.below(before, 1, f"{note}; {after:.2f} once both are refined")


@on_generated("The model learns placement (unguided HPWL over random)", source="paper", gated=True)
def learns_wires(study: StudyResult) -> Finding:
    return ratio(study, "unguided", "random", 0.7)


@on_generated("Unguided samples mostly avoid overlap (legality)", gated=True)
def learns_overlap(study: StudyResult) -> Finding:
    unguided, random = (generated(study, method, "sampled_legality") for method in ("unguided", "random"))
    return Finding.above(unguided, 0.85, f"random {random:.2f}")


@on_generated("Guidance shortens the wires (over unguided)", source="paper", gated=True)
def guidance_shortens(study: StudyResult) -> Finding:
    return ratio(study, "diffusion", "unguided", 0.85)


@on_generated(
    "Guidance removes overlap (legality)", source="paper", gated=True, published="0.997 on clustered IBM circuits"
)
def guidance_separates(study: StudyResult) -> Finding:
    return Finding.above(generated(study, "diffusion", "sampled_legality"), 0.96)


@on_generated("Made exactly legal, samples have wires no longer than the drawn placements' (mean)", gated=True)
def legal_and_short(study: StudyResult) -> Finding:
    if (share := generated(study, "diffusion", "legal_share")) < 1:
        return Finding.above(share, 1, "the share made legal")
    return Finding.below(generated(study, "diffusion", "legal_hpwl"), 1)


@on_generated("The model matters (over the sampler without it)", gated=True)
def model_matters(study: StudyResult) -> Finding:
    return ratio(study, "diffusion", "no_model", 0.85)


@on_generated("Diffusion beats plain descent on the same potentials (legal HPWL)")
def beats_descent_on_generated(study: StudyResult) -> Finding:
    return ratio(study, "diffusion", "descent", 1, "legal_hpwl")


@on_real_circuits("Every real circuit ends exactly legal (the lowest share of a circuit's samples)", gated=True)
def real_circuits_are_legal(**studies: StudyResult) -> Finding:
    shares = real(studies, "diffusion/legal_share")
    return Finding.above(shares.min(), 0, f"{4 * shares.sum():.0f} of {4 * len(shares)} samples")


@on_real_circuits(
    "Zero-shot diffusion beats legalised random placements (the highest ratio)", source="paper", gated=True
)
def beats_random(**studies: StudyResult) -> Finding:
    ratios, note = real_ratios(studies, "random", "legal_hpwl")
    return Finding.below(ratios.max(), 0.9, note)


@on_real_circuits("Diffusion beats plain descent at equal time (geometric mean)")
def beats_descent(**studies: StudyResult) -> Finding:
    return typical_ratio(studies, "descent")


@on_real_circuits("Diffusion beats annealing at equal time (geometric mean)")
def beats_annealing(**studies: StudyResult) -> Finding:
    return typical_ratio(studies, "annealing")


@claim(
    "Diffusion beats a public annealer's 223,071 (ratio)",
    setting="n100 at 15% white space, with that annealer's pads; rotation allowed",
    arms={"training": TRAINING, "at_15": tight},
)
def beats_the_public_annealer(at_15: StudyResult, **_: StudyResult) -> Finding:
    ours = at_15.values("diffusion/hpwl")[-1]
    unrefined = at_15.values("diffusion/legal_hpwl")[-1]
    note = f"{ours:,.0f}; {unrefined:,.0f} before refining; our annealer {at_15.values('annealing/hpwl')[-1]:,.0f}"
    return Finding.below(ours / ANNEALERS_HPWL, 1, note)


TRANSFER = Arm(
    values={
        **{"data": FLOORPLANS, "layout": {"circuit": "n100_plain", "white_space": 0.5, "stretch_pads": True}},
        **{"steps": 800, "samples": 8, "baselines": [], "refining_moves": 0},
        "generator": {"candidates": "16,48", "scale": "0.03,0.1,0.5", "circuits": 1500, "held_out": 0},
    },
    seeds=2,
)


@claim(
    "The generator's length scale and size change what transfers (longest over shortest legal HPWL)",
    source="paper",
    scale="long",
    setting="n100 at 50% white space; 16 or 48 candidates at the scales 0.03, 0.1 and 0.5; 800 steps, 2 seeds",
    arms={"study": TRANSFER},
)
def generator_matters(study: StudyResult) -> Finding:
    lengths = np.array([each.samples("diffusion/legal_hpwl") for each in study.configs])
    seeds_differ = np.ptp(lengths, axis=1).mean() / lengths.mean()
    note = f"{study.conclusion} Two seeds differ by {seeds_differ:.1%} on average."
    return Finding.above(lengths.mean(1).max() / lengths.mean(1).min(), 1.02, note)
