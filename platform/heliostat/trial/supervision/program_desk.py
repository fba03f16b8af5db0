"""The desk of an attempt that runs a program: it reads the output, and decides when the program stops or is saved."""

import codecs
import os
import re
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from heliostat.adapters.routes import ports, wandb_calls
from heliostat.adapters.routes.link import RUN
from heliostat.adapters.routes.printed import COLOURS, MOST_NAMES, PrintedMetrics
from heliostat.adapters.routes.tensorboard_calls import read_events
from heliostat.sources.reads.startup import _heliostat_child
from heliostat.spec.programs import FOLDER, Pace
from heliostat.spec.routes import Route
from heliostat.trial.attempt import Attempt, Context
from heliostat.trial.folder import WorkFolder
from heliostat.trial.running import direct
from heliostat.trial.supervision.desk import Desk
from heliostat.trial.supervision.own_resume import SavedFiles
from heliostat.trial.supervision.process import AttemptProcess, describe_status
from heliostat.trial.supervision.writers import Point, SharedNames, Writer

# Output may have this much, and so much more for each second that the attempt has run.
MOST_BYTES, BYTES_PER_S = 256 << 20, 100 << 10
MOST_LINES, LINES_PER_S = 2_000_000, 1000
_PIECE_BYTES = 1 << 18
_KILLED = re.compile(r"Signal (9 \(SIGKILL|15 \(SIGTERM)\) received by PID")  # torchrun's words for a lost rank
_KILLED_IN_A_SHELL = (128 + 9, 128 + 15)
_KEYBOARD = re.compile(r"EOFError: EOF when reading|^EOFError$|BdbQuit|Aborted[.!]$")


