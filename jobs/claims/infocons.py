"""Claims on InfoCons. Each is judged on an interval over seeds, paired where two scorers compare."""

from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval, paired_interval

PRINCETON = Dataset(
    "psb_parts/psb_1024.npz",
    how="Sample 1,024 points from each mesh of the Labelled Princeton Segmentation Benchmark, and save them as "
    "points, label and is_test (every fourth mesh).",
)
SEEDS: dict[str, Any] = {"seeds": 3, "first_seed": 200}
ALIGNED = {"data": PRINCETON, "view.align": True}
SHAPES = Arm(values=ALIGNED | {"augmentation.steps": 150}, **SEEDS)
# A seed trains the same classifier as in SHAPES. The explainer takes one step, which makes it a control too.
COARSE_LIME = Arm(
    values=ALIGNED | {"method": "lime", "lime.clusters": 24, "baselines": [], "steps": 1, "perturbation.steps": 0},
    **SEEDS,
)
RODS = {
    "data": "builtin:planted",
    "view": {"points": 128, "normalise": False},
    "classifier.steps": 150,
    "perturbation.steps": 0,
    "deletion.rounds": 1,
    "explain": 0,
}
PLANTED = Arm(values=RODS | {"baselines": ["untrained", "radius", "cp_plus"]}, **SEEDS)
AS_PUBLISHED = Arm(values=PLANTED.options["values"] | {"method": "infocons"}, **SEEDS)  # without the costly candidates
OTHER_MODEL = RODS | {"method": "infocons", "baselines": ["cp_plus"], "deletion.clouds": 50}
DGCNN = Arm(values=OTHER_MODEL | {"model": "dgcnn", "beta": 0.1}, **SEEDS)
POINTNET2 = Arm(values=OTHER_MODEL | {"model": "pointnet2"}, **SEEDS)
ON_SHAPES = "PointNet, Princeton shapes, 256 points, 95 test clouds, 3 seeds"

on_planted = partial(claim, setting="PointNet, planted rods, 150 test clouds, 3 seeds", arms={"study": PLANTED})
on_shapes = partial(claim, setting=ON_SHAPES, arms={"study": SHAPES})


def mean(study: StudyResult, metric: str) -> Interval:
    return mean_interval(study.values(metric))


def listed(study: StudyResult, metric: str, *names: str) -> str:
    return ", ".join(f"{name} {study.values(f'{name}/{metric}').mean():.2f}" for name in names)


def difference(study: StudyResult, metric: str, first: str, second: str) -> Interval:
    return paired_interval(study.values(f"{first}/{metric}"), study.values(f"{second}/{metric}"))


def lower_than(study: StudyResult, metric: str, other: str, *also: str) -> Finding:
    note = listed(study, metric, "infocons", other, *also)
    return Finding.below(difference(study, metric, "infocons", other), 0, note)


def on_the_rod(study: StudyResult, metric: str) -> Finding:
    found = Finding.above(mean(study, f"infocons/{metric}"), 0.95, listed(study, metric, "cp_plus"))
    found = found.against("the untrained explainer", mean(study, f"untrained/{metric}"))
    return found.against("distance from the centre", mean(study, f"radius/{metric}"))


def delivered(study: StudyResult) -> str:
    names = {row["scores"] for trial in study.trials for row in trial.summary() if row["delivered"]}
    return f"Delivered: {', '.join(sorted(names))}"


@claim(
    "The delivered scores beat the best on validation clouds of LIME, PCSAM, CP, CP++ and distance from the centre "
    "(lead in faithfulness, which refined searches for on each cloud)",
    setting=f"{ON_SHAPES}; LIME has 24 or 128 clusters; it and refined have 1,000 passes a cloud",
    arms={"study": SHAPES, "coarse": COARSE_LIME},
)
def rival(study: StudyResult, coarse: StudyResult) -> Finding:
    choices = [(coarse, "lime"), *((study, name) for name in ("lime", "pcsam", "cp", "cp_plus", "radius"))]
    validation, test = (
        np.array([each.values(f"{prefix}{name}/faithfulness") for each, name in choices])
        for prefix in ("validation/", "")
    )
    chosen = validation.argmax(0)
    ours, theirs = study.values("delivered/faithfulness"), test[chosen, np.arange(len(chosen))]
    names = ", ".join(sorted({choices[each][1] for each in chosen}))
    note = f"{ours.mean():.2f} against {theirs.mean():.2f} of {names}; {listed(study, 'faithfulness', 'infocons')}"
    return Finding.above(paired_interval(ours, theirs), 0, f"{note}. {delivered(study)}")


@on_planted("The delivered scores find the rod that decides the class (AUROC)")
def the_delivered_scores_find_the_rod(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "delivered/auroc"), 0.95, delivered(study))


