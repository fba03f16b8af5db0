"""Multiple-choice questions in the usual layouts, as contexts and continuations to score."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from heliostat_algorithms.common.questions import (
    ANSWER_COLUMNS,
    Options,
    flattened,
    options_of,
    right_places,
    split_cue,
)
from heliostat_algorithms.common.records import Columns, Record, as_text, as_word
from heliostat_base.errors import UsageError

_LAYOUTS = (
    "query/choices/gold, MMLU's question/choices/answer, ARC's and OpenBookQA's question/choices/answerKey, "
    "PIQA's goal/sol1/sol2, HellaSwag's ctx/endings/label, BoolQ's passage/question/answer or WinoGrande's "
    "sentence/option1/option2"
)
_TEXT_COLUMNS = ("query", "question_stem", "question", "goal", "ctx", "sentence", "continuation")
_YES_OR_NO = {"false": "no", "true": "yes"}


@dataclass(frozen=True)
class Question:
    options: list[tuple[str, str]]  # (context, the continuation that is scored)
    gold: int


def read_questions(records: Sequence[Record], labels: Sequence[str] | None = None) -> list[Question]:
    """Turn records into questions. `labels` holds one answer a record, for files without them, such as PIQA's."""
    records = flattened(records)
    columns = Columns(records, "The questions")
    layout = next((name for name in _TEXT_COLUMNS if columns.find(name)), None)
    options = options_of(records, columns, columns.find("context_options"))
    is_yes_or_no = options is None and columns.find("passage")
    if is_yes_or_no:
        options = [Options(["no", "yes"], [])] * len(records)
    if layout is None or options is None:
        raise UsageError(f"Questions with the fields {', '.join(columns.besides())} cannot be read. Use {_LAYOUTS}.")

    answers = _answers(records, columns, labels)
    if is_yes_or_no:
        answers = [_YES_OR_NO.get(as_word(answer), answer) for answer in answers]
    questions = []
    rows = zip(records, options, answers, right_places(answers, options), strict=True)
    for number, (record, offered, answer, gold) in enumerate(rows, start=1):
        text = as_text(record.get(columns.require(layout)))
        if not text.strip():
            raise UsageError(f"Question {number} has nothing in its column {layout}.")
        if gold is None:
            raise UsageError(f"Question {number} has {len(offered.texts)} choices and answer {answer or 'none'}.")
        if layout == "sentence":
            if text.count("_") != 1:
                raise UsageError(f"Question {number} needs one _ in its sentence, where an option goes.")
            before, after = text.split("_")
            pairs = [(before + option, after) for option in offered.texts]
        elif layout == "continuation":
            pairs = [(option, f" {text.strip()}") for option in offered.texts]
        else:
            question = f"{text.rstrip('? ')}?" if is_yes_or_no and not split_cue(text)[1] else text
            passage = as_text(record.get(columns.find("passage", "context", "article") or ""))
            pairs = [(_prompt(layout, question.rstrip(), passage.strip()), f" {option}") for option in offered.texts]
        questions.append(Question(pairs, gold))
    return questions


def _answers(records: Sequence[Record], columns: Columns, labels: Sequence[str] | None) -> list[str]:
    if column := columns.filled("gold", "answerKey", "answer", *ANSWER_COLUMNS):
        return [as_text(record.get(column)) for record in records]
    if labels is None:
        raise columns.missing("a column called gold, answerKey, answer or label, or their answers in choice_labels")
    if len(labels) != len(records):
        raise UsageError(f"There are {len(records)} questions but {len(labels)} labels.")
    return list(labels)


def _prompt(layout: str, text: str, passage: str) -> str:
    """Build a prompt, adding `Question:` and `Answer:` where they lack. A text to be continued gets neither."""
    is_asked = layout != "ctx" and (layout != "query" or text.startswith("Question:"))
    if is_asked and not split_cue(text)[1]:
        has_lead = re.search(r"^(Question|Q):", text, re.MULTILINE)
        text = f"{text}\nAnswer:" if has_lead else f"Question: {text}\nAnswer:"
    return f"{passage}\n{text}" if passage and passage not in text else text
