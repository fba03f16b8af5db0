"""An MLflow tracking store with one run in it: the trial that this process belongs to.

Every run that a job starts is that run. Questions about any other go to the real server.
"""

import json
import os
import time
import uuid
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow.entities import Experiment, LoggedModel, Metric, Param, Run, RunData, RunInfo, RunInputs, RunTag
from mlflow.entities.run_outputs import RunOutputs
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import RESOURCE_DOES_NOT_EXIST
from mlflow.store.entities import PagedList
from mlflow.store.tracking.abstract_store import AbstractStore
from mlflow.tracking._tracking_service.utils import _get_store

from heliostat.adapters.mlflow_calls import READ_FROM, SCHEME
from heliostat.adapters.routes.link import Link, run_as_writer
from heliostat.spec.routes import Route
from heliostat.storage.records import SYSTEM_PREFIX

_OWN = "0" * 16  # the start of the ids made here
_BY_NAME = "named-"  # an experiment's id holds its name, so that choosing one asks no server


class TrialTrackingStore(AbstractStore):
    """`tell` and `ask` are those of the attempt's channel to its supervisor."""

    def __init__(self, tell: Callable[..., None], ask: Callable[..., Any]) -> None:
        super().__init__()
        self._link = Link(tell, ask)
        self._started_ms = int(time.time() * 1000)
        self._runs: dict[str, tuple[str, str | None]] = {}  # their experiments and names
        self._metrics: dict[str, Metric] = {}
        self._params: dict[str, Param] = {}
        self._tags: dict[str, RunTag] = {}
        self._models: dict[str, LoggedModel] = {}

    @cached_property
    def _artifacts(self) -> Path:
        return Path(self._link.ask("artifacts"))

    @property
    def _real(self) -> AbstractStore:
        named = os.environ.get("MLFLOW_TRACKING_URI", "")  # if the script has set it
        uri = os.environ.get(READ_FROM) if named.startswith(f"{SCHEME}:") else named
        if not uri:
            message = "Inside a trial, other runs are read from MLFLOW_TRACKING_URI, which is not set."
            raise MlflowException(message, RESOURCE_DOES_NOT_EXIST)
        return _get_store(uri)

    def create_run(self, experiment_id: str, user_id: str, start_time: int, tags: Any, run_name: str) -> Run:
        run_id = _OWN + uuid.uuid4().hex[:16]
        self._runs[run_id] = experiment_id, run_name
        self.log_batch(run_id, [], [], tags or [])
        return self.get_run(run_id)

    def get_run(self, run_id: str) -> Run:
        if not run_id.startswith(_OWN):
            return self._real.get_run(run_id)
        experiment_id, name = self._runs.get(run_id, ("0", None))
        info = RunInfo(
            run_id, experiment_id, "", "RUNNING", self._started_ms, None, "active", self._artifacts.as_uri(), name
        )
        data = RunData(list(self._metrics.values()), list(self._params.values()), list(self._tags.values()))
        return Run(info, data, RunInputs([], []), RunOutputs([]))

    def update_run_info(self, run_id: str, run_status: Any, end_time: Any, run_name: Any) -> RunInfo:
        """Change nothing: the run's status follows from how the trial ends."""
        return self.get_run(run_id).info

    def log_batch(
        self, run_id: str, metrics: Sequence[Metric], params: Sequence[Param], tags: Sequence[RunTag]
    ) -> None:
        writer = run_as_writer(run_id, self._runs.get(run_id, ("0", None))[1])
        for metric in (each for each in metrics if not each.key.startswith(SYSTEM_PREFIX)):
            self._metrics[metric.key] = metric
            self._link.log(Route.MLFLOW, metric.step or 0, {metric.key: float(metric.value)}, writer)
        self._params |= {each.key: each for each in params}
        self._tags |= {each.key: each for each in tags}
        for kind, given in ("params", params), ("tags", tags):
            if given:
                self._link.tell("describe", kind, {str(each.key): str(each.value) for each in given})

    def log_inputs(self, run_id: str, datasets: Any = None, models: Any = None) -> None:
        described = {each.dataset.digest: json.dumps(each.to_dictionary()) for each in datasets or ()}
        self._link.tell("describe", "datasets", described)

    def get_metric_history(self, run_id: str, metric_key: str, *arguments: Any, **options: Any) -> Any:
        if not run_id.startswith(_OWN):
            return self._real.get_metric_history(run_id, metric_key, *arguments, **options)
        return PagedList([self._metrics[metric_key]] if metric_key in self._metrics else [], None)

    def _search_runs(self, experiment_ids: Sequence[str], *arguments: Any, **options: Any) -> Any:
        names = [_name_of(each) for each in experiment_ids if each.startswith(_BY_NAME)]
        found = filter(None, map(self._real.get_experiment_by_name, names))
        real_ids = [each for each in experiment_ids if not each.startswith(_BY_NAME)]
        page = self._real.search_runs([*real_ids, *(each.experiment_id for each in found)], *arguments, **options)
        return page, page.token

    def get_experiment(self, experiment_id: str) -> Experiment:
        return Experiment(experiment_id, _name_of(experiment_id), self._artifacts.as_uri(), "active")

    def get_experiment_by_name(self, experiment_name: str) -> Experiment:
        return self.get_experiment(self.create_experiment(experiment_name))

    def create_experiment(self, name: str, artifact_location: Any = None, tags: Any = None) -> str:
        return _BY_NAME + name.encode().hex()

    def search_experiments(self, *arguments: Any, **options: Any) -> Any:
        return self._real.search_experiments(*arguments, **options)

    def create_logged_model(self, experiment_id: str, name: str | None = None, *_: Any, **fields: Any) -> LoggedModel:
        """Give a new model the run's artifact folder `name`, so that it loads from `runs:/RUN_ID/name`."""
        model_id, name = f"m-{_OWN}{uuid.uuid4().hex[:16]}", name or "model"
        times, folder = (self._started_ms, self._started_ms), (self._artifacts / name).as_uri()
        self._models[model_id] = LoggedModel(experiment_id, model_id, name, folder, *times, **fields)
        return self._models[model_id]

    def get_logged_model(self, model_id: str, *arguments: Any, **options: Any) -> LoggedModel:
        return self._models.get(model_id) or self._real.get_logged_model(model_id, *arguments, **options)

    def finalize_logged_model(self, model_id: str, status: Any) -> LoggedModel:
        return self._models[model_id]

    def search_logged_models(self, experiment_ids: list[str], *arguments: Any, **options: Any) -> Any:
        if all(each == "0" or each.startswith(_BY_NAME) for each in experiment_ids):
            return PagedList([], None)
        return self._real.search_logged_models(experiment_ids, *arguments, **options)

    def _has_no_place(self, *arguments: Any, **options: Any) -> None:
        """Ignore a call that deletes something or labels an experiment."""

    delete_tag = delete_run = restore_run = record_logged_model = log_outputs = link_traces_to_run = _has_no_place
    set_experiment_tag = delete_experiment = restore_experiment = rename_experiment = _has_no_place
    set_logged_model_tags = log_logged_model_params = _has_no_place


def _name_of(experiment_id: str) -> str:
    is_named = experiment_id.startswith(_BY_NAME)
    return bytes.fromhex(experiment_id.removeprefix(_BY_NAME)).decode() if is_named else "Default"
