"""Both stages of SkipGPT, scored beside its baselines at equal cost."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from heliostat_algorithms.common.journal import Journal
from heliostat_algorithms.skipgpt import pruning, results
from heliostat_algorithms.skipgpt.base_model import Base
from heliostat_algorithms.skipgpt.config import Baseline, RouterLayout, SkipGPTConfig
from heliostat_algorithms.skipgpt.engine import EngineFactory, TorchEngine
from heliostat_algorithms.skipgpt.evaluation import TextScore, score_choices, score_text
from heliostat_algorithms.skipgpt.gates import DENSE, Argmax, FixedCapacity, Policy, Random, Static
from heliostat_algorithms.skipgpt.lora import add_lora, merge_lora
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_algorithms.skipgpt.questions import Question
from heliostat_algorithms.skipgpt.results import Row
from heliostat_algorithms.skipgpt.saving import Card, Tuned, is_router, router_weights, set_weights
from heliostat_algorithms.skipgpt.text import Windows
from heliostat_algorithms.skipgpt.training import Stage, Trainer, start_routers
from heliostat_base.errors import UsageError

_LABELS: dict[Baseline, str] = {
    "dense": "Dense",
    "shortgpt": "ShortGPT",
    "module_drop": "Module drop",
    "perplexity_drop": "Perplexity drop",
    "own_mask": "Mask from skip rates",
    "random": "Random gates",
    "fixed_capacity": "Fixed capacity (not causal)",
    "block_router": "One router a block",
    "joint": "SkipGPT-Joint",
}


@dataclass(frozen=True)
class Outcome:
    tuned: Tuned  # after the last stage that ran
    test: TextScore  # of that model
    rows: list[Row]
    metrics: dict[str, float]


class Comparison:
    """Tunes the routers and scores them beside the baselines. With several workers, each gets the same outcome.

    `saved` stands in for stage 1: stage 2 starts from its routers, and without stage 2 it is scored as it is.
    `published` is the name to save for the base model, if `base` is a local copy of it.
    """

    def __init__(
        self,
        config: SkipGPTConfig,
        base: Base,
        windows: Windows,
        *,
        published: Base | None = None,
        questions: Mapping[str, Sequence[Question]] | None = None,
        saved: Tuned | None = None,
        seed: int = 0,
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
        make_engine: EngineFactory = TorchEngine,
        journal: Journal | None = None,
    ) -> None:
        self._published = published or base
        _check(config, self._published.revision, base.config(), saved)
        self._config, self._base, self._windows, self._saved = config, base, windows, saved
        self._questions, self._seed, self._device, self._dtype = questions or {}, seed, device, dtype
        self._trainer = Trainer(config, windows, seed, make_engine, journal)
        self._costs = self._fresh().costs
        self._shares = self._costs.shares(config.budget_unit)

    def run(self) -> Outcome:
        config = self._config
        tuned = self._saved or self._tune_routers("skipgpt", config.router, is_result=True)
        if config.lora.steps:
            tuned = replace(tuned, card=tuned.card.model_copy(update={"lora": None}), adapter={})
        name, label = ("skipgpt_lora", "SkipGPT + LoRA") if tuned.adapter else ("skipgpt", "SkipGPT")
        row, test = self._score(name, label, self._serve(tuned))
        routers = tuned
        cost = float(test.skip_rates @ self._shares)
        rows = []
        for baseline in dict.fromkeys(config.baselines):
            rows += self._baseline(baseline, routers, cost)
        rows.append(row)

        if config.lora.steps:
            tuned = self._recover(routers)
            row, test = self._score("skipgpt_lora", "SkipGPT + LoRA", self._serve(tuned))
            # LoRA also adapts to the domain, so its gain means something only beside these two.
            if "dense" in config.baselines:
                rows.append(self._mask_with_lora("dense_lora", "Dense + LoRA", DENSE))
            cost = float(test.skip_rates @ self._shares)
            rows += self._at_cost("shortgpt_lora", "ShortGPT + LoRA", self._shortgpt, cost, self._mask_with_lora)
            rows.append(row)

        metrics = results.metrics(rows, self._costs.shares("parameters"))
        metrics["dynamic_modules"] = float(((test.skip_rates > 0.05) & (test.skip_rates < 0.95)).sum())
        if self._saved and not config.lora.steps:
            metrics["validation/perplexity"] = self._validation_score(tuned).perplexity.value
        self._trainer.recorder.log(max(self._trainer.next_step, config.steps), metrics)
        return Outcome(tuned, test, rows, metrics)

    def _tune_routers(
        self,
        name: str,
        layout: RouterLayout,
        *,
        policy: Policy | None = None,
        joint: bool = False,
        is_result: bool = False,
    ) -> Tuned:
        """Run stage 1. `joint` trains an adapter along with the routers, for as long as both stages take."""
        config, measured = self._config, self._survey
        model = self._fresh(layout)
        # Under a fixed capacity only the ranking of tokens counts, and a warm start has none.
        cold = config.model_copy(update={"start": config.start.model_copy(update={"warm": False})})
        start_routers(model, measured, config if policy is None else cold, self._seed)
        start = router_weights(model)
        model.policy = policy or Argmax()
        if joint:
            add_lora(model, config.lora, self._seed)
        steps = config.steps + (config.lora.steps if joint else 0)
        kept = self._trainer.train(model, Stage(name, steps, tunes_routers=True, is_result=is_result))
        card = Card(
            base=self._published,
            layout=layout,
            sparsity=config.sparsity,
            budget_unit=config.budget_unit,
            threshold=kept.threshold,
            lora=config.lora if joint else None,
        )
        weights = start | kept.weights
        routers = {key: value for key, value in weights.items() if is_router(key)}
        return Tuned(card, routers, {key: value for key, value in weights.items() if key not in routers})

    def _recover(self, routers: Tuned) -> Tuned:
        """Run stage 2. The adapter changes what the routers read, so the threshold is calibrated again."""
        lora, model = self._config.lora, self._serve(routers)
        add_lora(model, lora, self._seed)
        kept = self._trainer.train(model, Stage("skipgpt_lora", lora.steps, tunes_routers=False, is_result=True))
        card = routers.card.model_copy(update={"lora": lora, "threshold": kept.threshold})
        return Tuned(card, routers.routers, kept.weights)

    def _baseline(self, name: Baseline, routers: Tuned, cost: float) -> list[Row]:
        config, label, batch_size = self._config, _LABELS[name], self._config.evaluation_batch_size
        match name:
            case "dense":
                return [self._mask(name, label, DENSE)]
            case "shortgpt":
                return self._at_cost(name, label, self._shortgpt, cost, self._mask)
            case "module_drop":
                return self._at_cost(name, label, pruning.module_drop_order(self._survey), cost, self._mask)
            case "perplexity_drop":
                order = pruning.perplexity_drop_order(self._fresh(), self._windows.calibration, batch_size)
                return self._at_cost(name, label, order, cost, self._mask)
            case "own_mask":
                order = pruning.skip_rate_order(self._validation_score(routers).skip_rates)
                return self._at_cost(name, label, order, cost, self._mask)
            case "random":
                model = self._fresh()
                model.policy = Random(cost, self._seed)
            case "fixed_capacity":
                policy = FixedCapacity(1 - cost)
                layout = config.router.model_copy(update={"per": "module"})
                model = self._serve(self._tune_routers(name, layout, policy=policy))
                model.policy = policy
            case "block_router":
                model = self._serve(self._tune_routers(name, config.router.model_copy(update={"per": "block"})))
            case "joint":
                model = self._serve(self._tune_routers(name, config.router, joint=True))
        return [self._score(name, label, model)[0]]

    def _at_cost(
        self, name: str, label: str, order: pruning.Order, cost: float, score: Callable[[str, str, Static], Row]
    ) -> list[Row]:
        """Score a static method just below and above the cost, and interpolate: it removes only whole units."""
        masks, weights = zip(*pruning.masks_around(order, self._shares, cost), strict=True)
        unit = "block" if len(order[0]) == 2 else "module"
        rows = []
        for mask in masks:
            count = len(mask.shut) // len(order[0])
            units = unit if count == 1 else f"{unit}s"
            rows.append(score(f"{name}_{count}", f"{label}, {count} {units}", mask))
        return [*rows, results.interpolate(name, f"{label} at equal cost", rows, weights)]

    def _mask(self, name: str, label: str, mask: Static) -> Row:
        model = self._fresh()
        model.policy = mask
        return self._score(name, label, model)[0]

    def _mask_with_lora(self, name: str, label: str, mask: Static) -> Row:
        lora = self._config.lora

        def adapted() -> SkipModel:
            model = self._fresh()
            model.policy = mask
            add_lora(model, lora, self._seed)
            return model

        # With every block removed, no adapter is in use and there is nothing to train.
        steps = lora.steps if len(mask.shut) < len(self._shares) else 0
        kept = self._trainer.train(adapted(), Stage(name, steps, tunes_routers=False))
        model = adapted()
        set_weights(model, kept.weights)
        merge_lora(model)
        return self._score(name, label, model)[0]

    def _score(self, name: str, label: str, model: SkipModel) -> tuple[Row, TextScore]:
        text = score_text(model, self._windows.test, self._config.evaluation_batch_size)
        routed = not isinstance(model.policy, Static)
        sparsity = model.costs.sparsity(text.skip_rates, window=self._config.window, routed=routed)
        choices = {task: score_choices(model, self._tokenizer, each) for task, each in self._questions.items()}
        return Row(name, label, text.losses, sparsity, choices), text

    def _validation_score(self, tuned: Tuned) -> TextScore:
        return score_text(self._serve(tuned), self._windows.validation, self._config.evaluation_batch_size)

    def _fresh(self, layout: RouterLayout | None = None) -> SkipModel:
        return SkipModel(self._base.load(self._dtype, self._device), layout)

    def _serve(self, tuned: Tuned) -> SkipModel:
        return tuned.apply_to(self._base.load(self._dtype, self._device))

    @cached_property
    def _survey(self) -> pruning.Survey:
        return pruning.survey(self._fresh(), self._windows.calibration, self._config.evaluation_batch_size)

    @cached_property
    def _shortgpt(self) -> pruning.Order:
        return pruning.shortgpt_order(self._survey, self._config.block_order or ())

    @cached_property
    def _tokenizer(self) -> Any:
        return self._base.tokenizer()


def _check(config: SkipGPTConfig, revision: str | None, sizes: Any, saved: Tuned | None) -> None:
    if config.window > sizes.max_position_embeddings:
        raise UsageError(f"window={config.window} is over this model's {sizes.max_position_embeddings} positions.")
    if any(block >= sizes.num_hidden_layers for block in config.block_order or ()):
        raise UsageError(f"block_order={config.block_order}, but the model has {sizes.num_hidden_layers} blocks.")
    if saved and revision and saved.card.base.revision not in (None, revision):
        tuned_on = saved.card.base
        raise UsageError(f"These routers belong to another model. Pass model={tuned_on.name}@{tuned_on.revision}.")
    if saved and (saved.card.sparsity, saved.card.budget_unit) != (config.sparsity, config.budget_unit):
        raise UsageError(
            "These routers were tuned for another budget."
            f" Pass sparsity={saved.card.sparsity} budget_unit={saved.card.budget_unit} with them."
        )
