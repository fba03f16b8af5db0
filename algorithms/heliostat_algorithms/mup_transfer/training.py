"""Train at one width, recording the loss (macro), the weights' drift (micro) and the lag after a change of rate."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from heliostat_algorithms.common.journal import Journal
from heliostat_algorithms.common.training import descend, reseed
from heliostat_algorithms.mup_transfer.config import MupConfig
from heliostat_algorithms.mup_transfer.parameterization import ModelFactory, parameterize
from heliostat_algorithms.mup_transfer.tasks import Batch, Task, loss_of

VALIDATION_LOSS = "validation/loss"


def rate_share(config: MupConfig, step: int) -> float:
    """Return the share of the peak rate. It follows the full schedule, so an early look is a prefix of it."""
    warmup = config.warmup_share * config.steps
    if step < warmup:
        return min((step + 1) / warmup, 1)
    progress = (step - warmup) / (config.steps - warmup)
    return {"constant": 1, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}[config.schedule]


class Trainer:
    def __init__(
        self, make_model: ModelFactory, task: Task, config: MupConfig, width: int, seed: int = 0, device: str = "cpu"
    ) -> None:
        network = parameterize(make_model, config, width, seed)
        self.model, self.scaling = network.model.to(device), network.scaling
        self.optimizer, self.step = network.optimizer(config), 0
        self._task, self._seed, self._device = task, seed, device
        self._rates = [group["lr"] for group in self.optimizer.param_groups]
        self._start = {name: weight.detach().clone() for name, weight in self.model.named_parameters()}
        self._batches: Iterator[Batch] = task.batches(0)

    def descend(self, share: float) -> float:
        """One step at this share of each group's rate. Returns the batch's loss before it."""
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * share
        inputs, targets = next(self._batches)
        reseed(self._seed << 32 | self.step)  # dropout, the same after a resume
        loss = loss_of(self.model.train()(inputs.to(self._device)), targets.to(self._device))
        descend(self.optimizer, loss)
        self.step += 1
        return loss.item()

    @torch.no_grad()
    def validation_loss(self) -> float:
        self.model.eval()
        total = sum(
            len(targets) * loss_of(self.model(inputs.to(self._device)), targets.to(self._device)).item()
            for inputs, targets in self._task.validation
        )
        return total / sum(len(targets) for _, targets in self._task.validation)

    @torch.no_grad()
    def movement(self) -> dict[str, float]:
        """‖θ - θ₀‖², and the RMS movement of a hidden matrix's entry."""
        weights = self.model.named_parameters()
        squares = {name: (each - self._start[name]).square().sum().item() for name, each in weights}
        metrics = {"drift": sum(squares.values())}
        if hidden := [name for name in squares if self.scaling.rules[name].kind == "hidden"]:
            entries = sum(self._start[name].numel() for name in hidden)
            metrics["hidden_movement"] = math.sqrt(sum(squares[name] for name in hidden) / entries)
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.step, self._batches = state["step"], self._task.batches(state["step"])


@dataclass(frozen=True)
class Scales:
    """The share of the whole run's change that the loss, and the weights' squared drift, had made at each step."""

    steps: np.ndarray
    macro: np.ndarray
    micro: np.ndarray

    @classmethod
    def of(cls, steps: np.ndarray, losses: np.ndarray, drifts: np.ndarray) -> "Scales":
        with np.errstate(divide="ignore", invalid="ignore"):
            return cls(steps, (losses[0] - losses) / (losses[0] - losses[-1]), drifts / drifts[-1])


def train(trainer: Trainer, config: MupConfig, journal: Journal) -> Scales | None:
    """Train and log. Returns None if training diverged, in which case the last validation loss is +∞."""
    history: list[tuple[int, float, float]] = []

    def record(metrics: dict[str, float]) -> None:
        metrics = metrics | trainer.movement()
        journal.log(trainer.step, metrics)
        history.append((trainer.step, metrics[VALIDATION_LOSS], metrics["drift"]))

    record({VALIDATION_LOSS: trainer.validation_loss()})
    interval, losses = max(1, config.steps // config.evaluations), list[float]()
    state = {"trainer": trainer, "history": history, "losses": losses}
    steps = range(1, config.last_step + 1)
    for _ in journal.steps(steps, checkpoint_every=interval * config.checkpoint_every, **state):
        losses.append(trainer.descend(rate_share(config, trainer.step)))
        if trainer.step % interval and trainer.step < config.last_step and math.isfinite(losses[-1]):
            continue
        loss = trainer.validation_loss()
        if not math.isfinite(loss) or not math.isfinite(losses[-1]):
            journal.log(trainer.step, {VALIDATION_LOSS: math.inf})
            return None
        record({VALIDATION_LOSS: loss, "train/loss": sum(losses) / len(losses)})
        losses.clear()
    return Scales.of(*np.array(history).T)


def response_to_change(trainer: Trainer, config: MupConfig) -> np.ndarray:
    """After each further step, the validation loss at the changed rate less that at the old one.

    Both branches start from the trainer's state, to which it is returned, and see the same batches.
    """
    state = copy.deepcopy(trainer.state_dict())
    share = rate_share(config, trainer.step - 1)
    branches = np.empty((2, config.lag.steps))
    for losses, factor in zip(branches, (1, config.lag.factor), strict=True):
        for step in range(len(losses)):
            trainer.descend(share * factor)
            losses[step] = trainer.validation_loss()
        trainer.load_state_dict(copy.deepcopy(state))
    return branches[1] - branches[0]


def lag_steps(response: np.ndarray) -> float:
    """The steps until the response first reaches 1 - 1/e of its level over the second half. NaN if it has none."""
    level = response[len(response) // 2 :].mean()
    if not level or not math.isfinite(level):
        return math.nan
    return float(1 + np.argmax(response / level >= 1 - 1 / math.e))
