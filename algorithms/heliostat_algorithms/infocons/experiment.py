"""A whole trial: train or load the classifier, train its explainer, choose the scores to deliver, and test all."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from heliostat_algorithms.common.journal import Journal
from heliostat_algorithms.common.saving import load_weights
from heliostat_algorithms.common.stages import Stages
from heliostat_algorithms.common.training import cosine, descend
from heliostat_algorithms.infocons import scorers
from heliostat_algorithms.infocons.augmentation import Pairs
from heliostat_algorithms.infocons.bottleneck import FLOOR, Bottleneck, terms
from heliostat_algorithms.infocons.classifier import Classifier
from heliostat_algorithms.infocons.clouds import Cloud, class_names, hold_out, stack
from heliostat_algorithms.infocons.config import BUILT_IN_MODELS, InfoConsConfig
from heliostat_algorithms.infocons.evaluation import Evaluation
from heliostat_algorithms.infocons.explainer import Card, Explainer
from heliostat_algorithms.infocons.networks import build_classifier
from heliostat_base.errors import UsageError

Figures = dict[str, float]
_SCORED_ONCE = "lime", "refined", "patch"  # the first two are too slow to rescore, and a patch would move


@dataclass(frozen=True)
class Outcome:
    explainer: Explainer
    to_explain: list[Cloud]  # the test clouds, wrong predictions first
    accuracy: float
    fit: Figures  # the explainer's loss terms
    scorers: dict[str, Figures]
    tuned: dict[str, tuple[Classifier, float]]  # the copies that augmentation trained, with their accuracies
    candidates: dict[str, float]  # the validation faithfulness of each

    @property
    def lost_the_class(self) -> bool:
        return not self.fit["cross_entropy"] < math.log(len(self.explainer.card.classes))

    @property
    def is_flat(self) -> bool:
        """Whether the mask closed everywhere, as it does when the noise's moments alone give the class away."""
        return self.fit["mask"] < 1.5 * FLOOR


