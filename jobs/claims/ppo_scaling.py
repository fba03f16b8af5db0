"""PPO scaling's claims, on MinAtar and CartPole. A trial's score is the mean return of its last fifth's episodes."""

from functools import partial
from typing import Any

import numpy as np

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult, TrialResult
from heliostat.statistics import iqm_interval, mean_interval, paired_interval

BREAKOUT = "MinAtar Breakout, T = 32, 131,072 steps, 3 seeds"
GAMES = ["Asterix", "Breakout", "Seaquest"]
RATES = (6.25e-4, 2.5e-3, 1e-2)


def minatar(**values: Any) -> Arm:
    return Arm(preset="minatar", values={"evaluations": 1, "evaluation_episodes": 16, **values}, seeds=3)


def on_games(envs: int, rollout: int) -> Arm:
    games = ",".join(f"MinAtar/{game}-v1" for game in GAMES)
    return minatar(env=games, envs=envs, rollout=rollout, steps=1_310_720, diagnostics=False)


EPOCHS = minatar(envs="8,128", num_epochs="4,16")
SEPARATE = minatar(envs="8,128", trunk="separate")
OTHER_RATES = minatar(envs="8,128", lr=f"{RATES[0]},{RATES[2]}")
LONG_POLES, WIDE_POLES = (Arm(values={"envs": n, "rollout": t}, seeds=5) for n, t in ((8, 128), (128, 8)))

on_breakout = partial(claim, source="paper", gated=True, setting=BREAKOUT, arms={"study": EPOCHS})
on_poles = partial(claim, gated=True, setting="102,400 steps, 5 seeds")


def trials(study: StudyResult, **where: Any) -> list[TrialResult]:
    return [each for each in study.trials if where.items() <= each.config.items()]


def scores(study: StudyResult, **where: Any) -> np.ndarray:
    def score(trial: TrialResult) -> float:
        curves = trial.curves()
        count, total = curves["episodes"], curves["episodes_return"]
        start = np.searchsorted(count.steps, 0.8 * count.steps[-1])
        return (total.values[-1] - total.values[start]) / (count.values[-1] - count.values[start])

    return np.array([score(each) for each in trials(study, **where)])


def gain(study: StudyResult, envs: int) -> np.ndarray:
    return scores(study, envs=envs, num_epochs=16) - scores(study, envs=envs, num_epochs=4)


def at_16_epochs(study: StudyResult, metric: str, last: bool = False) -> tuple[float, float]:
    """A diagnostic with 8 and with 128 environments: its mean over seeds, and over training unless `last`."""

    def mean(envs: int) -> float:
        curves = [each.curves()[f"learner/{metric}"].values for each in trials(study, envs=envs, num_epochs=16)]
        return float(np.mean([each[-1] if last else each.mean() for each in curves]))

    return mean(8), mean(128)


def pair(values: tuple[float, float]) -> str:
    return f"{values[0]:.3g} against {values[1]:.3g}"


@on_breakout("With 128 envs, 16 epochs gain on 4 (mean score)")
def more_envs_use_more_epochs(study: StudyResult) -> Finding:
    return Finding.above(gain(study, 128).mean(), 1, f"with its interval, {mean_interval(gain(study, 128))}")


@on_breakout("16 epochs gain more on 4 with 128 envs than with 8 (mean difference)")
def few_envs_do_not(study: StudyResult) -> Finding:
    difference = paired_interval(gain(study, 128), gain(study, 8))
    return Finding.above(difference.mean, 1, f"with its interval, {difference}")


@on_breakout("At 16 epochs, 8 envs end with larger weights than 128 (ratio)")
def weight_norm(study: StudyResult) -> Finding:
    norms, rank, dormant = (at_16_epochs(study, n, last=True) for n in ("weight_norm", "feature_rank", "dormant_share"))
    return Finding.above(norms[0] / norms[1], 1.3, f"{pair(norms)}; rank {pair(rank)}; dormant {pair(dormant)}")


@on_breakout("At 16 epochs, 8 envs have a higher gradient kurtosis than 128 (ratio)")
def kurtosis(study: StudyResult) -> Finding:
    values = at_16_epochs(study, "kurtosis")
    return Finding.above(values[0] / values[1], 1.5, pair(values))


@on_breakout("At 16 epochs, 8 envs have a lower effective sample size than 128 (difference)")
def effective_sample_size(study: StudyResult) -> Finding:
    values = at_16_epochs(study, "ess")
    return Finding.above(values[1] - values[0], 0.03, pair(values))


@on_poles("8×128 solves CartPole (median score)", arms={"study": LONG_POLES})
def long_rollouts_learn(study: StudyResult) -> Finding:
    return Finding.above(float(np.median(scores(study))), 475)


@on_poles("128×8 learns CartPole (median evaluation return)", arms={"study": WIDE_POLES})
def many_envs_learn(study: StudyResult) -> Finding:
    note = f"median score {np.median(scores(study)):.0f}, which lags: each env takes only 800 steps"
    return Finding.above(float(np.median(study.values("evaluation/return"))), 400, note)


@claim(
    "With 128 envs, a shared trunk beats separate ones (difference)",
    setting=BREAKOUT,
    arms={"shared": EPOCHS, "separate": SEPARATE},
)
def shared_trunk(shared: StudyResult, separate: StudyResult) -> Finding:
    few, many = (paired_interval(scores(shared, envs=n, num_epochs=4), scores(separate, envs=n)) for n in (8, 128))
    return Finding.above(many, 0, f"with 8 envs, {few}")


@claim(
    "128 envs are less sensitive to the rate than 8 (difference of the score's ranges over a factor of 16)",
    setting=BREAKOUT,
    arms={"usual": EPOCHS, "others": OTHER_RATES},
)
def rate_sensitivity(usual: StudyResult, others: StudyResult) -> Finding:
    few, many = (
        np.array([scores(usual if lr == RATES[1] else others, envs=envs, lr=lr, num_epochs=4) for lr in RATES])
        for envs in (8, 128)
    )
    listed = [", ".join(f"{score:.1f}" for score in each.mean(1)) for each in (few, many)]
    note = "8 envs: {}; 128 envs: {}".format(*listed)
    return Finding.below(paired_interval(np.ptp(many, axis=0), np.ptp(few, axis=0)), 0, note)


def headline(wide: StudyResult, long: StudyResult) -> Finding:
    """Compare two splits, with each game's scores divided by their mean over both."""
    envs = list(dict.fromkeys(each.config["env"] for each in wide.trials))
    many, few = (np.array([scores(study, env=env) for env in envs]) for study in (wide, long))
    scale = np.abs(np.hstack([many, few])).mean(1, keepdims=True)
    means = zip(envs, many.mean(1), few.mean(1), strict=True)
    games = "; ".join(f"{env.partition('/')[2]} {pair((a, b))}" for env, a, b in means)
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
