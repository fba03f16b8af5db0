"""How far a scorer can be trusted: deletion, insertion, coherence, a planted truth, and perturbation."""

import time
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from heliostat_algorithms.infocons.classifier import Classifier
from heliostat_algorithms.infocons.config import InfoConsConfig, PerturbationConfig
from heliostat_algorithms.infocons.geometry import gather, nearest, ranked
from heliostat_algorithms.infocons.refining import CURVE_STEPS, areas
from heliostat_algorithms.infocons.scorers import Scorer

TRUE_PART, DECOY_PART = 1, 2


def removal_order(scorer: Scorer, clouds: Tensor, classes: Tensor, count: int, rounds: int) -> Tensor:
    """Order the points so that the first `count` are those removed when what is left is rescored each round."""
    left, removed, gone = torch.arange(clouds.shape[1], device=clouds.device).expand(clouds.shape[:2]), [], 0
    for number in range(1, rounds + 1):
        if size := count * number // rounds - gone:
            left = left.gather(1, ranked(scorer(gather(clouds, left), classes)))
            removed.append(left[:, :size])
            left, gone = left[:, size:], gone + size
    return torch.cat([*removed, left], 1)


def coherence(clouds: Tensor, order: Tensor) -> float:
    """Of the 8 nearest neighbours of a point in the top fifth, the share that are in it too. Chance gives 0.2."""
    top = order[:, : clouds.shape[1] // 5]
    is_top = torch.zeros_like(clouds[..., 0]).scatter_(1, top, 1.0)
    return gather(is_top, nearest(gather(clouds, top), clouds, 9)[..., 1:]).mean().item()


def perturb(
    classifier: Classifier, clouds: Tensor, labels: Tensor, movable: Tensor, config: PerturbationConfig
) -> Tensor:
    """Signed gradient ascent on the `movable` points. A cloud stays at its first version that is misclassified."""
    mask = torch.zeros_like(clouds[..., 0]).scatter_(1, movable, 1.0)[..., None]
    shift = torch.zeros_like(clouds)
    for _ in range(config.steps):
        with torch.enable_grad():
            logits = classifier(clouds + shift.requires_grad_())
            (gradient,) = torch.autograd.grad(functional.cross_entropy(logits, labels, reduction="sum"), shift)
        step = 2.5 * config.eps / config.steps * mask * (logits.argmax(1) == labels)[:, None, None]
        shift = (shift.detach() + step * gradient.sign()).clamp(-config.eps, config.eps)
    return clouds + shift


@dataclass(frozen=True)
class Evaluation:
    """Tests scorers on some clouds. `parts` marks points as `TRUE_PART`, `DECOY_PART` or neither, where known."""

    config: InfoConsConfig
    classifier: Classifier
    clouds: Tensor
    labels: Tensor
    parts: np.ndarray | None = None

    @cached_property
    def predictions(self) -> Tensor:
        return self.classifier.logits(self.clouds, self.config.batch_size).argmax(1)

    @property
    def deleted(self) -> int:
        return max(1, round(self.config.deletion.share * self.clouds.shape[1]))

    def _batches(self, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
        return list(zip(*(each.split(self.config.batch_size) for each in (self.clouds, *tensors)), strict=True))

    def scores(self, scorer: Scorer) -> Tensor:
        return torch.cat([scorer(*batch) for batch in self._batches(self.predictions)])

    def accuracy(self, clouds: Tensor) -> float:
        return (self.classifier.logits(clouds, self.config.batch_size).argmax(1) == self.labels).float().mean().item()

    def undisturbed(self) -> dict[str, float]:
        return {"accuracy": self.accuracy(self.clouds)}

    def kept_probability(self, scorer: Scorer) -> float:
        """Return the label's mean probability after the deletion. It is smoother than accuracy, so it ranks configs."""
        left = gather(self.clouds, ranked(self.scores(scorer))[:, self.deleted :])
        probabilities = self.classifier.logits(left, self.config.batch_size).softmax(1)
        return probabilities.gather(1, self.labels[:, None]).mean().item()

    def faithfulness(self, scorer: Scorer) -> dict[str, float]:
        return self._areas(ranked(self.scores(scorer)))

    def _areas(self, order: Tensor) -> dict[str, float]:
        share, batches = self.config.deletion.share, self._batches(self.predictions, order)
        parts = [areas(self.classifier, clouds, classes, points, share) for clouds, classes, points in batches]
        inserted, deleted = (torch.cat(each).mean().item() for each in zip(*parts, strict=True))
        return {"faithfulness": inserted - deleted, "insertion_area": inserted, "deletion_area": deleted}

    def measure(self, scorer: Scorer, *, iterate: bool = True) -> dict[str, float]:
        config, clouds, began = self.config, self.clouds, time.perf_counter()
        scores = self.scores(scorer)
        seconds = (time.perf_counter() - began) / len(clouds)
        order = ranked(scores)
        found = {"seconds": seconds, "coherence": float(np.mean([coherence(*each) for each in self._batches(order)]))}
        found |= self._areas(order)
        for step in range(1, CURVE_STEPS + 1):
            name = "deletion" if step == CURVE_STEPS else f"deletion_part_{step}"
            found[name] = self.accuracy(gather(clouds, order[:, self.deleted * step // CURVE_STEPS :]))
        if iterate:
            batches, rounds = self._batches(self.predictions), config.deletion.rounds
            orders = [removal_order(scorer, batch, classes, self.deleted, rounds) for batch, classes in batches]
            found["iterated_deletion"] = self.accuracy(gather(clouds, torch.cat(orders)[:, self.deleted :]))
        if config.perturbation.steps:
            movable = order[:, : max(1, round(config.perturbation.share * clouds.shape[1]))]
            attack = partial(perturb, self.classifier, config=config.perturbation)
            moved = [attack(*each) for each in self._batches(self.labels, movable)]
            found["perturbation"] = self.accuracy(torch.cat(moved))
        return found | (against_truth(scores.cpu().numpy(), self.parts) if self.parts is not None else {})


def against_truth(scores: np.ndarray, parts: np.ndarray) -> dict[str, float]:
    from sklearn.metrics import roc_auc_score

    pairs = [(own, marks) for own, marks in zip(scores, parts, strict=True) if 0 < (marks == TRUE_PART).mean() < 1]
    found = {
        "auroc": [roc_auc_score(marks == TRUE_PART, own) for own, marks in pairs],
        "above_decoy": [
            own[marks == TRUE_PART].mean() > own[marks == DECOY_PART].mean()
            for own, marks in pairs
            if DECOY_PART in marks
        ],
    }
    return {name: float(np.mean(values)) for name, values in found.items() if values}
