"""The `Trial` that a job is given."""

import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heliostat.adapters import generators
from heliostat.spec.artifacts import MODEL_FILE, SUMMARY_FILE
from heliostat.spec.csv_text import to_csv
from heliostat.trial.running import loops, media, preemption
from heliostat.trial.running.group import any_rank
from heliostat.trial.running.state import TrainingState
from heliostat.trial.series import Metrics, Series, as_step

if TYPE_CHECKING:
    from heliostat.storage.records import Input
    from heliostat.trial.channel import Channel
    from heliostat.trial.start import Course

CHECKPOINT_INTERVAL_S = 60.0
_LARGEST_SAVING_SHARE = 0.05
_FREE_SAVING_S, _LARGEST_BEST_SHARE = 10.0, 0.2  # what a checkpoint at each new best value may cost in all
_GPU_SAMPLE_INTERVAL_S = 10.0


class Paused(BaseException):
    """Unwinds a job that is to continue later from its checkpoint. `except Exception` lets it pass."""


@dataclass(frozen=True)
class SavedCheckpoint:
    """The step to continue after, and the folder that the job saved there."""

    step: int
    path: Path


class Trial:
    """One config with one seed: where a job logs, checkpoints and leaves its files. Child processes can use it too."""

    def __init__(self, course: "Course", channel: "Channel", pid: int | None = None) -> None:
        self.id: str = course.trial
        self.seed: int = course.seed
        self.inputs: Mapping[str, Input] = course.inputs
        self.rank: int = course.rank
        self.world_size: int = course.resources.workers
        self.device: str = course.resources.device
        self.cpus: float = course.resources.cpus
        self.gpus: float = course.resources.gpus
        self.cache: str = course.cache
        self._course, self._channel = course, channel
        self._pid = os.getpid() if pid is None else pid  # only the attempt's own process can pause it
        self._metrics = Metrics()
        self._metrics.series |= {name: Series(name, step) for name, step in course.highest_steps.items()}
        self._pinned_workers: int | None = None
        self._pauses_in_log = course.stops_anywhere
        self._sample_gpu_at = 0.0 if self.gpus else math.inf
        self._stop_waiting_for_loop: Callable[[], None] | None = None
        self._state: TrainingState | None = None
        self._position: int | None = None  # the step of `steps`
        self._best = course.best

    def __reduce__(self) -> tuple[type["Trial"], tuple[Any, ...]]:
        return Trial, (self._course, self._channel, 0)

    def log(self, step: float, metrics: Mapping[str, Any]) -> None:
        """Record numbers, tensors of one number, and dicts of them. None is skipped. Only rank 0's values count.

        A name has one value at a step. A figure, a PIL image or a data frame is kept as by `log_image` or `log_table`.
        """
        if self.rank:
            return
        if type(step) is not int or not -(2**63) <= step < 2**63:
            step = as_step(step)
        if self._pauses_in_log and self._has_reached_rung(before=step):
            raise Paused
        now = time.time()
        for value in metrics.values():
            if type(value) is not float:
                metrics = self._without_media(step, metrics)
                break
        self._channel.tell("log", step, now, self._metrics.add(step, metrics))
        if now >= self._sample_gpu_at:
            self._sample_gpu(now)

    def log_image(self, step: float, name: str, image: Any) -> None:
        """Keep a figure, a PIL image, or an array or tensor of pixels, as the artifact `logged/NAME/step-N.png`."""
        if self.rank == 0:
            media.write_picture(media.logged_file(self.artifacts, name, as_step(step), ".png"), image)

    def log_table(self, step: float, name: str, table: Any) -> None:
        """Keep a data frame or a list of dicts as the artifact `logged/NAME/step-N.csv`."""
        if self.rank == 0:
            text = to_csv(self._channel.ask("scrub", media.rows_of(table)))
            media.logged_file(self.artifacts, name, as_step(step), ".csv").write_text(text, "utf-8", newline="")

    def log_text(self, step: float, name: str, text: str) -> None:
        """Keep text as the artifact `logged/NAME/step-N.txt`."""
        if self.rank == 0:
            file = media.logged_file(self.artifacts, name, as_step(step), ".txt")
            file.write_text(self._channel.ask("scrub", str(text)), "utf-8", "replace")

    def steps(self, steps: int | range, /, *, checkpoint_every: int | None = None, **state: Any) -> Iterator[int]:
        """Yield a loop's steps from wherever the trial has got to: `for step in trial.steps(100, model=model)`.

        Just before the first step, `state` and the global generators are restored from the last checkpoint. They are
        saved about once a minute, at a scheduler's rungs, on SIGTERM and at the end. Of those checkpoints, the newest
        and the one with the best objective are kept.

        Args:
            steps: How many, from 0, or a range of them.
            checkpoint_every: Also save after each multiple of this many steps.
            state: Objects with `state_dict()`, a DeepSpeed `Engine`, tensors, arrays, generators, dicts and lists.
        """
        if self._state is not None:
            raise RuntimeError("trial.steps serves one loop. Run stages as parts of it, or use trial.checkpoint.")
        self._state, self._pauses_in_log = TrainingState(state, self.rank, self.world_size), False
        steps = steps if isinstance(steps, range) else range(as_step(steps))
        return self._run_steps(steps, self._state, checkpoint_every)

    @contextmanager
    def checkpoint(self, step: float) -> Iterator[Path]:
        """Yield an empty folder to save state in. It becomes a checkpoint when the block ends.

        It carries all that was logged so far, the global generators and the working folder. In a distributed job every
        rank must enter. A scheduler may pause the trial as the block ends.
        """
        with self._checkpoint(step, automatic=False) as folder:
            yield folder

    def pin_checkpoint_to_workers(self) -> None:
        """Say, inside `checkpoint`, that only the present number of workers can load it."""
        self._pinned_workers = self.world_size

    def last_checkpoint(self) -> SavedCheckpoint | None:
        """The checkpoint to continue from, if this trial has run before. Treat its folder as read-only.

        The global generators return to their saved state as the job enters the loop that made the checkpoint.
        """
        if self._course.resumed_step is None:
            return None
        folder, saved = self._channel.ask("fetch_checkpoint")
        if saved and self._stop_waiting_for_loop is None:
            loop = loops.Loop(*saved["loop"]) if saved["loop"] else None
            self._stop_waiting_for_loop = loops.on_reaching(loop, lambda: generators.restore(saved))
        return SavedCheckpoint(self._course.resumed_step, Path(folder))

    @cached_property
    def artifacts(self) -> Path:
        """A folder for results. It outlives restarts from a checkpoint and is copied to MLflow."""
        return Path(self._channel.ask("artifacts"))

    def summarize(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Set the table that the terminal, MLflow and the report show for this trial. A row may leave out columns."""
        if self.rank == 0:
            blank = {column: "" for row in rows for column in row}
            table = json.dumps([{**blank, **row} for row in rows], default=lambda scalar: scalar.item())
            (self.artifacts / SUMMARY_FILE).write_text(json.dumps(self._channel.ask("scrub", json.loads(table))))

    def log_model(self, name: str, *, loader: str, params: Mapping[str, Any] | None = None) -> None:
        """Make the artifact folder `name` an MLflow model, `runs:/RUN_ID/name`.

        `loader` is `module:function`. Given the folder, it returns `predict(texts, **params)`.
        """
        if not all(type(default) in (bool, int, float, str) for default in (params or {}).values()):
            raise TypeError(f"A model's params must default to a bool, int, float or str, not {params!r}.")
        if self.rank == 0:
            (self.artifacts / name / MODEL_FILE).write_text(json.dumps({"loader": loader, "params": params or {}}))

    def connect_ray(self) -> None:
        """Connect to Ray, for tasks and actors that use the trial's CPUs. Under `--debug` this starts a Ray."""
        import ray

        if not ray.is_initialized():
            ray.init()

    def _without_media(self, step: int, metrics: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """Keep the pictures and tables among `metrics`, and return the rest."""
        rest = {}
        for name, value in metrics.items():
            if media.is_picture(value):
                self.log_image(step, f"{prefix}{name}", value)
            elif media.is_frame(value):
                self.log_table(step, f"{prefix}{name}", value)
            else:
                rest[name] = self._without_media(step, value, f"{prefix}{name}/") if type(value) is dict else value
        return rest

    def _is_new_best(self) -> bool:
        if self._best is None or self.rank:
            return False
        objective, lowest = self._best
        loss = objective.loss(self._metrics.series[objective.name].value)
        self._best = objective, min(loss, lowest)
        return loss < lowest

    def _run_steps(self, steps: range, state: TrainingState, checkpoint_every: int | None) -> Iterator[int]:
        remaining = steps[self._resume(steps, state) :]
        saved_at, interval_s = time.monotonic(), CHECKPOINT_INTERVAL_S
        objective, started_at, saving_s = self._course.objectives[0], saved_at, 0.0
        with preemption.deferred():
            for step in remaining:
                self._position, evaluated_before = step, self._metrics.highest_step(objective)
                yield step
                is_evaluated = self._metrics.highest_step(objective) > evaluated_before
                began, is_last = time.monotonic(), step == remaining[-1]
                # A checkpoint that is due waits a while for an evaluation, so that it can count as the best.
                is_due = began - saved_at >= interval_s * (1 if is_evaluated else 2)
                is_due |= is_last or bool(checkpoint_every and (steps.index(step) + 1) % checkpoint_every == 0)
                may_save_best = saving_s <= max(_FREE_SAVING_S, _LARGEST_BEST_SHARE * (began - started_at))
                is_due |= is_evaluated and self._is_new_best() and may_save_best
                is_preempted, is_due = any_rank(
                    self.world_size, preemption.announced.is_set(), is_due or self._has_reached_rung()
                )
                if is_due or is_preempted:
                    with self._checkpoint(step, automatic=True, evaluated=is_evaluated, may_pause=not is_last):
                        pass
                    saved_at = time.monotonic()
                    saving_s += saved_at - began
                    interval_s = max(CHECKPOINT_INTERVAL_S, (saved_at - began) / _LARGEST_SAVING_SHARE)
                if is_preempted:
                    self._channel.ask("await_checkpoints")
                    any_rank(self.world_size)  # the first rank to leave would end the others' uploads
                    self._channel.tell("preempted")
                    raise Paused

    def _resume(self, steps: range, state: TrainingState) -> int:
        """Restore the state, and return how many of `steps` are done."""
        if self._course.resumed_step is None:
            return 0
        folder, saved = self._channel.ask("fetch_checkpoint")
        if self._stop_waiting_for_loop:
            self._stop_waiting_for_loop()
        self._stop_waiting_for_loop = lambda: None
        self._position = state.load(Path(folder))
        if self._position is None:
            return 0
        if saved:
            generators.restore(saved)
        return len(range(steps.start, min(self._position + 1, steps.stop), steps.step))

    @contextmanager
    def _checkpoint(
        self, step: float, automatic: bool, evaluated: bool = False, may_pause: bool = True
    ) -> Iterator[Path]:
        step, self._pinned_workers = as_step(step), None
        if self._stop_waiting_for_loop:  # the job took another way than before
            self._stop_waiting_for_loop()
        number, folder = self._channel.ask("open_checkpoint")
        try:
            yield Path(folder)
            if self._state and self._position is not None:
                self._state.save(Path(folder), self._position)
                if self._state.is_sharded:
                    self.pin_checkpoint_to_workers()
        except BaseException:
            self._channel.ask("drop_checkpoint", number)
            raise
        any_rank(self.world_size)  # no rank is still writing to the working folder
        loop = None if automatic else loops.enclosing_loop()
        self._channel.ask("store_checkpoint", number, generators.capture() | {"loop": loop})
        any_rank(self.world_size)  # every rank's files are in place
        details = {"step": step, "workers": self._pinned_workers, "automatic": automatic, "evaluated": evaluated}
        has_reached_rung = self.rank == 0 and self._channel.ask("commit_checkpoint", number, details)
        self._pauses_in_log = False
        if any_rank(self.world_size, has_reached_rung)[0] and may_pause and os.getpid() == self._pid:
            raise Paused

    def _has_reached_rung(self, before: float = math.inf) -> bool:
        """Whether every objective has a value at or past the rung, from a step earlier than `before`."""
        rung = self._course.until
        if rung is None or self.rank:
            return False
        steps = map(self._metrics.highest_step, self._course.objectives)
        return all(rung <= step < before for step in steps) and os.getpid() == self._pid

    def _sample_gpu(self, now: float) -> None:
        self._sample_gpu_at = now + _GPU_SAMPLE_INTERVAL_S
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            reserved = sum(map(torch.cuda.memory_reserved, range(torch.cuda.device_count())))
            self._channel.tell("system", {"gpu_memory_reserved_megabytes": reserved / 1e6})
