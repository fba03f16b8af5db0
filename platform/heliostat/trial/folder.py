"""The working folder of a worker's attempts: a private copy of the snapshot, made fresh again after each."""

import os
import shutil
import uuid
import zipfile
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a fork server imports this module, and should not pay for that one
    from heliostat.sources.snapshot import Snapshot

# Every file of the snapshot has this time, so any write shows, and compiled code stays valid in another copy.
SOURCE_TIME_NS = 946_684_800 * 10**9
_COMPILED = "__pycache__"
# The copy lies two levels down, so that a write to `../results` stays private too. It is kept as `_parent/results`.
_NESTING = ("projects", "project")
_PARENT = "_parent/"
MOST_COPIED_BYTES = 256 << 20  # of the inputs; their other files are links
MOST_PLACED = 20_000  # files and folders of the inputs; a folder beyond that is one link

Stamp = tuple[int, int, int]


def path_in(root: Path, name: str) -> Path:
    """Return the path of a listing's entry in the working folder `root`."""
    below = list(_NESTING)
    while name.startswith(_PARENT) and below:
        name, below = name.removeprefix(_PARENT), below[:-1]
    return root.joinpath(*below, name)


def mark_as_placed(path: Path) -> None:
    os.utime(path, ns=(SOURCE_TIME_NS, SOURCE_TIME_NS), follow_symlinks=False)


def stamp_of(stat: os.stat_result) -> Stamp:
    return stat.st_size, stat.st_mtime_ns, stat.st_ino


@dataclass
class Listing:
    """What a working folder holds, by kind and relative name."""

    files: dict[str, os.stat_result] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    compiled: set[str] = field(default_factory=set)
    others: set[str] = field(default_factory=set)  # sockets and pipes
    removed: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, root: Path) -> "Listing":
        nested = {_PARENT * level + name for level, name in enumerate(reversed(_NESTING), 1)}
        listing, pending = cls(), [_PARENT * level for level in range(len(_NESTING) + 1)]
        while pending:
            prefix = pending.pop()
            with suppress(FileNotFoundError), os.scandir(path_in(root, prefix)) as entries:  # a thread may be deleting
                for entry in (each for each in entries if prefix + each.name not in nested):
                    with suppress(FileNotFoundError):
                        listing._add(prefix, entry, pending)
        return listing

    def _add(self, prefix: str, entry: os.DirEntry[str], pending: list[str]) -> None:
        name = prefix + entry.name
        if prefix.endswith(f"{_COMPILED}/"):
            self.compiled.add(name)
        elif entry.is_symlink():
            self.links[name] = str(Path(entry.path).readlink())
        elif entry.is_dir():
            pending.append(f"{name}/")
            self.folders |= {name} if entry.name != _COMPILED else set()
        elif entry.is_file():
            self.files[name] = entry.stat()
        else:
            self.others.add(name)


