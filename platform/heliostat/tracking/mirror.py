"""Bring MLflow up to date with one stored study. A live launch and `heliostat sync` run this same code."""

import json
import os
import tempfile
import threading
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import cast

from mlflow import MlflowClient
from mlflow.entities import Metric
from mlflow.exceptions import MlflowException

from heliostat.report.tables import ranking_rows, to_markdown, trial_rows
from heliostat.results import StudyResult, TrialResult
from heliostat.spec.artifacts import LOGGED_FOLDER, MODEL_FILE
from heliostat.spec.csv_text import to_csv
from heliostat.spec.trees import flatten, to_json
from heliostat.storage.history import ConfigState, History
from heliostat.storage.leases import Launch
from heliostat.storage.loading import load_result, load_trial, space_of, true_state
from heliostat.storage.records import FORMAT_VERSION, StudyState, TrialLink
from heliostat.storage.studies import StudyStore
from heliostat.storage.trials import OUTPUT_LOG, TrialStore
from heliostat.tracking import runs
from heliostat.tracking.bundles import TRIAL_BUNDLE, study_bundle, trial_bundle
from heliostat.tracking.metrics import MetricStream
from heliostat.tracking.models import write_model_files
from heliostat.tracking.names import mlflow_name
from heliostat.tracking.receipts import DELIVERED_TAG, note_delivery, receipt
from heliostat.tracking.runs import FILES_TAG, RECORDS, SOURCE_TAG, STATUS_TAG, STUDY_TAG, TrackedRun
from heliostat.tracking.server import artifact_root, describe_run
from heliostat.tracking.turns import TakingTurns

_ROWS_IN_DESCRIPTION = 15


@dataclass
class _Followed:
    run: TrackedRun
    metrics: MetricStream
    running: int | None = None  # the attempt, if it was running at the last look
    logged: set[tuple[str, int]] = field(default_factory=set)  # the pictures, tables and texts sent, with their sizes


