"""Discrete objects with moves between them: the class that a user extends, and the paper's two."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.records import unprinted
from heliostat_algorithms.common.settings import resolve
from heliostat_base.errors import UsageError

MOST_LISTED = 500_000


class Space(gym.Env):
    """A state is a row of integers, and each method takes many as an array [n, width].

    Give `start`, or `log_size` with `uniform`, or both. `listed` switches on exact evaluation. The space is also a
    Gymnasium env: its last action stops, and earns log R.
    """

    def __init__(
        self,
        *,
        moves: int,
        features: int,
        start: Any = None,
        log_size: float | None = None,
        backward_moves: int | None = None,
    ) -> None:
        if start is None and log_size is None:
            raise UsageError("env: a space needs a start state, or log_size with a uniform sampler.")
        self.moves, self.backward_moves, self.features = moves, backward_moves or moves, features
        self.start, self.log_size = None if start is None else np.atleast_1d(start), log_size
        self.action_space = gym.spaces.Discrete(moves + 1)
        self.observation_space = gym.spaces.Dict(
            state=gym.spaces.Box(-np.inf, np.inf, (features,)),
            forward_mask=gym.spaces.MultiBinary(moves + 1),
            backward_mask=gym.spaces.MultiBinary(self.backward_moves),
            is_first=gym.spaces.Discrete(2),
        )

    def move(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """New states, after a legal move from each."""
        raise NotImplementedError

    def log_reward(self, states: np.ndarray) -> np.ndarray:
        """The log reward of each state. It is asked only of states at which a walk may stop."""
        raise NotImplementedError

    def encode(self, states: np.ndarray) -> np.ndarray:
        """The states as the network's input, [n, features]."""
        raise NotImplementedError

    def network_input(self, states: np.ndarray) -> np.ndarray:
        return np.asarray(self.encode(states), np.float32)

    def forward_mask(self, states: np.ndarray) -> np.ndarray:
        """[n, moves + 1]: the legal moves, and then whether a walk may stop."""
        return np.ones((len(states), self.moves + 1), bool)

    def backward_mask(self, states: np.ndarray) -> np.ndarray:
        """[n, backward_moves]: the moves by which each state can have been entered."""
        return np.ones((len(states), self.backward_moves), bool)

    def entry(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """A move's column in the next state's backward mask. Two ways into a state need different ones."""
        return actions

    def uniform(self, count: int, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def listed(self) -> np.ndarray | None:
        """Every state, if they are few enough."""
        return None

    def statistic(self, states: np.ndarray) -> np.ndarray:
        """A whole number for each state, by whose law a space that cannot be listed is judged."""
        raise NotImplementedError

    def log_mass_by_statistic(self) -> np.ndarray | None:
        """The log of the total reward at each value of `statistic`, if that is known."""
        return None

    def describe(self, states: np.ndarray) -> list[Any]:
        return states.tolist()

    def from_descriptions(self, descriptions: list[Any]) -> np.ndarray:
        """The inverse of `describe`. A list may be printed, as it is in a CSV file."""
        try:
            rows = list(map(unprinted, descriptions))
            states = np.array(rows, int).reshape(len(rows), -1)
        except (ValueError, TypeError):
            raise UsageError("data: each obs must be a list of whole numbers, all of one length.") from None
        has_fraction = (np.array(rows, float).reshape(states.shape) != states).any(1)
        if has_fraction.any():
            raise UsageError(f"data: the obs {rows[has_fraction.argmax()]} must hold whole numbers.")
        return states

    def first_states(self, count: int, is_uniform: bool, rng: np.random.Generator) -> np.ndarray:
        return self.uniform(count, rng) if is_uniform or self.start is None else np.tile(self.start, (count, 1))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.first_states(1, self.log_size is not None, self.np_random)
        return self._observation(is_first=True), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.forward_mask(self._state)[0, action]:
            raise UsageError(f"The action {action} is masked at {self.describe(self._state)[0]}.")
        if action == self.moves:
            return self._observation(), float(self.log_reward(self._state)[0]), True, False, {}
        self._state = self.move(self._state, np.array([action]))
        return self._observation(), 0.0, False, False, {}

    def _observation(self, is_first: bool = False) -> dict[str, Any]:
        return {
            "state": self.encode(self._state)[0].astype(np.float32),
            "forward_mask": self.forward_mask(self._state)[0].astype(np.int8),
            "backward_mask": self.backward_mask(self._state)[0].astype(np.int8),
            "is_first": int(is_first),
        }


def state_keys(states: np.ndarray) -> np.ndarray:
    """Each state's bytes as one value, which can be sorted and, after `tolist`, hashed."""
    rows = np.ascontiguousarray(states)
    return rows.view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]


class OneHotSpace(Space):
    """A space in which each number of a state is encoded one-hot, among an equal share of the features."""

    def encode(self, states: np.ndarray) -> np.ndarray:
        encoded = np.zeros((len(states), self.features), np.float32)
        np.put_along_axis(encoded, self._columns(states), 1, 1)
        return encoded

    def network_input(self, states: np.ndarray) -> np.ndarray:
        """The columns of the ones, as integers: adding up those weights is quicker than a product with zeros."""
        return self._columns(states) if type(self).encode is OneHotSpace.encode else super().network_input(states)

    def from_descriptions(self, descriptions: list[Any]) -> np.ndarray:
        states = super().from_descriptions(descriptions)
        values = self.features // len(self.first_states(1, False, np.random.default_rng(0))[0])
        is_outside = ((states < 0) | (states >= values)).any(1)
        if is_outside.any():
            raise UsageError(
                f"data: the obs {states[is_outside][0].tolist()} must hold numbers from 0 to {values - 1}."
            )
        return states

    def _columns(self, states: np.ndarray) -> np.ndarray:
        return states + np.arange(0, self.features, self.features // states.shape[1])


def _users_reward(name: str | None) -> Callable[[np.ndarray], np.ndarray] | None:
    return resolve("env_args.log_reward", name) if name else None


class Hypergrid(OneHotSpace):
    """{0 … size − 1}^dimensions, with ±1 on one coordinate. `log_reward` names a function of states [n, dimensions]."""

    def __init__(self, size: int = 7, dimensions: int = 2, start: Any = None, log_reward: str | None = None) -> None:
        if not (2 <= size <= 1000 and 1 <= dimensions <= 100):
            raise UsageError("env_args: a hypergrid has a size of 2 to 1,000, and 1 to 100 dimensions.")
        start = np.full(dimensions, size // 2) if start is None else np.array(start)
        if start.shape != (dimensions,) or not np.isin(start, range(size)).all():
            raise UsageError(f"env_args.start must be {dimensions} whole numbers from 0 to {size - 1}.")
        log_size = dimensions * math.log(size)
        super().__init__(moves=2 * dimensions, features=size * dimensions, start=start, log_size=log_size)
        self.size, self.dimensions, self._users = size, dimensions, _users_reward(log_reward)
        self._shifts = np.vstack([np.eye(dimensions, dtype=int), -np.eye(dimensions, dtype=int)])

    def move(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return states + self._shifts[actions]

    def log_reward(self, states: np.ndarray) -> np.ndarray:
        if self._users:
            return self._users(states)
        # |s / (H − 1) − ½| = distance / span. In floating point, a coordinate on a band's edge may fall inside it.
        distance, span = np.abs(2 * states - (self.size - 1)), 2 * (self.size - 1)
        outer, band = 4 * distance > span, (10 * distance > 3 * span) & (10 * distance < 4 * span)
        return np.log(1e-3 + 0.5 * outer.all(1) + 2 * band.all(1))

    def forward_mask(self, states: np.ndarray) -> np.ndarray:
        return np.concatenate([states < self.size - 1, states > 0, states[:, :1] >= 0], 1)

    def backward_mask(self, states: np.ndarray) -> np.ndarray:
        return np.concatenate([states > 0, states < self.size - 1], 1)

    def uniform(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.size, size=(count, self.dimensions))

    def listed(self) -> np.ndarray | None:
        if self.size**self.dimensions > MOST_LISTED:
            return None
        return np.indices([self.size] * self.dimensions).reshape(self.dimensions, -1).T


class Permutations(OneHotSpace):
    """Orders of `items`, with adjacent swaps and a cyclic shift to the right. R = exp(fixed points / 2) by default."""

    def __init__(self, items: int = 8, log_reward: str | None = None) -> None:
        if not 2 <= items <= 100:
            raise UsageError("env_args.items must be from 2 to 100.")
        order = np.arange(items)
        super().__init__(moves=items, features=items**2, start=order[::-1], log_size=math.lgamma(items + 1))
        self.items = items
        self._users = _users_reward(log_reward)
        self._sources = np.tile(order, (items, 1))
        for place in range(items - 1):
            self._sources[place, [place, place + 1]] = place + 1, place
        self._sources[-1] = np.roll(order, 1)

    def move(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return states[np.arange(len(states))[:, None], self._sources[actions]]

    def log_reward(self, states: np.ndarray) -> np.ndarray:
        return self._users(states) if self._users else self.statistic(states) / 2

    def uniform(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.random((count, self.items)).argsort(1)

    def listed(self) -> np.ndarray | None:
        is_small = math.factorial(self.items) <= MOST_LISTED
        return np.array(list(itertools.permutations(range(self.items)))) if is_small else None

    def statistic(self, states: np.ndarray) -> np.ndarray:
        return (states == np.arange(self.items)).sum(1)

    def log_mass_by_statistic(self) -> np.ndarray | None:
        if self._users:
            return None
        derangements = [1, 0]
        for count in range(2, self.items + 1):
            derangements.append((count - 1) * (derangements[-1] + derangements[-2]))
        counts = [math.comb(self.items, fixed) * derangements[self.items - fixed] for fixed in range(self.items + 1)]
        return np.array([math.log(count) + fixed / 2 if count else -math.inf for fixed, count in enumerate(counts)])


_BUILT_IN = {
    "hypergrid": f"{__name__}:Hypergrid",
    "permutations": f"{__name__}:Permutations",
    "graph": "heliostat_algorithms.gflownet.graph:Graph",
}


def make_space(name: str, options: Mapping[str, Any]) -> Space:
    if name not in _BUILT_IN and ":" not in name:
        raise UsageError(f"env must be {', '.join(_BUILT_IN)} or module:attribute, not {name!r}.")
    with refusing(f"env={name} cannot be built with these env_args", TypeError):
        return as_space(resolve("env", _BUILT_IN.get(name, name))(**options))


def as_space(env: Any) -> Space:
    env = getattr(env, "unwrapped", env)
    if not isinstance(env, Space):
        raise UsageError(f"env must extend {__name__}.Space, which knows the moves backwards. It is {type(env)}.")
    return env


def checked_log_reward(space: Space, states: np.ndarray) -> np.ndarray:
    values = np.asarray(space.log_reward(states) if len(states) else [], float)
    if values.shape != (len(states),):
        raise UsageError(f"log_reward must give one number for each of {len(states)} states, not {values.shape}.")
    is_finite = np.isfinite(values)
    if not is_finite.all():
        state = space.describe(states[~is_finite])[0]
        raise UsageError(f"log_reward is {values[~is_finite][0]} at {state}. A reward must be positive and finite.")
    return values


def log_rewards_at(space: Space, states: np.ndarray) -> np.ndarray:
    """Each state's log reward, which is −∞ where a walk may not stop."""
    may_stop = space.forward_mask(states)[:, -1]
    values = np.full(len(states), -np.inf)
    values[may_stop] = checked_log_reward(space, states[may_stop])
    return values
