"""A user's rows, ready for a model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from heliostat_algorithms.async_sgd.config import AsyncSGDConfig
from heliostat_algorithms.common.classifiers import Label, encode_labels
from heliostat_base.errors import UsageError


@dataclass(frozen=True)
class Dataset:
    inputs: np.ndarray  # (features - mean) / scale, rows first
    targets: np.ndarray  # places in `classes`, or amounts if there are none
    classes: list[Label] | None
    mean: np.ndarray
    scale: np.ndarray
    columns: list[str] | None

    @classmethod
    def prepare(
        cls, config: AsyncSGDConfig, features: np.ndarray, labels: np.ndarray | None, columns: list[str] | None = None
    ) -> Self:
        if config.task == "classification":
            classes, targets = encode_labels(labels)
        elif labels is None or labels.dtype.kind not in "biuf":
            raise UsageError("task=regression needs a column of numbers to predict. Name it with label=NAME.")
        else:
            classes, targets = None, labels.astype(float)
        features = features.astype(float)
        mean, scale = np.zeros(features.shape[1:]), np.ones(features.shape[1:])
        if config.standardise:
            # A constant column's deviation is rounding error, not always zero.
            mean, scale = features.mean(axis=0), np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), 1.0)
        return cls((features - mean) / scale, targets, classes, mean, scale, columns)
