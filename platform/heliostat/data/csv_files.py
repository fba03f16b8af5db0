"""CSV and TSV as spreadsheets and scripts save them. Every cell comes out as text or None."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa

from heliostat.data.files import batched, read_lines
from heliostat.data.sources import SourceFile
from heliostat.errors import UsageError

MAX_CELL_CHARACTERS = 16 << 20
_SAMPLE_LINES = 100
_MAX_TITLE_LINES = 20
_TOTALS = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quoted: bool = True

    def rows(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        """Each row's trimmed cells, with the line on which the row starts."""
        quote = '"' if self.quoted else None
        reader = csv.reader(lines, delimiter=self.separator, quotechar=quote, skipinitialspace=True, strict=True)
        start = 1
        try:
            for row in reader:
                yield start, [cell.strip() for cell in row]
                start = reader.line_num + 1
        except csv.Error as error:
            raise csv.Error(f"line {start}: {error}") from error


# Many tab-separated corpora use no quoting, so a text there may begin with a quotation mark.
_DIALECTS = [_Dialect(","), _Dialect("\t"), _Dialect("\t", quoted=False), _Dialect(";"), _Dialect("|")]


def read_csv(file: SourceFile) -> Iterator[pa.Table]:
    """Batches of text columns. Their schema's metadata gives the separator, which bears on decimal commas."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    lines = (unicodedata.normalize("NFC", line) for line in read_lines(file))
    sample = list(islice(lines, _SAMPLE_LINES))
    if sample and re.fullmatch(r"sep=.", sample[0].rstrip("\n"), re.IGNORECASE):  # Excel's hint
        sample[0] = "\n"
    dialect, header_line = _layout(file, sample)
    rows = ((line, row) for line, row in dialect.rows(chain(sample, lines)) if line >= header_line and any(row))
    try:
        _, header = next(rows, (0, []))
        names = _column_names(file, header_line, header)
        for batch in batched(_checked(file, header_line, names, rows), lambda row: sum(map(len, row)) + len(row)):
            columns = {
                name: pa.array([cell or None for cell in cells], pa.string())
                for name, cells in zip(names, zip(*batch, strict=False), strict=False)
                if name
            }
            yield pa.table(columns, metadata={"separator": dialect.separator})
    except csv.Error as error:
        raise UsageError(
            f"{file.path}, {error}. Check the quotes: a quoted cell must be closed, a quote inside it "
            f"is doubled, and a cell holds at most {MAX_CELL_CHARACTERS:,} characters."
        ) from error


def _layout(file: SourceFile, sample: Sequence[str]) -> tuple[_Dialect, int]:
    """The dialect that splits the header and gives the most rows its width, and the header's line."""
    tables = {dialect: _sample_table(dialect, sample) for dialect in _DIALECTS}

    def fit(dialect: _Dialect) -> tuple[bool, float, int]:
        table = tables[dialect]
        if not table or len(table[0][1]) == 1:
            return False, 0, 0
        width = len(table[0][1])
        # Counted in lines, so that a dialect that trips over a quote, or splits a quoted cell, scores less.
        ends = [*(line for line, _ in table[1:]), table[-1][0] + 1]
        lines = sum(end - line for (line, row), end in zip(table, ends, strict=True) if len(row) == width)
        return True, lines, width

    dialect = max(_DIALECTS, key=fit)
    if not fit(dialect)[0]:  # one column, or a title that hides the header
        dialect = _Dialect("\t" if ".tsv" in file.name.lower() else ",")
        for separator in ";|\t":
            table = tables[_Dialect(separator)]
            widths = {len(row) for _, row in table[1:]}
            if len(table) > 2 and len(widths) == 1 and widths != {1}:
                raise _ragged(file, *table[1], table[0][0], 1)
    return dialect, tables[dialect][0][0] if tables[dialect] else 1


def _sample_table(dialect: _Dialect, sample: Sequence[str]) -> list[tuple[int, list[str]]]:
    """The sample's rows from the header on. A title is narrow rows above an empty one, or lone cells above a table."""
    rows: list[tuple[int, list[str]]] = []
    with suppress(csv.Error):  # the wrong dialect, or the sample ends inside a quoted cell
        for row in dialect.rows(sample):
            rows.append(row)
    filled = [sum(map(bool, row)) for _, row in rows]
    start = 0
    for index in range(1, min(len(rows), _MAX_TITLE_LINES + 1)):
        is_set_off = not filled[index - 1] or (max(filled[:index]) == 1 and _is_plainly_a_table(rows[index:]))
        if is_set_off and filled[index] > max(filled[:index]) and _is_header(rows, index):
            start = index
    return [(line, row) for line, row in rows[start:] if any(row)]


def _is_header(rows: Sequence[tuple[int, list[str]]], index: int) -> bool:
    """Whether a row that is fuller than all above it starts the table, and is not just a row of it."""
    cells = rows[index][1]
    return not any(map(_is_number, cells)) and max(Counter(filter(None, cells)).values()) == 1


def _is_plainly_a_table(rows: Sequence[tuple[int, list[str]]]) -> bool:
    """Whether the rows could not just as well be one column of texts that hold the separator."""
    header, *body = [row for _, row in rows if any(row)] or [[]]
    if not body or any(len(row) != len(header) for row in body):
        return False
    has_numbers = any(all(map(_is_number, column)) for column in zip(*body, strict=True))
    return has_numbers or (len(header) > 2 and len(body) > 2)


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", cell) is not None


def _column_names(file: SourceFile, line: int, header: list[str]) -> list[str]:
    names = list(header)
    if len(names) > 1 and not names[0] and all(names[1:]):
        names[0] = "index"  # pandas and R leave the column of row labels unnamed
    named = [name for name in header if name]
    if named and all(map(_is_number, named)) and (len(named) == 1 or named != list(map(str, range(len(named))))):
        raise UsageError(f"{file.path}, line {line}: expected column names, but found numbers. Add a header.")
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise UsageError(
                f"{file.path}, line {line}: {count} columns are named {name!r}. "
                "The header must be one row that names each column once."
            )
    return names


def _checked(
    file: SourceFile, header_line: int, names: Sequence[str], rows: Iterable[tuple[int, list[str]]]
) -> Iterator[list[str]]:
    unnamed = [index for index, name in enumerate(names) if not name]
    width = max((index + 1 for index, name in enumerate(names) if name), default=0)
    line, row = 0, [""]
    for line, row in rows:
        if len(row) < width or any(row[width:]):
            raise _ragged(file, line, row, header_line, width)
        for index in unnamed:
            if index < width and row[index]:
                raise UsageError(
                    f"{file.path}, line {header_line}: column {index + 1} has values but no name. "
                    "The header must be one row that names each column once."
                )
        yield row
    label, *sums = [cell for cell in row if cell] or [""]
    if _TOTALS.fullmatch(label) and sums and all(map(_is_number, sums)):
        raise UsageError(f"{file.path}, line {line}: the last row holds totals, not data. Delete it.")


def _ragged(file: SourceFile, line: int, row: Sequence[str], header_line: int, width: int) -> UsageError:
    return UsageError(
        f"{file.path}, line {line}: the row has {len(row)} cells, but the header on line {header_line} "
        f"names {width}. Quote cells that hold the separator, and delete titles and notes around the table."
    )
