"""The training loop of both stages and of every baseline that trains."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from heliostat_algorithms.common.journal import Journal, Recorder
from heliostat_algorithms.common.training import seed_of
from heliostat_algorithms.skipgpt.calibration import calibrate
from heliostat_algorithms.skipgpt.config import SkipGPTConfig
from heliostat_algorithms.skipgpt.engine import Engine, EngineFactory, TorchEngine
from heliostat_algorithms.skipgpt.evaluation import score_text
from heliostat_algorithms.skipgpt.gates import Argmax, Policy, Sampled, gumbel_difference
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_algorithms.skipgpt.objective import Objective, take_step
from heliostat_algorithms.skipgpt.progress import Kept, Progress
from heliostat_algorithms.skipgpt.saving import is_bypass, is_router
from heliostat_algorithms.skipgpt.text import Windows


@dataclass(frozen=True)
class Stage:
    """One stretch of training. It tunes the routers and bypasses if it says so, and any adapter that the model has."""

    name: str
    steps: int
    tunes_routers: bool
    is_result: bool = False  # whether `validation/perplexity` is about this stage


class Trainer:
    """Runs stages one after another on one axis of steps, so that one checkpoint can resume any of them.

    Data order, gate noise and dropout follow from the seed and the step, so they have no state to save.
    """

    def __init__(
        self,
        config: SkipGPTConfig,
        windows: Windows,
        seed: int,
        make_engine: EngineFactory = TorchEngine,
        journal: Journal | None = None,
    ) -> None:
        self.config, self.windows, self.seed = config, windows, seed
        self.next_step = 0
        self._make_engine, self.recorder = make_engine, Recorder(journal)
        self._resumed = self.recorder.resumed
        self.progress = Progress(journal, self.recorder, config.validate_every)
        self._kept = self.progress.kept

    @property
    def next_stage_has_begun(self) -> bool:
        """Whether the checkpoint holds the next stage's trained weights, so that their start does not matter."""
        return self._resumed is not None and self._resumed.step >= self.next_step

    def train(self, model: SkipModel, stage: Stage) -> Kept:
        """Train under `model.policy`. An engine that shards the weights spoils the model, and unsets `gathered`."""
        first = self.next_step
        self.next_step += stage.steps + 1
        done = max(self._resumed.step - first, -1) if self._resumed else -1
        if done >= stage.steps:
            return self._kept[stage.name]

        optimizer = self._optimizer(model, stage)
        engine = self._make_engine(model, optimizer, batch_size=self.config.batch_size, clip_norm=self.config.clip_norm)
        # With sharded weights, all workers must call the same modules whatever their gates say.
        model.gathered = not engine.shards_parameters
        self.progress.start_stage(engine, resumes=done >= 0)
        for step in range(done + 1, stage.steps + 1):
            if step > 0:
                self._set_learning_rates(optimizer, (step - 1) / stage.steps, step / stage.steps)
                metrics = self._step(model, engine, stage, step - 1)
                self.recorder.log(first + step, {f"{stage.name}/train/{key}": value for key, value in metrics.items()})
            if step % self.config.validate_every == 0 or step == stage.steps:
                self.recorder.log(first + step, self._validate(model, engine, stage))
            self.progress.end_step(first + step)
        engine.close()
        return self._kept[stage.name]

    def _step(self, model: SkipModel, engine: Engine, stage: Stage, step: int) -> dict[str, float]:
        config = self.config
        objective = Objective(config.sparsity, config.budget_unit, recompute=config.gradient_checkpointing)
        samples = stage.tunes_routers and isinstance(model.policy, Argmax)
        if stage.tunes_routers:
            budget_weight = config.budget_weight if samples else 0.0
            objective = replace(objective, distillation=config.distillation, budget_weight=budget_weight)
            objective = replace(objective, exact_budget=config.exact_budget)
        # Stage 2 reads on from where stage 1 stopped, and every adapter sees the same text.
        position = step if stage.tunes_routers else config.steps + step
        tokens = self.windows.batch(position, config.batch_size, self.seed, config.general_share).to(model.device)
        progress = step / max(stage.steps - 1, 1)
        temperature = config.first_temperature + progress * (config.last_temperature - config.first_temperature)

        def policy_for(rows: slice) -> Policy:
            if not samples:
                return model.policy
            shape = (model.module_count, tokens.shape[1])
            noise = [
                gumbel_difference(shape, torch.Generator().manual_seed(seed_of(self.seed, step, row)))
                for row in range(rows.start, rows.stop)
            ]
            return Sampled(torch.stack(noise, dim=1).to(model.device), temperature, config.estimator)

        return take_step(model, engine, objective, tokens, policy_for, dropout_seed=seed_of(self.seed, step))

    def _optimizer(self, model: SkipModel, stage: Stage) -> torch.optim.Optimizer:
        config = self.config
        for module, router in model.routers.items():
            router.bias.requires_grad_(stage.tunes_routers)
            router.weight.requires_grad_(stage.tunes_routers and (config.dynamic == "all" or module % 2 == 0))
        for bypass in model.bypasses.values():
            bypass.requires_grad_(stage.tunes_routers)
        peaks = {"weight": config.lr, "bias": config.bias_lr, "bypass": config.bypass.lr, "adapter": config.lora.lr}
        groups: dict[str, dict[str, Any]] = {}
        for name, weight in model.named_parameters():
            if weight.requires_grad:
                kind = name.rpartition(".")[2] if is_router(name) else "bypass" if is_bypass(name) else "adapter"
                epsilon = {"eps": config.epsilon} if is_router(name) else {}
                group = groups.setdefault(kind, {"params": [], "kind": kind, "peak": peaks[kind], **epsilon})
                group["params"].append(weight)
        return torch.optim.AdamW(list(groups.values()), weight_decay=config.weight_decay)

    def _set_learning_rates(self, optimizer: torch.optim.Optimizer, before: float, after: float) -> None:
        """Set the rates for a step that takes the stage's progress from the share `before` to `after`."""
        decay = self.config.decay_share
        routers = min(1.0, (1 - before) / decay) if decay else 1.0
        adapter = min(after / 0.1, (1 + math.cos(math.pi * max(before - 0.1, 0) / 0.9)) / 2)
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * (adapter if group["kind"] == "adapter" else routers)

    def _validate(self, model: SkipModel, engine: Engine, stage: Stage) -> dict[str, float]:
        config, windows, policy = self.config, self.windows.validation, model.policy
        batch_size = config.evaluation_batch_size
        threshold = 0.0
        if isinstance(policy, Argmax):
            # The search always starts from the stage's own threshold, so a resumed trial finds the same one.
            threshold = calibrate(model, windows, batch_size, config.sparsity, config.budget_unit, policy)
            policy = replace(policy, threshold=threshold)
        score = score_text(model, windows, batch_size, policy)
        perplexity = score.perplexity
        if stage.name not in self._kept or perplexity < self._kept[stage.name].perplexity:
            self._kept[stage.name] = Kept(engine.trained_weights(), threshold, perplexity)
        metrics = {
            f"{stage.name}/validation/perplexity": perplexity,
            f"{stage.name}/validation/sparsity": float(score.skip_rates @ model.costs.shares(config.budget_unit)),
        }
        if stage.is_result:
            metrics["validation/perplexity"] = self._kept[stage.name].perplexity
        return metrics
