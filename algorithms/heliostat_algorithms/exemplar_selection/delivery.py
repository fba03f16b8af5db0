"""Choose what answers a label task: the selected prompt, a plain classifier, or a blend of the two."""

from dataclasses import dataclass

import numpy as np

from heliostat_algorithms.exemplar_selection.bandit import Array
from heliostat_algorithms.exemplar_selection.classifier import MOST_EXAMPLES, TextClassifier, one_hot, opinions_of
from heliostat_algorithms.exemplar_selection.config import SelectionConfig
from heliostat_algorithms.exemplar_selection.evaluation import Policy, scores_of, votes_on
from heliostat_algorithms.exemplar_selection.problem import Problem


@dataclass(frozen=True)
class Delivery:
    name: str  # of its row: selected, classifier or blend
    classifier: TextClassifier | None
    validation: dict[str, float]
    tests: dict[str, Array]  # of the classifier and the blend, by item


def choose(config: SelectionConfig, problem: Problem, policy: Policy, offsets: list[float]) -> Delivery:
    """Compare the candidates on examples of the pool, since the search has inflated the validation items' scores.

    The prompt is asked about those that it does not show, and the classifier's scores are leave-one-out.
    """
    task, split = problem.task, problem.split
    if config.deliver == "prompt" or not (task.labels and split.pool):
        return Delivery("selected", None, {}, {})
    examples = [*split.pool, *split.validation][:MOST_EXAMPLES]
    plain, held_out = TextClassifier.fitted(examples, task.labels, problem.similarity)
    pool = split.pool[:MOST_EXAMPLES]
    unseen = [row for row, shown in enumerate(policy(pool)) if pool[row].input not in {each.input for each in shown}]
    rows = unseen[: config.choosing]
    items = [pool[row] for row in rows]
    replies, test_replies = votes_on(problem, policy, items), votes_on(problem, policy, split.test)
    opinions, targets = opinions_of(task, replies), one_hot(items, task.labels)
    blend = plain if np.isnan(opinions).all() else plain.blended(held_out[rows], opinions, targets)

    validation, tests = {"selected": float(np.nan_to_num(scores_of(task, items, replies, offsets)).mean())}, {}
    candidates, scorer = {"classifier": plain, "blend": blend}, task.scorer()
    on_test = plain.scores(split.test, problem.similarity), opinions_of(task, test_replies)
    for name, each in candidates.items():
        own, tests[name] = (
            np.array([float(scorer(task.labels[place], item.target)) for place, item in zip(places, part, strict=True)])
            for places, part in ((each.choices(held_out[rows], opinions), items), (each.choices(*on_test), split.test))
        )
        validation[name] = float(own.mean())
    name = max(validation, key=validation.__getitem__) if config.deliver == "best" else config.deliver
    return Delivery(name, candidates.get(name), validation, tests)
