"""UCDM's claims, with the stand-in generator on digits. Figures are means over 5 seeds, each with its own classes."""

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import paired_interval

DIGITS = {"study": Arm(seeds=5)}
JUDGED, SPLITS = "Digits, 200 seed images, judged by an SVM", "Digits, 2/6/2 classes, mismatch 0.6"


def mean(study: StudyResult, metric: str, method: str = "ucdm") -> float:
    return float(study.values(metric if "/" in metric else f"{method}/test/{metric}").mean())


def lead(study: StudyResult, rival: str, bound: float) -> Finding:
    interval = paired_interval(study.values("ucdm/test/balance"), study.values(f"{rival}/test/balance"))
    note = f"{mean(study, 'balance'):.2f} against {mean(study, 'balance', rival):.2f}"
    return Finding.above(interval.mean, bound, f"{note}; {interval}") if bound else Finding.above(interval, 0, note)


@claim("A positive shows the class asked for", source="paper", gated=True, setting=JUDGED, arms=DIGITS)
def adds(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "audit/added"), 0.9)


@claim("An image's class rarely survives its erasure", source="paper", gated=True, setting=JUDGED, arms=DIGITS)
def erases(study: StudyResult) -> Finding:
    return Finding.below(mean(study, "audit/own_survives"), 0.55)


@claim("It survives the erasure of another class", gated=True, setting=JUDGED, arms=DIGITS)
def spares_other_classes(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "audit/other_survives"), 0.7)


@claim("And a round trip under the null condition", gated=True, setting=JUDGED, arms=DIGITS)
def inverts(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "audit/null_survives"), 0.95)


@claim(
    "The known classes are told apart (closed-set accuracy)",
    source="paper",
    gated=True,
    setting=SPLITS,
    published="0.956 on CIFAR-10 (second-hand)",
    arms=DIGITS,
)
def closed_set(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "closed"), 0.95)


@claim("Known images get their name", gated=True, setting=SPLITS, arms=DIGITS)
def known(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "known"), 0.65)


@claim('Unknown and new images get "other" (the lower share)', source="paper", gated=True, setting=SPLITS, arms=DIGITS)
def others(study: StudyResult) -> Finding:
    unknown, new = mean(study, "unknown"), mean(study, "new")
    return Finding.above(min(unknown, new), 0.9, f"{unknown:.3f} and {new:.3f}")


@claim("The three are balanced", gated=True, setting=SPLITS, arms=DIGITS)
def balance(study: StudyResult) -> Finding:
    return Finding.above(
        mean(study, "balance"), 0.7, f'always "other" has {mean(study, "balance", "always_other"):.2f}'
    )


@claim("Erased negatives beat the seed images (gain in balance)", gated=True, setting=SPLITS, arms=DIGITS)
def beats_seed_negatives(study: StudyResult) -> Finding:
    return lead(study, "seed_negatives", 0.2)


@claim("UCDM beats a softmax threshold", gated=True, setting=SPLITS, arms=DIGITS)
def beats_a_threshold(study: StudyResult) -> Finding:
    return lead(study, "threshold", 0.35)


@claim("Confident labels are right", gated=True, setting=SPLITS, arms=DIGITS)
def label_precision(study: StudyResult) -> Finding:
    return Finding.above(
        mean(study, "label_precision"), 0.93, f"{mean(study, 'labelled_share'):.0%} of the folder has one"
    )


@claim("Labelling rounds help (gain in balance)", source="paper", setting=SPLITS, arms=DIGITS)
def labelling_helps(study: StudyResult) -> Finding:
    return lead(study, "no_labelling", 0)


@claim(
    "It beats 40 labels for each known class, in a simplified stand-in for OpenMatch",
    source="paper",
    setting=SPLITS,
    published="Ahead of OpenMatch by 35, 64 and 73 points (Tiny-ImageNet)",
    arms=DIGITS,
)
def beats_few_labels(study: StudyResult) -> Finding:
    return lead(study, "few_labels", 0)


@claim("It beats a classifier trained on the stand-in's own 600 labels", setting=SPLITS, arms=DIGITS)
def beats_the_generators_labels(study: StudyResult) -> Finding:
    return lead(study, "generator_labels", 0)
