"""The fields that reinforcement-learning jobs share."""

from typing import Any

from pydantic import Field

from heliostat_algorithms.common.settings import Settings


class AgentConfig(Settings):
    env: str = Field("CartPole-v1", description="A Gymnasium id, envpool/ID, or your factory as module:attribute.")
    env_args: dict[str, Any] = Field({}, description="Its keywords.")
    runners: int = Field(0, ge=0, description="Remote env runners. With 0, the trial's own process samples.")
    evaluation_episodes: int = Field(16, ge=1, description="Episodes in each evaluation.")
    evaluations: int = Field(5, ge=1, description="Evenly spaced evaluations, each with a checkpoint.")
    max_episode_steps: int = Field(10_000, ge=1, description="Where whole episodes are collected, cut them here.")
