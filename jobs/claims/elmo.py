"""ELMO's claims. Accuracy is in points. Memory and speed are measured by benchmarks/elmo_memory.py."""

import gzip
import json
from functools import cache, partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval, paired_interval
from heliostat.storage.home import DEFAULT_HOME, Home

BIBTEX = Dataset("bibtex", how="A folder with Mulan's bibtex-train.arff, bibtex-test.arff and bibtex.xml.")
TIB = Dataset(
    "tib-titles",
    how="The English titles of TIB's LLMs4Subjects data, as trn.json, tst.json and lbl.json; see the method's page.",
)
AMAZON_3M = Dataset("Amazon-3M", how="The raw-text release from the Extreme Classification Repository.")

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

# The heads of a trial see the same batches, so their differences are paired by seed.
FIVE_SEEDS = {"seeds": 5, "first_seed": 10, "cpus": 1}
TEN_EPOCHS = {"data": BIBTEX, "steps": 725, "batch_size": 64, "dropout": 0, "validate_every": 1000}
USUAL = Arm(values={**TEN_EPOCHS, "lr": 0.01, "baselines": ["fp32", "bf16", "fp8_nearest"]}, **FIVE_SEEDS)
SMALL = Arm(values={**TEN_EPOCHS, "lr": 0.001, "baselines": ["fp32", "fp8_nearest", "fp8_bit_trick"]}, **FIVE_SEEDS)

SLICE = {
    "data": TIB,
    "steps": 940,
    "validate_every": 1000,
    "select": {"train_rows": 6000, "validation_share": 0.1, "test_rows": 1500, "min_label_rows": 3},
}
FROZEN = Arm(values={**SLICE, "encoder.train": False}, seeds=3, first_seed=10)
TUNED = Arm(values={**SLICE, "encoder.frozen_share": 0.88}, seeds=3, first_seed=10)
BUILT_IN = Arm(
    values={"steps": 300, "validate_every": 300, "select.train_rows": 2000, "select.test_rows": 640},
    seeds=3,
    first_seed=10,
)

# The file and the rows of each split of the embedded slice.
SPLITS = {"train": ("trn", 0, 6000), "validation": ("trn", 6000, 7500), "test": ("tst", 0, 1500)}
COMPONENTS = 96  # a quarter of the width, so that an fp32 head has the FP8 head's bytes


@cache
def embedded_slice() -> Path:
    """Return a folder with each split's labels, its titles' features, and their main components."""
    from heliostat_algorithms.elmo.config import EncoderConfig
    from heliostat_algorithms.elmo.encoder import Encoder

    home = Home.open()
    folder = (home.root.local or Path(DEFAULT_HOME).expanduser()) / "data" / "tib-slice"
    if (folder / "test-components.npy").exists():
        return folder
    source, encoder = Path(TIB.locate(home)), Encoder.load(EMBEDDER, EncoderConfig(precision="fp32"))
    folder.mkdir(parents=True, exist_ok=True)
    features = {}
    for split, (name, start, stop) in SPLITS.items():
        file = next(source.glob(f"{name}.json*"))
        with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8") as lines:
            rows = [json.loads(line) for line in islice(lines, start, stop)]
        tags = (" ".join(f"s{label}" for label in row["target_ind"]) for row in rows)
        (folder / f"{split}.txt").write_text("".join(f"{line}\n" for line in tags))
        features[split] = encoder.embed([row["title"] for row in rows]).numpy()
    centre = features["train"].mean(0)
    directions = np.linalg.svd(features["train"] - centre, full_matrices=False)[2][:COMPONENTS]
    for split, values in features.items():
        np.save(folder / f"{split}-features.npy", values)
        np.save(folder / f"{split}-components.npy", (values - centre) @ directions.T)
    return folder


def on_slice(inputs: str) -> dict[str, Any]:
    values: dict[str, Any] = {"select.min_label_rows": 3, "layout.label_separator": "space", "validate_every": 1000}
    for split in SPLITS:
        prefix = "" if split == "train" else f"{split}_"
        values[f"{prefix}data"] = str(embedded_slice() / f"{split}-{inputs}.npy")
        values[f"{prefix}labels"] = str(embedded_slice() / f"{split}.txt")
    return values


@cache
def default_head() -> Arm:
    return Arm(values={**on_slice("features"), "baselines": ["fp32", "bf16"]}, **FIVE_SEEDS)


def rival_tuning(**_: StudyResult) -> Arm:
    return Arm(
        values={**on_slice("components"), "head.format": "fp32", "lr": "0.05,0.1,0.2", "dropout": "0,0.1"}, cpus=1
    )


def best_values(tuning: StudyResult) -> dict[str, Any]:
    assert tuning.best, "a finished study has a best config"
    return tuning.best.values


def tuned_rival(tuning: StudyResult, **_: StudyResult) -> Arm:
    return Arm(values={**on_slice("components"), "head.format": "fp32", **best_values(tuning)}, **FIVE_SEEDS)


def neighbour_vote(split: str, count: int, temperature: float) -> float:
    """Return the P@1 of the nearest training titles' vote, each weighted by exp(cosine / temperature)."""

    def read(name: str) -> tuple[np.ndarray, list[list[str]]]:
        features = np.load(embedded_slice() / f"{name}-features.npy")
        lines = (embedded_slice() / f"{name}.txt").read_text().splitlines()
        return features / np.linalg.norm(features, axis=1, keepdims=True), [line.split() for line in lines]

    (known, their_labels), (asked, truths) = read("train"), read(split)
    hits = []
    for cosines, truth in zip(asked @ known.T, truths, strict=True):
        votes: dict[str, float] = {}
        for row in np.argpartition(-cosines, count)[:count]:
            for label in their_labels[row]:
                votes[label] = votes.get(label, 0) + np.exp(cosines[row] / temperature)
        hits.append(max(votes, key=votes.__getitem__, default=None) in truth)
    return 100 * float(np.mean(hits))


