"""Metropolis-Hastings over the same moves: the baseline that needs no training."""

from collections.abc import Iterator

import numpy as np

from heliostat_algorithms.gflownet.spaces import Space, checked_log_reward


def chains(space: Space, states: np.ndarray, steps: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The states after each step, which costs a chain one reward call at most.

    A move that no move undoes is never accepted, and neither is one to a state without a reward.
    """
    log_rewards = _log_rewards(space, states)
    for _ in range(steps):
        around = _neighbours(space, states)
        proposed = around[np.arange(len(states)), rng.integers(space.moves, size=len(states))]
        ways_there = (around == proposed[:, None]).all(2).sum(1)
        ways_back = (_neighbours(space, proposed) == states[:, None]).all(2).sum(1)
        offered = _log_rewards(space, proposed)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_odds = offered - log_rewards + np.log(ways_back / ways_there)
        accepted = (np.log(rng.random(len(states))) < log_odds) | np.isinf(log_rewards)
        states, log_rewards = np.where(accepted[:, None], proposed, states), np.where(accepted, offered, log_rewards)
        yield states


def _neighbours(space: Space, states: np.ndarray) -> np.ndarray:
    """[n, moves, width]. An illegal move stays where it is."""
    rows, actions = np.nonzero(space.forward_mask(states)[:, :-1])
    around = np.repeat(states[:, None], space.moves, 1)
    around[rows, actions] = space.move(states[rows], actions)
    return around


def _log_rewards(space: Space, states: np.ndarray) -> np.ndarray:
    may_stop, values = space.forward_mask(states)[:, -1], np.full(len(states), -np.inf)
    values[may_stop] = checked_log_reward(space, states[may_stop])
    return values
