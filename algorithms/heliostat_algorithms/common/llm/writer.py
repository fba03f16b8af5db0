"""Chooses the tokens of one reply: free text, or a JSON object that cannot leave its form."""

import json
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from heliostat_algorithms.common.llm.calls import FormField, Request


class Writer:
    """Writes one reply, with a random stream of its own so that the rest of the batch cannot change it."""

    def __init__(self, request: Request, tokenizer: Any, end_tokens: set[int]) -> None:
        self.text, self.length, self.is_complete = "", 0, False
        self._request, self._tokenizer, self._end_tokens = request, tokenizer, end_tokens
        self._generator = torch.Generator().manual_seed(int(request.key()[:15], 16))
        self._tokens = self._fill_form() if request.form else self._write_text()

    def next_token(self, logits: Tensor) -> int | None:
        """Choose the next token, or return None once the reply is complete or at its limit."""
        if self.is_complete or self.length == self._request.max_tokens:
            return None
        self._logits = logits
        self.length += 1
        token = next(self._tokens, None)
        self.is_complete = token is None
        return token if self.length < self._request.max_tokens else None

    def _write_text(self) -> Iterator[int]:
        tokens = []
        while (token := self._pick()) not in self._end_tokens:
            tokens.append(token)
            self.text = self._tokenizer.decode(tokens, skip_special_tokens=True)
            if stops := [self.text.index(stop) for stop in self._request.stop if stop in self.text]:
                self.text = self.text[: min(stops)]
                return
            yield token

    def _fill_form(self) -> Iterator[int]:
        """Write a JSON form's punctuation and keys, and let the model choose only the values."""
        values: dict[str, str] = {}
        for field in self._request.form:
            yield from self._encode(f'{", " if values else "{"}"{field.name}": "')
            values[field.name] = yield from self._option(field) if field.options else self._free_value(field)
        self.text = json.dumps(values, ensure_ascii=False)

    def _option(self, field: FormField) -> Generator[int, None, str]:
        # The closing quote tells "1" from the start of "10".
        left = {option: self._encode(option) + self._encode('"') for option in field.options}
        while all(left.values()):
            token = self._pick(sorted({tokens[0] for tokens in left.values()}))
            left = {option: tokens[1:] for option, tokens in left.items() if tokens[0] == token}
            yield token
        return min(left, key=lambda option: len(left[option]))

    def _free_value(self, field: FormField) -> Generator[int, None, str]:
        tokens: list[int] = []
        while len(tokens) < field.max_tokens:
            token = self._pick()
            if token in self._end_tokens or '"' in self._tokenizer.decode([token]):
                break
            tokens.append(token)
            yield token
        yield from self._encode('"')
        return self._tokenizer.decode(tokens, skip_special_tokens=True)

    def _pick(self, allowed: Sequence[int] | None = None) -> int:
        logits = self._logits if allowed is None else self._logits[list(allowed)]
        if temperature := self._request.temperature:
            place = int(torch.multinomial((logits.cpu() / temperature).softmax(0), 1, generator=self._generator))
        else:
            place = int(logits.argmax())
        return place if allowed is None else allowed[place]

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)
