"""μP transfer's claims, on a teacher's labels at widths 32 to 512, and on text at widths 32 and 128."""

import json
import math
from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import mean_interval, paired_interval
from heliostat_algorithms.mup_transfer.selection import Sweep

LOSS, STEPS, RATE = "validation/loss", 300, 2**-7
MLP = "MLP, width 32 to 512, 300 steps, 3 seeds"
TEXT = "2-layer transformer, Python reference, width 32 to 128, 200 steps, 3 seeds"


def rates(lowest: int, highest: int) -> str:
    return ",".join(str(2.0**power) for power in range(lowest, highest + 1))


def trained(preset: str = "default", **values: Any) -> Arm:
    return Arm(preset=preset, values={"task": "train", **values}, seeds=3)


CHECK = Arm(values={"task": "check", "parameterization": "mup,sp"})
TEXT_CHECK = Arm(preset="transformer", values={"task": "check", "parameterization": "mup,sp"})
MUP = trained(width="32,128,512", lr=rates(-9, -3))
SP = trained(width=512, parameterization="sp", lr=rates(-12, -6))
EARLY = Arm(values={"task": "train", "width": 32, "lr": rates(-9, -3), "stop_share": 0.2}, seeds=9)
TUNED = Arm(first_seed=100)
LAG = trained(width="32,128,512", lag={"steps": 60})
TEXT_MUP = trained("transformer", width="32,128", lr=rates(-8, -4))

on_check = partial(claim, setting="MLP, width 64 to 1,024", arms={"study": CHECK})
on_text_check = partial(claim, setting="Width 64 to 256", arms={"study": TEXT_CHECK})
on_mup = partial(claim, setting=MLP, arms={"mup": MUP})
on_mup_and_sp = partial(claim, setting=MLP, arms={"mup": MUP, "sp": SP})


def sweep(study: StudyResult, width: int) -> Sweep[float]:
    configs = (each for each in study.configs if each.config["width"] == width)
    return Sweep.of({each.config["lr"]: [trial.curves()[LOSS] for trial in each.trials] for each in configs})


def moved(narrow: Sweep[float], wide: Sweep[float]) -> tuple[float, str]:
    before, after = math.log2(narrow.leader()), math.log2(wide.leader())
    return abs(after - before), f"log₂η from {before:g} to {after:g}"


def at_step_30(study: StudyResult, metric: str, width: int) -> np.ndarray:
    trials = (each for each in study.trials if (each.config["width"], each.config["lr"]) == (width, RATE))
    return np.array([np.interp(30, *each.curves()[metric]) for each in trials])


def cost(tuned: StudyResult) -> dict[str, float]:
    return json.loads(tuned.artifact("settings.json").read_text())["cost"]


def chosen(study: StudyResult) -> float:
    return study.ranking[0].config["lr"]


