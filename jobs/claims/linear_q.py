"""Linear Q-learning's claims: on Baird's example, the one-state trap, a random table and the mountain car."""

from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult, TrialResult

NORM = "learner/weight_norm_squared"


def baird(steps: int = 20_000, **values: Any) -> Arm:
    common = {"env": "baird", "engine": "compiled", "steps": steps, "steps_per_iteration": 500}
    return Arm(preset="gym", values=common | values, seeds=20)


def fixed(**values: Any) -> Arm:
    return baird(1500, behaviour="fixed", fixed_policy=[6, 1], **values)


ADAPTIVE = baird()
TRAP = Arm(preset="stability", values={"gamma": 0.99, "epsilon": "0.01,0.3", "steps": 20_000}, seeds=10)
TABULAR = Arm(preset="tabular", seeds=20)
SLOWER = Arm(preset="tabular", values={"lr": 10, "lr_offset": 100, "lr_power": 0.7}, seeds=20)
CARS = Arm(values={"kappa": "100,1000", "evaluations": 1}, seeds=5)

on_baird = partial(claim, gated=True, setting="Baird, 20 seeds", arms={"study": ADAPTIVE})
on_trap = partial(claim, setting="One state, 10 seeds", arms={"study": TRAP})
on_table = partial(claim, gated=True, setting="5 states, 3 actions, 20 seeds", arms={"study": TABULAR})
on_cars = partial(claim, gated=True, setting="Tile coding, 200,000 steps, 5 seeds", arms={"study": CARS})


def norms_at_1500(study: StudyResult) -> np.ndarray:
    return np.array([np.interp(1500, *each.curves()[NORM]) for each in study.trials])


def convergence(study: StudyResult) -> tuple[float, float]:
    """The log-log slope of the mean squared error from 10,000 steps on, and its last value."""
    curves = [each.curves()["exact/error_squared"] for each in study.trials]
    steps, errors = curves[0].steps, np.mean([each.values for each in curves], axis=0)
    return np.polyfit(np.log(steps[steps >= 1e4]), np.log(errors[steps >= 1e4]), 1)[0], errors[-1]


def late_length(study: StudyResult, kappa: float) -> float:
    def length(trial: TrialResult) -> float:
        steps, episodes = trial.curves()["episodes"]
        return 40_000 / (episodes[-1] - np.interp(steps[-1] - 40_000, steps, episodes))

    return float(np.mean([length(each) for each in study.trials if each.config["kappa"] == kappa]))


@on_baird(
    "With the adaptive policy the weights stay bounded (largest ‖w‖² at 1,500 steps)",
    source="paper",
    published="Bounded (recalled)",
    arms={"study": ADAPTIVE, "on_rllib": Arm(preset="paper", seeds=10)},
)
def stays_bounded(study: StudyResult, on_rllib: StudyResult) -> Finding:
    norms = norms_at_1500(study)
    others = on_rllib.values(NORM)
    note = f"mean {norms.mean():.0f}; on RLlib, 10 seeds, {others.mean():.0f}"
    return Finding.below(max(*norms, *others), 1000, note)


@on_baird("With the adaptive policy the weights near their floor (mean ‖w‖² at 20,000 steps)")
def nears_the_floor(study: StudyResult) -> Finding:
    return Finding.within(study.values(NORM).mean(), 74.46, 120)


@on_baird("With a fixed behaviour the weights explode (smallest ‖w‖² at 1,500 steps)", arms={"study": fixed()})
def fixed_behaviour_diverges(study: StudyResult) -> Finding:
    return Finding.above(norms_at_1500(study).min(), 1e7)


@on_baird(
    "Neither a target copy nor a ridge rescues a fixed behaviour (smallest ‖w‖²)",
    arms={"copy": fixed(target_every=10), "ridge": fixed(ridge=0.01)},
)
def no_rescue(copy: StudyResult, ridge: StudyResult) -> Finding:
    return Finding.above(min(*norms_at_1500(copy), *norms_at_1500(ridge)), 1e5)


@on_baird(
    "The adaptive policy is bounded with a target copy, projection or ridge (largest mean ‖w‖²)",
    source="paper",
    arms={"copy": baird(target_every=10), "ball": baird(radius=10), "ridge": baird(ridge=0.01)},
)
def bounded_with_the_usual_remedies(**studies: StudyResult) -> Finding:
    means = [each.values(NORM).mean() for each in studies.values()]
    return Finding.below(max(means), 150, ", ".join(f"{each:.3g}" for each in means))


@on_trap("At ε = 0.01 the trap is bounded, yet not at its true value 0 (mean w)", gated=True)
def bounded_is_not_correct(study: StudyResult) -> Finding:
    return Finding.within(np.sqrt(study.values(NORM, epsilon=0.01)).mean(), 0.01, 0.1)


@on_trap("At ε = 0.3 the trap ends as diverged (share of the seeds)", gated=True)
def needs_a_small_epsilon(study: StudyResult) -> Finding:
    diverged = [each.status == "diverged" for each in study.trials if each.config["epsilon"] == 0.3]
    return Finding.above(float(np.mean(diverged)), 0.99)


@on_table("A table converges polynomially at the rate 200 / (t + 1000) (slope of E‖q − q*‖∞²)", source="paper")
def tabular_rate(study: StudyResult) -> Finding:
    return Finding.below(convergence(study)[0], -0.7)


@on_table("At the rate 200 / (t + 1000), a table reaches a small error (at 300,000 steps)")
def tabular_error(study: StudyResult) -> Finding:
    return Finding.below(convergence(study)[1], 5e-4)


@on_table("A table converges at the rate 10 / (t + 100)^0.7 (slope)", source="paper", arms={"study": SLOWER})
def tabular_rate_with_a_slower_decay(study: StudyResult) -> Finding:
    return Finding.below(convergence(study)[0], -0.4)


@on_cars("At κ₀ = 1,000 the agent drives the mountain car (episode length in the last 40,000 steps)")
def mountain_car(study: StudyResult) -> Finding:
    return Finding.below(late_length(study, 1000), 200)


@on_cars("At κ₀ = 100 large weights flatten the policy (ratio of lengths)")
def small_kappa_flattens_the_policy(study: StudyResult) -> Finding:
    return Finding.above(late_length(study, 100) / late_length(study, 1000), 1.5)
