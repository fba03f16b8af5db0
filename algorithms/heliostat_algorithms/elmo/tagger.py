"""A trained model: it ranks labels for texts or features, and is saved as a folder that needs nothing else."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from pydantic import Field
from scipy.sparse import csr_array
from torch import Tensor

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.saving import ModelCard
from heliostat_algorithms.common.training import ALONE, Workers, best_device
from heliostat_algorithms.elmo.config import EncoderConfig, HeadConfig
from heliostat_algorithms.elmo.dataset import LabelSet, fitted
from heliostat_algorithms.elmo.head import Diverged, Head, Pairs
from heliostat_algorithms.elmo.labels import Vocabulary
from heliostat_algorithms.elmo.matrices import checked, read_sparse_text
from heliostat_algorithms.elmo.reading import Inputs, are_texts, as_texts
from heliostat_base.errors import UsageError

if TYPE_CHECKING:
    from heliostat_algorithms.elmo.encoder import Encoder

_LABELS, _ENCODER = "labels.parquet", "encoder"
_TEXTS_AT_ONCE = 4096  # enough for texts of like length to share a pass


class Description(ModelCard):
    FILE = "elmo.json"
    KIND = "a saved tagger"
    head: HeadConfig  # with the chunk size that training chose
    encoder: EncoderConfig | None
    features: int  # without the bias
    batch_size: int
    train_rows: int
    labels_are_listed: bool
    validation: dict[str, float] = Field({})

    @property
    def input_width(self) -> int | None:
        return None if self.encoder else self.features


def read_labels(folder: Path, description: Description) -> LabelSet:
    with refusing(f"Cannot read the labels of {folder}", OSError, pa.ArrowException):
        table = pq.read_table(folder / _LABELS, columns=["name", "train_rows", "has_weights"])
    vocabulary = Vocabulary(table["name"].to_pylist(), description.labels_are_listed)
    kept = np.flatnonzero(table["has_weights"].to_numpy())
    return LabelSet(vocabulary, table["train_rows"].to_numpy(), description.train_rows, kept)


def dense_features(rows: Inputs, device: torch.device) -> Tensor:
    return torch.tensor(rows.toarray() if isinstance(rows, csr_array) else rows, dtype=torch.float32, device=device)


def with_bias(features: Tensor, config: HeadConfig) -> Tensor:
    return torch.nn.functional.pad(features, (0, 1), value=1.0) if config.bias else features


@dataclass
class Tagger:
    """Ranks labels. With several workers, each holds its share of the head and all must call the same methods."""

    description: Description
    labels: LabelSet
    head: Head
    encoder: "Encoder | None"

    @classmethod
    def load(cls, folder: Path | str, device: str = "cpu", workers: Workers = ALONE) -> "Tagger":
        folder = Path(folder)
        description, encoder = Description.read_from(folder), None
        labels, stored = read_labels(folder, description), description.head
        width, chunk = description.features + stored.bias, stored.chunk_labels or 1
        head = Head(stored, len(labels.kept), width, chunk_labels=chunk, workers=workers, device=device)
        head.load(folder)
        if description.encoder:
            from heliostat_algorithms.elmo.encoder import Encoder

            encoder = Encoder.load(str(folder / _ENCODER), description.encoder, device)
        return cls(description, labels, head, encoder)

    def save(self, folder: Path) -> None:
        self.head.save(folder, weights_only=True)
        if self.head.workers.rank:
            return
        names, has_weights = self.labels.vocabulary.names, np.zeros(len(self.labels.label_rows), bool)
        has_weights[self.labels.kept] = True
        table = pa.table({"name": names, "train_rows": self.labels.label_rows, "has_weights": has_weights})
        pq.write_table(table, folder / _LABELS)
        if self.encoder:
            self.encoder.save(folder / _ENCODER)
        self.description.write_to(folder)

    def predict(self, inputs: Sequence[str] | Inputs, k: int = 5) -> list[list[tuple[str, float]]]:
        """Each row's best `k` label names with their probabilities, best first."""
        if k < 1:
            raise UsageError(f"k must be 1 or more, not {k}.")
        if isinstance(inputs, np.ndarray | csr_array) and inputs.ndim == 2:
            rows = checked(inputs, "The input")
        elif isinstance(inputs, str) or not all(isinstance(text, str) for text in inputs):
            raise UsageError("The input must be a list of texts, or a matrix with a row of features for each item.")
        else:
            rows = as_texts(list(inputs))
        return self.named(*self.rank(fitted(rows, self.description.input_width, "The input"), k))

    def named(self, labels: np.ndarray, scores: np.ndarray) -> list[list[tuple[str, float]]]:
        names = self.labels.vocabulary.names
        rows = (zip(*row, strict=True) for row in zip(labels.tolist(), scores.tolist(), strict=True))
        return [[(names[label], score) for label, score in row if label >= 0] for row in rows]

    def rank(self, inputs: Inputs, k: int, blocked: csr_array | None = None) -> tuple[np.ndarray, np.ndarray]:
        """[rows, k] label numbers, with -1 where none is left, and their probabilities. Texts may come embedded."""
        count, head = inputs.shape[0], self.head
        labels, scores = np.empty((count, k), np.int64), np.empty((count, k), np.float32)
        blocked = None if blocked is None else blocked[:, self.labels.kept]
        for start in range(0, count, _TEXTS_AT_ONCE):
            block = inputs[start : start + _TEXTS_AT_ONCE]
            if self.encoder and are_texts(block):
                block = self.encoder.embed(block, head.workers).numpy()
            for first in range(0, block.shape[0], self.description.batch_size):
                features = dense_features(block[first : first + self.description.batch_size], head.device)
                if not features.isfinite().all():
                    raise Diverged("The encoder's features are not finite.")
                rows = slice(start + first, start + first + len(features))
                pairs = None if blocked is None else Pairs.of(blocked[rows], head.device)
                ranking = head.rank(with_bias(features, head.config), k, pairs)
                labels[rows] = ranking.labels.cpu().numpy()
                scores[rows] = ranking.scores.cpu().numpy()
        return np.where(labels < 0, -1, self.labels.kept[labels]), scores


def load_text_tagger(folder: Path) -> Callable[..., list[str]]:
    """Load a tagger for MLflow, answering in JSON lists. A numeric one takes rows such as `5:0.2 9:1.1`."""
    tagger = Tagger.load(folder, best_device())

    def predict(texts: list[str], top_k: int = 5) -> list[str]:
        inputs = texts if tagger.encoder else read_sparse_text([f"0 {row}" for row in texts], "The input")[0]
        rows = ([{"label": name, "score": score} for name, score in row] for row in tagger.predict(inputs, top_k))
        return [json.dumps(row, ensure_ascii=False) for row in rows]

    return predict