class StudyMirror:
    """Copies one study into MLflow. After any error use a new one, which asks MLflow what arrived."""

    def __init__(self, client: MlflowClient, study: StudyStore, launch: Launch) -> None:
        self._client = cast(MlflowClient, TakingTurns(client))
        self._home, self._study, self._launch = launch.home, study, launch
        self._history = History(study)
        self._trials: dict[str, tuple[TrialLink, ConfigState]] = {}
        self._pending: dict[str, None] = {}  # an ordered set
        self._followed: dict[str, _Followed] = {}
        self._sources: set[tuple[str, str]] = set()
        self._uploading_source = threading.Lock()
        self._anchor: TrackedRun | None = None  # the parent run, or a lone trial's own
        self._state: StudyState | None = None
        self._stops: set[str] = set()
        self.where: str | None = None

    @property
    def progress(self) -> tuple[int, int]:
        """How many of the trials are delivered, and how many there are."""
        return len(self._trials) - len(self._pending), len(self._trials)

    @property
    def is_waiting(self) -> bool:
        """Whether some trials are in another launch's hands, which tells this one nothing."""
        return bool(self._pending)

    @property
    def running(self) -> list[str]:
        return [trial_id for trial_id, each in self._followed.items() if each.running]

    def sync(self, touched: Iterable[str] = ()) -> bool:
        """Make one pass over what has changed, and return whether the study has ended and all of it is in MLflow."""
        if not self._launch.try_lease(f"{self._study.id}.mlflow"):
            return False
        state = true_state(self._home, self._study)  # first: whatever precedes an ended state is then read below
        self._take_up_new_tags()
        self._stops = self._study.stops()
        for config in self._history.update():
            self._trials |= {link.id: (link, config) for link in config.trials}
            self._pending |= dict.fromkeys(link.id for link in config.trials)
        self._pending |= dict.fromkeys(each for each in touched if each in self._trials)
        if self._study.is_sweep and (self._state is None or self._state.status != state.status):
            self._sync_parent_status(state)
        if state.status != "running":  # those that were paused never will continue
            self._pending |= dict.fromkeys(self._followed)
        self._state = state

        def settle(trial_id: str) -> None:
            if self._sync_trial(trial_id, state):
                del self._pending[trial_id]

        # Runs in progress first, since a stopping launch may have only seconds left.
        self._home.root.map(settle, sorted(self._pending, key=lambda each: each not in self._followed))
        if state.status == "running" or self._pending:
            return False
        self._finish(state)
        self._launch.release(f"{self._study.id}.mlflow")
        return True

    def extend(self, growth: Mapping[str, tuple[int, int]]) -> list[str]:
        """Send the new values of running trials, given each one's attempt and number of segments.

        Return those for which that is not enough, and which need a pass.
        """

        def has_extended(trial_id: str) -> bool:
            followed, trial = self._followed.get(trial_id), self._home.trial(trial_id)
            if followed is None or followed.run.is_deleted:
                return True  # it has ended since
            if followed.running != growth[trial_id][0] or not followed.metrics.extend(trial, *growth[trial_id]):
                return False
            self._upload_logged(followed, trial)
            return True

        return [each for each, done in zip(growth, self._home.root.map(has_extended, growth), strict=True) if not done]

    def _take_up_new_tags(self) -> None:
        """Follow `heliostat tag`, which may be typed while the study runs."""
        before, self._study = self._study.spec.tags, self._home.study(self._study.id)
        if (tags := self._study.spec.tags) != before:
            self._pending |= dict.fromkeys(self._trials)
            for run in filter(None, (self._anchor, *(each.run for each in self._followed.values()))):
                run.set_tags({} if run.is_deleted else tags)

    @cached_property
    def _experiment_id(self) -> str:
        name = self._study.spec.experiment
        if self._client.get_experiment_by_name(name) is None:
            root = artifact_root(self._home)
            try:
                # The tag opens the UI on runs and curves, and not on its GenAI pages.
                tags = {"mlflow.experimentKind": "custom_model_development"}
                self._client.create_experiment(name, root and f"{root}/{uuid.uuid4().hex[:12]}", tags)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
        experiment = self._client.get_experiment_by_name(name)
        assert experiment is not None
        if experiment.lifecycle_stage == "deleted":
            raise RuntimeError(f"the experiment {name!r} was deleted; restore it with `mlflow experiments restore`")
        return experiment.experiment_id

    @property
    def _lineage_tags(self) -> dict[str, str]:
        lineage = self._study.spec.lineage
        return {"heliostat.extends_study": lineage.study} if lineage else {}

    def _open(self, owner: TrialStore | StudyStore, name: str, tags: dict[str, str]) -> TrackedRun:
        tags = {**runs.provenance(owner.spec.code), "heliostat.job": owner.spec.job, **tags}
        return TrackedRun(self._client, self._home, owner, lambda: self._experiment_id, name, tags)

    def _sync_parent_status(self, state: StudyState) -> None:
        spec = self._study.spec
        if self._anchor is None:
            space = space_of(spec)
            name = spec.name or " ".join([spec.job, *space.swept])
            self._anchor = self._open(self._study, name, {**spec.tags, STUDY_TAG + self._study.id: "parent"})
            search = spec.search.model_dump(exclude={"objectives"}, exclude_none=True)
            params = {**flatten(search, "search."), **flatten(space.fixed, keep_key_types=True), **space.swept}
            if not self._anchor.is_deleted:
                self._anchor.describe(params, ((each.role, each) for each in spec.inputs))
                self._anchor.set_tags(
                    spec.tags
                    | runs.links(spec.inputs)
                    | self._lineage_tags
                    | ({"mlflow.runName": spec.name[:250]} if spec.name else {})
                )
        if not self._anchor.is_deleted and state.status in ("running", "interrupted"):
            self._anchor.set_status(state.status, state.updated_at)
            self._anchor.set_tags({STATUS_TAG: state.status})

    def _follow(self, view: TrialResult) -> _Followed:
        trial = self._home.trial(view.id)  # not frozen, since its links to runs count only under the lease
        spec, study = trial.spec, self._study.spec
        lone = not self._study.is_sweep
        tags = {**study.tags, STUDY_TAG + self._study.id: "lone" if lone else "trial"}
        first_tags = {**tags, "heliostat.trial": trial.id, "heliostat.device": spec.device}
        if self._anchor and not lone:
            first_tags["mlflow.parentRunId"] = self._anchor.id
        run = self._open(trial, study.name if lone and study.name else spec.name, first_tags)
        if lone:
            self._anchor = run
        if not run.is_deleted:
            run.describe({"seed": view.seed, **flatten(spec.config, keep_key_types=True)}, spec.inputs.items())
            extends = self._lineage_tags | {"heliostat.extends": spec.extends} if spec.extends else {}
            run.set_tags(tags | runs.links(spec.inputs.values()) | extends)
        return _Followed(run, MetricStream(self._client, run))

    def _sync_trial(self, trial_id: str, state: StudyState) -> bool:
        """Update a trial's run, and return whether it can rest until the launch reports a change."""
        trial = self._home.trial(trial_id).frozen()
        view = load_trial(self._home, *self._trials[trial.id], self._study.spec, state, self._stops, frozen=trial)
        if view.attempts == 0:
            return True
        is_ours = (last := trial.last_attempt()) and last.start.study == self._study.id
        if view.status == "running" and not is_ours:  # that study's launch tracks it
            return state.status != "running"
        lease = f"{trial.id}.mlflow"
        if not self._launch.try_lease(lease):
            return False
        followed = self._followed[trial.id] = self._followed.get(trial.id) or self._follow(view)
        followed.running = last.number if last and view.status == "running" else None
        run, version = followed.run, f"attempt {view.attempts}: {view.status}, format {FORMAT_VERSION}"
        if not run.is_deleted and run.tags.get(DELIVERED_TAG) != version:
            ended_at = last.end.ended_at if last and last.end else None
            if view.status in ("running", "paused", "interrupted"):
                run.set_status(view.status, ended_at)
            # A correction would stay in the curve of a trial that goes on, as any other does once it is launched again.
            is_final = view.status in ("finished", "diverged", "pruned")
            followed.metrics.deliver(trial, view.metrics if is_final else None)
            if view.status == "running":
                self._upload_logged(followed, trial)
            tags: dict[str, str | None] = {STATUS_TAG: view.status, DELIVERED_TAG: None}
            tags["heliostat.error"] = view.error if view.status == "failed" else None
            if view.status not in ("running", "paused"):
                tags |= {SOURCE_TAG: self._upload_source(trial.spec.code.snapshot), DELIVERED_TAG: version}
                tags["mlflow.note.content"] = _description(view) or None
                tags[FILES_TAG] = self._upload_trial(run, trial, view)
                run.add_own(trial.described())
                run.set_status(view.status, ended_at)
            run.set_tags(tags)
        if view.status in ("running", "paused"):  # another launch's attempt is not reported to this one
            return view.status == "paused" or bool(last and last.start.launch == self._launch.id)
        del self._followed[trial.id]
        self._launch.release(lease)
        return True

    def _upload_logged(self, followed: _Followed, trial: TrialStore) -> None:
        """Upload the new pictures, tables and texts of a running trial, so that they show before it ends."""
        new = set((trial.artifacts / LOGGED_FOLDER).files().items()) - followed.logged
        if new:
            with tempfile.TemporaryDirectory() as scratch:
                for name, _ in new:
                    trial.artifacts.download(f"{LOGGED_FOLDER}/{name}", Path(scratch, name))
                followed.run.upload(Path(scratch), LOGGED_FOLDER)
            followed.logged |= new

    def _upload_source(self, snapshot: str) -> str | None:
        """Upload a snapshot, once for the whole study, and return the id of the run that holds it."""
        if self._anchor is None or self._anchor.is_deleted:
            return None
        with self._uploading_source:
            if (self._anchor.id, snapshot) not in self._sources:
                with tempfile.TemporaryDirectory() as folder:
                    (self._home.root / "snapshots").download(f"{snapshot}.zip", Path(folder, f"source-{snapshot}.zip"))
                    self._anchor.upload(Path(folder), RECORDS)
                self._sources.add((self._anchor.id, snapshot))
        return self._anchor.id

    def _upload_trial(self, run: TrackedRun, trial: TrialStore, view: TrialResult) -> str | None:
        """Upload a trial's records and artifacts, and return where the files of its working folder are."""
        with tempfile.TemporaryDirectory() as scratch:
            extras = Path(scratch, "extras")
            records = extras / RECORDS
            records.mkdir(parents=True)
            (records / "config.json").write_text(to_json(view.config))
            (records / TRIAL_BUNDLE).write_bytes(trial_bundle(self._home, trial))
            for attempt in trial.attempts():
                folder = trial.attempt_folder(attempt.number)
                for name in (each for each in folder.names() if each.endswith(OUTPUT_LOG)):
                    folder.download(name, records / f"attempt-{attempt.number}-{name}")
                if attempt.end and attempt.end.traceback:
                    (records / f"attempt-{attempt.number}-traceback.txt").write_text(attempt.end.traceback)
            if trial.artifacts.files():
                artifacts = trial.artifacts.as_local(Path(scratch, "artifacts"))
                run.upload(artifacts)
                for declaration in artifacts.rglob(MODEL_FILE):
                    write_model_files(
                        declaration,
                        extras / declaration.parent.relative_to(artifacts),
                        run.id,
                        trial.spec.code,
                        (self._home.root / "snapshots").read(f"{trial.spec.code.snapshot}.zip") or b"",
                    )
            files_at = self._list_files(trial, records)
            run.upload(extras)
        return files_at

    def _list_files(self, trial: TrialStore, records: Path) -> str | None:
        """Copy the working folder's small files into `records`, list all of them, and return their location."""
        kept = trial.kept_files()
        if not kept:
            return None
        for name, file in kept.items():
            if file.shown:
                trial.folder.download(file.path, records / "files" / name)
        rows = [
            {"file": name, "bytes": file.size, "location": self._home.locate(trial.folder / file.path)}
            for name, file in kept.items()
        ]
        (records / "files.csv").write_text(to_csv(rows), encoding="utf-8")
        return self._home.locate(trial.folder / os.path.commonpath([file.place for file in kept.values()]))

    def _finish(self, state: StudyState) -> None:
        anchor = self._anchor
        tag, version = receipt(self._study, state)
        if anchor and not anchor.is_deleted:
            if anchor.tags.get(tag) != version:
                with tempfile.TemporaryDirectory() as scratch:
                    folder = Path(scratch)
                    (folder / RECORDS).mkdir()
                    (folder / RECORDS / f"{self._study.id}.zip").write_bytes(study_bundle(self._home, self._study))
                    if self._study.is_sweep:
                        self._summarize(anchor, load_result(self._home, self._study), state, folder)
                    for name in self._study.artifacts.files():
                        self._study.artifacts.download(name, folder / name)
                    anchor.upload(folder)
                if self._study.is_sweep:
                    anchor.set_status(state.status, state.updated_at)
            anchor.set_tags({runs.ANCHOR_TAG: "true", runs.NAMES_TAG + self._study.id: json.dumps(self._study.names)})
            for source in {each.from_run for each in self._study.spec.inputs if each.from_run}:
                if (run := runs.get_run(self._client, source)) and run.info.lifecycle_stage == "active":
                    self._client.set_tag(source, runs.USED_BY_TAG + self._study.id, anchor.id)
            anchor.set_tags({tag: version})
            self.where = describe_run(self._home, anchor.experiment_id, anchor.id)
        note_delivery(self._study, state)

    def _summarize(self, parent: TrackedRun, result: StudyResult, state: StudyState, folder: Path) -> None:
        from heliostat.report.page import render_html

        (folder / "report.html").write_text(render_html([result]), encoding="utf-8")
        (folder / "trials.csv").write_text(to_csv(trial_rows(result)), encoding="utf-8")
        table = to_markdown(ranking_rows(result)[:_ROWS_IN_DESCRIPTION])
        note = f"{_verbatim(result.conclusion)}\n{table}" if result.conclusion else table
        parent.set_tags({STATUS_TAG: state.status, "mlflow.note.content": note, "heliostat.error": state.message})
        if result.best and state.status != "interrupted":
            step = len(result.trials)
            time_ms = int(state.updated_at * 1000)
            names = {mlflow_name(f"best/{each.name}"): result.best.mean(each.name) for each in result.objectives}
            fresh = [
                Metric(name, value, time_ms, step)
                for name, value in names.items()
                if all(each.step != step for each in self._client.get_metric_history(parent.id, name))
            ]
            self._client.log_batch(parent.id, metrics=fresh)


def _description(view: TrialResult) -> str:
    if view.status == "failed":
        return _verbatim(view.traceback or view.error or "")
    return to_markdown(rows) if (rows := view.summary()) else ""


def _verbatim(text: str) -> str:
    """Indent text, so that Markdown shows it as a code block whatever it contains."""
    return "".join(f"    {line}\n" for line in text[-4000:].splitlines())
