"""μP transfer's claims: on Fashion-MNIST and a teacher's labels at widths 32 to 512, and on text."""

import json
import math
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim, every_run
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval, paired_interval, ratio_interval
from heliostat.storage.home import DEFAULT_HOME, Home
from heliostat_algorithms.mup_transfer.selection import Sweep

LOSS, STEPS, RATE, WIDTHS = "validation/loss", 300, 2**-7, (32, 128, 512)
USUAL_RATE = 2**-10  # about Adam's default
TUNINGS, TUNING_SEEDS = 5, 3
FASHION = Dataset(
    "fashion_mnist_slice", how="Save Fashion-MNIST's first 8,000 training and 2,000 test images as IDX files."
)


def listed(values: Iterable[float]) -> str:
    return ",".join(map(str, sorted(set(values))))


def rates(lowest: int, highest: int) -> str:
    return listed(2.0**power for power in range(lowest, highest + 1))


def trained(preset: str = "default", seeds: int = 3, **values: Any) -> Arm:
    return Arm(preset=preset, values={"task": "train", **values}, seeds=seeds, first_seed=200)


CHECK = Arm(values={"task": "check", "parameterization": "mup,sp"}, seeds=3)
TEXT_CHECK = Arm(preset="transformer", values={"task": "check", "parameterization": "mup,sp"}, seeds=3)
NARROW = trained(seeds=4 * TUNING_SEEDS, lr=rates(-8, -4))
WIDE = trained(width=512, lr=rates(-8, -4))
WIDE_SP = trained(width=512, parameterization="sp", lr=rates(-10, -4))
GROWING = trained(seeds=5, width=listed(WIDTHS), lag={"steps": 60})
GROWING_SP = trained(width=listed(WIDTHS), parameterization="sp")
TEXT = trained("transformer", width="32,128", lr=rates(-8, -4))

on_teacher = partial(claim, setting="MLP, 300 steps; 4 choices at width 32, each on 3 seeds, scored at width 512")
on_widths = partial(claim, setting="MLP at widths 32, 128 and 512, η = 2⁻⁷, 300 steps, 5 seeds")


@cache
def fashion() -> dict[str, Any]:
    """The settings that both sides of `rival` share. The images are written as a table of 14 × 14 pixels."""
    from heliostat.data.sources import list_files
    from heliostat_algorithms.common.image_files import read_images
    from heliostat_algorithms.common.named_files import named_files

    home = Home.open()
    path = (home.root.local or Path(DEFAULT_HOME).expanduser()) / "data" / "fashion_mnist_14.npz"
    if not path.exists():
        images = read_images(named_files(list_files(str(FASHION.locate(home)))), 14)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, x=images.pixels.reshape(len(images.pixels), -1), y=np.asarray(images.labels))
    return {"data": str(path), "schedule": "linear", "evaluations": 2}


def tuning(number: int, **_: StudyResult) -> Arm:
    return Arm(values=fashion(), first_seed=100 + TUNING_SEEDS * number)


def cost(tuned: StudyResult) -> dict[str, float]:
    return json.loads(tuned.artifact("settings.json").read_text())["cost"]


def wide_steps(studies: dict[str, StudyResult]) -> float:
    """What the dearest tuning cost, in steps of the wide model."""
    costs = (cost(studies[f"tuned_{number}"]) for number in range(TUNINGS))
    return STEPS * max((each["sweep"] + each["check"]) / each["wide_run"] for each in costs)


def at_full_width(seeds: int = TUNINGS, first_seed: int = 300, **values: Any) -> Arm:
    return Arm(values={**fashion(), "task": "train", "width": 512, **values}, seeds=seeds, first_seed=first_seed)


def short_runs(**studies: StudyResult) -> Arm:
    steps = math.ceil(wide_steps(studies) / 7)
    return at_full_width(first_seed=100, parameterization="sp", lr=rates(-11, -5), steps=steps)


def our_rates(studies: dict[str, StudyResult]) -> list[float]:
    return [studies[f"tuned_{number}"].ranking[0].config["lr"] for number in range(TUNINGS)]


