"""How much memory a worker will take, and the chunk size that keeps it within a budget."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from heliostat_algorithms.elmo.config import ElmoConfig, HeadConfig
from heliostat_algorithms.elmo.dataset import Dataset
from heliostat_algorithms.elmo.head import aligned, fastest_chunk, is_worth_compiling
from heliostat_algorithms.elmo.reading import Inputs, are_texts
from heliostat_base.errors import UsageError

if TYPE_CHECKING:
    from heliostat_algorithms.elmo.encoder import Encoder

MIB, GIB = 2**20, 2**30
SMALLEST_CHUNK = 16
_BYTES_A_WEIGHT = {"fp8": 1, "bf16": 2, "fp32": 4, "renee": 16}
_STEP_BYTES_A_WEIGHT = {"fp8": 13, "bf16": 10, "fp32": 0, "renee": 8}
# Besides the weight itself: its gradient, both moments, and Kahan's buffer or DeepSpeed's fp32 master and gradient.
_TRAINING_BYTES_A_WEIGHT = {"bf16": 8, "mixed": 18, "fp32": 12}
# Measured on Linux: what libraries take on first use, for the head and the figure, an encoder and Numba.
_FIRST_USE, _FIRST_USE_OF_ENCODER, _FIRST_USE_OF_NUMBA = 60 * MIB, 30 * MIB, 80 * MIB
# Likewise: a bf16 or fp32 activation's bytes, with the gaps that short-lived tensors leave around it in the heap.
_HEAP_BYTES_AN_ACTIVATION = {2: 3.2, 4: 4.3}


@dataclass(frozen=True)
class Plan:
    """One worker's chunk size, and its memory in bytes beyond its imports. On a GPU, they are the GPU's bytes."""

    chunk_labels: int
    head_bytes: int
    peak_bytes: int

    def refuse_beyond(self, gib: float, limit: str) -> None:
        if self.peak_bytes > gib * GIB:
            raise UsageError(
                f"A worker needs {self.peak_bytes / GIB:.3g} GiB, of which {self.head_bytes / GIB:.3g} are the head, "
                f"but {limit} is {gib:.3g} GiB. Use more workers, head.format=fp8, a smaller batch_size or "
                "head.chunk_labels, or a frozen encoder."
            )


def plan_memory(config: ElmoConfig, data: Dataset, encoder: "Encoder | None", workers: int, device_type: str) -> Plan:
    """Predict a worker's memory, with the fastest chunk or the largest that `memory_gib` leaves room for."""
    labels, batch = -(-len(data.labels.kept) // workers), config.batch_size
    width = (encoder.width if encoder else data.train.inputs.shape[1]) + config.head.bias
    heads = sum(_head_bytes(head, labels, width, batch) for head in config.heads.values())
    fixed = heads + 6 * 4 * batch * width  # the features, their rounded forms and their gradient
    if encoder:
        fixed += _encoder_bytes(config, data, encoder, workers, device_type)
    if device_type == "cpu":
        fixed += _FIRST_USE + _data_bytes(data)
        if any(is_worth_compiling(head, labels * width, device_type) for head in config.heads.values()):
            fixed += _FIRST_USE_OF_NUMBA
        if encoder:
            fixed += _FIRST_USE_OF_ENCODER + 4 * width * sum(map(len, data.splits)) * (config.frozen_steps > 0)

    # For each label of a chunk: in a step, its widened row, noise, scratch and logits; in ranking, its int64 keys.
    per_label = max(_STEP_BYTES_A_WEIGHT[config.head.format] * width + 10 * batch, 6 * width + 28 * batch)
    chunk = fastest_chunk(width, batch, device_type)
    if config.memory_gib:
        room = aligned(int(config.memory_gib * GIB - fixed) // per_label, device_type)
        chunk = max(SMALLEST_CHUNK, min(chunk, room))
    chunk = min(config.head.chunk_labels or chunk, labels)
    return Plan(chunk, heads, fixed + chunk * per_label)


def report(config: ElmoConfig, data: Dataset, encoder: "Encoder | None", workers: int) -> dict[str, object]:
    """Return a dry run's figures, for a CPU and a GPU, since it does not know the workers' device."""
    if encoder and config.encoder.train:
        config.check_tuning(workers)
    cpu, gpu = (plan_memory(config, data, encoder, workers, device_type) for device_type in ("cpu", "cuda"))
    figures = {"labels": len(data.labels.kept), "chunk": cpu.chunk_labels, "head GiB": round(cpu.head_bytes / GIB, 3)}
    figures |= {"peak GiB": round(cpu.peak_bytes / GIB, 3), "on a GPU": round(gpu.peak_bytes / GIB, 3)}
    return {**figures, **({"fits": cpu.peak_bytes <= config.memory_gib * GIB} if config.memory_gib else {})}


def _head_bytes(head: HeadConfig, labels: int, width: int, batch: int) -> int:
    all_logits = 2 * batch * labels if head.format == "renee" else 0
    return int((_BYTES_A_WEIGHT[head.format] + 2 * head.kahan_share) * labels * width) + all_logits


def _encoder_bytes(config: ElmoConfig, data: Dataset, encoder: "Encoder", workers: int, device_type: str) -> int:
    from heliostat_algorithms.elmo.encoder import TEXTS_IN_A_PASS, passes_of

    count = sum(weights.numel() for weights in encoder.parameters())
    size, shape = encoder.transformer.dtype.itemsize, encoder.transformer.config
    inner = getattr(shape, "intermediate_size", 4 * encoder.width)
    texts = data.train.inputs[:: max(1, len(data.train) // 2048)]
    lengths = np.array(list(map(len, encoder.tokenize(texts))))
    if not config.encoder.train:  # one layer at a time, on a pass of the longest texts, widened to fp32
        return size * count + TEXTS_IN_A_PASS[device_type] * int(lengths.max()) * (4 * encoder.width + 2 * inner) * 6
    batch = np.random.default_rng(0).choice(lengths, max(1, config.batch_size // workers))
    tokens = sum(len(rows) * int(batch[rows].max()) for rows in passes_of(batch.tolist(), device_type))
    values = tokens * shape.num_hidden_layers * (9 * encoder.width + 2 * inner)  # kept for the backward pass
    activations = int(values * (_HEAP_BYTES_AN_ACTIVATION[size] if device_type == "cpu" else size))
    # DeepSpeed averages the gradients in one flat copy, which it widens to fp32.
    averaging = count * (size + 4 * (size < 4))
    return (size + _TRAINING_BYTES_A_WEIGHT[config.encoder.precision]) * count + activations + averaging


def _data_bytes(data: Dataset) -> int:
    names = data.labels.vocabulary.names
    # Each label has a name, a count, a number and, while rows are scored or the model is saved, a few more numbers.
    labels = sum(map(sys.getsizeof, names)) + 64 * len(names)
    return labels + sum(_size(split.inputs) + 2 * _size(split.truth) for split in data.splits)


def _size(rows: Inputs) -> int:
    if isinstance(rows, csr_array):
        return rows.data.nbytes + rows.indices.nbytes + rows.indptr.nbytes
    return rows.nbytes + (sum(map(sys.getsizeof, rows)) if are_texts(rows) else 0)
