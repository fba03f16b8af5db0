#!/usr/bin/env python3
"""PPO scaling: which split of a batch into environments, rollout length and epochs learns best on your task.

Sweep them, as in `envs=8,128 rollout=8,32 num_epochs=4,16 --seeds 3`.
"""

import time
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

import heliostat
from heliostat_algorithms.common.gpu_shares import SMALL
from heliostat_algorithms.common.settings import AgentConfig
from heliostat_algorithms.ppo_scaling.config import PPOSettings

if TYPE_CHECKING:
    from heliostat.results import ConfigResult
    from heliostat.statistics import Interval

RETURN = "evaluation/return"


class Config(heliostat.Config, PPOSettings, AgentConfig):
    envs: int = Field(8, ge=1, description="Environments N over all runners. 8 to 128 is usual.")
    rollout: int = Field(128, ge=1, description="Steps T of each environment in a batch. 8 to 128 is usual.")
    steps: int = Field(
        102_400,
        ge=0,
        description="Env steps to train for. The learning rate falls to zero over them, unless decay_steps is set.",
    )
    module: str | None = Field(None, description="Your RLModule class with a value function, as module:attribute.")
    saved: heliostat.Model | None = Field(None, description="An agent to start from. With steps=0, only evaluate it.")
    baselines: list[Literal["stable_baselines3"]] = Field(
        [], max_length=1, description="Also train this library's PPO, for the processor time that ours took."
    )
    baseline_lr: float | None = Field(None, gt=0, description="The baseline's learning rate, if it is not lr.")
    reference_scores: dict[str, tuple[float, float]] = Field(
        {}, description="For a sweep over several envs: each one's [random, reference] returns."
    )


ATARI_10 = "Amidar BattleZone Bowling DoubleDunk Frostbite KungFuMaster NameThisGame Phoenix Qbert Riverraid"
PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {"steps": 2048, "rollout": 32, "evaluations": 2, "evaluation_episodes": 4},
    "default": {"reward_scale": 0.1},
    "minatar": {
        "env": "MinAtar/Breakout-v1",
        "rollout": 32,
        "steps": 131_072,
        "evaluation_episodes": 64,
        "evaluations": 2,
    },
    "paper": {
        "env": ",".join(f"envpool/{game}-v5" for game in ATARI_10.split()),
        **{"envs": 128, "rollout": 8, "steps": 100_000_000, "evaluations": 50, "max_episode_steps": 27_000},
        **{"network": "nature_cnn", "hidden": [512], "lr": 2.5e-4, "clip_param": 0.1},
        **{"clip_values": True, "clip_rewards": True},
    },
}


def check(config: Config) -> None:
    if config.envs % (config.runners or 1):
        raise ValueError(f"envs={config.envs} does not divide among runners={config.runners}.")
    if config.baselines and (config.network != "mlp" or config.module or config.runners or config.saved):
        raise ValueError("baselines needs network=mlp, and no module, runners or saved.")
    if config.baselines and not config.steps:
        raise ValueError("baselines needs steps above 0, since it trains for as long as they take.")
    if any(random >= reference for random, reference in config.reference_scores.values()):
        raise ValueError("Each of reference_scores must be [random, reference], with the reference higher.")


def splits_of(study: "heliostat.StudyResult") -> "dict[str, dict[str, ConfigResult]]":
    """Group the configs by their swept values other than the env, and then by the env."""
    splits: dict[str, dict[str, ConfigResult]] = defaultdict(dict)
    for each in study.configs:
        name = " ".join(f"{field}={value}" for field, value in each.values.items() if field != "env")
        splits[name][each.config["env"]] = each
    return splits


