"""Least-squares fits that walk through the model one module at a time, with no gradient steps.

Each fit reads the states that the fits before it left.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from heliostat_algorithms.common.training import Workers
from heliostat_algorithms.skipgpt.block import Context, Routing
from heliostat_algorithms.skipgpt.bypass import Bypass
from heliostat_algorithms.skipgpt.gates import Static
from heliostat_algorithms.skipgpt.model import SkipModel

_BYPASS_RIDGE = 0.2  # on inputs of unit variance


@dataclass
class Stream:
    """A batch on its way through the model."""

    contexts: list[Context]  # one a block
    hidden: Tensor  # [windows, tokens, width]

    def update(self, model: SkipModel, module: int) -> Tensor:
        block, part = divmod(module, 2)
        return model.blocks[block].update(part, self.hidden, self.contexts[block])


def start_streams(model: SkipModel, windows: Tensor, batch_size: int) -> list[Stream]:
    """Embed this worker's share of the batches."""

    def start(batch: Tensor) -> Stream:
        embedded: dict[int, Tensor] = {}

        def observe(module: int, before: Tensor, _: Tensor) -> None:
            embedded.setdefault(0, before)

        routing = Routing(Static(frozenset(range(model.module_count))), observe=observe)
        model(batch.to(model.device), routing=routing, logits_to_keep=1)
        return Stream(routing.contexts, embedded[0])

    workers = Workers.here()
    return [start(batch) for batch in windows.split(batch_size)[workers.rank :: workers.count]]


def gram_matrix(batches: Iterable[Tensor], columns: int, device: torch.device) -> Tensor:
    """Return X'X over all workers' batches of X [rows, columns]."""
    # Summing the batches in fp64 makes the result all but independent of how workers share them.
    gram = torch.zeros(columns, columns, dtype=torch.float64, device=device)
    half = columns // 2
    for batch in batches:
        # X'X is symmetric, so its lower left quarter is copied.
        gram[:half] += batch[:, :half].T @ batch
        gram[half:, half:] += batch[:, half:].T @ batch[:, half:]
    gram[half:, :half] = gram[:half, half:].T
    return Workers.here().add_up(gram)


@torch.no_grad()
def fit_bypasses(
    model: SkipModel, shut: Collection[int], windows: Tensor, batch_size: int, ridge: float = _BYPASS_RIDGE
) -> None:
    """Fit the bypasses of a model that leaves out the modules in `shut`.

    Each aims at what its module does. That of a shut module also makes up for the drift from the dense model so far.
    """
    streams, bypasses = start_streams(model, windows, batch_size), model.bypasses
    dense: list[Stream] = []
    for module in range(max(bypasses, default=-1) + 1):
        states = [stream.hidden for stream in streams]
        if module == min(shut, default=-1):  # up to here the two models are the same
            dense = [replace(stream) for stream in streams]
        if module <= max(shut, default=-1):
            for stream in dense:
                stream.hidden = stream.hidden + stream.update(model, module)
        if module not in shut:
            updates = [stream.update(model, module) for stream in streams]
        elif module in bypasses:
            updates = [stream.hidden - hidden for stream, hidden in zip(dense, states, strict=True)]
        else:
            continue
        if module in bypasses:
            _fit_bypass(bypasses[module], states, updates, ridge)
        for stream, update in zip(streams, updates, strict=True):
            stream.hidden = stream.hidden + (bypasses[module](stream.hidden) if module in shut else update)


def _fit_bypass(bypass: Bypass, states: list[Tensor], updates: list[Tensor], ridge: float) -> None:
    """Set the map of the bypass's rank that best predicts the updates from the states."""
    width = len(bypass.mean)

    def rows(hidden: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
        # The first token's state is an outlier, and routers do not skip it.
        inputs = bypass.standardise(hidden[:, 1:].flatten(0, 1))
        return F.pad(inputs, (0, 1), value=1.0), update[:, 1:].flatten(0, 1).float() / bypass.scale

    # Reduced-rank regression: the ridge solution, projected on the main directions of its own predictions.
    pairs = list(map(rows, states, updates))
    gram = gram_matrix((inputs for inputs, _ in pairs), width + 1, bypass.mean.device)
    cross = Workers.here().add_up(sum((inputs.T @ outputs for inputs, outputs in pairs), torch.zeros_like(gram[:, 1:])))
    count = gram[-1, -1]
    input_mean, output_mean = gram[-1, :-1] / count, cross[-1] / count
    covariance = gram[:-1, :-1] / count - input_mean.outer(input_mean)
    covariance.diagonal().add_(ridge)
    cross = cross[:-1] / count - input_mean.outer(output_mean)
    full = torch.cholesky_solve(cross, torch.linalg.cholesky(covariance))
    variances, directions = torch.linalg.eigh(cross.T @ full)  # of the predictions, rising
    sizes = variances[-bypass.rank :].clamp_min(1e-12).sqrt()
    directions = directions[:, -bypass.rank :]
    # An eigenvector's sign is arbitrary, and would differ between machines.
    directions = directions * directions.gather(0, directions.abs().argmax(0, keepdim=True)).sign()
    down = (full @ directions / sizes).T
    up = directions * sizes
    bypass.down.copy_(down)
    bypass.up.copy_(up)
    bypass.bias.copy_(output_mean - up @ (down @ input_mean))
