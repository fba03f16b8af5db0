"""What a supervisor needs to follow the reads of its attempts, and keeps from one to the next."""

import marshal
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from heliostat.data.settings import split_settings
from heliostat.sources.libraries import installed_folders
from heliostat.sources.reads import places
from heliostat.sources.reads.present import Present
from heliostat.sources.reads.startup._heliostat_reads import SETTINGS_FILE
from heliostat.sources.reads.watch import Watch
from heliostat.sources.snapshot import PLATFORM_PACKAGES, Snapshot, inherited_path
from heliostat.storage.home import machine_folder


class Observation:
    """`project` is the attempts' copy of the snapshot, inside `work_root`. `home` is None for a bucket.

    Of the ranks that share a copy, one `watches` it for all.
    """

    def __init__(
        self, snapshot: Snapshot, home: Path | None, project: Path, work_root: Path, launched_ns: int, watches: bool
    ) -> None:
        self.snapshot, self.project, self.launched_ns = snapshot, str(project), launched_ns
        self.present = Present(snapshot, inherited_path())
        self.systems = places.systems()
        self.too_broad = places.too_broad()
        own = [work_root, machine_folder("scratch").parent, *PLATFORM_PACKAGES]
        own += [
            each / name for each in ({home, home.resolve()} if home else ()) for name in ("cache", "trials", "work")
        ]
        self._libraries = tuple(f"{each}/" for each in installed_folders())
        self.never = ("/proc/", "/sys/", *(f"{each}/" for each in own))
        devices = (f"{each}/" for each in Path("/dev").iterdir() if each.name != "shm")  # data is often staged there
        self._unwatched = (*self.never, *self.systems, *self._libraries, *devices, *([f"{home}/"] if home else []))
        self.watch = Watch(self.project, self.too_broad, self._unwatched) if watches else None
        programs = {
            name: content for name, content in self.snapshot.files.items() if places.holds_instructions(name, content)
        }
        self.variables_in = {name: places.variables_named_in(content) for name, content in programs.items()}
        self.places_in = {
            name: self.outside([*places.paths_named_in(name, content), *self.values_of(self.variables_in[name])])
            for name, content in programs.items()
        }

    def close(self) -> None:
        if self.watch:
            self.watch.close()

    def outside(self, texts: Iterable[str]) -> set[str]:
        """The places that `texts` name, of those that may hold a job's data."""
        return {
            place
            for place in places.places_in(split_settings(text)[0] for text in texts)
            if place not in self.too_broad and not f"{place}/".startswith(self._unwatched)
        }

    @staticmethod
    def values_of(variables: Iterable[str]) -> list[str]:
        return [os.environ[name] for name in variables if name in os.environ and not places.is_placement(name)]

    def begin(self, scratch: Path, named: set[str], declared: Iterable[str], folders: list[str]) -> dict[str, int]:
        """Watch the project's `folders` and the places that the config or the source names. Return their inodes."""
        inputs = tuple(f"{os.path.normpath(each)}/" for each in declared)
        settings = {
            "project": f"{self.project}/",
            "platform": tuple(f"{package}/" for package in PLATFORM_PACKAGES),
            "libraries": self._libraries,
            "never": self.never,
            "declared": inputs,
            "systems": self.systems,
            "too_broad": self.too_broad,
            "prefix": sys.prefix,
        }
        (scratch / SETTINGS_FILE).write_bytes(marshal.dumps(settings, 4))
        wanted = (each for each in named.union(*self.places_in.values()) if not f"{each}/".startswith(inputs))
        inodes = {place: Path(place).stat().st_ino for place in sorted(wanted) if os.path.exists(place)}  # noqa: PTH110
        if self.watch:
            self.watch.begin(folders, list(inodes))
        return inodes
