"""Examples from a user's records. An input holds all that the model needs to answer it."""

import re
from collections.abc import Collection, Mapping, Sequence
from string import ascii_uppercase

from heliostat_algorithms.common.labelled_lines import split_labels
from heliostat_algorithms.common.questions import (
    ANSWER_COLUMNS,
    LIST_COLUMNS,
    Options,
    flattened,
    options_of,
    right_places,
    split_cue,
)
from heliostat_algorithms.common.records import Columns, Record, as_text
from heliostat_algorithms.exemplar_selection.config import ExampleColumns
from heliostat_algorithms.exemplar_selection.examples import Example
from heliostat_base.errors import UsageError

_INPUT_COLUMNS = ("input", "question", "text", "prompt", "sentence", "query", "question_stem", "goal", "ctx")
_PREFACE_COLUMNS = ("instruction", "passage", "context", "article")


def read_examples(
    records: Sequence[Record],
    named: ExampleColumns | None = None,
    words: Mapping[str, str] | None = None,
    *,
    labelled: bool = True,
    known_labels: Collection[str] = (),
) -> list[Example]:
    """Read examples. `words` replaces labels. Unless `labelled`, `known_labels` tell labelled lines from plain ones."""
    named, records = named or ExampleColumns(), flattened(records)
    replacements = {label.casefold(): word for label, word in (words or {}).items()}
    if all(record.keys() == {"text"} for record in records):
        known = None if labelled else {label.casefold() for label in (*known_labels, *replacements)}
        records = _of_lines(records, known)
    columns = Columns(records, "The examples")

    def column(given: str | None, *usual: str, required: bool) -> str:
        if given:
            return columns.require(given)
        return columns.filled(*usual) or (columns.require(*usual) if required else "")

    def cells(name: str) -> list[str]:
        return [as_text(record.get(name)).strip() for record in records]

    text = column(named.input, *_INPUT_COLUMNS, *_PREFACE_COLUMNS, required=True)
    answer = column(named.target, *ANSWER_COLUMNS, required=labelled)
    reasoning = column(named.rationale, "rationale", "reasoning", required=False)
    name = columns.find("id")
    prefaces = [] if named.input else [found for each in _PREFACE_COLUMNS if (found := columns.find(each))]
    parts = map(cells, [*(each for each in prefaces if each not in (text, answer, reasoning)), text])
    inputs = [_joined(row) for row in zip(*parts, strict=True)]
    solutions = list(map(_solution, cells(answer), cells(reasoning)))
    targets = [replacements.get(target.casefold(), target) for target, _ in solutions]
    for row, (question, target) in enumerate(zip(inputs, targets, strict=True), start=1):
        if not question or (labelled and not target):
            raise UsageError(f"Example {row} has nothing in its column {answer if question else text}.")

    if options := options_of(records, columns, named.options):
        letters = _as_letters(targets, options)
        # Columns such as a and b hold options only if the answers name them.
        if letters or named.options or columns.filled(*LIST_COLUMNS):
            inputs, targets = list(map(_with_options, inputs, options)), letters or targets
    ids = [as_text(record.get(name)) if name else str(row) for row, record in enumerate(records, start=1)]
    return list(map(Example, inputs, targets, [rationale for _, rationale in solutions], ids))


def _of_lines(records: Sequence[Record], known: set[str] | None) -> list[Record]:
    """Split labels off lines of text. With `known`, only if they are certainly labels, or all among `known`."""
    lines = split_labels([as_text(record["text"]) for record in records])
    if not lines:
        return list(records)
    labels = [label if isinstance(label, str) else ", ".join(sorted(label)) for label in lines.labels]
    if not (known is None or lines.is_certain or known >= set(map(str.casefold, labels))):
        return list(records)
    rows = zip(lines.texts, labels, strict=True)
    return [{"text": text, "label": label, "coarse": label.partition(":")[0]} for text, label in rows]


def _joined(parts: Sequence[str]) -> str:
    """Join an input's parts, without a passage or instruction that a whole prompt already holds."""
    *prefaces, question = parts
    is_whole = bool(split_cue(question)[1])
    return "\n\n".join(filter(None, [*(each for each in prefaces if not (is_whole and each in question)), question]))


def _solution(target: str, rationale: str) -> tuple[str, str]:
    """The answer and its rationale. A target that ends in `#### answer`, as in GSM8K, holds both."""
    if not (solved := re.fullmatch(r"(.*)\n#### *(.+)", target, re.DOTALL)):
        return target, rationale
    answer = solved[2].replace(",", "") if re.fullmatch(r"-?\d+(,\d{3})+(\.\d+)?", solved[2]) else solved[2]
    return answer, re.sub(r"<<[^<>]*>>", "", solved[1]).strip()


def _with_options(text: str, options: Options) -> str:
    """Add a lettered line for each option, above a whole prompt's cue, unless the text lists them already."""
    if len(options.texts) > len(ascii_uppercase):
        raise UsageError(f"A question has {len(options.texts)} options, and there are letters for 26: {text!r:.60}.")
    lettered = list(zip(ascii_uppercase, options.texts, strict=False))
    are_letters = all(letter == option for letter, option in lettered)
    if are_letters or all(re.search(rf"\b{letter}[.):]\s*{re.escape(option)}", text) for letter, option in lettered):
        return text
    question, cue = split_cue(text)
    return "\n".join(filter(None, [question, *(f"{letter}. {option}" for letter, option in lettered), cue.strip()]))


def _as_letters(targets: list[str], options: Sequence[Options]) -> list[str] | None:
    """The answers as their options' letters, or None if most name no option and so are free text."""
    places = right_places(targets, options)
    answered = [row for row, target in enumerate(targets) if target and options[row].texts]
    strays = [row for row in answered if places[row] is None]
    if 2 * len(strays) > len(answered):
        return None
    if strays:
        raise UsageError(
            f"Example {strays[0] + 1} has the answer {targets[strays[0]]!r:.60}, which is none of its options."
        )
    return [target if place is None else ascii_uppercase[place] for target, place in zip(targets, places, strict=True)]
