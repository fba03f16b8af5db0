"""ELMO's claims. Accuracy is in points. Memory and speed are measured by benchmarks/elmo_memory.py."""

from functools import partial

import numpy as np
import pyarrow.parquet as pq

from heliostat.claims import Arm, Dataset, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import mean_interval, paired_interval

BIBTEX = Dataset("bibtex", how="A folder with Mulan's bibtex-train.arff, bibtex-test.arff and bibtex.xml.")
TIB = Dataset(
    "tib-titles",
    how="The English titles of TIB's LLMs4Subjects data, as trn.json, tst.json and lbl.json; see the method's page.",
)
AMAZON_3M = Dataset("Amazon-3M", how="The raw-text release from the Extreme Classification Repository.")

# Ten epochs each. The heads of a trial see the same batches, so their differences are paired by seed.
ON_BIBTEX = {"data": BIBTEX, "steps": 725, "batch_size": 64, "dropout": 0, "validate_every": 1000}
SLICE = {
    "data": TIB,
    "steps": 940,
    "validate_every": 1000,
    "select": {"train_rows": 6000, "validation_share": 0.1, "test_rows": 1500, "min_label_rows": 3},
}
THREE_SEEDS = {"seeds": 3, "first_seed": 10, "cpus": 1}
USUAL, SMALL = 0.01, 0.001
RATES = Arm(
    values={**ON_BIBTEX, "lr": f"{USUAL},{SMALL}", "baselines": ["fp32", "bf16", "fp8_nearest", "fp8_bit_trick"]},
    **THREE_SEEDS,
)
FIXED_FEATURES = {**SLICE, "steps": 470, "batch_size": 128, "dropout": 0, "encoder.train": False}
FORMATS = Arm(values={**FIXED_FEATURES, "baselines": ["fp32", "bf16"]}, **THREE_SEEDS)
FROZEN = Arm(values={**SLICE, "encoder.train": False}, first_seed=10)
TUNED = Arm(values={**SLICE, "encoder.frozen_share": 0.88}, first_seed=10)
BUILT_IN = Arm(values={"steps": 300, "validate_every": 300, "select.train_rows": 2000, "select.test_rows": 640})

ON_AMAZON = "(Amazon-3M)"

at_usual_rate = partial(claim, setting=f"Bibtex, lr {USUAL}, 3 seeds", arms={"study": RATES})
at_small_rate = partial(claim, setting=f"Bibtex, lr {SMALL}, 3 seeds", arms={"study": RATES})
on_slice = partial(claim, setting="TIB slice, frozen MiniLM, 3 seeds", arms={"study": FORMATS})


def points(study: StudyResult, head: str = "", **where: float) -> np.ndarray:
    """Test P@1 for each seed. With no name, that of the saved head: FP8 with stochastic rounding."""
    return 100 * study.values(f"{head}/test/precision_at_1".lstrip("/"), **where)


def gap(study: StudyResult, ours: str, theirs: str, **where: float) -> tuple[float, str]:
    """The mean over seeds, on which the bounds were set, and a note with its interval."""
    first, second = points(study, ours, **where), points(study, theirs, **where)
    interval = paired_interval(first, second)
    return interval.mean, f"{first.mean():.1f} against {second.mean():.1f}; {interval.low:.1f} to {interval.high:.1f}"


def near_fp32(study: StudyResult, head: str, allowed: float, **where: float) -> Finding:
    mean, note = gap(study, head, "fp32", **where)
    return Finding.within(mean, -allowed, allowed, note)


def validation_hits(study: StudyResult) -> np.ndarray:
    """Whether each validation row's first label is right."""
    rows = pq.read_table(study.trials[0].artifact("validation.parquet"))["correct"].to_pylist()
    return np.array([100.0 * row[0] for row in rows])


@at_usual_rate("fp32 reaches a P@1 of 61", gated=True)
def bibtex_fp32(study: StudyResult) -> Finding:
    note = f"commonest {points(study, 'commonest')[0]:.1f}"
    return Finding.above(mean_interval(points(study, "fp32", lr=USUAL)), 61, note)


