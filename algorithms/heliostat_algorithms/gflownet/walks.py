"""Trajectories: drawn all at once as one array that shrinks as they stop, or taken from a log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from heliostat_algorithms.gflownet.spaces import Space, checked_log_reward, state_keys
from heliostat_base.errors import UsageError

Logits = Callable[[np.ndarray], np.ndarray]  # `Space.network_input` -> [n, moves + 1], unmasked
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


class _RememberedScores:
    """The masked logits at states. Walks come back to states, and the network is asked only about new ones."""

    def __init__(self, space: Space, logits: Logits) -> None:
        self._space, self._logits = space, logits
        self._places: dict[bytes, int] = {}
        self._scores = np.empty((0, space.moves + 1))

    def __call__(self, states: np.ndarray) -> np.ndarray:
        seen, known = self._places, len(self._places)
        places = np.array([seen.setdefault(key, len(seen)) for key in state_keys(states).tolist()], int)
        if len(seen) > len(self._scores):
            self._scores = np.resize(self._scores, (2 * len(seen), self._scores.shape[1]))
        if len(seen) > known:
            is_new = places >= known
            new, space = states[is_new], self._space
            logits = self._logits(space.network_input(new))
            self._scores[places[is_new]] = np.where(space.forward_mask(new), logits, -np.inf)
        return self._scores.take(places, 0)


def distinct(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each state once, and each row's place among those. Arrow hashes, where `np.unique` would sort."""
    keys = state_keys(states)
    encoded = pa.Array.from_buffers(pa.binary(keys.itemsize), len(keys), [None, pa.py_buffer(keys)]).dictionary_encode()
    places, a_row = encoded.indices.to_numpy().astype(int), np.empty(len(encoded.dictionary), int)
    a_row[places] = np.arange(len(states))
    return states[a_row], places


def draw_walks(space: Space, logits: Logits, states: np.ndarray, longest: int, rng: np.random.Generator) -> Walks:
    """Draw a walk from each of `states`. Reaching `longest` states is a cut, never a stop."""
    count, steps = len(states), []
    walkers, scores_at = np.arange(count), _RememberedScores(space, logits)
    for step in range(longest):
        scores = scores_at(states)
        actions = (scores + rng.gumbel(size=scores.shape)).argmax(1)
        goes_on = actions != space.moves
        steps.append((walkers, states, actions if step < longest - 1 else np.where(goes_on, CUT, actions)))
        if np.count_nonzero(goes_on) < len(walkers):
            walkers, states, actions = walkers[goes_on], states[goes_on], actions[goes_on]
        if not walkers.size:
            break
        states = space.move(states, actions)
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
