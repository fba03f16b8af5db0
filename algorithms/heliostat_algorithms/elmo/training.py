"""The training loop. Every worker holds the encoder, a share of the labels and, in each step, all the features."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from heliostat_algorithms.common.journal import Journal, Recorder
from heliostat_algorithms.common.training import ALONE, Engine, Workers, reseed, seed_of
from heliostat_algorithms.elmo.config import OBJECTIVE, ElmoConfig, HeadConfig
from heliostat_algorithms.elmo.dataset import Dataset
from heliostat_algorithms.elmo.evaluation import COMMONEST, Scored, evaluate, evaluate_commonest
from heliostat_algorithms.elmo.head import Diverged, Pairs
from heliostat_algorithms.elmo.kahan import KahanAdamW
from heliostat_algorithms.elmo.memory import GIB, plan_memory
from heliostat_algorithms.elmo.renee import ReneeHead, head_class
from heliostat_algorithms.elmo.tagger import Description, Tagger, dense_features, with_bias
from heliostat_base.errors import UsageError

if TYPE_CHECKING:
    from heliostat_algorithms.elmo.encoder import Encoder

_ORDER, _DROPOUT, _INNER_DROPOUT = range(3)  # streams of random numbers


class TorchEngine:
    """Trains the encoder in plain torch, for use as a library. The job uses DeepSpeed's engine."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer, workers: Workers = ALONE) -> None:
        self._model, self._optimizer, self._workers = model, optimizer, workers

    def __call__(self, *inputs: Any) -> Any:
        return self._model(*inputs)

    def descend(self, loss: Tensor) -> None:
        (loss / self._workers.count).backward()
        for weights in self._model.parameters():
            if weights.grad is not None:
                self._workers.add_up(weights.grad)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def save(self, folder: Path) -> None:
        if self._workers.rank == 0:
            torch.save([self._model.state_dict(), self._optimizer.state_dict()], folder / "engine.pt")

    def load(self, folder: Path) -> None:
        weights, optimizer = torch.load(folder / "engine.pt", map_location="cpu", weights_only=True)
        self._model.load_state_dict(weights)
        self._optimizer.load_state_dict(optimizer)

    def close(self) -> None:
        del self._model, self._optimizer


@dataclass(frozen=True)
class Outcome:
    tagger: Tagger
    scores: dict[str, dict[str, Scored]]  # by split, then by prefix: none for the tagger's head, `NAME/` for a baseline


def schedule(step: int, steps: int, warmup_share: float) -> float:
    """The share of the peak rate at a step, which counts from 1: a linear rise, then half a cosine."""
    warm_up = round(warmup_share * steps)
    if step <= warm_up:
        return step / warm_up
    return (1 + math.cos(math.pi * (step - 1 - warm_up) / (steps - warm_up))) / 2


def batch_rows(seed: int, step: int, batch_size: int, row_count: int) -> np.ndarray:
    """Return a step's rows. Shuffled epochs are laid end to end, so every batch is full and needs no state."""
    epochs, places = np.divmod(np.arange((step - 1) * batch_size, step * batch_size), row_count)
    return np.concatenate([_order(seed, each, row_count)[places[epochs == each]] for each in np.unique(epochs)])


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, row_count: int) -> np.ndarray:
    return np.random.default_rng(seed_of(_ORDER, seed, epoch)).permutation(row_count)