def asha_at_equal_cost(tuned: StudyResult, **_: StudyResult) -> Arm:
    """Size ASHA to the tuning's cost: seven rates, cut to a third at r and 3r steps and ending at 9r, take 16r."""
    rung = math.ceil((cost(tuned)["sweep"] + cost(tuned)["check"]) / cost(tuned)["wide_run"] * STEPS / 16)
    values = {"task": "train", "width": 512, "lr": rates(-9, -3), "stop_share": 9 * rung / STEPS}
    every_rung = {"evaluations": STEPS // rung, "checkpoint_every": 1}
    return Arm(values=values | every_rung, scheduler="asha", rung=rung, first_seed=100, max_concurrent=1)


@on_check("μP passes the coordinate check (steepest slope)", gated=True)
def mup_passes_the_check(study: StudyResult) -> Finding:
    return Finding.below(study.values("check/steepest", parameterization="mup")[0], 0.15)


@on_check("SP fails the coordinate check (second layer's slope)", gated=True)
def sp_fails_the_check(study: StudyResult) -> Finding:
    return Finding.above(study.values("slope/layer2", parameterization="sp")[0], 0.5)


@on_text_check("A transformer passes the coordinate check in μP (steepest slope)", gated=True)
def transformer_passes_the_check(study: StudyResult) -> Finding:
    return Finding.below(study.values("check/steepest", parameterization="mup")[0], 0.15)


@on_text_check("A transformer fails the coordinate check in SP (steepest slope)", gated=True)
def transformer_fails_in_sp(study: StudyResult) -> Finding:
    return Finding.above(study.values("check/steepest", parameterization="sp")[0], 0.5)


@on_mup("Under μP the best rate stays (grid steps moved)", gated=True)
def mup_optimum_stays(mup: StudyResult) -> Finding:
    steps, note = moved(sweep(mup, 32), sweep(mup, 512))
    return Finding.within(steps, 0, 1, note)


@on_mup_and_sp("Under SP the best rate moves by two grid steps or more", gated=True)
def sp_optimum_moves(mup: StudyResult, sp: StudyResult) -> Finding:
    steps, note = moved(sweep(mup, 32), sweep(sp, 512))  # at the base width, the two are one model
    return Finding.above(steps, 1, note)


@on_mup("The narrow model's best rate suits the wide one under μP (regret)", gated=True)
def transfers_under_mup(mup: StudyResult) -> Finding:
    return Finding.below(sweep(mup, 512).regret(sweep(mup, 32).leader()), 0.03)


@on_mup_and_sp("The narrow model's best rate does not suit the wide one under SP (regret)", gated=True)
def does_not_transfer_under_sp(mup: StudyResult, sp: StudyResult) -> Finding:
    wide = sweep(sp, 512)
    note = f"a choice at 20% of SP's own wide run has a regret of {wide.regret(wide.leader(0.2)):.1%}"
    return Finding.above(wide.regret(sweep(mup, 32).leader()), 0.06, note)


@claim(
    "A choice at 20% of the narrow run suits the wide model (regret)",
    source="paper",
    gated=True,
    setting=f"{MLP}; the choice on 9",
    arms={"mup": MUP, "early": EARLY},
)
def narrow_and_early(mup: StudyResult, early: StudyResult) -> Finding:
    narrow, wide = sweep(early, 32), sweep(mup, 512)
    note = f"at 5%: {wide.regret(narrow.leader(0.25)):.1%}; on the first 3 seeds alone: "
    return Finding.below(wide.regret(narrow.leader()), 0.03, f"{note}{wide.regret(sweep(mup, 32).leader(0.2)):.1%}")


@on_mup("Wider is better at η = 2⁻⁷ (larger change of the loss from a width to the next)", gated=True)
def wider_is_better(mup: StudyResult) -> Finding:
    losses = [mup.values(LOSS, width=width, lr=RATE).mean() for width in (32, 128, 512)]
    return Finding.below(np.diff(losses).max(), 0, ", ".join(f"{each:.3f}" for each in losses))


@claim(
    "The loss settles before the weights do (macro less micro progress)",
    source="paper",
    gated=True,
    setting="MLP, width 512, step 30, 3 seeds",
    arms={"mup": MUP},
)
def two_scales(mup: StudyResult) -> Finding:
    macro, micro = (at_step_30(mup, f"progress/{scale}", 512) for scale in ("macro", "micro"))
    return Finding.above(paired_interval(macro, micro), 0.25, f"{macro.mean():.2f} against {micro.mean():.2f}")


@on_mup("A hidden weight's movement falls as 1 / width (log-log slope)", source="paper", gated=True)
def hidden_weights_move_less(mup: StudyResult) -> Finding:
    widths = (32, 128, 512)
    movements = np.log([mup.values("hidden_movement", width=width, lr=RATE) for width in widths])
    return Finding.within(mean_interval(np.polyfit(np.log(widths), movements, 1)[0]), -1.2, -0.8)


@claim(
    "The default job's choice, made on other seeds, suits the wide model (regret)",
    gated=True,
    setting=MLP,
    arms={"tuned": TUNED, "mup": MUP},
)
def the_tool_transfers(tuned: StudyResult, mup: StudyResult) -> Finding:
    note = f"log₂η = {math.log2(chosen(tuned)):g}; {cost(tuned)['saved_share']:.1%} of the compute saved"
    return Finding.below(sweep(mup, 512).regret(chosen(tuned)), 0.03, note)


@claim(
    "The default job beats ASHA at the target width, which gets at least as much compute (difference of regrets)",
    setting=f"{MLP}; ASHA with 1",
    arms={"tuned": TUNED, "mup": MUP, "asha": asha_at_equal_cost},
)
def beats_asha(tuned: StudyResult, mup: StudyResult, asha: StudyResult) -> Finding:
    wide = sweep(mup, 512)
    spent = sum(each.step or 0 for each in asha.trials)
    ours = (cost(tuned)["sweep"] + cost(tuned)["check"]) / cost(tuned)["wide_run"] * STEPS
    note = f"ASHA took log₂η = {math.log2(chosen(asha)):g} for {spent} wide steps, against our {ours:.0f}"
    return Finding.below(wide.regret(chosen(tuned)) - wide.regret(chosen(asha)), 0, note)


@claim(
    "The loss lags a fall of the rate to a quarter (steps to 63% of its response)",
    source="paper",
    setting="MLP, width 512, after 300 steps, 3 seeds",
    arms={"study": LAG},
)
def loss_lags_the_rate(study: StudyResult) -> Finding:
    narrower = ", ".join(f"{study.values('lag/steps', width=width).mean():.1f} at {width}" for width in (32, 128))
    return Finding.above(mean_interval(study.values("lag/steps", width=512)), 1, narrower)


@claim("A transformer's early, narrow choice suits the wide one (regret)", setting=TEXT, arms={"study": TEXT_MUP})
def transformer_transfers(study: StudyResult) -> Finding:
    narrow, wide = sweep(study, 32), sweep(study, 128)
    note = f"early log₂η = {math.log2(narrow.leader(0.2)):g}; at the end, {moved(narrow, wide)[1]}"
    return Finding.below(wide.regret(narrow.leader(0.2)), 0.03, note)


@claim(
    "A choice at 20% of the run suits its end (regret)",
    source="paper",
    scale="paper",
    setting="CIFAR-10, width 10,000, SGD, 300 epochs, 1 seed",
    arms={"study": Arm(preset="paper", gpus=1)},
)
def published_size(study: StudyResult) -> Finding:
    wide = sweep(study, 10_000)
    return Finding.below(wide.regret(wide.leader(0.2)), 0.03)
