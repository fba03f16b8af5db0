"""Learn from pairs, and from the real images that become sure along the way. No true label comes in here."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from heliostat_algorithms.common.images import as_floats, augment
from heliostat_algorithms.common.stages import Stages
from heliostat_algorithms.common.training import descend
from heliostat_algorithms.ucdm.config import UCDMConfig
from heliostat_algorithms.ucdm.network import Logits, OpenSetNetwork, triple_losses
from heliostat_algorithms.ucdm.pairs import Pairs

UNLABELLED = -1
Variant = Literal["ucdm", "seed_negatives", "threshold", "no_labelling"]


def with_new_labels(labels: Tensor, proposed: Tensor, classes: int) -> Tensor:
    """Add the proposed labels of unlabelled images, with no more "other" than of the largest known class."""
    fresh = proposed.where(labels == UNLABELLED, UNLABELLED)
    cap = int(torch.bincount(fresh[fresh >= 0], minlength=classes + 1)[:classes].max())
    others = (fresh == classes).nonzero()[:, 0]
    fresh[others[torch.randperm(len(others))[cap:]]] = UNLABELLED
    return labels.where(fresh == UNLABELLED, fresh)


class Learner(nn.Module):
    """The network with the folder's labels, so that a checkpoint holds both."""

    labels: Tensor

    def __init__(
        self, network: OpenSetNetwork, pixels: np.ndarray, pairs: Pairs, config: UCDMConfig, variant: Variant
    ) -> None:
        super().__init__()
        self.network, self._config, self._variant, self._classes = network, config, variant, pairs.positives.shape[1]
        self._pixels = torch.from_numpy(pixels)
        self._positives, self._negatives = map(torch.from_numpy, (pairs.positives, pairs.negatives))
        self.register_buffer("labels", torch.full([len(pixels)], UNLABELLED))

    def fit(self, rows: np.ndarray, stages: Stages) -> None:
        """Train on these rows of the folder. The last round labels the other rows too."""
        config = self._config
        optimizer = torch.optim.Adam(self.parameters(), fused=True)
        chosen = torch.from_numpy(rows)
        ends = {config.steps * each // config.rounds for each in range(1, config.rounds + 1)}

        def take_step(step: int) -> dict[str, Tensor]:
            loss = self._loss(chosen)
            descend(optimizer, loss, config.lr)
            if step + 1 in ends and self._variant in ("ucdm", "seed_negatives"):
                asked = chosen if step + 1 < config.steps else torch.arange(len(self.labels))
                proposed = self.network.judge(self._pixels[asked]).confident(config.confidence)
                self.labels[asked] = with_new_labels(self.labels[asked], proposed, self._classes)
            # Both stay 0 while no image of a known class is sure, since that caps "other" too.
            others = (self.labels == self._classes).sum()
            return {"loss": loss, "labelled_known": (self.labels >= 0).sum() - others, "labelled_other": others}

        stages.train(self._variant, self, [optimizer], config.steps, take_step)

    def triples(self, rows: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """A batch of positives, negatives and classes from each group that has any image."""
        labels, size, batches = self.labels[rows], self._config.batch_size, []
        groups = labels == UNLABELLED, (labels >= 0) & (labels < self._classes), labels == self._classes
        for kind, members in zip(("unlabelled", "known", "other"), (rows[each] for each in groups), strict=True):
            if len(members):
                drawn = members[torch.randint(len(members), (size,))]
                classes = self.labels[drawn] if kind == "known" else torch.randint(self._classes, (size,))
                is_own = kind == "other" or self._variant == "seed_negatives"
                positives = self._pixels[drawn] if kind == "known" else self._positives[drawn, classes]
                negatives = self._pixels[drawn] if is_own else self._negatives[drawn, classes]
                batches.append((as_floats(positives), as_floats(negatives), classes))
        return batches

    def _loss(self, rows: Tensor) -> Tensor:
        config, device = self._config, self.network.heads.weight.device
        positives, negatives, classes = (torch.cat(each).to(device) for each in zip(*self.triples(rows), strict=True))
        if self._variant == "threshold":
            return functional.cross_entropy(self.network(augment(positives, config.augment)).closed, classes)
        halves = (each.chunk(2) for each in self.network(augment(torch.cat([positives, negatives]), config.augment)))
        positive, negative = (Logits(*each) for each in zip(*halves, strict=True))
        losses = triple_losses(positive, negative, classes, config.binary_weight, config.closed_weight)
        return losses.sum() / config.batch_size


def fit_supervised(
    name: str, network: OpenSetNetwork, pixels: np.ndarray, outcomes: np.ndarray, config: UCDMConfig, stages: Stages
) -> None:
    """Train a baseline on true labels, one class against all. Outcome K is a negative for every head."""
    optimizer, device = torch.optim.Adam(network.parameters(), fused=True), network.heads.weight.device

    def take_step(_: int) -> dict[str, Tensor]:
        rows = torch.randint(len(pixels), (2 * config.batch_size,)).numpy()
        logits = network(augment(as_floats(torch.from_numpy(pixels[rows]).to(device)), config.augment))
        one_hot = functional.one_hot(torch.from_numpy(outcomes[rows]), logits.closed.shape[1] + 1)
        targets = one_hot[:, :-1].to(logits.closed)
        binary = functional.binary_cross_entropy_with_logits(logits.yes - logits.no, targets)
        loss = binary + functional.cross_entropy(logits.closed, targets)
        descend(optimizer, loss, config.lr)
        return {"loss": loss}

    stages.train(name, network, [optimizer], config.steps, take_step)
