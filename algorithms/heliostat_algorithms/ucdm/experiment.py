"""Train the classifier and its baselines on a task's pairs, and score them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from heliostat_algorithms.common.stages import Stages
from heliostat_algorithms.ucdm.classifier import Card, Classifier, in_shape
from heliostat_algorithms.ucdm.config import OTHER, Baseline, UCDMConfig
from heliostat_algorithms.ucdm.network import OpenSetNetwork
from heliostat_algorithms.ucdm.pairs import Pairs
from heliostat_algorithms.ucdm.protocol import Task, outcomes_of
from heliostat_algorithms.ucdm.training import UNLABELLED, Learner, Variant, fit_supervised
from heliostat_base.errors import UsageError

_FEW_LABELS, _LARGEST_FOR_AN_MLP = 40, 16
Figures = dict[str, float]


@dataclass(frozen=True)
class Outcome:
    classifier: Classifier
    labels: pa.Table  # every image of the folder, with its confident label or none
    figures: dict[str, Figures]  # by method


class Experiment:
    def __init__(self, config: UCDMConfig, task: Task, pairs: Pairs, stages: Stages, device: str = "cpu") -> None:
        self._config, self._task, self._pairs, self._stages, self._device = config, task, pairs, stages, device
        count, *shape = task.folder.pixels.shape
        if count < 2:
            raise UsageError("The folder needs at least two images.")
        backbone = config.backbone or ("mlp" if max(shape[1:]) <= _LARGEST_FOR_AN_MLP else "wide_resnet")
        self._card = Card(classes=task.classes, backbone=backbone, shape=shape)
        held = min(math.ceil(config.validation_share * count), count - 1)
        self._validation, self._training = np.split(np.random.default_rng(0).permutation(count), [held])

    def run(self) -> Outcome:
        task, stages, learner = self._task, self._stages, self._learnt("ucdm")
        accuracy = stages.measure("validation", partial(self._on_held_out_pairs, learner.network))["pair_accuracy"]
        scores = stages.measure("ucdm/test", lambda: self._labelling(learner) | self._scores(learner.network))
        figures = {"ucdm": scores}
        for name in self._config.baselines if task.test else ():
            if score := self._baseline(name):
                figures[name] = stages.measure(f"{name}/test", score)
        classifier = Classifier(self._card.model_copy(update={"pair_accuracy": accuracy}), learner.network)
        names = [None if each == UNLABELLED else [*task.classes, OTHER][each] for each in learner.labels.tolist()]
        table = classifier.predict(task.folder.pixels).add_column(0, "confident_label", pa.array(names, pa.string()))
        return Outcome(classifier, table.add_column(0, "id", pa.array(task.folder.names)), figures)

    def _new_network(self) -> OpenSetNetwork:
        self._stages.seed("network")
        return OpenSetNetwork(self._card.backbone, self._card.shape, len(self._task.classes)).to(self._device)

    def _learnt(self, variant: Variant) -> Learner:
        learner = Learner(self._new_network(), self._task.folder.pixels, self._pairs, self._config, variant)
        learner.fit(self._training, self._stages)
        return learner

    def _baseline(self, name: Baseline) -> Callable[[], Figures] | None:
        """Train a baseline and return the function that scores it, or None if the labels that it needs are missing."""
        task, count = self._task, len(self._task.classes)
        if name == "always_other":
            return lambda: task.scores(np.array(count), None)
        if name != "few_labels" and name != "generator_labels":
            return partial(self._scores, self._learnt(name).network, by_threshold=name == "threshold")
        images = task.folder if name == "few_labels" else task.for_generator
        if not images or images.labels is None:
            return None
        outcomes = outcomes_of(images, task.classes)
        network = self._new_network()
        few = np.concatenate([np.flatnonzero(outcomes == each)[:_FEW_LABELS] for each in range(count)])
        rows = few if name == "few_labels" else np.arange(len(outcomes))
        fit_supervised(name, network, images.pixels[rows], outcomes[rows], self._config, self._stages)
        return partial(self._scores, network)

    def _scores(self, network: OpenSetNetwork, by_threshold: bool = False) -> Figures:
        if not (test := self._task.test):
            return {}
        logits = network.judge(torch.from_numpy(in_shape(test.pixels, self._card.shape)))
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

    def _on_held_out_pairs(self, network: OpenSetNetwork) -> Figures:
        """Measure how often a held-out positive is called its class, and a negative anything else."""
        classes = torch.arange(len(self._task.classes)).repeat(len(self._validation))

        def accepted(images: np.ndarray) -> float:
            logits = network.judge(torch.from_numpy(images[self._validation]).flatten(0, 1))
            return (logits.views()[0].argmax(1) == classes).float().mean().item()

        return {"pair_accuracy": (accepted(self._pairs.positives) + 1 - accepted(self._pairs.negatives)) / 2}
