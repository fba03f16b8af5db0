"""Step a vector environment into arrays: a fixed number of steps, or whole episodes without bias."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from heliostat_algorithms.common.environments import resets_on_next_step
from heliostat_base.errors import UsageError

Policy = Callable[[np.ndarray, np.random.Generator], np.ndarray]  # observations [N, ...] -> actions [N, ...]
_REMEMBERED_EPISODES = 100


@dataclass(frozen=True)
class Rollout:
    """T steps of N environments. Discrete actions count from 0, and others are kept as drawn, before clipping."""

    observations: np.ndarray  # [T + 1, N, ...]
    actions: np.ndarray  # [T, N, ...]
    rewards: np.ndarray  # [T, N], as are the flags
    terminated: np.ndarray
    truncated: np.ndarray
    real: np.ndarray  # false where the step only reset the environment
    final_observations: np.ndarray  # of the truncated steps, in the order of `np.nonzero(truncated)`

    def next_observations(self) -> np.ndarray:
        """What each step led to. After a termination it is never needed, and may be a new episode's start."""
        following = self.observations[1:].copy()
        following[self.truncated] = self.final_observations
        return following

    def env_steps(self) -> int:
        return int(self.real.sum())

    agent_steps = env_steps


@dataclass(frozen=True)
class Episodes:
    """Whole episodes, one after another in each column of `rows`."""

    rows: dict[str, np.ndarray]  # observations, actions, rewards, and what was asked for from `info`
    lengths: np.ndarray
    truncated: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Episodes"]) -> "Episodes":
        rows = {name: np.concatenate([part.rows[name] for part in parts]) for name in parts[0].rows}
        lengths = np.concatenate([part.lengths for part in parts])
        truncated = np.concatenate([part.truncated for part in parts])
        return cls(rows, lengths, truncated)

    @property
    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.rows["rewards"], self.lengths.cumsum() - self.lengths)

    def env_steps(self) -> int:
        return int(self.lengths.sum())

    agent_steps = env_steps


