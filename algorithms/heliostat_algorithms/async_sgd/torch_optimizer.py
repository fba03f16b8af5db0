"""Any torch optimiser as the inner one."""

import inspect
import io
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from heliostat_algorithms.async_sgd.optimizers import Descent, Step
from heliostat_algorithms.async_sgd.state import State
from heliostat_algorithms.common.errors import refusing
from heliostat_base.errors import UsageError


class TorchOptimizer(Descent):
    """Wraps a torch optimiser, which sees tensors of the model's `shapes` and a group for each step in `lr`."""

    def __init__(
        self,
        start: np.ndarray,
        lr: Step | None,
        output: str,
        seed: int,
        *,
        factory: Callable[..., torch.optim.Optimizer],
        shapes: Sequence[tuple[int, ...]],
    ) -> None:
        super().__init__(start, output, seed)
        self._shapes = shapes
        self._weights = torch.tensor(start)
        self._gradient = torch.zeros_like(self._weights)
        self._gradients = self._views(self._gradient)
        steps = [{}] if lr is None else [{"lr": float(step)} for step in np.ravel(lr)]
        with refusing("The optimizer cannot be built with these optimizer_args", TypeError, ValueError):
            groups = [{"params": group, **step} for group, step in zip(self._views(self._weights), steps, strict=True)]
            self._optimizer = factory(groups)
        closure = inspect.signature(self._optimizer.step).parameters.get("closure")
        if closure and closure.default is closure.empty:
            name = type(self._optimizer).__name__
            raise UsageError(f"{name} evaluates the loss itself, so it cannot be the optimizer.")
        self._lrs = [group["lr"] for group in self._optimizer.param_groups]

    def _views(self, flat: torch.Tensor) -> list[list[torch.Tensor]]:
        sizes = [math.prod(shape) for shape in self._shapes]
        return [
            [piece.view(shape) for piece, shape in zip(row.split(sizes), self._shapes, strict=True)]
            for row in torch.atleast_2d(flat)
        ]

    def _moved(self, gradient: np.ndarray, scale: float) -> np.ndarray:
        self._gradient.numpy()[...] = gradient
        for group, lr, gradients in zip(self._optimizer.param_groups, self._lrs, self._gradients, strict=True):
            group["lr"] = lr * scale
            for parameter, piece in zip(group["params"], gradients, strict=True):
                parameter.grad = piece
        self._optimizer.step()
        return self._weights.numpy().copy()

    def state(self) -> State:
        buffer = io.BytesIO()
        torch.save(self._optimizer.state_dict(), buffer)
        return super().state() | {"torch": np.frombuffer(buffer.getvalue(), np.uint8)}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._weights.numpy()[...] = self.point
        self._optimizer.load_state_dict(torch.load(io.BytesIO(state["torch"].tobytes()), weights_only=True))
