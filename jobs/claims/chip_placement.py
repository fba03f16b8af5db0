"""Chip placement's claims. Each seed trains a small model on generated circuits, which then places the real ones."""

from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim, every_run
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval

FLOORPLANS = Dataset(
    "placement/floorplans.tar.gz", how="MCNC's and GSRC's Bookshelf floorplans; the method's page says which copies."
)
IBM01 = Dataset("placement/ibm01_mixed.tar.gz", how="The mixed-size ibm01 of ISPD 2002, as Bookshelf files.")
CIRCUITS, ANNEALERS_HPWL = ("ami33", "ami49", "n30", "n100_plain"), 223_071
SEEDS = range(100, 105)
RACED, TIMES = ("ami49", "n100_plain"), ("cpu_seconds", "refining_cpu_seconds")
TRAINING = Arm(
    values={"steps": 800, "generator.circuits": 1000, "baselines": [], "samples": 1, "refining_moves": 0},
    seeds=len(SEEDS),
    first_seed=SEEDS[0],
)
EQUAL_TIME = {"samples": 4, "equal_time": True, "baselines": ["random", "descent", "annealing"]}


def saved(training: StudyResult, seed: int) -> str:
    return str(training.trials[SEEDS.index(seed)].artifact("model"))


def for_each_seed(name: str, **values: Any) -> dict[str, Any]:
    """The arms `NAME SEED`, each of which places with the model that its seed trained."""

    def arm(seed: int, training: StudyResult, **_: StudyResult) -> Arm:
        return Arm(values={"saved": saved(training, seed), **values}, first_seed=seed)

    return {f"{name} {seed}": partial(arm, seed) for seed in SEEDS}


def annealer_alone(place: int, training: StudyResult, **studies: StudyResult) -> Arm:
    """Give the annealer the time of all the default's placers. Diffusion cannot be left out, so it gets one step."""
    share = (default_seconds(studies) / raced(studies, "annealing/cpu_seconds"))[place].mean()
    values = {
        **{"saved": saved(training, SEEDS[0]), "data": FLOORPLANS, "layout": {"circuit": RACED[place]}},
        **{"baselines": ["annealing"], "samples": 1, "sampling": {"steps": 1}},
        "annealing_moves": round(share * default_config(studies)["annealing_moves"]),
        "refining_moves": 10_000,  # it ends as cool as refining does, and needs only the linear programme
    }
    return Arm(values=values, seeds=len(SEEDS), first_seed=SEEDS[0])


def raced(studies: dict[str, StudyResult], metric: str) -> np.ndarray:
    """The metric of the default's trials, as [circuit, seed]."""
    return np.transpose([studies[f"default {seed}"].values(metric) for seed in SEEDS])


def default_config(studies: dict[str, StudyResult]) -> dict[str, Any]:
    return studies[f"default {SEEDS[0]}"].trials[0].config


def default_seconds(studies: dict[str, StudyResult]) -> np.ndarray:
    placers = "diffusion", *default_config(studies)["baselines"]
    return np.sum([raced(studies, f"{name}/{part}") for name in placers for part in TIMES], axis=0)


REAL: dict[str, Any] = {"training": TRAINING}
REAL |= for_each_seed("floorplans", data=FLOORPLANS, layout={"circuit": ",".join(CIRCUITS)}, **EQUAL_TIME)
REAL |= for_each_seed("ibm01", data=IBM01, **EQUAL_TIME)
DEFAULT = {"training": TRAINING} | for_each_seed("default", data=FLOORPLANS, layout={"circuit": ",".join(RACED)})
RACE = DEFAULT | {circuit: partial(annealer_alone, place) for place, circuit in enumerate(RACED)}

on_generated = partial(
    claim, setting="24 unseen generated circuits; 800 training steps, 5 seeds", arms={"study": TRAINING}
)
on_default = partial(claim, setting="ami49 and n100, placed by default; 800 training steps, 5 seeds", arms=DEFAULT)
on_real_circuits = partial(
    claim,
    setting="ami33, ami49, n30, n100 and ibm01's 246 macros; best of 4 samples; 800 training steps, 5 seeds",
    arms=REAL,
    scale="long",
)


def generated(study: StudyResult, method: str, metric: str) -> Interval:
    return mean_interval(study.values(f"generated/{method}/{metric}"))


def ratio(study: StudyResult, method: str, rival: str, bound: float, metric: str = "sampled_hpwl") -> Finding:
    ours, theirs = (study.values(f"generated/{name}/{metric}") for name in (method, rival))
    note = f"{ours.mean():.2f} against {theirs.mean():.2f} of the drawn placement's"
    return Finding.below(mean_interval(ours / theirs), bound, note)


def real(studies: dict[str, StudyResult], metric: str) -> np.ndarray:
    """The metric as [circuit, seed], on the four floorplans and ibm01."""
    by_seed = [[studies[f"{name} {seed}"].values(metric) for name in ("floorplans", "ibm01")] for seed in SEEDS]
    return np.transpose([np.concatenate(parts) for parts in by_seed])


def typical(ratios: np.ndarray) -> Interval:
    """The geometric mean over the circuits that have a ratio, with its interval over seeds."""
    return mean_interval(np.exp(np.nanmean(np.log(ratios), axis=0)))


