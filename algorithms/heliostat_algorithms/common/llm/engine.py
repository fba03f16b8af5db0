"""A causal or sequence-to-sequence transformers model that answers requests in batches."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from heliostat_algorithms.common.llm.calls import Reply, Request, failure_of
from heliostat_algorithms.common.llm.decoding import CausalDecoding, Decoding, PrefixCache, Seq2SeqDecoding, Tokens
from heliostat_algorithms.common.llm.writer import Writer
from heliostat_algorithms.common.saving import PLAIN_WEIGHTS, hub_arguments
from heliostat_base.errors import UsageError

TOO_LONG = "longer than the model's context"
_PLACEHOLDER = "THE-PROMPT-GOES-HERE"
_TIMED_PROMPT_TOKENS, _TIMED_STEPS = 32, 4


class Engine:
    def __init__(self, source: str, dtype: str = "float32", device: str = "cpu") -> None:
        where = hub_arguments(source)
        try:
            config = AutoConfig.from_pretrained(**where)
            loader = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
            self.model = loader.from_pretrained(**where, **PLAIN_WEIGHTS, dtype=getattr(torch, dtype)).to(device)
            self.tokenizer: Any = AutoTokenizer.from_pretrained(**where)
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot load {source} as a language model: {str(error).splitlines()[0]}") from None
        self._prefixes = None if config.is_encoder_decoder else PrefixCache(self.model)
        self._context = getattr(config.get_text_config(), "max_position_embeddings", math.inf)
        ends = self.model.generation_config.eos_token_id
        self._end_tokens = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._special_tokens = [each.content for each in self.tokenizer.added_tokens_decoder.values() if each.special]

    @torch.inference_mode()
    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        """Answer requests that share their `choices`, `max_tokens` and `chat`. No prompt is ever shortened."""
        first = requests[0]
        choices = [self._encode_choice(choice, first) for choice in first.choices]
        room = self._context - max(map(len, choices), default=first.max_tokens)
        prompts = [self._encode(request) for request in requests]
        rows = [row for row, prompt in enumerate(prompts) if len(prompt) <= room]
        replies: dict[int, Reply] = {}
        if rows:
            fitting = [prompts[row] for row in rows]
            asked = [requests[row] for row in rows]
            answers = self._score(fitting, choices) if choices else self._generate(fitting, asked)
            replies = dict(zip(rows, answers, strict=True))
        return [replies.get(row, Reply(failure=TOO_LONG)) for row in range(len(requests))]

    @torch.inference_mode()
    def seconds_per_token(self, batch_size: int) -> dict[str, float]:
        """Time a prompt's token and a generated one, in full batches that share no prefix, after a warm-up."""
        self._start([[0, 1]])
        began = time.perf_counter()
        decoding = self._start([[row % 2] * _TIMED_PROMPT_TOKENS for row in range(batch_size)])
        tokens = decoding.logits.argmax(dim=1, keepdim=True).cpu()  # a copy waits for the GPU
        read = time.perf_counter()
        for _ in range(_TIMED_STEPS):
            tokens = decoding.advance(tokens.to(self.model.device)).argmax(dim=2).cpu()
        return {
            "input": (read - began) / (batch_size * _TIMED_PROMPT_TOKENS),
            "output": (time.perf_counter() - read) / (batch_size * _TIMED_STEPS),
        }

    def _start(self, prompts: Sequence[Tokens]) -> Decoding:
        if self._prefixes is None:
            return Seq2SeqDecoding(self.model, prompts)
        return CausalDecoding(self.model, prompts, self._prefixes)

    def _score(self, prompts: Sequence[Tokens], choices: Sequence[Tokens]) -> list[Reply]:
        """Return each choice's log-probability, summed over its tokens."""
        decoding = self._start(prompts)
        totals = decoding.logits.log_softmax(dim=1)[:, [choice[0] for choice in choices]]
        for column, choice in enumerate(choices):
            if len(choice) > 1:
                tokens = torch.tensor([choice], device=self.model.device).expand(len(prompts), -1)
                logprobs = decoding.fork().advance(tokens[:, :-1]).log_softmax(dim=2)
                totals[:, column] += logprobs.gather(2, tokens[:, 1:, None]).sum(dim=(1, 2))
        return [
            Reply(logprobs=row, input_tokens=len(prompt), output_tokens=1)
            for prompt, row in zip(prompts, totals.tolist(), strict=True)
        ]

    def _generate(self, prompts: Sequence[Tokens], requests: Sequence[Request]) -> list[Reply]:
        decoding = self._start(prompts)
        writers, logits = [Writer(request, self.tokenizer, self._end_tokens) for request in requests], decoding.logits
        while True:
            tokens = [writer.next_token(row) for writer, row in zip(writers, logits, strict=True)]
            if all(token is None for token in tokens):
                break
            logits = decoding.advance(torch.tensor([[token or 0] for token in tokens], device=self.model.device))[:, 0]
        return [
            Reply(
                writer.text,
                input_tokens=len(prompt),
                output_tokens=writer.length,
                failure=failure_of(writer.text, cut_off=not writer.is_complete),
            )
            for prompt, writer in zip(prompts, writers, strict=True)
        ]

    def _is_chat(self, request: Request) -> bool:
        return request.chat and self.tokenizer.chat_template is not None

    def _encode(self, request: Request) -> Tokens:
        if not self._is_chat(request):
            tokens = self.tokenizer.encode(request.prompt, split_special_tokens=True, verbose=False)
            return tokens or [self.tokenizer.eos_token_id]
        text = self._as_chat(request.prompt)
        encode = partial(self.tokenizer.encode, add_special_tokens=False, verbose=False)
        if not any(token in request.prompt for token in self._special_tokens):
            return encode(text)
        # A judged answer that spells the template's own markers must not be able to end the user's turn.
        before, _, after = self._as_chat(_PLACEHOLDER).partition(_PLACEHOLDER)
        prompt = text.removeprefix(before).removesuffix(after)
        return encode(before) + encode(prompt, split_special_tokens=True) + encode(after)

    def _as_chat(self, prompt: str) -> str:
        messages = [{"role": "user", "content": prompt}]
        return self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)

    def _encode_choice(self, choice: str, request: Request) -> Tokens:
        """Tokenize a choice as it will stand: at the start of a reply, or after a space in running text."""
        before, gap = ("\n", "") if self._is_chat(request) else (":", " ")
        if self._prefixes is None:  # an encoder-decoder's reply follows nothing
            before, gap = "", ""
        skipped = len(self.tokenizer.encode(before, add_special_tokens=False))
        tokens = self.tokenizer.encode(before + gap + choice, add_special_tokens=False, split_special_tokens=True)
        return tokens[skipped:]