def scores_of(splits: "dict[str, dict[str, ConfigResult]]") -> "dict[str, Interval]":
    """Score each split: its mean return on one env, or the IQM on several, scaled by references or the range seen."""
    import numpy as np

    from heliostat.statistics import iqm_interval, mean_interval

    first = next(iter(splits.values()))
    # [split, env, seed]
    returns = np.array([[split[env].samples(RETURN) for env in first] for split in splits.values()])
    if len(first) == 1:
        return {name: mean_interval(each[0]) for name, each in zip(splits, returns, strict=True)}
    for index, (env, config) in enumerate(first.items()):
        seen = returns[:, index]
        low, high = config.config["reference_scores"].get(env) or (min(seen.min(), 0), seen.max())
        returns[:, index] = (seen - low) / (high - low or 1)
    return {name: iqm_interval(each) for name, each in zip(splits, returns, strict=True)}


def conclude(study: "heliostat.StudyResult", folder: Path) -> "heliostat.Conclusion | None":
    import numpy as np

    from heliostat_algorithms.ppo_scaling.figures import draw_splits

    if study.race:  # it names its own winner, and its configs have unequal numbers of seeds
        return None
    envs = {each.config["env"] for each in study.configs}
    splits = {
        name: split
        for name, split in splits_of(study).items()
        if len(split) == len(envs) and all(map(study.is_complete, split.values()))
    }
    if len(splits) < 2:
        return None
    ranked = sorted(scores_of(splits).items(), key=lambda item: -item[1].mean)[:30]
    health = {}
    for name, _ in ranked:
        curves = [trial.curves() for config in splits[name].values() for trial in config.trials]
        shared = set.intersection(*map(set, curves))
        means = {key: np.mean([each[key].values.mean() for each in curves]) for key in shared}
        health[name] = {key.removeprefix("learner/"): mean for key, mean in means.items()}
    title = "return" if len(envs) == 1 else "IQM of scaled returns"
    draw_splits(dict(ranked), title, health, folder / "splits.png")
    (best, lead), (second, chase) = ranked[:2]
    is_clear = lead.low is not None and chase.high is not None and lead.low > chase.high
    verdict = "Their intervals do not overlap" if is_clear else "These seeds do not separate them"
    return heliostat.Conclusion(f"The best split is {best} ({title} {lead}), before {second} ({chase}). {verdict}.")


def gpus(config: Config) -> float:
    if config.module or config.network == "nature_cnn":
        return 1
    return SMALL if config.network == "small_cnn" or max(config.hidden) > 256 else 0


@heliostat.job(objective=RETURN, mode="max", presets=PRESETS, gpus=gpus, check=check, conclude=conclude)
def ppo_scaling(config: Config, trial: heliostat.Trial) -> None:
    from ray.rllib.core.rl_module import RLModuleSpec

    from heliostat.rllib import Agent
    from heliostat_algorithms.common.settings import resolve
    from heliostat_algorithms.ppo_scaling.rllib import PPOScalingConfig

    rllib = PPOScalingConfig().following(config, config.envs)
    rllib.training(decay_steps=config.decay_steps or config.steps or None)
    rllib.env_runners(rollout_fragment_length=config.rollout, num_gpus_per_env_runner=trial.gpus)
    if config.module:
        rllib.rl_module(rl_module_spec=RLModuleSpec(module_class=resolve("module", config.module)))
    with Agent(trial, rllib, config.saved) as agent:
        first_step, began = agent.step, time.process_time()
        if not agent.train(config.steps, evaluations=config.evaluations):
            return
        # After a restart, the steps before it are taken to have gone at the same pace.
        seconds = (time.process_time() - began) * agent.step / max(agent.step - first_step, 1)
        agent.save()
    if config.baselines:
        from heliostat_algorithms.ppo_scaling.baseline import stable_baselines3

        sizes = {"envs": config.envs, "rollout": config.rollout, "seed": trial.seed}
        found = stable_baselines3(config, config, lr=config.baseline_lr or config.lr, seconds=seconds, **sizes)
        trial.log(agent.step, {"stable_baselines3": {**found, "seconds": seconds}})


if __name__ == "__main__":
    ppo_scaling.main()