def by_circuit(ratios: np.ndarray) -> str:
    return "by circuit: " + " ".join(f"{each:.2f}" for each in ratios.mean(axis=1)).replace("nan", "illegal")


def diffusion_over(studies: dict[str, StudyResult], rival: str, metric: str = "legal_hpwl") -> np.ndarray:
    return real(studies, f"diffusion/{metric}") / real(studies, f"{rival}/{metric}")


def at_equal_time(studies: dict[str, StudyResult], rival: str) -> Finding:
    before, after = diffusion_over(studies, rival), diffusion_over(studies, rival, "hpwl")
    return Finding.below(typical(before), 1, f"{by_circuit(before)}; {typical(after)} once both are refined")


@on_default(
    "The delivered placement is shorter than sequence-pair annealing's alone, given the same CPU time (HPWL ratio)",
    arms=RACE,
)
def rival(**studies: StudyResult) -> Finding:
    ratios = raced(studies, "hpwl") / [studies[circuit].values("annealing/hpwl") for circuit in RACED]
    ours = default_seconds(studies).sum(0).mean()
    theirs = sum(studies[circuit].values(f"annealing/{part}").mean() for circuit in RACED for part in TIMES)
    rows = [row for seed in SEEDS for trial in studies[f"default {seed}"].trials for row in trial.summary()]
    chosen = ", ".join(sorted({row["placer"] for row in rows if row["note"]}))
    note = f"{by_circuit(ratios)}; {ours:.0f} s, without training, against {theirs:.0f} s; delivered: {chosen}"
    return Finding.below(typical(ratios), 1, note)


@on_default("The delivered placement is shorter than diffusion's own (HPWL ratio, both refined)")
def choosing_pays(**studies: StudyResult) -> Finding:
    ratios = raced(studies, "hpwl") / raced(studies, "diffusion/hpwl")
    return Finding.below(typical(ratios), 1, by_circuit(ratios))


@on_default("The delivered placement of n100 is shorter than a public annealer's HPWL of 223,071 (ratio)")
def beats_the_public_annealer(**studies: StudyResult) -> Finding:
    ours, diffusion = (raced(studies, metric)[RACED.index("n100_plain")] for metric in ("hpwl", "diffusion/hpwl"))
    return Finding.below(
        mean_interval(ours / ANNEALERS_HPWL), 1, f"{ours.mean():,.0f}; diffusion {diffusion.mean():,.0f}"
    )


@on_default("In every run, some of diffusion's samples end exactly legal (their share)")
def real_circuits_are_legal(**studies: StudyResult) -> Finding:
    return Finding.above(every_run(raced(studies, "diffusion/legal_share").ravel()), 0)


@on_default("Zero-shot diffusion beats legalised random placements (the higher HPWL ratio)", source="paper")
def beats_random(**studies: StudyResult) -> Finding:
    ratios = raced(studies, "diffusion/legal_hpwl") / raced(studies, "random/legal_hpwl")
    return Finding.below(mean_interval(ratios.max(axis=0)), 0.9, by_circuit(ratios))


@on_generated("The model learns placement (unguided HPWL over random)", source="paper")
def learns_wires(study: StudyResult) -> Finding:
    return ratio(study, "unguided", "random", 0.7)


@on_generated("Unguided samples mostly avoid overlap (legality)")
def learns_overlap(study: StudyResult) -> Finding:
    unguided, random = (generated(study, method, "sampled_legality") for method in ("unguided", "random"))
    return Finding.above(unguided, 0.85).against("random placement", random)


@on_generated("Guidance shortens the wires (HPWL over unguided)", source="paper")
def guidance_shortens(study: StudyResult) -> Finding:
    return ratio(study, "diffusion", "unguided", 0.85)


@on_generated(
    "Guidance removes overlap (legality)", source="paper", gated=True, published="0.997 on clustered IBM circuits"
)
def guidance_separates(study: StudyResult) -> Finding:
    guided, unguided = (generated(study, method, "sampled_legality") for method in ("diffusion", "unguided"))
    return Finding.above(guided, 0.96).against("no guidance", unguided)


@on_generated("Made exactly legal, samples have shorter wires than the drawn placements (HPWL ratio)", gated=True)
def legal_and_short(study: StudyResult) -> Finding:
    if (share := generated(study, "diffusion", "legal_share").mean) < 1:
        return Finding("fails", note=f"only {share:.1%} of the samples were made legal")
    ours, unguided, no_model = (generated(study, name, "legal_hpwl") for name in ("diffusion", "unguided", "no_model"))
    return Finding.below(ours, 1).against("no guidance", unguided).against("no model", no_model)


@on_generated("Diffusion beats plain descent on the same potentials (legal HPWL ratio)")
def beats_descent_on_generated(study: StudyResult) -> Finding:
    return ratio(study, "diffusion", "descent", 1, "legal_hpwl")


@on_real_circuits("Diffusion beats plain descent at equal time (HPWL ratio)")
def beats_descent(**studies: StudyResult) -> Finding:
    return at_equal_time(studies, "descent")


@on_real_circuits("Diffusion beats annealing at equal time (HPWL ratio)")
def beats_annealing(**studies: StudyResult) -> Finding:
    return at_equal_time(studies, "annealing")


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
    longest, shortest = lengths[lengths.mean(1).argmax()], lengths[lengths.mean(1).argmin()]
    return Finding.above(mean_interval(longest / shortest), 1.02, note)
