"""Read runs back from MLflow, for someone whose own home does not hold them."""

import hashlib
import io
import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pyarrow.parquet as pq

from heliostat.results import StudyResult
from heliostat.spec.artifacts import SUMMARY_FILE
from heliostat.spec.redaction import Scrubber
from heliostat.spec.trees import digest
from heliostat.storage.folder import Folder
from heliostat.storage.home import Home, machine_folder
from heliostat.storage.loading import load_result
from heliostat.storage.trials import TrialStore
from heliostat.tracking import transfers
from heliostat.tracking.bundles import TRIAL_BUNDLE, unpack_bundle
from heliostat.tracking.curves import curves_table
from heliostat.tracking.receipts import DELIVERED_TAG
from heliostat.tracking.server import connect, database_file, tracking_uri
from heliostat_base.errors import UsageError

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run


class NotInMlflow(UsageError):
    """MLflow has no such run or study, and the home has none either."""


class Listed(NamedTuple):
    """A study that has ended, as MLflow lists it."""

    id: str
    names: list[str]
    status: str
    started_at: float


@contextmanager
def _asking(home: Home, wanted: str) -> Iterator["MlflowClient"]:
    uri = tracking_uri(home)
    absent = Scrubber()(f"{wanted!r} is neither in the home {home} nor in MLflow at {uri}.")
    database = database_file(uri)
    if database and not database.exists():
        raise NotInMlflow(absent)
    try:
        yield connect(home)
    except LookupError:
        raise NotInMlflow(absent) from None
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(Scrubber()(f"Cannot read {wanted} from MLflow at {uri}: {str(error)[:300]}")) from None


def _require_run(client: "MlflowClient", run_id: str) -> "Run":
    from heliostat.tracking.runs import get_run

    if re.fullmatch(r"[\w-]+", run_id) and (run := get_run(client, run_id)):
        return run
    raise LookupError


def _unpack(client: "MlflowClient", run_id: str, bundle: str, folder: Path) -> None:
    from heliostat.tracking.runs import RECORDS

    unpack_bundle(transfers.download(client, run_id, f"{RECORDS}/{bundle}", folder / "downloads"), folder)


def download_artifact(home: Home, run_id: str, name: str) -> Path:
    """Download the input `run:RUN_ID/name`. It stays on this machine, so that a resume finds it."""
    folder = machine_folder("artifacts") / digest([run_id, name])[:24]
    if not folder.exists():
        with _asking(home, run_id) as client, tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            if _require_run(client, run_id).info.status != "FINISHED":
                raise UsageError(f"The run {run_id} has not finished, so its artifacts may still change.")
            transfers.download(client, run_id, name, Path(scratch, "run"))
            shutil.move(Path(scratch, "run"), folder)
    return folder / name


def download_curves(home: Home, run_id: str) -> Path:
    """Download the input `mlflow:RUN_ID` as a table. Its path follows its content, so a resume finds it."""
    with _asking(home, run_id) as client:
        table = curves_table(client, _require_run(client, run_id))
    if not len(table):
        raise UsageError(f"The run {run_id} has no metrics.")
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    folder = machine_folder("artifacts") / hashlib.sha256(buffer.getvalue()).hexdigest()[:24]
    Folder.at(folder).write("curves.parquet", buffer.getvalue())
    return folder / "curves.parquet"


def pull_trial(home: Home, run_id: str, folder: Path) -> tuple[Home, TrialStore]:
    """Download a trial's records and source into `folder`, and open that as a home."""
    with _asking(home, run_id) as client:
        from heliostat.tracking.runs import RECORDS, SOURCE_TAG

        tags = _require_run(client, run_id).data.tags
        if SOURCE_TAG not in tags:
            raise UsageError(
                f"The run {run_id} is not a trial that has ended. For a sweep, name one of its child runs."
            )
        _unpack(client, run_id, TRIAL_BUNDLE, folder)
        pulled = Home.open(folder)
        trial = pulled.trial(tags["heliostat.trial"])
        snapshot = trial.spec.code.snapshot
        source = transfers.download(client, tags[SOURCE_TAG], f"{RECORDS}/source-{snapshot}.zip", folder / "downloads")
        (pulled.root / "snapshots").upload(f"{snapshot}.zip", source)
    return pulled, trial


