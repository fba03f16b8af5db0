"""Finding a column by its name, and giving it its type."""

import logging
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from heliostat.errors import UsageError, did_you_mean

Columns = Sequence[str] | Mapping[str, type | None]
"""The columns to read, by name or with a type each: float, int, bool, str, or None to infer it."""

ARROW_TYPES = {float: pa.float64(), int: pa.int64(), bool: pa.bool_(), str: pa.string()}

_MISSING = pa.array(["", "na", "n/a", "#na", "#n/a", "null", "none"])
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|inf|infinity))$"
_CODE = r"^(0[\dxX]\w*|\d{19,}|-\d{19,})$"  # a postcode or a long id would lose digits as a number
_THOUSANDS = r"'’ \x{a0}\x{202f}"  # besides the point and the comma
_MARKED_DIGITS = rf"(\d+|\d{{1,3}}([.,{_THOUSANDS}]\d{{3}})+)([.,]\d+)?([eE][-+]?\d+)?"
_MARKED_NUMBER = rf"^[-+]?{_MARKED_DIGITS}$"
_DRESSED_NUMBER = rf"^([-+−(]?[$€£]?{_MARKED_DIGITS}\s?[%€)-]?|#[A-Z/0]+[!?])$"
_PROBED_CELLS = 200


def warn(text: str) -> None:
    logging.getLogger("heliostat").warning(text)


def find_column(wanted: str, names: Collection[str], place: str) -> str:
    """The name among `names` that is `wanted`, if need be in another letter case, or as words: `New obs`."""
    if wanted in names:
        return wanted
    matches = [name for name in names if as_words(name) == as_words(wanted)]
    if len(matches) > 1:
        raise UsageError(f"{place}: {wanted!r} could be {' or '.join(map(repr, matches))}. Spell it exactly.")
    if not matches:
        raise UsageError(f"{place} has no column {wanted!r}.{did_you_mean(wanted, names)}")
    return matches[0]


def as_words(name: str) -> list[str]:
    return name.casefold().replace("_", " ").split()


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", cell) is not None


def infer(cells: pa.ChunkedArray, place: str, decimal: str) -> pa.ChunkedArray:
    """A CSV column as integers, floats or booleans if every cell is one, and otherwise as text."""
    if cells.null_count == len(cells):
        return pa.chunked_array([pa.nulls(len(cells))])
    if decimal != "comma" and (typed := _typed(cells)) is not None:
        return cells if _has_codes(cells, typed) else typed
    head = _as_literals(cells[:_PROBED_CELLS], decimal).drop_null()
    if len(head) > 10 and not pc.any(_match(head, rf"{_NUMBER}|{_DRESSED_NUMBER}|^(?i:true|false)$")).as_py():
        return cells  # plain text, which need not be searched to its end
    values = _as_literals(cells, decimal)
    present = values.drop_null()
    if len(present) and (typed := _typed(values)) is not None:
        return cells if _has_codes(values, typed) else typed
    strays = present.filter(pc.invert(_match(present, _NUMBER)))
    if not len(strays) or pc.any(_match(present, _CODE)).as_py():
        return cells
    fault = _bad_cell(cells, pc.index(values, strays[0]).as_py(), place, "a number")
    has_commas = pc.any(pc.match_substring(cells, ",")).as_py()
    if decimal in ("", "either") and has_commas and pc.all(_match(strays, _MARKED_NUMBER)).as_py():
        raise fault
    # A job would take such a column for labels, or pass it over.
    if len(present) >= 5 * len(strays) or pc.all(_match(strays, _DRESSED_NUMBER)).as_py():
        warn(f"{fault} The column is read as text.")
    return cells


def _typed(values: pa.ChunkedArray) -> pa.ChunkedArray | None:
    casts = (_cast(values, to) for to in (pa.int64(), pa.float64(), pa.bool_()))
    typed = next((each for each in casts if each is not None), None)
    if typed is not None and typed.type == pa.bool_() and pc.min(pc.binary_length(values)).as_py() == 1:
        return None  # Arrow takes 0 and 1 among true and false
    return typed


