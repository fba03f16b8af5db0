"""Finding a table's columns by name."""

from collections.abc import Collection

from heliostat_base.errors import UsageError, did_you_mean


def find_column(wanted: str, names: Collection[str], place: str) -> str:
    """The name among `names` that is `wanted`, if need be in another letter case, or as words: `New obs`."""
    matches = [wanted] if wanted in names else [name for name in names if as_words(name) == as_words(wanted)]
    if len(matches) > 1:
        raise UsageError(f"{place}: {wanted!r} could be {' or '.join(map(repr, matches))}. Spell it exactly.")
    if not matches:
        raise UsageError(f"{place} has no column {wanted!r}.{did_you_mean(wanted, names)}")
    return matches[0]


def as_words(name: str) -> list[str]:
    return name.casefold().replace("_", " ").split()
