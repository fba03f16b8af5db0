"""Finding a table's columns by name, and refusing those that are unsafe to read."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

from heliostat_base.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    import pyarrow as pa

_BETWEEN_WORDS = re.compile(r"_|(?<=.)-")  # a hyphen at the start is a sign


def as_words(name: str) -> str:
    """One spelling for a name in any letter case and with any separator: `New obs` and `new-obs` are `new_obs`."""
    return "_".join(_BETWEEN_WORDS.sub(" ", name.casefold()).split())


def matching_columns(wanted: str, names: Collection[str], spelling: Callable[[str], str] = as_words) -> list[str]:
    """`wanted` itself if it is among `names`, and else the names that `spelling` makes equal to it."""
    if wanted in names:
        return [wanted]
    spelt = spelling(wanted)
    return [name for name in names if spelling(name) == spelt]


def first_column(
    candidates: Iterable[str], names: Collection[str], spelling: Callable[[str], str] = as_words
) -> str | None:
    """The column of the first candidate that has one, or None. For columns that have usual names."""
    return next((name for each in candidates for name in matching_columns(each, names, spelling)), None)


def find_column(wanted: str, names: Collection[str], place: str) -> str:
    """The column that a user named. Refuses a name that matches none, or several."""
    matches = matching_columns(wanted, names)
    if len(matches) > 1:
        raise UsageError(f"{place}: {wanted!r} could be {' or '.join(map(repr, matches))}. Spell it exactly.")
    if not matches:
        raise UsageError(f"{place} has no column {wanted!r}.{did_you_mean(wanted, names)}")
    return matches[0]


def refuse_pickled_columns(schema: "pa.Schema", path: object) -> None:
    """Refuse a column of Ray Data's Arrow type that unpickles its values as they are read."""
    if b"arrow_pickled_object" in schema.serialize().to_pybytes():
        raise UsageError(f"{path} holds pickled Python objects, which are never loaded.")
