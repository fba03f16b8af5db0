"""Turn what an attempt was seen to do into the record of what it read.

Two witnesses report. Python's hooks know who read what and when, in each Python process of the attempt. The watch
knows of every reader, but only in the project's copy and in the places that the job names.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from heliostat.sources.digests import Outline, Stamp, changed_since
from heliostat.sources.naming import names_in
from heliostat.sources.reads import places
from heliostat.sources.reads.observation import Observation
from heliostat.sources.reads.present import ABSENT, Fact, outline_of, state_outside
from heliostat.sources.reads.saves import SaveLog
from heliostat.sources.reads.startup._heliostat_reads import Crowds, kind_of, stamp
from heliostat.sources.reads.watch import Seen
from heliostat.sources.selection import imported_names
from heliostat.sources.snapshot import PLATFORM_ROOT
from heliostat.spec.trees import is_within
from heliostat.storage.records import CHANGED, Reads

# The rest of the platform runs attempts, and takes no part in their results.
_COMPUTING_PARTS = ("heliostat/data/", "heliostat/deepspeed", "heliostat/rllib", "heliostat_base/")
_MOST_WRITTEN_NAMES = 1000


class Ledger:
    """Collects one attempt's reads. `texts` are the config's text values, and `declared` its inputs' paths."""

    def __init__(
        self,
        observation: Observation,
        scratch: Path,
        texts: list[str],
        declared: list[str],
        project_folders: list[str],
        scrub: Callable[[str], str],
    ) -> None:
        self._observation, self._texts, self._scrub = observation, texts, scrub
        self._files, self._watch = observation.snapshot.files, observation.watch
        self._named = observation.outside(texts)
        self._began_ns = time.time_ns()
        self._counted_elsewhere = (*observation.never, *(f"{os.path.realpath(each)}/" for each in declared))
        self._watched = observation.begin(scratch, self._named, declared, project_folders)
        self._heard: dict[str, set[str]] = defaultdict(set)  # by the kind of news
        self._stamps: dict[tuple[str, str], Stamp | None] = {}  # at the first read of each file outside
        self._probes: dict[str, str] = {}
        self._script_starts = Counter[str]()
        self._states: dict[Fact, tuple[object, str]] = {}
        self._outlines: dict[Fact, Outline] = {}
        self._is_thorough = True
        self.saves = SaveLog()
        self.is_spread = False  # some of its work may have run where it cannot be observed

    def hear(self, kind: str, name: str = "", detail: Any = None) -> None:
        if kind == "crowd":
            kind, name = name, str(detail)
            if self._watch and not self._in_project(name):
                self._watch.take_whole(kind, name)
        if name.startswith("/") and (inside := self._in_project(name)) and inside not in self._files:
            real = os.path.realpath(name)  # the job may have linked to its data
            name = name if f"{real}/".startswith(self._counted_elsewhere) else real
        if kind == "saved":
            if not self._in_project(name):
                self.saves.save(name)
        elif kind in ("file", "code", "handed") and not self._in_project(name):
            if detail:
                self.saves.load(name)
            if not self.wrote(name) and name != "/dev/shm":  # which Ray opens to ask for its free space
                self._stamps.setdefault((kind, name), detail)
        elif kind == "probe":
            self._probes[name] = str(detail)
        else:
            self._heard["own_import" if kind == "library" and detail else kind].add(name)
            self._script_starts[name] += kind == "code"

    def poll(self, *, with_listings: bool = True) -> None:
        if self._watch:
            self._watch.poll(with_listings=with_listings)

    def wrote(self, path: str) -> bool:
        """Whether the attempt made or changed `path` through Python, or made a folder above it."""
        written = self._heard["wrote"]
        while path not in written and len(path) > 1:
            path = os.path.dirname(path)  # noqa: PTH120
        return path in written

    def read_files(self) -> set[str]:
        """Return the files that the watch has seen opened, by any reader."""
        self.poll()
        return set(self._watch.seen.read) if self._watch else set()

    def record(self, is_thorough: bool) -> Reads:
        """Return what was read so far. Unless `is_thorough`, a folder is not walked a second time."""
        self._is_thorough = is_thorough
        self.poll()
        seen = self._watch.seen if self._watch else Seen(Crowds([]))
        present, states = self._observation.present, defaultdict[str, dict[str, str]](dict)
        in_project = self._project_facts(seen)
        read = {name for kind, name in in_project if kind in ("job", "code", "file") and name in self._files}
        variables = self._variables(read)
        for kind, name in (*in_project, *self._software(read), *(("variable", each) for each in variables)):
            states[kind][name] = present.state(Fact(kind, name))
        named = self._named.union(
            self._observation.outside(self._observation.values_of(variables)),
            *(self._observation.places_in.get(name, ()) for name in read),
        )
        written = sorted(each for each in self._heard["wrote"] if not self._in_project(each))
        edited = []
        for fact, state, is_edited in self._outside_states(seen, named, written):
            states[fact.kind][self._scrub(fact.name)] = state
            if is_edited:
                edited.append(fact.name)
        if "lost" in self._heard:
            states["unseen"]["files"] = CHANGED
        folders = tuple(f"{name}/" for kind in ("names", "folder", "tree") for name in states.get(kind, ()))
        kept = {*written[:_MOST_WRITTEN_NAMES], *(each for each in written if each.startswith(folders))}
        return Reads(states=states, written=sorted(map(self._scrub, kept)), edited=list(map(self._scrub, edited)))

    def _in_project(self, path: str) -> str | None:
        project = self._observation.project
        return path[len(project) + 1 :] or "." if is_within(path, project, "/") else None

    def _inside(self, *kinds: str, of: Iterable[str] = ()) -> set[str]:
        paths = (*of, *(path for kind in kinds for path in self._heard.get(kind, ())))
        return set(filter(None, map(self._in_project, paths)))

    def _project_facts(self, seen: Seen) -> set[tuple[str, str]]:
        snapshot, files = self._observation.snapshot, self._files.keys()
        opened = self._inside("handed", "wrote", of=seen.events)
        compiled = (name.rpartition("__pycache__/") for name in opened if name.endswith(".pyc"))
        code = self._inside("code") | {f"{folder}{name.partition('.')[0]}.py" for folder, _, name in compiled}
        data = self._inside("file") | (opened - code)
        facts = set()
        if self.is_spread or self._observation.project in seen.missed:
            code |= {name for name in files if name.endswith(".py")}
            data |= set(snapshot.project_files) - code
            facts.add(("tree", "."))
        elif self._script_starts[f"{self._observation.project}/{snapshot.script}"] < 2:  # no child ran it
            code.discard(snapshot.script)
        facts |= {("code" if snapshot.program else "job", snapshot.script), *(("code", name) for name in code & files)}
        facts |= {("file", name) for name in data & files}
        facts |= {("named", name) for name in (code | data | {snapshot.script}) & self._observation.places_in.keys()}
        facts |= {("named", text) for text in self._texts if names_in([text]) and not text.startswith("/")}
        missed = (self._inside("file", "code") - files) - self._inside("wrote")
        facts |= {("exists", name) for name in missed | self._inside(of=self._probes)}
        # Each import lists the folders of its path. What it would find there counts by the module's name.
        searched = self._inside("searched") | {*snapshot.roots, *(str(Path(name).parent) for name in code)}
        listed = self._inside("listing", "folder", "names") | (self._inside(of=seen.listed) - searched)
        listed |= self._inside("handed_folder")
        facts |= {("names", name) for name in listed if not name.endswith("__pycache__")}
        return facts | {("tree", ".") for _ in self._inside("tree")}

    def _variables(self, read: set[str]) -> set[str]:
        """Return the variables that were read or that the files `read` name, since a child may read them unseen."""
        named = (self._observation.variables_in.get(name, ()) for name in read)
        of_config = places.variables_named_in(" ".join(self._texts).encode())
        names = self._heard["variable"].union(of_config, ["PYTHONHASHSEED"], *named)
        return {name for name in names if not places.is_placement(name)}

    def _software(self, read: set[str]) -> Iterator[tuple[str, str]]:
        yield "python", "python"
        names = self._heard["library"] | self._heard["own_import"] | {"heliostat"}
        if self.is_spread:
            names |= imported_names(self._files[name] for name in read if name.endswith(".py"))
        # An editable install brings a finder that every Python imports.
        names = {name for name in names - places.STANDARD_MODULES if name.isidentifier() and "__editable__" not in name}
        names.discard("heliostat_base")  # it counts file by file, below
        yield from (("library", name) for name in names)
        modules = (path.removeprefix(f"{PLATFORM_ROOT}/") for path in self._heard["platform"] if path.endswith(".py"))
        yield from (("library", module) for module in modules if module.startswith(_COMPUTING_PARTS))

    def _outside_states(self, seen: Seen, named: set[str], written: list[str]) -> Iterator[tuple[Fact, str, bool]]:
        """Yield each fact outside the project, its state, and whether someone else has edited it since the launch."""
        watched = {place for place in named & self._watched.keys() if self._watch and place not in seen.missed}
        wholes = self._wholes(seen, named, watched)
        crowds = Crowds([])
        crowds.folders = {path for kind, path in wholes if kind == "folder"}
        crowds.trees = tuple(f"{path}/" for kind, path in wholes if kind == "tree")
        # A file that was handed over may have been written, which the watch can tell where it has seen it.
        only_written = seen.events.keys() - set(seen.read)
        stamps = {
            ("code" if kind == "code" else "file", path): first
            for (kind, path), first in self._stamps.items()
            if kind != "handed" or not (path in only_written or ("code", path) in self._stamps)
        }
        yield from self._states_of_hooked(stamps, seen, crowds)
        # A new file that only the watch has seen read is some trial's output.
        known = seen.new | {path for _, path in stamps}
        by_c = [path for path in seen.read if _is_below(path, watched) and path not in known and not self.wrote(path)]
        by_c = [path for path in by_c if "/__pycache__/" not in path]
        for path in (each for each in by_c if not crowds.covers(str(Path(each).parent))):
            now = stamp(path)
            yield self._state(Fact("file", path), now, bool(now and not changed_since(now, self._began_ns)), False)
        handed = [path for kind, path in self._stamps if kind == "handed" and path not in only_written]
        listed = self._listed(seen, by_c + handed, watched)
        wholes |= {("names", path) for path in listed if not (self._in_project(path) or crowds.covers(path))}
        for kind, path in sorted(wholes):
            if not self.wrote(path) and not f"{Path(path).parent}/".startswith(crowds.trees):
                yield self._folder_state(Fact.of(kind, path, written))
        for place in (each for each in watched if not self.wrote(each) and not _has_inode(each, self._watched[each])):
            if any(_is_below(path, [place]) for path in (*by_c, *listed, *crowds.folders)):  # it was swapped
                yield Fact("exists", place), CHANGED, True
        missing = {each: ABSENT for each in named - self._watched.keys() if _is_missing_from_its_folder(each)}
        for path, kind in (missing | self._probes).items():
            if not (self._in_project(path) or self.wrote(path) or crowds.covers(str(Path(path).parent))):
                yield Fact("exists", path), kind, False

    def _states_of_hooked(
        self, stamps: dict[tuple[str, str], Stamp | None], seen: Seen, crowds: Crowds
    ) -> Iterator[tuple[Fact, str, bool]]:
        """Yield the states of the files that the hooks saw read. `stamps` has each one's at its first read."""
        for (kind, path), first in stamps.items():
            is_own = self.wrote(path)
            now = stamp(path)
            if not (is_own and not first) and (kind == "code" or is_own or not crowds.covers(str(Path(path).parent))):
                is_made = is_own or (path in seen.new and bool(first))
                if now or not is_made:
                    yield self._state(Fact(kind, path), now, is_stable=now == first or is_made, is_made=is_made)

    def _listed(self, seen: Seen, read_in_c: list[str], watched: set[str]) -> set[str]:
        """Return the folders that were listed. The watch also sees other trials' walks, so it needs a second sign."""
        signs = {str(folder) for path in read_in_c for folder in Path(path).parents}
        handed = [*self._heard["handed_folder"], *(watched if "command" in self._heard else ())]
        listed = {each for each in seen.listed - self._heard["searched"] if each in signs or _is_below(each, handed)}
        return {each for each in listed if _is_below(each, watched)} | self._heard["listing"] | self._heard["names"]

    def _wholes(self, seen: Seen, named: set[str], watched: set[str]) -> set[tuple[str, str]]:
        """The folders and trees that count whole: much of them was read, or reads in them cannot be seen."""
        heard, too_broad = self._heard, self._observation.too_broad
        unwatched = {path for path in heard["handed_folder"] if not _is_below(path, watched)}
        unwatched |= named & (self._watched.keys() if self.is_spread else seen.missed)
        trees = {*heard["tree"], *unwatched, *(each[:-1] for each in seen.crowds.trees if _is_below(each, watched))}
        folders = heard["folder"] | {each for each in seen.crowds.folders if _is_below(each, watched)}
        # What Python has listed, a reader in C may go on to open.
        folders |= {path for path in heard["listing"] if not _is_below(path, watched) and path not in too_broad}
        wholes = {("tree", path) for path in trees if path not in too_broad} | {("folder", path) for path in folders}
        outside = (each for each in wholes if not self._in_project(each[1]))
        return {("file" if kind_of(path) == "file" else kind, path) for kind, path in outside}

    def _state(self, fact: Fact, now: Stamp | None, is_stable: bool, is_made: bool) -> tuple[Fact, str, bool]:
        state = self._cached(fact, now) if is_stable else CHANGED
        state = state if stamp(fact.name) == now else CHANGED
        is_recent = now is None or changed_since(now, self._observation.launched_ns)
        return fact, state, not is_made and (state == CHANGED or is_recent)

    def _folder_state(self, fact: Fact) -> tuple[Fact, str, bool]:
        outline = None if self._is_thorough else self._outlines.get(fact)
        with suppress(OSError):
            if outline is None and fact.kind != "names":
                outline = self._outlines[fact] = outline_of(fact)
        own = stamp(fact.name)  # its time shows a file that came or went, unless the attempt wrote there too
        stamps = filter(None, (None if fact.less else own, outline.newest if outline else None))
        newest = max(stamps, key=lambda each: each[2], default=None)
        if newest and changed_since(newest, self._began_ns):
            return fact, CHANGED, not fact.less
        is_recent = bool(newest and changed_since(newest, self._observation.launched_ns))
        return fact, self._cached(fact, own, outline), is_recent and not fact.less

    def _cached(self, fact: Fact, now: Stamp | None, outline: Outline | None = None) -> str:
        """Return a fact's state, hashing it again only if it has changed since the last checkpoint's record."""
        if fact not in self._states or self._states[fact][0] != (now, outline):
            self._states[fact] = (now, outline), state_outside(fact, outline)
        return self._states[fact][1]


def _is_below(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder, "/") for folder in folders)


def _has_inode(path: str, inode: int) -> bool:
    return (stamp(path) or (0, 0, 0, None))[3] == inode


def _is_missing_from_its_folder(path: str) -> bool:
    folder = str(Path(path).parent)
    return kind_of(path) == ABSENT and folder != "/" and kind_of(folder) == "folder"
