"""See which files are opened, by any reader and any process, through inotify. It cannot say by whom."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field

from inotify_simple import INotify, flags

from heliostat.sources.reads.startup._heliostat_reads import Crowds

MOST_FOLDERS = 30_000
_MOST_KNOWN_NAMES = 1000
# TensorBoard and W&B read these while trials run. A job that reads one does it through Python.
_LOG = re.compile(r"/events\.out\.tfevents\.|\.wandb$")
_IN_PROJECT = flags.OPEN
_OUTSIDE = flags.OPEN | flags.ACCESS | flags.CLOSE_NOWRITE | flags.MODIFY | flags.CREATE | flags.MOVED_TO
_READING, _WRITING = int(flags.ACCESS | flags.CLOSE_NOWRITE), int(flags.MODIFY | flags.CREATE)
_APPEARING = int(flags.CREATE | flags.MOVED_TO)
_IS_FOLDER, _OPEN, _OVERFLOW = map(int, (flags.ISDIR, flags.OPEN, flags.Q_OVERFLOW))


@dataclass
class Seen:
    """What happened during one attempt, by absolute path."""

    crowds: Crowds
    events: dict[str, int] = field(default_factory=dict)
    new: set[str] = field(default_factory=set)  # files that were not there when it began
    listed: set[str] = field(default_factory=set)
    missed: set[str] = field(default_factory=set)  # places that could not be watched to the end

    @property
    def read(self) -> list[str]:
        """The files that were read, or only opened, as one that is mapped into memory is."""
        return [path for path, events in self.events.items() if events & _READING or not events & _WRITING]


class Watch:
    """An inotify instance. One serves all of a supervisor's attempts, since closing it is slow."""

    def __init__(self, project: str, too_broad: list[str], never: tuple[str, ...]) -> None:
        self._project, self._too_broad, self._never = project, too_broad, never
        self._kernel: INotify | None = None
        with suppress(OSError):  # a user may have only so many
            self._kernel = INotify(nonblocking=True)
        self._paths: dict[int, set[str]] = {}  # links can give a folder several
        self._places: list[str] = []
        self._names: dict[str, set[str]] = {}  # in each small folder outside, as the attempt began
        self._too_large: set[str] = set()
        self.seen = Seen(Crowds(too_broad))

    def close(self) -> None:
        if self._kernel:
            self._kernel.close()

    def begin(self, project_folders: list[str], places: list[str]) -> None:
        """Start afresh on the project's copy, and on these files and trees outside it."""
        for descriptor, paths in list(self._paths.items()):
            if not any(map(self._is_in_project, paths)):
                self._remove(descriptor)
        self._places, self._names = places, {}
        has_project = all(self._add(folder, _IN_PROJECT) for folder in project_folders)
        missed = {place for place in places if place in self._too_large or not self._add_tree(place)}
        self._too_large |= missed
        missed |= set() if has_project else {self._project}
        while self._kernel and self._kernel.read(0):
            pass
        self.seen = Seen(Crowds(self._too_broad), missed=missed)

    def take_whole(self, kind: str, folder: str) -> None:
        """Stop watching a `folder` or a `tree`, since all of it counts now."""
        for descriptor, paths in list(self._paths.items()):
            if paths == {folder} or (kind == "tree" and all(f"{each}/".startswith(f"{folder}/") for each in paths)):
                self._remove(descriptor)

    def poll(self, *, with_listings: bool = True) -> None:
        seen = self.seen
        for descriptor, events, _, name in self._kernel.read(0) if self._kernel else ():
            if events & _OVERFLOW:
                seen.missed |= {self._project, *self._places}
            for folder in tuple(self._paths.get(descriptor, ())):
                path = f"{folder}/{name}" if name else folder
                if events & _IS_FOLDER:
                    seen.listed |= {path} if events & _OPEN and with_listings else set()
                elif events & _APPEARING and path not in seen.events and self._is_new(folder, name, events):
                    seen.new.add(path)
                elif events & _OUTSIDE and (path == folder or self._is_in_project(path) or not _LOG.search(path)):
                    self._note(path, folder, events)

    def _note(self, path: str, folder: str, events: int) -> None:
        seen = self.seen
        before = seen.events.get(path, 0)
        seen.events[path] = before | events
        if events & _READING and not before & _READING and path != folder and path not in seen.new:  # noqa: SIM102
            if crowd := seen.crowds.add(folder):
                self.take_whole(*crowd)

    def _is_new(self, folder: str, name: str, events: int) -> bool:
        """Whether a file that appeared is new, and not an old one that an editor has saved by replacing it."""
        return name not in self._names[folder] if folder in self._names else bool(events & flags.CREATE)

    def _is_in_project(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self._project}/")

    def _add_tree(self, place: str) -> bool:
        added, pending = set[int](), [place]
        while pending:
            path = pending.pop()
            try:
                descriptor = self._add(path, _OUTSIDE)
                if descriptor is None or len(added) >= MOST_FOLDERS:
                    self.take_whole("tree", place)
                    return False
                if descriptor not in added:  # links may run in a circle
                    added.add(descriptor)
                    entries = list(os.scandir(path))
                    self._names |= {path: {each.name for each in entries}} if len(entries) <= _MOST_KNOWN_NAMES else {}
                    below = (each.path for each in entries if each.is_dir() and each.name != ".git")
                    pending += (each for each in below if not f"{each}/".startswith(self._never))
            except (NotADirectoryError, FileNotFoundError, PermissionError):
                continue
        return True

    def _add(self, path: str, events: int) -> int | None:
        """Watch a path and return its descriptor: None if the kernel has no room, -1 if it cannot be read."""
        try:
            descriptor = self._kernel.add_watch(path, events | flags.MASK_ADD) if self._kernel else None
        except (FileNotFoundError, PermissionError):
            return -1
        except OSError:
            return None
        if descriptor:
            self._paths.setdefault(descriptor, set()).add(path)
        return descriptor

    def _remove(self, descriptor: int) -> None:
        if self._kernel:
            with suppress(OSError):
                self._kernel.rm_watch(descriptor)
        del self._paths[descriptor]
