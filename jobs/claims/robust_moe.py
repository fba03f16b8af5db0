"""Claims on robust mixtures of experts. Gates are on means over 2 seeds; other comparisons have paired intervals."""

from functools import partial

from heliostat.claims import Arm, Dataset, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import Interval, paired_interval

FASHION_SLICE = Dataset(
    "fashion_mnist_slice", how="Save Fashion-MNIST's first 8,000 training and 2,000 test images as IDX files."
)
CIFAR_SLICE = Dataset(
    "cifar10_jpeg_slice/cifar10_jpeg.tar.gz",
    how="Pack 400 training and 100 test images of each CIFAR-10 class as train/CLASS/*.jpg and test/CLASS/*.jpg.",
)
FASHION = Arm(values={"data": FASHION_SLICE, "size": 14}, seeds=2)
CIFAR = Arm(
    values={
        "data": CIFAR_SLICE,
        "size": 16,
        "expert": "cnn",
        "expert_args": {"width": 8},
        "steps": 300,
        "batch_size": 64,
        "lr": 3e-3,
        "baselines": ["at", "labelled_other"],
        "attack": {"eps": 8 / 255, "train_steps": 3, "train_stride": 0.6, "images": 500},
        "augment.flip": True,
        "dual": {"dial": [], "joint_steps": 0},
    },
    seeds=2,
)
SMALL_EPS = Arm(
    values={
        "steps": 100,
        "method": "at",
        "baselines": [],
        "attack.eps": 1 / 255,
        "dual": {"mix": "probabilities", "alpha": 0.9, "dial": [], "joint_steps": 0},
    },
    seeds=2,
)

on_fashion = partial(claim, setting="Fashion-MNIST slice at 14 × 14, 4 MLP experts, eps 0.1", arms={"study": FASHION})
on_cifar = partial(claim, setting="CIFAR-10 JPEG slice at 16 × 16, 4 CNN experts, eps 8/255", arms={"study": CIFAR})


def mean(study: StudyResult, model: str, metric: str = "robust_accuracy") -> float:
    return float(study.values(f"{model}/{metric}").mean())


def lead(study: StudyResult, first: str, second: str, metric: str = "robust_accuracy") -> float:
    return mean(study, first, metric) - mean(study, second, metric)


def paired(study: StudyResult, first: str, second: str, metric: str = "robust_accuracy") -> Interval:
    return paired_interval(study.values(f"{first}/{metric}"), study.values(f"{second}/{metric}"))


def triples(study: StudyResult, *models: str) -> str:
    """Clean, plain-PGD and route-aware accuracy."""
    metrics = "accuracy", "plain_accuracy", "robust_accuracy"
    return "; ".join(f"{name} {' / '.join(f'{mean(study, name, each):.2f}' for each in metrics)}" for name in models)


@on_fashion("The standard mixture learns (clean accuracy)", gated=True)
def the_standard_mixture_learns(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "standard", "accuracy"), 0.78, note=triples(study, "standard"))


@on_fashion(
    "A standard mixture's weak point is its experts (accuracy with the router attacked, less with the experts)",
    source="paper",
    gated=True,
    published="over 50% against under 4% (second-hand)",
)
def experts_are_the_weak_point(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "standard", "router_attacked") - mean(study, "standard", "experts_attacked"), 0.3)


@on_fashion("AT and RT-ER raise accuracy under plain PGD and with the experts attacked (least gain)", gated=True)
def robust_training_helps(study: StudyResult) -> Finding:
    metrics = "plain_accuracy", "experts_attacked"
    gains = [lead(study, name, "standard", metric) for name in ("at", "rt_er") for metric in metrics]
    return Finding.above(min(gains), 0.25, note=triples(study, "at", "rt_er", "trades"))


@on_fashion("From alpha 0.5 to 0.9, clean accuracy falls at each stop (total)", source="paper", gated=True)
def the_dial_costs_accuracy(study: StudyResult) -> Finding:
    falls = lead(study, "dual_0.5", "dual_0.7", "accuracy"), lead(study, "dual_0.7", "dual_0.9", "accuracy")
    note = triples(study, "dual_0.5", "dual_0.7", "dual_0.9")
    return Finding.above(sum(falls), 0.03, note=note) if min(falls) > 0 else Finding("fails", note=note)


@on_fashion("From alpha 0.5 to 0.9, accuracy under plain PGD rises at each stop (total)", source="paper", gated=True)
def the_dial_buys_robustness(study: StudyResult) -> Finding:
    rises = lead(study, "dual_0.7", "dual_0.5", "plain_accuracy"), lead(study, "dual_0.9", "dual_0.7", "plain_accuracy")
    return Finding.above(sum(rises), 0.1) if min(rises) > 0 else Finding("fails", note="it does not rise at each")


@on_fashion("Plain PGD overstates AT's robustness (by)", gated=True)
def plain_pgd_overstates(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "at", "plain_accuracy") - mean(study, "at"), 0.2)


@on_fashion(
    "The labelled other expert beats AT under the route-aware attack, at a clean accuracy within 0.03 (lead)",
    gated=True,
)
def a_labelled_other_expert_helps(study: StudyResult) -> Finding:
    note = triples(study, "labelled_other", "dense")
    if abs(lead(study, "labelled_other", "at", "accuracy")) > 0.03:
        return Finding("fails", note=note)
    return Finding.above(lead(study, "labelled_other", "at"), 0.2, note=note)


@claim(
    "No attack succeeds within a certified radius (images broken)",
    gated=True,
    setting="Digits, eps 1/255; standard, AT and their dual",
    arms={"study": SMALL_EPS},
)
def certificates_hold(study: StudyResult) -> Finding:
    shares = {name: mean(study, name, "certified_accuracy") for name in ("standard", "at", "dual_0.9")}
    note = "certified: " + ", ".join(f"{name} {share:.2f}" for name, share in shares.items())
    if not all(shares.values()):
        return Finding("inconclusive", note=note)
    return Finding.below(sum(study.values(f"{name}/certified_but_broken").sum() for name in shares), 1, note=note)


@on_fashion("RT-ER beats AT under plain PGD (lead)", source="paper", published="about 69% against 54% (recalled)")
def rt_er_beats_at(study: StudyResult) -> Finding:
    return Finding.above(paired(study, "rt_er", "at", "plain_accuracy"), 0)


@on_fashion(
    "JTDMoE improves the dual model both clean and under plain PGD (lesser gain)",
    source="paper",
    published="a gain on both (recalled)",
)
def joint_training_gains_on_both(study: StudyResult) -> Finding:
    gains = [paired(study, "joint", "dual_0.7", each) for each in ("accuracy", "plain_accuracy")]
    return Finding.above(min(gains, key=lambda gain: gain.mean), 0, note=triples(study, "joint"))


@on_cifar("RT-ER beats AT under plain PGD (lead)", source="paper")
def rt_er_beats_at_on_cifar(study: StudyResult) -> Finding:
    note = triples(study, "standard", "at", "rt_er")
    return Finding.above(paired(study, "rt_er", "at", "plain_accuracy"), 0, note=note)


@on_cifar("The labelled other expert beats AT under the route-aware attack (lead)")
def a_labelled_other_expert_helps_on_cifar(study: StudyResult) -> Finding:
    return Finding.above(paired(study, "labelled_other", "at"), 0, note=triples(study, "labelled_other"))
