"""Labels and columns, for methods that fit a table and later apply the result to another."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from heliostat_base.errors import UsageError
from heliostat_base.tables import as_words

Label = bool | int | float | str


def encode_labels(labels: np.ndarray | None) -> tuple[list[Label], np.ndarray]:
    """Return the classes in sorted order, and each row's place among them."""
    if labels is None:
        raise UsageError("The data has no labels. Name their column with label=NAME.")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise UsageError(f"Every row has the label {classes[0].item()!r}, so there is nothing to tell apart.")
    if classes.dtype.kind == "f" and (classes != np.round(classes)).any() and len(classes) > 2:
        raise UsageError(f"The labels are {len(classes):,} different fractions, which look like amounts, not classes.")
    if classes.dtype.kind in "SU":
        spellings: dict[str, str] = {}
        for name in classes.astype(str).tolist():
            if (first := spellings.setdefault(name.strip().casefold(), name)) != name:
                raise UsageError(f"The labels {first!r} and {name!r} differ only in case or spaces. Spell them alike.")
        return list(spellings.values()), codes
    return classes.tolist(), codes


def as_trained(
    features: np.ndarray, columns: Sequence[str] | None, trained_columns: Sequence[str] | None, width: int
) -> np.ndarray:
    """Put new rows' features in the order that a model was trained on. Columns are found in any letter case."""
    if columns and trained_columns and list(columns) != list(trained_columns):
        exact = {name: place for place, name in enumerate(columns)}
        loose = {as_words(name): place for name, place in exact.items()}
        if missing := [name for name in trained_columns if as_words(name) not in loose]:
            raise UsageError(f"The data lacks columns that the model was fitted on: {', '.join(missing[:10])}.")
        features = features[:, [exact.get(name, loose[as_words(name)]) for name in trained_columns]]
    if features[0].size != width:
        raise UsageError(f"The model was fitted on {width:,} features, and the data has {features[0].size:,}.")
    return features


def accuracy(predictions: np.ndarray, labels: np.ndarray) -> float:
    if (predictions.dtype.kind in "SU") != (labels.dtype.kind in "SU"):
        raise UsageError(
            f"The model predicts labels like {predictions[0].item()!r}, and the data has {labels[0].item()!r}."
        )
    if labels.dtype.kind in "SU":
        predictions, labels = (np.strings.lower(np.strings.strip(each.astype(str))) for each in (predictions, labels))
    return float(np.mean(predictions == labels))


def write_predictions(predictions: np.ndarray, folder: Path) -> None:
    """Write each row's prediction as Parquet, which keeps a label's type and holds no formulas."""
    parquet.write_table(pa.table({"prediction": predictions}), folder / "predictions.parquet")
