"""A torch run in stages, each of which trains some modules or computes some figures, and all of which resume."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import nn

from heliostat_algorithms.common.journal import Journal, Recorder
from heliostat_algorithms.common.training import reseed, seed_from

_LOGS, _CHECKPOINTS = 50, 4  # in each stage that trains


class Stateful(Protocol):
    """An optimizer, or anything else whose state is needed only while a stage trains."""

    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


class Stages:
    """Runs resumable stages. Call them in the same order at each start; finished ones are restored.

    torch's generator is seeded from the stage's name and step, so it needs no saving, and a stage's result does not
    depend on which others ran.
    """

    def __init__(self, journal: Journal | None, seed: int) -> None:
        self._recorder, self._seed = Recorder(journal), seed
        self.step = self._recorder.resumed.step if self._recorder.resumed else 0  # over all stages
        self._state: dict[str, Any] = self._recorder.load("stages.pt", {})

    def seed(self, name: str, step: int = 0) -> None:
        reseed(seed_from(self._seed, zlib.crc32(name.encode()), step))

    def train(
        self,
        name: str,
        module: nn.Module,
        optimizers: Sequence[Stateful],
        steps: int,
        take_step: Callable[[int], Mapping[str, torch.Tensor]],
    ) -> None:
        """Run a training stage. `take_step` makes one update, and returns what to log as `name/…`."""
        saved = self._state.get(name, {"steps": 0, "optimizers": []})
        if saved["steps"]:
            module.load_state_dict(saved["module"])
        for optimizer, state in zip(optimizers, saved["optimizers"], strict=False):  # a finished stage keeps none
            optimizer.load_state_dict(state)
        for done in range(saved["steps"] + 1, steps + 1):
            self.seed(name, done)
            metrics = take_step(done - 1)
            self.step += 1
            if done % math.ceil(steps / _LOGS) == 0 or done == steps:
                self._recorder.log(done, {f"{name}/{key}": value.item() for key, value in metrics.items()})
            if done % math.ceil(steps / _CHECKPOINTS) == 0 or done == steps:
                weights = {key: value.to("cpu", copy=True) for key, value in module.state_dict().items()}
                states = [optimizer.state_dict() for optimizer in optimizers if done < steps]
                self._save(name, {"steps": done, "module": weights, "optimizers": states})

    def measure(self, name: str, compute: Callable[[], Mapping[str, float]]) -> dict[str, float]:
        """Run a stage that computes figures, and log them as `name/…`."""
        if name not in self._state:
            self.seed(name)
            figures = {key: float(value) for key, value in compute().items()}
            self.step += 1
            self._recorder.log(self.step, {f"{name}/{key}": value for key, value in figures.items()})
            self._save(name, figures)
        return self._state[name]

    def _save(self, name: str, state: dict[str, Any]) -> None:
        self._state[name] = state
        self._recorder.save(self.step, {"stages.pt": self._state})
