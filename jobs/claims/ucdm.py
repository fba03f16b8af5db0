"""UCDM's claims. Each seed draws its own known, unknown and new classes."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval, paired_interval
from heliostat.storage.home import DEFAULT_HOME, Home

CIFAR_SLICE = Dataset(
    "cifar10_jpeg_slice/cifar10_jpeg.tar.gz",
    how="Pack 400 training and 100 test images of each CIFAR-10 class as train/CLASS/*.jpg and test/CLASS/*.jpg.",
)
DIGITS = Arm(seeds=5)
PHOTOS_OF_A_CLASS = 20
ON_DIGITS = "Digits, 2 known, 6 unknown and 2 new classes, mismatch 0.6"

on_judged_pairs = partial(claim, setting="Digits, 200 seed images, judged by an SVM, 5 seeds", arms={"study": DIGITS})
on_splits = partial(claim, setting=f"{ON_DIGITS}, 5 seeds", arms={"study": DIGITS})


def written(name: str, **arrays: Any) -> str:
    path = (Home.open().root.local or Path(DEFAULT_HOME).expanduser()) / "data" / "ucdm" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **arrays)
    return str(path)


def with_one_generator(trained: StudyResult) -> Arm:
    """Many draws of the classes, on the digits that the first seed's stand-in never saw."""
    from heliostat_algorithms.common.images import Images
    from heliostat_algorithms.ucdm.config import UCDMConfig
    from heliostat_algorithms.ucdm.protocol import Task

    digits = Images.digits()
    seen = Task.of_labelled(digits, UCDMConfig(), 0, trains_generator=True).for_generator
    assert seen and seen.names and digits.labels is not None
    rows = np.setdiff1d(np.arange(len(digits.pixels)), list(map(int, seen.names)))
    data = written("unseen_digits.npz", x=digits.pixels[rows], y=digits.labels[rows])
    generator = str(trained.trials[0].artifact("generator"))
    return Arm(values={"data": data, "size": 8, "generator": generator, "baselines": ["nearest_neighbour"]}, seeds=16)


@cache
def photos() -> dict[str, Any]:
    """Photos with the pairs that a perfect generator would make: spare photos stand for added and erased classes."""
    from heliostat.data.sources import list_files
    from heliostat_algorithms.common.image_files import read_images
    from heliostat_algorithms.common.named_files import named_files

    images = read_images(named_files(list_files(str(CIFAR_SLICE.locate(Home.open())))), 32)
    rng = np.random.default_rng(0)
    classes, labels = np.unique(np.asarray(images.labels), return_inverse=True)
    training, testing = (
        np.array([np.flatnonzero((labels == each) & (images.is_test == is_test)) for each in range(len(classes))])
        for is_test in (False, True)
    )
    folder, test = training[:, :PHOTOS_OF_A_CLASS].ravel(), testing[:, :PHOTOS_OF_A_CLASS].ravel()
    spare, asked = training[:, PHOTOS_OF_A_CLASS:], np.tile(np.arange(len(classes)), (len(folder), 1))
    another = (asked + rng.integers(1, len(classes), asked.shape)) % len(classes)
    added, erased = (spare[each, rng.integers(spare.shape[1], size=asked.shape)] for each in (asked, another))
    erased = np.where(labels[folder, None] == asked, erased, folder[:, None])
    pixels = images.pixels
    halves = {
        f"{name}_{half}": column
        for half, rows in (("train", folder), ("test", test))
        for name, column in (("x", pixels[rows]), ("y", classes[labels[rows]]), ("id", rows))
    }
    pairs = written("pairs.npz", positives=pixels[added], negatives=pixels[erased], ids=folder, classes=classes)
    return {"data": written("photos.npz", **halves), "pairs": pairs, "size": 32, "baselines": ["nearest_neighbour"]}


def on_features() -> Arm:
    return Arm(values=photos() | {"encoder": "facebook/dinov2-small", "encoder_size": 98}, seeds=3)


def on_pixels(**_: StudyResult) -> Arm:
    return Arm(values=photos() | {"backbone": "mlp"}, seeds=3)


def mean(study: StudyResult, metric: str, method: str = "ucdm") -> Interval:
    return mean_interval(study.values(metric if "/" in metric else f"{method}/test/{metric}"))


