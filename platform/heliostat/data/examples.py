"""Numeric features with optional labels, from a table, NumPy files or LIBSVM text."""

import io
import logging
import math
import os
import zipfile
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heliostat.data import files
from heliostat.data.files import data_files, format_of, load, read_lines, reading, suffix_of
from heliostat.data.settings import refuse_settings
from heliostat.data.sources import Source, SourceFile, list_files
from heliostat.data.tables import read_table
from heliostat_base.errors import UsageError
from heliostat_base.tables import find_column, first_column

LABEL_NAMES = ("label", "labels", "target", "class", "y")
FEATURE_NAMES = ("x", "features", "data", "images", "embeddings")
ID_NAMES = ("id", "index")
BUILT_IN = {"builtin:breast_cancer": "load_breast_cancer", "builtin:digits": "load_digits"}  # scikit-learn's copies


@dataclass(frozen=True)
class Examples:
    """An array of features with a row for each example, and their labels if there are any."""

    features: np.ndarray  # rows first; finite
    labels: np.ndarray | None  # one number or string for each row
    columns: list[str] | None = None  # a table's name for each feature


def read_examples(source: Source, label: str | None = None, *, ignore: Collection[str] = ()) -> Examples:
    """Read features and labels. `label` is needed if none is in `LABEL_NAMES`; `ignore` leaves columns out."""
    if source in BUILT_IN:
        from sklearn import datasets

        return Examples(*getattr(datasets, BUILT_IN[str(source)])(return_X_y=True))
    listed = list_files(source)
    if len(listed) == 1 and suffix_of(listed[0]) in (".npy", ".npz"):
        refuse_settings(os.fspath(source))
        examples = _from_arrays(read_arrays(listed[0]), str(source), label)
    elif format_of(data_files(source)[0]) == "text":
        examples = _from_libsvm(source)
    else:
        examples = _from_table(read_table(source), str(source), label, ignore)
    if not examples.features.size:
        raise UsageError(f"{source} holds no features.")
    finite = np.isfinite(examples.features)
    if not finite.all():
        row, column = np.argwhere(~finite.reshape(len(finite), -1))[0]
        name = repr(examples.columns[column]) if examples.columns else f"feature {column + 1}"
        raise UsageError(f"{source}, data row {row + 1}: {name} is missing or not finite.")
    labels = examples.labels
    if labels is not None and labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise UsageError(f"{source}, data row {np.argmin(np.isfinite(labels)) + 1}: the label is missing.")
    return examples


def read_arrays(file: SourceFile) -> dict[str, np.ndarray]:
    """The arrays of an .npz file by name, or that of an .npy file as `x`. Nothing is unpickled."""
    _refuse_beyond_limit(file.path, file.size)
    with reading(file), file.open() as stream:
        try:
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"x": loaded}
            _refuse_beyond_limit(file.path, sum(member.file_size for member in loaded.zip.infolist()))
            return dict(loaded)
        except UsageError:
            raise
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UsageError(f"{file.path} is not a whole, unpacked NumPy file of numbers or text.") from error


def _refuse_beyond_limit(place: Source, size: int) -> None:
    if size > files.MAX_BYTES_IN_MEMORY:
        limit = f"{files.MAX_BYTES_IN_MEMORY / 2**30:g} GiB"
        raise UsageError(f"{place} holds more than {limit} of features, the most that is read into memory at once.")


def _from_arrays(arrays: dict[str, np.ndarray], place: str, label: str | None) -> Examples:
    label = find_column(label, arrays, place) if label else first_column(LABEL_NAMES, arrays)
    labels = arrays.pop(label) if label else None
    name = next(iter(arrays)) if len(arrays) == 1 else first_column(FEATURE_NAMES, arrays)
    if name is None:
        raise UsageError(f"{place} holds {', '.join(arrays) or 'labels alone'}. Save the features as x.")
    features = arrays[name]
    if features.dtype.kind not in "biuf" or features.ndim < 2:
        raise UsageError(f"{place}: features must be rows of numbers, not {features.dtype} of shape {features.shape}.")
    if labels is not None and labels.shape not in ((len(features),), (len(features), 1)):
        raise UsageError(f"{place} has {len(features):,} rows of features, but labels of shape {labels.shape}.")
    return Examples(features, None if labels is None else labels.ravel())


