"""Train the classifiers and their baselines on a task's pairs, choose one, and score them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from heliostat_algorithms.common.images import Images
from heliostat_algorithms.common.stages import Stages
from heliostat_algorithms.ucdm.classifier import Card, Classifier, in_shape
from heliostat_algorithms.ucdm.config import OTHER, Baseline, Method, UCDMConfig, check_for_an_encoder
from heliostat_algorithms.ucdm.encoder import Encoder
from heliostat_algorithms.ucdm.neighbours import KernelClassifier, nearest_neighbour
from heliostat_algorithms.ucdm.network import Judge, OpenSetNetwork
from heliostat_algorithms.ucdm.pairs import Pairs
from heliostat_algorithms.ucdm.protocol import Task, outcomes_of
from heliostat_algorithms.ucdm.training import UNLABELLED, Learner, Variant, fit_supervised
from heliostat_base.errors import UsageError
from heliostat_base.statistics import paired_interval

_FEW_LABELS, _LARGEST_FOR_AN_MLP = 40, 16
Figures = dict[str, float]


@dataclass(frozen=True)
class Outcome:
    classifier: Classifier
    labels: pa.Table  # every image of the folder, with its confident label or none
    figures: dict[str, Figures]  # by method
    candidates: dict[str, float]  # the accuracy of each on the held-out pairs

    def table(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        for name, figures in self.figures.items():
            delivered = "yes" if name == self.classifier.card.method else ""
            validation = self.candidates.get(name, "")
            rows.append({"method": name, **figures, "validation": validation, "delivered": delivered})
        return rows


class Experiment:
    """Trains the classifiers and delivers one. With an `encoder`, they all learn from its features."""

    def __init__(
        self,
        config: UCDMConfig,
        task: Task,
        pairs: Pairs,
        stages: Stages,
        device: str = "cpu",
        encoder: Encoder | None = None,
    ) -> None:
        self._config, self._stages, self._device, self._encoder = config, stages, device, encoder
        count, *shape = task.folder.pixels.shape
        if count < 2:
            raise UsageError("The folder needs at least two images.")
        if encoder:
            check_for_an_encoder(config)
        backbone = config.backbone or ("mlp" if encoder or max(shape[1:]) <= _LARGEST_FOR_AN_MLP else "wide_resnet")
        size = encoder.size if encoder else None
        self._card = Card(classes=task.classes, backbone=backbone, shape=shape, encoder_size=size)
        self._task = replace(task, folder=self._encoded(task.folder), test=task.test and self._encoded(task.test))
        self._pairs = Pairs(encoder(pairs.positives), encoder(pairs.negatives)) if encoder else pairs
        held = min(math.ceil(config.validation_share * count), count - 1)
        self._validation, self._training = np.split(np.random.default_rng(0).permutation(count), [held])

    def _encoded(self, images: Images) -> Images:
        pixels = in_shape(images.pixels, self._card.shape)
        return replace(images, pixels=self._encoder(pixels) if self._encoder else pixels)

    def run(self) -> Outcome:
        task, stages, learner = self._task, self._stages, self._learnt("ucdm")
        card, networks = self._card, dict[Method, Judge](ucdm=learner.network)
        own = stages.measure("ucdm/test", lambda: self._labelling(learner) | self._scores(learner.network))
        figures = {"ucdm": own}
        if "kernel" in self._config.candidates:
            kernel = KernelClassifier.fitted(task.folder.pixels, self._pairs, self._training)
            networks["kernel"] = kernel.to(self._device)
            figures["kernel"] = stages.measure("kernel/test", partial(self._scores, kernel))
        hits = {name: self._on_held_out_pairs(networks[name]) for name in self._config.candidates}
        method = choose(hits)
        candidates = {str(name): float(each.mean()) for name, each in hits.items()}
        accuracies = {f"{name}/pair_accuracy": each for name, each in candidates.items()}
        stages.measure("validation", lambda: accuracies | {"pair_accuracy": candidates[method]})
        stages.measure("delivered/test", partial(self._scores, networks[method]))
        for name in self._config.baselines if task.test else ():
            if score := self._baseline(name):
                figures[name] = stages.measure(f"{name}/test", score)

        centres = len(kernel.centres) if method == "kernel" else 0
        card = card.model_copy(update={"pair_accuracy": candidates[method], "method": method, "centres": centres})
        classifier = Classifier(card, networks[method], self._encoder)
        names = [None if each == UNLABELLED else [*task.classes, OTHER][each] for each in learner.labels.tolist()]
        table = classifier.predict_encoded(task.folder.pixels)
        table = table.add_column(0, "confident_label", pa.array(names, pa.string()))
        return Outcome(classifier, table.add_column(0, "id", pa.array(task.folder.names)), figures, candidates)

    def _new_network(self) -> OpenSetNetwork:
        self._stages.seed("network")
        shape = self._task.folder.pixels.shape[1:]
        return OpenSetNetwork(self._card.backbone, shape, len(self._task.classes)).to(self._device)

    def _learnt(self, variant: Variant) -> Learner:
        learner = Learner(self._new_network(), self._task.folder.pixels, self._pairs, self._config, variant)
        learner.fit(self._training, self._stages)
        return learner

    def _baseline(self, name: Baseline) -> Callable[[], Figures] | None:
        """Train a baseline and return the function that scores it, or None if the labels that it needs are missing."""
        task, count = self._task, len(self._task.classes)
        if name == "always_other":
            return lambda: task.scores(np.array(count), None)
        if name == "seed_negatives" or name == "threshold" or name == "no_labelling":
            return partial(self._scores, self._learnt(name).network, by_threshold=name == "threshold")
        images = task.folder
        if name == "generator_labels":
            if not task.for_generator:
                return None
            images = self._encoded(task.for_generator)
        if images.labels is None or not task.test:
            return None
        outcomes = outcomes_of(images, task.classes)
        few = np.concatenate([np.flatnonzero(outcomes == each)[:_FEW_LABELS] for each in range(count)])
        if name == "nearest_neighbour":
            return partial(task.scores, *nearest_neighbour(images.pixels[few], outcomes[few], count, task.test.pixels))
        rows = few if name == "few_labels" else np.arange(len(outcomes))
        network = self._new_network()
        fit_supervised(name, network, images.pixels[rows], outcomes[rows], self._config, self._stages)
        return partial(self._scores, network)

    def _scores(self, network: Judge, by_threshold: bool = False) -> Figures:
        if not (test := self._task.test):
            return {}
        logits = network.judge(torch.from_numpy(test.pixels))
        top, closed = logits.closed.softmax(1).max(1)
        is_sure = top > self._config.confidence
        opened = closed.where(is_sure, len(self._task.classes)) if by_threshold else logits.views()[0].argmax(1)
        return self._task.scores(opened.numpy(), closed.numpy())

    def _labelling(self, learner: Learner) -> Figures:
        labels, folder = learner.labels.numpy(), self._task.folder
        is_labelled = labels != UNLABELLED
        figures = {"labelled_share": is_labelled.mean()}
        if folder.labels is not None and is_labelled.any():
            figures["label_precision"] = (labels == outcomes_of(folder, self._task.classes))[is_labelled].mean()
        return figures

    def _on_held_out_pairs(self, network: Judge) -> np.ndarray:
        """For each held-out image, how often its positives are called their class, and its negatives anything else."""
        classes = torch.arange(len(self._task.classes))

        def accepted(images: np.ndarray) -> np.ndarray:
            logits = network.judge(torch.from_numpy(images[self._validation]).flatten(0, 1))
            return (logits.views()[0].argmax(1).view(-1, len(classes)) == classes).numpy().mean(1)

        return (accepted(self._pairs.positives) + 1 - accepted(self._pairs.negatives)) / 2


def choose(hits: dict[Method, np.ndarray]) -> Method:
    """Take the first candidate, unless the other's lead on the held-out images is beyond its 95% interval.

    Generated images are easier than real ones, so a small lead on them says nothing.
    """
    first, *others = hits
    return next((name for name in others if (paired_interval(hits[name], hits[first]).low or 0) > 0), first)
