"""Multiple choice: the usual file layouts, and scoring by the log-probability of each answer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from heliostat_algorithms.common.errors import InputError
from heliostat_algorithms.skipgpt.block import Routing
from heliostat_algorithms.skipgpt.evaluation import Estimate
from heliostat_algorithms.skipgpt.gates import Policy
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_algorithms.skipgpt.workers import map_over_workers

_LAYOUTS = (
    "query/choices/gold, MMLU's question/choices/answer, ARC's and OpenBookQA's question/choices/answerKey, "
    "PIQA's goal/sol1/sol2, HellaSwag's ctx/endings/label, BoolQ's passage/question/answer or WinoGrande's "
    "sentence/option1/option2"
)


@dataclass(frozen=True)
class Question:
    options: list[tuple[str, str]]  # (context, the continuation that is scored)
    gold: int


@dataclass(frozen=True)
class ChoiceScore:
    correct: NDArray[np.float64]  # 1 or 0 a question, by summed log-probability
    correct_normalised: NDArray[np.float64]  # by log-probability per character
    skip_rates: NDArray[np.float64]


def read_questions(records: Sequence[Mapping[str, Any]], labels: Sequence[str] | None = None) -> list[Question]:
    """`labels` holds one answer a record, for files that come without them, as PIQA's do."""
    if labels is not None and not any(key in records[0] for key in ("gold", "label", "answerKey", "answer")):
        if len(labels) != len(records):
            raise InputError(f"There are {len(records)} questions but {len(labels)} labels.")
        records = [{**record, "label": label} for record, label in zip(records, labels, strict=True)]
    questions = []
    for number, record in enumerate(records, start=1):
        try:
            question = _question(record)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"Question {number}, with the fields {', '.join(record)}, cannot be read ({error!r})."
                f" Use {_LAYOUTS}; answers that are in a file of their own go in choice_labels."
            ) from None
        if not 0 <= question.gold < len(question.options):
            raise InputError(f"Question {number} has {len(question.options)} choices and answer {question.gold}.")
        questions.append(question)
    return questions


def _question(record: Mapping[str, Any]) -> Question:
    def ask(context: str, choices: Sequence[str], gold: Any) -> Question:
        if isinstance(choices, str):
            raise TypeError("the choices must be a list")
        return Question([(context.rstrip(), " " + choice.strip()) for choice in choices], int(gold))

    if "query" in record:
        prompt = record["query"].rstrip()
        return ask(
            f"{prompt}\nAnswer:" if prompt.startswith("Question:") else prompt,
            record["choices"],
            record["gold"],
        )
    if "answerKey" in record:
        stem, choices = record.get("question_stem") or record["question"], record.get("choices")
        if isinstance(stem, Mapping):  # the original release nests the choices, one object each
            stem, choices = stem["stem"], stem["choices"]
        if not isinstance(choices, Mapping):
            choices = {key: [choice[key] for choice in choices or ()] for key in ("text", "label")}
        gold = [str(label) for label in choices["label"]].index(str(record["answerKey"]))
        return ask(f"Question: {stem}\nAnswer:", choices["text"], gold)
    if "question" in record and "choices" in record:
        key = str(record["answer"] if "answer" in record else record["label"]).strip().upper()
        place = ord(key) - ord("A") if len(key) == 1 and key.isalpha() else key
        return ask(f"Question: {record['question']}\nAnswer:", record["choices"], place)
    if "goal" in record:
        return ask(f"Question: {record['goal']}\nAnswer:", [record["sol1"], record["sol2"]], record["label"])
    if "endings" in record:
        return ask(record["ctx"], record["endings"], record["label"])
    if "passage" in record:
        answer = str(record["answer"] if "answer" in record else record["label"]).lower()
        gold = {"false": 0, "no": 0, "0": 0, "true": 1, "yes": 1, "1": 1}[answer]
        return ask(f"{record['passage']}\nQuestion: {record['question']}?\nAnswer:", ["no", "yes"], gold)
    before, after = record["sentence"].split("_")
    return Question([(before + record[key], after) for key in ("option1", "option2")], int(record["answer"]) - 1)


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

    correct, normalised, skipped, tokens = zip(*map_over_workers(answer, questions), strict=True)
    rates = torch.stack(skipped).double().sum(0) / sum(tokens)
    return ChoiceScore(np.array(correct, dtype=float), np.array(normalised, dtype=float), rates.numpy())


@torch.no_grad()
def option_scores(model: SkipModel, tokenizer: Any, question: Question, policy: Policy) -> tuple[Tensor, Tensor, int]:
    """Each option's log-probability, the skips of each module, and the tokens those are out of."""
    longest = model.language_model.config.max_position_embeddings
    sequences, lengths = [], []
    for context, continuation in question.options:
        prompt = tokenizer(context, verbose=False)["input_ids"] or [tokenizer.eos_token_id]
        ending = tokenizer(continuation, add_special_tokens=False, verbose=False)["input_ids"][: longest - 1]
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
