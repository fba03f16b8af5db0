"""Multiple choice: scoring by the log-probability of each answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from heliostat_algorithms.common.training import Workers
from heliostat_algorithms.skipgpt.block import Routing
from heliostat_algorithms.skipgpt.evaluation import Estimate
from heliostat_algorithms.skipgpt.gates import Policy
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_algorithms.skipgpt.questions import Question


@dataclass(frozen=True)
class ChoiceScore:
    correct: NDArray[np.float64]  # 1 or 0 a question, by summed log-probability
    correct_normalised: NDArray[np.float64]  # by log-probability per character
    skip_rates: NDArray[np.float64]


def score_choices(
    model: SkipModel, tokenizer: Any, questions: Sequence[Question], policy: Policy | None = None
) -> ChoiceScore:
    def answer(question: Question) -> tuple[bool, bool, Tensor, int]:
        scores, skipped, tokens = option_scores(model, tokenizer, question, policy or model.policy)
        per_character = scores / torch.tensor([max(len(text.strip()), 1) for _, text in question.options])
        return (
            int(scores.argmax()) == question.gold,
            int(per_character.argmax()) == question.gold,
            skipped,
            tokens,
        )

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


def accuracy(correct: NDArray[np.float64]) -> Estimate:
    """With Wilson's 95% interval."""
    count, share, z = len(correct), float(correct.mean()), 1.959964
    centre = share + z**2 / (2 * count)
    margin = z * math.sqrt(max(share * (1 - share), 0) / count + z**2 / (4 * count**2))
    return Estimate(share, (centre - margin) / (1 + z**2 / count), (centre + margin) / (1 + z**2 / count))
