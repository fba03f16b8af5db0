"""A torch model as a problem. The server's point is float64; the model computes in its own precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from heliostat_algorithms.async_sgd.config import AsyncSGDConfig
from heliostat_algorithms.async_sgd.problems import Dataset, Problem
from heliostat_algorithms.async_sgd.theory import Constant
from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.settings import resolve
from heliostat_base.errors import UsageError

SCORED_ROWS = 8192
_ROWS_AT_ONCE = 1024
_POWER_ITERATIONS = 30
_PROBE_LENGTH = 1e-2


def mlp(inputs: int, outputs: int, hidden: int = 32) -> nn.Module:
    """Build a network with one hidden layer. It uses tanh, since the guarantees are for smooth functions."""
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, outputs))


def build_module(config: AsyncSGDConfig, **sizes: int) -> nn.Module:
    """Build the config's model. `sizes` are the inputs and outputs of `mlp`; a user's gets `model_args` alone."""
    model, arguments = str(config.model), config.model_args
    with refusing(f"model={model} cannot be built with these model_args", TypeError, RuntimeError):
        module = mlp(**sizes, **arguments) if model == "mlp" else resolve("model", model)(**arguments)
    if not isinstance(module, nn.Module) or not any(each.requires_grad for each in module.parameters()):
        raise UsageError(f"model={model} must return a torch.nn.Module with parameters to train.")
    return module


def apply(module: nn.Module, weights: dict[str, np.ndarray], inputs: np.ndarray) -> np.ndarray:
    """The module's outputs, with saved weights."""
    with refusing("The saved weights do not fit this model", RuntimeError):
        module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    module.eval()
    rows = torch.tensor(inputs).to(next(module.parameters()))
    with torch.no_grad():
        return np.concatenate([_as_array(module(batch)) for batch in rows.split(_ROWS_AT_ONCE)])


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return functional.mse_loss(outputs.reshape(targets.shape), targets)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Keep torch to one thread, so that sums keep their order and an actor and a replay agree in every bit."""
    threads = torch.get_num_threads()
    if threads > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if threads > 1:
            torch.set_num_threads(threads)


class Network(Problem):
    """A torch model's loss on the data. The error is that loss on at most `SCORED_ROWS` fixed rows."""

    convex = False

    def __init__(self, data: Dataset, config: AsyncSGDConfig, seed: int, device: str = "cpu") -> None:
        torch.manual_seed(seed)
        outputs = len(data.classes) if data.classes else 1
        self._module = build_module(config, inputs=data.mean.size, outputs=outputs).to(device)
        self._parameters = [each for each in self._module.parameters() if each.requires_grad]
        self._sizes = [each.numel() for each in self._parameters]
        self.start = _flat(self._parameters)

        dtype = self._parameters[0].dtype
        self._inputs = torch.tensor(data.inputs, dtype=dtype, device=device)
        self._targets = torch.tensor(data.targets, dtype=torch.long if data.classes else dtype, device=device)
        default_loss = functional.cross_entropy if data.classes else _squared_error
        self._loss = resolve("loss", config.loss) if config.loss else default_loss
        self._batch_size = config.batch_size
        scored = np.random.default_rng(0).permutation(len(self._inputs))[:SCORED_ROWS]
        self._scored = np.array_split(scored, -(-len(scored) // _ROWS_AT_ONCE))
        failure = (
            f"The model and loss fail on inputs of shape {(config.batch_size, *data.mean.shape)} with these labels"
        )
        with refusing(failure, RuntimeError, ValueError, IndexError, TypeError):
            self.gradient(self.start, np.random.default_rng(0))
            self.error(self.start)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(each.shape) for each in self._parameters]

    def _load(self, point: np.ndarray) -> None:
        with torch.no_grad():
            for parameter, piece in zip(self._parameters, torch.tensor(point).split(self._sizes), strict=True):
                parameter.copy_(piece.view_as(parameter))

    def _loss_on(self, rows: np.ndarray) -> Tensor:
        return self._loss(self._module(self._inputs[rows]), self._targets[rows])

    def _gradient_on(self, rows: np.ndarray) -> np.ndarray:
        return _flat(torch.autograd.grad(self._loss_on(rows), self._parameters, materialize_grads=True))

    def _seed_dropout(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self._inputs.is_cuda:
            torch.cuda.manual_seed(seed)

    def gradient(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rows = rng.integers(len(self._inputs), size=self._batch_size)
        dropout_seed = int(rng.integers(2**63))
        gradients = []
        with _one_thread():
            for each in np.atleast_2d(point):
                self._load(each)
                self._seed_dropout(dropout_seed)
                gradients.append(self._gradient_on(rows))
        return np.reshape(gradients, point.shape)

    @contextmanager
    def _scoring(self, point: np.ndarray) -> Iterator[None]:
        """Load the point in eval mode. Workers share no batch-norm statistics, so those are measured afresh."""
        self._load(point)
        self._seed_dropout(0)
        torch.optim.swa_utils.update_bn((self._inputs[rows] for rows in self._scored), self._module)
        self._module.eval()
        try:
            yield
        finally:
            self._module.train()

    def _mean(self, parts: list[Any]) -> Any:
        return np.average(parts, axis=0, weights=[len(rows) for rows in self._scored])

    def full_gradient(self, point: np.ndarray) -> np.ndarray:
        with self._scoring(point):
            return self._mean([self._gradient_on(rows) for rows in self._scored])

    def error(self, point: np.ndarray) -> float:
        with self._scoring(point), torch.no_grad():
            return float(self._mean([self._loss_on(rows).item() for rows in self._scored]))

    def tensors(self, point: np.ndarray) -> dict[str, np.ndarray]:
        with self._scoring(point):
            return {name: _as_array(value) for name, value in self._module.state_dict().items()}

    def smoothness(self) -> Constant:
        """The largest curvature at the start, by power iteration on differences of gradients. It may grow later."""
        base = self.full_gradient(self.start)
        direction = np.random.default_rng(0).normal(size=len(self.start))
        for _ in range(_POWER_ITERATIONS):
            probe = _PROBE_LENGTH * direction / np.linalg.norm(direction)
            direction = (self.full_gradient(self.start + probe) - base) / _PROBE_LENGTH
        return Constant(float(np.linalg.norm(direction)), "estimated")

    def gap(self) -> Constant:
        """Estimate F as the starting loss, taking the loss to be at least 0."""
        return Constant(self.error(self.start), "estimated")

    def distance(self) -> Constant:
        """Estimate D, taking a minimum to lie as far from the start as the origin does."""
        return Constant(float(np.linalg.norm(self.start)) or 1.0, "estimated")


def _flat(tensors: Any) -> np.ndarray:
    return torch.cat([each.detach().reshape(-1) for each in tensors]).to("cpu", torch.float64).numpy()


def _as_array(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy().copy()
