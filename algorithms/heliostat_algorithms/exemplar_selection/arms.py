"""The sets of exemplars to choose from, and the features that the bandit sees of them."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from heliostat_algorithms.common.llm.calls import CHARACTERS_PER_TOKEN
from heliostat_algorithms.common.settings import resolve
from heliostat_algorithms.exemplar_selection.bandit import Array, Features
from heliostat_algorithms.exemplar_selection.embeddings import Similarity
from heliostat_algorithms.exemplar_selection.examples import Example, Exemplars
from heliostat_base.errors import UsageError

_VOTE_TEMPERATURE = 0.1
_STANDARDISED_ON = 256


class DrawnArms:
    """Distinct sets with one exemplar from each group, in a random order. None is built until it is asked for."""

    def __init__(self, pool: Sequence[Example], groups: Sequence[int], count: int, seed: int) -> None:
        members = defaultdict(list)
        for example, group in zip(pool, groups, strict=True):
            members[group].append(replace(example, group=group))
        self._groups, self._seed = list(members.values()), seed
        self._combinations = math.prod(map(len, self._groups))
        self._count = min(count, self._combinations)
        generator = random.Random(seed)
        # number -> start + stride x number is a permutation of the combinations, if the stride shares no factor.
        self._start, self._stride = generator.randrange(self._combinations), generator.randrange(self._combinations)
        while math.gcd(self._stride, self._combinations) != 1:
            self._stride += 1

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> Exemplars:
        if not 0 <= number < self._count:
            raise IndexError(number)
        digits, exemplars = (self._start + self._stride * number) % self._combinations, []
        for members in self._groups:
            digits, digit = divmod(digits, len(members))
            exemplars.append(members[digit])
        return tuple(random.Random(f"{self._seed}/{number}").sample(exemplars, len(exemplars)))


Arms = DrawnArms | list[Exemplars]
"""The sets to choose from, in a random order, so that the first few are a random sample."""


def cluster_groups(vectors: Array, count: int, seed: int) -> list[int]:
    from sklearn.cluster import KMeans

    groups = KMeans(count, n_init=3, random_state=seed).fit_predict(vectors).tolist()
    if len(set(groups)) < count:
        raise UsageError(
            f"The inputs fall into only {len(set(groups))} clusters. Lower shots, or use another embedder."
        )
    return groups


def label_groups(pool: Sequence[Example], count: int) -> list[int]:
    """Group the pool by label. With few groups, labels share one; with many, the commonest labels get several."""
    sizes = Counter(example.target for example in pool)
    labels = [label for label, _ in sizes.most_common()]
    # Each label has a place in every round until its examples run out.
    turns = [label for round_ in range(count) for label in labels if round_ < sizes[label]]
    places, dealt, groups = defaultdict(list), Counter[str](), []
    for place, label in enumerate(turns[: max(count, len(labels))]):
        places[label].append(place % count)
    for example in pool:
        groups.append(places[example.target][dealt[example.target] % len(places[example.target])])
        dealt[example.target] += 1
    return groups


def tokens_in(exemplars: Exemplars) -> float:
    return sum(len(each.input + each.rationale + each.target) for each in exemplars) / CHARACTERS_PER_TOKEN


def _same_label(exemplars: Exemplars, validation: Sequence[Example]) -> Array:
    return np.array([[exemplar.target == item.target for item in validation] for exemplar in exemplars])


# Each takes a set, the validation items and the cosines between them, [exemplar, item].
_FEATURES: dict[str, Callable[[Exemplars, Sequence[Example], Array], ArrayLike]] = {
    # The paper's: the mean cosine of each cluster's exemplar.
    "similarity": lambda exemplars, _, cosines: cosines.mean(axis=1)[np.argsort([each.group for each in exemplars])],
    # The accuracy of a model that copies the label of an exemplar, preferring those like the query.
    "vote": lambda exemplars, items, cosines: (
        (softmax(cosines / _VOTE_TEMPERATURE, axis=0) * _same_label(exemplars, items)).sum(axis=0).mean()
    ),
    "coverage": lambda exemplars, items, _: _same_label(exemplars, items).any(axis=0).mean(),
    "length": lambda exemplars, _, __: tokens_in(exemplars) / 1000,
}


def features_of(
    arms: Arms, validation: Sequence[Example], similarity: Similarity, names: Sequence[str], *, standardise: bool
) -> Features:
    for name in names:
        if name not in _FEATURES and ":" not in name:
            raise UsageError(f"features: {name!r} is not one of {', '.join(_FEATURES)}, nor module:attribute.")
    functions = [_FEATURES.get(name) or resolve("features", name) for name in names]

    @cache
    def raw(number: int) -> Array:
        exemplars = arms[number]
        cosines = similarity(exemplars, validation)
        return np.hstack([function(exemplars, validation, cosines) for function in functions]).astype(float)

    sample = np.array([raw(number) for number in range(min(len(arms), _STANDARDISED_ON))])
    if not np.isfinite(sample).all():
        raise UsageError("features must be finite numbers.")
    centre = sample.mean(axis=0)
    spread = np.where(sample.std(axis=0) > 1e-9, sample.std(axis=0), 1)

    def features(numbers: Sequence[int]) -> Array:
        rows = np.array([raw(number) for number in numbers])
        return np.column_stack([np.ones(len(rows)), (rows - centre) / spread]) if standardise else rows

    return features
