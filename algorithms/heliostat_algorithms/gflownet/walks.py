"""Trajectories: drawn all at once as one array that shrinks as they stop, or taken from a log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from heliostat_algorithms.gflownet.spaces import Space, checked_log_reward
from heliostat_base.errors import UsageError

Logits = Callable[[np.ndarray], np.ndarray]  # encoded states -> [n, moves + 1], unmasked
CUT = -1  # the action at the last state of a walk that reached the cap


@dataclass(frozen=True)
class Walks:
    """Walks, stored one after another. A walk's length is its number of states."""

    states: np.ndarray
    actions: np.ndarray
    lengths: np.ndarray
    log_rewards: np.ndarray  # one for each walk; 0 where it was cut

    @classmethod
    def join(cls, parts: Sequence["Walks"]) -> "Walks":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def ends(self) -> np.ndarray:
        return self.lengths.cumsum() - 1

    @property
    def stopped(self) -> np.ndarray:
        return self.actions[self.ends] != CUT

    @property
    def samples(self) -> np.ndarray:
        return self.states[self.ends[self.stopped]]

    def take(self, chosen: np.ndarray) -> "Walks":
        lengths = self.lengths[chosen]
        rows = np.arange(lengths.sum()) + np.repeat(self.ends[chosen] + 1 - lengths.cumsum(), lengths)
        return Walks(self.states[rows], self.actions[rows], lengths, self.log_rewards[chosen])

    def env_steps(self) -> int:
        return len(self.actions)

    agent_steps = env_steps


def draw_walks(space: Space, logits: Logits, states: np.ndarray, longest: int, rng: np.random.Generator) -> Walks:
    """Draw a walk from each of `states`. Reaching `longest` states is a cut, never a stop."""
    count, steps = len(states), []
    walkers = np.arange(count)
    for step in range(longest):
        scores = logits(space.encode(states))
        scores = np.where(space.forward_mask(states), scores + rng.gumbel(size=scores.shape), -np.inf)
        actions = scores.argmax(1)
        goes_on = actions != space.moves
        steps.append((walkers, states, actions if step < longest - 1 else np.where(goes_on, CUT, actions)))
        walkers = walkers[goes_on]
        if not walkers.size:
            break
        states = space.move(states[goes_on], actions[goes_on])
    owners, states, actions = map(np.concatenate, zip(*steps, strict=True))
    order = owners.argsort(kind="stable")
    return _rewarded(space, states[order], actions[order], np.bincount(owners, minlength=count))


def logged_walks(space: Space, episodes: np.ndarray, times: np.ndarray, states: np.ndarray) -> Walks:
    """Rebuild walks and their moves from a row for each visited state. A walk stops at its last state if it may."""
    order = np.lexsort((times, episodes))
    episodes, times, states = episodes[order], times[order], states[order]
    width = space.first_states(1, False, np.random.default_rng(0)).shape[1]
    if states.shape[1] != width:
        raise UsageError(f"data: obs has {states.shape[1]} numbers, and this env's states have {width}.")
    goes_on = np.append(episodes[1:] == episodes[:-1], False)
    allowed = space.forward_mask(states)
    actions = np.where(~goes_on & allowed[:, -1], space.moves, CUT)
    for move in range(space.moves):
        rows = np.flatnonzero(goes_on & allowed[:, move])
        if rows.size:
            actions[rows[(space.move(states[rows], np.full(len(rows), move)) == states[rows + 1]).all(1)]] = move
    jumps = np.flatnonzero(goes_on & (actions == CUT))
    if jumps.size:
        raise UsageError(f"data: in episode {episodes[jumps[0]]}, no move leads from t={times[jumps[0]]} to the next.")
    return _rewarded(space, states, actions, np.diff(np.flatnonzero(~goes_on), prepend=-1))


def _rewarded(space: Space, states: np.ndarray, actions: np.ndarray, lengths: np.ndarray) -> Walks:
    walks = Walks(states, actions, lengths, np.zeros(len(lengths)))
    walks.log_rewards[walks.stopped] = checked_log_reward(space, walks.samples)
    return walks
