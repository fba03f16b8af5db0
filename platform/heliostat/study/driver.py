"""Turn the trials that are due into attempts for an executor, and the attempts' ends into results and retries."""

import sys
import time
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress

from heliostat.cluster.connection import Cluster
from heliostat.results import StudyStatus
from heliostat.sources.nearby import missing_data_hint, sought
from heliostat.sources.reads.saves import SharedSaves
from heliostat.spec.objective import missing_objective
from heliostat.storage.history import History
from heliostat.storage.leases import Launch
from heliostat.storage.records import AttemptEnd, Reads, StudyState
from heliostat.storage.studies import StudyStore
from heliostat.storage.trials import TrialStore
from heliostat.study.arrivals import Arrivals, ProgramArrivals
from heliostat.study.deaths import DEATHS_WITHOUT_PROGRESS, Deaths
from heliostat.study.display import Display, Pulse, RunningTrial
from heliostat.study.halting import Halt
from heliostat.study.lookout import Lookout, Running
from heliostat.study.metering import Meter
from heliostat.study.options import RUNNING_OPTIONS
from heliostat.study.plan import Plan
from heliostat.study.reuse import RankedReads, Reuse
from heliostat.study.starting import Starter
from heliostat.study.steering import DueTrial, Steering
from heliostat.study.supply import TrialSupply
from heliostat.tracking.writer import BackgroundWriter
from heliostat.trial.attempt import CALLED_OFF, Attempt
from heliostat.trial.rhythm import Rhythm
from heliostat_base.errors import UsageError

_POLL_INTERVAL_S = 0.5
_STOPS_INTERVAL_S, _BUCKET_STOPS_INTERVAL_S = 1.0, 5.0
_SURVEY_INTERVAL_S = 5.0
_BUCKET_STATE_INTERVAL_S = 30.0
_STARTS_AT_ONCE = 48  # more would keep the first of them waiting
_STOPPED = "Stopped by `heliostat stop`."