def points(study: StudyResult, head: str = "") -> np.ndarray:
    """P@1 for each seed. With no name, that of the saved head, which by default is FP8 with stochastic rounding."""
    return 100 * study.values(f"{head}/test/precision_at_1".lstrip("/"))


def gap(study: StudyResult, ours: str, theirs: str) -> Interval:
    return paired_interval(points(study, ours), points(study, theirs))


def both(ours: np.ndarray, theirs: np.ndarray) -> str:
    return f"{ours.mean():.1f} against {theirs.mean():.1f}"


def near_fp32(study: StudyResult, head: str, allowed: float) -> Finding:
    return Finding.within(gap(study, head, "fp32"), -allowed, allowed, both(points(study, head), points(study, "fp32")))


ON_SLICE = "TIB slice, frozen MiniLM, 5 seeds"
FP8_IS_NEAR = "An FP8 head is within 2.5 points of an fp32 head (difference in P@1)"
BF16_IS_NEAR = "A bf16 head is within 1 point of an fp32 head (difference in P@1)"

at_usual_rate = partial(claim, setting="Bibtex, lr 0.01, 5 seeds", arms={"study": USUAL})
at_small_rate = partial(claim, setting="Bibtex, lr 0.001, 5 seeds", arms={"study": SMALL})
by_default = partial(claim, setting=ON_SLICE, arms={"study": default_head})


@claim(
    "The default FP8 head beats a tuned fp32 head of the same bytes, on 96 principal components (difference in P@1)",
    setting=ON_SLICE,
    arms={"study": default_head, "tuning": rival_tuning, "smaller": tuned_rival},
)
def rival(study: StudyResult, tuning: StudyResult, smaller: StudyResult) -> Finding:
    ours, theirs = points(study), points(smaller)
    chosen = best_values(tuning)
    note = f"{both(ours, theirs)}; the rival has lr {chosen['lr']:g} and dropout {chosen['dropout']:g}"
    return Finding.above(paired_interval(ours, theirs), 0, note)


@by_default("The default FP8 head beats a tuned vote of nearest neighbours, of 17 times its bytes (difference in P@1)")
def beats_neighbours(study: StudyResult) -> Finding:
    best = max(product((10, 30, 100), (0.05, 0.1, 0.2)), key=lambda each: neighbour_vote("validation", *each))
    ours, theirs = points(study), np.array([neighbour_vote("test", *best)])
    return Finding.above(mean_interval(ours - theirs), 0, f"{both(ours, theirs)}, with {best[0]} neighbours")


@by_default(FP8_IS_NEAR, source="paper")
def slice_fp8(study: StudyResult) -> Finding:
    return near_fp32(study, "", 2.5)


@by_default(BF16_IS_NEAR, source="paper")
def slice_bf16(study: StudyResult) -> Finding:
    return near_fp32(study, "bf16", 1)


@at_usual_rate("An fp32 head reaches a P@1 of 61", gated=True)
def bibtex_fp32(study: StudyResult) -> Finding:
    finding = Finding.above(mean_interval(points(study, "fp32")), 61)
    return finding.against("the commonest label", mean_interval(points(study, "commonest")))


@at_usual_rate(FP8_IS_NEAR, source="paper", gated=True, published="52.7 against Renee's 52.6 (Amazon-3M)")
def bibtex_fp8(study: StudyResult) -> Finding:
    return near_fp32(study, "", 2.5).against("rounding to nearest", gap(study, "fp8_nearest", "fp32"))


@at_usual_rate(BF16_IS_NEAR, source="paper", published="53.4 against Renee's 52.6 (Amazon-3M)")
def bibtex_bf16(study: StudyResult) -> Finding:
    return near_fp32(study, "bf16", 1)


@at_small_rate(FP8_IS_NEAR, gated=True)
def small_steps_fp8(study: StudyResult) -> Finding:
    return near_fp32(study, "", 2.5).against("rounding to nearest", gap(study, "fp8_nearest", "fp32"))


@at_small_rate("In FP8, unbiased rounding beats the official code's bit trick (difference in P@1)")
def beats_bit_trick(study: StudyResult) -> Finding:
    return Finding.above(gap(study, "", "fp8_bit_trick"), 0, both(points(study), points(study, "fp8_bit_trick")))


@claim(
    "An FP8 tagger with a trained encoder beats guessing the commonest label by 10 points (difference in P@1)",
    scale="long",
    setting="2,000 built-in rows, MiniLM under DeepSpeed, 300 steps, 3 seeds",
    arms={"study": BUILT_IN},
)
def beats_the_floor(study: StudyResult) -> Finding:
    return Finding.above(gap(study, "", "commonest"), 10, both(points(study), points(study, "commonest")))


@claim(
    "Training the encoder beats freezing it (difference in P@1)",
    scale="long",
    setting="TIB slice, 3 seeds",
    arms={"frozen": FROZEN, "tuned": TUNED},
)
def tuning_helps(frozen: StudyResult, tuned: StudyResult) -> Finding:
    ours, theirs = points(tuned), points(frozen)
    return Finding.above(paired_interval(ours, theirs), 0, both(ours, theirs))


@claim(
    "An FP8 tagger comes within 1 point of the published P@1",
    source="paper",
    scale="paper",
    setting="Amazon-3M, BERT-base, 3 seeds",
    published="52.73",
    arms={"study": Arm(preset="paper", values={"data": AMAZON_3M}, gpus=1, seeds=3)},
)
def amazon_3m(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(points(study)), 51.73)
