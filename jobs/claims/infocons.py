"""Claims on InfoCons. Gates are on means over 3 seeds; a comparison that is only reported has a paired interval."""

from functools import partial

from heliostat.claims import Arm, Dataset, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import paired_interval

PRINCETON = Dataset(
    "psb_parts/psb_1024.npz",
    how="Sample 1,024 points from each mesh of the Labelled Princeton Segmentation Benchmark, and save them as "
    "points, label and is_test (every fourth mesh).",
)
SHAPES = Arm(values={"data": PRINCETON, "view.align": True, "augmentation.steps": 150}, seeds=3)
PLANTED = Arm(
    values={
        "data": "builtin:planted",
        "view": {"points": 128, "normalise": False},
        "classifier.steps": 150,
        "perturbation.steps": 0,
        "baselines": ["untrained", "radius", "cp_plus"],
    },
    seeds=3,
)
OTHER_MODELS = Arm(
    values=PLANTED.options["values"] | {"model": "dgcnn,pointnet2", "beta": "0.1,1", "baselines": ["cp_plus"]}, seeds=2
)
ON_SHAPES = "PointNet, Princeton shapes, 256 points, 95 test clouds"

on_planted = partial(claim, setting="PointNet, planted rods, 150 test clouds", arms={"study": PLANTED})
on_shapes = partial(claim, setting=ON_SHAPES, arms={"study": SHAPES})


def mean(study: StudyResult, metric: str) -> float:
    return float(study.values(metric).mean())


def listed(study: StudyResult, metric: str, *names: str) -> str:
    return ", ".join(f"{name} {mean(study, f'{name}/{metric}'):.2f}" for name in names)


def lower_than(study: StudyResult, metric: str, rival: str, *also: str) -> Finding:
    difference = paired_interval(study.values(f"infocons/{metric}"), study.values(f"{rival}/{metric}"))
    return Finding.below(difference, 0, note=listed(study, metric, "infocons", rival, *also))


@on_planted("InfoCons finds the rod that decides the class (AUROC)", gated=True)
def finds_the_planted_rod(study: StudyResult) -> Finding:
    note = listed(study, "auroc", "untrained", "radius", "cp_plus")
    return Finding.above(mean(study, "infocons/auroc"), 0.95, note=note)


@on_planted("InfoCons ranks the deciding rod above the decoy (share of clouds)", gated=True)
def ignores_the_decoy(study: StudyResult) -> Finding:
    note = listed(study, "above_decoy", "untrained", "radius", "cp_plus")
    return Finding.above(mean(study, "infocons/above_decoy"), 0.95, note=note)


@claim(
    "InfoCons finds the deciding rod through DGCNN and PointNet++ (lower AUROC)",
    setting="Planted rods, 2 seeds; beta of 0.1 or 1, chosen on the validation clouds",
    arms={"study": OTHER_MODELS},
)
def finds_it_in_other_models(study: StudyResult) -> Finding:
    found, notes = [], []
    for model, title in ("dgcnn", "DGCNN"), ("pointnet2", "PointNet++"):
        best, other = (each for each in study.ranking if each.config["model"] == model)
        found.append(best.mean("infocons/auroc"))
        others = f"{other.mean('infocons/auroc'):.2f} at the other; CP++ {best.mean('cp_plus/auroc'):.2f}"
        notes.append(f"{title} {found[-1]:.2f} at beta {best.config['beta']:g} ({others})")
    return Finding.above(min(found), 0.95, note="; ".join(notes))


@on_shapes("The classifier is worth explaining (accuracy)", gated=True)
def the_classifier_learns(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "test/accuracy"), 0.75)


@on_shapes("The bottleneck compresses (mean mask)", gated=True)
def it_compresses(study: StudyResult) -> Finding:
    return Finding.below(mean(study, "fit/mask"), 0.3)


@on_shapes("The bottleneck keeps the class (cross-entropy; chance is 2.94)", gated=True)
def it_keeps_the_class(study: StudyResult) -> Finding:
    return Finding.below(mean(study, "fit/cross_entropy"), 1.2)


@on_shapes("Deleting InfoCons's top half costs more accuracy than deleting at random (gap)", gated=True)
def beats_random(study: StudyResult) -> Finding:
    gap = mean(study, "random/deletion") - mean(study, "infocons/deletion")
    return Finding.above(gap, 0.3, note=listed(study, "deletion", "infocons", "random"))


@on_shapes(
    "Deleting InfoCons's top half costs more accuracy than deleting by one pass of PCSAM (gap)",
    source="paper",
    gated=True,
    published="73.5% against 89.9% (second-hand)",
)
def beats_pcsam(study: StudyResult) -> Finding:
    gap = mean(study, "pcsam/deletion") - mean(study, "infocons/deletion")
    return Finding.above(gap, 0.25, note=listed(study, "deletion", "pcsam", "cp"))


@on_shapes("InfoCons's top points lie together: coherence above 0.55, and twice PCSAM's and CP's", gated=True)
def is_coherent(study: StudyResult) -> Finding:
    bound = max(0.55, *(2 * mean(study, f"{name}/coherence") for name in ("pcsam", "cp")))
    note = listed(study, "coherence", "pcsam", "cp", "cp_plus")
    return Finding.above(mean(study, "infocons/coherence"), bound, note=note)


@on_shapes(
    "InfoCons beats CP++ on deletion (difference in accuracy)",
    source="paper",
    published="73.5% against 75.1% (second-hand)",
)
def beats_cp_plus(study: StudyResult) -> Finding:
    return lower_than(study, "deletion", "cp_plus", "lime")


@on_shapes("InfoCons beats distance from the centre on deletion")
def beats_radius(study: StudyResult) -> Finding:
    return lower_than(study, "deletion", "radius", "patch")


@on_shapes("InfoCons beats its untrained self on deletion")
def beats_untrained(study: StudyResult) -> Finding:
    return lower_than(study, "deletion", "untrained")


@on_shapes(
    "Rescoring in 8 rounds helps InfoCons on deletion (difference in accuracy)",
    source="paper",
    published="63.7% against 73.5% (second-hand)",
)
def iteration_helps(study: StudyResult) -> Finding:
    difference = paired_interval(study.values("infocons/iterated_deletion"), study.values("infocons/deletion"))
    return Finding.below(difference, 0, note=listed(study, "iterated_deletion", "infocons", "pcsam", "cp"))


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