def their_rates(studies: dict[str, StudyResult]) -> list[float]:
    return [sweep(studies["short"], 512, slice(seed, seed + 1)).leader() for seed in range(TUNINGS)]


def our_runs(**studies: StudyResult) -> Arm:
    return at_full_width(lr=listed(our_rates(studies)))


def their_runs(**studies: StudyResult) -> Arm:
    return at_full_width(parameterization="sp", lr=listed([*their_rates(studies), USUAL_RATE]))


def sweep(study: StudyResult, width: int, seeds: slice = slice(None)) -> Sweep[float]:
    configs = (each for each in study.configs if (each.config["width"] or each.config["base_width"]) == width)
    return Sweep.of({each.config["lr"]: [trial.curves()[LOSS] for trial in each.trials[seeds]] for each in configs})


def choices(narrow: StudyResult, share: float = 1, seeds: int = TUNING_SEEDS) -> list[float]:
    """The best rate at width 32 after this share of the run, for each separate group of seeds."""
    firsts = range(0, len(narrow.configs[0].trials), seeds)
    return [sweep(narrow, 32, slice(first, first + seeds)).leader(share) for first in firsts]


def regret(chosen: list[float], wide: Sweep[float]) -> Interval:
    return mean_interval([wide.regret(rate) for rate in chosen])


def powers(chosen: list[float]) -> str:
    return ", ".join(f"{math.log2(rate):g}" for rate in chosen)


def passes_the_check(study: StudyResult) -> Finding:
    mup, sp = (every_run(study.values("check/steepest", parameterization=name)) for name in ("mup", "sp"))
    return Finding.below(mup, 0.15).against("SP", sp)


@claim(
    "The default's rate trains the wide model to a lower validation loss than the best of seven short runs at full "
    "width in SP, at equal compute (ratio)",
    setting="MLP of width 512 on 10,000 Fashion-MNIST images at 14 × 14, 300 steps with linear decay, 5 tunings",
    arms={
        **{f"tuned_{number}": partial(tuning, number) for number in range(TUNINGS)},
        **{"short": short_runs, "ours": our_runs, "theirs": their_runs},
    },
)
def rival(**studies: StudyResult) -> Finding:
    def losses(arm: str, chosen: list[float]) -> np.ndarray:
        return np.array([studies[arm].values(LOSS, lr=rate)[seed] for seed, rate in enumerate(chosen)])

    ours, theirs = losses("ours", our_rates(studies)), losses("theirs", their_rates(studies))
    untuned = ratio_interval(ours, studies["theirs"].values(LOSS, lr=USUAL_RATE))
    note = (
        f"{ours.mean():.3f} against {theirs.mean():.3f}, for {wide_steps(studies):.0f} wide steps of tuning; "
        f"{untuned} of SP's loss at the untuned rate 0.001"
    )
    return Finding.below(ratio_interval(ours, theirs), 1, note)


@claim(
    "In every run an MLP passes the coordinate check in μP (steepest slope)",
    gated=True,
    setting="Width 64 to 1,024, 3 seeds",
    arms={"study": CHECK},
)
def mup_passes_the_check(study: StudyResult) -> Finding:
    return passes_the_check(study)


@claim(
    "In every run a transformer passes the coordinate check in μP (steepest slope)",
    gated=True,
    setting="Width 64 to 256, 3 seeds",
    arms={"study": TEXT_CHECK},
)
def transformer_passes_the_check(study: StudyResult) -> Finding:
    return passes_the_check(study)


@on_teacher(
    "Under μP the narrow model's best rate suits the wide one (regret)",
    gated=True,
    arms={"narrow": NARROW, "wide": WIDE, "wide_sp": WIDE_SP},
)
def transfers_under_mup(narrow: StudyResult, wide: StudyResult, wide_sp: StudyResult) -> Finding:
    chosen, mup, sp = choices(narrow), sweep(wide, 512), sweep(wide_sp, 512)  # at width 32 the two are one model
    note = f"log₂η = {powers(chosen)}; the wide model's best is {powers([mup.leader()])}"
    return Finding.below(regret(chosen, mup), 0.03, note).against("SP", regret(chosen, sp))


