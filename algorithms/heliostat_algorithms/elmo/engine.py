"""Trains the encoder in plain torch, for use as a library. The job uses DeepSpeed's engine."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from heliostat_algorithms.common.training import ALONE, Workers


class TorchEngine:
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
