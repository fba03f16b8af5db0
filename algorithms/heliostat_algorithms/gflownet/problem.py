"""A space under some settings: where walks begin, the reward's scale, and the rows that a loss reads."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from heliostat_algorithms.gflownet.config import GFlowNetSettings
from heliostat_algorithms.gflownet.network import FlowNetwork
from heliostat_algorithms.gflownet.spaces import Space, checked_log_reward
from heliostat_algorithms.gflownet.walks import CUT, Walks, distinct, draw_walks
from heliostat_base.errors import UsageError

_RETURN_TO_PARENTS = 1e-8  # from a single start state, under the fixed backward policy
_SCALE_SAMPLES = 1024


@dataclass(frozen=True)
class Problem:
    space: Space
    settings: GFlowNetSettings

    def __post_init__(self) -> None:
        # A fixed backward policy decides where walks begin too, and that would not be uniform.
        if self.settings.backward == "fixed" and self.space.start is None:
            raise UsageError("backward=fixed needs a space with a start state. A graph takes it as env_args.start.")

    @property
    def starts_anywhere(self) -> bool:
        return self.settings.backward == "learned" and self.space.log_size is not None

    @property
    def log_first_states(self) -> float:
        return (self.space.log_size or 0.0) if self.starts_anywhere else 0.0

    @cached_property
    def log_reward_scale(self) -> float:
        """What training takes off log R: the log of the mean reward at the ends of random walks."""
        if not self.settings.normalise_reward:
            return 0.0
        space, rng = self.space, np.random.default_rng(0)
        first = space.first_states(_SCALE_SAMPLES, space.log_size is not None, rng)
        ends = first[space.forward_mask(first)[:, -1]] if space.log_size is not None else first[:0]
        if not len(ends):
            ends = draw_walks(space, lambda rows: np.zeros((len(rows), space.moves + 1)), first, 1000, rng).samples
        return float(logsumexp(checked_log_reward(space, ends)) - math.log(len(ends))) if len(ends) else 0.0

    def new_network(self) -> FlowNetwork:
        return FlowNetwork(self.space.features, self.space.moves, self.space.backward_moves, self.settings.hidden)

    def walks(self, network: FlowNetwork, count: int, longest: int, rng: np.random.Generator) -> Walks:
        first = self.space.first_states(count, self.starts_anywhere, rng)
        return draw_walks(self.space, network.array_logits(), first, longest, rng)

    def backward_mask(self, states: np.ndarray) -> np.ndarray:
        """The space's backward mask, with a last column for the return to the source."""
        may_begin = np.ones(len(states), bool) if self.starts_anywhere else (states == self.space.start).all(1)
        return np.column_stack([self.space.backward_mask(states), may_begin])

    def fixed_backward(self, mask: np.ndarray) -> np.ndarray:
        """The fixed backward policy: uniform over parents, except that the start state all but always returns."""
        weights = mask.astype(float)
        weights[:, -1] *= np.maximum(mask[:, :-1].sum(1), 1) * (1 - _RETURN_TO_PARENTS) / _RETURN_TO_PARENTS
        return weights / weights.sum(1, keepdims=True)

    def rows(self, walks: Walks) -> dict[str, np.ndarray]:
        """A row for each visit, with the move that entered the state and the action that left it.

        Only `features` is shorter. It has each state once, and `places` says which is a visit's.
        """
        space, states, actions = self.space, walks.states, walks.actions
        everywhere = np.arange(len(states))
        moved = np.flatnonzero((actions != space.moves) & (actions != CUT))
        entries = np.full(len(states), space.backward_moves)
        entries[moved + 1] = space.entry(states[moved], actions[moved])
        log_rewards = np.zeros(len(states), np.float32)
        log_rewards[walks.ends] = walks.log_rewards - self.log_reward_scale
        forward = space.forward_mask(states)
        backward = self.backward_mask(states)
        has_entry = backward[everywhere, entries]
        if not has_entry[moved + 1].all():
            state = space.describe(states[moved + 1][~has_entry[moved + 1]])[0]
            raise UsageError(f"env: a move entered {state}, and backward_mask says that it cannot.")
        has_exit = forward.any(1)
        if not has_exit.all():
            raise UsageError(f"env: at {space.describe(states[~has_exit])[0]} a walk can neither move nor stop.")
        visited, places = distinct(states)
        rows = {
            "places": places,  # first, as RLlib counts a batch's rows by its first column
            "features": space.network_input(visited),
            "forward_mask": forward,
            "actions": actions,
            "entries": entries,
            "has_entry": has_entry,  # false where a logged walk begins at a state that the sampler never would
            "log_rewards": log_rewards,
        }
        if self.settings.backward == "learned":
            return rows | {"backward_mask": backward}
        chances = np.where(has_entry, self.fixed_backward(backward)[everywhere, entries], 1)
        return rows | {"log_backward": np.log(chances).astype(np.float32)}
