"""The one MLflow run of a trial or a study."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException

from heliostat.spec.trees import as_text
from heliostat.storage.home import Home, run_ids
from heliostat.storage.records import Code, Described, Input
from heliostat.storage.studies import StudyStore
from heliostat.storage.trials import TrialStore
from heliostat.tracking import transfers
from heliostat.tracking.names import MAX_PARAM, MAX_TAG, mlflow_name, shortened

RECORDS = "heliostat"  # the artifact folder that lets a run be read back without its home
UID_TAG = "heliostat.uid"
STATUS_TAG = "heliostat.status"
SOURCE_TAG = "heliostat.source_run"
STUDY_TAG = "heliostat.study."  # followed by a study's id; the value is the run's role in it
FILES_TAG = "heliostat.files"
ANCHOR_TAG = "heliostat.holds_study"
NAMES_TAG = "heliostat.names."  # followed by a study's id, on the run that holds the study's records
USED_BY_TAG = "heliostat.used_by."  # followed by the id of a study that took one of this run's outputs
_ASKED = "mlflow-asked"  # apart from mlflow.json, whose ids a write that lands late would otherwise erase
_OWN_TAGS = ("mlflow.", "heliostat.")
MLFLOW_STATUS = {
    "running": "RUNNING",
    "paused": "SCHEDULED",
    "finished": "FINISHED",
    "diverged": "FINISHED",
    "capped": "KILLED",
    "pruned": "KILLED",
    "interrupted": "KILLED",
    "failed": "FAILED",
}


def get_run(client: MlflowClient, run_id: str) -> Run | None:
    try:
        return client.get_run(run_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def search_everywhere(client: MlflowClient, condition: str) -> list[Run]:
    def pages(search: Callable[..., Any]) -> list[Any]:
        page = search(page_token=None)
        found = list(page)
        while page.token:
            page = search(page_token=page.token)
            found += page
        return found

    experiments = [each.experiment_id for each in pages(client.search_experiments)]
    return pages(lambda page_token: client.search_runs(experiments, condition, ViewType.ALL, page_token=page_token))


def provenance(code: Code) -> dict[str, str]:
    tags = {
        "mlflow.source.name": Path(code.origin).name,
        "mlflow.source.type": "JOB",
        "heliostat.snapshot": code.snapshot,
        "heliostat.libraries": json.dumps(code.libraries),
    }
    if code.git_commit:
        tags |= {
            "mlflow.source.git.commit": code.git_commit,
            "mlflow.source.git.dirty": str(code.git_dirty).lower(),
        }
    return tags


def links(inputs: Iterable[Input]) -> dict[str, str]:
    """Return the tags that lead from a run to the studies and runs whose outputs it took."""
    taken = [each for each in inputs if each.from_study]
    studies, runs = {str(each.from_study) for each in taken}, {each.from_run for each in taken if each.from_run}
    tags = {"heliostat.from_study": ", ".join(sorted(studies)), "heliostat.from_run": ", ".join(sorted(runs))}
    return {name: value for name, value in tags.items() if value}


class TrackedRun:
    """Finds or creates the run, and writes only what it lacks. The caller holds the owner's MLflow lease."""

    def __init__(
        self,
        client: MlflowClient,
        home: Home,
        owner: TrialStore | StudyStore,
        experiment: Callable[[], str],
        name: str,
        tags: Mapping[str, str],
    ) -> None:
        self._client = client
        known = run_ids(owner)
        run = next(filter(None, (get_run(client, each) for each in reversed(known))), None)
        if run is None and {_ASKED, "mlflow.json"} & {*owner.folder.names()}:  # one may exist whose id was lost
            run = next(iter(search_everywhere(client, f"tags.`{UID_TAG}` = '{owner.spec.uid}'")), None)
        self.is_new = run is None
        if run is None:
            owner.folder.write(_ASKED, b"")
            first_tags = _fitted({**{name: value for name, value in tags.items() if value}, UID_TAG: owner.spec.uid})
            run = client.create_run(experiment(), int(owner.spec.created_at * 1000), first_tags, shortened(name, 250))
        self.id: str = run.info.run_id
        self.experiment_id: str = run.info.experiment_id
        self.is_deleted: bool = run.info.lifecycle_stage == "deleted"  # by a user, whose choice stands
        self.tags: dict[str, str] = dict(run.data.tags)
        self.metric_names: list[str] = list(run.data.metrics)
        self._status, self._params = run.info.status, dict(run.data.params)
        self._artifact_uri: str = run.info.artifact_uri
        self._has_inputs = bool(run.inputs and run.inputs.dataset_inputs)
        if known[-1:] != [self.id]:
            home.link_run(owner, self.id)

    def describe(self, params: Mapping[str, Any], inputs: Iterable[tuple[str, Input]]) -> None:
        fitted = {mlflow_name(name): shortened(as_text(value), MAX_PARAM) for name, value in params.items()}
        self._client.log_batch(self.id, params=[Param(*each) for each in fitted.items() if each[0] not in self._params])
        self._params = fitted | self._params
        datasets = [
            DatasetInput(
                Dataset(pinned.source[-250:], pinned.digest[:32], pinned.kind, json.dumps({"uri": pinned.source})),
                [InputTag("mlflow.data.context", field)],
            )
            for field, pinned in inputs
        ]
        if datasets and not self._has_inputs:
            self._client.log_inputs(self.id, datasets)

    def add_own(self, described: Described) -> None:
        """Add what the job's own MLflow calls said. A param cannot change, so a second value gets a prefix."""
        params = {}
        for name, value in described.params.items():
            is_taken = self._params.get(mlflow_name(name), value) != value
            params[f"logged.{name}" if is_taken else name] = value
        self.describe(params, ())
        self.set_tags({name: value for name, value in described.tags.items() if not name.startswith(_OWN_TAGS)})
        if datasets := [json.loads(each) for each in described.datasets.values()]:
            inputs = [
                DatasetInput(Dataset(**each["dataset"]), [InputTag(*tag) for tag in each["tags"].items()])
                for each in datasets
            ]
            self._client.log_inputs(self.id, inputs)

    def set_tags(self, tags: Mapping[str, str | None]) -> None:
        """Set the tags that differ. None or an empty text removes a tag."""
        wanted = _fitted({name: value for name, value in tags.items() if value})
        changed = {name: value for name, value in wanted.items() if self.tags.get(name) != value}
        for name in {mlflow_name(name) for name, value in tags.items() if not value} & self.tags.keys():
            self._client.delete_tag(self.id, name)
            del self.tags[name]
        self._client.log_batch(self.id, tags=[RunTag(*each) for each in changed.items()])
        self.tags |= changed

    def set_status(self, status: str, ended_at: float | None = None) -> None:
        wanted = MLFLOW_STATUS[status]
        if wanted in ("RUNNING", "SCHEDULED"):
            if wanted != self._status:
                self._client.update_run(self.id, wanted)
        else:  # also when the status is unchanged, as after a second failure: the time is new
            self._client.set_terminated(self.id, wanted, int(ended_at * 1000) if ended_at else None)
        self._status = wanted

    def upload(self, folder: Path, below: str | None = None) -> None:
        transfers.upload(self._client, self._artifact_uri, folder, below)


def _fitted(tags: Mapping[str, str]) -> dict[str, str]:
    return {mlflow_name(name): shortened(value, MAX_TAG) for name, value in tags.items()}
