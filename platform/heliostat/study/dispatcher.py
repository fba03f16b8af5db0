"""Turn a study's tasks into legs for workers, and their ends into stored outcomes, retries and arrivals."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from heliostat.cluster.connection import Cluster
from heliostat.search.scales import ScaleCheck
from heliostat.search.strategy import Means
from heliostat.spec.objective import missing_objective
from heliostat.spec.redaction import mask_uris
from heliostat.storage.leases import Launch
from heliostat.storage.records import AttemptEnd, AttemptStart, Checkpoint, Progress, Reads, StudyState
from heliostat.storage.studies import StudyStore
from heliostat.storage.trials import Attempt, TrialStore
from heliostat.study.director import Director, Task
from heliostat.study.display import Display, Pulse, RunningTrial
from heliostat.study.options import RUNNING_OPTIONS
from heliostat.study.plan import Plan
from heliostat.study.reuse import Reuse
from heliostat.trial.leg import Leg
from heliostat.trial.monitor import longest_tick_s
from heliostat_base.errors import UsageError

# A worker that keeps dying on a healthy node, with no new checkpoint between, has a bug or too little memory.
DEATHS_WITHOUT_PROGRESS = 5
_FINISHED_BEFORE_COMPLAINT = 5
_POLL_INTERVAL_S = 0.5
_SURVEY_INTERVAL_S = 5.0


@dataclass
class _Running:
    task: Task
    leg: Leg
    progress: Progress | None = None
    changed_at: float = math.inf  # by the driver's clock, which the worker's may differ from
    began_at: float = math.inf
    shown_notices: int = 0

    @property
    def seconds(self) -> float:
        return max(0.0, time.monotonic() - self.began_at)


@dataclass
class Halt:
    """Why a study must stop early. Signal handlers set it, so setting it does nothing else."""

    on_halt: Callable[[str], None]  # called once, when the study has taken note
    status: Literal["interrupted", "capped", "failed"] | None = None
    message: str | None = None
    error: Exception | None = field(default=None, repr=False)

    def set(
        self, status: Literal["interrupted", "capped", "failed"], message: str, error: Exception | None = None
    ) -> None:
        if self.status is None:
            self.status, self.message, self.error = status, message, error


class Dispatcher:
    def __init__(
        self,
        plan: Plan,
        study: StudyStore,
        launch: Launch,
        cluster: Cluster,
        reuse: Reuse,
        display: Display,
        halt: Halt,
        on_change: Callable[..., None],
    ) -> None:
        self._plan, self._study, self._launch, self._cluster = plan, study, launch, cluster
        self._display, self.halt, self._on_change = display, halt, on_change
        self._reuse, self._is_mixed = reuse, study.is_mixed
        self._director = Director(plan, study, launch, reuse, on_change)
        self._running: dict[str, _Running] = {}
        self._ready: deque[Task] = deque()
        self._busy: list[Task] = []  # another launch, or another candidate, has the trial
        self._failures: Counter[str] = Counter()
        self._deaths: Counter[tuple[str, str | None]] = Counter()
        self._given_up: set[str] = set()
        self._logged: set[str] = set()
        self._finished: set[str] = set()
        self._scales = plan.budget and ScaleCheck(plan.budget_field, plan.budget, plan.first_rung, plan.planned_trials)
        self._earlier, self._is_closed = study.state(), False
        self._began_at, self._worker_seconds = time.monotonic(), 0.0
        self._poll_at = self._survey_at = 0.0
        self._slots, self._dead_nodes = plan.capacity.slots(plan.resources), cluster.dead_nodes()

    @property
    def done(self) -> bool:
        return not (self._running or self.has_work() or (self._busy and not self.halt.status))

    def has_work(self) -> bool:
        """Whether a trial needs computing now. Whatever storage can answer is settled on the way."""
        while not self.halt.status and not self._ready:
            task = self._director.next_task()
            if task is None:
                break
            self._offer(task)
        return bool(self._ready) and not self.halt.status

    def next_leg(self) -> Leg | None:
        limit = min(max(self._slots, 1), self._plan.options.max_concurrent or math.inf)
        if len(self._running) >= limit or not self.has_work():
            return None
        task = self._ready.popleft()
        trial, candidate, plan = self._plan.home.trial(task.member.trial), task.candidate, self._plan
        own = trial.newest_checkpoint()
        replaced, donor = candidate.handover.get(trial.id, (None, None))
        donor = donor if own and own.name == replaced else None
        donor = donor or (self._checkpoint_to_debug(task) if plan.options.debug and not own else None)
        check_worker_count(donor or own, plan.resources.workers)
        point = plan.resolver.resolve(candidate.values)
        start = AttemptStart(
            launch=self._launch.id,
            study=self._study.id,
            started_at=time.time(),
            resources=plan.resources,
            code=plan.code,
            parent=own,
            donor=donor,
        )
        if self._is_mixed and self._reuse.why_stale(trial):
            trial.folder.write("mixed", b"")
        leg = Leg(
            trial=trial.id,
            attempt=trial.begin_attempt(start),
            seed=task.member.seed,
            config=point.config,
            inputs=point.inputs,
            resume_from=donor or own,
            until=candidate.until,
            needs_checkpoint=self._director.scheduler.has_history,
            series=self._director.scheduler.series(candidate.donor if donor else candidate.number, candidate.values),
        )
        self._running[trial.id] = _Running(task, leg)
        self._on_change(trial.id)
        return leg

    def finish_leg(self, leg: Leg, end: AttemptEnd) -> None:
        running = self._running.get(leg.trial)
        if running is None or running.leg.attempt != leg.attempt:
            return  # already closed as stalled or interrupted
        trial = self._plan.home.trial(leg.trial)
        if end.status in ("finished", "paused") and end.reads and (path := self._conflict(end.reads)):
            error = f"{path} has changed during the study. Run the same command again, to rank on its present content."
            self.halt.set("failed", error)
            end = end.model_copy(update={"status": "failed", "error": error, "bad_input": True})
        if end.status == "lost":
            end = self._judge_loss(running, trial, end)
        elif end.status == "failed":
            self._failures[trial.id] += 1
        self._end_attempt(running, end)
        self._show_notices(running, end.notices)
        name = running.task.name
        if end.status == "lost" or (
            end.status == "failed" and not end.bad_input and 0 < self._failures[trial.id] <= self._plan.options.retries
        ):
            self._display.notice(f"Restarting {name} from its last checkpoint. {end.error}")
            for reads in trial.reads_at(trial.newest_checkpoint()):  # its curve must not go on with other data
                self._conflict(reads)
            self._ready.appendleft(running.task)
            return
        self._launch.release(trial.id)
        if end.status == "failed":
            self._give_up(running.task, str(end.error))
        self._offer(running.task)

    def poll(self) -> list[Leg]:
        """Look at the running trials and the caps. Returns the legs whose workers must be killed."""
        killed, began = [], time.monotonic()
        if began >= self._poll_at and not self.halt.status:
            killed = [running.leg for running in list(self._running.values()) if self._has_stalled(running)]
            self._check_caps()
            if began >= self._survey_at:
                self._survey()
            busy, self._busy = self._busy, []
            for task in busy:
                self._offer(task)
            self._display.pulse(self._pulse())
            # On a slow bucket with many trials, looking must not crowd out dispatching.
            self._poll_at = time.monotonic() + max(_POLL_INTERVAL_S, 10 * (time.monotonic() - began))
        if self.halt.status:
            killed += [running.leg for running in self._running.values()]
            self.close()
        return killed

    @property
    def halted(self) -> bool:
        return self.halt.status is not None

    def halt_for(self, error: Exception) -> None:
        self.halt.set(
            "failed", mask_uris(str(error) if isinstance(error, UsageError | OSError) else repr(error)), error
        )

    @property
    def has_succeeded(self) -> bool:
        return not (self.halt.status or self._given_up or self._director.capped)

    def close(self, conclusion: str | None = None) -> None:
        """Store how the study ended. Only the first call counts."""
        if self._is_closed:
            return
        self._is_closed = True
        for running in list(self._running.values()):
            end = AttemptEnd(
                status="interrupted", ended_at=time.time(), seconds=running.seconds, error=self.halt.message
            )
            with suppress(OSError):  # an attempt with no end and no launch reads as interrupted too
                self._end_attempt(running, end)
        if self.halt.status:
            self.save_state(self.halt.status, self.halt.message)
            if self.halt.status == "interrupted":
                self.halt.on_halt(str(self.halt.message))
        elif self._given_up:
            self.save_state("failed")
        elif self._director.capped:
            self.save_state("capped", f"It reached --max-trials {self._plan.options.max_trials}.")
        else:
            self.save_state("finished", conclusion=conclusion)

    def save_state(
        self,
        status: Literal["running", "finished", "failed", "interrupted", "capped"],
        message: str | None = None,
        conclusion: str | None = None,
    ) -> None:
        seconds, gpu_seconds = self._usage()
        state = StudyState(
            status=status,
            launch=self._launch.id,
            updated_at=time.time(),
            seconds=seconds,
            gpu_seconds=gpu_seconds,
            message=message,
            conclusion=conclusion,
            options=self._plan.options.model_dump(include=RUNNING_OPTIONS, exclude_defaults=True),
        )
        self._study.folder.save("state.json", state)
        self._on_change(urgent=status != "running")

    def _offer(self, task: Task) -> None:
        """Settle a task from storage, or else queue it under the trial's lease."""
        trial = self._plan.home.trial(task.member.trial)
        if trial.id in self._given_up:
            return self._director.arrive(task, None)
        if self._launch.holds(trial.id) or not self._launch.try_lease(trial.id):
            return self._busy.append(task)
        last = trial.last_attempt()
        if not self._is_mixed and self._reuse.why_stale_after(trial, last):
            self._launch.release(trial.id)
            return self._offer(self._director.renew(task))
        for reads in self._reuse.checked_reads(trial):
            self._conflict(reads)
        values = self._arrival(trial, last, task.candidate.until)
        if values is None:
            return self._ready.append(task)
        self._launch.release(trial.id)
        if omission := missing_objective(self._plan.search.objectives, values):
            self._give_up(task, omission)  # for this study alone: another may rank it by what it did log
            self._check_objectives()
            return self._director.arrive(task, None)
        return self._director.arrive(task, values)

    def _conflict(self, reads: Reads) -> str | None:
        return None if self._is_mixed else self._reuse.admit(reads)

    def _give_up(self, task: Task, reason: str) -> None:
        self._given_up.add(task.member.trial)
        self._display.notice(f"{task.name} failed. {reason}")

    def _show_notices(self, running: _Running, notices: list[str]) -> None:
        for notice in notices[running.shown_notices :]:
            self._display.notice(f"{running.task.name}: {notice}")
        running.shown_notices = max(running.shown_notices, len(notices))

    def _checkpoint_to_debug(self, task: Task) -> Checkpoint | None:
        """Where an ordinary launch left this trial unfinished, so that a late failure is reached at once."""
        ordinary = replace(self._plan, options=self._plan.options.model_copy(update={"debug": False}))
        key = ordinary.trial_key(ordinary.resolver.resolve(task.candidate.values), task.member.seed)
        trial = None if self._plan.options.fresh else self._reuse.trial(key)
        checkpoint = trial.newest_checkpoint() if trial and not trial.is_finished() else None
        if checkpoint:
            self._display.notice(f"Starting at step {checkpoint.step}, from the unfinished trial {checkpoint.trial}.")
        return checkpoint

    def _arrival(self, trial: TrialStore, last: Attempt | None, rung: int | None) -> Means | None:
        """The objectives at the first step from `rung` on, or all last values. None if the trial is not there yet."""
        names = [objective.name for objective in self._plan.search.objectives]
        end = last.end if last else None
        # Rows after the last checkpoint of a broken attempt may yet be superseded, so they are no evidence.
        if end is None or end.status not in ("finished", "paused"):
            return None
        final = end.metrics if end.status == "finished" else None
        if final is not None:
            self._logged |= final.keys()
            self._finished.add(trial.id)
        if not self._scales:
            return final
        curves = trial.curves()
        if (curve := curves.get(names[0])) and math.isfinite(curve.values[-1]):
            self._scales.check(trial.id, names[0], curve.steps.tolist(), None if final is None else end.step)
        reached = {
            name: float(curve.values[position])
            for name in names
            if rung is not None
            and (curve := curves.get(name))
            and (position := np.searchsorted(curve.steps, rung)) < len(curve.steps)
        }
        return reached if len(reached) == len(names) else final

    def _check_objectives(self) -> None:
        """End a study whose trials all lack an objective. Not at the first: some configs may return early."""
        omission = missing_objective(self._plan.search.objectives, self._logged)
        if omission and len(self._finished) >= _FINISHED_BEFORE_COMPLAINT:
            raise UsageError(omission)

    def _end_attempt(self, running: _Running, end: AttemptEnd) -> None:
        del self._running[running.leg.trial]
        self._worker_seconds += end.seconds
        self._plan.home.trial(running.leg.trial).end_attempt(running.leg.attempt, end)
        self._on_change(running.leg.trial)

    def _judge_loss(self, running: _Running, trial: TrialStore, end: AttemptEnd) -> AttemptEnd:
        update: dict = {"seconds": end.seconds or running.seconds}
        checkpoint = trial.newest_checkpoint()
        self._deaths[place := (trial.id, checkpoint.name if checkpoint else None)] += 1
        self._survey()
        if self._deaths[place] >= DEATHS_WITHOUT_PROGRESS:
            self._failures[trial.id] = 0  # retries are for errors, and these were retries already
            error = f"It died {DEATHS_WITHOUT_PROGRESS} times with no new checkpoint. {end.error}"
            update |= {"status": "failed", "error": error}
        return end.model_copy(update=update)

    def _has_stalled(self, running: _Running) -> bool:
        progress, now = (
            self._plan.home.trial(running.leg.trial).progress(running.leg.attempt),
            time.monotonic(),
        )
        if progress and (running.progress is None or progress.active_at != running.progress.active_at):
            running.changed_at, running.began_at = now, min(running.began_at, now)
        running.progress = progress or running.progress
        self._show_notices(running, progress.notices if progress else [])
        timeout = self._plan.options.stall_timeout
        if not (progress and timeout and now - running.changed_at > timeout + longest_tick_s(timeout)):
            return False
        where = "since it started" if progress.step is None else f"after step {progress.step}"
        error = f"Stalled: it logged nothing for {timeout:g} s {where}."
        end = AttemptEnd(
            status="failed",
            ended_at=time.time(),
            seconds=running.seconds,
            error=error,
            traceback=progress.stack,
        )
        self.finish_leg(running.leg, end)
        return True

    def _usage(self) -> tuple[float, float]:
        """Wall and GPU seconds, over all of the study's launches."""
        resources, earlier = self._plan.resources, self._earlier
        worker_seconds = self._worker_seconds + sum(running.seconds for running in self._running.values())
        return (
            (earlier.seconds if earlier else 0) + time.monotonic() - self._began_at,
            (earlier.gpu_seconds if earlier else 0) + worker_seconds * resources.gpus * resources.workers,
        )

    def _check_caps(self) -> None:
        (seconds, gpu_seconds), options = self._usage(), self._plan.options
        if not (self._running or self._ready or self._busy):
            return
        if seconds >= (options.max_time or math.inf):
            self.halt.set("capped", f"It reached --max-time {options.max_time:g}s.")
        elif gpu_seconds / 3600 >= (options.max_gpu_hours or math.inf):
            self.halt.set("capped", f"It reached --max-gpu-hours {options.max_gpu_hours:g}.")

    def _survey(self) -> None:
        self._survey_at = time.monotonic() + _SURVEY_INTERVAL_S
        if not self._launch.still_holds(self._study.id):
            raise UsageError("Another launch took this study over while this one could not reach the home.")
        self._slots, dead_nodes = self._cluster.capacity().slots(self._plan.resources), self._cluster.dead_nodes()
        if dead_nodes > self._dead_nodes:
            # Ray reports a worker's death some seconds before its node's, so those deaths are forgiven late.
            self._display.notice("A node has left the cluster. Any trial that it ran continues elsewhere.")
            self._deaths.clear()
        self._dead_nodes = dead_nodes
        self.save_state("running")

    def _pulse(self) -> Pulse:
        running = [RunningTrial(each.task.name, each.progress) for each in self._running.values()]
        done = sum(
            len(each.members) if each.state in ("ended", "pruned") else len(each.arrivals) * (each.until is None)
            for each in self._director.candidates
        )
        return Pulse(done, len(self._given_up), len(self._busy), running)


def check_worker_count(checkpoint: Checkpoint | None, workers: int) -> None:
    if checkpoint and checkpoint.workers not in (None, workers):
        raise UsageError(
            f"Trial {checkpoint.trial} has a checkpoint that is sharded over {checkpoint.workers} workers, and this "
            f"launch has {workers}. Continue with --workers {checkpoint.workers}, or start again with --fresh."
        )
