"""Finding a column by its name, and giving it its type."""

import math
import re
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from heliostat.errors import UsageError, did_you_mean

Columns = Sequence[str] | Mapping[str, type | None]
"""The columns to read, by name or with a type each: float, int, bool, str, or None to infer it."""

ARROW_TYPES = {float: pa.float64(), int: pa.int64(), bool: pa.bool_(), str: pa.string()}

_MISSING = r"(?i)^(#?n/?a|null|none)?$"
_INTEGER = r"^-?\d+$"
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)$"
_CODE = r"^(0\d+|\d{19,})$"  # a postcode or a long id would lose digits as a number
_DECIMAL_COMMA = r"^([-+]?\d+),(\d+([eE][-+]?\d+)?)$"
_DRESSED_NUMBER = re.compile(r"[-−(]?[$€£]?(\d+|\d{1,3}([.,'\s]\d{3})+)([.,]\d+)?\s?[%€)-]?|#[A-Z/0]+[!?]")


def find_column(wanted: str, names: Collection[str], place: str) -> str:
    """The name among `names` that is `wanted`, if need be in another letter case, or as words: `New obs`."""
    if wanted in names:
        return wanted
    matches = [name for name in names if _as_words(name) == _as_words(wanted)]
    if len(matches) > 1:
        raise UsageError(f"{place}: {wanted!r} could be {' or '.join(map(repr, matches))}. Spell it exactly.")
    if not matches:
        raise UsageError(f"{place} has no column {wanted!r}.{did_you_mean(wanted, names)}")
    return matches[0]


def _as_words(name: str) -> list[str]:
    return name.casefold().replace("_", " ").split()


def infer(cells: pa.ChunkedArray, place: str, *, decimal_comma: bool) -> pa.ChunkedArray:
    """A CSV column as integers, floats or booleans if every cell is one, and otherwise as text."""
    values = _as_literals(cells, decimal_comma)
    present = values.drop_null()
    if not len(present):
        return cells if cells.null_count < len(cells) else pa.chunked_array([pa.nulls(len(cells))])
    if pc.all(_match(present, "(?i)^(true|false)$")).as_py():
        return convert(cells, pa.bool_(), place)
    if pc.any(_match(present, _CODE)).as_py():
        return cells
    strays = present.filter(pc.invert(_match(present, _NUMBER)))
    if not len(strays):
        return values.cast(pa.int64() if pc.all(_match(present, _INTEGER)).as_py() else pa.float64())
    # As text, a column of numbers with a slip in it would be dropped or taken for labels without a word.
    one_slip = len(strays) == 1 and len(present) >= 5
    if one_slip or all(_DRESSED_NUMBER.fullmatch(stray.as_py()) for stray in strays):
        raise _bad_cell(cells, pc.index(values, strays[0]).as_py(), place, "a number")
    return cells


def convert(cells: pa.ChunkedArray, to: pa.DataType, place: str, *, decimal_comma: bool = False) -> pa.ChunkedArray:
    """`cells` as the type `to`, or an error that shows the first cell that is not of it."""
    values = cells
    is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    if is_text and to in (pa.float64(), pa.int64(), pa.bool_()):
        values = _as_literals(cells, decimal_comma)
        if to == pa.int64():
            values = pc.replace_substring_regex(values, r"^\+?(-?\d+)(\.0*)?$", r"\1")
            values = _without_exponents(values)
    if (converted := _cast(values, to)) is not None:
        return converted
    good, bad = 0, len(values)  # bisect: the first `good` cells convert, and the first `bad` do not
    for _ in range(math.ceil(math.log2(max(bad, 1)))):
        middle = (good + bad) // 2
        good, bad = (good, middle) if _cast(values[:middle], to) is None else (middle, bad)
    kinds = {pa.float64(): "a number", pa.int64(): "a whole number", pa.bool_(): "true or false"}
    raise _bad_cell(cells, bad - 1, place, kinds.get(to, f"of the type {to}"))


def _without_exponents(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """`1.5E+03` as `1500`. Spreadsheets and NumPy write whole numbers so."""
    is_scaled = _match(values, r"^[-+]?\d+\.?\d*[eE]\+?(0?\d|1[0-4])$").fill_null(False)
    if not pc.any(is_scaled).as_py():
        return values
    numbers = pc.if_else(is_scaled, values, "0").cast(pa.float64())
    is_exact = pc.and_(pc.equal(numbers, pc.floor(numbers)), pc.less(pc.abs(numbers), 2.0**53))
    digits = pc.if_else(is_exact, numbers, 0).cast(pa.int64()).cast(values.type)
    return pc.if_else(pc.and_(is_scaled, is_exact), digits, values)


def _cast(values: pa.ChunkedArray, to: pa.DataType) -> pa.ChunkedArray | None:
    try:
        return values.cast(to)
    except pa.ArrowException:
        return None


def _as_literals(cells: pa.ChunkedArray, decimal_comma: bool) -> pa.ChunkedArray:
    """Cells with the marks for a missing value as nulls, and decimal commas as points."""
    values = pc.if_else(_match(cells, _MISSING), None, cells)
    if decimal_comma and pc.any(_match(values, _DECIMAL_COMMA)).as_py():
        if pc.any(pc.match_substring(values, ".")).as_py():  # then 1.234 may well be a thousand
            return values
        return pc.replace_substring_regex(values, _DECIMAL_COMMA, r"\1.\2")
    return values


def _match(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, pattern)


def _bad_cell(cells: pa.ChunkedArray, index: int, place: str, expected: str) -> UsageError:
    advice = " Write numbers plainly, like -1234.5, and leave a missing one empty." * ("number" in expected)
    return UsageError(f"{place}, data row {index + 1}: {cells[index].as_py()!r:.60} is not {expected}.{advice}")
