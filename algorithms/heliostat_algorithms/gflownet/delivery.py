"""Whose draws the user gets: the network's, or those of a plain sampler with as many reward calls."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import softmax

from heliostat_algorithms.gflownet.evaluation import Evaluation, chains, log_rewards_at
from heliostat_algorithms.gflownet.sampler import Sampler
from heliostat_algorithms.gflownet.spaces import Space

Draw = Callable[[np.random.Generator], np.ndarray]
_STATES_AT_ONCE = 16_384


@dataclass(frozen=True)
class Delivery:
    name: str
    rows: list[dict[str, Any]]  # as `Sampler.draw` gives them. Only the network's have a length
    figures: dict[str, float]


def resampled(space: Space, calls: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` states from `calls` uniform ones, in proportion to their rewards, a part at a time."""
    kept, log_total = space.uniform(count, rng), -np.inf
    for left in range(calls, 0, -_STATES_AT_ONCE):
        states = space.uniform(min(left, _STATES_AT_ONCE), rng)
        log_rewards = log_rewards_at(space, states)
        log_mass = np.logaddexp.reduce(log_rewards)
        if np.isfinite(log_mass):
            log_total = np.logaddexp(log_total, log_mass)
            is_replaced = rng.random(count) < np.exp(log_mass - log_total)
            kept[is_replaced] = rng.choice(states, is_replaced.sum(), p=softmax(log_rewards))
    return kept


def from_chains(space: Space, width: int, steps: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` states, evenly spaced over the second half of `width` Metropolis-Hastings chains."""
    first = space.first_states(width, space.log_size is not None, rng)
    stride = max(1, (steps - steps // 2) * width // count)
    visited = np.concatenate(list(islice(chains(space, first, steps, rng), steps // 2, None, stride)))
    return rng.choice(visited, count, replace=len(visited) < count)


def deliver(
    sampler: Sampler, evaluation: Evaluation, count: int, updates: int, seed: int, *, metropolis: bool
) -> Delivery:
    """Choose on one set of draws, then draw again to deliver and to report. With no known law, nothing can choose.

    A listed space's own table is exact, so it needs no contest. With no `updates`, the network is the one candidate.
    """
    space, table, width = sampler.problem.space, evaluation.table, sampler.problem.settings.batch_size
    rows = sampler.draw(count, seed)
    if evaluation.target is None or not updates:
        return Delivery("network", rows, {})
    draws: dict[str, Draw] = {}
    if table:
        draws["listing"] = lambda rng: rng.choice(table.states, count, p=table.target)
    elif space.log_size is not None:
        draws["resampling"] = lambda rng: resampled(space, updates * width, count, rng)
    if metropolis and not table:
        draws["metropolis"] = lambda rng: from_chains(space, width, updates, count, rng)

    def states_of(drawn: list[dict[str, Any]]) -> np.ndarray:
        return space.from_descriptions([each["state"] for each in drawn])

    validation = {}
    if not table:
        validation["network"] = evaluation.error_of(states_of(sampler.draw(count, seed + 2**32)))
        validation |= {
            name: evaluation.error_of(draw(np.random.default_rng([seed, 1]))) for name, draw in draws.items()
        }
    name = min(validation, key=validation.__getitem__, default="listing")
    fresh = {"network": states_of(rows)} | {
        each: draw(np.random.default_rng([seed, 2])) for each, draw in draws.items()
    }
    figures = {f"validation/{each}/error": error for each, error in validation.items()}
    figures |= {f"test/{each}/error": evaluation.error_of(states) for each, states in fresh.items()}
    if name != "network":
        columns = zip(space.describe(fresh[name]), log_rewards_at(space, fresh[name]).tolist(), strict=True)
        rows = [{"state": state, "log_reward": value, "length": None} for state, value in columns]
    return Delivery(name, rows, figures | {"test/error": figures[f"test/{name}/error"]})
