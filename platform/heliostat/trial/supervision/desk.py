"""Handle the news and the requests that an attempt sends over its channel. Each has a method of its name."""

import math
import re
import threading
import time
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from heliostat.cluster.place import has_other_nodes
from heliostat.sources.credentials import secrets_of
from heliostat.sources.reads.evidence import Evidence
from heliostat.spec.objective import Objective
from heliostat.spec.programs import Pace
from heliostat.spec.redaction import Scrubber
from heliostat.spec.routes import Route
from heliostat.storage.records import Checkpoint, Described, RankState, Reads
from heliostat.storage.trials import OUTPUT_LOG
from heliostat.trial.attempt import Attempt, Context
from heliostat.trial.channel import Inbox
from heliostat.trial.folder import WorkFolder
from heliostat.trial.running.preloading import Habits
from heliostat.trial.supervision.keeper import Keeper
from heliostat.trial.supervision.outbox import Outbox
from heliostat.trial.supervision.output import Output
from heliostat.trial.supervision.process import AttemptProcess, describe_status
from heliostat.trial.supervision.recorder import MOST_ADAPTED_NAMES, Recorder
from heliostat.trial.supervision.workspace import Workspace
from heliostat.trial.supervision.writers import Point, RisingSteps, Writer

_MOST_NOTICES = 3
_RANK_POLL_S = 0.5
_ORDERED_BY_ADAPTERS = (Route.TRAINER, Route.TUNE)
_LAST_ERROR = re.compile(r"(?s).*(^(?:Traceback \(most recent call last\):|Fatal Python error:).*)", re.MULTILINE)


