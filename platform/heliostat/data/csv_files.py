"""CSV and TSV as spreadsheets and scripts save them. Every cell comes out as text or None."""

import csv
import io
import logging
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from heliostat.data import files
from heliostat.data.columns import sums_of
from heliostat.data.sources import SourceFile
from heliostat_base.errors import UsageError
from heliostat_base.tables import as_words

MAX_ROW_BYTES = 64 << 20
_QUOTED = '(?:"[^"]*")+'
_STARTS_OF_ACCENTS = b"\xcc\xcd\xd9\xe0\xe1\xe3"  # in UTF-8; composing text that has none would only take time
_LAYOUT_ADVICE = "Mend the file, or add #header=LINE, #names=a+b or #separator=NAME (none for one column) to its name."
_is_number = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?").fullmatch
_is_year = re.compile(r"(1[89]|20)\d\d").fullmatch
_Rows = list[tuple[int, list[str]]]  # each with its last line
_Block = tuple[bytes, int]  # with its first line


def read_csv(file: SourceFile) -> Iterator[pa.Table]:
    """Yield batches of text columns. Their schema's metadata says how they write numbers."""
    tables = filter(len, _tables(file))
    if (last := next(tables, None)) is None:
        return
    for following in tables:
        yield last
        last = following
    label = next(filter(None, last[-1:].to_pylist()[0].values()))
    if not file.settings.totals and re.fullmatch(r"(?i)(grand )?totals?:?", label):
        own = sums_of(last[-1:])
        whole = sum(map(sums_of, _tables(file)))
        if np.isclose(own, whole - own, rtol=0.01)[own != 0].any():  # cells may be rounded
            raise UsageError(f"{file.path}: the last row holds totals. Add #totals=drop or #totals=keep to its name.")
    yield last[:-1] if file.settings.totals == "drop" else last


def _tables(file: SourceFile) -> Iterator[pa.Table]:
    threads = min(pa.cpu_count(), 8)
    with files.open_utf8(file) as stream, ThreadPoolExecutor(threads) as pool:
        reads = iter(lambda: stream.read(files.BATCH_BYTES) + stream.readline(MAX_ROW_BYTES), b"")
        chunks = (data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data for data in reads)
        head = re.sub(rb"(?i)(\xef\xbb\xbf)?(sep=.(?=\n))?", b"", next(chunks, b""), count=1)  # Excel's BOM and hint
        separator, quoted, rows = _dialect(file, head)
        names, above = _header(file, rows)
        blocks = _blocks(file, separator, quoted, chain(head.split(b"\n", above)[above:], chunks, [b"\n"]), above + 1)
        jobs = (pool.submit(_parse, file, separator, quoted, names, *block) for block in blocks)
        ahead = deque(islice(jobs, threads))
        while ahead:
            ahead.extend(islice(jobs, 1))
            yield ahead.popleft().result()


def _dialect(file: SourceFile, head: bytes) -> tuple[str, bool, _Rows]:
    """Find the separator that fits. Return it, whether cells may be quoted, and the first rows from the header on."""
    settings, usual = file.settings, "\t" if files.suffix_of(file) == ".tsv" else ","
    above = settings.header - 1 if isinstance(settings.header, int) else 0
    readings = []
    for separator in dict.fromkeys(settings.separator or usual + ",\t;|"):
        rows, quoted = _first_rows(head, above, separator, settings.quotes)
        widths = [_width(cells) for _, cells in rows[:21]] or [0]
        top = 0 if settings.header or settings.names else widths.index(max(widths))
        fits = len(rows) > top + bool(top) and all(len(cells) >= widths[top] > 1 for _, cells in rows[top:])
        if 0 < top < len(rows) - 1 and _is_title(rows[:top], rows[top:], separator in (usual, "\t")):
            rows = rows[top:]
        splits = any(len(rows[0][1]) > 1 and len(cells) > 1 for _, cells in rows[1:])
        # A fit below what may be no title still wins. The rows are then refused, and not taken for one column.
        readings.append(((fits, -top if fits else 0, splits), separator, quoted, rows))
    rank, separator, quoted, rows = max(readings, key=lambda reading: reading[0])
    if rank[0] and [reading[0] for reading in readings].count(rank) > 1:
        raise UsageError(f"{file.path}: more than one separator fits. Add #separator=NAME to the file's name.")
    return separator, quoted, rows


