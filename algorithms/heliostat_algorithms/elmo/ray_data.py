"""Batch prediction as a Ray Data pipeline: a task reads while an actor, which holds the whole tagger, predicts."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray.data
import torch
from scipy.sparse import csr_array

from heliostat_algorithms.common.ray_data import in_order
from heliostat_algorithms.common.training import Workers
from heliostat_algorithms.elmo.dataset import fitted
from heliostat_algorithms.elmo.evaluation import prediction_columns
from heliostat_algorithms.elmo.reading import Reader, are_texts
from heliostat_algorithms.elmo.tagger import Description, Tagger, read_labels
from heliostat_base.errors import UsageError

_BLOCK_ROWS = 1024
_WAITING_BYTES = 128 << 20


class Predictor:
    """Adds the columns `labels` and `scores`, in `Dataset.map_batches` with `batch_format="pyarrow"`.

    A row is a `text`, or for a tagger of numeric features the lists `columns` and `values`.
    """

    def __init__(self, folder: str, top_k: int = 5, device: str = "cpu") -> None:
        self._folder, self._top_k, self._device = folder, top_k, device

    @cached_property
    def _tagger(self) -> Tagger:
        """Loaded on first use, where a damaged tagger is an error with a message, and not a dead actor."""
        return Tagger.load(self._folder, self._device)

    def __call__(self, batch: pa.Table) -> pa.Table:
        if self._tagger.encoder:
            inputs = batch["text"].fill_null("").to_pylist()
        else:
            columns, values = (batch[name].combine_chunks() for name in ("columns", "values"))
            starts = np.cumsum([0, *columns.value_lengths().to_pylist()])
            parts = values.flatten().to_numpy(), columns.flatten().to_numpy(), starts
            inputs = csr_array(parts, shape=(len(batch), self._tagger.description.features), copy=True)
            batch = batch.drop_columns(["columns", "values"])
        for name, column in prediction_columns(self._tagger.predict(inputs, self._top_k)).items():
            batch = batch.append_column(name, column)
        return batch


class _Guest(Predictor):
    """Runs on the CPUs and GPU of the worker that waits for it, since a trial may hold the whole cluster."""

    def __init__(self, folder: str, top_k: int, device: str, threads: int, visible_gpus: str | None) -> None:
        if visible_gpus is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible_gpus
        torch.set_num_threads(threads)
        super().__init__(folder, top_k, device)


def predict_share(
    reader: Reader, source: str, tagger: Path, output: Path, *, top_k: int, workers: Workers, device: str
) -> int:
    """Write the predictions for this worker's blocks of `source` to a Parquet file in `output`, and count them."""

    def read(_: Any) -> Iterator[pa.Table]:
        for number, block in enumerate(_blocks(reader, source, tagger)):
            if number % workers.count == workers.rank:
                yield block

    node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    here: dict[str, Any] = {"num_cpus": 0, "label_selector": node, "batch_size": None, "batch_format": "pyarrow"}
    device = f"cuda:{torch.cuda.current_device()}" if device == "cuda" else device
    guest = str(tagger), top_k, device, torch.get_num_threads(), os.environ.get("CUDA_VISIBLE_DEVICES")
    dataset: ray.data.Dataset = ray.data.from_items([source])  # unlike from_arrow, it starts no task that needs a CPU
    context = dataset.context
    context.target_max_block_size, context.raise_original_map_exception = 1 << 20, True
    limits = ray.data.ExecutionResources.for_limits(object_store_memory=_WAITING_BYTES)
    context.execution_options.resource_limits = limits
    dataset = dataset.map_batches(read, compute=ray.data.TaskPoolStrategy(size=1), **here)
    dataset = dataset.map_batches(_Guest, fn_constructor_args=guest, compute=ray.data.ActorPoolStrategy(size=1), **here)
    return _write(dataset, output / f"part-{workers.rank:05}.parquet")


def _write(dataset: ray.data.Dataset, file: Path) -> int:
    file.parent.mkdir(parents=True, exist_ok=True)
    writer, rows = None, 0
    for batch in in_order(dataset):
        writer = writer or pq.ParquetWriter(file, batch.schema)
        writer.write_table(batch)
        rows += len(batch)
    if writer:
        writer.close()
    return rows


def _blocks(reader: Reader, source: str, tagger: Path) -> Iterator[pa.Table]:
    description, first = Description.read_from(tagger), 0
    label_names = () if description.encoder else read_labels(tagger, description).vocabulary.names
    for block in reader.blocks(source, label_names):
        inputs = fitted(block.inputs, description.input_width, source)
        for start in range(0, inputs.shape[0], _BLOCK_ROWS):
            rows = inputs[start : start + _BLOCK_ROWS]
            count = rows.shape[0]
            columns = {"row": pa.array(range(first, first + count), pa.int64())}
            if are_texts(rows):
                ids = block.ids[start : start + count] if block.ids else [None] * count
                columns |= {"id": pa.array(ids, pa.string()), "text": pa.array(rows, pa.string())}
            else:
                matrix = csr_array(rows)
                for name, cells in ("columns", matrix.indices.astype(np.int64)), ("values", matrix.data):
                    columns[name] = pa.ListArray.from_arrays(matrix.indptr.astype(np.int32), cells)
            yield pa.table(columns)
            first += count
    if not first:
        raise UsageError(f"{source} is empty: it holds no rows.")
