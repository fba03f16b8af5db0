"""The output matrix W, kept once in its storage format and trained a chunk of labels at a time."""

import importlib.util
import math
import os
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import softplus

from heliostat_algorithms.common.training import ALONE, Workers
from heliostat_algorithms.elmo.blocks import read_rows, write_rows
from heliostat_algorithms.elmo.chunks import Chunk, Update
from heliostat_algorithms.elmo.config import HeadConfig
from heliostat_algorithms.elmo.rounding import DTYPES, FP8, Noise, nearest_fp8, round_into, unit_interval, widen

LOSS_ROWS = 8  # the update never needs the loss, so it is taken from this many rows of a batch
FEWEST_COMPILED_WEIGHTS = 2**25
NO_KEY = torch.iinfo(torch.int64).min
_LOW_32 = 0xFFFFFFFF


class Ranking(NamedTuple):
    labels: Tensor  # [rows, k], best first; -1 where fewer than k labels were left
    scores: Tensor  # their probabilities


def to_keys(logits: Tensor, labels: range) -> Tensor:
    """Pack logits into int64 keys, whose top-k lists merge exactly over chunks and over workers.

    The logit is the high half and the label's complement the low half, so a tie goes to the smaller label.
    """
    ordered = _flip_negatives((logits + 0.0).view(torch.int32))  # the sum turns -0.0 into 0.0
    complements = _LOW_32 - torch.arange(labels.start, labels.stop, device=logits.device)
    return ordered.long().bitwise_left_shift_(32).bitwise_or_(complements)


def from_keys(keys: Tensor) -> Ranking:
    logits = _flip_negatives((keys >> 32).int()).view(torch.float32)
    absent = keys == NO_KEY
    return Ranking((_LOW_32 - (keys & _LOW_32)).masked_fill(absent, -1), logits.sigmoid().masked_fill(absent, 0))


def _flip_negatives(bits: Tensor) -> Tensor:
    """Makes the bits of floats sort as integers, and is its own inverse."""
    return (bits >> 31).bitwise_and_(0x7FFFFFFF).bitwise_xor_(bits)


class Diverged(FloatingPointError):
    """A feature, a logit or a gradient is not finite."""


class Step(NamedTuple):
    loss: float  # of one row, summed over all labels
    feature_gradient: Tensor | None  # [batch, width]; None if it was not asked for or could not be had


class Pairs:
    """Different (row, label) pairs: all that is ever held of a batch x labels matrix of zeros and ones."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray, device: torch.device | str = "cpu") -> None:
        order = np.argsort(labels, kind="stable")
        self._labels = labels[order].astype(np.int64)
        self._pairs = torch.tensor(np.stack([rows[order], self._labels]), dtype=torch.int64, device=device)

    @classmethod
    def of(cls, matrix: csr_array, device: torch.device | str = "cpu") -> "Pairs":
        return cls(np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)), matrix.indices, device)

    def within(self, labels: range) -> tuple[Tensor, Tensor]:
        """Return the pairs among these labels, as an index into a chunk's [batch, labels]."""
        start, stop = np.searchsorted(self._labels, [labels.start, labels.stop])
        rows, numbers = self._pairs[:, start:stop]
        return rows, numbers - labels.start


def fastest_chunk(width: int, batch_size: int, device_type: str) -> int:
    """The most labels worth taking at once: on a CPU, what stays in the cache; on a GPU, what fills it with work."""
    values = 2**26 if device_type == "cuda" else 2**19
    return aligned(max(64, values // (width + batch_size)), device_type)


def aligned(chunk_labels: int, device_type: str) -> int:
    """Round a GPU's chunk down to a multiple of 8, which its fastest bf16 products need."""
    return chunk_labels // 8 * 8 if device_type == "cuda" else chunk_labels


def triton_can_build() -> bool:
    """Whether Triton is installed, with the C compiler and Python's headers that it builds its launcher from."""
    has_compiler = any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]))
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return has_compiler and has_headers and bool(importlib.util.find_spec("triton"))


def is_worth_compiling(config: HeadConfig, weights: int, device_type: str) -> bool:
    """Whether a head of this many weights takes Numba's kernels. On a small one, loading Numba costs too much."""
    has_kernels = device_type == "cpu" and config.format in ("bf16", "fp8") and config.rounding == "stochastic"
    return has_kernels and weights >= FEWEST_COMPILED_WEIGHTS and bool(importlib.util.find_spec("numba"))


