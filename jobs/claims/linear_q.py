"""Linear Q-learning's claims: on Baird's example, the one-state trap, a random table and the mountain car."""

from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim, every_run
from heliostat.results import StudyResult, TrialResult
from heliostat.statistics import Interval, mean_interval

NORM = "learner/weight_norm_squared"


def baird(steps: int = 20_000, seeds: int = 10, **values: Any) -> Arm:
    common = {"env": "baird", "engine": "compiled", "steps": steps, "steps_per_iteration": 500}
    return Arm(preset="gym", values=common | values, seeds=seeds)


def fixed(**values: Any) -> Arm:
    return baird(1500, seeds=5, behaviour="fixed", fixed_policy=[6, 1], **values)


ADAPTIVE, FIXED = baird(), fixed()
TRAP = Arm(preset="stability", values={"gamma": 0.99, "epsilon": "0.01,0.3", "steps": 20_000}, seeds=8)
TABULAR = Arm(preset="tabular", seeds=10)
SLOWER = Arm(preset="tabular", values={"lr": 10, "lr_offset": 100, "lr_power": 0.7}, seeds=10)
CONSTANT = Arm(preset="tabular", values={"lr": 0.1, "lr_power": 0}, seeds=5)
CARS = Arm(values={"kappa": "100,1000", "evaluations": 1}, seeds=4)

on_baird = partial(claim, gated=True, setting="Baird's example, 10 seeds")
on_table = partial(
    claim,
    gated=True,
    setting="A table of 5 states and 3 actions, 300,000 steps, 10 seeds",
    arms={"study": TABULAR, "constant": CONSTANT},
)


def norms_at_1500(*studies: StudyResult) -> np.ndarray:
    return np.array([np.interp(1500, *each.curves()[NORM]) for study in studies for each in study.trials])


def slope(study: StudyResult) -> Interval:
    """Each seed's log-log slope of the squared error from 10,000 steps on."""
    curves = (each.curves()["exact/error_squared"] for each in study.trials)
    late = ((steps[steps >= 1e4], errors[steps >= 1e4]) for steps, errors in curves)
    return mean_interval([np.polyfit(np.log(steps), np.log(errors), 1)[0] for steps, errors in late])


def late_length(trial: TrialResult) -> float:
    steps, episodes = trial.curves()["episodes"]
    return 40_000 / (episodes[-1] - np.interp(steps[-1] - 40_000, steps, episodes))


@on_baird(
    "In every run the adaptive policy keeps the weights bounded (‖w‖² at 1,500 steps)",
    source="paper",
    setting="Baird's example, 10 seeds in the compiled loop and 3 on RLlib",
    published="Bounded (recalled)",
    arms={"study": ADAPTIVE, "on_rllib": Arm(preset="paper", seeds=3), "control": FIXED},
)
def stays_bounded(study: StudyResult, on_rllib: StudyResult, control: StudyResult) -> Finding:
    finding = Finding.below(every_run(np.append(norms_at_1500(study), on_rllib.values(NORM))), 1000)
    return finding.against("a fixed behaviour", every_run(norms_at_1500(control)))


@on_baird(
    "With the adaptive policy the weights near their floor of 74.46 (‖w‖² at 20,000 steps)",
    arms={"study": ADAPTIVE, "control": FIXED},
)
def nears_the_floor(study: StudyResult, control: StudyResult) -> Finding:
    finding = Finding.within(mean_interval(study.values(NORM)), 74.46, 120)
    return finding.against("a fixed behaviour, by step 1,500", mean_interval(norms_at_1500(control)))


@on_baird(
    "The adaptive policy is bounded with a target copy, projection or ridge (a seed's largest ‖w‖² at 20,000 steps)",
    source="paper",
    setting="Baird's example, 5 seeds",
    arms={
        "copy": baird(seeds=5, target_every=10),
        "ball": baird(seeds=5, radius=10),
        "ridge": baird(seeds=5, ridge=0.01),
        "fixed_copy": fixed(target_every=10),
        "fixed_ridge": fixed(ridge=0.01),
    },
)
def bounded_with_the_usual_remedies(
    fixed_copy: StudyResult, fixed_ridge: StudyResult, **adaptive: StudyResult
) -> Finding:
    norms = np.array([each.values(NORM) for each in adaptive.values()])
    note = "means {:.3g}, {:.3g} and {:.3g}".format(*norms.mean(axis=1))
    control = every_run(norms_at_1500(fixed_copy, fixed_ridge))
    finding = Finding.below(mean_interval(norms.max(axis=0)), 150, note)
    return finding.against("a fixed behaviour with a copy or a ridge, by step 1,500", control)


@claim(
    "At ε = 0.01 the trap's weight is bounded, yet not at its true value 0 (|w|)",
    gated=True,
    setting="One state, γ = 0.99, 20,000 steps, 8 seeds",
    arms={"study": TRAP},
)
def bounded_is_not_correct(study: StudyResult) -> Finding:
    small, large = (mean_interval(np.sqrt(study.values(NORM, epsilon=each))) for each in (0.01, 0.3))
    diverged = sum(each.status == "diverged" for each in study.trials if each.config["epsilon"] == 0.3)
    return Finding.within(small, 0.01, 0.1).against(f"ε = 0.3, where {diverged} seeds end as diverged", large)


@on_table("A table converges polynomially at the rate 200 / (t + 1000) (log-log slope of ‖q − q*‖∞²)", source="paper")
def tabular_rate(study: StudyResult, constant: StudyResult) -> Finding:
    return Finding.below(slope(study), -0.7).against("a constant rate of 0.1", slope(constant))


@on_table("At the rate 200 / (t + 1000), a table reaches a small error (‖q − q*‖∞²)")
def tabular_error(study: StudyResult, constant: StudyResult) -> Finding:
    ours, control = (mean_interval(each.values("exact/error_squared")) for each in (study, constant))
    return Finding.below(ours, 5e-4).against("a constant rate of 0.1", control)


@on_table(
    "A table converges at the rate 10 / (t + 100)^0.7 (log-log slope of ‖q − q*‖∞²)",
    source="paper",
    arms={"study": SLOWER, "constant": CONSTANT},
)
def tabular_rate_with_a_slower_decay(study: StudyResult, constant: StudyResult) -> Finding:
    return Finding.below(slope(study), -0.4).against("a constant rate of 0.1", slope(constant))


@claim(
    "At κ₀ = 1,000 the agent drives the mountain car (episode length in the last 40,000 steps)",
    gated=True,
    scale="long",
    setting="Tile coding, 200,000 steps, 4 seeds",
    arms={"study": CARS},
)
def mountain_car(study: StudyResult) -> Finding:
    flat, greedy = (mean_interval([late_length(trial) for trial in each.trials]) for each in study.configs)
    return Finding.below(greedy, 200).against("κ₀ = 100, where large weights flatten the policy", flat)
