"""The interface of a training engine, and a plain torch one for use as a library."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from heliostat_algorithms.common import training
from heliostat_base.errors import UsageError


class Engine(training.Engine, Protocol):
    """Runs the passes and the updates. One step is a `descend` for each of `micro_batches`."""

    micro_batches: list[slice]  # this worker's rows of the global batch
    shards_parameters: bool

    def __call__(self, *inputs: Any, **options: Any) -> Any: ...
    def trained_weights(self) -> dict[str, Tensor]: ...


EngineFactory = Callable[..., Engine]  # called with (model, optimizer, batch_size=, clip_norm=)


class TorchEngine:
    """Trains in one process with plain torch, in `accumulation` micro-batches a step."""

    shards_parameters = False

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        *,
        batch_size: int,
        clip_norm: float,
        accumulation: int = 1,
    ) -> None:
        if training.Workers.here().count > 1:
            raise UsageError("TorchEngine trains in one process; several workers need a distributed engine.")
        size, left_over = divmod(batch_size, accumulation)
        if left_over:
            raise UsageError(f"batch_size={batch_size} does not divide into {accumulation} micro-batches.")
        self.micro_batches = [slice(start, start + size) for start in range(0, batch_size, size)]
        self._model, self._optimizer, self._clip_norm, self._passes = model, optimizer, clip_norm, 0
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        for weight in self._weights.values():
            weight.data = weight.data.float()  # bf16 would round small updates away

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self._model(*inputs, **options)

    def descend(self, loss: Tensor) -> None:
        (loss / len(self.micro_batches)).backward()
        self._passes += 1
        if self._passes % len(self.micro_batches) == 0:
            nn.utils.clip_grad_norm_(self._weights.values(), self._clip_norm)
            self._optimizer.step()
            self._optimizer.zero_grad()

    def trained_weights(self) -> dict[str, Tensor]:
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self._weights.items()}

    def save(self, folder: Path) -> None:
        state = {"weights": self.trained_weights(), "optimizer": self._optimizer.state_dict()}
        torch.save(state, folder / "engine.pt")

    def load(self, folder: Path) -> None:
        state = torch.load(folder / "engine.pt", map_location="cpu", weights_only=True)
        self._model.load_state_dict(state["weights"], strict=False)
        self._optimizer.load_state_dict(state["optimizer"])

    def close(self) -> None:
        del self._model, self._optimizer, self._weights