@at_usual_rate(
    "bf16 is within 1 point of fp32", source="paper", gated=True, published=f"53.4 against Renee's 52.6 {ON_AMAZON}"
)
def bibtex_bf16(study: StudyResult) -> Finding:
    return near_fp32(study, "bf16", 1, lr=USUAL)


@at_usual_rate(
    "FP8 is within 2.5 points of fp32", source="paper", gated=True, published=f"52.7 against Renee's 52.6 {ON_AMAZON}"
)
def bibtex_fp8(study: StudyResult) -> Finding:
    return near_fp32(study, "", 2.5, lr=USUAL)


@at_usual_rate("In FP8, stochastic rounding beats nearest")
def beats_nearest_at_usual_steps(study: StudyResult) -> Finding:
    return Finding.above(paired_interval(points(study, lr=USUAL), points(study, "fp8_nearest", lr=USUAL)), 0)


@at_small_rate("FP8 is within 2.5 points of fp32", gated=True)
def small_steps_fp8(study: StudyResult) -> Finding:
    return near_fp32(study, "", 2.5, lr=SMALL)


@at_small_rate("In FP8, stochastic rounding is 7 points above nearest", gated=True)
def beats_nearest_at_small_steps(study: StudyResult) -> Finding:
    mean, note = gap(study, "", "fp8_nearest", lr=SMALL)
    return Finding.above(mean, 7, note)


@at_small_rate("Unbiased rounding beats the official bit trick")
def beats_bit_trick(study: StudyResult) -> Finding:
    ours, theirs = points(study, lr=SMALL), points(study, "fp8_bit_trick", lr=SMALL)
    return Finding.above(paired_interval(ours, theirs), 0, f"{ours.mean():.1f} against {theirs.mean():.1f}")


@on_slice("fp32 reaches a P@1 of 29", gated=True)
def slice_fp32(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(points(study, "fp32")), 29, f"commonest {points(study, 'commonest')[0]:.1f}")


@on_slice("bf16 is within 1 point of fp32", source="paper", gated=True)
def slice_bf16(study: StudyResult) -> Finding:
    return near_fp32(study, "bf16", 1)


@on_slice("FP8 is within 2.5 points of fp32", source="paper", gated=True)
def slice_fp8(study: StudyResult) -> Finding:
    return near_fp32(study, "", 2.5)


@claim(
    "An FP8 tagger beats guessing the commonest label by 10 points of P@1",
    gated=True,
    setting="2,000 built-in rows, MiniLM under DeepSpeed, 300 steps, 1 seed",
    arms={"study": BUILT_IN},
)
def beats_the_floor(study: StudyResult) -> Finding:
    (ours,), (floor,) = points(study), points(study, "commonest")
    return Finding.above(ours - floor, 10, f"{ours:.1f} against {floor:.1f}")


@claim(
    "Training the encoder beats freezing it, in validation P@1",
    scale="long",
    setting="TIB slice, 1 seed, paired over rows",
    arms={"frozen": FROZEN, "tuned": TUNED},
)
def tuning_helps(frozen: StudyResult, tuned: StudyResult) -> Finding:
    ours, theirs = validation_hits(tuned), validation_hits(frozen)
    on_test = f"on test {points(tuned)[0]:.1f} against {points(frozen)[0]:.1f}"
    return Finding.above(paired_interval(ours, theirs), 0, f"{ours.mean():.1f} against {theirs.mean():.1f}; {on_test}")


@claim(
    "FP8 comes within 1 point of the published P@1",
    source="paper",
    scale="paper",
    setting="Amazon-3M, BERT-base",
    published="52.73",
    arms={"study": Arm(preset="paper", values={"data": AMAZON_3M}, gpus=1)},
)
def amazon_3m(study: StudyResult) -> Finding:
    return Finding.above(points(study)[0], 51.73)