def _first_rows(head: bytes, above: int, separator: str, quotes: bool | None) -> tuple[_Rows, bool]:
    csv.field_size_limit(2**31 - 1)
    lines = map(bytes.decode, islice(io.BytesIO(head), above, None))
    quote = None if quotes is False else '"'
    is_tried = separator == "\t" and quotes is None  # many such corpora use no quoting, yet hold quotation marks
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=is_tried)
    try:
        rows = ((above + reader.line_num, [cell.strip() for cell in row]) for row in reader)
        return list(islice((row for row in rows if any(row[1])), 100)), bool(quote)
    except csv.Error:  # `head` may just end inside a cell, but then its lines differ in length
        lengths = {len(cells) for _, cells in _first_rows(head, above, separator, False)[0]}
        return _first_rows(head, above, separator, quotes=not min(lengths) == max(lengths) > 1)


def _width(cells: list[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)  # spreadsheets pad their rows


def _is_title(top: _Rows, table: _Rows, is_usual: bool) -> bool:
    """Whether the rows `top` are a title: an empty row follows, or they are lone cells above a clear table."""
    header, *body = (cells for _, cells in table)
    has_numbers = any(2 * len([*filter(_is_number, cells)]) > len(body) for cells in zip(*body, strict=False))
    is_table = has_numbers or (len(header) > 2 and (is_usual or len(top[0][1]) > 1))
    is_apart = table[0][0] > top[-1][0] + 1 or (is_table and all(_width(cells) == 1 for _, cells in top))
    return is_apart and all(_is_year(cell) or not _is_number(cell) for cell in header)


def _header(file: SourceFile, rows: _Rows) -> tuple[list[str], int]:
    """The columns' names, with "" for a column that has none, and the number of lines above the data."""
    settings, ((line, first), *body) = file.settings, rows or [(0, [])]
    if settings.header == "none" and not settings.names:
        return [f"column_{index + 1}" for index in range(max((_width(cells) for _, cells in rows), default=1))], 0
    first = first[: _width(first)]
    names = [unicodedata.normalize("NFC", name) for name in settings.names or first or [""]]
    if settings.names and not isinstance(settings.header, int) and [*map(as_words, names)] != [*map(as_words, first)]:
        line = 0
    numbers = list(filter(_is_number, names))
    are_years = all(map(_is_year, numbers)) and not any(all(map(_is_year, cells)) for _, cells in body[:1])
    is_range = len(names) > 1 and list(filter(None, names)) == list(map(str, range(len(numbers))))  # from pandas
    if numbers and not (are_years or is_range or settings.header or settings.names):
        doubt = f"{file.path}, line {line}: the header may be a row of data. {_LAYOUT_ADVICE}"
        if numbers == names:
            raise UsageError(doubt)
        logging.getLogger("heliostat").warning(doubt)
    if len(names) > 1 and not names[0] and all(names[1:]):
        names[0] = "index"  # pandas and R leave the column of row labels unnamed
    if name := next((name for name, count in Counter(names).items() if name and count > 1), None):
        raise UsageError(f"{file.path}, line {line}: several columns are named {name!r}. {_LAYOUT_ADVICE}")
    return names, line


def _cell(separator: str, quoted: bool) -> str:
    bare = f"[^{re.escape(separator)}\n]*"
    return f'(?: *{_QUOTED}|(?! *"){bare})' if quoted else bare


def _blocks(file: SourceFile, separator: str, quoted: bool, parts: Iterable[bytes], line: int) -> Iterator[_Block]:
    """Yield blocks of whole rows, and refuse a stray quote. pyarrow would let it swallow the rows up to the next."""
    rest = b""
    cell = _cell(separator, quoted)
    mark = re.escape(separator)
    for part in parts:
        block, rest = rest + part, b""
        content = np.frombuffer(block, np.uint8)
        quotes = np.flatnonzero(content == ord('"'))
        outside = content.take(np.concatenate([quotes[::2] - 1, quotes[1::2] + 1]), mode="clip").tobytes()
        enclose_cells = len(quotes) % 2 == 0 and not outside.translate(None, f'"\n{separator}'.encode())
        if not enclose_cells or not block.endswith(b"\n"):  # only then, as patterns are slow
            rest = re.sub(f"\\A(?>{cell}(?:{mark}{cell})*\n)*".encode(), b"", block, count=1)
            block = block[: len(block) - len(rest)]
            if quoted:  # pyarrow takes a quote after a space for text
                block = re.sub(f"(?<![^{mark}\n]) *({_QUOTED})".encode(), rb"\1", block)
        yield block, line
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        if len(rest) > MAX_ROW_BYTES:
            break
    if rest:
        raise UsageError(
            f"{file.path}, line {line}: a quoted cell must be closed, a quote inside it doubled, and a row at most "
            f"{MAX_ROW_BYTES >> 20} MiB. If quotes are plain text, add #quotes=false to the file's name."
        )


def _parse(file: SourceFile, separator: str, quoted: bool, names: list[str], block: bytes, line: int) -> pa.Table:
    if any(start in block for start in _STARTS_OF_ACCENTS):
        block = unicodedata.normalize("NFC", block.decode()).encode()
    read = arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1)
    parse = arrow_csv.ParseOptions(delimiter=separator, quote_char=quoted and '"')
    types = dict.fromkeys(names, pa.string())
    as_text = arrow_csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    try:
        table = arrow_csv.read_csv(pa.BufferReader(block or b"\n"), read, parse, as_text)
    except pa.ArrowInvalid:  # once more, without empty rows and empty cells beyond the last column
        cell = _cell(separator, quoted)
        mark = re.escape(separator)
        ragged = []
        full, blank = f"{cell}(?:{mark}{cell}){{{len(names) - 1}}}", rf'(?:"\s*"|[^\S\n{mark}]*)'
        text = re.sub(f"(?m)^(?:({full})|{blank})(?:{mark}{blank})*$", r"\1", block.decode())
        parse.invalid_row_handler = lambda row: ragged.append(row) or "skip"  # type: ignore[func-returns-value]
        table = arrow_csv.read_csv(pa.BufferReader(text.encode()), read, parse, as_text)
        for row in ragged:
            line += text.count("\n", 0, f"\n{text}".find(f"\n{row.text}\n"))
            fault = f"the row has {row.actual_columns} cells, but the header names {len(names)}"
            raise UsageError(f"{file.path}, line {line}: {fault} (split at {separator!r}). {_LAYOUT_ADVICE}") from None
    columns = list(zip(names, map(_trimmed, table.columns), strict=True))
    for number, (name, cells) in enumerate(columns, 1):
        if not name and cells.null_count < len(cells):
            raise UsageError(f"{file.path}: column {number} has a value but no name. {_LAYOUT_ADVICE}")
    decimal = file.settings.decimal or ("either" if separator == ";" else "")
    table = pa.table({name: cells for name, cells in columns if name}, metadata={"decimal": decimal})
    has_empty_rows = len(table) and all(cells.null_count for cells in table.columns)
    return table.filter(reduce(pc.or_, map(pc.is_valid, table.columns))) if has_empty_rows else table


def _trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    # As signed bytes, all that is not visible ASCII sorts at or below the space.
    if all(np.frombuffer(chunk.buffers()[2], np.int8).min(initial=127) > ord(" ") for chunk in cells.chunks):
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    is_blank = pc.equal(pc.binary_length(cells), 0)
    return pc.if_else(is_blank, None, cells) if pc.any(is_blank).as_py() else cells
