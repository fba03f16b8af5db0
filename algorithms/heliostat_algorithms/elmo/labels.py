"""Which rows carry which labels, and one numbering of the labels for all files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from heliostat_algorithms.common.records import QUOTED, unprinted
from heliostat_base.errors import UsageError

MAX_LABELS = 100_000_000
SEPARATORS = {"tab": "\t", "pipe": "|", "semicolon": ";", "comma": ",", "space": " "}


@dataclass(frozen=True)
class Tags:
    """One file's labels: a boolean [rows, labels] matrix, whose columns are named or else only numbered."""

    matrix: csr_array
    place: str  # for messages
    names: list[str] | None = None

    @classmethod
    def of_names(cls, rows: Sequence[Sequence[str]], place: str) -> "Tags":
        numbers: dict[str, int] = {}
        numbered = [[numbers.setdefault(name, len(numbers)) for name in row] for row in rows]
        return cls(cls.of_numbers(numbered, place).matrix, place, list(numbers))

    @classmethod
    def of_numbers(cls, rows: Sequence[Sequence[int | str]], place: str, count: int | None = None) -> "Tags":
        """Build tags from each row's label numbers. `count` is the number of labels, where a header states it."""
        try:
            numbers = np.fromiter(map(int, chain.from_iterable(rows)), np.int64)
        except (ValueError, OverflowError) as error:
            raise UsageError(f"{place}: the labels must be numbers from 0 up ({error}).") from None
        starts = np.cumsum([0, *map(len, rows)])
        if count is not None and count > MAX_LABELS:
            raise UsageError(f"{place} declares {count:,} labels. The limit is {MAX_LABELS:,}.")
        limit = MAX_LABELS if count is None else count
        outside = np.flatnonzero((numbers < 0) | (numbers >= limit))
        if len(outside):
            row = np.searchsorted(starts, outside[0], side="right")
            raise UsageError(f"{place}, data row {row}: label {numbers[outside[0]]} is not in 0 to {limit - 1:,}.")
        return cls(_marks(numbers, starts, count or int(numbers.max(initial=-1)) + 1), place)

    def spelt(self) -> list[str]:
        return list(map(str, range(self.matrix.shape[1]))) if self.names is None else self.names


@dataclass(frozen=True)
class Vocabulary:
    names: list[str]
    is_listed: bool  # it came from a file of names, so a number in the data is a place in that file


def number_alike(parts: Sequence[Tags], known: Vocabulary | None) -> tuple[list[csr_array], Vocabulary]:
    """The parts' matrices over one vocabulary: `known`, followed by the new names in sorted order."""
    names, is_listed = (known.names, known.is_listed) if known else ([], False)
    if known is None and all(part.names is None for part in parts):
        names = max(parts, key=lambda part: part.matrix.shape[1]).spelt()
        return [_marks(part.matrix.indices, part.matrix.indptr, len(names)) for part in parts], Vocabulary(names, False)

    by_name = not is_listed or any(part.names for part in parts)
    numbers = {name: number for number, name in reversed(list(enumerate(names)))} if by_name else {}
    places = [_places_in_list(part, numbers, len(names)) if is_listed else None for part in parts]
    spelt = {name for part, found in zip(parts, places, strict=True) if found is None for name in part.spelt()}
    new = sorted(spelt - numbers.keys(), key=lambda name: (len(name) if name.isdecimal() else np.inf, name))
    numbers |= {name: number for number, name in enumerate(new, start=len(names))}

    matrices = []
    for part, found in zip(parts, places, strict=True):
        columns = np.array([numbers[name] for name in part.spelt()], np.int64) if found is None else found
        matrices.append(_marks(columns[part.matrix.indices], part.matrix.indptr, len(names) + len(new)))
    return matrices, Vocabulary(names + new, is_listed)


def _places_in_list(part: Tags, numbers: dict[str, int], count: int) -> np.ndarray | None:
    """Return each column's place in the list of names, or None if the labels are not given by number."""
    if part.names is None:
        places, highest = np.arange(part.matrix.shape[1]), part.matrix.shape[1] - 1
    elif all(map(str.isdecimal, part.names)) and not numbers.keys() >= set(part.names):
        highest = max(map(int, part.names))
        places = np.array([min(int(name), count) for name in part.names])
    else:
        return None
    if highest >= count:
        raise UsageError(f"{part.place} numbers labels from 0 to {highest:,}, but label_names lists {count:,}.")
    return places


def _marks(numbers: np.ndarray, starts: np.ndarray, count: int) -> csr_array:
    matrix = csr_array((np.ones(len(numbers), bool), numbers, starts), shape=(len(starts) - 1, count), copy=True)
    matrix.sum_duplicates()  # a label that a row repeats counts once
    return matrix


class Splitter:
    """Turns cells or lines into lists of labels. The separator that it finds in one file holds for the next."""

    def __init__(self, separator: str | None) -> None:
        self._separator = SEPARATORS.get(separator, separator) if separator else None

    def split(self, cells: Iterable[Any], place: str, *, are_lines: bool) -> list[list[str]]:
        unpacked = [_unpacked(cell, place) for cell in cells]
        joined = [cell for cell in unpacked if isinstance(cell, str)]
        self._separator = self._separator or _find_separator(joined, place, are_lines)
        rows = (cell.split(self._separator or "\n") if isinstance(cell, str) else cell for cell in unpacked)
        return [[name for each in row if (name := each.strip())] for row in rows]


def _unpacked(cell: Any, place: str) -> str | list[str]:
    """Return a cell's labels, or its text if that has yet to be split. Reads JSON, Python and NumPy lists."""
    if not isinstance(cell, str):
        return [_name(each, place) for each in (cell if isinstance(cell, list) else [cell]) if each is not None]
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")):
        return cell
    if isinstance(listed := unprinted(cell), list):
        return _unpacked(listed, place)
    quoted = [word[1:-1] for word in QUOTED.findall(cell)]  # of a list that holds more than names, such as a nan
    return quoted if cell[1:].lstrip()[0] in "'\"" else cell[1:-1]


def _name(label: Any, place: str) -> str:
    if isinstance(label, float) and label.is_integer():  # pandas makes floats of a column of numbers with gaps
        label = int(label)
    if not isinstance(label, str | int):
        raise UsageError(f"{place}: a label must be a name or a whole number, not {label!r:.60}.")
    return str(label)


def _find_separator(cells: list[str], place: str, are_lines: bool) -> str | None:
    """Guess what separates labels. Lines use spaces by convention, whereas a table's labels often hold spaces."""
    mark = next((mark for mark in "\t|;," if any(mark in cell for cell in cells)), None)
    names = (name.strip() for cell in cells for name in (cell.split(mark) if mark else [cell]))
    spaced = [name for name in names if " " in name]
    if not spaced or mark in ("\t", "|") or (mark and not are_lines):
        return mark
    if not mark and (are_lines or all(name.replace(" ", "").isdecimal() for name in spaced)):
        return " "
    other = next(word for word, each in SEPARATORS.items() if each == (mark or "|"))
    raise UsageError(
        f"{place}: is {spaced[0]!r:.60} one label or several? "
        f"Set layout.label_separator={other} if it is one, and layout.label_separator=space if not."
    )
