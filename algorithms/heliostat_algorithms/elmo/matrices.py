"""Numeric features and label matrices in the formats of the field: sparse text, SciPy and NumPy."""

import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from heliostat_algorithms.elmo.labels import Tags
from heliostat_base.errors import UsageError

_HEADER = re.compile(r"\d+\s+\d+(\s+\d+)?")
_SPARSE_ROW = re.compile(r"[-+.\d,\s]*?(\b\d+:[-+.\deE]+\s*)+(#.*)?")


def is_sparse_text(first_lines: Sequence[str]) -> bool:
    """Whether the lines are rows like `3,17 5:0.2 9:1.1`, with or without a header."""
    filled = [line for each in first_lines if (line := each.strip()) and not line.startswith("#")]
    rows = filled[1:] if filled and _HEADER.fullmatch(filled[0]) else filled
    with_pairs = [row for row in rows if not re.fullmatch(r"[\d,]+", row)]
    # Only the start of a row is judged, so that a slip further on is reported with its line.
    starts = (" ".join(re.sub(r",\s+", ",", row).split()[:2]) for row in with_pairs[:2])
    return bool(with_pairs) and all(map(_SPARSE_ROW.fullmatch, starts))


def read_sparse_text(lines: Iterable[str], place: str) -> tuple[csr_array, Tags | None]:
    """Read the `column:value` pairs, and the labels in front of them. A header is `rows columns [labels]`."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if not line.startswith("#"))
    first = next(numbered, (1, ""))
    header = list(map(int, first[1].split())) if _HEADER.fullmatch(first[1].strip()) else []
    rows = RowBuilder()
    labels: list[list[str]] = []
    for number, line in numbered if header else chain([first], numbered):
        words = line.partition("#")[0].split()
        if not words and (not header or len(labels) >= header[0]):
            continue  # only a header can tell an empty row from an empty line
        count = next((index for index, word in enumerate(words) if ":" in word), len(words))
        labels.append([label.removesuffix(".0") for label in " ".join(words[:count]).replace(",", " ").split()])
        rows.add((word.split(":") for word in words[count:]), f"{place}, line {number}", "column:value")
    if header and len(labels) != header[0]:
        raise UsageError(f"{place} has {len(labels):,} rows, but its header says {header[0]:,}.")
    tags, used = None, set(chain.from_iterable(labels))
    if "-1" in used and used <= {"-1", "+1", "1"}:  # LIBSVM's two classes
        tags = Tags.of_names([[label.removeprefix("+") for label in row] for row in labels], place)
    elif used:
        tags = Tags.of_numbers(labels, place, header[2] if header[2:] else None)
    return rows.matrix(place, header[1] if header else None), tags


def matrix_of(arrays: Mapping[str, np.ndarray], place: str) -> np.ndarray | csr_array:
    """Rebuild the matrix that `scipy.sparse.save_npz` or `numpy.save` wrote, in fp32."""
    try:
        if "format" in arrays:
            matrix = _scipy_matrix(arrays)
        else:
            (matrix,) = arrays.values()
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise ValueError(f"it holds {matrix.dtype} of shape {matrix.shape}")
    except (KeyError, TypeError, ValueError) as error:
        reason = f"it holds {', '.join(arrays)}" if len(arrays) > 1 and "format" not in arrays else error
        raise UsageError(f"{place} is not one matrix of numbers, dense or CSR, CSC or COO: {reason}.") from None
    return checked(matrix.astype(np.float32, copy=False), place)


def checked(matrix: np.ndarray | csr_array, place: str) -> np.ndarray | csr_array:
    is_finite = np.isfinite(matrix.data if isinstance(matrix, csr_array) else matrix)
    if not is_finite.all():
        starts = matrix.indptr if isinstance(matrix, csr_array) else np.arange(len(matrix)) * matrix.shape[1]
        row = np.searchsorted(starts, is_finite.argmin(), side="right")
        raise UsageError(f"{place}, data row {row}: a value is missing or not finite.")
    return matrix


def _scipy_matrix(arrays: Mapping[str, np.ndarray]) -> csr_array:
    kind = arrays["format"].astype(str).item()
    shape = tuple(arrays["shape"])
    if kind == "coo":
        places = tuple(arrays["coords"]) if "coords" in arrays else (arrays["row"], arrays["col"])
        return sparse.coo_array((arrays["data"], places), shape=shape).tocsr()
    build = {"csr": csr_array, "csc": sparse.csc_array}[kind]
    matrix = build((arrays["data"], arrays["indices"], arrays["indptr"]), shape=shape)
    matrix.check_format()  # SciPy's C code trusts the indices
    return matrix.tocsr()


class RowBuilder:
    def __init__(self) -> None:
        self._columns, self._values, self._starts = array("i"), array("f"), [0]

    def add(self, pairs: Iterable[Sequence], place: str, expected: str) -> None:
        try:
            for column, value in pairs:
                self._columns.append(int(column))
                self._values.append(float(value))
        except (ValueError, OverflowError) as error:
            raise UsageError(f"{place}: expected {expected} ({error}).") from None
        self._starts.append(len(self._values))

    def matrix(self, place: str, width: int | None) -> csr_array:
        columns = np.array(self._columns, np.int32)
        width = int(columns.max(initial=-1)) + 1 if width is None else width
        outside = np.flatnonzero((columns < 0) | (columns >= width))
        if len(outside):
            row = np.searchsorted(self._starts, outside[0], side="right")
            raise UsageError(f"{place}, data row {row}: column {columns[outside[0]]} is not in 0 to {width - 1:,}.")
        values = np.array(self._values, np.float32)
        matrix = csr_array((values, columns, self._starts), shape=(len(self._starts) - 1, width))
        matrix.eliminate_zeros()
        return checked(matrix, place)