class Training:
    """Trains the heads and the `encoder`, which is None for numeric features. `cache` keeps frozen features."""

    def __init__(
        self,
        config: ElmoConfig,
        data: Dataset,
        encoder: "Encoder | None",
        *,
        seed: int = 0,
        workers: Workers = ALONE,
        device: str = "cpu",
        make_engine: Callable[[nn.Module, torch.optim.Optimizer], Engine] | None = None,
        journal: Journal | None = None,
        cache: Path | None = None,
    ) -> None:
        self.config, self.data, self.encoder, self.seed, self.workers = config, data, encoder, seed, workers
        self._device = torch.device(device)
        self._recorder = Recorder(journal)
        self._cache = cache
        self._frozen_steps = config.frozen_steps if encoder else config.steps
        if self._frozen_steps < config.steps:
            config.check_tuning(workers.count)
            if config.encoder.precision == "mixed" and make_engine is None:
                raise UsageError("encoder.precision=mixed is DeepSpeed's mode, so it needs that engine.")
        self._make_engine = make_engine or partial(TorchEngine, workers=workers)
        self._engine: Engine | None = None
        self._embedded: dict[str, np.ndarray] = {}  # by split, while the encoder is frozen

        self.plan = plan_memory(config, data, encoder, workers.count, self._device.type)
        if config.memory_gib:
            self.plan.refuse_beyond(config.memory_gib, "memory_gib")
        total = torch.cuda.mem_get_info()[1] if self._device.type == "cuda" else psutil.virtual_memory().total
        self.plan.refuse_beyond(total / GIB, "all the memory here")
        self._targets = data.train.truth[:, data.labels.kept]
        self.taggers = {prefix: self._new_tagger(head) for prefix, head in config.heads.items()}

    def run(self) -> Outcome:
        """Train, validate and test. Raises `Diverged` after logging a NaN as the objective."""
        config, step, validation = self.config, self._resume(), {}
        stops = {*range(config.validate_every, config.steps, config.validate_every), self._frozen_steps, config.steps}
        try:
            for stop in sorted(each for each in stops if each > step):
                tunes = self.encoder is not None and stop > self._frozen_steps
                engine = self._started_engine() if tunes else None
                with self.encoder.in_training(config.encoder) if self.encoder and tunes else nullcontext():
                    for step in range(step + 1, stop + 1):  # noqa: B020
                        self._recorder.log(step, self._step(step, engine))
                validation = self._score("validation")
                self._log_scores(step, validation, "validation")
                self._recorder.save(step, {}, self._write_state)
        except Diverged:
            self._recorder.log(step, {OBJECTIVE: math.nan})
            raise
        if self._engine:
            self._engine.close()
        scores = {"validation": validation or self._score("validation")}
        self.taggers[""].description.validation = scores["validation"][""].named("validation/")
        if self.data.test:
            scores["test"] = self._score("test")
            self._log_scores(step, scores["test"], "test")
        return Outcome(self.taggers[""], scores)

    def _step(self, step: int, engine: Engine | None) -> dict[str, float]:
        config = self.config
        rows = batch_rows(self.seed, step, config.batch_size, len(self.data.train))
        own = self.workers.share_of(len(rows))
        if engine:
            reseed(seed_of(_INNER_DROPOUT, self.seed, step, self.workers.rank))
            own_features = engine(self.data.train.inputs[rows[own]].tolist())
            features = self.workers.join(own_features.detach())
        else:
            features = self._fixed_features(rows)
        mask = self._dropout_mask(step, features.shape)
        inputs = with_bias(features * mask, config.head)
        positives = Pairs.of(self._targets[rows], self._device)

        lr = config.lr * schedule(step, config.steps, config.warmup_share)
        metrics = {"train/lr": lr, "train/epoch": step * len(rows) / len(self.data.train)}
        for prefix, tagger in self.taggers.items():
            taken = tagger.head.step(inputs, positives, lr, step, backward=engine is not None)
            metrics[f"{prefix}train/loss"], gradient = taken
            if engine and isinstance(tagger.head, ReneeHead):
                metrics["train/loss_scale"] = tagger.head.loss_scale

        if engine and gradient is not None:
            share = schedule(step - self._frozen_steps, config.steps - self._frozen_steps, config.warmup_share)
            for group in self._optimizer.param_groups:
                group["lr"] = metrics["train/encoder_lr"] = config.encoder.lr * share
            # This sum has the head's loss's gradient. The engine averages over the workers where the loss adds up.
            own_gradient = (gradient[:, : features.shape[1]] * mask)[own.start : own.stop]
            engine.descend((own_features * own_gradient).sum() * self.workers.count)
        return metrics

    def _dropout_mask(self, step: int, shape: torch.Size) -> Tensor | float:
        if not self.config.dropout:
            return 1.0
        generator = torch.Generator().manual_seed(seed_of(_DROPOUT, self.seed, step))
        kept = torch.rand(shape, generator=generator) >= self.config.dropout
        return kept.to(self._device) / (1 - self.config.dropout)

    def _fixed_features(self, rows: np.ndarray) -> Tensor:
        inputs = self.data.train.inputs
        if self.encoder is None:
            return dense_features(inputs[rows], self._device)
        if self._frozen_steps * len(rows) < len(inputs):  # most texts would be embedded for nothing
            return self.encoder.embed(inputs[rows], self.workers).to(self._device)
        return dense_features(self._embed(self.encoder, "train")[rows], self._device)

    def _embed(self, encoder: "Encoder", split: str) -> np.ndarray:
        from heliostat_algorithms.elmo.encoder import embed_once

        if split not in self._embedded:
            self._embedded[split] = embed_once(encoder, getattr(self.data, split).inputs, self.workers, self._cache)
        return self._embedded[split]

    def _score(self, name: str) -> dict[str, Scored]:
        split = getattr(self.data, name)
        embedded = self._embed(self.encoder, name) if self.encoder and self._engine is None else None
        scores = {prefix: evaluate(tagger, split, self.config, embedded) for prefix, tagger in self.taggers.items()}
        return scores | {COMMONEST: evaluate_commonest(self.data.labels, split, self.config)}

    def _new_tagger(self, config: HeadConfig) -> Tagger:
        labels, chunk = self.data.labels, self.plan.chunk_labels
        features = self.encoder.width if self.encoder else self.data.train.inputs.shape[1]
        compensated = None
        if config.kahan_share:
            by_frequency = np.argsort(-labels.label_rows[labels.kept], kind="stable")
            compensated = by_frequency[: math.ceil(config.kahan_share * len(labels.kept))]
        head = head_class(config)(
            config,
            len(labels.kept),
            features + config.bias,
            chunk_labels=chunk,
            seed=self.seed,
            compensated=compensated,
            workers=self.workers,
            device=self._device,
        )
        description = Description(
            head=config.model_copy(update={"chunk_labels": chunk, "start": "zero"}),
            encoder=self.config.encoder if self.encoder else None,
            features=features,
            batch_size=self.config.batch_size,
            train_rows=labels.train_rows,
            labels_are_listed=labels.vocabulary.is_listed,
        )
        return Tagger(description, labels, head, self.encoder)

    def _started_engine(self) -> Engine:
        if self._engine is None:
            assert self.encoder
            settings = self.config.encoder
            weights = [each for each in self.encoder.parameters() if each.requires_grad]
            kind = KahanAdamW if settings.precision == "bf16" else torch.optim.AdamW
            self._optimizer = kind(weights, lr=0.0, betas=(0.9, settings.beta2), weight_decay=settings.weight_decay)
            self._embedded.clear()
            self._engine = self._make_engine(self.encoder, self._optimizer)
        return self._engine

    def _write_state(self, folder: Path) -> None:
        for prefix, tagger in self.taggers.items():
            tagger.head.save(folder / f"{prefix}head")
        if self._engine:
            self._engine.save(folder)

    def _resume(self) -> int:
        saved = self._recorder.resumed
        if saved is None:
            return 0
        for prefix, tagger in self.taggers.items():
            tagger.head.load(saved.path / f"{prefix}head")
        if saved.step > self._frozen_steps:
            self._started_engine().load(saved.path)
        return saved.step

    def _log_scores(self, step: int, scores: dict[str, Scored], split: str) -> None:
        for prefix, scored in scores.items():
            self._recorder.log(step, scored.named(f"{prefix}{split}/"))
