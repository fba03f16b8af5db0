"""One study in a home: its spec, its state and the log of its suggestions and decisions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from heliostat.storage.folder import Folder
from heliostat.storage.records import Admitted, Event, Member, StudySpec, StudyState

_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


@dataclass(frozen=True)
class StudyStore:
    id: str
    folder: Folder

    @cached_property
    def spec(self) -> StudySpec:
        spec = self.folder.load("study.json", StudySpec)
        if spec is None:
            raise FileNotFoundError(f"Study {self.id} is missing from {self.folder.path}.")
        return spec

    @property
    def is_sweep(self) -> bool:
        return self.spec.planned_trials > 1

    @property
    def is_mixed(self) -> bool:
        """Whether it was made to continue after a change to what it had read, so that no command leads to it."""
        return self.folder.has("mixed")

    @property
    def artifacts(self) -> Folder:
        return self.folder / "artifacts"

    def exists(self) -> bool:
        return self.folder.has("study.json")

    def state(self) -> StudyState | None:
        return self.folder.load("state.json", StudyState)

    def events(self, start: int = 0) -> Iterator[Event]:
        while content := self.folder.read(f"events/{start}.json"):
            yield _EVENT.validate_json(content)
            start += 1

    def append(self, number: int, event: Event) -> None:
        """Only the holder of the study's lease may call this."""
        self.folder.save(f"events/{number}.json", event)


@dataclass
class Entry:
    """A config of a study as its log leaves it."""

    values: dict[str, Any]
    config: dict[str, Any]
    members: list[Member]
    confirming: bool
    stopped: bool = False  # the scheduler wants no more of it


@dataclass
class Roster:
    """Who is in a study. `update` reads only what the log has gained."""

    study: StudyStore
    entries: dict[int, Entry] = field(default_factory=dict)
    _read: int = 0

    def update(self) -> list[Entry]:
        """Returns the entries that changed."""
        changed: dict[int, Entry] = {}
        for event in self.study.events(self._read):
            self._read += 1
            if isinstance(event, Admitted):
                entry = Entry(event.values, event.config, event.members, event.confirming)
                changed[event.candidate] = self.entries.setdefault(event.candidate, entry)
                changed[event.candidate].members = event.members
                continue
            for decision in event.decisions:
                entry = changed[decision.candidate] = self.entries[decision.candidate]
                entry.stopped = decision.action == "prune"
                entry.values = decision.values or entry.values
                entry.config = decision.config or entry.config
        return list(changed.values())