class Experiment:
    """Trains and tests an explainer. Clouds without labels are given the classifier's own predictions."""

    def __init__(
        self,
        config: InfoConsConfig,
        clouds: Sequence[Cloud],
        *,
        weights: str | None = None,
        seed: int = 0,
        device: str = "cpu",
        journal: Journal | None = None,
    ) -> None:
        self._config, self._clouds, self._device, self._stages = config, clouds, device, Stages(journal, seed)
        self._classes = class_names(clouds)
        self._split()
        points, self._parts = stack(clouds, config.view)
        self._points = torch.tensor(points, device=device)

        self._stages.seed("start")
        module = build_classifier(config, len(self._classes))
        if weights:
            load_weights(module, weights)
        self.classifier = Classifier(module, config.view).to(device)
        self._channels, outputs = self.classifier.probe(self._points[:2])
        fresh = config.model in BUILT_IN_MODELS and not weights
        default_steps = 600 if fresh else 0
        self._classifier_steps = default_steps if config.classifier.steps is None else config.classifier.steps
        self._labels = self._number_labels(outputs)

    def _split(self) -> None:
        config, labels = self._config, np.array([str(cloud.label) for cloud in self._clouds])
        is_test = np.array([bool(cloud.is_test) for cloud in self._clouds])
        if is_test.all() or not is_test.any():
            is_test = hold_out(labels.tolist(), config.test_share)
        self._train, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
        if len(self._train) < 2:
            raise UsageError("An explainer learns from at least three clouds. To explain one, pass saved=.")
        held = hold_out(labels[self._train].tolist(), config.validation_share)
        self._fitting, self._validation = self._train[~held], self._train[held]
        self._test = np.random.default_rng(0).permutation(test)[: config.deletion.clouds]

    def _number_labels(self, outputs: int) -> Tensor:
        numbered = all(not isinstance(cloud.label, str) for cloud in self._clouds)
        if len(self._classes) > outputs or (len(self._classes) < outputs and not numbered):
            raise UsageError(f"The data has {len(self._classes)} classes, and the model gives {outputs} logits.")
        if not self._classes and (self._classifier_steps or self._config.augmentation.steps):
            raise UsageError("Training a classifier needs labels, such as folders class/*.ply.")
        unlabelled = not self._classes
        self._classes = list(map(str, range(outputs))) if numbered else self._classes
        if unlabelled:
            return self.classifier.logits(self._points, self._config.batch_size).argmax(1)
        places = {name: place for place, name in enumerate(self._classes)}
        return torch.tensor([places[str(cloud.label)] for cloud in self._clouds], device=self._device)

    def run(self) -> Outcome:
        config, stages = self._config, self._stages
        self._fit_classifier("classifier", self.classifier, self._classifier_steps, config.classifier.lr)
        stages.seed("bottleneck")
        bottleneck = Bottleneck(self._channels, config.rank).to(self._device)
        untrained = copy.deepcopy(bottleneck)
        scorer = scorers.make_scorer("infocons", config, self.classifier, bottleneck)
        fit = self._fit_bottleneck(bottleneck)
        validation, test = self._evaluation(self._validation), self._evaluation(self._test)
        kept = stages.measure("validation", lambda: {"kept_probability": validation.kept_probability(scorer)})
        accuracy = stages.measure("test", test.undisturbed)["accuracy"]

        found: dict[str, dict[str, float]] = {}
        candidates: dict[str, float] = {}
        choosing = self._evaluation(np.random.default_rng(0).permutation(self._validation)[: config.deletion.clouds])
        for name in dict.fromkeys(["infocons", *config.candidates, *config.baselines]):
            each = scorers.make_scorer(name, config, self.classifier, untrained if name == "untrained" else bottleneck)
            found[name] = stages.measure(name, partial(test.measure, each, iterate=name not in _SCORED_ONCE))
            if name in config.candidates:
                figures = stages.measure(f"validation/{name}", partial(choosing.faithfulness, each))
                candidates[name] = figures["faithfulness"]
        method = max(config.candidates, key=candidates.__getitem__)
        stages.measure("delivered", lambda: found[method])
        card = Card(
            method=method,
            lime=config.lime,
            refining_queries=config.refining_queries,
            deleted_share=config.deletion.share,
            model=config.model,
            model_args=config.model_args,
            view=config.view,
            classes=self._classes,
            channels=self._channels,
            rank=config.rank,
            kept_probability=kept["kept_probability"],
        )
        wrong_first = self._test[(test.predictions == test.labels).cpu().numpy().argsort(kind="stable")]
        tuned = self._augment(scorer) if config.augmentation.steps else {}
        explainer = Explainer(card, self.classifier, bottleneck)
        return Outcome(explainer, [self._clouds[row] for row in wrong_first], accuracy, fit, found, tuned, candidates)

    def _evaluation(self, rows: np.ndarray, classifier: Classifier | None = None) -> Evaluation:
        parts = None if self._parts is None else self._parts[rows]
        return Evaluation(self._config, classifier or self.classifier, self._points[rows], self._labels[rows], parts)

    def _flipped(self, clouds: Tensor) -> Tensor:
        """Flip the axes of aligned clouds at random, since a principal axis has no sign."""
        if not self._config.view.align:
            return clouds
        return clouds * (2 * torch.randint(2, (len(clouds), 1, 3)) - 1).to(clouds)

    def _batch(self, rows: np.ndarray, size: int) -> tuple[Tensor, Tensor]:
        chosen = rows[torch.randint(len(rows), (size,)).numpy()]
        return self._flipped(self._points[chosen]), self._labels[chosen]

    def _fit_classifier(
        self,
        name: str,
        classifier: Classifier,
        steps: int,
        lr: float,
        mixtures: Callable[[int], tuple[Tensor, Tensor]] | None = None,
    ) -> None:
        size = self._config.classifier.batch_size
        optimizer = torch.optim.Adam(classifier.train().requires_grad_().parameters())

        def take_step(step: int) -> dict[str, Tensor]:
            clouds, targets = self._batch(self._train, size // 2 if mixtures else size)
            if mixtures:
                mixed, shares = mixtures(size - len(clouds))
                clouds = torch.cat([clouds, self._flipped(mixed)])
                targets = torch.cat([functional.one_hot(targets, len(self._classes)), shares])
            loss = functional.cross_entropy(classifier(clouds), targets)
            descend(optimizer, loss, cosine(lr, step, steps))
            return {"loss": loss}

        self._stages.train(name, classifier, [optimizer], steps, take_step)
        classifier.eval().requires_grad_(False)

    def _fit_bottleneck(self, bottleneck: Bottleneck) -> Figures:
        config = self._config
        optimizer = torch.optim.Adam(bottleneck.parameters(), config.lr)

        def on_a_batch() -> dict[str, Tensor]:
            batch = self._batch(self._fitting, config.batch_size)
            noise = config.noise_source
            return terms(bottleneck, self.classifier, *batch, noise=noise, stop_gradient=config.stop_gradient)

        def take_step(_: int) -> dict[str, Tensor]:
            found = on_a_batch()
            descend(optimizer, found["cross_entropy"] + config.beta * found["kl"])
            return found

        @torch.no_grad()
        def at_the_end() -> Figures:
            batches = [on_a_batch() for _ in range(8)]
            return {name: float(np.mean([batch[name].item() for batch in batches])) for name in batches[0]}

        self._stages.train("explainer", bottleneck, [optimizer], config.steps, take_step)
        return self._stages.measure("fit", at_the_end)

    def _augment(self, scorer: scorers.Scorer) -> dict[str, tuple[Classifier, float]]:
        """Tune copies of the classifier on plain clouds, and on random and guided mixtures of the same pairs."""
        settings, training = self._config.augmentation, self._evaluation(self._train)
        self._stages.seed("pairs")
        pairs = Pairs.draw(training.clouds, settings.mixtures)
        scores = training.scores(scorer)

        def mixtures(weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
            chosen = torch.randint(settings.mixtures, (count,))
            return pairs.mix(chosen, training.clouds, training.labels, weights, len(self._classes), settings.bandwidth)

        tuned = {}
        for kind, weights in (("plain", None), ("random", torch.ones_like(scores)), ("guided", scores)):
            name, classifier = f"augmentation/{kind}", copy.deepcopy(self.classifier)
            mixer = None if weights is None else partial(mixtures, weights)
            self._fit_classifier(name, classifier, settings.steps, settings.lr, mixer)
            test = self._evaluation(self._test, classifier)
            tuned[kind] = classifier, self._stages.measure(f"{name}/test", test.undisturbed)["accuracy"]
        return tuned
