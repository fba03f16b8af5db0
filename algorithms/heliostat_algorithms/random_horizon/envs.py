"""Vector environments whose episodes end only at their goal. A finished one starts again within the same step."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from heliostat_algorithms.common.compiled import compiled

Step = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]
Field = Callable[[np.ndarray], np.ndarray]  # of states [N, d]


class _Restarting(VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int, states: int, actions: int) -> None:
        self.num_envs = num_envs
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (states,), np.float64)
        self.single_action_space = gym.spaces.Box(-np.inf, np.inf, (actions,), np.float64)
        self.observation_space = gym.vector.utils.batch_space(self.single_observation_space, num_envs)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, num_envs)
        self._never = np.zeros(num_envs, bool)

    def _starts(self, count: int) -> np.ndarray:
        raise NotImplementedError

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._states = self._starts(self.num_envs)
        return self._states, {}

    def _arrive(
        self, states: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray, **info: Any
    ) -> Step:
        done = terminated | truncated
        if count := np.count_nonzero(done):
            info["final_obs"] = states.copy()
            states[done] = self._starts(int(count))
        self._states = states
        return states, rewards, terminated, truncated, info


class MountainCar(_Restarting):
    """Gymnasium's continuous mountain car with a reward of -1 - 0.1a² a step. It observes (x + 0.5, v / 0.07)."""

    def __init__(self, num_envs: int) -> None:
        super().__init__(num_envs, 2, 1)

    def _starts(self, count: int) -> np.ndarray:
        return np.column_stack([self.np_random.uniform(-0.1, 0.1, count), np.zeros(count)])

    def step(self, actions: np.ndarray) -> Step:
        return self._arrive(*_drive(self._states, actions), self._never)


@compiled()
def _drive(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    following = np.empty_like(states)
    arrived = np.empty(len(states), np.bool_)
    for row in range(len(states)):
        position, force = states[row, 0] - 0.5, min(max(actions[row, 0], -1.0), 1.0)
        speed = min(max(0.07 * states[row, 1] + 0.0015 * force - 0.0025 * math.cos(3 * position), -0.07), 0.07)
        position = min(max(position + speed, -1.2), 0.6)
        speed = max(speed, 0.0) if position == -1.2 else speed
        following[row], arrived[row] = (position + 0.5, speed / 0.07), position >= 0.45 and speed >= 0
    return following, -1 - 0.1 * actions[:, 0] ** 2, arrived


class Diffusion(_Restarting):
    """s' = s + (b(s) + σa)Δt + σΔW, with the reward -(f(s) + |a|² / 2)Δt, until the target is reached.

    `drift` b, `running_cost` f and `has_arrived` take states [N, d]. A state that blows up is truncated.
    """

    def __init__(
        self,
        num_envs: int,
        start: list[float],
        drift: Field,
        has_arrived: Field,
        running_cost: Field | None = None,
        sigma: float = math.sqrt(2),
        time_step: float = 0.01,
    ) -> None:
        super().__init__(num_envs, len(start), len(start))
        self._start = np.array(start, float)
        self._drift, self._has_arrived, self._cost = drift, has_arrived, running_cost
        self._sigma, self._time_step = sigma, time_step

    def _starts(self, count: int) -> np.ndarray:
        return np.tile(self._start, (count, 1))

    def step(self, actions: np.ndarray) -> Step:
        states, step = self._states, self._time_step
        noise, push = self.np_random.normal(0, math.sqrt(step), states.shape), step * actions
        rewards = -step * (self._cost(states) if self._cost else 1) - np.vecdot(push, actions) / 2
        states = states + step * self._drift(states) + self._sigma * (push + noise)
        arrived = self._has_arrived(states)
        is_wild = np.vecdot(states, states) > 1e12
        return self._arrive(states, rewards, arrived & ~is_wild, is_wild, score=noise, reward_gradient=-push)


def double_well(num_envs: int, height: float = 1.0, dimension: int = 1) -> Diffusion:
    """The potential h Σ (xᵢ² - 1)², from the well at -1 until the first coordinate reaches 1."""
    return Diffusion(num_envs, [-1.0] * dimension, lambda x: 4 * height * x * (1 - x * x), lambda x: x[:, 0] >= 1)
