#!/usr/bin/env python3
"""Policy gradients for tasks that end when something happens, scaled by the mean episode length as they should be.

`env` may also be mountain_car or double_well. Take any time limit off your own.
"""

from typing import TYPE_CHECKING, Any

from pydantic import Field

import heliostat
from heliostat_algorithms.common.extras import locate
from heliostat_algorithms.common.settings import AgentConfig
from heliostat_algorithms.random_horizon.config import RandomHorizonSettings

if TYPE_CHECKING:
    from ray.rllib.algorithms import AlgorithmConfig

    from heliostat.rllib import Agent

BUILT_IN = {
    "mountain_car": "heliostat_algorithms.random_horizon.envs:MountainCar",
    "double_well": "heliostat_algorithms.random_horizon.envs:double_well",
}


class Config(heliostat.Config, RandomHorizonSettings, AgentConfig):
    env: str = Field("mountain_car", description="A Gymnasium id, mountain_car, double_well, or module:attribute.")
    max_episode_steps: int = Field(300_000, ge=1, description="An episode this long counts as truncated.")
    steps: int = Field(100, ge=0, description="Iterations, each of `episodes` whole episodes and one update.")
    stock_ppo: bool = Field(False, description="Train RLlib's own PPO, with its defaults, as a baseline.")
    saved: heliostat.Model | None = Field(None, description="An agent to start from. With steps=0, only evaluate it.")


DOUBLE_WELL = {"env": "double_well", "deterministic": True, "network": "knots", "hidden": 15, "episodes": 50, "lr": 0.3}
PRESETS: dict[str, dict[str, Any]] = {
    "smoke": DOUBLE_WELL | {"steps": 4, "episodes": 8, "evaluations": 2, "evaluation_episodes": 4},
    "default": {"network": "linear", "standardise": True, "longest_step": 0.2, "max_mean_length": 60_000},
    "gym": {"env": "Acrobot-v1", "env_args": {"max_episode_steps": -1}, "standardise": True, "lr": 0.01},
    "double_well": DOUBLE_WELL | {"steps": 150},
    "paper": {
        **{"env": "double_well", "env_args": {"dimension": 20}, "deterministic": True, "estimator": "state_space"},
        **{"episodes": 500, "lr": 0.01, "steps": 10_000, "evaluations": 20, "max_episode_steps": 1_000_000},
    },
}


def check(config: Config) -> None:
    if config.env in BUILT_IN:
        locate("numba", extra="numba")


def rllib_config(config: Config) -> "AlgorithmConfig":
    from ray.rllib.algorithms.ppo import PPOConfig

    from heliostat_algorithms.common.environments import SingleEnv
    from heliostat_algorithms.random_horizon.rllib import RandomHorizonConfig

    env = BUILT_IN.get(config.env, config.env)
    if not config.stock_ppo:
        return RandomHorizonConfig().following(config, config.episodes).environment(env)
    options = {"name": env, "options": config.env_args, "longest": config.max_episode_steps}
    stock = PPOConfig().environment(SingleEnv, env_config=options, normalize_actions=False, clip_actions=True)
    return stock.env_runners(num_env_runners=config.runners).evaluation(evaluation_duration=config.evaluation_episodes)


def train_beside_the_oracle(agent: "Agent", config: Config, trial: heliostat.Trial) -> bool:
    from heliostat_algorithms.random_horizon.figures import draw_control
    from heliostat_algorithms.random_horizon.oracles import DoubleWell

    well = DoubleWell(config.env_args.get("height", 1.0))
    network = agent.algorithm.get_module().network

    def exactly() -> dict[str, float]:
        value, length = well.solve(network)
        return {"exact/return": value.item(), "exact/length": length.item()}

    has_ended_well = agent.train(config.steps, unit="iterations", evaluations=config.evaluations, measure=exactly)
    if has_ended_well:
        draw_control(well, network, trial.artifacts / "control.png")
    return has_ended_well


def gpus(config: Config) -> float | None:
    """Nearly all the time goes to sampling, on the CPU. With --gpus, the learner takes the GPU."""
    return 0 if config.steps else None


@heliostat.job(objective="evaluation/return", mode="max", presets=PRESETS, gpus=gpus, check=check)
def random_horizon(config: Config, trial: heliostat.Trial) -> None:
    from heliostat.rllib import Agent

    is_one_well = config.env == "double_well" and config.env_args.get("dimension", 1) == 1
    with Agent(trial, rllib_config(config), config.saved) as agent:
        if is_one_well and config.deterministic and not config.stock_ppo:
            has_ended_well = train_beside_the_oracle(agent, config, trial)
        else:
            has_ended_well = agent.train(config.steps, unit="iterations", evaluations=config.evaluations)
        if has_ended_well:
            agent.save()
        else:
            cause = "An episode was cut or grew too long, or the gradient overflowed. Lower lr."
            trial.summarize([{"diverged": cause}])


if __name__ == "__main__":
    random_horizon.main()
