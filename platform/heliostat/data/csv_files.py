"""CSV and TSV as spreadsheets and scripts save them. Every cell comes out as text or None."""

import csv
import io
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import reduce
from itertools import chain, pairwise, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from heliostat.data import files
from heliostat.data.columns import is_row_of_totals
from heliostat.data.csv_layout import Layout, find_layout
from heliostat.data.sources import SourceFile
from heliostat.errors import UsageError

MAX_CELL_CHARACTERS = 16 << 20
_MAX_CELL_LINES = 1000  # a longer cell that crosses two blocks is left to the slower reader
_QUOTE, _NEWLINE, _SPACE = b'"\n '


def read_csv(file: SourceFile) -> Iterator[pa.Table]:
    """Batches of text columns. Their schema's metadata says how they write numbers."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    blocks = _blocks(file)
    start = next(blocks, b"")
    layout = find_layout(file, start.decode())
    start = b"".join(start.split(b"\n", layout.lines_above)[layout.lines_above :])
    decimal = file.settings.decimal or ("either" if layout.dialect.separator == ";" else "")
    for table, following in pairwise(chain(_tables(file, layout, chain([start], blocks)), [None])):
        assert table is not None
        if following is None and file.settings.totals == "drop":
            table = table[:-1]
        elif following is None and not file.settings.totals:
            whole = read_csv(file.with_settings(totals="keep"))  # read only if need be
            if is_row_of_totals(table[-1:], whole, decimal):
                raise UsageError(
                    f"{file.path}: the last row holds totals. Add #totals=drop to the file's name to leave it out, "
                    "or #totals=keep if it is data."
                )
        yield table.replace_schema_metadata({"decimal": decimal})


def _blocks(file: SourceFile) -> Iterator[bytes]:
    """Whole lines in UTF-8. An odd number of quotes is likely a cell of several lines, which is kept in one block."""
    with files.open_text(file) as text:
        lines = (unicodedata.normalize("NFC", line).encode() for line in files.lines_of(file, text))
        while start := text.read(files.BATCH_BYTES):
            block = unicodedata.normalize("NFC", start + next(lines, b"").decode()).encode()
            quotes = _count(block, _QUOTE)
            more: list[bytes] = []
            while quotes % 2 and len(more) < _MAX_CELL_LINES and (line := next(lines, b"")):
                more.append(line)
                quotes += line.count(_QUOTE)
            yield block + b"".join(more)


def _count(block: bytes, byte: int) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == byte))  # several times as fast as bytes.count


def _tables(file: SourceFile, layout: Layout, blocks: Iterator[bytes]) -> Iterator[pa.Table]:
    """pyarrow parses the blocks, a few at once. From the first that is not plain CSV, Python's reader takes over."""
    ahead: deque[tuple[bytes, Future[pa.Table | None]]] = deque()
    lines_above = layout.lines_above
    with ThreadPoolExecutor(threads := min(pa.cpu_count(), 8)) as pool:
        while True:
            while len(ahead) <= threads and (block := next(blocks, None)) is not None:
                ahead.append((block, pool.submit(_parse, layout, block)))
            if not ahead or (table := ahead[0][1].result()) is None:
                break
            lines_above += _count(ahead.popleft()[0], _NEWLINE)
            if len(table):
                yield table
    lines = (line for block in chain([block for block, _ in ahead], blocks) for line in io.StringIO(block.decode()))
    for rows in files.batched(_rows(file, layout, lines, lines_above), lambda cells: sum(map(len, cells)) + len(cells)):
        columns = zip(layout.names, zip_longest(*rows), strict=False)
        yield pa.table(
            {name: pa.array([cell or None for cell in cells], pa.string()) for name, cells in columns if name}
        )


def _parse(layout: Layout, block: bytes) -> pa.Table | None:
    """None unless every row has the header's cells, with no value outside a named column."""
    separator, quote = layout.dialect
    if not any(layout.names) or (quote and not _has_plain_quotes(block, separator)):
        return None
    keys = [str(index) for index in range(len(layout.names))]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(block or b"\n"),
            arrow_csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(block) + 1),
            arrow_csv.ParseOptions(delimiter=separator, quote_char=quote or False),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except (pa.ArrowInvalid, ValueError):
        return None
    columns = list(zip(layout.names, map(_trimmed, table.columns), strict=True))
    if any(cells.null_count < len(cells) for name, cells in columns if not name):
        return None
    table = pa.table({name: cells for name, cells in columns if name})
    if all(cells.null_count for cells in table.columns):
        return table.filter(reduce(pc.or_, map(pc.is_valid, table.columns)))
    return table


def _has_plain_quotes(block: bytes, separator: str) -> bool:
    """Whether quotes only enclose whole cells. pyarrow lets any other swallow the rows up to the next."""
    if _QUOTE not in block:
        return True
    content = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(content == _QUOTE)
    outside = content.take(np.concatenate([quotes[::2] - 1, quotes[1::2] + 1]), mode="clip")
    return len(quotes) % 2 == 0 and not outside.tobytes().translate(None, f'"\n{separator}'.encode())


def _trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    # As signed bytes, all that is not visible ASCII sorts at or below the space.
    if all(np.frombuffer(chunk.buffers()[2], np.int8).min(initial=127) > _SPACE for chunk in cells.chunks):
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    is_blank = pc.equal(pc.binary_length(cells), 0)
    return pc.if_else(is_blank, None, cells) if pc.any(is_blank).as_py() else cells


def _rows(file: SourceFile, layout: Layout, lines: Iterable[str], lines_above: int) -> Iterator[list[str]]:
    unnamed = [index for index, name in enumerate(layout.names) if not name]
    try:
        for row in layout.dialect.rows(lines, lines_above):
            if not row.fits(layout.names):
                raise UsageError(
                    f"{file.path}, line {row.line}: the row has {len(row.cells)} cells, but the header "
                    f"names {len(layout.names)}. Quote cells that hold {layout.dialect.separator!r} and delete notes "
                    "below the table, or add #header=LINE or #separator=NAME (none for one column) to the file's name."
                )
            for index in (index for index in unnamed if any(row.cells[index : index + 1])):
                raise UsageError(
                    f"{file.path}, line {row.line}: column {index + 1} has a value but no name. Add #header=LINE to "
                    "the file's name, and #names=a+b+c to replace that line's names."
                )
            yield row.cells
    except csv.Error as error:
        raise UsageError(
            f"{file.path}, {error}. A quoted cell must be closed, a quote inside it is doubled, and a cell holds at "
            f"most {MAX_CELL_CHARACTERS:,} characters. If quotes are plain text, add #quotes=false to the file's name."
        ) from error
