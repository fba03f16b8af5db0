"""From documents to windows of tokens: test, validation and tuning parts that share no paragraph."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heliostat_algorithms.skipgpt.config import TextConfig
from heliostat_base.errors import UsageError

_PARAGRAPHS_PER_CALL = 4096


@dataclass(frozen=True)
class Windows:
    """Token ids, each [windows, tokens]."""

    test: Tensor
    validation: Tensor
    calibration: Tensor  # a sample of the tuning windows
    tuning: Tensor

    def batch(self, step: int, size: int, seed: int) -> Tensor:
        """The tuning windows of a step, counted from 0. Each epoch has its own order."""
        count = len(self.tuning)
        epochs, places = np.divmod(np.arange(step * size, (step + 1) * size), count)
        orders = {epoch: np.random.default_rng([seed, epoch]).permutation(count) for epoch in set(epochs)}
        return self.tuning[[int(orders[epoch][place]) for epoch, place in zip(epochs, places, strict=True)]].long()


def reference_text() -> list[str]:
    """The Python language reference that ships with the standard library, a topic a document."""
    from pydoc_data.topics import topics

    return [topics[name] for name in sorted(topics)]


def make_windows(
    documents: Iterable[str],
    tokenizer: Any,
    window: int,
    config: TextConfig,
    test_documents: Iterable[str] | None = None,
) -> Windows:
    """Cut documents into windows. With `test_documents`, those are the test part and `documents` the other two."""
    separator = tokenizer.eos_token if config.separator is None else config.separator
    if separator is None:
        raise UsageError("This tokenizer has no end-of-text token. Set text.separator to a string.")
    rest = list(_paragraphs(documents, separator, config.max_characters))
    characters = sum(map(len, rest))
    if test_documents is None:
        test, rest = _take(rest, config.test_share * characters)
    else:
        test = list(_paragraphs(test_documents, separator, config.max_characters))
    validation, tuning = _take(rest, config.validation_share * characters)
    if config.drop_repeats:
        test = _without(test, rest, separator)
        validation = _without(validation, tuning, separator)

    # Models that were trained with a start token, Gemma above all, break down without one.
    start = [token for token in tokenizer("a")["input_ids"][:1] if token == tokenizer.bos_token_id]
    length = window - len(start)

    def cut(name: str, paragraphs: list[str], most: int | None, stride: int | None = None) -> Tensor:
        tokens = _tokenise(paragraphs, tokenizer, separator)
        if len(tokens) < (stride or length) + length:
            raise UsageError(
                f"The {name} part of the text has {len(tokens)} tokens"
                f"{' once repeated paragraphs are dropped' if config.drop_repeats else ''},"
                f" too few for two windows of {window}. Give more text or a smaller window."
            )
        windows = tokens.unfold(0, length, stride or length)
        windows = windows[:most] if stride else _spread(windows, most)
        return torch.cat([windows.new_tensor(start).expand(len(windows), -1), windows], dim=1)

    tuning_windows = cut("tuning", tuning, None)
    return Windows(
        test=cut("test", test, config.test_windows, config.test_stride).long(),
        validation=cut("validation", validation, config.validation_windows).long(),
        calibration=_spread(tuning_windows, config.calibration_windows).long(),
        tuning=tuning_windows,
    )


def _paragraphs(documents: Iterable[str], separator: str, max_characters: int) -> Iterator[str]:
    """Cut the text at blank lines and at each document's end. Joined, the pieces are the text again."""
    for document in documents:
        kept = document[:max_characters]
        *paragraphs, last = re.split(r"(?<=\n\n)(?=[^\n])", kept)
        yield from (*paragraphs, last + separator)
        max_characters -= len(kept)
        if not max_characters:
            return


def _take(paragraphs: list[str], characters: float) -> tuple[list[str], list[str]]:
    """Split after about this many characters, between paragraphs unless that misses by over a half."""
    taken = 0
    for index, paragraph in enumerate(paragraphs):
        if taken + len(paragraph) > 1.5 * characters:
            inside = int(characters - taken)
            return [*paragraphs[:index], paragraph[:inside]], [paragraph[inside:], *paragraphs[index + 1 :]]
        taken += len(paragraph)
        if taken >= characters:
            return paragraphs[: index + 1], paragraphs[index + 1 :]
    return paragraphs, []


def _without(paragraphs: list[str], others: list[str], separator: str) -> list[str]:
    def words(paragraph: str) -> str:
        return " ".join(paragraph.removesuffix(separator).split())

    repeated = set(map(words, paragraphs)).intersection(map(words, others))
    return [paragraph for paragraph in paragraphs if words(paragraph) not in repeated]


def _tokenise(paragraphs: list[str], tokenizer: Any, separator: str) -> Tensor:
    """Tokenise the text. A special token counts as one only in the separator; in a document it is plain text."""
    encode = partial(tokenizer.encode, add_special_tokens=False, verbose=False)
    separator_ids = encode(separator)
    is_special = separator_ids != encode(separator, split_special_tokens=True)
    # In pieces, because a tokenizer needs about a hundred times its input in memory.
    pieces = [torch.empty(0, dtype=torch.int32)]
    for start in range(0, len(paragraphs), _PARAGRAPHS_PER_CALL):
        ids, text = list[int](), list[str]()
        for paragraph in paragraphs[start : start + _PARAGRAPHS_PER_CALL]:
            if is_special and paragraph.endswith(separator):
                ids += encode("".join([*text, paragraph.removesuffix(separator)]), split_special_tokens=True)
                ids += separator_ids
                text = []
            else:
                text.append(paragraph)
        ids += encode("".join(text), split_special_tokens=True)
        pieces.append(torch.tensor(ids, dtype=torch.int32))
    return torch.cat(pieces)


def _spread(windows: Tensor, most: int | None) -> Tensor:
    if most is None or len(windows) <= most:
        return windows
    return windows[torch.arange(most) * len(windows) // most]