def _from_libsvm(source: Source) -> Examples:
    from sklearn.datasets import load_svmlight_file

    lines = load(source, data_files(source), read_lines, len)
    try:
        sparse, labels = load_svmlight_file(io.BytesIO("\n".join(lines).encode()))
    except (ValueError, OverflowError) as error:
        raise UsageError(
            f"{source} is not LIBSVM text, such as `1 3:0.5 7:2` ({error}). A table's name must end in .csv or .tsv."
        ) from error
    _refuse_beyond_limit(source, math.prod(sparse.shape) * sparse.dtype.itemsize)
    return Examples(sparse.toarray(), labels)


def _from_table(table: pa.Table, place: str, label: str | None, ignore: Collection[str]) -> Examples:
    names = table.column_names
    label = find_column(label, names, place) if label else first_column(LABEL_NAMES, names)
    left_out = {label, *(find_column(name, names, place) for name in ignore)}
    ids = [name for name in names if name.casefold() in ID_NAMES and name not in left_out]
    for name in ids:
        if name.casefold() == "index" and _may_be_a_feature(table[name]):
            logging.getLogger("heliostat").warning(
                f"{place}: the column {name!r} is left out as the rows' numbers, although it does not count upwards. "
                "Rename it if it is a feature, or else name it in `ignore`."
            )
    left_out |= set(ids)
    labels = None
    if label:
        if table[label].null_count:
            row = pc.index(table[label].is_null(), True).as_py()
            raise UsageError(f"{place}, data row {row + 1}: the label is missing.")
        labels = np.array(table[label].to_pylist())
    kept = [name for name in names if name not in left_out]
    if len(kept) == 1 and (encoded := _encoded_images(table[kept[0]])):
        return Examples(_pixels(encoded, f"{place}, column {kept[0]!r}"), labels)
    blocks, columns = [np.empty((len(table), 0))], []
    for name in kept:
        block = _numbers(table[name], f"{place}, column {name!r}")
        blocks.append(block)
        columns += [name] if block.shape[1] == 1 else [f"{name}[{index}]" for index in range(block.shape[1])]
    return Examples(np.hstack(blocks), labels, columns)


def _may_be_a_feature(cells: pa.ChunkedArray) -> bool:
    """Whether a column called `index` may be a feature. A shuffled table's row numbers look like one too."""
    if pa.types.is_integer(cells.type):
        return not (np.diff(cells.to_numpy().astype(float)) > 0).all()
    return pa.types.is_floating(cells.type)


def _encoded_images(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return a column's encoded images: bytes, or Hugging Face's `{bytes, path}`."""
    if pa.types.is_struct(cells.type) and "bytes" in cells.type.names:
        return pc.struct_field(cells, "bytes")
    return cells if pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type) else None


def _pixels(encoded: pa.ChunkedArray, place: str) -> np.ndarray:
    from PIL import Image

    from heliostat_base.images import grey_or_rgb

    images: list[np.ndarray] = []
    for row, cell in enumerate(encoded, start=1):
        try:
            images.append(np.asarray(grey_or_rgb(Image.open(io.BytesIO(cell.as_py() or b"")))))
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise UsageError(f"{place}, data row {row}: not an image that can be read.") from error
        if (shape := images[-1].shape) != images[0].shape:
            raise UsageError(f"{place}, data row {row}: an image of shape {shape}, after ones of {images[0].shape}.")
        _refuse_beyond_limit(place, images[0].nbytes * len(encoded))
    return np.stack(images)


def _numbers(cells: pa.ChunkedArray, place: str) -> np.ndarray:
    """A column of numbers, or of equally long lists of them, as (rows, width). A missing number becomes NaN."""
    values, width = cells, 1
    if pa.types.is_nested(cells.type) and hasattr(cells.type, "value_type"):
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        values, width = pc.list_flatten(cells), lengths[0]
        if (row := np.argmax(lengths != width)) > 0:
            raise UsageError(f"{place}, data row {row + 1}: {lengths[row]} numbers, where the first row has {width}.")
    if not any(is_kind(values.type) for is_kind in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)):
        raise UsageError(f"{place} does not hold numbers. Name it as the label, encode it, or leave it out.")
    return values.cast(pa.float64(), safe=False).to_numpy().reshape(len(cells), width)
