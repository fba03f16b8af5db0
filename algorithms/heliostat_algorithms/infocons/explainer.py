"""A trained explainer with its classifier: on disk, and applied to one cloud."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor, nn

from heliostat_algorithms.common.saving import ModelCard, load_weights
from heliostat_algorithms.infocons.bottleneck import Bottleneck
from heliostat_algorithms.infocons.classifier import Classifier
from heliostat_algorithms.infocons.clouds import Cloud
from heliostat_algorithms.infocons.config import (
    BUILT_IN_MODELS,
    DeletionConfig,
    InfoConsConfig,
    LimeConfig,
    Method,
    ViewConfig,
)
from heliostat_algorithms.infocons.geometry import interpolate
from heliostat_algorithms.infocons.networks import build_classifier
from heliostat_algorithms.infocons.scorers import make_scorer
from heliostat_base.errors import UsageError

_POINTS_AT_ONCE = 8192


class Card(ModelCard):
    FILE = "infocons.json"
    KIND = "a model that infocons saved"
    model: str
    model_args: dict[str, Any]
    view: ViewConfig
    classes: list[str]
    channels: int
    rank: int
    kept_probability: float  # InfoCons's, on the validation clouds
    method: Method = "infocons"  # whose scores `explain` gives. The rest are its settings
    lime: LimeConfig = LimeConfig()
    refining_queries: int = 1000
    deleted_share: float = 0.5


@dataclass(frozen=True)
class Concept:
    points: int  # of the user's
    score: float
    probability_drop: float | None  # in the predicted class when it is deleted; None if nothing would be left


@dataclass(frozen=True)
class Explanation:
    """One cloud explained. `scores` and `members` are in its own order, with NaN and -1 at a point not finite."""

    cloud: Cloud
    prediction: str
    probability: float
    scores: np.ndarray
    members: np.ndarray  # each point's place in `concepts`
    concepts: list[Concept]  # highest score first


def group(points: np.ndarray, scores: np.ndarray, levels: int) -> np.ndarray:
    """Concepts, numbered by falling mean score: k-means on the scores, then each level's connected pieces."""
    means = np.quantile(scores, (np.arange(levels) + 0.5) / levels)
    for _ in range(100):  # Lloyd's rule, which in one dimension needs no random start
        level = np.abs(scores[:, None] - means).argmin(axis=1)
        means = np.array([scores[level == each].mean() for each in np.unique(level)])
    others = KDTree(points).query(points, min(9, len(points)))[1]
    rows, columns = np.nonzero(level[others] == level[:, None])
    graph = coo_array((np.ones(len(rows)), (rows, others[rows, columns])), shape=(len(points), len(points)))
    pieces = connected_components(graph, directed=False)[1]
    return np.argsort(np.argsort(-np.bincount(pieces, scores) / np.bincount(pieces), kind="stable"))[pieces]


@dataclass(frozen=True)
class Explainer:
    card: Card
    classifier: Classifier
    bottleneck: Bottleneck

    def save(self, folder: Path) -> None:
        self.card.write_to(folder, classifier=self.classifier.module, explainer=self.bottleneck)

    @classmethod
    def load(cls, folder: str | Path, module: nn.Module | None = None, device: str = "cpu") -> Self:
        """Load a saved explainer. For a classifier of your own, pass a `module` to load its weights into."""
        card = Card.read_from(folder)
        if card.model in BUILT_IN_MODELS:
            module = build_classifier(InfoConsConfig(model=card.model, model_args=card.model_args), len(card.classes))
        elif module is None:
            raise UsageError(f"This explainer belongs to {card.model!r}. Pass that model and its model_args too.")
        bottleneck = Bottleneck(card.channels, card.rank)
        load_weights(module, Path(folder, "classifier.safetensors"))
        load_weights(bottleneck, Path(folder, "explainer.safetensors"))
        return cls(card, Classifier(module, card.view).eval().to(device), bottleneck.to(device))

    @torch.no_grad()
    def explain(self, cloud: Cloud, levels: int = 4) -> Explanation:
        """Score a cloud and form concepts. Points beyond the `view.points` seen take the score of those nearby."""
        device, view = self.bottleneck.project.weight.device, self.card.view
        placed = cloud.placed(view)
        usable = cloud.usable
        shown = cloud.shown(view)
        seen = torch.tensor(placed[shown], device=device)[None]
        probability, predicted = self.classifier(seen)[0].softmax(0).max(0)
        own = self._scores(seen, predicted[None])
        pieces = group(placed[shown], own[0].cpu().numpy(), levels)

        scores, members = np.full(len(placed), np.nan, np.float32), np.full(len(placed), -1, np.int32)
        batches = torch.tensor(placed[usable], device=device)[None].split(_POINTS_AT_ONCE, 1)
        scores[usable] = torch.cat([interpolate(own, seen, batch)[0] for batch in batches]).cpu().numpy()
        members[usable] = pieces[KDTree(placed[shown]).query(placed[usable])[1]]
        scores[shown], members[shown] = own[0].cpu().numpy(), pieces

        concepts = []
        for number in range(pieces.max() + 1):
            left = seen[:, pieces != number]
            drop = float(probability - self.classifier(left)[0].softmax(0)[predicted]) if left.shape[1] > 1 else None
            score = float(own[0, pieces == number].double().mean())  # as `group` ranked them
            concepts.append(Concept(int((members == number).sum()), score, drop))
        return Explanation(cloud, self.card.classes[predicted], float(probability), scores, members, concepts)

    def _scores(self, clouds: Tensor, classes: Tensor) -> Tensor:
        card = self.card
        deletion = DeletionConfig(share=card.deleted_share)
        config = InfoConsConfig(lime=card.lime, refining_queries=card.refining_queries, deletion=deletion)
        with torch.random.fork_rng([]):  # so that a cloud always gets the same explanation
            torch.default_generator.manual_seed(0)
            return make_scorer(card.method, config, self.classifier, self.bottleneck)(clouds, classes)