@on_teacher(
    "A choice at 20% of the narrow run suits the wide model (regret)",
    source="paper",
    arms={"narrow": NARROW, "wide": WIDE},
)
def narrow_and_early(narrow: StudyResult, wide: StudyResult) -> Finding:
    chosen = choices(narrow, 0.2)
    return Finding.below(regret(chosen, sweep(wide, 512)), 0.03, f"log₂η = {powers(chosen)}")


@on_widths(
    "Under μP wider is better (larger change of the loss from a width to the next)",
    gated=True,
    arms={"mup": GROWING, "sp": GROWING_SP},
)
def wider_is_better(mup: StudyResult, sp: StudyResult) -> Finding:
    def change(study: StudyResult) -> Interval:
        return mean_interval(np.diff([study.values(LOSS, width=width) for width in WIDTHS], axis=0).max(axis=0))

    note = ", ".join(f"{mup.values(LOSS, width=width).mean():.3f}" for width in WIDTHS)
    return Finding.below(change(mup), 0, f"losses {note}").against("SP", change(sp))


@on_widths(
    "At width 512 the loss settles before the weights do (macro less micro progress at step 30)",
    source="paper",
    arms={"study": GROWING},
)
def two_scales(study: StudyResult) -> Finding:
    curves = [each.curves() for each in study.trials if each.config["width"] == 512]
    macro, micro = ([np.interp(30, *each[f"progress/{scale}"]) for each in curves] for scale in ("macro", "micro"))
    return Finding.above(paired_interval(macro, micro), 0.25, f"{np.mean(macro):.2f} against {np.mean(micro):.2f}")


@on_widths(
    "Under μP a hidden weight's movement falls as 1 / width (log-log slope)",
    source="paper",
    gated=True,
    arms={"mup": GROWING, "sp": GROWING_SP},
)
def hidden_weights_move_less(mup: StudyResult, sp: StudyResult) -> Finding:
    def slope(study: StudyResult) -> Interval:
        movements = np.log([study.values("hidden_movement", width=width) for width in WIDTHS])
        return mean_interval(np.polyfit(np.log(WIDTHS), movements, 1)[0])

    return Finding.within(slope(mup), -1.2, -0.8).against("SP", slope(sp))


@on_widths(
    "At width 512 the loss lags a fall of the rate to a quarter (steps to 63% of its response)",
    source="paper",
    arms={"study": GROWING},
)
def loss_lags_the_rate(study: StudyResult) -> Finding:
    narrower = ", ".join(f"{study.values('lag/steps', width=width).mean():.1f} at {width}" for width in (32, 128))
    return Finding.above(mean_interval(study.values("lag/steps", width=512)), 1, narrower)


@claim(
    "A transformer's choice at 20% of the narrow run suits the wide one (regret)",
    scale="long",
    setting="2 layers, Python reference, 200 steps; 3 choices at width 32, each on one seed, scored at width 128",
    arms={"study": TEXT},
)
def transformer_transfers(study: StudyResult) -> Finding:
    early, late = (regret(choices(study, share, seeds=1), sweep(study, 128)) for share in (0.2, 1))
    return Finding.below(early, 0.03, f"at the end of the narrow run: {late}")


@claim(
    "A choice at 20% of the run suits its end (regret)",
    source="paper",
    scale="paper",
    setting="CIFAR-10, width 10,000, SGD, 300 epochs, 3 seeds",
    arms={"study": Arm(preset="paper", seeds=3, gpus=1)},
)
def published_size(study: StudyResult) -> Finding:
    sweeps = (sweep(study, 10_000, slice(seed, seed + 1)) for seed in range(3))
    return Finding.below(mean_interval([each.regret(each.leader(0.2)) for each in sweeps]), 0.03)
