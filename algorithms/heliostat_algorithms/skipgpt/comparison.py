"""Both stages of SkipGPT and the static model, scored beside the baselines at equal cost."""

import gc
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from heliostat_algorithms.common.journal import Journal
from heliostat_algorithms.skipgpt import narrowing, pruning, results
from heliostat_algorithms.skipgpt.base_model import Base
from heliostat_algorithms.skipgpt.config import Baseline, SkipGPTConfig, check_architecture
from heliostat_algorithms.skipgpt.engine import EngineFactory, TorchEngine
from heliostat_algorithms.skipgpt.evaluation import TextScore, score_choices, score_text
from heliostat_algorithms.skipgpt.families import family_of
from heliostat_algorithms.skipgpt.fitting import fit_bypasses
from heliostat_algorithms.skipgpt.gaps import bridge_gaps
from heliostat_algorithms.skipgpt.gates import DENSE, Argmax, FixedCapacity, Policy, Random, Static
from heliostat_algorithms.skipgpt.lora import add_lora, remove_lora
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_algorithms.skipgpt.progress import Kept
from heliostat_algorithms.skipgpt.questions import Question
from heliostat_algorithms.skipgpt.results import Row
from heliostat_algorithms.skipgpt.samples import sample_windows
from heliostat_algorithms.skipgpt.saving import Card, Tuned, bypass_weights, router_weights, set_weights
from heliostat_algorithms.skipgpt.settling import settle
from heliostat_algorithms.skipgpt.start import start_routers
from heliostat_algorithms.skipgpt.text import Windows
from heliostat_algorithms.skipgpt.training import Stage, Trainer
from heliostat_base.errors import UsageError

