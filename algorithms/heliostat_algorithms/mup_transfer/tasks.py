"""What is learnt. A step's batch depends on the seed alone, so every width and rate sees the same ones."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor, nn

from heliostat_base.errors import UsageError

Batch = tuple[Tensor, Tensor]

_VALIDATION_SHARE, _MOST_VALIDATION_ROWS, _VALIDATION_WINDOWS = 0.1, 4096, 64
_TASK_SEED = 2**32  # of what no trial's seed may change: the teacher and the validation part


@dataclass(frozen=True)
class Task:
    batches: Callable[[int], Iterator[Batch]]  # from a step on, counted from 0
    validation: list[Batch]
    outputs: int


def loss_of(outputs: Tensor, targets: Tensor) -> Tensor:
    """Squared error for float targets, and otherwise cross-entropy over the last dimension."""
    outputs = getattr(outputs, "logits", outputs)
    if targets.is_floating_point():
        return nn.functional.mse_loss(outputs.reshape(targets.shape), targets)
    return nn.functional.cross_entropy(outputs.flatten(0, -2), targets.flatten())


def _fresh(draw: Callable[[np.random.Generator], Batch], seed: int) -> Callable[[int], Iterator[Batch]]:
    return lambda start: (draw(np.random.default_rng([seed, step])) for step in count(start))


def teacher_task(batch_size: int, seed: int) -> Task:
    """Build the generated task: x ~ N(0, I₃₂), with the label argmax(tanh(2xA)B) among ten."""
    fixed = np.random.default_rng([_TASK_SEED, _TASK_SEED])
    first, second = fixed.normal(0, 32**-0.5, (32, 16)), fixed.normal(0, 1, (16, 10))

    def draw(rng: np.random.Generator, rows: int = batch_size) -> Batch:
        inputs = rng.standard_normal((rows, 32), dtype=np.float32)
        return torch.from_numpy(inputs), torch.from_numpy((np.tanh(2 * inputs @ first) @ second).argmax(1))

    return Task(_fresh(draw, seed), [draw(fixed, 1024)], outputs=10)


def table_task(features: np.ndarray, labels: np.ndarray | None, batch_size: int, seed: int) -> Task:
    """Build a task on standardised rows. Labels with fractions are regressed on; any others are classes."""
    if labels is None:
        raise UsageError("data has no labels. Name their column as `label`.")
    held_out = min(math.floor(_VALIDATION_SHARE * len(labels)), _MOST_VALIDATION_ROWS)
    if not held_out:
        raise UsageError(f"data has {len(labels)} rows, and holding out a tenth needs at least 10.")
    validation, training = np.split(np.random.default_rng(_TASK_SEED).permutation(len(labels)), [held_out])
    inputs = _standardised(features, training)
    if labels.dtype.kind == "f" and (labels % 1).any():
        targets, outputs = _standardised(labels, training), 1
    else:
        classes, indices = np.unique(labels, return_inverse=True)
        targets = torch.from_numpy(indices)
        outputs = len(classes)
    size = min(batch_size, len(training))

    def batches(start: int) -> Iterator[Batch]:
        first_epoch, skipped = divmod(start, len(training) // size)
        orders = (np.random.default_rng([seed, epoch]).permutation(training) for epoch in count(first_epoch))
        rows = (each for order in orders for each in order[: len(order) // size * size].reshape(-1, size))
        return ((inputs[each], targets[each]) for each in islice(rows, skipped, None))

    return Task(batches, [(inputs[rows], targets[rows]) for rows in torch.from_numpy(validation).split(size)], outputs)


def _standardised(values: np.ndarray, rows: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(values.astype(np.float32))
    deviation, mean = torch.std_mean(tensor[rows], dim=0)
    return tensor.sub_(mean).div_(deviation.where(deviation > 0, 1))


def text_task(documents: Iterable[str], window: int, batch_size: int, seed: int) -> Task:
    """Build a next-byte task. Repeated lines are dropped, so that the last tenth is really held out."""
    lines = dict.fromkeys(line for document in documents for line in document.splitlines())
    text = np.frombuffer("\n".join(lines).encode(), np.uint8)
    training, validation = np.split(text, [round(len(text) * (1 - _VALIDATION_SHARE))])
    if len(validation) <= window:
        raise UsageError(f"data has {len(text):,} bytes of text, and window={window} needs over ten times its size.")

    def windows(part: np.ndarray, starts: np.ndarray) -> Batch:
        tokens = torch.from_numpy(part[starts[:, None] + np.arange(window + 1)].astype(np.int64))
        return tokens[:, :-1], tokens[:, 1:]

    def draw(rng: np.random.Generator) -> Batch:
        return windows(training, rng.integers(len(training) - window, size=batch_size))

    spread = np.linspace(0, len(validation) - window - 1, _VALIDATION_WINDOWS, dtype=int)
    return Task(_fresh(draw, seed), [windows(validation, spread)], outputs=256)


def loader_task(
    make_loaders: Callable[..., tuple[Iterable[Batch], Iterable[Batch]]], batch_size: int, seed: int
) -> Task:
    """Build a task on `make_loaders(batch_size=, seed=)`'s training and validation batches. A resume skips ahead."""
    loaders = partial(make_loaders, batch_size=batch_size, seed=seed)

    def epochs() -> Iterator[Batch]:
        training, _ = loaders()
        while True:
            batches = iter(training)
            if (first := next(batches, None)) is None:
                raise UsageError("loaders: the training batches ran out. Give an iterable that can start again.")
            yield first
            yield from batches

    validation = list(loaders()[1])
    if not validation or len(validation[0]) != 2:
        raise UsageError("loaders: the validation part must yield (inputs, targets).")
    labels = torch.cat([targets for _, targets in validation])
    outputs = labels[0].numel() if labels.is_floating_point() else int(labels.max()) + 1
    return Task(lambda start: islice(epochs(), start, None), validation, outputs)
