"""Run attempts, each in a process and a folder of its own, and say how each ended."""

import os
import select
import shutil
import signal
import tempfile
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from heliostat.cluster.place import RayPlace
from heliostat.data.settings import split_settings
from heliostat.sources.inputs import InPlace, locate
from heliostat.sources.reads.evidence import Evidence
from heliostat.sources.reads.ledger import Ledger
from heliostat.sources.reads.observation import Observation
from heliostat.sources.snapshot import FUNCTION
from heliostat.spec.redaction import Scrubber
from heliostat.spec.trees import leaves
from heliostat.storage.home import machine_folder
from heliostat.storage.records import CHANGED, AttemptEnd, Saves
from heliostat.trial.attempt import Attempt, Context, revealed
from heliostat.trial.folder import WorkFolder, claim, put_away
from heliostat.trial.rhythm import Rhythm
from heliostat.trial.start import Course, Start
from heliostat.trial.supervision import environment
from heliostat.trial.supervision.desk import Desk
from heliostat.trial.supervision.launcher import Launcher
from heliostat.trial.supervision.monitor import Monitor
from heliostat.trial.supervision.process import AttemptProcess
from heliostat.trial.supervision.program_desk import ProgramDesk
from heliostat_base.errors import UsageError

_NEWS_INTERVAL_S = 0.1
# How long the threads and children of a job may take once its function has returned, or has been unwound.
_EXIT_GRACE_S = {"finished": 60.0}
_SHORT_EXIT_GRACE_S = 10.0
_LONGEST_ERROR = 2000
_ALONE = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}

_running: list[AttemptProcess] = []


def pass_on_sigterm() -> None:
    """Pass this worker's SIGTERM to its attempt, so that it can save. Call this on the main thread."""

    def handle(number: int, _: object) -> None:
        if not _running:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        _running[0].send(number)

    signal.signal(signal.SIGTERM, handle)


@dataclass(frozen=True)
class Seat:
    """A supervisor's place among the ranks of a trial. Those on one node share a folder, as under `torchrun`."""

    rank: int = 0
    node: int = 0
    keeps_folder: bool = True
    folder_name: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    variables: dict[str, str] = field(default_factory=_ALONE.copy)
    gpu_index: int = 0
    wait_for_others: Callable[[], None] = lambda: None


