"""Families of tasks. Each env takes its task through `reset(options={"task": ...})`."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.ndimage import maximum_filter

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.extras import require
from heliostat_algorithms.common.settings import resolve
from heliostat_algorithms.comrl.logs import Layout
from heliostat_base.errors import UsageError

Step = tuple[Any, float, bool, bool, dict[str, Any]]


class PointRobot(gym.Env):
    """Reach a goal on the upper unit half circle. Tasks 0 to 19 span it evenly, and 20 to 38 lie between those."""

    STEPS, SPEED = 20, 0.1
    splits = (range(0, 20, 2), range(20, 39, 2), range(1, 20, 2))
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Box(-SPEED, SPEED, (2,))

    def __init__(self, sparse: bool = False) -> None:
        self.sparse, self.goal = sparse, self.goal_of(0)

    @staticmethod
    def goal_of(task: Any) -> np.ndarray:
        if task not in range(39):
            raise UsageError(f"The point robot's tasks are 0 to 38, not {task!r}.")
        angle = np.pi / 19 * (task if task < 20 else task - 19.5)
        return np.array([np.cos(angle), np.sin(angle)])

    def reward(self, positions: np.ndarray, goal: np.ndarray) -> np.ndarray:
        distance = np.hypot(positions[..., 0] - goal[0], positions[..., 1] - goal[1])
        return np.maximum(0, 1 - distance / 0.5) if self.sparse else -distance

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.goal = self.goal_of(options["task"]) if options else self.goal
        self._position, self._steps = np.zeros(2, np.float32), 0
        return self._position, {}

    def step(self, action: Any) -> Step:
        self._position = self._position + np.minimum(np.maximum(action, -self.SPEED), self.SPEED, dtype=np.float32)
        self._steps += 1
        return self._position, float(self.reward(self._position, self.goal)), False, self._steps == self.STEPS, {}

    def expert(self, observations: np.ndarray) -> np.ndarray:
        """The best actions, scaled to [-1, 1]: each axis at full speed towards the goal."""
        return np.clip((self.goal - observations) / self.SPEED, -1, 1)

    def best_blind_return(self, tasks: list[int]) -> float:
        """The best mean return of one action sequence on these tasks, by dynamic programming on a fine grid."""
        grid = np.stack(np.meshgrid(*[np.linspace(-1.2, 1.2, 241)] * 2), -1)
        rewards = np.mean([self.reward(grid, self.goal_of(task)) for task in tasks], 0)
        values = np.zeros((241, 241))
        for _ in range(self.STEPS):
            values = maximum_filter(rewards + values, 21, mode="nearest")
        return float(values[120, 120])


class _Locomotion(gym.Wrapper):
    """Forty tasks of 200 steps. A task is a number among them, or a float that is the target itself."""

    splits = tuple([task for task in range(40) if task % 8 in part] for part in ((0, 1, 3, 4, 6, 7), (2,), (5,)))
    targets: np.ndarray

    def __init__(self, name: str, steps: int, **options: Any) -> None:
        require("mujoco", extra="mujoco")
        super().__init__(gym.make(name, max_episode_steps=steps, **options))
        self.target = self.targets[0]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options:
            task = options["task"]
            if not isinstance(task, float) and task not in range(40):
                raise UsageError(f"This env's tasks are 0 to 39, or a target as a float, not {task!r}.")
            self.target = task if isinstance(task, float) else self.targets[task]
        return self.env.reset(seed=seed)


class CheetahVel(_Locomotion):
    targets = np.linspace(0.075, 3, 40)

    def __init__(self, steps: int = 200) -> None:
        super().__init__("HalfCheetah-v5", steps, ctrl_cost_weight=0.05)

    def step(self, action: Any) -> Step:
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, info["reward_ctrl"] - abs(info["x_velocity"] - self.target), terminated, truncated, info


class AntDir(_Locomotion):
    targets = np.linspace(0, 2 * np.pi, 40, endpoint=False)

    def __init__(self, steps: int = 200) -> None:
        super().__init__("Ant-v5", steps, include_cfrc_ext_in_observation=False)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        along = info["x_velocity"] * np.cos(self.target) + info["y_velocity"] * np.sin(self.target)
        return observation, float(reward) - info["reward_forward"] + along, terminated, truncated, info


class NoSimulator(gym.Env):
    """An env that cannot be stepped, and only has the spaces that some logs imply."""

    def __init__(self, observations: int, low: list[float], high: list[float]) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (observations,))
        self.action_space = gym.spaces.Box(np.array(low, np.float32), np.array(high, np.float32))


_BUILT_IN = {"point_robot": PointRobot, "cheetah_vel": CheetahVel, "ant_dir": AntDir, "no_simulator": NoSimulator}


def make_env(name: str, options: Mapping[str, Any]) -> gym.Env:
    with refusing(f"env={name} cannot be built with {dict(options)}", TypeError, gym.error.Error):
        if name in _BUILT_IN or (":" in name and "-" not in name):
            return checked((_BUILT_IN.get(name) or resolve("env", name))(**options))
        return checked(gym.make(name, **options))


def checked(env: Any) -> gym.Env:
    actions = getattr(env, "action_space", None)
    if not (isinstance(actions, gym.spaces.Box) and actions.is_bounded()):
        raise UsageError(f"env must be a gymnasium.Env with bounded Box actions, not {actions}.")
    return env if isinstance(env.observation_space, gym.spaces.Box) else gym.wrappers.FlattenObservation(env)


def bounds_of(observations: gym.Space, actions: Any) -> tuple[Layout, np.ndarray, np.ndarray]:
    return Layout(gym.spaces.flatdim(observations), actions.low.size), actions.low.ravel(), actions.high.ravel()