def product(left: Tensor, right: Tensor) -> Tensor:
    """Multiply two matrices, accumulating and returning in fp32."""
    return torch.mm(left, right, out_dtype=torch.float32) if left.dtype == torch.bfloat16 else left @ right


class Head:
    """This worker's share of W. `step` and `rank` are collective, and take the whole batch on every worker.

    `width` counts the bias. `compensated` lists the labels, of all workers, that get Kahan summation.
    """

    def __init__(
        self,
        config: HeadConfig,
        label_count: int,
        width: int,
        *,
        chunk_labels: int,
        seed: int = 0,
        compensated: np.ndarray | None = None,
        workers: Workers = ALONE,
        device: torch.device | str = "cpu",
    ) -> None:
        self.config, self.width, self.chunk_labels = config, width, chunk_labels
        self.seed, self.workers, self.device = seed, workers, torch.device(device)
        self.labels = workers.share_of(label_count)
        self.weights = torch.zeros(len(self.labels), width, dtype=DTYPES[config.format], device=device)

        everyones = np.sort(compensated) if compensated is not None else np.empty(0, np.int64)
        self._first_error, end = np.searchsorted(everyones, [self.labels.start, self.labels.stop]).tolist()
        self._compensated = everyones[self._first_error : end]
        self.errors = torch.zeros(len(self._compensated), width, dtype=torch.bfloat16, device=device)

        self._is_rounded = self.weights.dtype != torch.float32
        # Every operand is a bf16 value. A GPU multiplies those directly; most CPUs are far quicker in fp32.
        self._operands = torch.bfloat16 if self._is_rounded and self.device.type == "cuda" else torch.float32
        self.fused = self._can_fuse()
        self.compiled = is_worth_compiling(config, self.weights.numel(), self.device.type)
        if config.start == "xavier":
            self._start_uniform(math.sqrt(6 / (label_count + width)))

    def chunks(self) -> Iterator[Chunk]:
        for start in range(0, len(self.labels), self.chunk_labels):
            labels = self.labels[start : start + self.chunk_labels]
            first, end = np.searchsorted(self._compensated, [labels.start, labels.stop])
            compensated = torch.as_tensor(self._compensated[first:end] - labels.start, device=self.device)
            yield Chunk(labels, self.weights[start : start + len(labels)], self.errors[first:end], compensated)

    @torch.no_grad()
    def step(self, features: Tensor, positives: Pairs, lr: float, step: int, *, backward: bool = True) -> Step:
        """One SGD step on the binary cross-entropy, summed over rows and labels. `step` counts from 1."""
        inputs = self._as_operand(features)
        logit_inputs = self._as_operand(widen(nearest_fp8(features))) if self.weights.dtype == FP8 else inputs
        update = Update(inputs, lr, 1 - lr * self.config.weight_decay, Noise(self.seed, step, self.width, self.device))
        feature_gradient = torch.zeros_like(features)
        loss = features.new_zeros(())
        for chunk, weights in self._widened_chunks():
            gradient, chunk_loss = logit_gradient(product(logit_inputs, weights.T), positives.within(chunk.labels))
            gradient = self._as_operand(gradient)
            loss += chunk_loss
            if backward:
                feature_gradient += product(gradient, weights)
            self._descend(chunk, weights, gradient, update)
        return self._finish(features, loss, feature_gradient if backward else None)

    @torch.no_grad()
    def rank(self, features: Tensor, k: int, blocked: Pairs | None = None) -> Ranking:
        """Each row's best `k` labels, less the `blocked` ones. Ties go to the smaller label."""
        inputs = self._as_operand(features)
        best = torch.full((len(features), k), NO_KEY, device=self.device)
        for chunk in self.chunks():
            keys = to_keys(product(inputs, self._widened(chunk).T), chunk.labels)
            if blocked:
                keys[blocked.within(chunk.labels)] = NO_KEY
            leaders = keys.topk(min(k, len(chunk.labels)), sorted=False).values
            best = torch.cat([best, leaders], dim=1).topk(k).values
        return from_keys(self.workers.join(best, dim=1).topk(k).values)

    def save(self, folder: Path, *, weights_only: bool = False) -> None:
        for name, (rows, first) in self._state().items():
            if name == "weights" or not weights_only:
                write_rows(folder / name, rows, first)

    def load(self, folder: Path) -> None:
        """Read what any number of workers saved."""
        for name, (rows, first) in self._state().items():
            read_rows(folder / name, rows, first)

    def _state(self) -> dict[str, tuple[Tensor, int]]:
        """Each matrix's share on this worker, with the number of its first row."""
        return {"weights": (self.weights, self.labels.start), "errors": (self.errors, self._first_error)}

    def _as_operand(self, values: Tensor) -> Tensor:
        return values.bfloat16().to(self._operands) if self._is_rounded else values

    def _widened(self, chunk: Chunk) -> Tensor:
        return widen(chunk.weights) if self._operands == torch.float32 else chunk.weights.to(self._operands)

    def _widened_chunks(self) -> Iterator[tuple[Chunk, Tensor]]:
        """Widen as `_widened` does. Prediction does without the kernel, so that a served tagger never loads Numba."""
        if not self.compiled:
            yield from ((chunk, self._widened(chunk)) for chunk in self.chunks())
            return
        from heliostat_algorithms.elmo.cpu_kernels import widen_fp8

        # All chunks share one buffer, as the page faults of a new one cost several times the conversion.
        buffer = torch.empty(min(self.chunk_labels, len(self.labels)), self.width)
        for chunk in self.chunks():
            values = buffer[: len(chunk.labels)]
            yield chunk, widen_fp8(chunk.weights, values) if self.weights.dtype == FP8 else values.copy_(chunk.weights)

    def _descend(self, chunk: Chunk, weights: Tensor, gradient: Tensor, update: Update) -> None:
        if self.fused:
            from heliostat_algorithms.elmo.kernel import fused_descend

            fused_descend(chunk, gradient, update)
            return
        # The product adds straight into the widened chunk, so not even a chunk's gradient exists by itself.
        values = weights.float().addmm_(
            gradient.T.float(), update.features.float(), beta=update.decay, alpha=-update.lr
        )
        if not self._is_rounded:
            return  # `values` is the chunk itself
        has_errors = len(chunk.errors) > 0
        if has_errors:
            exact = values[chunk.compensated] + chunk.errors
            values[chunk.compensated] = exact
        if self.compiled:
            from heliostat_algorithms.elmo.cpu_kernels import round_stochastically

            round_stochastically(chunk.weights, values, update.noise, chunk.labels)
        else:
            round_into(chunk.weights, values, self.config.rounding, update.noise.draw(chunk.labels))
        if has_errors:
            chunk.errors.copy_(exact - widen(chunk.weights[chunk.compensated]))

    def _finish(self, features: Tensor, loss: Tensor, feature_gradient: Tensor | None) -> Step:
        """Add up the workers' losses and gradients. All see the same sums, so all raise `Diverged` or none does."""
        mean_loss = self.workers.add_up(loss).item() / min(len(features), LOSS_ROWS)
        checked = features if feature_gradient is None else features + self.workers.add_up(feature_gradient)
        if not (math.isfinite(mean_loss) and checked.isfinite().all()):
            raise Diverged("The features, the loss or its gradient are not finite. Lower the learning rates.")
        return Step(mean_loss, feature_gradient)

    def _start_uniform(self, bound: float) -> None:
        noise, dither = (Noise(self.seed + offset, 0, self.width, self.device) for offset in (0, 2**32))
        for chunk in self.chunks():
            values = unit_interval(noise.draw(chunk.labels)).sub_(0.5).mul_(2 * bound)
            if self._is_rounded:
                round_into(chunk.weights, values, self.config.rounding, dither.draw(chunk.labels))
            else:
                chunk.weights.copy_(values)

    def _can_fuse(self) -> bool:
        if self._operands != torch.bfloat16 or self.config.rounding != "stochastic":
            return False
        oldest = (8, 9) if self.weights.dtype == FP8 else (8, 0)  # the first GPUs for which Triton has the type
        return triton_can_build() and torch.cuda.get_device_capability(self.device) >= oldest


def logit_gradient(logits: Tensor, positives: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """G = sigmoid(Z) - Y, in the place of `logits`, and the summed loss of the first `LOSS_ROWS` rows."""
    rows, _ = positives
    loss = softplus(logits[:LOSS_ROWS]).sum() - (logits[positives] * (rows < LOSS_ROWS)).sum()
    gradient = logits.sigmoid_()
    gradient[positives] -= 1
    return gradient, loss + 0 * gradient.sum()  # a NaN in any row reaches the loss
