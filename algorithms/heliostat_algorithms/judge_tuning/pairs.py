"""Pairs of answers with people's preferences: read, generated and split."""

import math
import operator
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from heliostat_algorithms.common.records import Columns, Record, as_text, as_word, is_message, unprinted, without_empty
from heliostat_algorithms.judge_tuning.config import PairColumns
from heliostat_base.errors import UsageError

A, TIE, B = 0.0, 0.5, 1.0
_WORDS = {"": math.nan} | dict.fromkeys(("tie", "tie_(bothbad)", "draw", "equal"), TIE)
_WORDS |= {prefix + side: label for prefix in ("", "model_", "response_") for side, label in (("a", A), ("b", B))}
_NUMBERS = {"zero_one": {"0": A, "0.5": TIE, "1": B}, "one_two": {"1": A, "0": TIE, "2": B}}
_INSTRUCTION_COLUMNS = ("instruction", "prompt", "question", "input", "conversations", "messages")
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(?:Human|Assistant): ?")


@dataclass(frozen=True)
class Pair:
    """Two answers. `label` is 0 where people preferred `a`, 1 for `b`, 0.5 for a tie and NaN if unknown.

    Pairs that share a `group` stay on one side of a split.
    """

    instruction: str
    a: str
    b: str
    label: float = math.nan
    id: str = ""
    group: str = ""

    def swapped(self) -> "Pair":
        return Pair(self.instruction, self.b, self.a, 1 - self.label, self.id, self.group)


def read_pairs(records: Sequence[Record], named: PairColumns | None = None) -> list[Pair]:
    named, records = named or PairColumns(), without_empty(records)
    columns = Columns(records, "The pairs")

    def column(given: str | None, *usual: str) -> str:
        return columns.require(given) if given else columns.require(*usual)

    def answers(letter: str, digit: str) -> list[str]:
        stems = ("output", "response", "answer", "conversation")
        return [stem + end for stem in stems for end in (f"_{letter}", f"_{digit}", digit)]

    instruction = columns.require(named.instruction) if named.instruction else columns.find(*_INSTRUCTION_COLUMNS)
    further = columns.find("input") if instruction and instruction == columns.find("instruction") else None
    is_chosen_first = not named.a and columns.find("chosen")
    a = column(named.a, "chosen", *answers("a", "1"))
    b = column(named.b, "rejected", *answers("b", "2"))
    labels = [A] * len(records) if is_chosen_first else _labels(records, columns, named)
    id_column = columns.find("id", "pair_id", "idx")

    pairs = []
    for row, (record, label) in enumerate(zip(records, labels, strict=True)):
        if instruction:
            task = as_text(_as_chat(record.get(instruction)))
            first, second = (_last_message(_as_chat(record.get(side))) for side in (a, b))
        else:
            task, first, second = _parted(_turns(record.get(a)), _turns(record.get(b)))
            if not task:
                wanted = " or ".join(_INSTRUCTION_COLUMNS)
                raise columns.missing(f"a column called {wanted}, or two chats that begin alike (pair {row + 1})")
        context = as_text(record.get(further or ""))
        name = as_text(record.get(id_column)) if id_column else str(row)
        whole = f"{task}\n\n{context}" if context.strip() else task
        pair = Pair(whole, first, second, label, name, task)
        # Were the chosen answer always first, a judge that always says A would be perfect.
        pairs.append(pair.swapped() if is_chosen_first and random.Random(row).random() < 0.5 else pair)
    return pairs


def _as_chat(cell: Any) -> Any:
    """The messages that a CSV cell prints. Any other text stays text, even if it is JSON."""
    messages = unprinted(cell)
    is_chat = isinstance(messages, list) and messages and all(map(is_message, messages))
    return messages if is_chat and messages[0].keys() & {"role", "from"} else cell


def _last_message(cell: Any) -> str:
    return as_text(cell[-1:] if isinstance(cell, list) else cell)


def _turns(cell: Any) -> list[str]:
    """The turns of a list of messages, or of a transcript such as HH-RLHF's."""
    chat = _as_chat(cell)
    return list(map(as_text, chat)) if isinstance(chat, list) else _SPEAKER.split(as_text(chat))[1:]


