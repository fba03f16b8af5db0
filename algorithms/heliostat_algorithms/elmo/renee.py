"""The mixed-precision baseline, after Renee (Jain et al., 2023), at 16 bytes a weight."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from heliostat_algorithms.elmo.config import HeadConfig
from heliostat_algorithms.elmo.head import Head, Pairs, Step, logit_gradient

MOMENTUM = 0.9
FIRST_LOSS_SCALE, GROWTH_INTERVAL = 2.0**16, 2000  # as in torch.amp.GradScaler
_SCALER = "scaler.json"


class ReneeHead(Head):
    """fp32 weights and momentum, an fp16 copy, an fp16 gradient with its fp32 cast, and all the logits at once.

    The features' gradient passes through fp16 under a loss scale. When that overflows, the scale is halved and
    the encoder misses the step. Products are taken a chunk at a time in fp32 and stored in fp16, because fp16
    products are many times slower on a CPU: this head shows Renee's memory and overflow, and not its speed.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.momentum = torch.zeros_like(self.weights)
        self.loss_scale, self.steps_since_overflow = FIRST_LOSS_SCALE, 0
        self.largest_gradient = 0.0  # of the features in the last step, before scaling

    @torch.no_grad()
    def step(self, features: Tensor, positives: Pairs, lr: float, step: int, *, backward: bool = True) -> Step:
        inputs = features.half().float()
        half_weights = self.weights.half()
        logits = half_weights.new_empty(len(features), len(self.labels))
        half_gradient = torch.empty_like(half_weights)
        feature_gradient = torch.zeros_like(features)
        loss = features.new_zeros(())
        for chunk in self.chunks():
            own = slice(chunk.labels.start - self.labels.start, chunk.labels.stop - self.labels.start)
            weights = half_weights[own].float()
            logits[:, own] = inputs @ weights.T
            logits[:, own], chunk_loss = logit_gradient(logits[:, own].float(), positives.within(chunk.labels))
            gradient = logits[:, own].float()
            loss += chunk_loss
            feature_gradient += gradient @ weights
            half_gradient[own] = gradient.T @ inputs
        weight_gradient = half_gradient.float().add_(self.weights, alpha=self.config.weight_decay)
        # A running mean, so that one `lr` gives every head the same step under a steady gradient.
        self.weights.sub_(self.momentum.lerp_(weight_gradient, 1 - MOMENTUM), alpha=lr)
        mean_loss, _ = self._finish(features, loss, feature_gradient)
        return Step(mean_loss, self._through_fp16(feature_gradient) if backward else None)

    def save(self, folder: Path, *, weights_only: bool = False) -> None:
        super().save(folder, weights_only=weights_only)
        if self.workers.rank == 0 and not weights_only:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _SCALER).write_text(json.dumps([self.loss_scale, self.steps_since_overflow]))

    def load(self, folder: Path) -> None:
        super().load(folder)
        self.loss_scale, self.steps_since_overflow = json.loads((folder / _SCALER).read_text())

    def _state(self) -> dict[str, tuple[Tensor, int]]:
        return super()._state() | {"momentum": (self.momentum, self.labels.start)}

    def _through_fp16(self, gradient: Tensor) -> Tensor | None:
        self.largest_gradient = gradient.abs().max().item()
        restored = (gradient * self.loss_scale).half().float() / self.loss_scale
        if not restored.isfinite().all():
            self.loss_scale, self.steps_since_overflow = self.loss_scale / 2, 0
            return None
        self.steps_since_overflow += 1
        if self.steps_since_overflow % GROWTH_INTERVAL == 0:
            self.loss_scale *= 2
        return restored


def head_class(config: HeadConfig) -> type[Head]:
    return ReneeHead if config.format == "renee" else Head
