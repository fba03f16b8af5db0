"""Multiple-choice questions as data sets lay them out: their options, their answers, and whole prompts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_uppercase
from typing import Any

from heliostat_algorithms.common.records import Columns, Record, as_text, as_word, unprinted, without_empty
from heliostat_base.errors import UsageError

ANSWER_COLUMNS = ("target", "answer", "label", "output", "answerKey", "gold", "correct", "answer_index")
LIST_COLUMNS = ("choices", "options", "endings")
_OPTION_STEMS = ("", "option", "option_", "choice", "choice_", "answer", "answer_", "ending", "sol", "op")
_CUE = re.compile(r"""(?:\n|[.?!]["”']? )\s*(?:#+ )?(?:Answer|A|Response|Output|Assistant|Solution):\s*\Z""")


@dataclass(frozen=True)
class Options:
    texts: list[str]
    keys: list[str]  # what the file calls each, if it does: `A`, or `1`


def split_cue(text: str) -> tuple[str, str]:
    """The question, and the cue such as `Answer:` that ends it if it is a whole prompt."""
    match = _CUE.search(text)
    if not match:
        return text, ""
    end = match.start() + len(match[0].partition(" ")[0]) * (not match[0].startswith("\n"))
    return text[:end], text[end:].rstrip()


def flattened(records: Sequence[Record]) -> list[Record]:
    """Return flat records without empty rows. BIG-Bench Hard wraps them all in one; ARC nests the choices."""
    if len(records) == 1 and isinstance(records[0].get("examples"), list):
        records = [each for each in records[0]["examples"] if isinstance(each, Mapping)]
    return [
        {**record, **record["question"], "question": record["question"].get("stem")}
        if isinstance(record.get("question"), Mapping)
        else record
        for record in without_empty(records)
    ]


def options_of(records: Sequence[Record], columns: Columns, named: str | None = None) -> list[Options] | None:
    """Each record's options, from a column of lists or from a column for each. None if there are no such columns."""
    if column := columns.require(named) if named else columns.filled(*LIST_COLUMNS):
        return [_in_cell(record.get(column), f"Row {row}: {column}") for row, record in enumerate(records, start=1)]
    for stem in _OPTION_STEMS:
        # A bare number is the name of a column in a table without a header.
        for keys in [ascii_uppercase, *(list(map(str, range(first, 27))) for first in (0, 1) if stem)]:
            names = list(takewhile(bool, (columns.find(stem + key) for key in keys)))
            if len(names) > 1:
                # PIQA counts its answers from 0, although its columns are sol1 and sol2.
                return [_in_columns(record, names, [] if stem == "sol" else keys) for record in records]
    return None


def _in_columns(record: Record, names: Sequence[Any], keys: Sequence[str]) -> Options:
    texts = [as_text(record.get(name)).strip() for name in names]
    while texts and not texts[-1]:  # this question has fewer options than the table has room for
        texts.pop()
    return Options(texts, list(keys[: len(texts)]))


def _in_cell(cell: Any, place: str) -> Options:
    cell, keys = unprinted(cell) or [], []
    if isinstance(cell, str):
        cell = _split_text(cell, place)
    if isinstance(cell, Mapping):
        keys, cell = (cell.get("label", []), cell["text"]) if "text" in cell else (list(cell), list(cell.values()))
    if not isinstance(cell, list):
        raise UsageError(f"{place} must be a list of options, not {cell!r:.60}.")
    if cell and all(isinstance(each, Mapping) and "text" in each for each in cell):
        keys = [each["label"] for each in cell if "label" in each]
        cell = [each["text"] for each in cell]
    texts = [as_text(each).strip() for each in cell]
    marks = [re.match(_mark(letter), text) for letter, text in zip(ascii_uppercase, texts, strict=False)]
    if len(marks) == len(texts) > 1 and all(marks):
        texts = [text[mark.end() :] for text, mark in zip(texts, marks, strict=True) if mark]
    return Options(texts, list(map(str, keys)))


def _mark(letter: str) -> str:
    """`A)`, `(A)`, `A.` or `a )` in front of an option."""
    return rf"(?:\(?[{letter}{letter.lower()}] ?\)|{letter}[.:](?=\s|\d))\s*"


def _split_text(text: str, place: str) -> list[str]:
    """Options in one text: lettered as in MathQA's `a ) 38 , b ) 27`, or else on lines or between bars."""
    parts = [text.strip()]
    for letter in ascii_uppercase:
        pieces = re.split(rf"(?:\A|\s*[,;]\s*|\s+){_mark(letter)}", parts[-1], maxsplit=1)
        if len(pieces) == 1:
            break
        parts[-1:] = pieces
    options = parts[1:] if len(parts) > 2 and not parts[0] else re.split(r"\n+|\|", text.strip())
    if len(options) < 2:
        raise UsageError(f"{place} must be a list of options, or a text such as 'A) one B) two', not {text!r:.60}.")
    return options


def right_places(answers: Sequence[Any], options: Sequence[Options]) -> list[int | None]:
    """Where each answer is among its options, or None.

    A file gives them all in one way: by key or letter, by position from 0, by position from 1, or by text. An answer
    such as `1` may fit several, so the way that fits most rows counts, and the earlier in that list wins a tie.
    """
    has_a_one = "1" in map(as_word, answers)

    def ways(answer: Any, offered: Options) -> list[int | None]:
        word = as_word(answer)
        count = len(offered.texts)
        spellings = [
            (word.strip("()."), list(map(as_word, offered.keys or ascii_uppercase[:count]))),
            (word, list(map(str, range(count)))),
            (word, list(map(str, range(1, count + 1))) if has_a_one else []),
            (as_text(answer).strip(), offered.texts),
            (word, list(map(as_word, offered.texts))),
            (word.strip("()."), list(ascii_uppercase[:count].lower())),
        ]
        return [names.index(name) if name and name in names else None for name, names in spellings]

    by_way = zip(*map(ways, answers, options), strict=True)
    return list(min(by_way, key=lambda places: places.count(None), default=()))
