"""Users' records: finding their columns, reading their cells as text, numbers or lists, and writing results."""

import ast
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from heliostat_base.errors import UsageError
from heliostat_base.tables import as_words, first_column

Record = Mapping[str, Any]
_PART_TYPES = ("text", "input_text", "output_text", "image", "image_url")  # of a message's content
_NUMBER_WORDS = dict.fromkeys(("", "na", "n/a", "null", "none"), "nan") | {"true": "1", "false": "0"}
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_ITEM = re.compile(rf"{QUOTED.pattern}|[-+.\deE]++")
_SPACED = re.compile(rf"\[\s*(?:(?:{_ITEM.pattern})\s*)+\]")


class Columns:
    """The keys of some records, found in any letter case and with spaces for underscores."""

    def __init__(self, records: Sequence[Record], what: str) -> None:
        self._names = dict.fromkeys(key for record in records for key in record)
        self._records, self._what = records, what

    def find(self, *names: str) -> str | None:
        return first_column(names, self._names)

    def filled(self, *names: str) -> str | None:
        """Return the first of these columns that has something in it."""
        found = filter(None, map(self.find, names))
        return next((name for name in found if any(row.get(name) not in (None, "") for row in self._records)), None)

    def require(self, *names: str) -> str:
        if (found := self.find(*names)) is None:
            raise self.missing(f"a column called {' or '.join(names)}")
        return found

    def starting(self, prefix: str) -> list[str]:
        return [name for name in self._names if as_words(name).startswith(prefix)]

    def besides(self, *taken: str | None) -> list[str]:
        return [name for name in self._names if name not in taken]

    def missing(self, wanted: str) -> UsageError:
        return UsageError(f"{self._what} must have {wanted}. Found: {', '.join(self._names) or 'no rows'}.")


def without_empty(records: Iterable[Record]) -> list[Record]:
    return [record for record in records if any(cell not in (None, "") for cell in record.values())]


def is_message(cell: Any) -> bool:
    """Whether this is a chat's message, in OpenAI's or ShareGPT's keys."""
    return isinstance(cell, Mapping) and ("content" in cell or cell.keys() >= {"from", "value"})


def as_text(cell: Any) -> str:
    """A cell as text. A chat becomes its messages' contents, a paragraph each."""
    if isinstance(cell, list):
        return "\n\n".join(filter(None, map(as_text, cell)))
    if is_message(cell):
        return as_text(cell.get("content") or cell.get("value"))
    if isinstance(cell, Mapping) and cell.get("type") in _PART_TYPES:
        return as_text(cell.get("text"))
    return "" if cell is None else str(cell)


def as_word(cell: Any) -> str:
    """A cell as a keyword: `Model A` and `model_a` are one, and so are `1` and `1.0`."""
    return "_".join(as_text(cell).casefold().replace("-", " ").split()).removesuffix(".0")


def as_number(cell: Any, place: str) -> float:
    """NaN for a missing value. A comma is a decimal point, unless it could separate thousands."""
    text = as_text(cell).strip().lower()
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise UsageError(f"{place} is {text}, whose comma may mark decimals or thousands. Write a point, or neither.")
    try:
        return float(_NUMBER_WORDS.get(text, text.replace(",", ".")))
    except ValueError:
        raise UsageError(f"{place} must be a number, not {cell!r:.60}.") from None


def unprinted(cell: Any) -> Any:
    """The list or mapping that JSON, Python or NumPy prints as this text. Any other cell comes back as it is."""
    text = cell.strip() if isinstance(cell, str) else ""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if _SPACED.fullmatch(text):  # NumPy writes no commas, so Python would join the strings
        text = f"[{', '.join(_ITEM.findall(text))}]"
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return cell


def write_json_lines(path: Path, rows: Iterable[Record]) -> None:
    path.write_text("".join(json.dumps(_without_nan(row)) + "\n" for row in rows))


def _without_nan(tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {name: _without_nan(value) for name, value in tree.items()}
    return None if isinstance(tree, float) and not math.isfinite(tree) else tree