class ProgramDesk(Desk):
    def __init__(self, context: Context, attempt: Attempt, scratch: Path, folder: WorkFolder) -> None:
        super().__init__(context, attempt, scratch, 0, 0, folder)
        assert context.snapshot.program
        self._program, self._work, self._port = context.snapshot.program, folder, ports.reserve()
        self._objectives = [each.name for each in context.objectives]
        self.restore_later: Callable[[], None] | None = None

    def begin(self) -> None:
        options = [each.name for each in self._program.options]
        # A config that is printed as a tree shows only the last part of each name.
        options += [
            each.name.rpartition(".")[2] for each in self._program.options if type(each.default) in (int, float)
        ]
        earlier = self.recorder.last_steps(Route.PRINTED)
        self._printed = PrintedMetrics(self._objectives, options, self._program.unit, earlier, self._rising.shifts)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._bytes = self._lines = 0
        self._began_at = time.monotonic()
        self._counted: set[str] = set()  # the names whose steps only count their values
        self._shared_names: dict[str, tuple[int, list[str]]] = {}  # each with its route, and the names of its curves
        self._writers = {route: SharedNames(partial(self._on_shared_name, route)) for route in Route}
        self._runs: dict[str, Writer] = {}  # by id
        self._best = self.best_so_far()
        self._pauses = False
        self._last_step: int | None = None
        self._saved = SavedFiles(self._work.root, is_on_bucket=self._folder.is_bucket)
        self._saved_pace = self.pace()
        self._lasting_folder = self._work.path / self._context.snapshot.start_folder / FOLDER
        self._saved.note(str(self._lasting_folder), is_folder=True)
        self._opened: set[str] = set()
        self._written: set[str] = set()
        self._has_logged_objective = self._did_not_resume = False

    def close(self) -> None:
        super().close()
        self._port.close()

    def variables(self, inherited: dict[str, str]) -> dict[str, str]:
        output = str(os.fstat(self.output.fileno()).st_ino)
        own = {"PYTHONUNBUFFERED": "1", _heliostat_child.ATTACHER: direct.__name__, _heliostat_child.OUTPUT: output}
        return own | ports.variables(self._port) | wandb_calls.variables(inherited)

    def pace(self) -> Pace:
        name = self._objectives[0]
        step, reports, route = self.recorder.extent(name)
        unit: Any = None if name in self._counted or route in (Route.TUNE, None) else "step"
        unit = self._printed.units.get(name) if route in (Route.PRINTED, Route.GUESSED) else unit
        last_step = self._last_step if route == Route.TRAINER else None
        return Pace(step=step, reports=reports, unit=unit, last_step=last_step, pauses=self._pauses)

    @property
    def is_behind(self) -> bool:
        return self.output.size > self._bytes

    def tend(self, process: AttemptProcess) -> None:
        self._read_output()
        parks_here = not (self._attempt.runs_on or self._pauses) and self.has_reached_rung()
        if self.outcome is None and (parks_here or self.is_called_off):
            self.outcome = {"status": "paused", "ended_at": time.time()}
            self.must_stop = True
        if self._pauses or self.must_stop or not self._saved.is_look_due:
            return
        with self._saved.looking():
            if self._is_folder_ahead():
                with self._saved.holding_still(process.pid) as is_whole:
                    if is_whole:
                        self._keep_folder()

    def conclude(self, fields: dict[str, Any], status: int | None) -> dict[str, Any]:
        self._read_all_output(is_final=True)
        if self.outcome is None and not self.is_preempted and status is not None and status > 0:
            is_killed = status in _KILLED_IN_A_SHELL or _KILLED.search(self.output.tail()[-5000:])
            fields = {"status": "lost" if is_killed else "failed", "error": f"It {describe_status(status)}."}
        if self.misuse:
            return {"status": "failed", "error": self.misuse}
        if fields["status"] == "failed":
            fields = self._explained(fields)
        if self._did_not_resume or (
            fields["status"] == "failed" and self._is_restored and not self._has_logged_objective
        ):
            error = "It did not take up the files that it had saved, so it starts clean."
            return {"status": "lost", "error": error, "traceback": fields.get("traceback"), "starts_clean": True}
        if fields["status"] == "finished":
            self._read_event_files()
            fields = self._unless_ambiguous(fields)
        if not self._pauses and self._is_folder_ahead():
            self._keep_folder()
        if self._printed.has_dropped_names:
            self.notice(f"It printed values under more than {MOST_NAMES} names, and the later names are not recorded.")
        return fields

    # Output.

    def _read_output(self) -> None:
        with self._reading:
            piece = self.output.read(self._bytes, _PIECE_BYTES)
            self._bytes += len(piece)
            if self._context.debug and piece:
                os.write(1, piece)
            self._lines += piece.count(b"\n") + piece.count(b"\r")
            self._feed(self._decoder.decode(piece))
        age_s = time.monotonic() - self._began_at
        if self.output.size > MOST_BYTES + BYTES_PER_S * age_s or self._lines > MOST_LINES + LINES_PER_S * age_s:
            self.misuse = self.misuse or (
                f"It printed without end, and was stopped. The limit on output is {MOST_BYTES >> 20} MiB and "
                f"{MOST_LINES:,} lines, with {BYTES_PER_S >> 10} KiB and {LINES_PER_S:,} lines more for each second."
            )

    def _read_all_output(self, *, is_final: bool = False) -> None:
        size = self.output.size
        while self._bytes < size and not self.misuse:
            self._read_output()
        if is_final:
            self._feed("\n")

    def _feed(self, text: str) -> None:
        now = time.time()
        for route, step, name, value in self._printed.feed(self._scrubber(text)) if text else ():
            self._record(route, step, now, name, value)

    def _read_event_files(self) -> None:
        """Read what a writer that has no adapter, such as TensorFlow's, has left."""
        if not self.recorder.last_steps(Route.TENSORBOARD):
            files = sorted(each for each in self._work.changes().files if "tfevents" in each)
            # The folders above a file's own may be named by the time of an attempt.
            writers = {file: (Path(file).parent.name,) for file in files}
            for file, writer in writers.items():
                for step, logged_at, metrics in read_events(self._work / file):
                    self._on_adapted(Route.TENSORBOARD, step, logged_at, metrics, writer, writers.values())

    def _explained(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Add the last words of a program that failed without an exception of its own process."""
        if not fields.get("traceback"):
            lines = [line for line in self.output.tail()[-4000:].splitlines() if line.strip()][-12:]
            traceback = COLOURS.sub("", self.last_error() or "\n".join(lines))
            last = next((line for line in reversed(traceback.splitlines()) if re.match(r"\S*\w+Error\b", line)), "")
            fields = fields | {
                "traceback": traceback,
                "error": f"{fields['error']} {last or COLOURS.sub('', ''.join(lines[-1:]))}".strip(),
            }
        if _KEYBOARD.search(fields["error"]) or re.fullmatch(r"EOFError:\s*", fields["error"]):
            return fields | {"error": f"It waited for keyboard input, and a trial has none. {fields['error']}"}
        return fields

    def _unless_ambiguous(self, fields: dict[str, Any]) -> dict[str, Any]:
        for objective in self._objectives:
            route = self.recorder.extent(objective)[2]
            names: Collection[str] = self._printed.guesses.get(objective, ()) if route == Route.GUESSED else ()
            if (shared := self._shared_names.get(objective)) and (route or 0) <= shared[0]:
                names = shared[1]
            if len(names) > 1:
                error = f"The objective {objective!r} could be {' or '.join(map(repr, sorted(names)))}. Name one."
                return {"status": "failed", "error": error, "bad_input": True}
        return fields

    # The program's own resuming.

    @property
    def _is_restored(self) -> bool:
        return bool(self._attempt.resume_from and self._attempt.resume_from.of_folder)

    def _is_folder_ahead(self) -> bool:
        """Whether it has saved, or has since logged at steps that it names, which a restart cannot double."""
        pace = self.pace()
        has_logged = self._saved.were_kept and pace.unit is not None and pace != self._saved_pace
        return has_logged or self._saved.have_changed()

    def _keep_folder(self) -> None:
        self.read_news()
        self._read_all_output()
        number, _ = self._workspace.open_checkpoint()
        self.store_checkpoint(number, {})
        self._saved_pace = self.pace()
        printed = self.recorder.last_steps(Route.PRINTED)
        shifts = self._rising.shifts | {name: each for name, each in self._printed.shifts.items() if name in printed}
        details = {"step": self._saved_pace.step, "automatic": True, "of_folder": True, "shifts": shifts}
        self.commit_checkpoint(number, details)
        self._saved.mark_kept()

    def _has_resumed(self, name: str, value: float) -> bool:
        """Whether the objective's first value of this attempt continues the curve, and does not begin it again."""
        assert self.keeper
        if self.evidence is None:
            return True
        self.read_news()
        restored = {str(self._work / each) for each in self.keeper.restored}
        is_unwatched = any(Path(each).is_relative_to(self._lasting_folder) for each in restored)
        has_read = is_unwatched or not restored.isdisjoint(self._opened | self.evidence.ledger.read_files())
        return has_read and not (self._saved_pace.reports > 1 and self.recorder.first_inherited.get(name) == value)

    def _record(self, route: Route, step: int | None, logged_at: float, name: str, value: float) -> None:
        is_first = name == self._objectives[0] and not self._has_logged_objective
        self._has_logged_objective |= is_first
        if is_first and self._is_restored and not self._has_resumed(name, value):
            self._did_not_resume = self.must_stop = True
        super()._record(route, step, logged_at, name, value)

    # News.

    def _take(self, route: Route, logged_at: float, point: Point, writer: Writer, others: Collection[Writer]) -> None:
        if writer[:1] == (RUN,):
            _, run_id, run_name = writer
            writer = self._runs.setdefault(run_id, (run_name or f"run_{len(self._runs) + 1}",))
        points = self._writers[route].named(writer, point, others) if writer else [(writer, point)]
        for each, (name, step, value) in points:
            # MLflow gives each value without a step the step 0.
            is_omitted = route == Route.MLFLOW and step == 0 and self.recorder.extent(name)[2] == route
            if step is None or is_omitted:
                self._counted.add(name)
            super()._take(route, logged_at, (name, None if is_omitted else step, value), each, ())

    def _on_shared_name(self, route: int, name: str, names: list[str]) -> None:
        self._shared_names[name] = route, names

    def _on_result(self, route: int, logged_at: float, metrics: dict[str, float]) -> None:
        """Make each value its name's last one, at the end of whatever curve the name has."""
        self._read_all_output()
        last = self.recorder.last_values()[1]
        for name, value in metrics.items():
            _, _, known = self.recorder.extent(name)
            if last.get(name) != value or known == Route.GUESSED:
                self._record(Route(route) if known in (None, Route.GUESSED) else known, None, logged_at, name, value)

    def _on_pace(self, facts: dict[str, Any]) -> None:
        self._pauses, self._last_step = facts["pauses"], facts.get("last_step")

    def _on_read(self, kind: str, path: str = "", detail: Any = None) -> None:
        super()._on_read(kind, path, detail)
        if kind in ("listing", "handed_folder"):
            self._saved.note(path, is_folder=True)
        elif kind == "wrote":
            self._written.add(path)
            self._point_out_overwrite(path)
        elif kind in ("probe", "file", "handed") and path not in self._written:
            self._opened |= {path} if kind != "probe" and detail else set()
            self._saved.note(path, is_folder=False)
            if kind == "probe" and re.search(r"ckpt|checkpoint|resume", Path(path).name, re.IGNORECASE):
                self._saved.note(path, is_folder=True)

    def _point_out_overwrite(self, path: str) -> None:
        name = path.removeprefix(f"{self._work.path}/")
        if path in self._opened and name in self._context.snapshot.files:
            self.notice(f"It read your {name} and then overwrote it. If an earlier run left that file, move it away.")

    # Requests.

    def trial_id(self) -> str:
        return self._trial.id

    def work_root(self) -> str:
        return str(self._work.root)

    def next_step(self, route: int) -> int:
        return max(self.recorder.last_steps(Route(route)).values(), default=-1) + 1

    def logged_names(self, route: int) -> list[str]:
        return list(self.recorder.last_steps(Route(route)))

    def find_checkpoint(self, notes_file: str) -> str | None:
        """Return the checkpoint's local folder, if it is one with that file."""
        saved = self._attempt.resume_from
        return self.fetch_checkpoint()[0] if saved and notes_file in saved.files else None

    def restore_folder(self) -> str:
        """Bring the earlier attempt's files back only now, since the program's set-up may insist on a clean folder."""
        restore, self.restore_later = self.restore_later, None
        if restore:
            restore()
        return self.work_root()

    def has_reached_rung(self) -> bool:
        rung, yardstick = self._attempt.until, self._attempt.yardstick
        return bool(rung and yardstick and yardstick.has_reached(rung, self.pace()))

    def wants_checkpoint(self) -> bool:
        """Whether the trial is at its rung, or at a new best value that its rank would rest on."""
        if self._best is None:
            return self.has_reached_rung()
        objective, lowest = self._best
        loss = objective.loss(self.recorder.last_values()[1].get(objective.name))
        self._best = objective, min(loss, lowest)
        return loss < lowest or self.has_reached_rung()

    def keep_checkpoint(self, number: int, step: int) -> bool:
        """Store an adapter's checkpoint, and return whether the trial has reached its rung."""
        self._read_all_output()
        self.store_checkpoint(number, {})
        pace = self.pace()
        details = {"step": step, "automatic": True, "evaluated": pace.reports > 0 and pace.step == step}
        self.commit_checkpoint(number, details)
        return self.has_reached_rung()

    def pause(self, is_preempted: bool) -> None:
        self.is_preempted |= is_preempted
        self.outcome, self.must_stop = {"status": "paused", "ended_at": time.time()}, True
