"""Lines of text that begin with their labels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_MARKED = re.compile(r"(?<!\S)__label__(\S+)(?:\s+,(?!\S))?\s*")  # fastText's own scripts write `__label__1 , text`
_CODED = re.compile(r"([A-Z]+:[a-z]+)\s+(.*)")
_NUMBERED = re.compile(r"([-+]?\d+(?:,\d+)*)\s+(.*)")
_HEADER = re.compile(r"(^|\t)(labels?|tags|target|class|category|sentiment)\s*(\t|$)", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d]{2}")


class LabelledLines(NamedTuple):
    labels: list[str | list[str]]  # a line's own list, or one field that may hold several
    texts: list[str]
    is_certain: bool  # no file of plain texts looks like this


def without_marked_labels(line: str) -> str:
    return _MARKED.sub("", line).strip()


def split_labels(lines: Sequence[str]) -> LabelledLines | None:
    """Split each line that is not blank into labels and text. Return None for an unknown form.

    `__label__a __label__b text` is fastText's, and `LOC:city text` is TREC's. In `label<TAB>text` and `1 text`, some
    label must recur, since otherwise they are ids.
    """
    lines = [line.rstrip("\r\n") for line in lines if line.strip()]
    marked = [_MARKED.findall(line) for line in lines]
    if 2 * sum(map(bool, marked)) > len(lines):
        return LabelledLines(list(marked), list(map(without_marked_labels, lines)), True)
    if fields := _matched(_CODED, lines):
        return LabelledLines(list(fields[0]), fields[1], True)
    if lines and all("\t" in line for line in lines):
        fields = _between_tabs(lines)
    elif any(map(_WORD.search, lines)):  # rows of numbers are no texts
        fields = _matched(_NUMBERED, lines)
    if fields and _recur(fields[0]):
        return LabelledLines(list(fields[0]), fields[1], False)
    return None


def _matched(pattern: re.Pattern[str], lines: Sequence[str]) -> tuple[list[str], list[str]] | None:
    matches = [match for line in lines if (match := pattern.fullmatch(line.strip()))]
    if not matches or len(matches) < len(lines):
        return None
    return [match[1] for match in matches], [match[2] for match in matches]


def _between_tabs(lines: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """Split lines at tabs. The labels are the far shorter or more repetitive side. Ids may come first."""
    if _HEADER.search(lines[0]) and not any(map(_HEADER.search, lines[1:])):
        lines = lines[1:]
    first, rest = _at_first_tab(lines)
    if not _recur(first) and all("\t" in line for line in rest):
        first, rest = _at_first_tab(rest)
    for labels, texts in (first, rest), (rest, first):
        is_short = 2 * len(" ".join(labels).split()) <= len(" ".join(texts).split())
        if _recur(labels) and (is_short or 2 * len(set(labels)) <= len(set(texts))):
            return [label.strip() for label in labels], [text.strip() for text in texts]
    return None


def _at_first_tab(lines: Sequence[str]) -> tuple[list[str], list[str]]:
    parts = [line.partition("\t") for line in lines]
    return [part[0] for part in parts], [part[2] for part in parts]


def _recur(labels: Sequence[str]) -> bool:
    words = [word for label in labels for word in re.split(r"[\s,;|]+", label) if word]
    return len(set(words)) < len(words)