def _has_codes(values: pa.ChunkedArray, typed: pa.ChunkedArray) -> bool:
    """The pattern is slow, so it sees only the cells that start like a code or are as large as one."""
    if typed.type == pa.bool_():
        return False
    bounds = pc.min_max(typed).as_py().values()
    is_large = any(abs(bound) >= 1e18 for bound in bounds)
    starts_so = pc.and_(pc.greater_equal(values, "00"), pc.less(values, "1"))
    return bool(pc.any(_match(values if is_large else values.filter(starts_so), _CODE)).as_py())


def is_row_of_totals(last: pa.Table, whole: Iterable[pa.Table], decimal: str) -> bool:
    """Whether the `last` row of the text batches `whole` is called a total, and holds the sum of some column."""
    label = next(cells[0].as_py() for cells in last.columns if not cells.null_count)
    if not re.fullmatch(r"(?i)(grand )?totals?:?", label):
        return False

    def sums(table: pa.Table) -> list[float]:
        columns = (_as_literals(cells, decimal) for cells in table.columns)
        return [pc.sum(each.filter(_match(each, _NUMBER)).cast(pa.float64()), min_count=0).as_py() for each in columns]

    totals = zip(sums(last), map(sum, zip(*map(sums, whole), strict=True)), strict=True)
    return any(own and math.isclose(own, total - own, rel_tol=0.01) for own, total in totals)  # cells may be rounded


def convert(cells: pa.ChunkedArray, to: pa.DataType, place: str, decimal: str = "") -> pa.ChunkedArray:
    """`cells` as the type `to`, or an error that shows the first cell that is not of it."""
    values = cells
    is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    if is_text and decimal != "comma" and (converted := _cast(cells, to)) is not None:
        return converted
    if is_text and to in (pa.float64(), pa.int64(), pa.bool_()):
        values = _as_literals(cells, decimal)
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
        values[:_PROBED_CELLS].cast(to)  # a cast that fails is slow, as it goes on to the chunk's end
        return values.cast(to)
    except pa.ArrowException:
        return None


def _as_literals(cells: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    """Cells with the marks for a missing value as nulls, and numbers with a decimal point and no other mark.

    `decimal` is the setting. Without one it is "", or "either" where semicolons leave the comma free.
    """
    values = pc.if_else(pc.is_in(pc.ascii_lower(cells), _MISSING), None, cells)
    if decimal == "either" and not pc.any(pc.match_substring(values, ".")).as_py():  # or 1.234 may be a thousand
        return pc.replace_substring(values, ",", ".")
    if decimal in ("point", "comma"):
        mark, thousands = (".", f"[,{_THOUSANDS}]") if decimal == "point" else (",", f"[.{_THOUSANDS}]")
        is_grouped = _match(values, rf"^[-+]?[1-9]\d?\d?({thousands}\d{{3}})+([{mark}]\d*)?$")
        values = pc.if_else(is_grouped, pc.replace_substring_regex(values, thousands, ""), values)
        return pc.replace_substring(values, mark, ".")
    return values


def _match(cells: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, pattern)


def _bad_cell(cells: pa.ChunkedArray, index: int, place: str, expected: str) -> UsageError:
    cell, advice = cells[index].as_py(), ""
    if "number" in expected and isinstance(cell, str) and _cast(cells[index : index + 1], pa.float64()) is None:
        advice = " Write numbers plainly, like -1234.5, and leave a missing one empty."
        if _match(cells[index : index + 1], _MARKED_NUMBER)[0].as_py():
            advice = " Say which mark starts the decimals: add #decimal=point or #decimal=comma to the file's name."
    return UsageError(f"{place}, data row {index + 1}: {cell!r:.60} is not {expected}.{advice}")
