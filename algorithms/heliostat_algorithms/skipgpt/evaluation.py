"""Perplexity on windows of text, with what was skipped to get it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from heliostat_algorithms.common.training import Workers
from heliostat_algorithms.skipgpt.block import Routing
from heliostat_algorithms.skipgpt.gates import Policy
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_base.statistics import mean_interval


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class TextScore:
    losses: NDArray[np.float64]  # mean cross-entropy of each window
    gates: NDArray[np.bool_]  # [modules, windows, tokens]

    @property
    def perplexity(self) -> Estimate:
        return exp_of_mean(self.losses)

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


def exp_of_mean(losses: NDArray[np.float64]) -> Estimate:
    """Student's t over windows, since the tokens within a window are not independent."""
    interval = mean_interval(losses)
    low = -math.inf if interval.low is None else interval.low
    high = math.inf if interval.high is None else interval.high
    with np.errstate(over="ignore"):
        return Estimate(*np.exp([interval.mean, low, high]).tolist())
