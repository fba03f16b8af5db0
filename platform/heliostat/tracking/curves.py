"""Any MLflow run's metrics as a table, for the input `mlflow:RUN_ID`."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from heliostat.spec.trees import label
from heliostat.storage.records import SYSTEM_PREFIX

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run


def curves_table(client: "MlflowClient", run: "Run") -> pa.Table:
    """A row for each step of the run, or of its children if it has any: `config`, `seed`, `step` and the metrics."""
    from heliostat.tracking.runs import search_everywhere

    children = search_everywhere(client, f"tags.`mlflow.parentRunId` = '{run.info.run_id}'")
    runs = [each for each in children if each.info.lifecycle_stage == "active"] or [run]
    names = sorted({name for each in runs for name in each.data.params} - {"seed"})
    swept = [name for name in names if len({each.data.params.get(name) for each in runs}) > 1]
    rows: list[dict[str, Any]] = []
    for each in sorted(runs, key=lambda each: (each.info.start_time, each.info.run_id)):
        by_step: dict[int, dict[str, float]] = defaultdict(dict)
        for name in sorted(name for name in each.data.metrics if not name.startswith(SYSTEM_PREFIX)):
            for point in sorted(client.get_metric_history(each.info.run_id, name), key=lambda point: point.timestamp):
                by_step[point.step][name] = point.value
        config = label({name: each.data.params.get(name) for name in swept}) or "base"
        identity = {"config": config, "seed": each.data.params.get("seed", each.info.run_id)}
        rows += [by_step[step] | identity | {"step": step} for step in sorted(by_step)]
    columns = dict.fromkeys(["config", "seed", "step", *(name for row in rows for name in row)])
    return pa.table({name: [row.get(name) for row in rows] for name in columns})
