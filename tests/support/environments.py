"""Environments as users write them, with answers that are known."""

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    """Walk right to the end, at -1 a step."""

    def __init__(self, config=None, length=5):
        self.length = (config or {}).get("length", length)
        self.observation_space, self.action_space = gym.spaces.Discrete(self.length + 1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.position, {}

    def step(self, action):
        self.position = max(0, self.position + 2 * int(action) - 1)
        return self.position, -1.0, self.position == self.length, False, {}


class Coin(gym.Env):
    """At -1 a step, it ends with probability 0.1, or on action 1 if `by_action`. It observes the steps so far."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(2)

    def __init__(self, by_action=False, limit=np.inf):
        self.by_action, self.limit = by_action, limit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        ends = bool(action) if self.by_action else self.np_random.random() < 0.1
        return np.full(1, self.steps, np.float32), -1.0, ends, self.steps >= self.limit, {}


class Screen(Coin):
    """Noise in the shape of Atari's frames."""

    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)

    def reset(self, **options):
        super().reset(**options)
        return self._frames(), {}

    def step(self, action):
        return self._frames(), *super().step(action)[1:]

    def _frames(self):
        return self.np_random.integers(256, size=(4, 84, 84), dtype=np.uint8)


class Dial(gym.Env):
    """For five steps, turn a dial to the task's number."""

    observation_space, action_space = gym.spaces.Box(0, 5, (1,)), gym.spaces.Box(-2, 2, (1,))

    def __init__(self, config=None):
        self.goal = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.steps = float(options["task"]) if options else self.goal, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.full(1, self.steps, np.float32), -abs(float(action[0]) - self.goal), False, self.steps == 5, {}

    def expert(self, observations):
        return np.full_like(observations, self.goal / 2)
