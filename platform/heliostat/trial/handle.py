"""The `Trial` that a job is given."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

from heliostat.artifacts import MODEL_FILE, SUMMARY_FILE

if TYPE_CHECKING:
    from heliostat.storage.records import Input
    from heliostat.trial.leg import Context, Leg
    from heliostat.trial.recorder import Recorder
    from heliostat.trial.workspace import Workspace


class Paused(BaseException):
    """Unwinds a job that has reached a scheduler's rung. `except Exception` lets it pass."""


@dataclass(frozen=True)
class SavedCheckpoint:
    step: int
    path: Path


class Trial:
    """One config with one seed: where a job logs, checkpoints and leaves its files."""

    def __init__(
        self, context: "Context", leg: "Leg", workspace: "Workspace", recorder: "Recorder", rank: int = 0
    ) -> None:
        self.id: str = leg.trial
        self.seed: int = leg.seed
        self.inputs: Mapping[str, Input] = leg.inputs
        self.rank: int = rank
        self.world_size: int = context.resources.workers
        self.device: str = context.resources.device
        self.cpus: float = context.resources.cpus
        self.gpus: float = context.resources.gpus
        self.cache: str = context.home.cache
        self._leg, self._workspace, self._recorder = leg, workspace, recorder
        self._started = ExitStack()
        self._pinned_workers: int | None = None
        # A job that keeps no checkpoints can still be stopped early; promoted, it starts over.
        # Ranks can only stop together, so they always wait for a checkpoint.
        self._pauses_in_log = not (leg.until is None or leg.needs_checkpoint or leg.resume_from or context.distributed)

    def log(self, step: int, metrics: Mapping[str, SupportsFloat]) -> None:
        """Record scalars. One name may be logged once at a step. Only rank 0's values count."""
        if self.rank:
            return
        if self._pauses_in_log and self._recorder.has_reached(self._leg.until, before=step):
            raise Paused
        self._recorder.log(step, metrics)

    @contextmanager
    def checkpoint(self, step: int) -> Iterator[Path]:
        """An empty folder to save state in. It counts, with all logged so far, once the block ends.

        In a distributed job every rank must enter. A scheduler may pause the trial as the block ends.
        """
        self._pinned_workers = None
        with self._workspace.new_checkpoint() as (number, folder):
            yield folder
        self._workspace.store_artifacts()
        self._agree(False)  # every rank's files are in place
        if self.rank == 0:
            self._recorder.commit_checkpoint(number, step, self._pinned_workers)
        self._pauses_in_log = False
        if self._agree(self._recorder.has_reached(self._leg.until)):
            raise Paused

    def pin_checkpoint_to_workers(self) -> None:
        """Say, inside `checkpoint`, that only the present number of workers can load it."""
        self._pinned_workers = self.world_size

    def last_checkpoint(self) -> SavedCheckpoint | None:
        """The checkpoint to continue from, if this trial has run before. Treat its folder as read-only."""
        saved = self._leg.resume_from
        return SavedCheckpoint(saved.step, self._workspace.fetch_checkpoint(saved)) if saved else None

    @property
    def artifacts(self) -> Path:
        """A folder for results. It outlives restarts from a checkpoint and is copied to MLflow."""
        return self._workspace.artifacts

    def summarize(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Set the table that the terminal, MLflow and the report show for this trial. A row may leave out columns."""
        if self.rank == 0:
            blank = {column: "" for row in rows for column in row}
            table = json.dumps([{**blank, **row} for row in rows], default=lambda scalar: scalar.item())
            (self.artifacts / SUMMARY_FILE).write_text(table)

    def log_model(self, name: str, *, loader: str, params: Mapping[str, Any] | None = None) -> None:
        """Make the artifact folder `name` an MLflow model, `runs:/RUN_ID/name`.

        `loader` is `module:function`. Given the folder, it returns `predict(texts, **params)`.
        """
        if not all(type(default) in (bool, int, float, str) for default in (params or {}).values()):
            raise TypeError(f"A model's params must default to a bool, int, float or str, not {params!r}.")
        if self.rank == 0:
            (self.artifacts / name / MODEL_FILE).write_text(json.dumps({"loader": loader, "params": params or {}}))

    def connect_ray(self) -> None:
        """Call before starting tasks or actors. A worker is connected already; under `--debug` this starts a Ray."""
        import ray

        from heliostat.cluster import Cluster

        if not ray.is_initialized():
            self._started.enter_context(Cluster(ignore_running=True)).connect()

    def __enter__(self) -> "Trial":
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()

    def _agree(self, opinion: bool) -> bool:
        """Wait for all ranks, and return rank 0's opinion."""
        if self.world_size == 1:
            return opinion
        import torch.distributed

        opinions = [False] * self.world_size
        torch.distributed.all_gather_object(opinions, opinion)
        return opinions[0]