class Collector:
    """An environment with all the state of its sampling, so that a pickled one continues exactly."""

    def __init__(self, env: VectorEnv, rng: np.random.Generator) -> None:
        self.env, self.rng = env, rng
        self.recent: deque[tuple[float, int]] = deque(maxlen=_REMEMBERED_EPISODES)  # return and length
        if not isinstance(env.single_action_space, gym.spaces.Discrete | gym.spaces.Box):
            raise UsageError(f"env must have Discrete or Box actions, not {env.single_action_space}.")
        self._resets_late = resets_on_next_step(env)
        self._observations: np.ndarray | None = None
        self._is_real = np.ones(env.num_envs, bool)
        self._returns, self._lengths = np.zeros(env.num_envs), np.zeros(env.num_envs, int)

    def steps(self, policy: Policy, count: int) -> tuple[Rollout, list[tuple[float, int]]]:
        """Continue every environment's stream. Also gives the return and length of each episode that ended."""
        current = self._reset() if self._observations is None else self._observations
        observations = np.empty((count + 1, *current.shape), current.dtype)
        rewards = np.empty((count, self.env.num_envs))
        terminated, truncated, real = np.empty((3, *rewards.shape), bool)
        actions, finals, ended, fit = [], [observations[0, :0]], list[tuple[float, int]](), self._action_fitter()
        observations[0] = current
        for step in range(count):
            actions.append(policy(observations[step], self.rng))
            observations[step + 1], rewards[step], terminated[step], truncated[step], info = self.env.step(
                fit(actions[-1])
            )
            real[step] = self._is_real
            if self._resets_late:
                rewards[step, ~self._is_real] = 0
                terminated[step] &= self._is_real
                truncated[step] &= self._is_real
            self._returns += rewards[step]
            self._lengths += self._is_real
            done = terminated[step] | truncated[step]
            if self._resets_late:
                self._is_real = ~done
            if done.any():
                ended += zip(self._returns[done].tolist(), self._lengths[done].tolist(), strict=True)
                self._returns[done] = self._lengths[done] = 0
                truncated[step] &= ~terminated[step]
                if truncated[step].any():
                    last = observations[step + 1] if self._resets_late else info["final_obs"]
                    finals.append(np.stack(list(last[truncated[step]])))
        self._observations = observations[-1].copy()
        self.recent += ended
        flags = terminated, truncated, real
        return Rollout(observations, np.stack(actions), rewards, *flags, np.concatenate(finals)), ended

    def episodes(
        self, policy: Policy, count: int, longest: int, info_keys: Sequence[str] = (), *, observations: bool = True
    ) -> Episodes:
        """Collect whole episodes, one from each env in a wave. Keeping the first to end would favour short ones.

        With `observations` false, that column has no values.
        """
        sizes = [min(left, self.env.num_envs) for left in range(count, 0, -self.env.num_envs)]
        self._observations = None
        return Episodes.join([self._wave(policy, size, longest, info_keys, observations) for size in sizes])

    def _wave(self, policy: Policy, count: int, longest: int, info_keys: Sequence[str], observations: bool) -> Episodes:
        current = self._reset()
        fit = self._action_fitter()
        steps = list[tuple[np.ndarray, ...]]()
        running = np.arange(self.env.num_envs) < count
        lengths = np.where(running, longest, 0)
        was_cut = running.copy()
        while len(steps) < longest:
            actions = policy(current, self.rng)
            following, rewards, terminated, truncated, info = self.env.step(fit(actions))
            seen = current if observations else np.empty((len(current), 0))
            steps.append((seen, actions, np.array(rewards, float), *(_entry(info, key) for key in info_keys)))
            current = np.array(following)  # an environment may reuse its buffers
            ended = running & (terminated | truncated)
            if ended.any():
                lengths[ended], was_cut[ended] = len(steps), ~terminated[ended]
                running = running & ~ended
                if not running.any():
                    break
        kept = np.arange(len(steps)) < lengths[:, None]
        columns = zip(("observations", "actions", "rewards", *info_keys), zip(*steps, strict=True), strict=True)
        rows = {name: np.array(column).swapaxes(0, 1)[kept] for name, column in columns}
        return Episodes(rows, lengths[:count], was_cut[:count])

    def _reset(self) -> np.ndarray:
        self._is_real[:], self._returns[:], self._lengths[:] = True, 0, 0
        return np.array(self.env.reset(seed=int(self.rng.integers(2**31 - self.env.num_envs)))[0])

    def _action_fitter(self) -> Callable[[np.ndarray], np.ndarray]:
        space = self.env.single_action_space
        if isinstance(space, gym.spaces.Discrete):
            return lambda actions: actions + space.start
        assert isinstance(space, gym.spaces.Box)
        if np.isinf(space.low).all() and np.isinf(space.high).all() and len(space.shape) == 1:
            return lambda actions: actions
        return lambda actions: actions.reshape(-1, *space.shape).clip(space.low, space.high).astype(space.dtype)


def _entry(info: dict, key: str) -> np.ndarray:
    """Where an episode ended and the next began in one step, that step's own `info` is set aside."""
    final = info.get("final_info", {})
    if key not in info and key not in final:
        raise UsageError(f"env: each step's info must hold {key!r}.")
    values = np.array(info[key] if key in info else final[key])
    if key in final:
        values[final[f"_{key}"]] = final[key][final[f"_{key}"]]
    return values


def draw_actions(parameters: np.ndarray, is_discrete: bool, rng: np.random.Generator | None) -> np.ndarray:
    """Draw actions from logits, or from means and log deviations. With no generator, take the likeliest."""
    if is_discrete:
        return (parameters if rng is None else parameters + rng.gumbel(size=parameters.shape)).argmax(1)
    size = parameters.shape[1] // 2
    means = parameters[:, :size]
    return means if rng is None else means + np.exp(parameters[:, size:]) * rng.standard_normal(means.shape, np.float32)