def studies_in_mlflow(home: Home) -> list[Listed]:
    """Return the studies that MLflow holds whole, oldest first."""
    with suppress(NotInMlflow), _asking(home, "studies") as client:
        return _listed(client)
    return []


def _listed(client: "MlflowClient") -> list[Listed]:
    from heliostat.tracking.runs import ANCHOR_TAG, NAMES_TAG, search_everywhere

    found = []
    for run in search_everywhere(client, f"tags.`{ANCHOR_TAG}` = 'true'"):
        tags = run.data.tags if run.info.lifecycle_stage == "active" else {}
        for study in (name.removeprefix(NAMES_TAG) for name in tags if name.startswith(NAMES_TAG)):
            status = tags.get(f"{DELIVERED_TAG}.{study}", "").rpartition(" ")[2]
            found.append(Listed(study, json.loads(tags[NAMES_TAG + study]), status, run.info.start_time / 1000))
    return sorted(found, key=lambda each: each.started_at)


def _study_id(client: "MlflowClient", wanted: str) -> str:
    listed = _listed(client)
    if named := [each.id for each in listed if wanted in (each.id, *each.names)]:
        return named[-1]
    started = sorted({each.id for each in listed if any(name.startswith(wanted) for name in (each.id, *each.names))})
    if len(started) > 1:
        raise UsageError(f"{wanted!r} could be any of {', '.join(started[-5:])} in MLflow.")
    if not (started or re.fullmatch(r"[\w-]+", wanted)):
        raise LookupError
    return next(iter(started), wanted)


def _reading_from_mlflow(home: Home, result: StudyResult) -> None:
    """Let the trials of a pulled study download an artifact when it is asked for."""

    def artifact(run_id: str, local: Callable[[str], Path], name: str) -> Path:
        with suppress(UsageError):
            return local(name)
        return download_artifact(home, run_id, name)

    for trial in (each for each in result.trials if each.run_id):
        object.__setattr__(trial, "artifact", partial(artifact, str(trial.run_id), trial.artifact))


def pull_study(home: Home, wanted: str, folder: Path) -> StudyResult:
    """Download a study into `folder`, by its name, its id or the start of either, or the id of any of its runs."""
    with _asking(home, wanted) as client:
        from heliostat.tracking.runs import STUDY_TAG, search_everywhere

        if not re.fullmatch(r"[0-9a-f]{32}", wanted):
            study_id = _study_id(client, wanted)
        else:
            tags = _require_run(client, wanted).data.tags
            study_id = [name.removeprefix(STUDY_TAG) for name in tags if name.startswith(STUDY_TAG)][0]  # noqa: RUF015
        found = search_everywhere(client, f"tags.`{STUDY_TAG}{study_id}` != ''")
        # Newest first. Colleagues who ran the same command each have a study of this id.
        anchor = [run for run in found if f"{DELIVERED_TAG}.{study_id}" in run.data.tags][0]  # noqa: RUF015
        for run in sorted(
            found,
            key=lambda run: anchor.info.run_id in (run.info.run_id, run.data.tags.get("mlflow.parentRunId")),
        ):
            if DELIVERED_TAG in run.data.tags:
                _unpack(client, run.info.run_id, TRIAL_BUNDLE, folder)
        _unpack(client, anchor.info.run_id, f"{study_id}.zip", folder)
        pulled = Home.open(folder)
        result = load_result(pulled, pulled.study(study_id))
        for each in client.list_artifacts(anchor.info.run_id) if result.conclusion and result.run_id else ():
            if each.path.endswith(".png"):
                transfers.download(client, anchor.info.run_id, each.path, Path(pulled.study(study_id).artifacts.path))
        for trial in (result.best or result.ranking[0]).trials if result.configs else []:
            names = (each.path for each in client.list_artifacts(trial.run_id)) if trial.run_id else ()
            for name in (each for each in names if each == SUMMARY_FILE or each.endswith(".png")):
                transfers.download(client, str(trial.run_id), name, Path(pulled.trial(trial.id).artifacts.path))
    _reading_from_mlflow(home, result)
    return result
