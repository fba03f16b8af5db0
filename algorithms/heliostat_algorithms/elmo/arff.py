"""Weka's ARFF, sparse or dense, with its labels named as Mulan or MEKA names them."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from scipy.sparse import csr_array

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.records import QUOTED
from heliostat_algorithms.elmo.labels import Tags
from heliostat_algorithms.elmo.matrices import RowBuilder
from heliostat_base.errors import UsageError

_WORD = re.compile(rf"{QUOTED.pattern}|%.*|[{{}}]|[^\s,{{}}%]+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_MEKA_COUNT = re.compile(r"[\s:'\"]-[Cc]\s+(-?\d+)")
_TRUTHS = dict.fromkeys(("no", "n", "false", "f"), 0.0) | dict.fromkeys(("yes", "y", "true", "t"), 1.0)


class _Attribute(NamedTuple):
    name: str
    column: int  # its first, in the matrix
    width: int
    values: dict[str, tuple[int, float]] | None  # each nominal value's column and number, in the declared order

    def entry(self, word: str) -> tuple[int, float]:
        try:
            return (self.column, float(word)) if self.values is None else self.values[word]
        except (KeyError, ValueError):
            pass
        if self.values and _NUMBER.fullmatch(word) and all(map(_NUMBER.fullmatch, self.values)):
            return self.column, float(word)  # 1.0 for 1
        expected = "a number" if self.values is None else f"one of {', '.join(self.values):.60}"
        raise ValueError(f"{self.name} is missing" if word == "?" else f"{self.name} is {word!r:.60}, not {expected}")


def read_arff(lines: Iterable[str], place: str, label_names: Collection[str]) -> tuple[csr_array, Tags | None]:
    """Read features and labels: the attributes in `label_names`, or else those the relation counts, as `-C 6`."""
    worded = ((number, words) for number, line in enumerate(lines, 1) if (words := _words(line)))
    relation, attributes = _header(worded, place)
    # What a sparse row leaves out has the first declared value, which need not be a zero.
    firsts = {index: next(iter(each.values.values())) for index, each in enumerate(attributes) if each.values}
    defaults = {index: entry for index, entry in firsts.items() if entry[1]}
    rows = RowBuilder()
    for number, words in worded:
        try:
            given = _sparse(words, len(attributes)) if words[0] == "{" else _dense(words, len(attributes))
            entries = defaults | {index: attributes[index].entry(_unquoted(word)) for index, word in given}
        except ValueError as error:
            raise UsageError(f"{place}, line {number}: {error}.") from None
        rows.add(sorted(entries.values()), f"{place}, line {number}", "numbers")
    matrix = rows.matrix(place, sum(each.width for each in attributes))

    wanted = set(label_names)
    labels = [each for each in attributes if each.name in wanted]
    if not labels and (counted := _MEKA_COUNT.search(relation)):
        count = int(counted[1])
        labels = attributes[:count] if count >= 0 else attributes[count:]
    is_label = np.zeros(matrix.shape[1], bool)
    for label in labels:
        if label.width > 1:
            values = ", ".join(label.values or ())
            raise UsageError(f"{place}: the label {label.name} must be 0 or 1, or NO or YES, not {values:.60}.")
        is_label[label.column] = True
    tags = Tags(matrix[:, is_label] > 0, place, [label.name for label in labels]) if labels else None
    return matrix[:, ~is_label], tags


def read_mulan_names(lines: Iterable[str], place: str) -> list[str]:
    with refusing(f"{place} is not XML", ElementTree.ParseError):
        elements = ElementTree.fromstring("".join(lines)).iter()
    return [element.attrib["name"] for element in elements if "name" in element.attrib]


def _words(line: str) -> list[str]:
    words = _WORD.findall(line)
    return words[:-1] if words and words[-1][0] == "%" else words


def _unquoted(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word[1:-1]) if word[0] in "'\"" else word


def _header(worded: Iterator[tuple[int, list[str]]], place: str) -> tuple[str, list[_Attribute]]:
    relation, attributes, column = "", list[_Attribute](), 0
    for number, (keyword, *words) in worded:
        match keyword.lower():
            case "@data":
                return relation, attributes
            case "@relation":
                relation = " ".join(words)
            case "@attribute":
                attributes.append(_attribute(words, column, f"{place}, line {number}"))
                column += attributes[-1].width
    raise UsageError(f"{place} has no @data line, so it is not a whole ARFF file.")


def _attribute(words: list[str], column: int, place: str) -> _Attribute:
    """Parse an attribute. Numbers stay, NO and YES are 0 and 1, and any other nominal value gets its own column."""
    if len(words) > 1 and words[1].lower().startswith(("numeric", "real", "integer")):
        return _Attribute(_unquoted(words[0]), column, 1, None)
    if len(words) < 4 or (words[1], words[-1]) != ("{", "}"):
        raise UsageError(f"{place}: only numeric and nominal attributes are read, not {' '.join(words):.60}.")
    name = _unquoted(words[0])
    values = list(map(_unquoted, words[2:-1]))
    if all(map(_NUMBER.fullmatch, values)):
        return _Attribute(name, column, 1, {value: (column, float(value)) for value in values})
    if all(value.lower() in _TRUTHS for value in values):
        return _Attribute(name, column, 1, {value: (column, _TRUTHS[value.lower()]) for value in values})
    columns = {value: column + rank for rank, value in enumerate(sorted(set(values)))}  # alike in every split's file
    return _Attribute(name, column, len(columns), {value: (columns[value], 1.0) for value in values})


def _dense(words: list[str], count: int) -> Iterable[tuple[int, str]]:
    if len(words) != count:
        raise ValueError(f"{len(words)} values for {count} attributes")
    return enumerate(words)


def _sparse(words: list[str], count: int) -> Iterable[tuple[int, str]]:
    indices, values = words[1:-1:2], words[2:-1:2]
    if words[-1] != "}" or len(indices) != len(values) or not all(map(str.isdecimal, indices)):
        raise ValueError("expected pairs of an attribute's number and its value, as in {0 1.5, 7 YES}")
    if (highest := max(map(int, indices), default=-1)) >= count:
        raise ValueError(f"attribute {highest} is not in 0 to {count - 1:,}")
    return zip(map(int, indices), values, strict=True)
