"""Read JSON lines, or one JSON array, as records."""

import json
import unicodedata
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from heliostat.data.files import read_lines
from heliostat.data.sources import SourceFile
from heliostat_base.errors import UsageError

MAX_ARRAY_CHARACTERS = 256 << 20


class Record(NamedTuple):
    fields: dict[str, Any]
    place: str  # for messages
    size: int  # in characters of the file


def read_json(file: SourceFile) -> Iterator[Record]:
    """Yield the records. The content tells lines from an array, since `.json` is a common name for both."""
    lines = enumerate(read_lines(file), 1)
    first, line = next(((number, line) for number, line in lines if not line.isspace()), (0, ""))
    if line.lstrip().startswith("["):
        yield from _array(file, first, chain([line], (line for _, line in lines)))
    elif line:
        for number, text in chain([(first, line)], lines):
            if not text.isspace():
                yield _record(_parse(file, number, text.rstrip()), f"{file.path}, line {number}", len(text))


def _array(file: SourceFile, first_line: int, lines: Iterator[str]) -> Iterator[Record]:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        size += len(line)
        if size > MAX_ARRAY_CHARACTERS:
            raise UsageError(
                f"{file.path} is a JSON array of more than {MAX_ARRAY_CHARACTERS:,} characters. "
                "Save it as JSON lines, which have no limit."
            )
    values = _parse(file, first_line, "".join(parts))
    for number, value in enumerate(values, 1):
        yield _record(value, f"{file.path}, item {number}", size // len(values))


def _parse(file: SourceFile, first_line: int, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        near = text[max(0, error.pos - 20) : error.pos + 20]
        raise UsageError(
            f"{file.path}, line {first_line + error.lineno - 1}: not valid JSON near {near!r} ({error.msg}). "
            "The file must hold one object on each line, or one array of objects."
        ) from error
    except (RecursionError, ValueError) as error:
        raise UsageError(f"{file.path}, line {first_line}: a value is too deep or too long: {error}") from error


def _record(value: Any, place: str, size: int) -> Record:
    if isinstance(value, str):
        value = {"text": value}
    if not isinstance(value, dict):
        raise UsageError(f"{place}: expected an object or a string, not {json.dumps(value)[:40]}.")
    fields = {
        key: unicodedata.normalize("NFC", field) if isinstance(field, str) else field for key, field in value.items()
    }
    return Record(fields, place, size)
