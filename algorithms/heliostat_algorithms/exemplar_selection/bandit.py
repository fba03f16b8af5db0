"""Finding the m best arms of a linear bandit: CASE, two other rules, and their comparison on known arms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from heliostat_algorithms.exemplar_selection.config import LISTABLE_ARMS, BanditConfig, SelectionConfig
from heliostat_base.errors import UsageError

Array = NDArray[np.float64]
Features = Callable[[Sequence[int]], Array]
"""Gives the features [arm, feature] of the arms with these numbers."""
Rule = Literal["case", "lingape", "uniform"]


class LinearEstimate:
    """The ridge estimate theta = V^-1 b, with V = lambda I + sum of x x^T and b = sum of r x."""

    def __init__(self, dimensions: int, ridge: float) -> None:
        self.inverse = np.eye(dimensions) / ridge
        self._b = np.zeros(dimensions)
        self.count = 0

    @property
    def theta(self) -> Array:
        return self.inverse @ self._b

    def update(self, x: Array, reward: float) -> None:
        step = self.inverse @ x
        self.inverse -= np.outer(step, step) / (1 + x @ step)  # Sherman-Morrison
        self._b += reward * x
        self.count += 1

    def gap_indices(self, challengers: Array, leaders: Array, sigma: float, delta: float) -> Array:
        """B[s, u]: an upper bound on how much challenger s beats leader u."""
        gaps = challengers[:, None] - leaders
        norms = np.sqrt(np.maximum(((gaps @ self.inverse) * gaps).sum(axis=2), 0))
        return gaps @ self.theta + sigma * math.sqrt(2 * math.log((1 + math.log(self.count + 1)) / delta)) * norms

    def most_informative(self, gap: Array, arms: Array) -> int:
        """The row of `arms` whose pull leaves the least gap^T V^-1 gap."""
        steps = arms @ self.inverse
        return int(np.argmax((steps @ gap) ** 2 / (1 + (steps * arms).sum(axis=1))))


@dataclass(frozen=True)
class Identified:
    top: list[int]
    pulls: int
    gap_indices: int
    stopped: Literal["confident", "pulls", "calls"]


class Bandit:
    """Finds the top arms. `top` is the paper's U and `shortlist` its C, which for the other rules is all the rest."""

    def __init__(
        self, features: Features, arms: int, top: int, config: BanditConfig, seed: int, rule: Rule = "case"
    ) -> None:
        self._features, self._arms, self._config, self._rule = features, arms, config, rule
        self._generator = np.random.default_rng(seed)
        self.estimate = LinearEstimate(features([0]).shape[1], config.ridge)
        self.top: list[int] = []
        self.shortlist: list[int] = []
        self.top = self._draw(min(top, arms))
        self._challengers = min(config.challengers if rule == "case" else arms, arms - len(self.top))

    def run(self, pull: Callable[[int], float | None]) -> Identified:
        """Pull until the top arms are sure. `pull` gives a reward, NaN if the arm failed, or None past the budget."""
        config, pulls, indices, unchanged = self._config, 0, 0, 0
        while self._challengers:
            before = set(self.top)
            if self._rule == "case":
                self._renew()
            else:
                self.take_the_best()
            unchanged = unchanged + 1 if set(self.top) == before else 0
            leaders, challengers = self._features(self.top), self._features(self.shortlist)
            doubts = self.estimate.gap_indices(challengers, leaders, config.sigma, config.delta)
            indices += doubts.size
            challenger, leader = np.unravel_index(doubts.argmax(), doubts.shape)
            if doubts[challenger, leader] <= config.epsilon and (self._rule != "case" or unchanged >= config.patience):
                if not self.take_the_best():
                    break
                unchanged = 0
                continue
            if pulls == config.pulls:
                return Identified(self.top, pulls, indices, "pulls")
            rows = np.concatenate([leaders, challengers])
            if self._rule == "uniform":
                row = int(self._generator.integers(len(rows)))
            else:
                row = self.estimate.most_informative(challengers[challenger] - leaders[leader], rows)
            if (reward := pull([*self.top, *self.shortlist][row])) is None:
                return Identified(self.top, pulls, indices, "calls")
            pulls += 1
            if not math.isnan(reward):
                self.estimate.update(rows[row], reward)
        return Identified(self.top, pulls, indices, "confident")

    def take_the_best(self) -> bool:
        """Fill U and C from all arms, where they can be listed, and say whether U changed.

        The stopping rule certifies only the shortlist, and would miss a good arm that was never drawn.
        """
        if self._arms > LISTABLE_ARMS:
            return False
        means = self._features(range(self._arms)) @ self.estimate.theta
        means[self.top] += 1e-12  # a tie changes nothing
        ranked = np.argsort(-means, kind="stable").tolist()
        before = set(self.top)
        self.top = ranked[: len(before)]
        self.shortlist = ranked[len(before) :][: self._challengers]
        return set(self.top) != before

    def _renew(self) -> None:
        """Steps 1 and 2: one exchange between U and C, then new challengers."""
        theta = self.estimate.theta
        if self.shortlist:
            leaders = self._features(self.top) @ theta
            challengers = self._features(self.shortlist) @ theta
            worst, best = int(leaders.argmin()), int(challengers.argmax())
            if challengers[best] > leaders[worst] + 1e-12:
                self.top[worst], self.shortlist[best] = self.shortlist[best], self.top[worst]
        merged = list(dict.fromkeys([*self.shortlist, *self._draw(self._challengers)]))
        ranked = np.argsort(-self._features(merged) @ theta, kind="stable")
        self.shortlist = [merged[place] for place in ranked[: self._challengers]]

    def _draw(self, count: int) -> list[int]:
        """Distinct arms from outside U."""
        drawn = self._generator.choice(self._arms, count + len(self.top), replace=False).tolist()
        return [arm for arm in drawn if arm not in self.top][:count]


def leave_one_out(features: Array, rewards: Array, ridge: float) -> tuple[Array, float]:
    """Each reward as predicted from the others by ridge regression with a free intercept, and the R^2 of that."""
    if len(rewards) < 4 or np.ptp(rewards) == 0:
        return np.full(len(rewards), math.nan), 0.0
    centred = features - features.mean(axis=0)
    solved = np.linalg.solve(centred.T @ centred + ridge * np.eye(features.shape[1]), centred.T)
    deviations = rewards - rewards.mean()
    leverage = (centred * solved.T).sum(axis=1) + 1 / len(rewards)
    errors = (deviations - centred @ (solved @ deviations)) / (1 - leverage)
    return rewards - errors, float(1 - errors @ errors / (deviations @ deviations))


def compare_rules(config: SelectionConfig, seed: int) -> dict[Rule, dict[str, float]]:
    """Run each pull rule. It is correct if every arm that it returns is within epsilon of the true m-th best."""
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