class Supervisor:
    def __init__(self, context: Context, seat: Seat | None = None) -> None:
        self._context, self._seat = context, seat or Seat()
        self._launcher = Launcher()
        self._folder: WorkFolder | None = None
        self._observation: Observation | None = None
        self._process: AttemptProcess | None = None

    def close(self) -> None:
        self._launcher.close()
        if self._folder and self._seat.keeps_folder:
            put_away(self._folder.root)
        if self._observation:
            self._observation.close()
        self._folder = self._observation = None

    def run(self, attempt: Attempt, on_exit: Callable[[AttemptEnd], None] = lambda _: None) -> AttemptEnd:
        """Run an attempt and return its end. `on_exit` hears that too, before the attempt's files are stored."""
        context, started_at = self._context, time.time()
        facts: dict[str, Any] = {}
        try:
            if not context.home.trial(attempt.trial).folder.has("trial.json"):
                raise UsageError(f"This node cannot see the home {context.home}. Use a bucket or a shared disk.")
            with ExitStack() as stack:
                scratch = Path(tempfile.mkdtemp(dir=machine_folder("scratch")))
                stack.callback(shutil.rmtree, scratch, ignore_errors=True)
                end, desk = self._run(attempt, scratch, stack, on_exit)
                step, metrics = desk.recorder.last_values()
                facts = {"step": step, "metrics": metrics, "steps": desk.recorder.steps(), "notices": desk.notices}
        except Exception as error:
            self.close()
            scrub = Scrubber(context.secrets.values())
            is_bad_input = isinstance(error, UsageError)
            end = AttemptEnd(
                status="failed",
                ended_at=time.time(),
                error=scrub(str(error) if is_bad_input else f"{type(error).__name__}: {error}"),
                traceback=scrub(traceback.format_exc()),
                bad_input=is_bad_input,
            )
        return end.model_copy(update=facts | {"seconds": time.time() - started_at})

    def _run(
        self, attempt: Attempt, scratch: Path, stack: ExitStack, on_exit: Callable[[AttemptEnd], None]
    ) -> tuple[AttemptEnd, Desk]:
        context, seat, folder = self._context, self._seat, self._work_folder()
        if seat.keeps_folder and context.snapshot.program:
            desk: Desk = ProgramDesk(context, attempt, scratch, folder)
        else:
            desk = Desk(context, attempt, scratch, seat.rank, seat.node, folder if seat.keeps_folder else None)
        stack.callback(desk.close)
        if seat.rank == 0:
            if attempt.resume_from:
                desk.recorder.inherit()
            desk.recorder.log(attempt.resume_from.step if attempt.resume_from else 0, time.time(), attempt.series)
        desk.begin()
        rhythm = Rhythm(context.home.root.is_bucket, attempt.runs_on, context.stall_timeout_s)
        records = context.home.trial(attempt.trial).attempt_folder(attempt.number)
        with Monitor(records, lambda: self._process, desk, rhythm, is_first_rank=seat.rank == 0):
            in_place: list[InPlace] = []
            start = self._start(attempt, scratch, folder, desk, in_place)
            self._prepare_folder(attempt, desk, scratch)
            self._observe(attempt, start, desk, in_place)
            seat.wait_for_others()
            end = self._attend(start, desk)
            if desk.surprising_variable:
                self._launcher.unlearn(desk.surprising_variable)
                desk.surprising_variable = None
                desk.output.clear()
                desk.begin()
                folder.reset(folder.changes())
                self._prepare_folder(attempt, desk, scratch)
                self._observe(attempt, start, desk, in_place)
                end = self._attend(start, desk)
            on_exit(end)
            if desk.habits and not desk.is_preempted:
                self._launcher.learn(desk.habits)
            if end.status in ("finished", "paused"):
                seat.wait_for_others()
            end = _with_reads(end, desk)
            with suppress(OSError):  # it is raised again below
                desk.outbox.drain()
        try:
            desk.store(is_final=True)
            if desk.keeper:
                changes = folder.changes()
                desk.keeper.finish(changes, desk.holds_secret)
                folder.reset(changes)
                claim(folder.root, scratch, None)
        except OSError:
            if end.status != "failed":  # otherwise the job's own error, such as a full disk, says more
                raise
            self.close()
        return end, desk

    @cached_property
    def _git_files(self) -> dict[str, bytes]:
        return environment.git_files(self._context.snapshot, self._context.commit)

    def _work_folder(self) -> WorkFolder:
        """Return the working folder, made on first use. On a disk it is in the home, so files move for free."""
        if self._folder is None:
            context, seat = self._context, self._seat
            parent = (context.home.root / "work").local or machine_folder("work")
            path = parent.resolve() / f"{context.launch}-{seat.folder_name}-{seat.node}"
            self._folder = WorkFolder(path, context.snapshot, machine_folder("compiled") / context.snapshot.id)
            if seat.keeps_folder:
                self._folder.create()
        return self._folder

    def _prepare_folder(self, attempt: Attempt, desk: Desk, scratch: Path) -> None:
        owner = self._context.home.trial(attempt.resume_from.trial if attempt.resume_from else attempt.trial)
        desk.resumed = (attempt.resume_from and owner.rank_states(attempt.resume_from)) or []
        if (keeper := desk.keeper) and self._folder:
            # The ranks may be spread otherwise than before, so each node gets every node's files, its own last.
            states = sorted(desk.resumed, key=lambda state: state.node == self._seat.node)
            restore = partial(keeper.restore, owner, [state.folder for state in states if state.folder])
            claim(self._folder.root, scratch, None)
            if isinstance(desk, ProgramDesk) and attempt.resume_from and not attempt.resume_from.of_folder:
                desk.restore_later = restore
            elif states:
                restore()
            claim(self._folder.root, scratch, keeper.destination)

    def _observe(self, attempt: Attempt, start: Start, desk: Desk, in_place: list[InPlace]) -> None:
        """Start recording the attempt's reads, except under --debug, whose results are never reused."""
        context, folder = self._context, self._work_folder()
        if context.debug:
            return
        self._observation = self._observation or Observation(
            context.snapshot,
            context.home.root.local,
            folder.path,
            folder.root,
            context.launched_ns,
            self._seat.keeps_folder,
        )
        inherited = [state.reads for state in desk.resumed if state.reads]
        trial = self._context.home.trial(attempt.trial)
        if (
            attempt.resume_from
            and attempt.resume_from.trial != attempt.trial
            and (stored := trial.attempt(attempt.number))
        ):
            inherited += trial.reads_at(stored.start.parent)  # its curve goes back through its own checkpoint
        texts = [
            each
            for path, each in leaves(attempt.config).items()
            if isinstance(each, str) and path not in attempt.inputs
        ]
        located = [
            split_settings(start.values[path])[0] for path in attempt.inputs if start.values[path].startswith("/")
        ]
        ledger = Ledger(self._observation, start.scratch, texts, located, folder.source_folders, desk.scrub)
        desk.evidence = Evidence(ledger, inherited, in_place)

    def _start(self, attempt: Attempt, scratch: Path, work: WorkFolder, desk: Desk, in_place: list[InPlace]) -> Start:
        context, seat, folder = self._context, self._seat, work.path
        current = folder / context.snapshot.start_folder
        values = revealed(attempt.config, context.secrets)
        for path, pinned in attempt.inputs.items():
            values[path] = locate(context.home, pinned, values.get(path, pinned.source), in_place)
        snapshot = context.snapshot
        if seat.keeps_folder:
            places = {path: each.place for path, each in attempt.inputs.items() if each.place}
            inputs = {f"{snapshot.start_folder}/{place}": Path(values[path]) for path, place in places.items()}
            work.place(inputs | self._git_files)
        import_path = environment.import_path(folder, snapshot.roots)
        import_path += snapshot.program.import_path if snapshot.program else []
        variables = environment.attempt_variables(current, scratch, import_path, context.resources.cpus, context.debug)
        variables |= environment.card_variables(context.resources.gpus, snapshot.program)
        # A job that keeps no checkpoints can still be stopped early; promoted, it starts over.
        # Ranks can only stop together, so they always wait for a checkpoint.
        waits_for_checkpoint = attempt.needs_checkpoint or attempt.resume_from or context.distributed
        course = Course(
            trial=attempt.trial,
            seed=attempt.seed,
            inputs=attempt.inputs,
            resources=context.resources,
            rank=seat.rank,
            cache=context.home.cache,
            objectives=[objective.name for objective in context.objectives],
            until=attempt.until,
            stops_anywhere=attempt.until is not None and not waits_for_checkpoint,
            resumed_step=attempt.resume_from.step if attempt.resume_from else None,
            best=desk.best_so_far(),
            highest_steps=desk.recorder.objective_steps(),
        )
        return Start(
            course=course,
            folder=folder,
            work_root=work.root,
            current_folder=current,
            scratch=scratch,
            script=context.snapshot.script,
            attribute=context.attribute,
            import_path=import_path,
            variables=variables | desk.variables(variables) | (seat.variables if context.distributed else {}),
            config=attempt.config,
            values=values,
            distributed=context.distributed,
            gpu_index=seat.gpu_index if context.resources.gpus else None,
            ray=RayPlace.here(),
            debug=context.debug,
            origin=context.snapshot.origin if context.debug else None,
            program=snapshot.program,
            pickled=snapshot.files.get(FUNCTION, b""),
            has_linked_inputs=work.has_links,
        )

    def _attend(self, start: Start, desk: Desk) -> AttemptEnd:
        """Start the process, and serve it until it has gone."""
        with Path(os.devnull).open() as nothing:
            # Under --debug a program's output is read for metrics as ever, and then shown.
            output = [1, 2] if start.debug and not start.program else [desk.output.fileno()] * 2
            streams = [0 if start.debug else nothing.fileno(), *output]
            process = AttemptProcess(self._launcher.start(start, streams), start.scratch, start.folder)
        self._process, _running[:] = process, [process]
        try:
            stuck_at = self._serve(process, desk)
            status = self._launcher.exit_status()
        finally:
            self._process, _running[:] = None, []
        desk.read_news()
        fields: dict[str, Any] = {"ended_at": time.time()} | desk.conclude(
            _ending(process, desk, status, stuck_at), status
        )
        fields["pace"] = desk.pace()
        for name in ("error", "traceback"):
            fields[name] = desk.scrub(fields.get(name))
        return AttemptEnd(**fields | {"error": fields["error"] and fields["error"][:_LONGEST_ERROR]})

    def _serve(self, process: AttemptProcess, desk: Desk) -> str | None:
        """Serve the attempt until it ends. Return its stack if it was killed while waiting for a crashed child."""
        waiting = select.poll()
        for source in self._launcher, desk.inbox:
            waiting.register(source, select.POLLIN)
        stuck_at, check_at = None, 0.0
        while self._launcher.fileno() not in (
            ready := dict(waiting.poll(0 if desk.is_behind else 1000 * _NEWS_INTERVAL_S))
        ):
            desk.read_news()
            if ready:
                desk.inbox.answer(desk.answer)
            desk.tend(process)
            if desk.crashes and time.monotonic() >= check_at and not (stuck_at or desk.outcome):
                check_at = time.monotonic() + 1
                stuck_at = process.stack() if process.is_stuck_on_children(desk.crashes) else None
            if stuck_at or desk.misuse or desk.must_stop or _lingers(desk):
                process.send(signal.SIGKILL)
        return stuck_at


