"""What a search works on: sets, items, and something that answers. It is live, recorded or simulated."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from heliostat_algorithms.common.llm.calls import Model, Reply
from heliostat_algorithms.common.llm.client import Client
from heliostat_algorithms.common.records import Record
from heliostat_algorithms.exemplar_selection.arms import Arms, DrawnArms, cluster_groups, label_groups
from heliostat_algorithms.exemplar_selection.bandit import Array
from heliostat_algorithms.exemplar_selection.config import SelectionConfig
from heliostat_algorithms.exemplar_selection.embeddings import Embeddings, Similarity
from heliostat_algorithms.exemplar_selection.examples import Example, Exemplars, Split
from heliostat_algorithms.exemplar_selection.task import Task
from heliostat_base.errors import UsageError

Query = tuple[Exemplars, Example]
Answerer = Callable[[Sequence[Query], bool], list[list[Reply]]]
"""The replies to each query: one, or with the second argument as many as the task votes over."""


@dataclass(frozen=True)
class Problem:
    name: str  # of what answers
    split: Split
    task: Task
    arms: Arms
    similarity: Similarity
    answer: Answerer


def drawn_arms(split: Split, embedder: str, config: SelectionConfig, seed: int, device: str) -> tuple[Arms, Similarity]:
    """Sets with one exemplar from each cluster or label group of the pool, and the similarity between examples."""
    pool = [each.input for each in split.pool]
    embeddings = Embeddings(embedder, pool, [each.input for each in (*split.validation, *split.test)], device)
    if config.groups == "labels":
        groups = label_groups(split.pool, config.shots)
    else:
        groups = cluster_groups(embeddings.of(split.pool), config.shots, seed)
    return DrawnArms(split.pool, groups, config.arms, seed), embeddings


def asking(client: Client, model: Model, task: Task) -> Answerer:
    def answer(queries: Sequence[Query], voting: bool) -> list[list[Reply]]:
        requests = [task.requests(exemplars, item.input, voting=voting) for exemplars, item in queries]
        replies = iter(client.ask([(model, request) for each in requests for request in each]))
        return [[next(replies) for _ in each] for each in requests]

    return answer


def simulated(task: Task) -> Answerer:
    """A simulated model: it favours the labels of the exemplars that share words with the query."""

    def reply(exemplars: Exemplars, item: Example) -> Reply:
        generator = random.Random(item.input)
        words = set(item.input.split())
        logits = {label: generator.gauss(0, 1) + (label == item.target) for label in task.labels}
        for exemplar in exemplars:
            logits[exemplar.target] += 0.5 * len(words & set(exemplar.input.split()))
        return Reply(logprobs=list(logits.values()))

    return lambda queries, voting: [[reply(*query)] for query in queries]


def recorded_problem(record: Record, examples: Sequence[Example], config: SelectionConfig, seed: int) -> Problem:
    """Replays a table of each set's predictions. Its questions are split at random, and its sets shuffled."""
    if unavailable := {*config.baselines, config.per_query} & {"zero_shot", "nearest", "mmr"}:
        raise UsageError(
            f"A recorded table cannot answer for {min(unavailable)}. Take it out of baselines or per_query."
        )
    if config.deliver in ("classifier", "blend"):
        raise UsageError(f"A recorded table has no pool to learn from, so deliver={config.deliver} cannot apply.")
    if config.scoring.calibrate or config.reward == "logprob" or config.labels:
        raise UsageError(
            "A recorded table holds only predictions, so labels, calibrate and reward=logprob cannot apply."
        )
    by_id, arms = {example.id: example for example in examples}, []
    predictions: dict[Query, str] = {}
    cosines: dict[tuple[str, str], float] = {}
    try:
        labels, name = record["labels"], f"{record['model']}, recorded"
        questions = zip(record["question_ids"], record["targets"], strict=True)
        items = [Example(question, labels[target], id=question) for question, target in questions]
        for arm in record["arms"]:
            arms.append(tuple(replace(by_id[each], group=place) for place, each in enumerate(arm["exemplar_ids"])))
            predictions |= {(arms[-1], item): labels[p] for item, p in zip(items, arm["predictions"], strict=True)}
            for exemplar, row in zip(arm["exemplar_ids"], arm["similarity"], strict=True):
                cosines |= {(exemplar, item.id): cosine for item, cosine in zip(items, row, strict=True)}
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"The recorded table is incomplete, or data lacks one of its exemplars: {error}.") from None
    if not arms or len(items) < config.validation + 2:
        raise UsageError(f"validation={config.validation} leaves no test items of the {len(items)} recorded ones.")

    def similarity(rows: Sequence[Example], columns: Sequence[Example]) -> Array:
        return np.array([[cosines[row.id, column.id] for column in columns] for row in rows])

    generator = random.Random(seed)
    generator.shuffle(items)
    generator.shuffle(arms)
    return Problem(
        name,
        Split([], items[: config.validation], items[config.validation :][: config.test]),
        Task(labels=labels, scoring=config.scoring.model_copy(update={"scorer": "label"})),
        arms[: config.arms],
        similarity,
        lambda queries, voting: [[Reply(predictions[query])] for query in queries],
    )