def lead(study: StudyResult, other: str, of: str = "ucdm", note: str = "") -> Finding:
    ours, theirs = (study.values(f"{name}/test/balance") for name in (of, other))
    return Finding.above(paired_interval(ours, theirs), 0, f"{ours.mean():.2f} against {theirs.mean():.2f}{note}")


@claim(
    "The delivered classifier beats the nearest neighbour among 40 labelled images a known class (lead in balance)",
    setting=f"{ON_DIGITS}, one stand-in, 16 seeds",
    arms={"trained": DIGITS, "study": with_one_generator},
)
def rival(study: StudyResult, **_: StudyResult) -> Finding:
    chosen = [row["method"] for trial in study.trials for row in trial.summary() if row["delivered"]]
    note = (
        f"; ucdm {mean(study, 'balance').mean:.2f}; kernel was delivered in {chosen.count('kernel')} of {len(chosen)}"
    )
    return lead(study, "nearest_neighbour", "delivered", note)


@claim(
    "On photos, a frozen DINOv2 beats pixels (lead in the delivered classifier's balance)",
    setting="CIFAR-10 JPEG slice, 100 images, with spare real photos as pairs; 200 test images; 98 pixels, 3 seeds",
    arms={"features": on_features, "pixels": on_pixels},
)
def an_encoder_helps(features: StudyResult, pixels: StudyResult) -> Finding:
    ours, theirs = (each.values("delivered/test/balance") for each in (features, pixels))
    others = ", ".join(f"{name} {mean(features, 'balance', name).mean:.2f}" for name in ("ucdm", "nearest_neighbour"))
    note = f"{ours.mean():.2f} against {theirs.mean():.2f}; on the features, {others}"
    return Finding.above(paired_interval(ours, theirs), 0, note)


@on_judged_pairs("A positive shows the class asked for (share)", source="paper", gated=True)
def adds(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "audit/added"), 0.9).against("no guidance", mean(study, "audit/added_unguided"))


@on_judged_pairs("An image's class rarely survives its erasure (share)", source="paper", gated=True)
def erases(study: StudyResult) -> Finding:
    found = Finding.below(mean(study, "audit/own_survives"), 0.55)
    found = found.against("erasing another class", mean(study, "audit/other_survives"))
    return found.against("erasing none", mean(study, "audit/null_survives"))


@on_splits("UCDM's accuracy is even over known, unknown and new images (balance)", gated=True)
def balance(study: StudyResult) -> Finding:
    found = Finding.above(mean(study, "balance"), 0.7)
    found = found.against("seed images as negatives", mean(study, "balance", "seed_negatives"))
    return found.against("a softmax threshold", mean(study, "balance", "threshold"))


@on_splits(
    "UCDM tells the known classes apart (closed-set accuracy)",
    source="paper",
    published="0.956 on CIFAR-10 (second-hand)",
)
def closed_set(study: StudyResult) -> Finding:
    return Finding.above(mean(study, "closed"), 0.95)


@on_splits('UCDM calls unknown and new images "other" (the lower share)', source="paper")
def others(study: StudyResult) -> Finding:
    lower = np.minimum(study.values("ucdm/test/unknown"), study.values("ucdm/test/new"))
    return Finding.above(mean_interval(lower), 0.9, f"Known images get their name in {mean(study, 'known').mean:.0%}")


@on_splits("UCDM's confident labels are right (share)")
def label_precision(study: StudyResult) -> Finding:
    note = f"{mean(study, 'labelled_share').mean:.0%} of the folder has one"
    return Finding.above(mean(study, "label_precision"), 0.93, note)


@on_splits("Labelling rounds help UCDM (gain in balance)", source="paper")
def labelling_helps(study: StudyResult) -> Finding:
    return lead(study, "no_labelling")


@on_splits(
    "UCDM beats 40 labels for each known class, in a simplified stand-in for OpenMatch (lead in balance)",
    source="paper",
    published="Ahead of OpenMatch by 35, 64 and 73 points (Tiny-ImageNet)",
)
def beats_few_labels(study: StudyResult) -> Finding:
    return lead(study, "few_labels")


@on_splits("The delivered classifier beats one trained on the stand-in's own 600 labels (lead in balance)")
def beats_the_generators_labels(study: StudyResult) -> Finding:
    return lead(study, "generator_labels", "delivered", f"; ucdm {mean(study, 'balance').mean:.2f}")
