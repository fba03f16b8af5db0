"""Work spread over a cluster's workers by Ray Data."""

import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pyarrow as pa
import ray

T = TypeVar("T")


def task_options(tasks: int) -> dict[str, Any]:
    """Return options for tasks that ask for no CPU, since trials may hold all. Their number is capped."""
    return {"num_cpus": 0, "compute": ray.data.TaskPoolStrategy(size=tasks)}


def spread(function: Callable[[int], T], count: int, tasks: int, gpus: float = 0) -> Iterator[T]:
    """`function(0)` to `function(count - 1)` in order, on `tasks` workers at once, which take `gpus` each."""

    def apply(table: pa.Table) -> pa.Table:
        result = pickle.dumps(function(table["number"][0].as_py()))
        return pa.table({"result": pa.array([result], pa.large_binary())})

    # Unlike `from_arrow`, this starts no task that would wait for a CPU.
    numbers = ray.data.from_blocks([pa.table({"number": [number]}) for number in range(count)])
    results = numbers.map_batches(apply, batch_size=None, batch_format="pyarrow", num_gpus=gpus, **task_options(tasks))
    for table in in_order(results):
        yield from (pickle.loads(cell.as_buffer()) for cell in table["result"])  # only what `apply` wrote


def in_order(dataset: "ray.data.Dataset") -> Iterator[pa.Table]:
    """Yield a data set's blocks in order. A task's ValueError, such as for a bad file, is raised as it is."""
    dataset.context.enable_progress_bars, dataset.context.execution_options.preserve_order = False, True
    try:
        yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow")
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, ValueError):
            raise error.cause from None
        raise
