"""What a run reports of its agent."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from heliostat_algorithms.comrl import diagnostics
from heliostat_algorithms.comrl.config import GenerationConfig
from heliostat_algorithms.comrl.envs import NoSimulator, PointRobot
from heliostat_algorithms.comrl.figures import draw_map
from heliostat_algorithms.comrl.generation import generate
from heliostat_algorithms.comrl.logs import Logs
from heliostat_algorithms.comrl.network import Network

if TYPE_CHECKING:
    from heliostat_algorithms.comrl.rllib import Certain


@dataclass(frozen=True)
class Assessment:
    algorithm: "Certain"
    env: gym.Env
    episodes: int

    @property
    def network(self) -> Network:
        return self.algorithm.env_runner.module.network

    def on_tasks(self, tasks: Sequence[str], baselines: bool = False) -> dict[str, float]:
        """`score` is the one-shot return or, with no simulator, the accuracy of identification."""
        logs, figures = self.algorithm.logs, {}
        if logged := [task for task in tasks if task in logs.tasks]:
            figures["identification"] = diagnostics.identification(self.network, logs, logged, np.random.default_rng(0))
        if isinstance(self.env, NoSimulator):
            return {"score": figures["identification"], **figures}
        figures = self.algorithm.returns(tasks, self.episodes, baselines) | figures
        if baselines and isinstance(self.env, PointRobot):
            figures["blind"] = self.env.best_blind_return(list(map(self.network.settings.value_of, tasks)))
        return {"score": figures["one_shot"], **figures}

    def of_the_variance(self) -> dict[str, float]:
        """Only the point robot says which transitions are ambiguous."""
        if not (isinstance(self.env, PointRobot) and self.network.settings.has_variance):
            return {}
        training = self.network.settings.model_copy(update={"validation_tasks": [], "test_tasks": []})
        tables = generate(partial(PointRobot, self.env.sparse), training, GenerationConfig(), PointRobot.STEPS, seed=1)
        return diagnostics.on_the_point_robot(
            self.network, Logs.of_tables(tables), self.env.sparse, np.random.default_rng(0)
        )

    def draw(self, tasks: Sequence[str], path: Path) -> None:
        episodes, goals = {}, None
        for task in () if isinstance(self.env, NoSimulator) else tasks:
            protocols = self.algorithm.env_runner.protocols(task, 1)
            episodes[task] = (first := protocols.first_episode()), protocols.after(first)
        if isinstance(self.env, PointRobot):
            goals = np.array([self.env.goal_of(self.network.settings.value_of(task)) for task in tasks])
        draw_map(self.network, self.algorithm.logs, episodes, goals, path)
