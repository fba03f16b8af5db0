"""Whose draws the user gets: the network's, those with its bias taken out, or a plain sampler's at the same cost."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import softmax

from heliostat_algorithms.gflownet.evaluation import Evaluation, chains, weighed_walks
from heliostat_algorithms.gflownet.sampler import Sampler
from heliostat_algorithms.gflownet.spaces import Space, log_rewards_at

Draw = Callable[[np.random.Generator], np.ndarray]
_STATES_AT_ONCE = 16_384
_WALKS_A_DRAW = 4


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


def reweighted(sampler: Sampler, count: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Draw `count` states from more of the network's walks, by their importance weights.

    Also return how many independent draws those walks are worth, 1 / Σ w² for weights that sum to 1.
    """
    walks, logs = weighed_walks(sampler.problem, sampler.network, _WALKS_A_DRAW * count, sampler.card.longest, rng)
    if not len(logs):
        raise sampler.no_walk_stopped()
    weights = softmax(logs)
    # Evenly spaced marks take a walk twice only if its weight is over 1 / count.
    marks = (rng.random() + rng.permutation(count)) / count
    return walks.samples[np.searchsorted(weights.cumsum()[:-1], marks, "right")], float(1 / (weights @ weights))


def deliver(
    sampler: Sampler, evaluation: Evaluation, count: int, updates: int, seed: int, *, metropolis: bool
) -> Delivery:
    """Choose on one set of draws, then draw again to deliver and to report.

    A listed space's own table is exact, so it needs no contest. With no known law there can be none, and the reweighted
    draws are taken if they are worth their number. With no `updates`, the network is the one candidate.
    """
    space, table, width = sampler.problem.space, evaluation.table, sampler.problem.settings.batch_size
    if not updates:
        return Delivery("network", sampler.draw(count, seed), {})
    if evaluation.target is None:
        states, worth = reweighted(sampler, count, np.random.default_rng([seed, 2]))
        figures = {"reweighted/effective_draws": worth}
        if worth < count:
            return Delivery("network", sampler.draw(count, seed), figures)
        return Delivery("reweighted", _rows(space, states), figures)
    rows = sampler.draw(count, seed)
    draws: dict[str, Draw] = {}
    if table:
        draws["listing"] = lambda rng: rng.choice(table.states, count, p=table.target)
    else:
        calls = updates * width + _WALKS_A_DRAW * count
        draws["reweighted"] = lambda rng: reweighted(sampler, count, rng)[0]
        if space.log_size is not None:
            draws["resampling"] = lambda rng: resampled(space, calls, count, rng)
        if metropolis:
            draws["metropolis"] = lambda rng: from_chains(space, width, calls // width, count, rng)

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
    figures["test/error"] = figures[f"test/{name}/error"]
    return Delivery(name, rows if name == "network" else _rows(space, fresh[name]), figures)


def _rows(space: Space, states: np.ndarray) -> list[dict[str, Any]]:
    columns = zip(space.describe(states), log_rewards_at(space, states).tolist(), strict=True)
    return [{"state": state, "log_reward": value, "length": None} for state, value in columns]