def _parted(first: list[str], second: list[str]) -> tuple[str, str, str]:
    """The turns that two chats share, and then the rest of each, which is at least its last turn."""
    shared = len(list(takewhile(bool, map(operator.eq, first[:-1], second[:-1]))))
    return as_text(first[:shared]), as_text(first[shared:]), as_text(second[shared:])


def _labels(records: Sequence[Record], columns: Columns, named: PairColumns) -> list[float]:
    if not named.label and (won_a := columns.find("winner_model_a")):
        won_b = columns.require("winner_model_b")
        wins = [[as_word(record.get(side)) in ("1", "true") for side in (won_a, won_b)] for record in records]
        return [TIE + (b - a) / 2 for a, b in wins]
    single = columns.require(named.label) if named.label else columns.find("label", "winner", "preference")
    voters = [single] if single else columns.starting("annotator")
    votes = [[as_word(record.get(voter)) for voter in voters] for record in records]
    meanings = _WORDS | _NUMBERS[_numbering({word for row in votes for word in row}, named.numbers)]
    labels = []
    for row, words in enumerate(votes, start=1):
        if unknown := [word for word in words if word not in meanings]:
            raise UsageError(f"Pair {row} has the label {unknown[0]!r:.60}. Use A, B or tie.")
        counts = Counter(meanings[word] for word in words if word)
        leaders = [label for label, count in counts.items() if count == max(counts.values())]
        if len(leaders) > 1:
            leaders = [TIE]
        labels.append(leaders[0] if leaders else math.nan)
    return labels


def _numbering(words: set[str], stated: str) -> str:
    if stated != "auto":
        return stated
    if "0" in words and not words & {"0.5", "2"}:
        raise UsageError(
            "The label 0 may mean the first answer or a tie. Pass columns.numbers=zero_one if 0 is A and 1 is B, "
            "or columns.numbers=one_two if 1 is A and 0 is a tie."
        )
    return "zero_one" if "0.5" in words else "one_two"


def split(pairs: Sequence[Pair], test_share: float, most: int | None, seed: int) -> tuple[list[Pair], list[Pair]]:
    """Validation and test pairs, each shuffled, with no instruction in both."""
    if unlabelled := [row for row, pair in enumerate(pairs, start=1) if math.isnan(pair.label)]:
        raise UsageError(
            f"Tuning needs a label for every pair, and {len(unlabelled)} lack one (the first is pair {unlabelled[0]}). "
            "If the column is not called label, winner or preference, name it in columns.label."
        )
    generator = random.Random(seed)
    pairs = generator.sample(pairs, min(most or len(pairs), len(pairs)))
    groups = defaultdict(list)
    for pair in pairs:
        groups[pair.group or pair.instruction].append(pair)
    if len(groups) < 2:
        raise UsageError("All pairs have the same instruction, so none can be held out.")
    first, *others = generator.sample(list(groups.values()), len(groups))
    validation, test = others.pop(), first
    for group in others:
        (test if len(test) + len(group) <= round(test_share * len(pairs)) else validation).extend(group)
    return generator.sample(validation, len(validation)), generator.sample(test, len(test))


def generated_pairs(count: int = 420) -> list[Pair]:
    """Sums and sorted lists: the right answer against a corrupted one of the same length."""
    generator, pairs = random.Random(0), dict[str, Pair]()
    while len(pairs) < count:
        numbers = generator.sample(range(11, 44), 4)
        if generator.random() < 0.5:
            instruction, total = f"What is {numbers[0]} + {numbers[1]}?", sum(numbers[:2])
            right, wrong = str(total), str(total + generator.choice([-10, -2, -1, 1, 2, 10]))
        else:
            instruction = f"Sort from small to large: {' '.join(map(str, numbers))}"
            ordered = sorted(numbers)
            right = " ".join(map(str, ordered))
            place = generator.randrange(3)
            ordered[place], ordered[place + 1] = ordered[place + 1], ordered[place]
            wrong = " ".join(map(str, ordered))
        pair = Pair(instruction, right, wrong, A, str(len(pairs)))
        pairs.setdefault(instruction, pair.swapped() if generator.random() < 0.5 else pair)
    return list(pairs.values())
