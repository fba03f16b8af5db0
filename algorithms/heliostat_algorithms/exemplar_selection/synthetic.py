"""The three pull rules on a linear bandit whose best arms are known."""

from typing import get_args

import numpy as np

from heliostat_algorithms.exemplar_selection.bandit import Bandit, Rule
from heliostat_algorithms.exemplar_selection.config import LISTABLE_ARMS, SelectionConfig
from heliostat_base.errors import UsageError


def compare_rules(config: SelectionConfig, seed: int) -> dict[Rule, dict[str, float]]:
    """A run is correct if every arm that it returns is within epsilon of the true m-th best."""
    if not config.top < config.arms <= LISTABLE_ARMS:
        raise UsageError(f"arms: the synthetic bandit needs more than top={config.top}, and at most {LISTABLE_ARMS:,}.")
    generator, settings = np.random.default_rng([seed, 1]), config.synthetic
    arms = generator.standard_normal((config.arms, settings.dimensions))
    arms /= np.linalg.norm(arms, axis=1, keepdims=True) if settings.unit_vectors else np.sqrt(settings.dimensions)
    means, results = arms[:, 0], {}
    for rule in get_args(Rule):
        bandit = Bandit(lambda numbers: arms[numbers], config.arms, config.top, config.bandit, seed, rule)
        found = bandit.run(lambda arm: generator.normal(means[arm], settings.noise))
        results[rule] = {
            "correct": float(means[found.top].min() >= np.sort(means)[-config.top] - config.bandit.epsilon),
            "pulls": found.pulls,
            "gap_indices": found.gap_indices,
            "capped": float(found.stopped != "confident"),
            "mean_reward": float(means[found.top].mean()),
        }
    return results
