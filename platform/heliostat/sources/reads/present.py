"""The state that things are in now, to hold against the state in which a trial read them.

A relative name is in the project, and is looked up in the snapshot. An absolute one is on this machine's disks.
"""

import ast
import hashlib
import importlib.metadata
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from heliostat.data.sources import MAX_FILES
from heliostat.sources.credentials import holds_credentials, secrets_of
from heliostat.sources.digests import Outline, Survey
from heliostat.sources.libraries import Libraries
from heliostat.sources.naming import is_launch_block, names_in, texts_in
from heliostat.sources.reads.startup._heliostat_reads import kind_of
from heliostat.sources.selection import PLATFORM
from heliostat.sources.snapshot import PLATFORM_ROOT, Snapshot
from heliostat.spec.redaction import MASK, is_secret_setting, mask_uris, slow_digest
from heliostat.spec.trees import digest
from heliostat.storage.records import CHANGED, Reads

ABSENT = "absent"
BY_TIMES = "times "
MOST_HASHED_BYTES = 2 << 30
_LARGEST_SEARCHED_FOR_SECRETS = 16 << 10
_LENGTH = 16
_OF_FOLDERS = ("names", "folder", "tree")


class Fact(NamedTuple):
    """Something that can be read. `less` has the paths in a folder that the trial wrote itself."""

    kind: str
    name: str
    less: tuple[str, ...] = ()

    @classmethod
    def of(cls, kind: str, name: str, written: Iterable[str]) -> "Fact":
        below = (each for each in written if each.startswith(f"{name}/")) if kind in _OF_FOLDERS else ()
        return cls(kind, name, tuple(sorted(below)))

    def change(self, then: str, now: str) -> str:
        """Say how it has changed from the state `then` to `now`, for a user."""
        kind, name = self.kind, self.name
        if kind == "unseen":
            return f"its reads of {name} could not be followed"
        subjects = {"variable": f"the variable {name}", "library": f"the library {name}", "python": "Python"}
        subject = f"the folder {name}" if kind in _OF_FOLDERS else subjects.get(kind, name)
        if then == CHANGED:
            return f"{subject} changed while it ran"
        if ABSENT in (then, now):
            appears, goes = ("is set now", "is no longer set") if kind == "variable" else ("is new", "is gone")
            return f"{subject} {appears if then == ABSENT else goes}"
        if kind == "named":
            return f"{', '.join(sorted(set(then.split('|')) ^ set(now.split('|')) - {''}))} came or went".strip(", ")
        return f"{subject} was {then} and is {now}" if kind in ("library", "python") else f"{subject} has changed"


def facts_of(reads: Reads) -> Iterator[tuple[Fact, str]]:
    for kind, states in reads.states.items():
        yield from ((Fact.of(kind, name, reads.written), state) for name, state in states.items())


class Present:
    """Finds the present state of facts. `extra_path` is what PYTHONPATH adds for an attempt."""

    def __init__(self, snapshot: Snapshot, extra_path: Sequence[str]) -> None:
        self._snapshot, self._libraries = snapshot, Libraries(extra_path)
        self._lasting: dict[Fact, str] = {}

    def state(self, fact: Fact) -> str:
        kind, name = fact.kind, fact.name
        if kind == "variable":
            return _variable(name)
        if kind == "unseen":
            return ""
        if name.startswith("/"):
            return state_outside(fact)
        if fact not in self._lasting:
            self._lasting[fact] = self._of_software(name) if kind in ("library", "python") else self._in_project(fact)
        return self._lasting[fact]

    def _of_software(self, name: str) -> str:
        if name == "python":
            shadows = sorted(self._modules.keys() & sys.stdlib_module_names)
            return " ".join([sys.version.split()[0], *(f"with {self._modules[each]}" for each in shadows)])
        if name == "heliostat":
            with suppress(importlib.metadata.PackageNotFoundError):
                return importlib.metadata.version(name)
            return ABSENT
        if name.partition("/")[0] in PLATFORM and "/" in name:
            file = PLATFORM_ROOT / name
            return _syntax(file.read_bytes()) if file.is_file() else ABSENT
        return self._modules.get(name) or self._libraries.state(name)

    def _in_project(self, fact: Fact) -> str:
        kind, name, files = fact.kind, fact.name, self._snapshot.files
        if kind == "exists" and name in files:
            return "file"
        if kind == "exists":
            return "folder" if name in self._folders else ABSENT
        if kind == "names":
            return digest(sorted(self._folders[name]))[:_LENGTH] if name in self._folders else ABSENT
        if kind == "tree":
            return digest(sorted(files))[:_LENGTH]
        if kind == "named":
            return "|".join(sorted(self._named_by(texts_in(name, files[name]) if name in files else [name])))
        if name not in files:
            return ABSENT
        if kind == "file":
            return _bytes(files[name], name in self._snapshot.private)
        return _syntax(files[name], without_launch=kind == "job")

    def _named_by(self, texts: Iterable[str]) -> set[str]:
        """Return the project's files that a text or file names. A reader in C could miss one unseen."""
        found = set()
        for wanted in names_in(texts):
            found |= self._by_ending.get(wanted, set())
            if wanted.startswith("*.") and not wanted.endswith(".py"):
                found |= {each for each in self._folders[self._snapshot.start_folder] if fnmatchcase(each, wanted)}
        return {each for each in found if not each.endswith(".py")}

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        """The names in each folder of the snapshot."""
        folders: dict[str, set[str]] = {".": set(), self._snapshot.start_folder: set()}
        for path in map(PurePosixPath, (*self._snapshot.project_files, self._snapshot.start_folder)):
            for each in (path, *path.parents)[:-1]:
                folders.setdefault(str(each.parent), set()).add(each.name)
        return folders

    @cached_property
    def _by_ending(self) -> dict[str, set[str]]:
        """The files that are not modules, by each ending of their path, and their folders by the whole path."""
        endings: dict[str, set[str]] = {}
        for name in (each for each in self._snapshot.project_files if not each.endswith(".py")):
            parts = name.split("/")
            for cut in range(len(parts)):
                endings.setdefault("/".join(parts[cut:]), set()).add(name)
                folder = "/".join(parts[:cut])
                endings.setdefault(folder, set()).add(folder)
        return endings

    @cached_property
    def _modules(self) -> dict[str, str]:
        """The project's top-level modules and packages, by the file that an import finds first."""
        found: dict[str, str] = {}
        for root in map(PurePosixPath, reversed(self._snapshot.roots)):
            for name in sorted(self._folders.get(str(root), ()), reverse=True):
                file = str(root / name) if name.endswith(".py") else str(root / name / "__init__.py")
                found |= {name.removesuffix(".py"): file} if file in self._snapshot.files else {}
        return found


