"""Finite continuing MDPs, and what can be computed exactly on them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import gymnasium as gym
import numpy as np

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.linear_q.learning import Rule, behaviour
from heliostat_base.errors import UsageError

MAX_PAIRS = 4096  # of a state and an action


@dataclass(frozen=True)
class FiniteMdp:
    """A finite continuing MDP. It starts in a uniformly random state."""

    transitions: np.ndarray  # [states, actions, states]
    rewards: np.ndarray  # [states, actions]
    given_features: np.ndarray | None = None  # [states, actions, d]; None is the tabular case
    initial_weights: np.ndarray | None = None

    def __post_init__(self) -> None:
        shape, given = self.rewards.shape, self.given_features
        if len(shape) != 2 or not self.rewards.size or self.transitions.shape != (*shape, shape[0]):
            raise UsageError(f"P must be [S, A, S] and R [S, A], not {self.transitions.shape} and {shape}.")
        if self.rewards.size > MAX_PAIRS:
            raise UsageError(
                f"The MDP has {self.rewards.size:,} pairs of state and action; the limit is {MAX_PAIRS:,}."
            )
        if not ((self.transitions >= 0).all() and np.allclose(self.transitions.sum(2), 1)):
            raise UsageError("Each P[s, a] must be probabilities that add up to 1.")
        if given is not None and (given.ndim != 3 or given.shape[:2] != shape):
            raise UsageError(f"X must be [states, actions, d], not {given.shape}.")
        if not (np.isfinite(self.rewards).all() and (given is None or np.isfinite(given).all())):
            raise UsageError("R and X must be finite.")

    @classmethod
    def read(cls, file: Path) -> "FiniteMdp":
        """Read an .npz of the arrays P, R and optionally X, in any letter case."""
        faults = OSError, ValueError, TypeError, EOFError, BadZipFile
        with refusing(f"{file} is no .npz file of numeric arrays", *faults), np.load(file) as stored:
            arrays = {name.upper(): np.ascontiguousarray(stored[name], float) for name in stored.files}
        if not {"P", "R"} <= arrays.keys():
            raise UsageError(f"{file} needs the arrays P and R, and holds {', '.join(arrays) or 'none'}.")
        return cls(arrays["P"], arrays["R"], arrays.get("X"))

    @cached_property
    def features(self) -> np.ndarray:
        given = self.given_features
        return np.eye(self.rewards.size).reshape(*self.rewards.shape, -1) if given is None else given

    def backup(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """The Bellman optimality operator T."""
        return self.rewards + gamma * self.transitions @ values.max(1)

    def policy_values(self, actions: np.ndarray, gamma: float) -> np.ndarray:
        chosen = np.arange(len(actions)), actions
        return np.linalg.solve(np.eye(len(actions)) - gamma * self.transitions[chosen], self.rewards[chosen])

    def optimal_values(self, gamma: float) -> np.ndarray:
        """q*, by policy iteration, which ends exactly where value iteration would only approach it."""
        values = self.rewards
        while True:
            improved = self.rewards + gamma * self.transitions @ self.policy_values(values.argmax(1), gamma)
            if np.allclose(improved, values, rtol=1e-12, atol=1e-12):
                return improved
            values = improved

    def occupancy(self, weights: np.ndarray, rule: Rule) -> np.ndarray:
        """The stationary law of (s, a) under the behaviour policy."""
        policy = np.array([behaviour(each, weights, rule) for each in self.features])
        chain = np.einsum("sa,sat->st", policy, self.transitions)
        balance = np.vstack([chain.T - np.eye(len(chain)), np.ones(len(chain))])
        return np.linalg.lstsq(balance, np.eye(len(balance))[-1])[0][:, None] * policy

    def drift(self, weights: np.ndarray, rule: Rule) -> float:
        """D(w) = E[Q (γ max Q' - Q)] / E[Q²]."""
        values, law = self.features @ weights, self.occupancy(weights, rule)
        change = self.backup(values, rule.gamma) - self.rewards - values
        square = (law * values**2).sum()
        return float((law * values * change).sum() / square) if square else 0.0

    def scores(self, weights: np.ndarray, rule: Rule) -> dict[str, float]:
        """The greedy policy's discounted return, D(w), and ‖Q - q*‖∞²."""
        values = self.features @ weights
        return {
            "evaluation/return": float(self.policy_values(values.argmax(1), rule.gamma).mean()),
            "exact/drift": self.drift(weights, rule),
            "exact/error_squared": float(np.abs(values - self.optimal_values(rule.gamma)).max() ** 2),
        }


def baird() -> FiniteMdp:
    """Baird's example in Q form. Action 0, dashed, leads to any of six states; action 1, solid, to the seventh."""
    transitions = np.zeros((7, 2, 7))
    features = np.zeros((7, 2, 15))
    start = np.ones(15)
    transitions[:, 0, :6], transitions[:, 1, 6] = 1 / 6, 1
    features[:, 0, 8:] = np.eye(7)
    features[:6, 1, :6], features[:6, 1, 7], features[6, 1, 6:8] = 2 * np.eye(6), 1, (1, 2)
    start[6] = 10
    return FiniteMdp(transitions, np.zeros((7, 2)), features, start)


def trap() -> FiniteMdp:
    """One state, and two actions whose only features are 1 and 2. It diverges unless ε is small."""
    return FiniteMdp(np.ones((1, 2, 1)), np.zeros((1, 2)), np.array([[[1.0], [2.0]]]), np.array([10.0]))


def random_mdp(seed: int = 0, states: int = 5, actions: int = 3) -> FiniteMdp:
    rng = np.random.default_rng(seed)
    return FiniteMdp(rng.dirichlet(np.ones(states), (states, actions)), rng.random((states, actions)))


BUILT_IN = {"baird": baird, "trap": trap, "random_mdp": random_mdp}


class FiniteEnv(gym.Env):
    def __init__(self, mdp: FiniteMdp) -> None:
        self._mdp, self._state = mdp, 0
        self.observation_space, self.action_space = map(gym.spaces.Discrete, mdp.rewards.shape)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = int(self.np_random.integers(len(self._mdp.rewards)))
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        odds, reward = self._mdp.transitions[self._state, action], self._mdp.rewards[self._state, action]
        self._state = int(self.np_random.choice(len(odds), p=odds / odds.sum()))
        return self._state, float(reward), False, False, {}
