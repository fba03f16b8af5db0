"""Ways to spend a budget of calls. Each leaves its best sets in the ledger, scored on all validation items."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heliostat_algorithms.exemplar_selection.bandit import Array, Bandit, Features, Identified, leave_one_out
from heliostat_algorithms.exemplar_selection.config import Strategy
from heliostat_algorithms.exemplar_selection.evaluation import Ledger


@dataclass(frozen=True)
class Surrogate:
    """How well the features predict the rewards of sets that the fit has not seen."""

    rewards: Array
    predictions: Array
    r_squared: float
    items: int


@dataclass(frozen=True)
class Searched:
    surrogate: Surrogate
    bandit: Identified | None = None


def search(strategy: Strategy, ledger: Ledger, features: Features, seed: int) -> Searched:
    arms, config = len(ledger.problem.arms), ledger.config
    if strategy in ("random_search", "exhaustive"):
        ledger.rewards(range(min(arms, ledger.left // ledger.items)), ledger.items)
        return Searched(_surrogate(ledger, features, ledger.items))
    bandit = Bandit(features, arms, config.top, config.bandit, seed)
    if strategy == "case":
        identified = _case(bandit, ledger, ledger.items, ledger.left)
        return Searched(_surrogate(ledger, features, ledger.items), identified)

    # Halving's first rung is also the test of the features, so that falling back wastes no call.
    items = math.ceil(ledger.items / 4)
    probed = range(min(arms, max(1, ledger.left // 2 // items)))
    rewards = ledger.rewards(probed, items)
    searched = Searched(_surrogate(ledger, features, items))
    if strategy == "auto" and searched.surrogate.r_squared > 0:
        answered = ~np.isnan(rewards)
        for x, reward in zip(features(probed)[answered], rewards[answered], strict=True):
            bandit.estimate.update(x, reward)
        bandit.take_the_best()
        # A set is more than its features, so the best that were seen keep a share of the calls.
        calls = min(ledger.left, max(ledger.left // 2, config.top * ledger.items))
        searched = Searched(searched.surrogate, _case(bandit, ledger, items, calls))
    _halve(ledger, ledger.ranked(ledger.tried, items))
    return searched


def _case(bandit: Bandit, ledger: Ledger, items: int, calls: int) -> Identified:
    """Run CASE within `calls`, which also pay for scoring the top sets on all items. A pull uses `items`."""
    limit = ledger.calls + calls - len(bandit.top) * ledger.items

    def pull(arm: int) -> float | None:
        cost = ledger.cost([arm], items)
        return float(ledger.rewards([arm], items)[0]) if not cost or ledger.calls + cost <= limit else None

    identified = bandit.run(pull)
    bandit.take_the_best()
    ledger.rewards(bandit.top, ledger.items)
    return identified


def _halve(ledger: Ledger, ranked: Sequence[int]) -> None:
    """Half of the calls take the best sets to half of the items, and the rest take the best of those to all."""
    for items, share in (math.ceil(ledger.items / 2), 0.5), (ledger.items, 1.0):
        calls, kept = share * ledger.left, []
        for arm in ranked:
            calls -= ledger.cost([arm], items)
            if calls < 0:
                break
            kept.append(arm)
        ranked = ledger.ranked(kept, items) or ranked


def _surrogate(ledger: Ledger, features: Features, items: int) -> Surrogate:
    rewards = ledger.rewards(ledger.tried, items)
    answered = ~np.isnan(rewards)
    rows = features(ledger.tried)[answered]
    predictions, r_squared = leave_one_out(rows, rewards[answered], ledger.config.bandit.ridge)
    return Surrogate(rewards[answered], predictions, r_squared, items)
