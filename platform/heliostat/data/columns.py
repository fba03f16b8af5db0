"""Giving a column its type."""

import logging
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from heliostat_base.errors import UsageError

Columns = Sequence[str] | Mapping[str, type | None]
"""The columns to read, by name or with a type each: float, int, bool, str, or None to infer it."""

ARROW_TYPES = {float: pa.float64(), int: pa.int64(), bool: pa.bool_(), str: pa.string()}

_KINDS = {pa.float64(): "a number", pa.int64(): "a whole number", pa.bool_(): "true or false"}
_TEXT = (pa.string(), pa.large_string())
_MISSING = ["", "na", "n/a", "#na", "#n/a", "null", "none"]
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|inf|infinity))$"
_CODE = r"^(0[\dxX]\w*|-?\d{19,})$"  # a postcode or a long id would lose digits as a number
_DRESSED_NUMBER = r"^([-+−(]?[$€£]?(\d+|\d{1,3}([.,'’\pZ]\d{3})+)([.,]\d+)?([eE][-+]?\d+)?\s?[%€)-]?|#[A-Z/0]+[!?])$"
_PROBED_CELLS = 200
_match = pc.match_substring_regex


def infer(cells: pa.ChunkedArray, place: str, decimal: str) -> pa.ChunkedArray:
    """Type a CSV column as integers, floats or booleans if every cell is one, and otherwise keep it as text."""
    if cells.null_count == len(cells):
        return pa.chunked_array([pa.nulls(len(cells))])
    for to in (pa.int64(), pa.float64(), pa.bool_()):
        if (typed := _cast(cells, to, decimal)) is not None and typed.null_count < len(typed):
            return cells if _has_codes(cells, typed) else typed
    head = _as_literals(cells[:_PROBED_CELLS], decimal).drop_null()
    if len(head) and not _any(head, f"{_NUMBER}|{_DRESSED_NUMBER}"):
        return cells  # plain text, which need not be searched to its end
    is_stray = pc.invert(_match(_as_literals(cells, decimal), _NUMBER))
    strays, numbers = cells.filter(is_stray), cells.filter(pc.invert(is_stray))
    if not len(strays) or _any(cells, _CODE):
        return cells
    # As text, a column of numbers with a slip in it would be passed over by a job that takes all the numbers.
    fault = _bad_cell(cells, pc.index(is_stray, True).as_py(), place, pa.float64())
    is_dressed = pc.all(_match(strays, _DRESSED_NUMBER)).as_py()
    if is_dressed and (decimal != "point" if _any(strays, r"^[-+]?\d.*,.*\d$") else len(numbers)):
        raise fault
    if len(strays) == 1 and len(numbers) >= 4 and _any(numbers, "[.,]"):  # fractions are no labels
        raise fault
    if is_dressed or len(numbers) >= 4 * len(strays):  # prices, or labels such as 0, 1 and other
        logging.getLogger("heliostat").warning(f"{fault} The column is read as text.")
    return cells


def _has_codes(cells: pa.ChunkedArray, typed: pa.ChunkedArray) -> bool:
    if typed.type == pa.bool_():
        return pc.min(pc.binary_length(cells)).as_py() == 1  # Arrow takes 0 and 1 among true and false
    if pc.max(pc.abs(typed)).as_py() < 1e18:  # the pattern is slow, so it sees only cells that start like a code
        cells = cells.filter(pc.and_(pc.greater_equal(cells, "00"), pc.less(cells, "1")))
    return _any(cells, _CODE)


def convert(cells: pa.ChunkedArray, to: pa.DataType, place: str, decimal: str = "") -> pa.ChunkedArray:
    """Convert `cells` to the type `to`, or raise an error that shows the first cell that does not fit."""
    if (converted := _cast(cells, to, decimal)) is not None:
        return converted
    values = cells
    if to == pa.int64() and cells.type in _TEXT:  # spreadsheets and NumPy write whole numbers as 12.0 or 1.5E+03
        values = pc.replace_substring_regex(_as_literals(cells, decimal), r"^\+?(-?\d+)(\.0*)?$", r"\1")
        if (floats := _cast(values, pa.float64(), "")) is not None and pc.max(pc.abs(floats)).as_py() < 2**53:
            values = floats
        if (converted := _cast(values, to, "")) is not None:
            return converted
    bad = bisect_left(range(len(values) - 1), True, key=lambda index: _cast(values[: index + 1], to, decimal) is None)
    raise _bad_cell(cells, bad, place, to)


def _cast(cells: pa.ChunkedArray, to: pa.DataType, decimal: str) -> pa.ChunkedArray | None:
    """Cast the cells, or return None. The first are tried alone, since a cast that fails goes on to the end."""
    is_parsed = cells.type in _TEXT and to in _KINDS
    with suppress(pa.ArrowException):
        if not is_parsed or decimal != "comma":
            cells[:_PROBED_CELLS].cast(to)
            return cells.cast(to)
    with suppress(pa.ArrowException):
        if is_parsed:
            _as_literals(cells[:_PROBED_CELLS], decimal).cast(to)
            return _as_literals(cells, decimal).cast(to)
    return None


def _as_literals(cells: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    """Cells with the marks for a missing value as nulls, and numbers with a decimal point and no other mark.

    `decimal` is the setting. Without one it is "", or "either" where semicolons leave the comma free.
    """
    values = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(_MISSING)), None, cells)
    if decimal in ("point", "comma"):
        mark, thousands = (r"\.", r"[,'’\pZ]") if decimal == "point" else (",", r"[.'’\pZ]")
        is_grouped = _match(values, rf"^[-+]?[1-9]\d?\d?({thousands}\d{{3}})+({mark}\d*)?$")
        values = pc.if_else(is_grouped, pc.replace_substring_regex(values, thousands, ""), values)
    if decimal == "comma" or (decimal == "either" and not _any(values, r"\.")):
        return pc.replace_substring(values, ",", ".")  # beside a point, 1.234 may well be a thousand
    return values


def _any(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(_match(cells, pattern)).as_py())


def sums_of(table: pa.Table) -> np.ndarray:
    """For each column of a CSV batch, the sum of the cells that are numbers."""
    columns = (_as_literals(cells, table.schema.metadata[b"decimal"].decode()) for cells in table.columns)
    return np.array([pc.sum(each.filter(_match(each, _NUMBER)).cast(pa.float64())).as_py() or 0 for each in columns])


def _bad_cell(cells: pa.ChunkedArray, index: int, place: str, to: pa.DataType) -> UsageError:
    expected = _KINDS.get(to, f"of the type {to}")
    advice = " Write numbers plainly, like -1234.5, or add #decimal=point or #decimal=comma to the file's name."
    fault = f"{place}, data row {index + 1}: {cells[index].as_py()!r:.60} is not {expected}."
    return UsageError(fault + advice * ("number" in expected))
