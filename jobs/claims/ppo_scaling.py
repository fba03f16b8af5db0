"""PPO scaling's claims, on MinAtar and CartPole. A trial's score is the mean return of its last fifth's episodes."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult, TrialResult
from heliostat.statistics import Interval, iqm_interval, mean_interval, paired_interval, ratio_interval

RETURN, THEIR_RETURN = "evaluation/return", "stable_baselines3/return"
GAMES = ["Asterix", "Breakout", "Seaquest"]
# Envs and rollout. The last two have one batch size, so what they share is no merit of more envs.
SMALL, WIDE, LONG = {"envs": 8, "rollout": 32}, {"envs": 128, "rollout": 32}, {"envs": 8, "rollout": 512}
EQUAL_BATCH = "8×512 in place of 128×32"


def minatar(seeds: int = 3, first_seed: int = 0, **values: Any) -> Arm:
    values = {"evaluations": 1, "evaluation_episodes": 16, **values}
    return Arm(preset="minatar", values=values, seeds=seeds, first_seed=first_seed)


def on_games(envs: int, rollout: int) -> Arm:
    games = ",".join(f"MinAtar/{game}-v1" for game in GAMES)
    return minatar(env=games, envs=envs, rollout=rollout, steps=1_310_720, diagnostics=False)


SPLITS = Arm(
    preset="minatar",
    values={"evaluations": 1, "evaluation_episodes": 16},
    configs=[{**split, "num_epochs": epochs} for split in (SMALL, WIDE, LONG) for epochs in (4, 16)],
    seeds=5,
    first_seed=10,
)
BESIDE_THEIRS = {"envs": 32, "baselines": ["stable_baselines3"], "diagnostics": False, "evaluation_episodes": 64}
RATES = minatar(2, 100, **BESIDE_THEIRS, lr="0.001,0.003,0.01")
POLES = Arm(values={"evaluations": 1}, seeds=3, first_seed=10)
UNTRAINED = Arm(values={"steps": 0}, seeds=3, first_seed=10)

on_breakout = partial(claim, setting="MinAtar Breakout, 131,072 steps, 5 seeds", arms={"study": SPLITS})


def at_their_best_rates(tuning: StudyResult) -> Arm:
    ours, theirs = (max(tuning.configs, key=methodcaller("mean", name)) for name in (RETURN, THEIR_RETURN))
    return minatar(10, 10, **BESIDE_THEIRS, lr=ours.config["lr"], baseline_lr=theirs.config["lr"])


def trials(study: StudyResult, **where: Any) -> list[TrialResult]:
    return [each for each in study.trials if where.items() <= each.config.items()]


def scores(study: StudyResult, **where: Any) -> np.ndarray:
    def score(trial: TrialResult) -> float:
        curves = trial.curves()
        count, total = curves["episodes"], curves["episodes_return"]
        start = np.searchsorted(count.steps, 0.8 * count.steps[-1])
        return (total.values[-1] - total.values[start]) / (count.values[-1] - count.values[start])

    return np.array([score(each) for each in trials(study, **where)])


def gain(study: StudyResult, split: dict[str, int]) -> np.ndarray:
    return scores(study, **split, num_epochs=16) - scores(study, **split, num_epochs=4)


def health(study: StudyResult, metric: str, split: dict[str, int]) -> np.ndarray:
    """Each seed's diagnostic at 16 epochs: the last weight norm, or any other's mean over training."""
    curves = [each.curves()[f"learner/{metric}"].values for each in trials(study, **split, num_epochs=16)]
    return np.array([each[-1] if metric == "weight_norm" else each.mean() for each in curves])


def by_more_envs(lead: Callable[[dict[str, int]], Interval], bound: float) -> Finding:
    return Finding.above(lead(WIDE), bound).against(EQUAL_BATCH, lead(LONG))


@claim(
    "Our PPO reaches a higher return than Stable-Baselines3's in equal processor time (difference)",
    setting="MinAtar Breakout, 32×32, 131,072 of our steps, 10 seeds; each one's rate tuned on 2 others",
    arms={"tuning": RATES, "study": at_their_best_rates},
)
def rival(tuning: StudyResult, study: StudyResult) -> Finding:
    ours, theirs, steps = map(study.values, (RETURN, THEIR_RETURN, "stable_baselines3/env_steps"))
    note = f"{ours.mean():.2f} against {theirs.mean():.2f}, which had time for {steps.mean():,.0f} steps"
    return Finding.above(paired_interval(ours, theirs), 0, note)


@on_breakout("Going from 4 epochs to 16 gains more at 128×32 than at 8×32 (difference in score)", source="paper")
def more_envs_use_more_epochs(study: StudyResult) -> Finding:
    return by_more_envs(lambda split: paired_interval(gain(study, split), gain(study, SMALL)), 0)


@on_breakout("At 16 epochs, 8×32 ends with larger weights than 128×32 (ratio)", source="paper")
def weight_norm(study: StudyResult) -> Finding:
    norms = partial(health, study, "weight_norm")
    return by_more_envs(lambda split: ratio_interval(norms(SMALL), norms(split)), 1.3)


@on_breakout("At 16 epochs, 8×32 has a higher gradient kurtosis than 128×32 (ratio)", source="paper")
def kurtosis(study: StudyResult) -> Finding:
    values = partial(health, study, "kurtosis")
    return by_more_envs(lambda split: ratio_interval(values(SMALL), values(split)), 1.5)


@on_breakout("At 16 epochs, 128×32 has a higher effective sample size than 8×32 (difference)", source="paper")
def effective_sample_size(study: StudyResult) -> Finding:
    sizes = partial(health, study, "ess")
    return by_more_envs(lambda split: paired_interval(sizes(split), sizes(SMALL)), 0.03)


@on_breakout("At 16 epochs, a batch of 256 ends with larger weights than one of 4,096 (8×32 over 128×32)", gated=True)
def larger_batches_keep_weights_small(study: StudyResult) -> Finding:
    small, wide, long = (health(study, "weight_norm", split) for split in (SMALL, WIDE, LONG))
    return Finding.above(ratio_interval(small, wide), 1.3).against("8×512 over 128×32", ratio_interval(long, wide))


@claim(
    "The default, 8×128, solves CartPole (evaluation return)",
    gated=True,
    setting="102,400 steps, 3 seeds",
    arms={"study": POLES, "untrained": UNTRAINED},
)
def solves_cartpole(study: StudyResult, untrained: StudyResult) -> Finding:
    trained, control = (mean_interval(each.values(RETURN)) for each in (study, untrained))
    return Finding.above(trained, 475).against("untrained", control)


def headline(wide: StudyResult, long: StudyResult) -> Finding:
    """Compare two splits, with each game's scores divided by their mean over both."""
    envs = list(dict.fromkeys(each.config["env"] for each in wide.trials))
    many, few = (np.array([scores(study, env=env) for env in envs]) for study in (wide, long))
    scale = np.abs(np.hstack([many, few])).mean(1, keepdims=True)
    means = zip(envs, many.mean(1), few.mean(1), strict=True)
    games = "; ".join(f"{env.partition('/')[2]} {a:.3g} against {b:.3g}" for env, a, b in means)
    note = f"IQM {iqm_interval(many / scale)} against {iqm_interval(few / scale)}; {games}"
    return Finding.above(iqm_interval((many - few) / scale), 0, note)


@claim(
    "At an equal batch, 128×8 beats 8×128 (IQM of the scaled differences)",
    source="paper",
    scale="long",
    setting="3 MinAtar games, 1,310,720 steps, 3 seeds",
    published="It does on Atari-10 at 100M steps (second-hand; no values)",
    arms={"wide": on_games(128, 8), "long": on_games(8, 128)},
)
def more_envs_beat_longer_rollouts(wide: StudyResult, long: StudyResult) -> Finding:
    return headline(wide, long)


@claim(
    "On Atari, 128×8 beats 8×128 at an equal batch (IQM of the scaled differences)",
    source="paper",
    scale="paper",
    setting="10 games, 100M steps, 5 seeds",
    arms={
        "wide": Arm(preset="paper", seeds=5, gpus=1),
        "long": Arm(preset="paper", values={"envs": 8, "rollout": 128}, seeds=5, gpus=1),
    },
)
def published_size(wide: StudyResult, long: StudyResult) -> Finding:
    return headline(wide, long)