class Desk:
    def __init__(
        self, context: Context, attempt: Attempt, scratch: Path, rank: int, node: int, folder: WorkFolder | None
    ) -> None:
        """`folder` is the working folder, if this rank is the one that keeps it."""
        self._context, self._attempt, self._rank, self._node = context, attempt, rank, node
        self._trial = context.home.trial(attempt.trial)
        self._folder = self._trial.attempt_folder(attempt.number)
        self.outbox = Outbox(self._trial.folder, scratch)
        self.keeper = folder and Keeper(self._trial, attempt.number, node, folder, self.outbox)
        self._workspace = Workspace(context.home, attempt.trial, attempt.number, scratch, self.outbox)
        self._scrubber = Scrubber(context.secrets.values())
        for name in context.snapshot.private.keys() & context.snapshot.files.keys():
            self._scrubber.add(secrets_of(context.snapshot.files[name]))
        self._reading = threading.RLock()
        self._described, self._is_described = Described(), True
        self.inbox = Inbox(scratch)
        self.output = Output(self._folder, f"rank-{rank}-{OUTPUT_LOG}" if rank else OUTPUT_LOG, scratch, self.scrub)
        self.recorder = Recorder(self._trial, attempt.number, [each.name for each in context.objectives])
        self._rising = RisingSteps(attempt.resume_from.shifts if attempt.resume_from else {})
        self.resumed: list[RankState] = []
        self.evidence: Evidence | None = None
        self._has_used_ray = False
        # What the attempt has shown so far.
        self.outcome: dict[str, Any] | None = None
        self.misuse: str | None = None
        self.habits: Habits | None = None
        self.surprising_variable: str | None = None
        self.has_begun = self.is_preempted = False
        self.is_called_off = False  # by the driver
        self.must_stop = False
        self.stored_pace: Pace | None = None
        self.crashes = 0
        self.notices: list[str] = []

    def close(self) -> None:
        self.outbox.close()
        self.inbox.close()
        self.output.close()

    # A `ProgramDesk` has more to do in these.

    def begin(self) -> None:
        """Prepare for the start of a process, once the journal is taken up."""

    def variables(self, inherited: dict[str, str]) -> dict[str, str]:
        return {}

    def pace(self) -> Pace | None:
        return None

    @property
    def is_behind(self) -> bool:
        """Whether there is more to read at once."""
        return False

    def tend(self, process: AttemptProcess) -> None:
        """Look after the running process. This is called several times a second."""

    def conclude(self, fields: dict[str, Any], status: int | None) -> dict[str, Any]:
        """Return the fields of the attempt's end, given its process's exit status."""
        return fields

    def read_news(self) -> None:
        with self._reading:
            for kind, *details in self.inbox.news():
                getattr(self, f"_on_{kind}")(*details)
            if self.evidence:
                self.evidence.ledger.poll()

    def reads(self, *, is_final: bool = False) -> Reads | None:
        if self.evidence is None:
            return None
        with self._reading:
            self.evidence.ledger.is_spread = self._has_used_ray and has_other_nodes()
            return self.evidence.record(is_final=is_final)

    def answer(self, request: str, *arguments: Any) -> Any:
        self.read_news()
        return getattr(self, request)(*arguments)

    def store(self, *, is_final: bool = False) -> None:
        with self._reading:
            self.read_news()  # it may replace printed values by exact ones, which MLflow could not do later
            pace, segments = self.pace(), self.recorder.seal()
        self.recorder.flush(segments)
        self.stored_pace = pace
        if self.recorder.has_dropped_names:
            self.notice(f"It logged more than {MOST_ADAPTED_NAMES:,} names, and the later ones are not recorded.")
        if not self._is_described:
            self._is_described = True
            self._folder.save("described.json", Described(**self.scrub(self._described.model_dump())))
        self.output.store(again=is_final)
        if is_final:
            self._workspace.store_artifacts(is_final=True)
            self.outbox.drain()

    def holds_secret(self, content: bytes) -> bool:
        text = content.decode(errors="replace")
        return self._scrubber(text) != text or bool(secrets_of(content))

    def last_error(self) -> str | None:
        """The last traceback in the output, of the attempt or a child."""
        found = _LAST_ERROR.match(self.output.tail()[-20_000:])
        return "\n".join(found[1].strip().splitlines()[:40]) if found else None

    def _take(self, route: Route, logged_at: float, point: Point, writer: Writer, others: Collection[Writer]) -> None:
        """Record a value that came through an adapter, at the step that it has on its curve."""
        name, step, value = point
        end, _, known = self.recorder.extent(name)
        if route not in _ORDERED_BY_ADAPTERS and route >= (known or 0):
            step = self._rising.step_of(writer, point, end, is_new=route != known)
        self._record(route, step, logged_at, name, value)

    def _record(self, route: Route, step: int | None, logged_at: float, name: str, value: float) -> None:
        self.recorder.log_adapted(route, step, logged_at, name, value)

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    # News.

    def _on_log(self, step: int, logged_at: float, metrics: dict[str, float]) -> None:
        self.has_begun = True
        try:
            self.recorder.log(step, logged_at, metrics)
        except ValueError as error:  # two processes logged the same step, which neither could know
            self.misuse = self.misuse or f"ValueError: {error}"

    def _on_adapted(
        self,
        route: int,
        step: int | None,
        logged_at: float,
        metrics: dict[str, float],
        writer: Writer = (),
        open_ones: Collection[Writer] = (),
    ) -> None:
        self.has_begun = True
        for name, value in metrics.items() if self._rank == 0 else ():
            self._take(Route(route), logged_at, (name, step, value), writer, open_ones)

    def _on_describe(self, kind: str, values: dict[str, Any]) -> None:
        if self._rank == 0:
            merged = getattr(self._described, kind) | values
            self._described, self._is_described = self._described.model_copy(update={kind: merged}), False

    def _on_system(self, metrics: dict[str, float]) -> None:
        self.recorder.log_system(metrics)

    def _on_read(self, kind: str, path: str = "", detail: Any = None) -> None:
        if self.evidence:
            self.evidence.ledger.hear(kind, path, detail)

    def _on_loaded(self, modules: list[tuple[str, ...]]) -> None:
        for each in modules:
            self._on_read(*each)

    def _on_used_ray(self) -> None:
        self._has_used_ray = True

    def _on_secrets(self, secrets: list[str]) -> None:
        self._scrubber.add(secrets)

    def _on_preempted(self) -> None:
        self.is_preempted |= self.outcome is None

    def _on_crash(self, name: str, status: int) -> None:
        self.crashes += 1
        if len(self.notices) < _MOST_NOTICES:
            cause = self.last_error() if status not in (-9, -15) else None
            notice = f"Its child process {name} {describe_status(status)}."
            self.notices.append(f"{notice}\n{cause}" if cause else notice)

    def _on_habits(self, *fields: Any) -> None:
        self.habits = Habits(*fields)

    def _on_end(self, outcome: dict[str, Any]) -> None:
        self.outcome = outcome

    # Requests.

    def scrub(self, tree: Any) -> Any:
        self.read_news()  # a secret is announced before it can be printed
        return self._scrubber.tree(tree)

    def start_over(self, variable: str) -> bool:
        """Return whether the attempt should restart, so that its libraries see `variable` as they are imported."""
        self.surprising_variable = None if self.has_begun else variable
        return not self.has_begun

    def artifacts(self) -> str:
        return str(self._workspace.artifacts)

    def fetch_checkpoint(self) -> tuple[str, dict[str, Any] | None]:
        """Return the checkpoint's local folder and this rank's generators. A rank that is new has none."""
        assert self._attempt.resume_from
        generators = self.resumed[self._rank].generators if self._rank < len(self.resumed) else None
        return str(self._workspace.fetch_checkpoint(self._attempt.resume_from)), generators

    def open_checkpoint(self) -> tuple[int, str]:
        self.has_begun = True
        number, folder = self._workspace.open_checkpoint()
        return number, str(folder)

    def drop_checkpoint(self, number: int) -> None:
        self._workspace.drop_checkpoint(number)

    def store_checkpoint(self, number: int, generators: dict[str, Any]) -> None:
        self._workspace.store_checkpoint(number)
        self._workspace.store_artifacts()
        with self._reading:
            reads = self.reads()
            folder = self.keeper and self.keeper.store(number)
            if self.evidence:
                self.evidence.ledger.poll(with_listings=False)  # the keeper's own
        state = RankState(generators=generators, node=self._node, folder=folder, reads=reads)
        self.outbox.add(partial(self._folder.save, f"checkpoints/{number}.rank-{self._rank}.json", state))

    def commit_checkpoint(self, number: int, details: dict[str, Any]) -> bool:
        """Have the checkpoint's marker follow its files, and return whether the trial has reached its rung."""
        marker = Checkpoint(
            trial=self._trial.id,
            attempt=self._attempt.number,
            number=number,
            segments=self.recorder.seal(),
            files={},
            metrics=self.recorder.last_values()[1],
            ranks=self._context.resources.workers,
            **details,
        )
        self.outbox.add(partial(self._commit, marker))
        self.recorder.active_at = time.time()
        return self.recorder.has_reached(self._attempt.until)

    def await_checkpoints(self) -> None:
        self.outbox.drain()

    def _commit(self, marker: Checkpoint) -> None:
        self.recorder.flush(marker.segments)
        for rank in range(1, marker.ranks):  # each writes its record last. If one has died, Train ends the others
            while not self._folder.read(f"checkpoints/{marker.number}.rank-{rank}.json"):
                time.sleep(_RANK_POLL_S)
        files = self._trial.checkpoint_folder(marker.attempt, marker.number).files()
        self._folder.save(f"checkpoints/{marker.number}.json", marker.model_copy(update={"files": files}))
        self._drop_spare_checkpoints(marker)

    def best_so_far(self) -> tuple[Objective, float] | None:
        """If trials rank at their best step, return the objective and the lowest loss of this one's checkpoints."""
        objective = self._context.objectives[0]
        if not objective.best:
            return None
        losses = (objective.loss(each.metrics.get(objective.name)) for each in self._trial.checkpoints())
        return objective, min(losses, default=math.inf)

    def _drop_spare_checkpoints(self, newest: Checkpoint) -> None:
        """Keep the best and the newest of the automatic checkpoints or, with --keep-checkpoints, of all."""
        most = self._context.keep_checkpoints
        if not (newest.automatic or most):
            return
        limited = [each for each in self._trial.frozen().checkpoints() if each.automatic or most]
        # One made by hand has the last value logged before it. Of those that share a value, the first is nearest.
        evaluated = [each for each in reversed(limited) if each.evaluated or not each.automatic]
        kept = limited[: most or 1] + [
            min(evaluated, key=lambda each: objective.loss(each.metrics.get(objective.name)))
            for objective in (*self._context.objectives, *self._trial.spec.objectives)
            if evaluated
        ]
        for each in limited:
            may_be_promised = self._attempt.needs_checkpoint and each.attempt != self._attempt.number  # by PBT
            if each not in kept and not may_be_promised:
                self._trial.delete_checkpoint(each.attempt, each.number)