_LABELS: dict[Baseline, str] = {
    "dense": "Dense",
    "shortgpt": "ShortGPT",
    "shortgpt_fitted": "ShortGPT with fitted maps",
    "static": "Narrower MLPs",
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
    tuned: Tuned  # the routed model, after the last stage that ran
    test: TextScore  # of that model
    static: Any  # the narrowed model of Transformers, or None
    delivered: str  # the name of the row, routed or static, that did better on validation text
    rows: list[Row]
    metrics: dict[str, float]


def general_window_count(config: SkipGPTConfig, sizes: Any) -> int:
    """Return how many general windows the largest least-squares fit takes. Longer tuning reads them again."""
    tokens = max(config.bypass.tokens_per_feature * sizes.hidden_size, _static_tokens(config, sizes))
    return math.ceil(config.general_share * math.ceil(tokens / config.window))


class Comparison:
    """Tunes the routers and scores them beside the baselines. With several workers, each gets the same outcome.

    All rows take turns on one copy of the model. Where `windows` lacks general or other text, that model writes it.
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
        self._published, self._sizes = published or base, base.config()
        _check(config, self._published.revision, self._sizes, saved)
        self._config, self._base, self._saved = config, base, saved
        self._questions, self._seed, self._device, self._dtype = questions or {}, seed, device, dtype
        self._loaded: SkipModel | None = None
        self._costs = self._bare().costs
        self._shares = self._costs.shares(config.budget_unit)
        if "static" in config.baselines:
            self._static_width(config.sparsity)  # refused now, and not after the tuning
        self._windows = self._with_samples(windows)
        self._trainer = Trainer(config, self._windows, seed, make_engine, journal)

    def run(self) -> Outcome:
        config = self._config
        tuned = self._saved or self._tune_routers("skipgpt", config, is_result=True)
        if config.lora.steps:
            tuned = replace(tuned, card=tuned.card.model_copy(update={"lora": None}), adapter={})
        name, label = ("skipgpt_lora", "SkipGPT + LoRA") if tuned.adapter else ("skipgpt", "SkipGPT")
        row, test = self._score(name, label, self._serve(tuned))
        routed_costs = self._model().costs
        cost = float(test.skip_rates @ routed_costs.shares(config.budget_unit))
        rows = []
        for baseline in dict.fromkeys(config.baselines):
            rows += self._baseline(baseline, tuned, cost)
        rows.append(row)

        if config.lora.steps:
            tuned = self._recover(tuned)
            row, test = self._score("skipgpt_lora", "SkipGPT + LoRA", self._serve(tuned))
            # LoRA also adapts to the domain, so its gain means something only beside these two.
            if "dense" in config.baselines:
                rows.append(self._mask_with_lora("dense_lora", "Dense + LoRA", DENSE))
            cost = float(test.skip_rates @ routed_costs.shares(config.budget_unit))
            rows += self._at_cost("shortgpt_lora", "ShortGPT + LoRA", self._shortgpt, cost, self._mask_with_lora)
            rows.append(row)
        self._trainer.progress.close()

        validation = self._validation_score(self._serve(tuned))
        candidates = {row.name: validation.perplexity}
        static = None
        if "static" in config.baselines:  # last, since it changes the model's own weights
            in_parameters = float(validation.skip_rates @ routed_costs.shares("parameters"))
            model = self._narrow(config.sparsity if config.budget_unit == "parameters" else in_parameters)
            rows.append(self._score("static", _LABELS["static"], model)[0])
            candidates["static"] = self._validation_score(model).perplexity
            static = model.unwrap()
        self._loaded = None
        delivered = min(candidates, key=lambda name: np.nan_to_num(candidates[name], nan=math.inf))

        metrics = results.metrics(rows)
        metrics["dynamic_modules"] = float(((test.skip_rates > 0.05) & (test.skip_rates < 0.95)).sum())
        metrics["validation/perplexity"] = candidates[row.name]
        if static is not None:
            metrics["static/validation/perplexity"] = candidates["static"]
        metrics["delivered/validation/perplexity"] = candidates[delivered]
        for measure in "perplexity", "other/perplexity", "cost":
            metrics[f"delivered/{measure}"] = metrics[f"{delivered}/{measure}"]
        self._trainer.recorder.log(max(self._trainer.next_step, config.steps), metrics)
        return Outcome(tuned, test, static, delivered, rows, metrics)

    def _tune_routers(
        self,
        name: str,
        config: SkipGPTConfig,
        *,
        policy: Policy | None = None,
        joint: bool = False,
        is_result: bool = False,
    ) -> Tuned:
        """Run stage 1. `joint` trains an adapter along with the routers, for as long as both stages take."""
        routers, bypasses = self._start(config)
        bypassed = sorted(self._model().bypasses)
        self._model().policy = policy or Argmax()
        if joint:
            add_lora(self._model(), config.lora, self._seed)
        steps = config.steps + (config.lora.steps if joint else 0)
        kept = self._train(Stage(name, steps, tunes_routers=True, is_result=is_result))
        card = Card(
            base=self._published,
            layout=config.router,
            sparsity=config.sparsity,
            budget_unit=config.budget_unit,
            threshold=kept.threshold,
            bypassed=bypassed,
            bypass_rank=config.bypass.rank,
            lora=config.lora if joint else None,
        )
        adapter = dict(kept.weights)
        routers = {key: adapter.pop(key, start) for key, start in routers.items()}
        bypasses = {key: adapter.pop(key, start) for key, start in bypasses.items()}
        tuned = Tuned(card, routers, adapter, bypasses)
        if not config.settle:
            return tuned
        settled = settle(self._serve(tuned), card.policy, self._windows.validation, self._survey.is_vital, config)
        fixed = {"threshold": settled.threshold, "opened": sorted(settled.opened), "shut": sorted(settled.shut)}
        return replace(tuned, card=card.model_copy(update=fixed))

    def _start(self, config: SkipGPTConfig) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Give the model its first routers and bypasses, and return copies of their weights."""
        measured, model = self._survey, self._bare()
        shut = start_routers(model, measured, config, self._seed)
        if model.bypasses and not self._trainer.next_stage_has_begun:
            windows = self._fitting_windows(config.bypass.tokens_per_feature * self._sizes.hidden_size)
            fit_bypasses(model, shut, windows, config.evaluation_batch_size)
        return router_weights(model), bypass_weights(model)

    def _recover(self, routers: Tuned) -> Tuned:
        """Run stage 2. The adapter changes what the routers read, so the threshold is calibrated again."""
        lora = self._config.lora
        add_lora(self._serve(routers), lora, self._seed)
        kept = self._train(Stage("skipgpt_lora", lora.steps, tunes_routers=False, is_result=True))
        card = routers.card.model_copy(update={"lora": lora, "threshold": kept.threshold})
        return replace(routers, card=card, adapter=kept.weights)

    def _narrow(self, share: float) -> SkipModel:
        config, model = self._config, self._bare()
        windows = self._fitting_windows(_static_tokens(config, self._sizes))
        width, stored = self._static_width(share), self._base.stored_dtype()
        narrowing.narrow(model, width, windows, config.evaluation_batch_size, config.static.ridge, stored)
        model.policy = DENSE
        return model

    def _static_width(self, share: float) -> int:
        width = narrowing.neurons_to_keep(self._model(), share)
        if not width:
            raise UsageError(
                f"Narrower MLPs cannot remove {share:.0%} of this model's block parameters."
                " Lower sparsity, or leave `static` out of baselines."
            )
        return width

    def _baseline(self, name: Baseline, routers: Tuned, cost: float) -> list[Row]:
        config, label, batch_size = self._config, _LABELS[name], self._config.evaluation_batch_size

        def changed(**sections: Any) -> SkipGPTConfig:
            updated = {key: getattr(config, key).model_copy(update=values) for key, values in sections.items()}
            return config.model_copy(update=updated)

        match name:
            case "dense":
                return [self._mask(name, label, DENSE)]
            case "static":
                return []
            case "shortgpt":
                return self._at_cost(name, label, self._shortgpt, cost, self._mask)
            case "shortgpt_fitted":
                # Whole blocks cannot meet the cost, and the benefit of the rounding goes to the baseline.
                (mask, _), *_ = pruning.masks_around(self._shortgpt, self._shares, cost)
                measured, windows = self._survey, self._fitting_windows(_static_tokens(config, self._sizes))
                model = self._bare()
                bridge_gaps(model, mask, measured, windows, batch_size)
            case "module_drop":
                return self._at_cost(name, label, pruning.module_drop_order(self._survey), cost, self._mask)
            case "perplexity_drop":
                order = pruning.perplexity_drop_order(self._bare(), self._windows.calibration, batch_size)
                return self._at_cost(name, label, order, cost, self._mask)
            case "own_mask":
                # It keeps the bypasses, so that it differs from the routed model in nothing but being fixed.
                order = pruning.skip_rate_order(self._validation_score(self._serve(routers)).skip_rates)
                shares = self._model().costs.shares(config.budget_unit)
                return self._at_cost(name, label, order, cost, partial(self._mask, over=routers), shares)
            case "random":
                model = self._bare()
                model.policy = Random(cost, self._seed)
            case "fixed_capacity":
                policy = FixedCapacity(1 - cost)
                # Only the ranking of tokens counts here, and a warm start has none.
                plain = changed(router={"per": "module"}, start={"warm": False}, bypass={"rank": 0})
                model = self._serve(self._tune_routers(name, plain.model_copy(update={"settle": 0}), policy=policy))
                model.policy = policy
            case "block_router":
                model = self._serve(self._tune_routers(name, changed(router={"per": "block"})))
            case "joint":
                model = self._serve(self._tune_routers(name, config, joint=True))
        return [self._score(name, label, model)[0]]

    def _at_cost(
        self,
        name: str,
        label: str,
        order: pruning.Order,
        cost: float,
        score: Callable[[str, str, Static], Row],
        shares: NDArray[np.float64] | None = None,
    ) -> list[Row]:
        """Score a mask just below and above the cost, and interpolate: it removes only whole units."""
        masks, weights = zip(
            *pruning.masks_around(order, self._shares if shares is None else shares, cost), strict=True
        )
        unit = "block" if len(order[0]) == 2 else "module"
        rows = []
        for mask in masks:
            count = len(mask.shut) // len(order[0])
            units = unit if count == 1 else f"{unit}s"
            rows.append(score(f"{name}_{count}", f"{label}, {count} {units}", mask))
        return [*rows, results.interpolate(name, f"{label} at equal cost", rows, weights)]

    def _mask(self, name: str, label: str, mask: Static, over: Tuned | None = None) -> Row:
        model = self._serve(over) if over else self._bare()
        model.policy = mask
        return self._score(name, label, model)[0]

    def _mask_with_lora(self, name: str, label: str, mask: Static) -> Row:
        lora = self._config.lora

        def adapted() -> SkipModel:
            model = self._bare()
            model.policy = mask
            add_lora(model, lora, self._seed)
            return model

        # With every block removed, no adapter is in use and there is nothing to train.
        steps = lora.steps if len(mask.shut) < len(self._shares) else 0
        adapted()
        kept = self._train(Stage(name, steps, tunes_routers=False))
        model = adapted()
        set_weights(model, kept.weights)
        return self._score(name, label, model)[0]

    def _score(self, name: str, label: str, model: SkipModel) -> tuple[Row, TextScore]:
        config, windows = self._config, self._windows
        assert windows.other is not None
        text, other = (score_text(model, part, config.evaluation_batch_size) for part in (windows.test, windows.other))
        sparsity_at = partial(model.costs.sparsity, window=config.window, policy=model.policy, dense=self._costs)
        choices = {task: score_choices(model, self._tokenizer, each) for task, each in self._questions.items()}
        rates = {"other": other.skip_rates} | {task: score.skip_rates for task, score in choices.items()}
        elsewhere = {where: sparsity_at(each).parameters for where, each in rates.items()}
        return Row(name, label, text.losses, other.losses, sparsity_at(text.skip_rates), elsewhere, choices), text

    def _validation_score(self, model: SkipModel) -> TextScore:
        return score_text(model, self._windows.validation, self._config.evaluation_batch_size)

    def _fitting_windows(self, tokens: float) -> Tensor:
        config = self._config
        one_epoch = len(self._windows.tuning) / (1 - config.general_share)
        return self._windows.batch(
            0, math.ceil(min(tokens / config.window, one_epoch)), self._seed, config.general_share
        )

    def _with_samples(self, windows: Windows) -> Windows:
        """Fill in the general and the other text with different samples of the dense model."""
        config = self._config
        other = config.text.other_windows if windows.other is None else 0
        general = general_window_count(config, self._sizes) if windows.general is None else 0
        if not other + general:
            return windows
        samples = sample_windows(self._bare(), self._tokenizer, other + general, config.window)
        windows = replace(windows, other=samples[:other]) if other else windows
        return replace(windows, general=samples[other:]) if general else windows

    def _train(self, stage: Stage) -> Kept:
        """Train the model as it stands. No caller may hold on to it: ZeRO 3 leaves it in shards, and it is dropped."""
        kept = self._trainer.train(self._model(), stage)
        if not self._model().gathered:
            self._loaded = None
            gc.collect()
        return kept

    def _model(self) -> SkipModel:
        if self._loaded is None:
            self._loaded = SkipModel(self._base.load(self._dtype, self._device))
        return self._loaded

    def _bare(self) -> SkipModel:
        """Return the model without what an earlier row added to it."""
        model = self._model()
        remove_lora(model)
        model.reset()
        return model

    def _serve(self, tuned: Tuned) -> SkipModel:
        return tuned.put_on(self._model())

    @cached_property
    def _survey(self) -> pruning.Survey:
        return pruning.survey(self._bare(), self._windows.calibration, self._config.evaluation_batch_size)

    @cached_property
    def _shortgpt(self) -> pruning.Order:
        return pruning.shortgpt_order(self._survey, self._config.block_order or ())

    @cached_property
    def _tokenizer(self) -> Any:
        return self._base.tokenizer()


def _static_tokens(config: SkipGPTConfig, sizes: Any) -> float:
    if not {"static", "shortgpt_fitted"} & set(config.baselines):
        return 0
    # GPT-2's config leaves its usual width unstated.
    neurons = getattr(sizes, family_of(sizes.model_type).mlp_width) or 4 * sizes.hidden_size
    return config.static.tokens_per_neuron * neurons


def _check(config: SkipGPTConfig, revision: str | None, sizes: Any, saved: Tuned | None) -> None:
    check_architecture(sizes.model_type)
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
