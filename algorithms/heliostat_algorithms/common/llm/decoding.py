"""A batch of prompts inside a model, ready to be continued token by token."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from heliostat_algorithms.common.llm.calls import shared_length

Tokens = list[int]


def _left_padded(rows: Sequence[Tokens], device: torch.device) -> tuple[Tensor, Tensor]:
    width = max(map(len, rows))
    tokens = [[0] * (width - len(row)) + row for row in rows]
    mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
    return torch.tensor(tokens, device=device), torch.tensor(mask, device=device)


class PrefixCache:
    """The keys and values of what the last batch's prompts had in common."""

    def __init__(self, model: Any) -> None:
        self._model, self._tokens, self._cache = model, Tokens(), DynamicCache()
        # Padding lies between the prefix and the rest, where a sliding window or a recurrent state would see it.
        self._is_usable = all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)

    def start(self, prompts: Sequence[Tokens]) -> tuple[int, Any]:
        """The length of the prompts' common prefix, and its cache with a row for each."""
        prefix = prompts[0][: shared_length([prompt[:-1] for prompt in prompts])]
        if not (prefix and self._is_usable):
            return 0, None
        known = shared_length([prefix, self._tokens])
        cache = self._cache if known else DynamicCache()
        stale = len(self._tokens) - known
        self._tokens = []  # in case the model raises
        if known and stale:
            cache.crop(-stale)
        if known < len(prefix):
            rest = torch.tensor([prefix[known:]], device=self._model.device)
            self._model.base_model(input_ids=rest, cache=cache, use_cache=True)
        self._tokens, self._cache = prefix, cache
        rows = copy.deepcopy(cache)
        rows.batch_repeat_interleave(len(prompts))
        return len(prefix), rows


class Decoding:
    """A batch being continued. `logits` is [batch, vocabulary], for the token after the prompt."""

    logits: Tensor
    cache: Any

    def advance(self, tokens: Tensor) -> Tensor:
        """Append [batch, length] tokens, and return the logits after each."""
        raise NotImplementedError

    def fork(self) -> Self:
        other = copy.copy(self)
        other.cache = copy.deepcopy(self.cache)
        return other


class CausalDecoding(Decoding):
    def __init__(self, model: Any, prompts: Sequence[Tokens], prefixes: PrefixCache) -> None:
        shared, self.cache = prefixes.start(prompts)
        tokens, mask = _left_padded([prompt[shared:] for prompt in prompts], model.device)
        self._model, self._mask = model, mask.new_ones(len(prompts), shared)
        self.logits = self._forward(tokens, mask, kept=1)[:, -1]

    def advance(self, tokens: Tensor) -> Tensor:
        return self._forward(tokens, torch.ones_like(tokens), kept=tokens.shape[1])

    def _forward(self, tokens: Tensor, mask: Tensor, kept: int) -> Tensor:
        self._mask = torch.cat([self._mask, mask], dim=1)
        output = self._model(
            input_ids=tokens,
            attention_mask=self._mask,
            position_ids=(self._mask.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1] :],
            cache=self.cache,
            use_cache=True,
            logits_to_keep=kept,
        )
        self.cache = output.cache
        return output.logits[:, -kept:].float()


class Seq2SeqDecoding(Decoding):
    """Decoding for an encoder-decoder model, which reads in both directions and so can reuse no prefix."""

    def __init__(self, model: Any, prompts: Sequence[Tokens]) -> None:
        tokens, mask = _left_padded([prompt[::-1] for prompt in prompts], model.device)
        self._model, self._mask, self.cache = model, mask.flip(1), None  # padded on the right
        self._encoded = model.get_encoder()(input_ids=tokens.flip(1), attention_mask=self._mask)
        self.logits = self.advance(torch.full_like(tokens[:, :1], model.config.decoder_start_token_id))[:, -1]

    def advance(self, tokens: Tensor) -> Tensor:
        output = self._model(
            encoder_outputs=self._encoded,
            attention_mask=self._mask,
            decoder_input_ids=tokens,
            cache=self.cache,
            use_cache=True,
        )
        self.cache = output.cache
        return output.logits.float()