@on_planted("InfoCons finds the rod that decides the class (AUROC)", gated=True, arms={"study": AS_PUBLISHED})
def finds_the_planted_rod(study: StudyResult) -> Finding:
    return on_the_rod(study, "auroc")


@on_planted("InfoCons ranks the deciding rod above the decoy (share of clouds)", gated=True)
def ignores_the_decoy(study: StudyResult) -> Finding:
    return on_the_rod(study, "above_decoy")


@claim(
    "InfoCons finds the deciding rod through DGCNN (AUROC)",
    setting="Planted rods, 50 test clouds, beta 0.1, 3 seeds",
    arms={"study": DGCNN},
    scale="long",
)
def finds_it_in_dgcnn(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "infocons/auroc"), 0.95, listed(study, "auroc", "cp_plus"))


@claim(
    "InfoCons finds the deciding rod through PointNet++ (AUROC)",
    setting="Planted rods, 50 test clouds, beta 1, 3 seeds",
    arms={"study": POINTNET2},
    scale="long",
)
def finds_it_in_pointnet2(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "infocons/auroc"), 0.95, listed(study, "auroc", "cp_plus"))


@on_shapes("The classifier is worth explaining (accuracy; chance is 0.05)")
def the_classifier_learns(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "test/accuracy"), 0.75)


@on_shapes(
    "The bottleneck compresses, at a cross-entropy below 1.2 where chance is 2.94 (mean mask)",
    gated=True,
    arms={"study": SHAPES, "coarse": COARSE_LIME},
)
def it_compresses(study: StudyResult, coarse: StudyResult) -> Finding:
    loss = mean(study, "fit/cross_entropy")
    kept = Finding.below(loss, 1.2, "This is the cross-entropy")
    found = Finding.below(mean(study, "fit/mask"), 0.3, f"Cross-entropy {loss}")
    return found.against("after one step", mean(coarse, "fit/mask")) if kept.verdict == "holds" else kept


@on_shapes("Deleting InfoCons's top half costs more accuracy than deleting at random (gap)")
def beats_random(study: StudyResult) -> Finding:
    note = listed(study, "deletion", "infocons", "random", "untrained")
    return Finding.above(difference(study, "deletion", "random", "infocons"), 0.3, note)


@on_shapes(
    "Deleting InfoCons's top half costs more accuracy than deleting by one pass of PCSAM (gap)",
    source="paper",
    published="73.5% against 89.9% (second-hand)",
)
def beats_pcsam(study: StudyResult) -> Finding:
    note = listed(study, "deletion", "infocons", "pcsam", "cp")
    return Finding.above(difference(study, "deletion", "pcsam", "infocons"), 0.25, note)


@on_shapes("InfoCons's top points lie together (coherence; chance is 0.2)")
def is_coherent(study: StudyResult) -> Finding:
    note = listed(study, "coherence", "pcsam", "cp", "cp_plus", "untrained")
    return Finding.above(mean(study, "infocons/coherence"), 0.55, note)


@on_shapes(
    "InfoCons beats CP++ on deletion (difference in accuracy)",
    source="paper",
    published="73.5% against 75.1% (second-hand)",
)
def beats_cp_plus(study: StudyResult) -> Finding:
    return lower_than(study, "deletion", "cp_plus", "lime")


@on_shapes("InfoCons beats distance from the centre on deletion (difference in accuracy)")
def beats_radius(study: StudyResult) -> Finding:
    return lower_than(study, "deletion", "radius", "patch")


@on_shapes("InfoCons beats its untrained self on deletion (difference in accuracy)")
def beats_untrained(study: StudyResult) -> Finding:
    return lower_than(study, "deletion", "untrained")


@on_shapes(
    "Rescoring in 8 rounds helps InfoCons on deletion (difference in accuracy)",
    source="paper",
    published="63.7% against 73.5% (second-hand)",
)
def iteration_helps(study: StudyResult) -> Finding:
    change = paired_interval(study.values("infocons/iterated_deletion"), study.values("infocons/deletion"))
    return Finding.below(change, 0, note=listed(study, "iterated_deletion", "infocons", "pcsam", "cp"))


@on_shapes("Perturbing InfoCons's top tenth does more harm than a random tenth (difference in accuracy)")
def guides_perturbation(study: StudyResult) -> Finding:
    return lower_than(study, "perturbation", "random", "cp", "pcsam")


@claim(
    "Guided mixtures train a better classifier than random ones (difference in accuracy)",
    source="paper",
    setting=f"{ON_SHAPES}, 150 further steps",
    published="93.19% against 92.79% for SageMix (second-hand)",
    arms={"study": SHAPES},
)
def guides_augmentation(study: StudyResult) -> Finding:
    found = {kind: study.values(f"augmentation/{kind}/test/accuracy") for kind in ("guided", "random", "plain")}
    note = ", ".join(f"{kind} {each.mean():.2f}" for kind, each in found.items())
    return Finding.above(paired_interval(found["guided"], found["random"]), 0, note=note)
