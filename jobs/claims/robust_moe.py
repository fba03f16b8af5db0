"""Claims on robust mixtures of experts. Each is judged on an interval over seeds, paired where two models compare."""

from functools import partial

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim, every_run
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval

FASHION_SLICE = Dataset(
    "fashion_mnist_slice", how="Save Fashion-MNIST's first 8,000 training and 2,000 test images as IDX files."
)
CIFAR_SLICE = Dataset(
    "cifar10_jpeg_slice/cifar10_jpeg.tar.gz",
    how="Pack 400 training and 100 test images of each CIFAR-10 class as train/CLASS/*.jpg and test/CLASS/*.jpg.",
)
FASHION = {"data": FASHION_SLICE, "size": 14, "steps": 250}
NO_DIAL = {"dual": {"dial": [], "joint_steps": 0}}
DEFAULT = Arm(values=FASHION | NO_DIAL, seeds=4, first_seed=100)
DIAL = Arm(values=FASHION | {"method": "rt_er", "baselines": [], "dual.joint_steps": 100}, seeds=4, first_seed=100)
RIVAL_SEEDS = {"seeds": 8, "first_seed": 200}
# Passes through an expert: 46 for a step of each of six methods, and 2 for each of carried's 20 times as many.
PASSES = (46 + 2 * 20) * 250
ONE_NETWORK = {
    f"pgd_{count}": Arm(
        values=FASHION
        | NO_DIAL
        | {"method": "dense", "baselines": [], "steps": PASSES // (count + 1)}
        | {"attack": {"train_steps": count, "train_stride": stride}},
        **RIVAL_SEEDS,
    )
    for count, stride in {2: 1.0, 3: 0.7, 5: 0.5}.items()
}
CIFAR = Arm(
    values={
        "data": CIFAR_SLICE,
        "size": 16,
        "expert": "cnn",
        "expert_args": {"width": 8},
        "method": "rt_er",
        "steps": 300,
        "batch_size": 64,
        "lr": 3e-3,
        "baselines": ["at", "labelled_other"],
        "attack": {"eps": 8 / 255, "train_steps": 3, "train_stride": 0.6, "images": 500},
        "augment.flip": True,
        **NO_DIAL,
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
TEST_DIGITS = 449
ON_FASHION = "Fashion-MNIST slice at 14 × 14, 4 MLP experts, eps 0.1, 250 steps, 4 seeds"

on_fashion = partial(claim, setting=ON_FASHION, arms={"study": DEFAULT})
on_the_dial = partial(claim, setting=f"{ON_FASHION}; standard and RT-ER", source="paper", arms={"study": DIAL})
on_cifar = partial(
    claim,
    setting="CIFAR-10 JPEG slice at 16 × 16, 4 CNN experts, eps 8/255, 2 seeds",
    arms={"study": CIFAR},
    scale="long",
)


def mean(study: StudyResult, model: str, metric: str = "robust_accuracy") -> float:
    return float(study.values(f"{model}/{metric}").mean())


def leads(study: StudyResult, first: str, second: str, metric: str = "robust_accuracy") -> np.ndarray:
    return study.values(f"{first}/{metric}") - study.values(f"{second}/{metric}")


def lead(study: StudyResult, first: str, second: str, metric: str = "robust_accuracy") -> Interval:
    return mean_interval(leads(study, first, second, metric))


def gap(study: StudyResult, model: str, first: str, second: str) -> Interval:
    return mean_interval(study.values(f"{model}/{first}") - study.values(f"{model}/{second}"))


def triples(study: StudyResult, *models: str) -> str:
    metrics = "accuracy", "plain_accuracy", "robust_accuracy"
    cells = (f"{name} {' / '.join(f'{mean(study, name, each):.2f}' for each in metrics)}" for name in models)
    return f"Clean / plain PGD / route-aware: {'; '.join(cells)}"


@claim(
    "The delivered model beats one network that gets as much PGD training as the whole job (lead in route-aware "
    "accuracy)",
    setting="Fashion-MNIST slice at 14 × 14, MLP experts, eps 0.1, 250 steps, 8 seeds; the one network is trained with "
    "2, 3 and 5 PGD steps, each for 21,500 passes, and the best on validation images counts",
    arms={"study": Arm(values=FASHION | NO_DIAL, **RIVAL_SEEDS), **ONE_NETWORK},
)
def rival(study: StudyResult, **alone: StudyResult) -> Finding:
    validation, test = (
        np.array([each.values(f"{part}/robust_accuracy") for each in alone.values()]) for part in ("validation", "test")
    )
    ours, theirs = study.values("test/robust_accuracy"), validation.argmax(0).choose(test)
    delivered = {row["model"] for trial in study.trials for row in trial.summary() if row["delivered"]}
    note = f"{ours.mean():.3f} against {theirs.mean():.3f}; delivered: {', '.join(sorted(delivered))}"
    return Finding.above(mean_interval(ours - theirs), 0, note)


@on_fashion("The delivered model beats the RT-ER mixture (lead in route-aware accuracy)", gated=True)
def choosing_helps(study: StudyResult) -> Finding:
    found = Finding.above(lead(study, "test", "rt_er"), 0.2, triples(study, "rt_er", "dense", "carried"))
    return found.against("delivering the adversarially trained mixture", lead(study, "at", "rt_er"))


@on_fashion("The standard mixture learns (clean accuracy; chance is 0.1)")
def the_standard_mixture_learns(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(study.values("standard/accuracy")), 0.78, triples(study, "standard"))


@on_fashion(
    "A standard mixture's weak point is its experts (accuracy with the router attacked, less with the experts)",
    source="paper",
    gated=True,
    published="over 50% against under 4% (second-hand)",
)
def experts_are_the_weak_point(study: StudyResult) -> Finding:
    standard, trained = (gap(study, model, "router_attacked", "experts_attacked") for model in ("standard", "at"))
    return Finding.above(standard, 0.3).against("after adversarial training", trained)


@on_fashion("Adversarial training and RT-ER raise accuracy under plain PGD and with the experts attacked (least gain)")
def robust_training_helps(study: StudyResult) -> Finding:
    metrics = "plain_accuracy", "experts_attacked"
    gains = [leads(study, name, "standard", metric) for name in ("at", "rt_er") for metric in metrics]
    return Finding.above(mean_interval(np.min(gains, axis=0)), 0.25, triples(study, "at", "rt_er", "trades"))


@on_fashion("Plain PGD overstates the accuracy of an adversarially trained mixture under attack (by)", gated=True)
def plain_pgd_overstates(study: StudyResult) -> Finding:
    mixture, dense = (gap(study, model, "plain_accuracy", "robust_accuracy") for model in ("at", "dense"))
    return Finding.above(mixture, 0.2).against("no router", dense)


@on_fashion(
    "labelled_other beats plain adversarial training of a mixture, at a clean accuracy no more than 0.03 lower "
    "(lead in route-aware accuracy)",
    gated=True,
)
def a_labelled_other_expert_helps(study: StudyResult) -> Finding:
    note = triples(study, "labelled_other", "at")
    clean = Finding.above(lead(study, "labelled_other", "at", "accuracy"), -0.03, f"Clean accuracy. {note}")
    found = Finding.above(lead(study, "labelled_other", "at"), 0.2, note)
    return found.against("RT-ER, at the same cost", lead(study, "rt_er", "at")) if clean.verdict == "holds" else clean


@on_the_dial("The dual model's clean accuracy falls from alpha 0.5 to 0.9 (by)")
def the_dial_costs_accuracy(study: StudyResult) -> Finding:
    note = triples(study, "dual_0.5", "dual_0.7", "dual_0.9")
    return Finding.above(lead(study, "dual_0.5", "dual_0.9", "accuracy"), 0.03, note)


@on_the_dial("The dual model's accuracy under plain PGD rises from alpha 0.5 to 0.9 (by)")
def the_dial_buys_robustness(study: StudyResult) -> Finding:
    return Finding.above(lead(study, "dual_0.9", "dual_0.5", "plain_accuracy"), 0.1)


@claim(
    "In every run, no attack succeeds within a certified radius (images broken)",
    gated=True,
    setting="Digits, eps 1/255, 2 seeds; a standard mixture, an adversarially trained one and their dual",
    arms={"study": SMALL_EPS},
)
def certificates_hold(study: StudyResult) -> Finding:
    shares = {name: mean(study, name, "certified_accuracy") for name in ("standard", "at", "dual_0.9")}
    note = "Certified: " + ", ".join(f"{name} {share:.2f}" for name, share in shares.items())
    if not all(shares.values()):
        return Finding("inconclusive", note=note)
    broken = np.sum([study.values(f"{name}/certified_but_broken") for name in shares], axis=0)
    lost = np.sum([study.values(f"{name}/accuracy") - study.values(f"{name}/robust_accuracy") for name in shares], 0)
    found = Finding.below(every_run(broken), 1, note)
    return found.against("certifying every right answer", every_run(np.round(TEST_DIGITS * lost)))


@on_fashion(
    "RT-ER beats plain adversarial training (lead in accuracy under plain PGD)",
    source="paper",
    published="about 69% against 54% (recalled)",
)
def rt_er_beats_at(study: StudyResult) -> Finding:
    return Finding.above(lead(study, "rt_er", "at", "plain_accuracy"), 0)


@on_the_dial(
    "JTDMoE improves the dual model's accuracy both clean and under plain PGD (lesser gain)",
    published="a gain on both (recalled)",
)
def joint_training_gains_on_both(study: StudyResult) -> Finding:
    gains = [leads(study, "joint", "dual_0.7", each) for each in ("accuracy", "plain_accuracy")]
    return Finding.above(mean_interval(np.min(gains, axis=0)), 0, triples(study, "dual_0.7", "joint"))


@on_cifar("RT-ER beats plain adversarial training (lead in accuracy under plain PGD)", source="paper")
def rt_er_beats_at_on_cifar(study: StudyResult) -> Finding:
    return Finding.above(lead(study, "rt_er", "at", "plain_accuracy"), 0, triples(study, "standard", "at", "rt_er"))


@on_cifar("labelled_other beats plain adversarial training of a mixture (lead in route-aware accuracy)")
def a_labelled_other_expert_helps_on_cifar(study: StudyResult) -> Finding:
    return Finding.above(lead(study, "labelled_other", "at"), 0, triples(study, "labelled_other"))
