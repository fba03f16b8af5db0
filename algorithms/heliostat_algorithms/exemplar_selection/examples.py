"""Labelled examples: generated and split."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from heliostat_algorithms.exemplar_selection.config import SelectionConfig
from heliostat_base.errors import UsageError


@dataclass(frozen=True)
class Example:
    """An input with its answer. `group` is the cluster of the pool that it lies in."""

    input: str
    target: str = ""
    rationale: str = ""
    id: str = ""
    group: int = 0


Exemplars = tuple[Example, ...]
"""A set of examples, in the order of the prompt."""


@dataclass(frozen=True)
class Split:
    pool: list[Example]
    validation: list[Example]
    test: list[Example]


def split(examples: Sequence[Example], held_out: Sequence[Example] | None, config: SelectionConfig, seed: int) -> Split:
    """Split examples, in thirds if they are few. An input that recurs, in any letter case or spacing, is kept once."""
    generator, seen, spellings = random.Random(seed), set[str](), dict[str, str]()

    def distinct(candidates: Sequence[Example]) -> list[Example]:
        kept = []
        for example in candidates:
            spelling = spellings.setdefault(example.target.casefold(), example.target)
            if (text := " ".join(example.input.casefold().split())) not in seen:
                seen.add(text)
                kept.append(replace(example, target=spelling))
        return generator.sample(kept, len(kept))

    test = distinct(held_out or [])[: config.test]
    rest = distinct(examples)
    third = len(rest) // 3
    validation = [rest.pop() for _ in range(min(config.validation, third))]
    test = test or [rest.pop() for _ in range(min(config.test, third))]
    pool = rest[: config.pool]
    if len(pool) <= config.shots or min(len(validation), len(test)) < 2:
        raise UsageError(
            f"The examples are too few for shots={config.shots}: their distinct inputs give a pool of {len(pool)}, "
            f"{len(validation)} validation items and {len(test)} test items."
        )
    return Split(pool, validation, test)


_OPENINGS = ("", "Please ", "Can you ", "I need you to ", "Quickly ")
_TIMES = ("", " now", " for tomorrow", " this evening")
_INTENTS = {
    "weather": ("check if it will rain", "find out how cold it is", "see whether I need a coat", "get the forecast"),
    "music": ("play some jazz", "queue the new album", "find a song to dance to", "turn up the radio"),
    "travel": ("book a flight to Oslo", "find a hotel room", "look up trains to Lyon", "get me a taxi"),
    "food": ("order a pizza", "find a recipe for soup", "reserve a table for two", "buy eggs and milk"),
    "money": ("pay the gas bill", "check my balance", "send Ana twenty euros", "move cash into savings"),
}
_CORRUPTED = 0.2


def generated_intents(config: SelectionConfig, seed: int) -> Split:
    """Templated requests of five kinds. A fifth of the pool has a wrong label."""
    examples = [
        Example(f"{opening}{request}{time}", intent, id=f"{intent}: {opening}{request}{time}")
        for intent, requests in _INTENTS.items()
        for opening, request, time in product(_OPENINGS, requests, _TIMES)
    ]
    parts = split(examples, None, config, seed)
    generator = random.Random(seed + 1)
    for row in generator.sample(range(len(parts.pool)), round(_CORRUPTED * len(parts.pool))):
        wrong = [intent for intent in _INTENTS if intent != parts.pool[row].target]
        parts.pool[row] = replace(parts.pool[row], target=generator.choice(wrong))
    return parts
