"""Train on a sample, and record its exact curves on a geometric grid of times."""

import math
from dataclasses import dataclass

import numpy as np

from heliostat_algorithms.common.journal import Journal, Recorder
from heliostat_algorithms.grokking.config import GrokkingConfig
from heliostat_algorithms.grokking.delay import Curves
from heliostat_algorithms.grokking.dynamics import Dynamics, State
from heliostat_algorithms.grokking.exact import population_accuracy, population_loss
from heliostat_algorithms.grokking.sample import Sample

_RECORD_GROWTH = 1.05
_RECORDS_PER_LOG = 8  # the delay needs a finer grid than a chart does
_RECORDS_PER_CHECKPOINT = 128
_STEPS_PER_CHECKPOINT = 10_000


@dataclass(frozen=True)
class Run:
    curves: Curves
    spread: np.ndarray  # s, at the curves' times
    bias: np.ndarray
    weights: np.ndarray  # the last S
    steps: int


def simulate(sample: Sample, config: GrokkingConfig, journal: Journal | None = None, device: str = "cpu") -> Run:
    dynamics, recorder = Dynamics(sample, config, device), Recorder(journal)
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
    spread, bias = sample.spread(weights[:-1]), float(weights[-1])
    return {
        "time": state.time,
        "train/loss": dynamics.loss(state.weights),
        "test/loss": population_loss(bias, spread),
        "test/accuracy": population_accuracy(bias, spread),
        "spread": spread,
        "bias": bias,
    }
