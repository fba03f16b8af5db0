"""A CSV file's separator and header: from its settings, or else from its first rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from heliostat.data.columns import as_words, is_number, warn
from heliostat.data.files import suffix_of
from heliostat.data.sources import SourceFile
from heliostat.errors import UsageError

_SAMPLE_ROWS = 1000
_MAX_TITLE_ROWS = 20
_YEAR = re.compile(r"(1[89]|20)\d\d")


class Row(NamedTuple):
    cells: list[str]
    line: int
    last_line: int

    @property
    def width(self) -> int:
        """Without the empty cells that spreadsheets pad a row with."""
        return next(width for width in range(len(self.cells), 0, -1) if self.cells[width - 1])

    def fits(self, names: Sequence[str]) -> bool:
        return not any(self.cells[len(names) :]) and not any(names[len(self.cells) :])


class Dialect(NamedTuple):
    separator: str
    quote: str | None

    def rows(self, lines: Iterable[str], lines_above: int) -> Iterator[Row]:
        """The rows that are not empty, with their cells trimmed."""
        reader = csv.reader(lines, delimiter=self.separator, quotechar=self.quote, skipinitialspace=True, strict=True)
        line = lines_above + 1
        try:
            for cells in reader:
                if any(trimmed := [cell.strip() for cell in cells]):
                    yield Row(trimmed, line, lines_above + reader.line_num)
                line = lines_above + reader.line_num + 1
        except csv.Error as error:
            raise csv.Error(f"line {line}: {error}") from error


class Layout(NamedTuple):
    dialect: Dialect
    names: list[str]  # "" for a column that has none
    lines_above: int  # the first row of data


def find_layout(file: SourceFile, start: str) -> Layout:
    """`start` is the file's first lines."""
    settings, lines = file.settings, io.StringIO(start).readlines()
    hint = re.match(r"(?i)sep=(.)\n", start)  # Excel's
    given = settings.separator or (hint[1] if hint else None)
    usual = given or ("\t" if suffix_of(file) == ".tsv" else ",")
    above = settings.header - 1 if isinstance(settings.header, int) else int(bool(hint))
    quote = None if settings.quotes is False else '"'
    dialects = [Dialect(separator, quote) for separator in given or dict.fromkeys(usual + "\t,;|")]
    if settings.quotes is None and given in (None, "\t"):  # many such corpora use no quoting, yet hold quotation marks
        dialects.append(Dialect("\t", None))

    def reading(dialect: Dialect) -> tuple[tuple[float, ...], Dialect, list[Row]]:
        """Ranked by the share of rows that fit the header, then by a short title and a wide header."""
        rows: list[Row] = []
        broken = 0
        try:
            rows.extend(islice(dialect.rows(lines[above:], above), _SAMPLE_ROWS))
        except csv.Error:
            broken = 1
        title = 0 if settings.header or settings.names else _title_rows(rows, lines, dialect)
        rows = rows[title:]
        if not rows or len(rows[0].cells) == 1 or {len(row.cells) for row in rows[1:]} == {1}:
            return (), dialect, rows
        share = sum(row.fits(rows[0].cells) for row in rows) / (len(rows) + broken)
        if settings.names or settings.header == "none":  # in a row of data, a comma is the likeliest to be text
            return (share, 0, rows[0].width == len(settings.names or ()), dialect.separator != ","), dialect, rows
        return (share, -title, not _is_prose(lines[rows[0].line - 1], dialect), rows[0].width), dialect, rows

    (rank, dialect, rows), *others = sorted(map(reading, dialects), key=lambda each: each[0], reverse=True)
    if not rows:
        return Layout(dialect, [], above)
    first = rows[0]
    if rank and any(other[:2] == rank[:2] and each.separator != dialect.separator for other, each, _ in others):
        warn(f"{file.path}: split at {dialect.separator!r}, though another separator fits too. #separator= names one.")
    if rank and rank[1]:
        is_under_lone_cell = lines[first.line - 2].strip() and dialect.separator not in lines[first.line - 2]
        if is_under_lone_cell and dialect.separator != usual and not _has_numbers(rows[1:]):
            raise UsageError(
                f"{file.path}, line {first.line}: this may be a header below a title, or a text that holds "
                f"{dialect.separator!r}. Add #header={first.line} or #separator=none to the file's name."
            )
        warn(f"{file.path}: what is above line {first.line} is left out as a title. #header=LINE names the header.")
    if settings.names:
        is_header = list(map(as_words, first.cells[: first.width])) == list(map(as_words, settings.names))
        has_header = is_header or isinstance(settings.header, int)
        return Layout(dialect, _distinct(file, settings.names), first.last_line if has_header else above)
    if settings.header == "none":
        return Layout(dialect, [f"column_{index + 1}" for index in range(max(row.width for row in rows))], above)
    if not settings.header and _may_be_data(rows):
        doubt = (
            f"{file.path}, line {first.line}: the header holds numbers, so it may be a row of data. "
            f"Add #header={first.line} to the file's name if it is not, or else #header=none or #names=a+b+c."
        )
        if all(map(is_number, filter(None, first.cells))) and first.cells[:2] != ["0", "1"]:  # as pandas names them
            raise UsageError(doubt)
        warn(doubt)
    if not first.cells[0] and all(first.cells[1 : first.width]):
        first.cells[0] = "index"  # pandas and R leave the column of row labels unnamed
    return Layout(dialect, _distinct(file, first.cells), first.last_line)


def _title_rows(rows: Sequence[Row], lines: Sequence[str], dialect: Dialect) -> int:
    """A title is narrower than the table below it, and is lone cells unless an empty row follows."""
    for count in range(min(len(rows) - 2, _MAX_TITLE_ROWS), 0, -1):
        title, (header, *body) = rows[:count], rows[count : count + 6]
        if any(row.width >= header.width for row in title) or _may_be_data([header, *body]):
            continue
        is_set_off = header.line > title[-1].last_line + 1
        is_lone = all(sum(map(bool, row.cells)) == 1 for row in title)
        is_text = _is_prose(lines[header.line - 1], dialect) and not _has_numbers(body)
        if all(row.fits(header.cells) for row in body) and (is_set_off or (is_lone and not is_text)):
            return count
    return 0


def _is_prose(line: str, dialect: Dialect) -> bool:
    return line.count(dialect.separator) == line.count(dialect.separator + " ")


def _has_numbers(rows: Sequence[Row]) -> bool:
    columns = zip(*(row.cells for row in rows), strict=False)
    return any(any(column) and all(map(is_number, filter(None, column))) for column in columns)


def _may_be_data(rows: Sequence[Row]) -> bool:
    """Whether the first row holds numbers, other than years or pandas' 0, 1, 2 above numbers of another kind."""
    numbers, below, *_ = [[cell for cell in row.cells if is_number(cell)] for row in rows[:2]] + [[]]
    if numbers == list(map(str, range(len(numbers)))):
        return bool(numbers and rows[0].cells[0]) and all(map(str.isdigit, below))
    return not all(map(_YEAR.fullmatch, numbers)) or (bool(below) and all(map(_YEAR.fullmatch, below)))


def _distinct(file: SourceFile, names: Sequence[str]) -> list[str]:
    """Each use of a repeated name gets its column's number, so that none passes for the others."""
    repeated = {name for name, count in Counter(names).items() if name and count > 1}
    if not repeated:
        return list(names)
    warn(f"{file.path}: several columns are named {min(repeated)!r}, so each has its number added to the name.")
    return _distinct(file, [f"{name}_{number}" if name in repeated else name for number, name in enumerate(names, 1)])
