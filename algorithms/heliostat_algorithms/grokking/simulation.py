"""Train on a sample, and record its exact curves on a geometric grid of times."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from heliostat_algorithms.common.journal import Journal, Recorder
from heliostat_algorithms.grokking.config import GrokkingConfig
from heliostat_algorithms.grokking.delay import Curves
from heliostat_algorithms.grokking.sample import Sample, population_accuracy, population_loss

_RECORD_GROWTH = 1.05
_RECORDS_PER_LOG = 8  # the delay needs a finer grid than a chart does
_RECORDS_PER_CHECKPOINT = 128
_STEPS_PER_CHECKPOINT = 10_000
_ADAM_BETAS, _ADAM_EPSILON = (0.9, 0.999), 1e-8


@dataclass
class State:
    weights: Tensor  # S, then b
    moments: Tensor  # [2, d + 1], Adam's
    step: int = 0
    time: float = 0.0


class Dynamics:
    """Full-batch training of w = (S, b) on mean softplus(S·x + b), in float64."""

    def __init__(self, sample: Sample, config: GrokkingConfig, device: str = "cpu") -> None:
        points = torch.as_tensor(sample.points, dtype=torch.float64, device=device)
        if config.optimizer == "bias_only":
            points = torch.zeros_like(points)
        self._config, self._smallest_step = config, 1e-3 / max(sample.sigma, 1) ** 2
        self._rows = torch.nn.functional.pad(points, (0, 1), value=1.0)
        self._decay = torch.full_like(self._rows[0], config.weight_decay)
        self._decay[-1] = 0

    def start(self) -> State:
        return State(torch.zeros_like(self._rows[0]), self._rows.new_zeros(2, self._rows.shape[1]))

    def loss(self, weights: Tensor) -> float:
        """Return the training loss, without the decay term."""
        scores = self._rows @ weights
        return torch.logaddexp(scores, torch.zeros_like(scores)).mean().item()

    def gradient(self, weights: Tensor) -> Tensor:
        return torch.sigmoid(self._rows @ weights) @ self._rows / len(self._rows) + self._decay * weights

    def advance(self, state: State) -> None:
        config, gradient = self._config, self.gradient(state.weights)
        state.step += 1
        if config.optimizer in ("gd", "adam"):
            state.weights -= config.lr * (gradient if config.optimizer == "gd" else _adam_direction(state, gradient))
            state.time = config.lr * state.step
            return
        end = min(state.time + max(config.growth * state.time, self._smallest_step), config.until)
        state.weights -= self._implicit_step(state.weights, gradient, end - state.time)
        state.time = end

    def _implicit_step(self, weights: Tensor, gradient: Tensor, size: float) -> Tensor:
        """Return h(I + hH)⁻¹∇L. It is stable at any h, so steps can grow with time and reach 10³⁰ in hundreds."""
        scores = self._rows @ weights
        curvature = torch.sigmoid(scores) * torch.sigmoid(-scores) / len(scores)  # 1 - sigmoid would round to 0
        system = size * (self._rows.T * curvature) @ self._rows + torch.diag(1 + size * self._decay)
        return torch.linalg.solve(system, size * gradient)


def _adam_direction(state: State, gradient: Tensor) -> Tensor:
    (mean, square), (first, second) = state.moments, _ADAM_BETAS
    mean.lerp_(gradient, 1 - first)
    square.lerp_(gradient.square(), 1 - second)
    return mean / (1 - first**state.step) / ((square / (1 - second**state.step)).sqrt() + _ADAM_EPSILON)


@dataclass(frozen=True)
class Run:
    curves: Curves
    spread: np.ndarray  # s, at the curves' times
    bias: np.ndarray
    weights: np.ndarray  # the last S
    steps: int


def simulate(sample: Sample, config: GrokkingConfig, journal: Journal | None = None, device: str = "cpu") -> Run:
    dynamics = Dynamics(sample, config, device)
    recorder = Recorder(journal)
    state, records = dynamics.start(), list[dict[str, float]]()
    if recorder.resumed:
        stored = recorder.load("state.pt", device=device)
        state, records = State(**stored["state"]), stored["records"]

    def has_ended() -> bool:
        return state.step >= config.steps or state.time >= config.until

    while not has_ended():
        dynamics.advance(state)
        is_recorded = not records or state.time >= _RECORD_GROWTH * records[-1]["time"] or has_ended()
        if is_recorded:
            records.append(_record(sample, dynamics, state))
        if is_recorded and (len(records) % _RECORDS_PER_LOG == 1 or has_ended()):
            metrics = records[-1].copy()
            recorder.log(state.step, {"log10_time": math.log10(metrics.pop("time")), **metrics})
        if (is_recorded and len(records) % _RECORDS_PER_CHECKPOINT == 0) or state.step % _STEPS_PER_CHECKPOINT == 0:
            recorder.save(state.step, {"state.pt": {"state": vars(state), "records": records}})

    column = {name: np.array([record[name] for record in records]) for name in records[0]}
    curves = Curves(column["time"], column["train/loss"], column["test/loss"], column["test/accuracy"])
    return Run(curves, column["spread"], column["bias"], state.weights[:-1].cpu().numpy(), state.step)


def _record(sample: Sample, dynamics: Dynamics, state: State) -> dict[str, float]:
    weights = state.weights.cpu().numpy()
    spread = sample.spread(weights[:-1])
    bias = float(weights[-1])
    return {
        "time": state.time,
        "train/loss": dynamics.loss(state.weights),
        "test/loss": population_loss(bias, spread),
        "test/accuracy": population_accuracy(bias, spread),
        "spread": spread,
        "bias": bias,
    }