class WorkFolder:
    """A copy of the snapshot. `compiled` is this machine's archive of what Python and Numba compiled of it."""

    def __init__(self, root: Path, snapshot: "Snapshot", compiled: Path) -> None:
        self.root, self.path = root, path_in(root, "")  # the latter is the project's top folder
        self._snapshot, self._archive = snapshot, compiled
        self._source = Listing()
        self._placed: dict[str, Path | bytes] = {}  # what it holds besides the snapshot
        self._linked: set[str] = set()

    def __truediv__(self, name: str) -> Path:
        return path_in(self.root, name)

    @property
    def source_folders(self) -> list[str]:
        """The paths of the folders that hold the snapshot and its compiled code."""
        names = {"", *self._source.folders, *(name.rpartition("/")[0] for name in self._source.compiled)}
        return [str(self / name) for name in names]

    def create(self) -> None:
        (self.path / self._snapshot.start_folder).mkdir(parents=True)
        self._write(self._snapshot.project_files)
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(self._archive) as archive:
            archive.extractall(self.path)
        self._source = Listing.of(self.root)

    @property
    def has_links(self) -> bool:
        return bool(self._linked)

    def is_in_linked_input(self, name: str) -> bool:
        return any(str(parent) in self._linked for parent in PurePosixPath(name).parents)

    def place(self, additions: Mapping[str, Path | bytes]) -> None:
        """Add inputs, by their paths from the project's top. A new file among them stays the attempt's own."""
        if self._placed or not additions:
            return
        pending = deque((os.path.normpath(name).replace("../", _PARENT), each) for name, each in additions.items())
        room = MOST_COPIED_BYTES
        while pending:
            name, source = pending.popleft()
            if isinstance(source, Path) and source.is_dir():
                entries = list(source.iterdir())
                if len(self._placed) + len(pending) + len(entries) <= MOST_PLACED or (self / name).is_dir():
                    (self / name).mkdir(parents=True, exist_ok=True)
                    pending += ((os.path.normpath(f"{name}/{each.name}"), each) for each in entries)
                    continue
            if name in self._snapshot.files or (isinstance(source, Path) and not source.exists()):
                continue
            self._placed[name] = source
            if isinstance(source, Path) and source.is_file() and source.stat().st_size <= room:
                room -= source.stat().st_size
            elif isinstance(source, Path):
                self._linked.add(name)
        self._write(self._placed)
        self._source = Listing.of(self.root)

    def changes(self) -> Listing:
        """How the folder differs from the snapshot."""
        now, source = Listing.of(self.root), self._source
        now.removed = (source.files.keys() - now.files.keys()) | (source.folders - now.folders)
        now.removed |= source.links.keys() - now.links.keys() - now.files.keys()
        now.links = {name: target for name, target in now.links.items() if source.links.get(name) != target}
        now.files = {
            name: stat
            for name, stat in now.files.items()
            if name not in source.files or stamp_of(stat) != stamp_of(source.files[name])
        }
        now.folders -= source.folders
        return now

    def reset(self, changes: Listing) -> None:
        for name in (*changes.files, *changes.links, *changes.others):
            (self / name).unlink(missing_ok=True)
        for name in sorted(changes.folders):
            if (self / name).exists():
                shutil.rmtree(self / name)
        (self.path / self._snapshot.start_folder).mkdir(parents=True, exist_ok=True)
        self._write({*changes.files, *changes.links, *changes.removed} & {*self._source.files, *self._source.links})
        if changes.compiled != self._source.compiled:
            self._keep_compiled(changes)

    def _write(self, names: Iterable[str]) -> None:
        for name in names:
            file = self._write_placed(name) if name in self._placed else self._snapshot.write_file(self.path, name)
            mark_as_placed(file)
            if name not in self._linked:
                self._source.files[name] = file.stat()

    def _write_placed(self, name: str) -> Path:
        file, source = self / name, self._placed[name]
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, bytes):
            file.write_bytes(source)
        elif name in self._linked:
            file.symlink_to(source)
        else:
            shutil.copy(source, file)
        return file

    def _keep_compiled(self, changes: Listing) -> None:
        """Archive what was compiled from the snapshot, and delete what came from modules that the attempt wrote."""
        self._source.compiled = set()
        for name in map(PurePosixPath, changes.compiled):
            source = str(name.parents[1] / f"{name.name.partition('.')[0]}.py")
            if source in self._source.files and source not in changes.files and (self / str(name)).is_file():
                self._source.compiled.add(str(name))
            else:
                with suppress(OSError):
                    (self / str(name)).unlink()
        partial = self._archive.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # it only saves time
            with zipfile.ZipFile(partial, "w") as archive:
                for each in self._source.compiled:
                    archive.write(self.path / each, each)
            partial.replace(self._archive)
        partial.unlink(missing_ok=True)


def claim(folder: Path, scratch: Path, destination: Path | None) -> None:
    """Note which attempt uses `folder`, and where its files belong if the supervisor dies."""
    folder.with_suffix(".claim").write_text(f"{scratch}\n{destination or ''}")


def put_away(folder: Path, scratch: Path | None = None) -> None:
    """Remove a working folder, after moving what an unfinished attempt wrote to its trial.

    With `scratch`, only if the attempt that used that is the one which claimed it.
    """
    note, destination = folder.with_suffix(".claim"), ""
    with suppress(FileNotFoundError):
        owner, _, destination = note.read_text().partition("\n")
        if scratch and owner != str(scratch):
            return
    with suppress(OSError):
        for name, stat in Listing.of(folder).files.items() if destination else ():
            if stat.st_mtime_ns != SOURCE_TIME_NS:
                Path(destination, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path_in(folder, name), Path(destination, name))
        shutil.rmtree(folder, ignore_errors=True)
        note.unlink(missing_ok=True)