def outline_of(fact: Fact) -> Outline:
    return Outline.of(fact.name, recursive=fact.kind == "tree", less=set(fact.less))


def state_outside(fact: Fact, outline: Outline | None = None) -> str:
    """Return the state of a file or folder outside the project. Passing its `outline` saves a walk."""
    kind = fact.kind
    path = Path(fact.name)
    less = set(fact.less)
    if kind == "exists":
        return kind_of(fact.name)
    try:
        if kind == "code":
            return _syntax(path.read_bytes())
        if kind == "file" and not path.is_file():
            return kind_of(fact.name)
        if kind == "file" and path.stat().st_size <= _LARGEST_SEARCHED_FOR_SECRETS:
            content = path.read_bytes()
            return _bytes(content, holds_credentials(path.name, content))
        names = sorted(each.name for each in path.iterdir() if str(each) not in less) if kind != "file" else []
        if kind == "names":
            return digest(names)[:_LENGTH]
        outline = outline or outline_of(fact)
        if outline.size > MOST_HASHED_BYTES or outline.count > MAX_FILES:
            return BY_TIMES + digest([names, outline.by_times])[:_LENGTH]
        return digest([names, Survey.of(fact.name, recursive=kind == "tree", less=less).content()])[:_LENGTH]
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT if not path.exists() else CHANGED
    except OSError:
        return CHANGED if os.access(path, os.R_OK) else "unreadable"


def _variable(name: str) -> str:
    """Return the state of a variable. A name that ends in `_` stands for all that begin with it."""
    names = sorted(each for each in os.environ if each.startswith(name)) if name.endswith("_") else [name]
    values = {each: os.environ[each] for each in names if each in os.environ}
    public = {each: MASK if is_secret_setting(each, value) else mask_uris(value) for each, value in values.items()}
    return digest(public)[:_LENGTH] if values else ABSENT


def _bytes(content: bytes, is_private: bool) -> str:
    """Digest a file's bytes, less any passwords. The digest of a file that may hold one is slow to guess."""
    for secret in sorted(secrets_of(content), key=len, reverse=True) if is_private else ():
        content = content.replace(secret.encode(), MASK.encode())
    hashed = hashlib.sha256(content).hexdigest()
    return (slow_digest(hashed) if is_private else hashed)[:_LENGTH]


@lru_cache(maxsize=4096)
def _syntax(source: bytes, without_launch: bool = False) -> str:
    """Digest a module's syntax tree. Docstrings count; comments and layout do not."""
    try:
        tree = ast.parse(source)
        for node in filter(is_launch_block, tree.body if without_launch else ()):
            node.body = []  # type: ignore[attr-defined]
        source = ast.dump(tree).encode()
    except (SyntaxError, ValueError, RecursionError):
        pass
    return hashlib.sha256(source).hexdigest()[:_LENGTH]
