"""A tuned model on disk: its routers, its adapter if any, and the name of the model they belong to."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from heliostat_algorithms.common.saving import ModelCard
from heliostat_algorithms.common.training import best_device
from heliostat_algorithms.skipgpt.base_model import Base
from heliostat_algorithms.skipgpt.config import BudgetUnit, LoraConfig, RouterLayout
from heliostat_algorithms.skipgpt.gates import Argmax
from heliostat_algorithms.skipgpt.lora import add_lora, merge_lora
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_base.errors import UsageError

Weights = dict[str, Tensor]


class Card(ModelCard):
    FILE = "skipgpt.json"
    KIND = "a saved SkipGPT model"
    base: Base
    layout: RouterLayout
    sparsity: float
    budget_unit: BudgetUnit
    threshold: float
    lora: LoraConfig | None = None


@dataclass(frozen=True)
class Tuned:
    card: Card
    routers: Weights
    adapter: Weights

    def save(self, folder: Path) -> None:
        adapter = {"adapter": self.adapter} if self.adapter else {}
        self.card.write_to(folder, routers=self.routers, **adapter)

    @classmethod
    def load(cls, folder: Path) -> "Tuned":
        card = Card.read_from(folder)
        adapter = card.read_weights(folder, "adapter", "pt") if card.lora else {}
        return cls(card, card.read_weights(folder, "routers", "pt"), adapter)

    def apply_to(self, language_model: Any) -> SkipModel:
        """Gate a fresh copy of the base model, ready to serve."""
        model = SkipModel(language_model, self.card.layout)
        if self.routers.keys() != router_weights(model).keys():
            raise UsageError(f"These routers do not fit this model: they were tuned on {self.card.base.name}.")
        if self.card.lora:
            add_lora(model, self.card.lora, seed=0)
        set_weights(model, self.routers | self.adapter)
        merge_lora(model)
        model.fold_routers()
        model.policy = Argmax(self.card.threshold)
        return model.requires_grad_(False)


def load(
    folder: str | Path, *, base: str | None = None, device: str = "cpu", dtype: torch.dtype | None = None
) -> tuple[SkipModel, Any]:
    """Load a saved model, whose `generate` skips, and its tokenizer.

    `base` says where the base model is, if it has moved. `dtype` is fp32 on a CPU and else bf16 by default.
    """
    tuned = Tuned.load(Path(folder))
    source = tuned.card.base if base is None else Base(name=base)
    dtype = dtype or (torch.float32 if device == "cpu" else torch.bfloat16)
    return tuned.apply_to(source.load(dtype, device)), source.tokenizer()


def load_text_generator(folder: Path) -> Callable[..., list[str]]:
    """A function from prompts to their greedy continuations, for model servers."""
    model, tokenizer = load(folder, device=best_device())

    def continue_texts(texts: list[str], max_new_tokens: int = 32) -> list[str]:
        if not texts:
            return []
        # Only the token that stands in for an empty prompt is special.
        ids = [tokenizer.encode(text or tokenizer.eos_token, split_special_tokens=bool(text)) for text in texts]
        prompts = tokenizer.pad({"input_ids": ids}, return_tensors="pt")
        tokens = model.generate(
            **prompts.to(model.device),
            max_new_tokens=max_new_tokens,
            do_sample=False,
            pad_token_id=tokenizer.pad_token_id,
        )
        return tokenizer.batch_decode(tokens[:, prompts["input_ids"].shape[1] :], skip_special_tokens=True)

    return continue_texts


def router_weights(model: SkipModel) -> Weights:
    return {name: value.to("cpu", copy=True) for name, value in model.state_dict().items() if is_router(name)}


def is_router(name: str) -> bool:
    return ".routers." in name


def set_weights(model: SkipModel, weights: Weights) -> None:
    """Overwrite some of the model's tensors. Each must exist, with the same shape."""
    shapes = {name: value.shape for name, value in model.state_dict().items()}
    for name, value in weights.items():
        if shapes.get(name) != value.shape:
            raise UsageError(f"The saved weights belong to another model: {name} does not fit this one.")
    model.load_state_dict(weights, strict=False)
