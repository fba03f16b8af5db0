"""One trial in a home: its spec, its attempts, and the journal and checkpoints that run through them."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from heliostat.results import Curve
from heliostat.storage.folder import Folder
from heliostat.storage.journal import Segment, read_curves
from heliostat.storage.records import (
    AttemptEnd,
    AttemptStart,
    Checkpoint,
    Described,
    FolderState,
    Progress,
    RankState,
    Reads,
    TrialSpec,
)

OUTPUT_LOG = "output.log"


def files_place(attempt: int, node: int) -> str:
    """Return the place in a trial of the working folder that an attempt left on one node."""
    return f"attempts/{attempt}/files-node-{node}" if node else f"attempts/{attempt}/files"


def saved_place(attempt: int, node: int, checkpoint: int) -> str:
    """Where a checkpoint puts the files of the working folder that have changed since the one before."""
    return f"attempts/{attempt}/saved/{checkpoint}-{node}"


@dataclass(frozen=True)
class WrittenFile:
    """A file that a trial wrote by a relative path."""

    place: str  # of the working folder's copy that holds it, in the trial's folder
    name: str  # in that copy
    size: int
    shown: bool

    @property
    def path(self) -> str:
        return f"{self.place}/{self.name}"


@dataclass(frozen=True)
class StoredAttempt:
    number: int
    start: AttemptStart
    end: AttemptEnd | None


@dataclass(frozen=True)
class TrialStore:
    """A trial's folder in a home. Its id is `KEY-GENERATION`; `--fresh` adds a generation to a key."""

    id: str
    folder: Folder
    newest_attempt: int | None = None  # set to see the trial as it was after that attempt

    @property
    def key(self) -> str:
        return self.id.partition("-")[0]

    @cached_property
    def spec(self) -> TrialSpec:
        spec = self.folder.load("trial.json", TrialSpec)
        if spec is None:
            raise FileNotFoundError(f"Trial {self.id} is missing from {self.folder.path}.")
        return spec

    @property
    def artifacts(self) -> Folder:
        return self.folder / "artifacts"

    @property
    def is_mixed(self) -> bool:
        """Whether `resume --current` continued it after a change to what it had read, which rules out reuse."""
        return self.folder.has("mixed")

    def frozen(self) -> "TrialStore":
        """Return the trial as it stands now, which on a bucket takes far fewer requests to read."""
        return replace(self, folder=self.folder.frozen())

    def attempt_folder(self, number: int) -> Folder:
        return self.folder / "attempts" / number

    def checkpoint_folder(self, attempt: int, number: int) -> Folder:
        return self.attempt_folder(attempt) / "checkpoints" / number

    def attempt(self, number: int) -> StoredAttempt | None:
        folder = self.attempt_folder(number)
        start = folder.load("start.json", AttemptStart)
        return StoredAttempt(number, start, folder.load("end.json", AttemptEnd)) if start else None

    def attempts(self) -> Iterator[StoredAttempt]:
        """Yield its attempts, newest first."""
        return filter(None, map(self.attempt, reversed(self._attempt_numbers())))

    def _attempt_numbers(self) -> list[int]:
        numbers = (self.folder / "attempts").numbers()
        return numbers if self.newest_attempt is None else [each for each in numbers if each <= self.newest_attempt]

    def last_attempt(self) -> StoredAttempt | None:
        return next(self.attempts(), None)

    def is_finished(self) -> bool:
        last = self.last_attempt()
        return bool(last and last.end and last.end.status == "finished")

    def progress(self, attempt: int) -> Progress | None:
        return self.attempt_folder(attempt).load("progress.json", Progress)

    def begin_attempt(self, start: AttemptStart) -> int:
        """Store the start of a new attempt and return its number. The caller must hold the trial's lease."""
        last = self.last_attempt()
        if last and last.end is None:
            self.abandon_attempt(last.number)
        if not start.code.runs_like(self.spec.code):  # it differs only in what the trial has not read so far
            self.folder.save("trial.json", self.spec.model_copy(update={"code": start.code}))
        if last and start.parent is None:
            self.folder.remove("artifacts")
        number = last.number + 1 if last else 1
        self.attempt_folder(number).save("start.json", start)
        return number

    def end_attempt(self, number: int, end: AttemptEnd) -> None:
        self.attempt_folder(number).save("end.json", end)

    def abandon_attempt(self, number: int) -> None:
        """Close an attempt whose launch died, which also tells a surviving worker to stop."""
        progress = self.progress(number)
        ended_at, seconds = (progress.active_at, progress.seconds) if progress else (time.time(), 0.0)
        end = AttemptEnd(status="interrupted", ended_at=ended_at, seconds=seconds, error="Its launch died.")
        self.end_attempt(number, end)

    def _lineage(self) -> Iterator[tuple[int, Checkpoint | None]]:
        """The attempts that the result descends from, newest first, each with the checkpoint it was left at."""
        attempt, left_at = self.last_attempt(), None
        while attempt:
            yield attempt.number, left_at
            left_at = attempt.start.parent
            attempt = self.attempt(left_at.attempt) if left_at else None

    def segments(self) -> list[Segment]:
        """The journal in the order written, without the rows that a restart superseded."""
        segments: list[Segment] = []
        for attempt, left_at in self._lineage():
            journal = self.attempt_folder(attempt) / "journal"
            numbers = range(left_at.segments) if left_at else journal.numbers(".parquet")
            segments[:0] = [Segment(attempt, number) for number in numbers]
        return segments

    def curves(self) -> dict[str, Curve]:
        return read_curves(self.folder, self.segments())

    def checkpoints(self) -> Iterator[Checkpoint]:
        """The lineage's committed checkpoints whose files are all there, newest first."""
        for attempt, left_at in self._lineage():
            folder = self.attempt_folder(attempt) / "checkpoints"
            for number in reversed(folder.numbers(".json")):
                if left_at and number > left_at.number:
                    continue
                marker = folder.load(f"{number}.json", Checkpoint)
                if marker and marker.files.items() <= (folder / number).files().items():
                    yield marker

    def newest_checkpoint(self) -> Checkpoint | None:
        """Return the checkpoint to resume from: the newest whose files and working folder are both whole."""
        return next((each for each in self.checkpoints() if self._has_folder_of(each)), None)

    def rank_states(self, checkpoint: Checkpoint) -> list[RankState] | None:
        """Return what a checkpoint holds for each rank, or None if one rank's record is missing."""
        folder = self.attempt_folder(checkpoint.attempt) / "checkpoints"
        states = [folder.load(f"{checkpoint.number}.rank-{rank}.json", RankState) for rank in range(checkpoint.ranks)]
        return [state for state in states if state] if all(states) else None

    def reads(self) -> list[Reads]:
        """Return the read records of what is kept: its result, or its values at a rung and its checkpoint."""
        for newer, attempt in enumerate(self.attempts()):
            if attempt.end and attempt.end.status in ("finished", "paused"):
                ended = [attempt.end.reads] if attempt.end.reads else []
                return ended + (self.reads_at(self.newest_checkpoint()) if newer else [])
            if attempt.end and attempt.end.reads and "input" in attempt.end.reads.states:
                return [attempt.end.reads]  # it was edited at some time, perhaps before the last checkpoint
        return self.reads_at(self.newest_checkpoint())

    def reads_at(self, checkpoint: Checkpoint | None) -> list[Reads]:
        return [state.reads for state in (checkpoint and self.rank_states(checkpoint)) or () if state.reads]

    def _has_folder_of(self, checkpoint: Checkpoint) -> bool:
        states = self.rank_states(checkpoint)
        files = [each for state in states or () if state.folder for each in state.folder.files.items()]
        sizes = {place: (self.folder / place).files() for place in {kept.place for _, kept in files}}
        return states is not None and all(sizes[kept.place].get(name) == kept.size for name, kept in files)

    def delete_checkpoint(self, attempt: int, number: int) -> None:
        folder = self.attempt_folder(attempt) / "checkpoints"
        folder.remove(f"{number}.json")  # the marker first: half a checkpoint must not look whole
        for name in folder.names():
            if name.partition(".")[0] == str(number):
                folder.remove(name)

    def kept_files(self) -> dict[str, WrittenFile]:
        """What the last attempt left in its working folder. Another node's files go by `node-N/NAME`."""
        last, kept = max(self._attempt_numbers(), default=0), dict[str, WrittenFile]()
        entries = self.attempt_folder(last).names()
        for entry in {each.removesuffix(".json") for each in entries if each.startswith("files")}:
            place, node = f"attempts/{last}/{entry}", entry.removeprefix("files").lstrip("-")
            if state := self.folder.load(f"{place}.json", FolderState):
                files = {name: WrittenFile(e.place, name, e.size, e.shown) for name, e in state.files.items()}
            else:  # it was killed, and its files were only moved here
                sizes = (self.folder / place).files()
                files = {name: WrittenFile(place, name, size, False) for name, size in sizes.items()}
            kept |= {f"{node}/{name}" if node else name: file for name, file in files.items()}
        return dict(sorted(kept.items()))

    def described(self) -> Described:
        """What the job's own MLflow calls said, over the attempts that the result descends from."""
        records = (self.attempt_folder(attempt).load("described.json", Described) for attempt, _ in self._lineage())
        merged: dict[str, dict[str, str]] = {}
        for record in filter(None, records):
            merged = {kind: values | merged.get(kind, {}) for kind, values in record}
        return Described(**merged)
