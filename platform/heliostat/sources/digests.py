"""Digests of files on a disk. A machine hashes a file again only when its size, times or inode have changed."""

import hashlib
import marshal
import os
import stat
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

from heliostat.data.settings import split_settings
from heliostat.data.sources import MAX_FILES, NOT_DATA, list_files
from heliostat.spec.trees import digest
from heliostat.storage.folder import Folder
from heliostat.storage.home import machine_folder
from heliostat_base.errors import UsageError

Stamp = tuple[int, int, int, int]  # size, time of modification, time of change, inode

MOST_OUTLINED_FILES = 10_000_000
_changed_ns = itemgetter(2)
_TICK_NS = 20 * 10**6
_COARSE_TICK_NS = 2 * 10**9


def changed_since(stamp: Stamp, moment_ns: int) -> bool:
    """Whether the file may have changed at or after that moment. A file system's clock advances in ticks."""
    changed_ns = stamp[2]
    return changed_ns + (_TICK_NS if changed_ns % 10**9 else _COARSE_TICK_NS) >= moment_ns


@dataclass(frozen=True)
class Survey:
    """The files of a folder as one walk found them, hidden ones too. A single file goes by its own name."""

    folder: str
    stamps: dict[str, Stamp]
    began_ns: int
    source: str

    @classmethod
    def of(cls, path: str, *, recursive: bool = True, less: Container[str] = ()) -> "Survey":
        """Walk a file or folder, less the absolute paths in `less`. Raises OSError."""
        began_ns = time.time_ns()
        found = Path(path).stat()
        if not stat.S_ISDIR(found.st_mode):
            stamps = {Path(path).name: _stamp(found)} if stat.S_ISREG(found.st_mode) else {}
            return cls(str(Path(path).parent), stamps, began_ns, path)
        stamps = {}
        for more in _walk(path, recursive, less):
            stamps |= more
            if len(stamps) > MAX_FILES:
                raise OSError(f"it holds more than {MAX_FILES:,} files. Pack them into larger ones.")
        return cls(path, stamps, began_ns, path)

    @classmethod
    def of_input(cls, source: str) -> "Survey":
        """Walk a declared input: a file, a folder or a glob."""
        source, _ = split_settings(source)
        try:
            survey = cls.of(source) if source and Path(source).exists() else None
            if survey and survey.stamps:
                return survey
            began_ns = time.time_ns()
            files = list_files(source, hidden=True)  # which also says what is wrong
            stamps = {each.name: _stamp(Path(each.path).stat()) for each in files}
        except OSError as error:
            raise UsageError(f"Cannot list {source}: {error}") from None
        return cls(files[0].path.removesuffix(files[0].name).rstrip("/"), stamps, began_ns, source)

    @cached_property
    def fingerprint(self) -> str:
        """A digest that stays the same while the files are untouched. Empty if one is too recent to tell."""
        if self.stamps and changed_since(max(self.stamps.values(), key=_changed_ns), self.began_ns):
            return ""
        return hashlib.sha256(marshal.dumps(self.stamps, 2)).hexdigest()  # version 2 writes equal data alike

    def without_hidden(self) -> "Survey":
        visible = {name: stamp for name, stamp in self.stamps.items() if "/." not in f"/{name}"}
        return Survey(self.folder, visible or self.stamps, self.began_ns, self.source)

    def content(self) -> str:
        """A digest of the names and the bytes. Raises OSError."""
        whole = machine_folder("digests") / digest(self.source)[:32]
        fingerprint, known = _load(whole, ("", ""))
        if fingerprint and fingerprint == self.fingerprint:
            return known
        earlier, hashes, lasting = _load(whole.with_suffix(".files"), {}), [], {}
        for name, stamp in sorted(self.stamps.items()):
            if (sha256 := earlier.get((name, stamp))) is None:
                with Path(self.folder, name).open("rb") as stream:
                    sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
            hashes.append((name, sha256))
            # An edit in the same tick as the one before would leave the stamp as it is.
            if not changed_since(stamp, self.began_ns):
                lasting[name, stamp] = sha256
        _save(whole.with_suffix(".files"), lasting)
        known = digest(hashes)
        _save(whole, (self.fingerprint, known))
        return known


@dataclass(frozen=True)
class Outline:
    """A summary of a file, or of a folder that may be too large to survey."""

    count: int
    size: int
    newest: Stamp | None
    by_times: str  # a digest of the names, sizes and times

    @classmethod
    def of(cls, path: str, *, recursive: bool = True, less: Container[str] = ()) -> "Outline":
        """Walk a file or folder, less the absolute paths in `less`. Raises OSError."""
        count, size, newest, parts = 0, 0, list[Stamp](), []
        for stamps in filter(None, _walk(path, recursive, less) if Path(path).is_dir() else [Survey.of(path).stamps]):
            count = count + len(stamps)
            size = size + sum(stamp[0] for stamp in stamps.values())
            newest = [max((*newest, *stamps.values()), key=_changed_ns)]
            parts.append(digest({name: stamp[:3] for name, stamp in stamps.items()}))
            if count > MOST_OUTLINED_FILES:
                raise OSError(f"{path} holds more than {MOST_OUTLINED_FILES:,} files.")
        return cls(count, size, next(iter(newest), None), digest(sorted(parts)))


def _walk(path: str, recursive: bool, less: Container[str]) -> Iterator[dict[str, Stamp]]:
    """Yield the files' stamps, one folder at a time, by their names below `path`. Links are followed."""
    pending = [""]
    while pending:
        prefix, stamps = pending.pop(), {}
        descriptor = os.open(f"{path}/{prefix}", os.O_RDONLY | os.O_DIRECTORY)  # spares each stat the path's lookup
        try:
            for entry in os.scandir(descriptor):
                name = entry.name
                if name in NOT_DATA or (less and f"{path}/{prefix}{name}" in less):
                    continue
                if entry.is_file():
                    each = entry.stat()
                    stamps[prefix + name] = each.st_size, each.st_mtime_ns, each.st_ctime_ns, each.st_ino
                elif recursive and entry.is_dir() and os.access(name, os.R_OK, dir_fd=descriptor):
                    pending.append(f"{prefix}{name}/")
        finally:
            os.close(descriptor)
        yield stamps


def _stamp(found: os.stat_result) -> Stamp:
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino


def _load(file: Path, default: Any) -> Any:
    with suppress(OSError, EOFError, ValueError):
        return marshal.loads(file.read_bytes())
    return default


def _save(file: Path, value: Any) -> None:
    with suppress(OSError):  # it only saves time
        Folder.at(file.parent).write(file.name, marshal.dumps(value), durable=False)