class Driver:
    """Holds the trials' leases, and watches retries, stalls and caps.

    It decides in one thread. The requests that concern one trial alone are made for many trials side by side.
    """

    def __init__(
        self,
        plan: Plan,
        study: StudyStore,
        launch: Launch,
        cluster: Cluster,
        reuse: Reuse,
        display: Display,
        writer: BackgroundWriter,
    ) -> None:
        self._plan, self._study, self._launch, self._cluster = plan, study, launch, cluster
        self._reuse, self._display, self._writer = reuse, display, writer
        self._storage = plan.home.root
        self.halt = Halt(on_signal=self._storage.patience.hurry)
        self._is_mixed = study.is_mixed
        earlier = History.of(study).trial_ids if plan.yardstick or reuse.has_looked_outside else ()
        stored = map(plan.home.trial, earlier if plan.yardstick else ())
        self._arrivals = ProgramArrivals(plan, stored) if plan.program else Arrivals(plan)
        self._supply = TrialSupply(plan, study, launch, reuse)
        parts = plan, study, self._supply, writer.touch
        if plan.search.budget:
            from heliostat.study.racing import RaceSteering  # which imports SciPy

            self._steering: Steering | RaceSteering = RaceSteering(*parts, self._arrivals)
        else:
            self._steering = Steering(*parts)
        # A scheduler that decides as each config arrives can judge a program that cannot pause while it runs.
        is_prompt = plan.yardstick and not self._steering.scheduler.admits_all_first
        self._live = self._steering if is_prompt and isinstance(self._steering, Steering) else None
        self._lookout = Lookout(
            plan.home, Rhythm(self._storage.is_bucket, bool(self._live), plan.options.stall_timeout)
        )
        self._stops, self._stops_at = study.stops(), 0.0
        self._launched_at = time.time()
        self._starter = Starter(plan, study, launch.id, reuse, self._steering.scheduler, display)
        self._pointed_out: set[str] = set()
        self._ranked_reads, self._saves = RankedReads(), SharedSaves()
        self._running: dict[str, Running] = {}
        self._ready: deque[DueTrial] = deque()
        self._unleased: set[str] = set()  # of the ready ones: new, so that nothing need be asked before their start
        self._just_ended: dict[str, TrialStore] = {}  # as they stand, read side by side
        self._busy: list[DueTrial] = []  # another launch, or an equal config, holds the lease
        self._failures: Counter[str] = Counter()
        self._deaths = Deaths()
        self._given_up: set[str] = set()
        self._meter = Meter(plan, study.state())
        self._is_closed = False
        self._poll_at = self._survey_at = self._saved_at = 0.0
        self._slots = plan.capacity.slots(plan.resources)
        self._dead_nodes = cluster.dead_nodes()
        for trial_id in earlier:  # few are offered again
            self._note_stored(plan.home.trial(trial_id))

    @property
    def done(self) -> bool:
        return not (self._running or self.has_work() or (self._busy and not self.halt.status))

    @property
    def has_succeeded(self) -> bool:
        return not (self.halt.status or self._given_up or self._steering.capped)

    def has_work(self, wanted: int = 1) -> bool:
        """Whether a trial needs computing now. Whatever storage can answer is settled on the way."""
        with self._launch.releasing_late():
            for passed_over in [each for each in self._ready if not self._live.awaits(each)] if self._live else ():
                self._withdraw(passed_over)
            while not self.halt.status and len(self._ready) < wanted:
                due = self._steering.next_trial()
                if due is None:
                    break
                self._offer(due)
        return bool(self._ready) and not self.halt.status

    def next_attempts(self) -> list[Attempt]:
        """Store the starts of the next attempts and return them. There are none if the cluster is full."""
        limit = min(max(self._slots, 1), self._plan.options.max_concurrent or sys.maxsize)
        wanted = 1 if self._plan.options.debug else min(limit - len(self._running), _STARTS_AT_ONCE)
        if wanted <= 0 or not self.has_work(wanted):
            return []
        starting = [self._ready.popleft() for _ in range(min(wanted, len(self._ready)))]
        attempts = self._storage.map(self._begin, starting)
        for due, attempt in zip(starting, attempts, strict=True):
            self._unleased.discard(due.id)
            if attempt:
                self._running[due.id] = Running(due, attempt)
                self._writer.touch(due.id)
            else:
                self._busy.append(due)
        return list(filter(None, attempts))

    def finish_attempts(self, ends: Iterable[tuple[Attempt, AttemptEnd]]) -> None:
        """Store the ends of attempts, and restart each one's trial or pass its result on."""
        judged = []
        for attempt, end in ends:
            running = self._running.get(attempt.trial)
            if running and running.attempt.number == attempt.number:  # or it was closed as stalled or interrupted
                judged.append((running, self._judge(running, end)))
        self._store_ends(judged)
        trials = self._storage.map(self._read_ahead, (running.trial for running, _ in judged))
        self._just_ended = {each.id: each for each in trials}
        with self._launch.releasing_late():
            for running, end in judged:
                self._go_on(running, end)
        self._just_ended = {}

    def poll(self) -> list[Attempt]:
        """Look at the running trials and the caps, and return the attempts that the executor must kill."""
        killed = []
        began = time.monotonic()
        if began >= self._poll_at and not self.halt.status:
            self._heed_stops()
            for grown in self._lookout.look(self._running.values()):
                assert grown.progress
                self._writer.note_growth(grown.trial.id, grown.attempt.number, grown.progress.segments)
            for running in list(self._running.values()):
                self._show_notices(running, running.progress.notices if running.progress else [])
                if end := self._end_if_stopped(running) or self._lookout.end_if_stalled(running):
                    self.finish_attempts([(running.attempt, end)])
                    killed.append(running.attempt)
                elif self._live and running.looked_at >= began:
                    self._judge_on_the_way(running, self._live)
            has_more = self._running or self._ready or self._busy
            if has_more and (cap := self._meter.reached_cap(self._running.values())):
                self.halt.set("capped", cap)
            if began >= self._survey_at:
                self._survey()
            busy, self._busy = self._busy, []
            with self._launch.releasing_late():
                for due in busy:
                    self._offer(due)
            shown = [RunningTrial(each.trial.name, each.progress) for each in self._running.values()]
            done, spent = self._steering.done_count, self._steering.spent
            self._display.pulse(Pulse(done, len(self._given_up), len(self._busy), shown, spent))
            # On a slow bucket with many trials, looking must not crowd out starting them.
            rest_s = min(4 * (time.monotonic() - began), _SURVEY_INTERVAL_S)
            self._poll_at = time.monotonic() + max(_POLL_INTERVAL_S / (3 if self._live else 1), rest_s)
        if self.halt.status:
            killed += [running.attempt for running in self._running.values()]
            self.close()
        return killed

    def close(self, conclusion: str | None = None) -> None:
        """Store how the study ended. Only the first call counts."""
        if self._is_closed:
            return
        self._is_closed = True
        with suppress(OSError):  # an attempt with no end and no launch reads as interrupted too
            left = self._running.values()
            self._store_ends([(each, each.end(status="interrupted", error=self.halt.message)) for each in left])
        if self.halt.status:
            self.save_state(self.halt.status, self.halt.message)
            if self.halt.status == "interrupted":
                self._display.halted(self._study.id, str(self.halt.message))
        elif self._given_up:
            self.save_state("failed")
        elif self._steering.capped:
            self.save_state("capped", f"It reached --max-trials {self._plan.options.max_trials}.")
        else:
            self.save_state("finished", conclusion=conclusion)

    def save_state(self, status: StudyStatus, message: str | None = None, conclusion: str | None = None) -> None:
        seconds, gpu_seconds = self._meter.usage(self._running.values())
        state = StudyState(
            status=status,
            launch=self._launch.id,
            updated_at=time.time(),
            launched_at=self._launched_at,
            seconds=seconds,
            gpu_seconds=gpu_seconds,
            message=message,
            conclusion=conclusion,
            options=self._plan.options.model_dump(include=RUNNING_OPTIONS, exclude_defaults=True),
        )
        self._study.folder.save("state.json", state)
        self._saved_at = time.monotonic()
        if status != "running":
            self._writer.touch(urgent=True)

    def _begin(self, due: DueTrial) -> Attempt | None:
        """Store an attempt's start. Return None if the trial was new, and another launch has got to it first."""
        if not self._launch.try_lease(due.id):
            return None
        trial = self._plan.home.trial(due.id).frozen()
        if trial.id in self._unleased and trial.last_attempt():
            self._launch.release(trial.id)
            return None
        judging = {"yardstick": self._arrivals.yardstick, "runs_on": self._live is not None}
        return self._starter.begin(due, trial).model_copy(update=judging)

    def _judge(self, running: Running, end: AttemptEnd) -> AttemptEnd:
        """Return an attempt's end as it is to be stored."""
        trial = self._plan.home.trial(running.trial.id)
        has_result = end.status in ("finished", "paused")
        if has_result and (error := self._read_changed_file(end) or self._loaded_from_another(trial.id, end)):
            end = end.model_copy(update={"status": "failed", "error": error, "bad_input": True})
        if self._plan.program:
            end = self._judge_program(trial, end)
        if end.status == "lost":
            return self._judge_loss(running, trial, end)
        if end.status == "failed":
            self._failures[trial.id] += 1
        return end

    def _read_ahead(self, due: DueTrial) -> TrialStore:
        """Return a trial that remembers what `_offer` is about to read of it."""
        trial = self._plan.home.trial(due.id).frozen()
        if self._storage.is_bucket and trial.last_attempt() and self._arrivals.needs_curves(due.until):
            trial.curves()
        return trial

    def _go_on(self, running: Running, end: AttemptEnd) -> None:
        due, trial = running.trial, self._just_ended[running.trial.id]
        self._show_notices(running, end.notices)
        has_retry = 0 < self._failures[trial.id] <= self._plan.options.retries
        if end.status == "lost" or (end.status == "failed" and has_retry and not end.bad_input):
            self._display.notice(f"Restarting {due.name} from its last checkpoint. {end.error}")
            for reads in trial.reads_at(trial.newest_checkpoint()):  # its curve must not go on with other data
                self._conflict(reads)
            self._ready.appendleft(due)
            return
        self._launch.release(trial.id)
        if end.status == "failed":
            self._give_up(due, str(end.error))
        self._offer(due)

    def _withdraw(self, due: DueTrial) -> None:
        self._ready.remove(due)
        self._unleased.discard(due.id)
        self._launch.release(due.id)

    def _offer(self, due: DueTrial) -> None:
        """Settle a trial from storage if it has arrived there, and otherwise queue it under its lease."""
        trial, running = self._plan.home.trial(due.id), self._running.get(due.id)
        if self._live and not self._live.awaits(due):
            return
        if self._live and running and running.trial.config is due.config:  # it has run on past the rung before
            running.trial = due
            return
        if trial.id in self._given_up or (trial.id in self._stops and not trial.is_finished()):
            self._steering.arrive(due, None)
            return
        if self._supply.take_new(trial.id):
            self._unleased.add(trial.id)
            self._ready.append(due)
            return
        finished = self._reuse.finished(trial.id)  # nothing changes such a trial, so it needs no lease
        is_taken = self._launch.holds(trial.id) or trial.id in self._unleased
        if is_taken or not (finished or self._launch.try_lease(trial.id)):
            self._busy.append(due)
            return
        trial = finished or self._just_ended.get(trial.id) or trial.frozen()
        last = trial.last_attempt()
        if not self._is_mixed and self._reuse.why_stale_after(trial, last):
            self._launch.release(trial.id)
            self._offer(self._steering.renew(due))
            return
        self._note_stored(trial)
        values = self._arrivals.values(trial, last, due.until)
        if values is None:
            self._ready.append(due)
            return
        self._launch.release(trial.id)
        omission = missing_objective(self._plan.search.objectives, values)
        if omission:
            self._give_up(due, omission)  # for this study alone: another may rank it by what it did log
            self._arrivals.check_objectives()
        self._steering.arrive(due, None if omission else values)

    def _judge_on_the_way(self, running: Running, steering: Steering) -> None:
        """Let a program that cannot pause arrive at its rung as it runs, and call it off if its config is pruned."""
        due, pace = running.trial, running.progress and running.progress.pace
        if not pace or pace.pauses:
            return
        trial = self._plan.home.trial(due.id)
        if steering.awaits(due):
            assert isinstance(self._arrivals, ProgramArrivals)
            values = self._arrivals.at_rung(trial, pace, due.until)
            if values is None:
                return
            # Seeds that still wait for a worker cannot be waited for: this one would be at its end by then.
            others = (each.trial for each in self._running.values() if each is not running)
            steering.arrive(due, values, is_last=not any(e.config is due.config and steering.awaits(e) for e in others))
        if following := steering.next_for(due):
            running.trial = following
        elif due.config.state == "pruned" and not running.is_called_off:
            running.is_called_off = True
            trial.attempt_folder(running.attempt.number).write(CALLED_OFF, b"", durable=False)

    def _judge_program(self, trial: TrialStore, end: AttemptEnd) -> AttemptEnd:
        """Return a program's end with a word on the data that it lacked, which only the launch's machine can see."""
        snapshot = self._plan.snapshot
        self._starter.starting_clean |= {trial.id} if end.starts_clean else set()
        if end.status == "failed" and end.bad_input:
            self.halt.fail(UsageError(str(end.error)))
        if end.status == "failed":
            hint = missing_data_hint(
                snapshot, f"{end.traceback or ''}\n{end.error}", end.reads, self._plan.resolver.placed
            )
            return end.model_copy(update={"error": f"{str(end.error).rstrip('.')}. {hint}"}) if hint else end
        for path in set(sought(snapshot, end.reads, self._plan.resolver.placed)) - self._pointed_out:
            self._pointed_out.add(path)
            self._display.notice(
                f"A trial looked for {path}, and saw less than you have. If it needs that, add --input {path}"
            )
        return end

    def _note_stored(self, trial: TrialStore) -> None:
        """Have later results compared with what a trial of an earlier launch read and saved."""
        for reads in self._reuse.checked_reads(trial):
            self._conflict(reads)
        if end := self._reuse.checked_saves(trial):
            self._loaded_from_another(trial.id, end)

    def _conflict(self, reads: Reads) -> str | None:
        return None if self._is_mixed else self._ranked_reads.add(reads)

    def _read_changed_file(self, end: AttemptEnd) -> str | None:
        """Stop the study if an earlier result saw one of this one's files otherwise, and return the reason."""
        if not (path := end.reads and self._conflict(end.reads)):
            return None
        error = f"{path} has changed during the study. Run the same command again, to rank on its present content."
        self.halt.set("failed", error)
        return error

    def _loaded_from_another(self, trial: str, end: AttemptEnd) -> str | None:
        """Stop the study if two of its trials share a checkpoint. Return the reason if this one loaded it."""
        if not (shared := self._saves.add(trial, end)):
            return None
        error = (
            f"Trials share {shared[0]}, so one loads what another has saved. Give each its own, by a relative path or "
            "with {dir} in the option that names it. If it is made once for all of them, run again with --fresh."
        )
        self.halt.set("failed", error)
        return error if shared[1] else None

    def _give_up(self, due: DueTrial, reason: str) -> None:
        self._given_up.add(due.id)
        self._display.notice(f"{due.name} failed. {reason}")

    def _show_notices(self, running: Running, notices: list[str]) -> None:
        for notice in notices[running.shown_notices :]:
            self._display.notice(f"{running.trial.name}: {notice}")
        running.shown_notices = max(running.shown_notices, len(notices))

    def _store_ends(self, ends: list[tuple[Running, AttemptEnd]]) -> None:
        def store(running: Running, end: AttemptEnd) -> None:
            self._plan.home.trial(running.trial.id).end_attempt(running.attempt.number, end)
            self._writer.touch(running.trial.id, urgent=not self._storage.is_bucket)

        for running, end in ends:
            del self._running[running.trial.id]
            self._meter.ended_seconds += end.seconds
        self._storage.map(lambda each: store(*each), ends)

    def _judge_loss(self, running: Running, trial: TrialStore, end: AttemptEnd) -> AttemptEnd:
        """Return a lost attempt's end, as a failure if its trial keeps dying at one checkpoint."""
        update: dict = {"seconds": end.seconds or running.seconds}
        self._survey()
        if self._deaths.add(trial.id, trial.frozen().newest_checkpoint(), end.nodes, self._dead_nodes):
            self._failures[trial.id] = 0  # retries are for errors, and these were retries already
            error = f"It died {DEATHS_WITHOUT_PROGRESS} times with no new checkpoint. {end.error}"
            update |= {"status": "failed", "error": error}
        return end.model_copy(update=update)

    def _heed_stops(self) -> None:
        """Act on `heliostat stop`, for the study and for trials that wait for a worker."""
        if time.monotonic() < self._stops_at:
            return
        interval_s = _BUCKET_STOPS_INTERVAL_S if self._storage.is_bucket else _STOPS_INTERVAL_S
        self._stops, self._stops_at = self._study.stops(), time.monotonic() + interval_s
        if self._launch.id in self._stops:
            self.halt.set("interrupted", _STOPPED)
        for due in [each for each in self._ready if each.id in self._stops]:
            self._withdraw(due)
            self._offer(due)

    def _end_if_stopped(self, running: Running) -> AttemptEnd | None:
        if running.trial.id not in self._stops:
            return None
        self._display.notice(f"{running.trial.name}: {_STOPPED}")
        return running.end(status="interrupted", error=_STOPPED)

    def _survey(self) -> None:
        """Check the cluster's size and the study's lease, and store the usage so far."""
        self._survey_at = time.monotonic() + _SURVEY_INTERVAL_S
        self._slots = self._cluster.capacity().slots(self._plan.resources)
        dead_nodes = self._cluster.dead_nodes()
        if dead_nodes - self._dead_nodes:
            self._display.notice("A node has left the cluster. Any trial that it ran continues elsewhere.")
        self._dead_nodes |= dead_nodes  # Ray forgets the oldest
        is_recent = time.monotonic() - self._saved_at < _BUCKET_STATE_INTERVAL_S
        if self._storage.is_bucket and is_recent and self._storage.patience.troubled_at < self._saved_at:
            return
        if not self._launch.still_holds(self._study.id):
            raise UsageError("Another launch took this study over while this one could not reach the home.")
        self.save_state("running")
