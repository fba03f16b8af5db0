"""Scoring sets on items, and counting the calls that a search has made."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import log_softmax

from heliostat_algorithms.common.llm.calls import Reply
from heliostat_algorithms.exemplar_selection.arms import tokens_in
from heliostat_algorithms.exemplar_selection.bandit import Array
from heliostat_algorithms.exemplar_selection.config import SelectionConfig
from heliostat_algorithms.exemplar_selection.examples import Example, Exemplars
from heliostat_algorithms.exemplar_selection.problem import Problem
from heliostat_algorithms.exemplar_selection.task import Task

Policy = Callable[[Sequence[Example]], list[Exemplars]]
"""The exemplars to show with each item."""


def always(exemplars: Exemplars) -> Policy:
    return lambda items: [exemplars] * len(items)


def offsets_of(task: Task, replies: Sequence[Sequence[Reply]]) -> list[float]:
    """Each label's mean log-probability, if the task is calibrated. No target is read."""
    rows = [reply.logprobs for (reply, *_) in replies if not reply.failure]
    return np.mean(rows, axis=0).tolist() if task.scoring.calibrate and rows else []


def scores_of(task: Task, items: Sequence[Example], replies: Sequence[Sequence[Reply]], offsets: list[float]) -> Array:
    """Each item's score, or NaN where its call failed."""
    scorer = task.scorer()
    predictions = [task.prediction(each, offsets) for each in replies]
    pairs = zip(predictions, items, strict=True)
    return np.array([math.nan if answer is None else float(scorer(answer, item.target)) for answer, item in pairs])


def mean_of(scores: Array, max_failures: float) -> float:
    """The mean score of the calls that did not fail, or NaN if too many did."""
    return float(np.nanmean(scores)) if np.isnan(scores).mean() <= max_failures else math.nan


def votes_on(problem: Problem, policy: Policy, items: Sequence[Example]) -> list[list[Reply]]:
    return problem.answer(list(zip(policy(items), items, strict=True)), True)


def tested(problem: Problem, policy: Policy) -> tuple[Array, list[float]]:
    """The score of each test item, and the offsets used, which come from the validation items."""

    task, split = problem.task, problem.split
    offsets = offsets_of(task, votes_on(problem, policy, split.validation)) if task.scoring.calibrate else []
    return scores_of(task, split.test, votes_on(problem, policy, split.test), offsets), offsets


class Ledger:
    """One search's view of the sets. Each has been scored on a prefix of the validation items, and pays for it once."""

    def __init__(
        self, problem: Problem, config: SelectionConfig, budget: int, on_calls: Callable[["Ledger"], None] | None = None
    ) -> None:
        self.problem, self.config, self.budget, self.calls = problem, config, budget, 0
        self.items = len(problem.split.validation)
        self._replies: dict[int, list[list[Reply]]] = {}
        self._on_calls = on_calls

    @property
    def left(self) -> int:
        return self.budget - self.calls

    @property
    def tried(self) -> list[int]:
        return list(self._replies)

    def cost(self, arms: Sequence[int], items: int) -> int:
        return sum(max(0, items - len(self._replies.get(arm, ()))) for arm in set(arms))

    def rewards(self, arms: Sequence[int], items: int) -> Array:
        """Each set's reward on the first `items` validation items, or NaN if its calls failed too often."""
        wanted = self.problem.split.validation[:items]
        missing = [(arm, item) for arm in arms for item in wanted[len(self._replies.get(arm, ())) :]]
        if missing:
            replies = self.problem.answer([(self.problem.arms[arm], item) for arm, item in missing], False)
            for (arm, _), reply in zip(missing, replies, strict=True):
                self._replies.setdefault(arm, []).append(reply)
            self.calls += len(missing)
            if self._on_calls:
                self._on_calls(self)
        return np.array([self._reward(arm, items) for arm in arms])

    def ranked(self, arms: Sequence[int], items: int) -> list[int]:
        """These sets by their reward, best first and without those that failed."""
        rewards = self.rewards(arms, items)
        return [arms[place] for place in np.argsort(-rewards, kind="stable") if not np.isnan(rewards[place])]

    def best(self) -> list[int]:
        """The sets that were scored on all items, best first."""
        return self.ranked([arm for arm in self._replies if not self.cost([arm], self.items)], self.items)

    def score(self, arm: int, items: int) -> float:
        task, replies = self.problem.task, self._replies[arm][:items]
        scores = scores_of(task, self.problem.split.validation[:items], replies, offsets_of(task, replies))
        return mean_of(scores, self.config.max_failures)

    def _reward(self, arm: int, items: int) -> float:
        config = self.config
        penalty = config.length_penalty * tokens_in(self.problem.arms[arm]) / 1000
        return (self._logprob(arm, items) if config.reward == "logprob" else self.score(arm, items)) - penalty

    def _logprob(self, arm: int, items: int) -> float:
        task, replies = self.problem.task, self._replies[arm][:items]
        offsets = np.array(offsets_of(task, replies) or 0.0)
        logprobs = np.full(len(replies), math.nan)
        for row, ((reply,), item) in enumerate(zip(replies, self.problem.split.validation, strict=False)):
            if not reply.failure:
                logprobs[row] = log_softmax(np.array(reply.logprobs) - offsets)[task.labels.index(item.target)]
        return mean_of(logprobs, self.config.max_failures)
