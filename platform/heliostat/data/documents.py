"""Read documents: the lines of a text file, or one column of a table."""

import unicodedata
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from heliostat.data.csv_files import read_csv
from heliostat.data.files import batched, data_files, format_of, is_worth_reading_ahead, load, read_lines
from heliostat.data.json_files import read_json
from heliostat.data.parquet_files import read_parquet
from heliostat.data.sources import Source, SourceFile
from heliostat_base.errors import UsageError
from heliostat_base.tables import find_column, first_column

TEXT_COLUMNS = ("text", "messages", "conversations", "content", "document", "body", "sentence")


def read_text(source: Source, column: str | None = None) -> list[str]:
    """Read every document that is not blank. `column` is needed only if none has a usual name, such as `text`."""
    return load(source, data_files(source), partial(documents_of, column=column), len)


def stream_text(source: Source, column: str | None = None, shard: int = 0, shards: int = 1) -> Iterator[str]:
    """Yield `read_text(source, column)[shard::shards]`, in bounded memory.

    If this process is connected to Ray, a large source is fetched and parsed ahead by Ray Data tasks.
    """
    if not 0 <= shard < shards:
        raise UsageError(f"The shard must be at least 0 and below shards={shards}, not {shard}.")
    files = data_files(source)
    documents: Iterator[str]
    if is_worth_reading_ahead(files):
        from heliostat.data.streaming import read_ahead  # loads Ray Data, which is slow

        blocks = read_ahead(files, partial(_blocks, column=column))
        documents = chain.from_iterable(block["text"].to_pylist() for block in blocks)
    else:
        documents = chain.from_iterable(documents_of(file, column) for file in files)
    return _shard_of(source, documents, shard, shards)


def _shard_of(source: Source, documents: Iterator[str], shard: int, shards: int) -> Iterator[str]:
    first = next(documents, None)
    if first is None:
        raise UsageError(f"{source} is empty: it holds no rows or text.")
    yield from islice(chain([first], documents), shard, None, shards)


def _blocks(file: SourceFile, column: str | None) -> Iterator[pa.Table]:
    return (pa.table({"text": batch}) for batch in batched(documents_of(file, column), len))


def documents_of(file: SourceFile, column: str | None) -> Iterator[str]:
    """Yield the file's documents that are not blank, with accents composed and trailing white space cut."""
    for value, place in _values(file, column):
        if text := _as_text(value, place).rstrip():
            # JSON can spell half a surrogate pair, which no tokenizer accepts.
            yield unicodedata.normalize("NFC", text).encode(errors="replace").decode()


def _values(file: SourceFile, column: str | None) -> Iterator[tuple[Any, str]]:
    """Yield each document's raw value, with its place for messages."""

    def choose(names: list[str]) -> list[str]:
        return [_text_column(names, column, file.path)]

    match format_of(file):
        case "text":
            yield from ((line, file.path) for line in read_lines(file))
        case "json":
            for fields, place, _ in read_json(file):
                column = column or _text_column(fields, None, place)
                yield fields[find_column(column, fields, place)], place
        case kind:
            batches = read_csv(file) if kind == "csv" else read_parquet(file, choose)
            for batch in batches:
                (name,) = choose(batch.column_names)
                place = f"{file.path}, column {name!r}"
                yield from ((value, place) for value in batch[name].to_pylist())


def _text_column(names: Collection[str], wanted: str | None, place: str) -> str:
    """Return the column that is wanted, or else one with a usual name, or else the only one."""
    wanted = wanted or first_column(TEXT_COLUMNS, names)
    if wanted:
        return find_column(wanted, names, place)
    if len(names) == 1:
        return next(iter(names))
    raise UsageError(f"{place} has no column called 'text'. Say which holds the text: {', '.join(names):.300}.")


def _as_text(value: Any, place: str) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and all(isinstance(message, dict) for message in value):
        return "\n\n".join(filter(None, (_as_turn(message, place) for message in value)))
    raise UsageError(f"{place}: expected text or a list of chat messages, not {value!r:.60}.")


def _as_turn(message: dict[str, Any], place: str) -> str:
    """Format a message in OpenAI's or ShareGPT's keys as `role: content`. Parts that are not text are left out."""
    role = message.get("role") or message.get("from")
    content = message.get("content") or message.get("value")
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        content = "\n".join(part for part in parts if isinstance(part, str))
    if not isinstance(role, str) or not isinstance(content, str | None):
        raise UsageError(f"{place}: a chat message needs a role and a content, unlike {message!r:.60}.")
    return f"{role}: {content}" if content else ""
