"""Tables and records from CSV, JSON lines, Parquet or lines of text."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from heliostat.data.columns import ARROW_TYPES, Columns, convert, infer
from heliostat.data.csv_files import read_csv
from heliostat.data.documents import documents_of
from heliostat.data.files import batched, data_files, format_of, is_worth_reading_ahead, load
from heliostat.data.json_files import Record, read_json
from heliostat.data.parquet_files import read_parquet
from heliostat.data.sources import Source, SourceFile
from heliostat_base.errors import UsageError
from heliostat_base.tables import find_column

if TYPE_CHECKING:
    import ray.data


def read_table(source: Source, columns: Columns | None = None, *, names: Sequence[str] | None = None) -> pa.Table:
    """The whole source as one table.

    `columns` are found in any letter case, and come back in the order and spelling given. Give their
    types too where the job knows them: `{"id": str, "reward": float}` names any cell that does not fit.

    `names` are all the columns of a CSV file that has no header. The source's own `#header=` or `#names=` wins.
    """
    return _typed(_as_stored(source, columns, names), source, columns)


def _as_stored(source: Source, columns: Columns | None, names: Sequence[str] | None) -> pa.Table:
    files = data_files(source)
    if names and not files[0].settings.names and files[0].settings.header in (None, "none"):
        files = [file.with_settings(names=tuple(names)) for file in files]
    batches = load(source, files, partial(_batches, columns=columns), lambda batch: batch.nbytes)
    if format_of(files[0]) != "json":  # there a key that is left out is null; elsewhere it is another table
        for batch in batches:
            if odd := sorted(set(batch.column_names) ^ set(batches[0].column_names)):
                raise UsageError(f"Only some files of {source} have the columns {', '.join(odd)}.")
    try:
        return pa.concat_tables(batches, promote_options="permissive")
    except pa.ArrowException as error:
        raise UsageError(f"The parts of {source} do not fit one table: {error}") from error


def read_records(
    source: Source, columns: Sequence[str] | None = None, *, as_text: bool = False, names: Sequence[str] | None = None
) -> list[dict[str, Any]]:
    """The rows as dictionaries. Those from JSON stay as written, so their keys and types may vary.

    With `as_text`, so do a CSV file's cells: an answer of `007` or `1.50` is not read as a number.
    `names` is as for `read_table`.
    """
    files = data_files(source)
    if format_of(files[0]) != "json":
        table = _as_stored(source, columns, names)
        return (table if as_text else _typed(table, source, columns)).to_pylist()
    records = load(source, files, read_json, lambda record: record.size)
    if columns is None:
        return [record.fields for record in records]
    keys = _keys(records)
    found = {name: find_column(name, keys, str(source)) for name in columns}
    return [{name: record.fields.get(key) for name, key in found.items()} for record in records]


def stream_table(source: Source, columns: Columns | None = None, *, tasks: int = 2) -> "ray.data.Dataset":
    """The source as a lazy Ray Data set, in the order of `read_table`.

    Every block has the columns and types of the source's first few megabytes. `tasks` files are read at once.
    """
    from heliostat.data.streaming import dataset_of

    files = data_files(source)
    first = next((batch for file in files for batch in _batches(file, columns)), None)
    if first is None:
        raise UsageError(f"{source} is empty: it holds no rows.")
    return dataset_of(files, partial(_blocks, columns=columns, schema=_typed(first, source, columns).schema), tasks)


def stream_batches(source: Source) -> Iterator[pa.Table]:
    """The source's rows in order and in bounded memory, for one consumer. CSV cells stay text."""
    files = data_files(source)
    read = partial(_batches, columns=None)
    if is_worth_reading_ahead(files):
        from heliostat.data.streaming import read_ahead

        return read_ahead(files, read)
    return (batch for file in files for batch in read(file))


def _keys(records: Sequence[Record]) -> list[str]:
    return list({key: None for record in records for key in record.fields})


def _batches(file: SourceFile, columns: Columns | None) -> Iterator[pa.Table]:
    """The file's rows, with the wanted columns under the caller's names. CSV cells are still text."""

    def choose(names: list[str]) -> list[str]:
        return names if columns is None else [find_column(name, names, file.path) for name in columns]

    batches: Iterator[pa.Table]
    match format_of(file):
        case "parquet":
            batches = read_parquet(file, choose)
        case "csv":
            batches = read_csv(file)
        case "json":
            batches = _json_batches(file, choose)
        case "text":
            batches = (pa.table({"text": lines}) for lines in batched(documents_of(file, None), len))
    for batch in batches:
        if columns is not None:
            chosen = [batch[name] for name in choose(batch.column_names)]
            yield pa.table(chosen, names=list(columns), metadata=batch.schema.metadata)
        else:
            yield batch


def _json_batches(file: SourceFile, choose: Callable[[list[str]], list[str]]) -> Iterator[pa.Table]:
    keys: list[str] = []  # all seen so far: a later batch may well lack an optional one
    for records in batched(read_json(file), lambda record: record.size):
        keys = list(dict.fromkeys([*keys, *_keys(records)]))
        columns = {}
        for key in choose(keys):
            try:
                columns[key] = pa.array([record.fields.get(key) for record in records])
            except (pa.ArrowException, OverflowError, UnicodeError) as error:
                raise UsageError(f"{file.path}: the values of {key!r} do not fit one type: {error}") from error
        yield pa.table(columns)


def _decimal(table: pa.Table) -> str | None:
    """How a CSV file's cells write numbers. None for the other formats, which have types."""
    metadata = table.schema.metadata or {}
    return metadata[b"decimal"].decode() if b"decimal" in metadata else None


def _typed(table: pa.Table, source: Source, columns: Columns | None) -> pa.Table:
    types = columns if isinstance(columns, Mapping) else {}
    decimal = _decimal(table)

    def typed(name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        place = f"{source}, column {name!r}"
        if kind := types.get(name):
            return convert(cells, ARROW_TYPES[kind], place, decimal or "")
        return cells if decimal is None else infer(cells, place, decimal)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return pa.table(list(pool.map(typed, table.column_names, table.columns)), names=table.column_names)


def _blocks(file: SourceFile, columns: Columns | None, schema: pa.Schema) -> Iterator[pa.Table]:
    rows = 0
    for batch in _batches(file, columns):
        place = f"{file.path} (after {rows:,} rows)" if rows else file.path
        optional = set(schema.names) if format_of(file) == "json" else set()
        if odd := sorted((set(batch.column_names) ^ set(schema.names)) - optional):
            raise UsageError(f"{place} and the first rows of the source differ in the columns {', '.join(odd)}.")
        yield pa.table(
            [
                convert(batch[field.name], field.type, f"{place}, column {field.name!r}", _decimal(batch) or "")
                if field.name in batch.column_names
                else pa.nulls(len(batch), field.type)
                for field in schema
            ],
            schema=schema,
        )
        rows += len(batch)