def _with_reads(end: AttemptEnd, desk: Desk) -> AttemptEnd:
    """Add the record of reads to an attempt's end. A lost attempt gets none: only its checkpoints count."""
    reads = None if end.status == "lost" else desk.reads(is_final=True)
    if desk.evidence and desk.evidence.edited_input and end.status in ("finished", "paused"):
        error = f"{desk.evidence.edited_input} has changed since the launch, while the trial ran."
        return end.model_copy(update={"status": "failed", "error": error, "bad_input": True, "reads": reads})
    if reads and (changed := [name for name in reads.edited if reads.states.get("file", {}).get(name) == CHANGED]):
        desk.notices.append(f"{changed[0]} changed while the trial ran, so its result will not be reused.")
    saves = desk.evidence.ledger.saves.record() if desk.evidence and reads else None
    return end.model_copy(update={"reads": reads, "saves": saves and Saves(**desk.scrub(saves.model_dump()))})


def _lingers(desk: Desk) -> bool:
    if desk.outcome is None:
        return False
    grace_s = _EXIT_GRACE_S.get(desk.outcome["status"], _SHORT_EXIT_GRACE_S)
    if time.time() - desk.outcome["ended_at"] <= grace_s:
        return False
    desk.notice(f"A thread or child was still running {grace_s:g} s after the job had ended, and was stopped.")
    return True


def _ending(process: AttemptProcess, desk: Desk, status: int | None, stuck_at: str | None) -> dict[str, Any]:
    if desk.is_preempted or (desk.outcome is None and status == -signal.SIGTERM):
        return {"status": "lost", "error": "It was preempted by SIGTERM."}
    if desk.misuse:
        return {"status": "failed", "error": desk.misuse}
    if stuck_at:
        crash = desk.notices[0].partition("\n")[0]
        error = f"{crash} The job went on waiting for its children, and was stopped."
        return {"status": "failed", "error": error, "traceback": desk.last_error() or stuck_at}
    if desk.outcome:
        return desk.outcome
    if status == 0:  # it left by `os._exit`
        return {"status": "finished"}
    return {"status": "lost", "error": process.cause_of_death(status), "traceback": desk.last_error()}
