"""Which images are the folder and which the test, and how a classifier is scored on the latter."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from heliostat_algorithms.common.images import Images
from heliostat_algorithms.ucdm.config import UCDMConfig
from heliostat_base.errors import UsageError


def with_ids(images: Images) -> Images:
    """Give the images distinct ids: their names, or else their row numbers."""
    names = images.names or list(map(str, range(len(images.pixels))))
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"Two images have the id {twice[0]!r}.")
    return replace(images, names=names)


def subset(images: Images, rows: np.ndarray) -> Images:
    labels = None if images.labels is None else images.labels[rows]
    names = images.names and [images.names[row] for row in rows]
    return Images(images.pixels[rows], labels, images.is_test[rows], names)


def outcomes_of(images: Images, classes: Sequence[str]) -> np.ndarray:
    """Each labelled image's place among the classes, in any letter case, or K."""
    places = {name.casefold(): place for place, name in enumerate(classes)}
    return np.array([places.get(str(label).strip().casefold(), len(classes)) for label in np.asarray(images.labels)])


@dataclass(frozen=True)
class Task:
    """The classes and images to learn from. The folder's labels serve only scoring and the supervised baseline."""

    classes: list[str]
    folder: Images
    test: Images | None = None
    new_classes: list[str] | None = None  # with None, "other" is not split into unknown and new
    for_generator: Images | None = None

    @classmethod
    def of_labelled(cls, images: Images, config: UCDMConfig, seed: int, trains_generator: bool) -> Self:
        """Apply the protocol. Every seed splits the images alike, and draws its own classes and unknown images."""
        if images.labels is None:
            raise UsageError("Name the classes that matter, as in 'classes=[cat,dog]'. Only labelled data needs none.")
        images = with_ids(images)
        protocol = config.protocol
        rng = np.random.default_rng(seed)
        order = np.random.default_rng(0).permutation(len(images.pixels))
        labels = np.asarray(images.labels).astype(str)
        has_test = images.is_test.any() and not images.is_test.all()
        usable = order[~images.is_test[order]] if has_test else order
        aside, rest = np.split(usable, [config.stand_in.images if trains_generator else 0])
        if has_test:
            test = order[images.is_test[order]]
        else:
            test, rest = np.split(rest, [round(protocol.test_share * len(rest))])

        names = rng.permutation(np.unique(labels)).tolist()
        if missing := {name.casefold() for name in config.classes} - {name.casefold() for name in names}:
            raise UsageError(
                f"classes: no image has the label {min(missing)!r}. There are {', '.join(sorted(names)):.300}."
            )
        classes = config.classes or sorted(names[: max(1, round(protocol.known_share * len(names)))])
        others = [name for name in names if name.casefold() not in map(str.casefold, classes)]
        new = others[: round(protocol.new_share * len(names))]
        is_known = outcomes_of(images, classes)[rest] < len(classes)
        known, unknown = rest[is_known], rng.permutation(rest[~is_known & ~np.isin(labels[rest], new)])
        wanted = math.ceil(len(known) / (1 - protocol.mismatch) - 1e-9) - len(known)
        if not (len(known) and len(test)) or wanted > len(unknown):
            raise UsageError(
                f"protocol.mismatch={protocol.mismatch} needs known images and {wanted} unknown ones. "
                f"After the stand-in's {len(aside)} and the test's {len(test)}, "
                f"there are {len(known)} and {len(unknown)}."
            )
        folder = subset(images, rng.permutation(np.concatenate([known, unknown[:wanted]])))
        return cls(classes, folder, subset(images, test), new, subset(images, aside) if trains_generator else None)

    def scores(self, predictions: np.ndarray, closed: np.ndarray | None) -> dict[str, float]:
        """Accuracies on the test's known, unknown and new classes, and their balance."""
        assert self.test is not None
        truth = outcomes_of(self.test, self.classes)
        is_known = truth < len(self.classes)
        is_new = np.isin(np.asarray(self.test.labels).astype(str), self.new_classes or [])
        others = "other" if self.new_classes is None else "unknown"
        groups = {"known": is_known, others: ~is_known & ~is_new, "new": is_new}
        figures = {name: (predictions == truth)[chosen].mean() for name, chosen in groups.items() if chosen.any()}
        figures["balance"] = balance(list(figures.values()))
        if closed is not None and is_known.any():
            figures["closed"] = (closed == truth)[is_known].mean()
        return figures


def balance(accuracies: Sequence[float]) -> float:
    return float(np.mean(accuracies) - (np.std(accuracies, ddof=1) if len(accuracies) > 1 else 0))
