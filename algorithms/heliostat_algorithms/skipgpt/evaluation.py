"""Scores on held-out data: perplexity on text and accuracy on multiple choice, with what was skipped."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from heliostat_algorithms.common.training import Workers
from heliostat_algorithms.skipgpt.block import Routing
from heliostat_algorithms.skipgpt.gates import Policy
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_algorithms.skipgpt.questions import Question
from heliostat_base.statistics import Interval, mean_interval


@dataclass(frozen=True)
class TextScore:
    losses: NDArray[np.float64]  # mean cross-entropy of each window
    gates: NDArray[np.bool_]  # [modules, windows, tokens]

    @property
    def perplexity(self) -> float:
        return exp_of_mean(self.losses).mean

    @property
    def skip_rates(self) -> NDArray[np.float64]:
        return 1 - self.gates.mean(axis=(1, 2))


def score_text(model: SkipModel, windows: Tensor, batch_size: int, policy: Policy | None = None) -> TextScore:
    @torch.no_grad()
    def score(batch: Tensor) -> tuple[Tensor, Tensor]:
        batch = batch.to(model.device)
        output = model(batch, routing=Routing(policy or model.policy, model.gathered))
        pairs = zip(output.logits, batch, strict=True)
        losses = [F.cross_entropy(logits[:-1].float(), tokens[1:]) for logits, tokens in pairs]
        return torch.stack(losses).cpu(), output.gates.bool().cpu()

    losses, gates = zip(*Workers.here().map(score, windows.split(batch_size)), strict=True)
    return TextScore(torch.cat(losses).double().numpy(), torch.cat(gates, dim=1).numpy())


def exp_of_mean(losses: NDArray[np.float64]) -> Interval:
    """Return exp of the mean loss, with a t interval over windows, whose tokens are not independent."""
    interval = mean_interval(losses)
    low = -math.inf if interval.low is None else interval.low
    high = math.inf if interval.high is None else interval.high
    with np.errstate(over="ignore"):
        mean, low, high = np.exp([interval.mean, low, high]).tolist()
    return Interval(mean, low, high, interval.n)


@dataclass(frozen=True)
class ChoiceScore:
    correct: NDArray[np.float64]  # 1 or 0 a question, by summed log-probability
    correct_normalised: NDArray[np.float64]  # by log-probability per character
    skip_rates: NDArray[np.float64]


def score_choices(model: SkipModel, tokenizer: Any, questions: Sequence[Question]) -> ChoiceScore:
    def answer(question: Question) -> tuple[bool, bool, Tensor, int]:
        scores, skipped, tokens = option_scores(model, tokenizer, question, model.policy)
        per_character = scores / torch.tensor([max(len(text.strip()), 1) for _, text in question.options])
        is_right = int(scores.argmax()) == question.gold
        return is_right, int(per_character.argmax()) == question.gold, skipped, tokens

    correct, normalised, skipped, tokens = zip(*Workers.here().map(answer, questions), strict=True)
    rates = torch.stack(skipped).double().sum(0) / sum(tokens)
    return ChoiceScore(np.array(correct, dtype=float), np.array(normalised, dtype=float), rates.numpy())


@torch.no_grad()
def option_scores(model: SkipModel, tokenizer: Any, question: Question, policy: Policy) -> tuple[Tensor, Tensor, int]:
    """Each option's log-probability, the skips of each module, and the tokens those are out of."""
    longest = model.language_model.config.max_position_embeddings
    encode = partial(tokenizer.encode, split_special_tokens=True, verbose=False)
    sequences, lengths = [], []
    for context, continuation in question.options:
        prompt = encode(context) or [tokenizer.eos_token_id]
        ending = encode(continuation, add_special_tokens=False)[: longest - 1]
        sequences.append(torch.tensor((prompt + ending)[-longest:], device=model.device))
        lengths.append(len(ending))
    tokens = pad_sequence(sequences, batch_first=True, padding_side="left")
    real = pad_sequence([torch.ones_like(each) for each in sequences], batch_first=True, padding_side="left")
    scored = max(max(lengths), 1)
    output = model(tokens, real, Routing(policy, model.gathered), logits_to_keep=scored + 1)
    log_probabilities = output.logits[:, :-1].float().log_softmax(-1).gather(-1, tokens[:, -scored:, None])
    scores = [row[scored - length :].sum() for row, length in zip(log_probabilities, lengths, strict=True)]
    return torch.stack(scores).cpu(), ((1 - output.gates) * real).sum((1, 2)).cpu(), int(real.sum())


def accuracy(correct: NDArray[np.float64]) -> Interval:
    """Return the share of right answers, with Wilson's 95% interval."""
    count = len(correct)
    share = float(correct.mean())
    z = 1.959964
    centre = share + z**2 / (2 * count)
    margin = z * math.sqrt(max(share * (1 - share), 0) / count + z**2 / (4 * count**2))
    return Interval(share, (centre - margin) / (1 + z**2 / count), (centre + margin) / (1 + z**2 / count), count)
