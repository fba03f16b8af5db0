"""Flows, laws and lengths by linear solves, for a space whose states can be listed."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import lgmres, spsolve
from scipy.special import logsumexp

from heliostat_algorithms.gflownet.spaces import Space, log_rewards_at, state_keys
from heliostat_base.errors import UsageError

_MOST_DIRECT = 3000  # beyond it a factorisation fills in, on permutations above all


class Table:
    """A space's listed states. Edge e is the move `actions[e]` from `sources[e]` to `targets[e]` by `entries[e]`."""

    def __init__(self, space: Space, states: np.ndarray) -> None:
        self.states, keys = states, state_keys(states.astype(np.int64))
        self._order = keys.argsort()
        self._sorted_keys, self._space = keys[self._order], space
        self.allowed = space.forward_mask(states)
        self.sources, self.actions = np.nonzero(self.allowed[:, :-1])
        self.targets = self.index(space.move(states[self.sources], self.actions))
        self.entries = space.entry(states[self.sources], self.actions)
        ways_in = np.zeros((len(states), space.backward_moves), int)
        np.add.at(ways_in, (self.targets, self.entries), 1)
        wrong = (ways_in != space.backward_mask(states)).any(1)
        if wrong.any():
            state = space.describe(states[wrong])[0]
            raise UsageError(f"env: backward_mask at {state} must mark one column for each move into it, and no other.")
        self.log_rewards = log_rewards_at(space, states)
        self.log_z = float(logsumexp(self.log_rewards))
        self.target = np.exp(self.log_rewards - self.log_z)

    def index(self, states: np.ndarray) -> np.ndarray:
        keys = state_keys(states.astype(np.int64))
        places = np.searchsorted(self._sorted_keys, keys).clip(max=len(self.states) - 1)
        missing = self._sorted_keys[places] != keys
        if missing.any():
            raise UsageError(f"env: {self._space.describe(states[missing])[0]} is not among the listed states.")
        return self._order[places]

    def first_law(self, is_uniform: bool) -> np.ndarray:
        weights = np.ones(len(self.states)) if is_uniform else (self.states == self._space.start).all(1)
        return weights / weights.sum()

    def law_and_length(self, policy: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, float]:
        """A policy's law and mean length, from the visits ν = (I − Qᵀ)⁻¹ p₀. NaN if walks all but never end."""
        visits = self._solve(policy[self.sources, self.actions], self.targets, self.sources, first)
        return visits * policy[:, -1], float(visits.sum())

    def shortest_length(self, first: np.ndarray) -> float:
        """The least mean length of an exact sampler: one more than the least edge flow that turns p₀ into R / Z."""
        edges = np.arange(len(self.sources))
        ones = np.ones(len(self.sources))
        size = len(self.states)  # the demands are scaled by it, to lie far above the solver's absolute tolerance
        inflow = sparse.coo_array((ones, (self.targets, edges)), (size, len(edges)))
        outflow = sparse.coo_array((ones, (self.sources, edges)), (size, len(edges)))
        result = linprog(ones, A_eq=(inflow - outflow).tocsr()[1:], b_eq=size * (self.target - first)[1:])
        return 1 + result.fun / size if result.success else np.nan

    def _solve(self, weights: np.ndarray, rows: np.ndarray, columns: np.ndarray, right: np.ndarray) -> np.ndarray:
        size = len(self.states)
        matrix = (sparse.eye_array(size) - sparse.coo_array((weights, (rows, columns)), (size, size))).tocsc()
        if size <= _MOST_DIRECT:
            return spsolve(matrix, right)
        solution, unfinished = lgmres(matrix, right, rtol=1e-10, maxiter=300)
        return np.full(size, np.nan) if unfinished else solution
