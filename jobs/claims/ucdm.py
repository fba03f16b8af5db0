"""UCDM's claims, with the stand-in generator on digits. Figures are means over 5 seeds, each with its own classes."""

from functools import partial

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import paired_interval

DIGITS = {"study": Arm(seeds=5)}

on_judged_pairs = partial(claim, setting="Digits, 200 seed images, judged by an SVM", arms=DIGITS)
on_splits = partial(claim, setting="Digits, 2/6/2 classes, mismatch 0.6", arms=DIGITS)


def mean(study: StudyResult, metric: str, method: str = "ucdm") -> float:
    return float(study.values(metric if "/" in metric else f"{method}/test/{metric}").mean())


def lead(study: StudyResult, rival: str, bound: float) -> Finding:
    interval = paired_interval(study.values("ucdm/test/balance"), study.values(f"{rival}/test/balance"))
    note = f"{mean(study, 'balance'):.2f} against {mean(study, 'balance', rival):.2f}"
    return Finding.above(interval.mean, bound, f"{note}; {interval}") if bound else Finding.above(interval, 0, note)


@on_judged_pairs("A positive shows the class asked for", source="paper", gated=True)
def adds(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "audit/added"), 0.9)


@on_judged_pairs("An image's class rarely survives its erasure", source="paper", gated=True)
def erases(study: StudyResult) -> Finding:
    return Finding.below(mean(study, "audit/own_survives"), 0.55)


@on_judged_pairs("An image's class survives the erasure of another class", gated=True)
def spares_other_classes(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "audit/other_survives"), 0.7)


@on_judged_pairs("An image's class survives a round trip under the null condition", gated=True)
def inverts(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "audit/null_survives"), 0.95)


@on_splits(
    "The known classes are told apart (closed-set accuracy)",
    source="paper",
    gated=True,
    published="0.956 on CIFAR-10 (second-hand)",
)
def closed_set(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "closed"), 0.95)


@on_splits("Known images get their name", gated=True)
def known(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "known"), 0.65)


@on_splits('Unknown and new images get "other" (the lower share)', source="paper", gated=True)
def others(study: StudyResult) -> Finding:
    unknown, new = mean(study, "unknown"), mean(study, "new")
    return Finding.above(min(unknown, new), 0.9, f"{unknown:.3f} and {new:.3f}")


@on_splits("Accuracy is balanced over known, unknown and new images", gated=True)
def balance(study: StudyResult) -> Finding:
    note = f'always "other" has {mean(study, "balance", "always_other"):.2f}'
    return Finding.above(mean(study, "balance"), 0.7, note)


@on_splits("Erased negatives beat the seed images (gain in balance)", gated=True)
def beats_seed_negatives(study: StudyResult) -> Finding:
    return lead(study, "seed_negatives", 0.2)


@on_splits("UCDM beats a softmax threshold", gated=True)
def beats_a_threshold(study: StudyResult) -> Finding:
    return lead(study, "threshold", 0.35)


@on_splits("Confident labels are right", gated=True)
def label_precision(study: StudyResult) -> Finding:
    note = f"{mean(study, 'labelled_share'):.0%} of the folder has one"
    return Finding.above(mean(study, "label_precision"), 0.93, note)


@on_splits("Labelling rounds help (gain in balance)", source="paper")
def labelling_helps(study: StudyResult) -> Finding:
    return lead(study, "no_labelling", 0)


@on_splits(
    "UCDM beats 40 labels for each known class, in a simplified stand-in for OpenMatch",
    source="paper",
    published="Ahead of OpenMatch by 35, 64 and 73 points (Tiny-ImageNet)",
)
def beats_few_labels(study: StudyResult) -> Finding:
    return lead(study, "few_labels", 0)


@on_splits("UCDM beats a classifier trained on the stand-in's own 600 labels")
def beats_the_generators_labels(study: StudyResult) -> Finding:
    return lead(study, "generator_labels", 0)
