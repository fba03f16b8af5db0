"""A plain classifier of the labelled examples, alone or blended with the prompted model's opinion."""

from collections.abc import Sequence
from itertools import product
from typing import Self

import numpy as np
from scipy.optimize import nnls
from scipy.special import log_softmax

from heliostat_algorithms.common.llm.calls import Reply
from heliostat_algorithms.common.settings import Settings
from heliostat_algorithms.exemplar_selection.bandit import Array
from heliostat_algorithms.exemplar_selection.embeddings import Similarity
from heliostat_algorithms.exemplar_selection.examples import Example
from heliostat_algorithms.exemplar_selection.task import Task

MOST_EXAMPLES = 2000
_EMBEDDER_SHARES, _RIDGES = (0.0, 0.25, 0.5, 1.0), (0.03, 0.1, 0.3, 1.0)


def word_cosines(examples: Sequence[Example], queries: Sequence[Example]) -> Array:
    """TF-IDF cosines [queries, examples]: the mean of those of words and their pairs, and of runs of characters."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = [f"^ {each.input}" for each in examples]  # the mark shows what is first
    asked = [f"^ {each.input}" for each in queries]
    words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|\S", sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True)
    parts = [(each.fit_transform(texts) @ each.transform(asked).T).toarray() for each in (words, characters)]
    return np.mean(parts, axis=0).T


def opinions_of(task: Task, replies: Sequence[Sequence[Reply]]) -> Array:
    """The model's log-probability of each label, or else a 1 for the label that it wrote. NaN where it failed."""
    rows = np.full((len(replies), len(task.labels)), np.nan)
    for row, each in zip(rows, replies, strict=True):
        if (answer := task.prediction(each)) is not None:
            row[:] = log_softmax(each[0].logprobs) if task.by_logprobs else [answer == label for label in task.labels]
    return rows


class TextClassifier(Settings):
    """Kernel ridge regression of the labels, on a mixture of TF-IDF's cosines and the embedder's.

    A blend adds `model_weight` times the model's opinion less its `usual_opinion`, which calibrates it.
    """

    examples: list[Example]
    embedder_share: float
    coefficients: list[list[float]]  # [examples, labels]
    own_weight: float = 1.0
    model_weight: float = 0.0
    usual_opinion: list[float] = []  # noqa: RUF012

    @classmethod
    def fitted(cls, examples: Sequence[Example], labels: Sequence[str], similarity: Similarity) -> tuple[Self, Array]:
        """Tune by the leave-one-out squared error. Also returns each example's scores from a fit without it."""
        targets = one_hot(examples, labels)
        words, embedded = word_cosines(examples, examples), similarity(examples, examples)
        fits = []
        for share, ridge in product(_EMBEDDER_SHARES, _RIDGES):
            inverse = np.linalg.inv(_kernel(words, embedded, share) + ridge * np.eye(len(examples)))
            coefficients = inverse @ targets
            fits.append((coefficients / inverse.diagonal()[:, None], share, coefficients))
        errors, share, coefficients = min(fits, key=lambda fit: np.square(fit[0]).sum())
        return cls(examples=examples, embedder_share=share, coefficients=coefficients.tolist()), targets - errors

    def blended(self, held_out: Array, opinions: Array, targets: Array) -> Self:
        """Weigh the two by least squares, on examples that neither has seen."""
        usual = np.nanmean(opinions, axis=0)
        parts = held_out, np.nan_to_num(opinions - usual), targets
        own, model, wanted = ((each - each.mean(1, keepdims=True)).ravel() for each in parts)
        weights = nnls(np.column_stack([own, model]), wanted)[0].tolist()
        changes = {"own_weight": weights[0], "model_weight": weights[1], "usual_opinion": usual.tolist()}
        return self.model_copy(update=changes)

    def scores(self, queries: Sequence[Example], similarity: Similarity) -> Array:
        words, embedded = word_cosines(self.examples, queries), similarity(queries, self.examples)
        return _kernel(words, embedded, self.embedder_share) @ np.array(self.coefficients)

    def choices(self, scores: Array, opinions: Array | None) -> list[int]:
        """Each item's place among the labels. Where the model failed, the classifier decides alone."""
        if self.model_weight and opinions is not None:
            scores = self.own_weight * scores + self.model_weight * np.nan_to_num(opinions - self.usual_opinion)
        return scores.argmax(1).tolist()


def one_hot(examples: Sequence[Example], labels: Sequence[str]) -> Array:
    return np.array([[each.target == label for label in labels] for each in examples], float)


def _kernel(words: Array, embedded: Array, share: float) -> Array:
    return 1 + (1 - share) * words + share * embedded  # the 1 is an intercept
