"""Scores on held-out rows: P@k, nDCG@k and PSP@k, as the Extreme Classification Repository defines them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from heliostat_algorithms.elmo.config import ElmoConfig
from heliostat_algorithms.elmo.dataset import LabelSet, Split, filtered, fitted
from heliostat_algorithms.elmo.labels import number_alike
from heliostat_algorithms.elmo.reading import Reader
from heliostat_algorithms.elmo.tagger import Tagger

CUTOFFS = (1, 3, 5)
DEPTH = max(CUTOFFS)
COMMONEST = "commonest/"  # the prefix of the floor's metrics


def inverse_propensities(label_rows: np.ndarray, train_rows: int, a: float, b: float) -> np.ndarray:
    """1 + C (n_l + B)^-A with C = (ln n - 1)(B + 1)^A (Jain et al., 2016): rare labels count for more."""
    return 1 + (np.log(train_rows) - 1) * (b + 1) ** a * (label_rows + b) ** -a


def hits_of(ranked: np.ndarray, truth: csr_array) -> np.ndarray:
    """Whether each of [rows, k] ranked labels is true. The label -1 stands for none."""
    rows = np.repeat(np.arange(len(ranked)), ranked.shape[1])
    return (truth[rows, ranked.ravel()].reshape(ranked.shape) != 0) & (ranked >= 0)


def score(ranked: np.ndarray, truth: csr_array, weights: np.ndarray) -> dict[str, float]:
    """Compute each metric as a share. A row without labels counts as missed; `weights` are inverse propensities."""
    hits = hits_of(ranked, truth)
    label_counts = np.diff(truth.indptr)
    discounts = 1 / np.log2(np.arange(max(CUTOFFS)) + 2)

    # The best that a ranking can earn: each row's true labels, heaviest first.
    rows = np.repeat(np.arange(len(ranked)), label_counts)
    true_weights = weights[truth.indices]
    best_weights = true_weights[np.lexsort((-true_weights, rows))]
    places = np.arange(len(rows)) - truth.indptr[rows]

    metrics = {}
    for k in CUTOFFS:
        ideal = discounts.cumsum()[label_counts.clip(1, k) - 1]
        earned = weights[ranked[:, :k]][hits[:, :k]].sum()
        achievable = best_weights[places < k].sum()
        metrics[f"precision_at_{k}"] = float(hits[:, :k].mean())
        metrics[f"ndcg_at_{k}"] = float((hits[:, :k] @ discounts[:k] / ideal).mean())
        metrics[f"psp_at_{k}"] = float(earned / achievable) if achievable else 0.0
    return metrics


def recall_by_frequency(ranked: np.ndarray, truth: csr_array, label_rows: np.ndarray) -> dict[str, tuple[float, int]]:
    """For labels in bands of training rows: the share of their true pairs that were ranked, and those pairs."""
    edges = np.array([0, 1, 3, 10, 30, 100, 1000])
    names = ["0", "1-2", "3-9", "10-29", "30-99", "100-999", "1000+"]

    def pairs_by_band(labels: np.ndarray) -> list[int]:
        return np.bincount(np.digitize(label_rows[labels], edges) - 1, minlength=len(edges)).tolist()

    bands = zip(names, pairs_by_band(ranked[hits_of(ranked, truth)]), pairs_by_band(truth.indices), strict=True)
    return {name: (found / total, total) for name, found, total in bands if total}


@dataclass(frozen=True)
class Scored:
    split: Split
    ranked: np.ndarray  # [rows, DEPTH] label numbers
    probabilities: np.ndarray
    metrics: dict[str, float]
    recall: dict[str, tuple[float, int]]  # by the labels' training rows

    def named(self, prefix: str) -> dict[str, float]:
        return {f"{prefix}{name}": value for name, value in self.metrics.items()}


def evaluate(tagger: Tagger, split: Split, config: ElmoConfig, embedded: np.ndarray | None = None) -> Scored:
    ranked, probabilities = tagger.rank(split.inputs if embedded is None else embedded, DEPTH, split.blocked)
    return _scored(split, ranked, probabilities, tagger.labels, config)


def evaluate_commonest(labels: LabelSet, split: Split, config: ElmoConfig) -> Scored:
    """Score the floor, in which every row gets the labels that were commonest in training."""
    most_blocked = 0 if split.blocked is None else int(np.diff(split.blocked.indptr).max())
    commonest = np.argsort(-labels.label_rows, kind="stable")[: DEPTH + most_blocked]
    ranked = np.tile(np.pad(commonest, (0, DEPTH), constant_values=-1), (len(split), 1))
    if split.blocked is not None:
        ranked = np.take_along_axis(ranked, np.argsort(hits_of(ranked, split.blocked), kind="stable"), axis=1)
    ranked = ranked[:, :DEPTH]
    return _scored(split, ranked, labels.label_rows[ranked] / labels.train_rows, labels, config)


def read_test(tagger: Tagger, reader: Reader, data: str, labels: str | None, test_filter: str | None) -> Split:
    """Read labelled rows for a saved tagger. Labels that it does not know count as missed."""
    inputs, tags = reader.labelled(data, labels, tagger.labels.vocabulary.names)
    (truth,), vocabulary = number_alike([tags], tagger.labels.vocabulary)
    split = Split(fitted(inputs, tagger.description.input_width, data), truth)
    return filtered(split, reader, test_filter, vocabulary, tags.names) if test_filter else split


def prediction_columns(rows: list[list[tuple[str, float]]]) -> dict[str, pa.Array]:
    return {
        "labels": pa.array([[name for name, _ in row] for row in rows], pa.list_(pa.string())),
        "scores": pa.array([[score for _, score in row] for row in rows], pa.list_(pa.float32())),
    }


def _scored(
    split: Split, ranked: np.ndarray, probabilities: np.ndarray, labels: LabelSet, config: ElmoConfig
) -> Scored:
    label_rows = np.pad(labels.label_rows, (0, split.truth.shape[1] - len(labels.label_rows)))
    weights = inverse_propensities(label_rows, labels.train_rows, config.propensity_a, config.propensity_b)
    recall = recall_by_frequency(ranked, split.truth, label_rows)
    return Scored(split, ranked, probabilities, score(ranked, split.truth, weights), recall)
