"""A design's prompt for a pair, and the preference p in its reply: 0 favours A and 1 favours B."""

import json
import math
import re
from dataclasses import dataclass
from statistics import fmean

from scipy.special import expit

from heliostat_algorithms.common.llm.calls import CUT_OFF, FormField, Reply, Request
from heliostat_algorithms.judge_tuning.config import Design, Limits
from heliostat_algorithms.judge_tuning.pairs import TIE, Pair

_MARK_SLOPE = 0.3
_TOKENS_FOR_A_FIELD = 16  # its name, its punctuation and a verdict


@dataclass(frozen=True)
class _Field:
    """A line of the reply. `values` gives the number for each option, and `highest` admits any number up to it."""

    name: str
    meaning: str
    example: str
    values: dict[str, float]
    highest: float | None = None


_LIKERT = {"A much better": 0.0, "A better": 0.25, "tie": 0.5, "B better": 0.75, "B much better": 1.0}
_ONE_OF_FIVE = f"one of: {', '.join(_LIKERT)}"
_TENTHS = {f"{tenth / 10:.1f}": tenth / 10 for tenth in range(11)}
_MARKS = {str(mark): float(mark) for mark in range(11)}
_LETTER = _Field("verdict", "the better answer, A or B", "B", {"A": 0.0, "B": 1.0})
_VERDICT_FIELDS = {
    "letter": [_LETTER],
    "preference": [_Field("preference", "from 0.0 (A is surely better) to 1.0 (B is)", "0.9", _TENTHS, 1)],
    "likert": [_Field("verdict", _ONE_OF_FIVE, "B much better", _LIKERT)],
    "pair": [
        _Field("mark_a", "answer A's mark, from 0 to 10", "2", _MARKS, 10),
        _Field("mark_b", "answer B's mark, from 0 to 10", "9", _MARKS, 10),
    ],
    "multi": [
        _Field("brevity", _ONE_OF_FIVE, "A better", _LIKERT),
        _Field("clarity", _ONE_OF_FIVE, "B better", _LIKERT),
        _Field("following_instruction", _ONE_OF_FIVE, "B much better", _LIKERT),
        _Field("completeness", _ONE_OF_FIVE, "B much better", _LIKERT),
        _Field("style", _ONE_OF_FIVE, "tie", _LIKERT),
    ],
}
_OWN_ANSWER = _Field("own_answer", "your own short answer to the instruction", "Three hours are 180 minutes.", {})
_EXPLANATION = _Field(
    "explanation", "a short comparison of the two", "An hour has 60 minutes, so B is right and A is not.", {}
)
_EXAMPLE = Pair("How many minutes are three hours?", "300 minutes.", "Three times 60 makes 180 minutes.")
_TASK = (
    "Two answers to one instruction follow. Judge which serves the person who asked better: correctness counts "
    "most, then usefulness. Being longer or coming first is no merit."
)


def request_for(design: Design, pair: Pair, limits: Limits) -> Request:
    """The design's request for a pair. All that does not depend on the pair comes first, where a model can reuse it."""
    if design.format == "logprob":
        rules, example = "Reply with the letter of the better answer, A or B, and nothing else.", _LETTER.example
        return Request(_prompt(design, rules, example, pair, limits), choices=tuple(_LETTER.values))

    fields = [_OWN_ANSWER] * design.own_answer + [_EXPLANATION] * design.explanation + _VERDICT_FIELDS[design.format]
    form = tuple(FormField(each.name, tuple(each.values), 0 if each.values else limits.text_tokens) for each in fields)

    def spelt(values: dict[str, str]) -> str:
        return json.dumps(values) if design.output == "json" else "\n".join(map(": ".join, values.items()))

    shape = "one JSON object" if design.output == "json" else "lines"
    rules = f"Reply with {shape} of this form, and nothing else:\n{spelt({f.name: f'<{f.meaning}>' for f in fields})}"
    return Request(
        _prompt(design, rules, spelt({each.name: each.example for each in fields}), pair, limits),
        max_tokens=limits.spare_tokens + sum(_TOKENS_FOR_A_FIELD + each.max_tokens for each in form),
        temperature=design.temperature,
        form=form if design.output == "json" else (),
    )


def _prompt(design: Design, rules: str, example_reply: str, pair: Pair, limits: Limits) -> str:
    example = [f"# An example\n{_shown(_EXAMPLE, math.inf)}\n{example_reply}"] * design.example
    return "\n\n".join([_TASK, rules, *example, f"# The case to judge\n{_shown(pair, limits.max_characters)}"])


def _shown(pair: Pair, room: float) -> str:
    """The pair as the judge sees it. Texts that do not fit are cut to one length, so neither answer is favoured."""
    texts = [pair.instruction, pair.a, pair.b]
    for left, length in zip((3, 2, 1), sorted(map(len, texts)), strict=True):
        if length > room / left:
            texts = [text if len(text) < length else f"{text[: int(room / left)]} [cut]" for text in texts]
            break
        room -= length
    return "## Instruction\n{}\n## Answer A\n{}\n## Answer B\n{}\n## Reply".format(*texts)


def preference_in(design: Design, reply: Reply) -> float | None:
    """The preference in a reply: NaN if the call failed, and None if the reply cannot be parsed."""
    if reply.failure == CUT_OFF and design.output == "lines":
        # A judge that gave its verdict and then rambled on has answered. The unfinished line is not read.
        preference = _parse(design, reply.text.rpartition("\n")[0])
        return math.nan if preference is None else preference
    if reply.failure:
        return math.nan
    if design.format == "logprob":
        return float(expit(reply.logprobs[1] - reply.logprobs[0]))
    return _parse(design, reply.text)


def _parse(design: Design, text: str) -> float | None:
    stated = _json_fields(text) if design.output == "json" else _line_fields(text)
    fields = _VERDICT_FIELDS[design.format]
    values = [value for each in fields if (value := _value(each, stated.get(each.name, ""))) is not None]
    if len(values) < len(fields):
        return None
    return float(expit(_MARK_SLOPE * (values[1] - values[0]))) if design.format == "pair" else fmean(values)


def _json_fields(text: str) -> dict[str, str]:
    try:
        fields = json.loads(text[text.find("{") : text.rfind("}") + 1])
        return {name.lower(): str(value) for name, value in fields.items()}
    except (ValueError, RecursionError):
        return {}


def _line_fields(text: str) -> dict[str, str]:
    """The `field: value` lines. Of two with one name the later counts, since the earlier may be a quotation."""
    lines = (line.partition(":") for line in text.splitlines())
    return {name.strip(" \t*#`-").lower().replace(" ", "_"): value for name, _, value in lines}


def _value(field: _Field, text: str) -> float | None:
    text = text.strip(" \t*`'\"<>[]").rstrip(".!*").lower()
    if field.highest is not None:
        number = re.fullmatch(r"(\d*\.?\d+)(?: ?/ ?10)?" if field.highest == 10 else r"(\d*\.?\d+)", text[:32])
        return float(number[1]) if number and float(number[1]) <= field.highest else None
    options = {"tie": TIE} | {option.lower(): value for option, value in field.values.items()}
    return options.get(re.sub(r"^(answer|assistant|response) |\bis ", "", text))
