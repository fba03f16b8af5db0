"""The values in one line of output, each under all the words that describe it.

A word that is left out can join two curves, such as `baseline accuracy` and `accuracy`, and so give a wrong ranking.
A word too many only makes a name longer. So a word stays unless it is known to say nothing.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from heliostat.adapters.routes.link import scalars
from heliostat.spec.programs import Unit

Words = list[str]
Value = tuple[Words, float]

PARTS = {"train", "training", "val", "valid", "validation", "test", "testing", "eval", "evaluation", "dev"}
_PART = "|".join(sorted(PARTS))
_IN_THOUSANDS = r"\d{1,3}(?:,\d{3})++(?!\d)(?:\.\d+)?"
_DECIMAL = r"(?:\d+(?:\.\d+|\.(?=e[-+]\d))?|\.\d+)(?:e[-+]?\d+)?"  # NumPy prints `1.e-05`
NUMBER = rf"(?>[-+−]?(?:{_IN_THOUSANDS}|{_DECIMAL}|nan|inf(?:inity)?))"
NAME = r"[A-Za-z_][\w/.@^+-]{0,99}+(?:(?<=\d):[\d.]{1,9}+(?=[:=]| \d))?"  # the end is for `mAP@0.5:0.95`
MEASURE = re.compile(r"loss|acc|err|ppl|perplexity|reward|return|score|f1|auc|bleu|m[sa]e|norm|(^|_)lr$", re.IGNORECASE)
_WRAPPERS = r"""(?:(?:(?:tf\.)?tensor|(?:device)?array|np\.(?:float|int)\d+)\(|[\["']){0,3}"""
# No digit may follow across a sign, which would make it a time, a date, a version, a list or a sum.
_END = r"(?:ms|s|dB|[MG]i?B)?(?!\w|[:.,/-]\d|\ [+*]\ \d|\ (?-i:[KMB])\b(?![:=]|\ [a-z]+\s*[:=]))"
_TOKEN = re.compile(
    rf"""(?P<name>{NAME})(?:'s\b)?(?:
        (?:\ ?[(\[](?P<aside>[a-z%][\w\ %/@-]{{0,40}}+)[)\]])?["']?
        (?:\s*+(?P<mark>[:=])\s*+|\ (?P<verb>is|was|of):?\s++|\s++)
        (?:{NUMBER}%?\ ?(?:-+>|→)\ ?)?  # the value before a change
        (?P<wrappers>{_WRAPPERS})\s*+(?P<numbers>{NUMBER}(?:%?\ ?/\ ?{NUMBER}){{0,9}}+){_END}
        (?P<percent>\ ?%)?
        (?:(?:\ ?[:=]\ *+|\ is\ ){_WRAPPERS}(?P<indexed>{NUMBER})(?!\w|[:.,/-]\d))?
        (?:\ (?:[(\[](?P<label>{_PART})[)\]](?!\ [a-z][\w/]*+\ ?[:=])|on\ (?:the\ )?(?P<place>{_PART})\b))?
    )?""",
    re.IGNORECASE | re.VERBOSE,
)
_SPLIT = re.compile(rf"""\b(?:split|phase|mode|stage|subset)["']?\ ?[:=]\ ?["']?({_PART})\b""", re.IGNORECASE)
# A label that has a field to itself, as in `[source] acc: 0.9` or `epoch 3 | MNIST | acc: 0.9`.
_OPENS_LABEL, _CLOSES_LABEL = re.compile(r"(?:^|[\[(|]|\s-\s)\s*$"), re.compile(r"\s*[\])|]|\s+-\s")
UNITS: dict[str, Unit] = {
    **dict.fromkeys(("epoch", "ep"), "epoch"),
    **dict.fromkeys(("step", "global_step", "iter", "iteration", "timestep", "update", "episode", "round"), "step"),
}
# These hold for the rest of the line, as `val` does in `val loss: 0.3 acc: 0.9`. Each replaces one of its kind.
SCOPES = {
    **dict.fromkeys(("best", "final"), "which"),
    **dict.fromkeys(("baseline", "teacher", "student", "ema", "generator", "discriminator"), "whose"),
    **dict.fromkeys(PARTS, "part"),
}
_NUMBERED = {"top", "class", "label", "fold", "layer", "task", "client"}  # as in `top 5 accuracy`
_PREPOSITIONS = {"on", "of", "for", "at", "in", "after", "over", "per"}
_PROSE = _PREPOSITIONS | {"be", "is", "are", "was", "were", "has", "have", "to", "with", "from", "and", "by", "than"}
FILLER = _PROSE | {"a", "an", "the", "this", "using", "done", "result", "results", "summary", "metrics", "stats", "%"}
FILLER |= {"s", "ms", "sec", "secs", "seconds", "steps", "epochs", "iters", "batches", "samples"}  # after a number
OF_A_LOGGER = {"INFO", "DEBUG", "WARNING", "AM", "PM", "UTC", "__main__"}  # its message starts after them
AFTER_PARTS = {"set", "data", "dataset"}  # these say nothing in `test data`, but do in `data loss`
_MOST_WORDS = 12


@dataclass
class Line:
    values: list[Value] = field(default_factory=list)
    counters: dict[Unit, int] = field(default_factory=dict)
    heading: Words = field(default_factory=list)

    @property
    def names(self) -> set[tuple[str, ...]]:
        return {tuple(words) for words, _ in self.values}

    @classmethod
    def of(cls, values: Iterable[Value], may_be_glued: bool) -> "Line":
        """A line may be glued to a progress bar, and then repeat its names."""
        line, has_several_steps = cls(), False
        for words, value in values:
            unit = UNITS.get(plain(words[-1]))
            if unit and value.is_integer() and 0 <= value < 2**62:
                has_several_steps |= line.counters.setdefault(unit, int(value)) != value
            else:
                line.values.append((words, value))
        if len(line.names) < len(line.values) and not (has_several_steps or may_be_glued):
            line.values = list(_told_apart(line.values))
        return line


def _told_apart(values: list[Value]) -> Iterator[Value]:
    """Number the values that share a name, as in `[D aux: 1] [G aux: 2]`."""
    totals, seen = Counter(tuple(words) for words, _ in values), Counter[tuple[str, ...]]()
    for words, value in values:
        seen[key := tuple(words)] += 1
        yield _numbered(words, seen[key]) if totals[key] > 1 else words, value


def _numbered(words: Words, number: int) -> Words:
    return [*words[:-1], f"{words[-1]}_{number}"]


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Return a name without its letter case and its separators."""
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def as_float(number: str) -> float:
    return float(number.replace(",", "").replace("−", "-"))


def has_part(words: Words) -> bool:
    return not PARTS.isdisjoint(plain("_".join(words)).split("_"))


def _json_values(text: str) -> list[tuple[str, float]]:
    with suppress(ValueError, RecursionError):
        if text.rstrip().endswith("}"):
            return [(name, value) for name, value in scalars(json.loads(text[text.index("{") :])) if name]
    return []


class Sentence:
    """Reads a line of text. `objectives` are the plain names that count as measures, whatever they are called."""

    def __init__(self, text: str, objectives: Collection[str]) -> None:
        self._text, self._objectives = text, objectives
        self._in_json = _json_values(text)
        self._tokens = list(_TOKEN.finditer(text, 0, text.index("{") if self._in_json else len(text)))
        self._has_counter = any(each["numbers"] and plain(each["name"]) in UNITS for each in self._tokens)
        self._phrase: Words = []  # the words since the last number or punctuation
        self._scope: dict[str, str] = {"part": split[1]} if (split := _SPLIT.search(text)) else {}
        self._labels: Words = []  # they hold for the whole line
        self._has_values = False

    def values(self) -> Iterator[Value]:
        end, is_field = 0, True
        for token in self._tokens:
            gap, end = self._text[end : token.start()], token.end()
            if gap not in (" ", ": "):
                self._phrase, is_field = [], bool(_OPENS_LABEL.search(gap[-8:])) and (bool(gap) or not token.start())
            found = list(self._values_of(token)) if token["numbers"] else []
            if found:
                self._phrase, is_field = [], False
                self._has_values |= any(plain(words[-1]) not in UNITS for words, _ in found)
                yield from found
            elif not gap[-1:].isdigit():  # as is the `nd` of `2nd`
                self._add_word(token, is_setting=gap.endswith("="))
                if is_field and not self._has_values and _CLOSES_LABEL.match(self._text, end):
                    self._labels += [each for each in self._phrase if _is_label(each)]
        yield from ((self._in_scope([name]), value) for name, value in self._in_json)

    def _add_word(self, token: re.Match[str], is_setting: bool) -> None:
        word, numbers = token["name"].rstrip("."), token["numbers"]
        if numbers and plain(word).partition("_")[2] in UNITS:  # `val_step 10`
            word = plain(word).partition("_")[0]
        kind = SCOPES.get(word.lower())
        if kind == "part" and self._has_values:
            self._scope = {SCOPES[each.lower()]: each for each in self._phrase if each.lower() in SCOPES}
        if kind == "part" or (kind and not numbers):
            self._scope[kind] = word
        if word in OF_A_LOGGER:
            self._labels = []
        ends_phrase = is_setting or word in OF_A_LOGGER or token["name"].endswith(("..", ".py"))
        if numbers and word.lower() in _NUMBERED:
            self._phrase += [word, numbers.partition("/")[0].strip()]
        elif ends_phrase or (numbers and self._subject(word) is None):
            self._phrase = []
        elif not (word.lower() in AFTER_PARTS and has_part(self._phrase[-1:])):
            self._phrase = [*self._phrase[-_MOST_WORDS:], word]

    def _is_measure(self, word: str) -> bool:
        name = plain(word)
        return bool(MEASURE.search(word)) or any(f"_{each}".endswith(f"_{name}") for each in self._objectives)

    def _subject(self, name: str) -> int | None:
        """Return the place of a measure that the later words describe, as in `loss on test set` or `loss test`."""
        for place, (word, following) in enumerate(zip(self._phrase, [*self._phrase[1:], name], strict=False)):
            if following.lower() in _PREPOSITIONS | PARTS and self._is_measure(word):
                return place
        return None

    def _values_of(self, token: re.Match[str]) -> Iterator[Value]:
        name, numbers = token["name"], [each.strip(" %") for each in token["numbers"].split("/")]
        words, subject = [*self._phrase, name], self._subject(name)
        is_counter = plain(name) in UNITS and numbers[0].replace(",", "").isdigit()
        if is_counter:
            yield [name], as_float(numbers[0])
        if token["indexed"] and any(map(self._is_measure, self._phrase)):  # `loss after epoch 3: 0.5`
            subject = subject if subject is not None else len(self._phrase) - 1
            words = self._phrase if is_counter else [*words, *(numbers if name.lower() in _NUMBERED else [])]
            yield self._named(words, subject, token), as_float(token["indexed"])
        elif not is_counter:
            subject = None if self._is_measure(name) else subject
            if self._is_value(token, numbers, name if subject is None else words[subject]):
                yield from _each_of(self._named(words, subject, token), numbers)

    def _is_value(self, token: re.Match[str], numbers: list[str], measure: str) -> bool:
        name = token["name"]
        is_list = "[" in token["wrappers"] and self._text.startswith((",", " "), token.end())
        is_batch = "[" in token["wrappers"] and len(numbers) == 2 and name.lower() in PARTS  # `Test: [3/40]`
        if is_list or is_batch or name.endswith(".py") or name.lower() in _PROSE:
            return False
        is_whole = all(map(str.isdigit, numbers)) and not token["percent"]
        if token["mark"]:
            # A plain count is a fact of the set-up, such as `workers: 4` or `[rank: 0]`.
            is_count = token["mark"] == ":" and numbers[0].isdigit() and token.group().rstrip(" %").endswith(numbers[0])
            return not is_count or self._has_counter or self._is_measure(measure)
        if token["verb"]:
            return not is_whole and self._is_measure(measure)
        if not is_whole and name.lower() in PARTS:  # `Val 0.7, Test 0.6`
            return True
        is_said_of_it = measure == name  # unlike `accuracy at threshold 0.5`
        return plain(name) in self._objectives or (not is_whole and is_said_of_it and self._is_measure(measure))

    def _named(self, words: Words, subject: int | None, token: re.Match[str]) -> Words:
        """Put the word for what is measured last, and the scope first."""
        place = len(words) - 1 if subject is None else subject
        others = [
            *f"{token['label'] or token['place'] or ''} {token['aside'] or ''}".split(),
            *words[:place],
            *words[place + 1 :],
        ]
        others = others[:-1] if others and others[-1].lower() in AFTER_PARTS and has_part(others[-2:]) else others
        return self._in_scope([*filter(_says_something, others), words[place]])

    def _in_scope(self, words: Words) -> Words:
        own = {SCOPES.get(each) for each in plain("_".join(words)).split("_")}
        return [*self._labels, *(word for kind, word in self._scope.items() if kind not in own), *words]


def _is_label(word: str) -> bool:
    """A word with dots is a logger's module. Those of `SCOPES` hold in any case."""
    is_module = "." in word.lstrip("0123456789.")
    is_known = word.lower() in SCOPES or word.upper() in OF_A_LOGGER or plain(word) in UNITS
    return _says_something(word) and not (is_module or is_known)


def _says_something(word: str) -> bool:
    """A single capital does, as in `A loss`."""
    return (word.lower() if len(word) > 1 else word) not in FILLER and not word.endswith("/s")


def _each_of(words: Words, numbers: list[str]) -> Iterator[Value]:
    """Yield one number, a fraction, or several numbers that slashes part as they part one of the words."""
    values = list(map(as_float, numbers))
    if len(values) == 1:
        yield words, values[0]
        return
    for place, word in enumerate(words):
        names = word.split("/")
        are_alike = all(each.lower() in PARTS for each in names) or all(map(MEASURE.search, names))
        if len(names) == len(values) and are_alike:
            for name, value in zip(names, values, strict=True):
                yield [*words[:place], name, *words[place + 1 :]], value
            return
    if len(values) == 2 and numbers[1].replace(",", "").isdigit():
        yield words, values[0] / (values[1] or 1)
    else:
        yield from ((_numbered(words, number), value) for number, value in enumerate(values, 1))
