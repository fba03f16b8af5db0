"""What a supervisor needs to follow the reads of its attempts, and keeps from one to the next."""

import marshal
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from heliostat.data.settings import split_settings
from heliostat.sources import places
from heliostat.sources.libraries import installed_folders
from heliostat.sources.present import Present
from heliostat.sources.snapshot import PLATFORM_PACKAGES
from heliostat.storage.home import machine_folder
from heliostat.trial.environment import inherited_path
from heliostat.trial.folder import WorkFolder
from heliostat.trial.leg import Context
from heliostat.trial.startup._heliostat_reads import SETTINGS_FILE
from heliostat.trial.watch import Watch


class Observation:
    """Of the ranks that share a folder, one `watches` it for all."""

    def __init__(self, context: Context, folder: WorkFolder, watches: bool) -> None:
        self.snapshot, self.project, self.launched_ns = context.snapshot, str(folder.path), context.launched_ns
        self.present = Present(context.snapshot, inherited_path())
        self.systems, self.too_broad = places.systems(), places.too_broad()
        home = context.home.root.local
        own = [folder.root, machine_folder("scratch").parent, *PLATFORM_PACKAGES]
        own += [
            each / name for each in ({home, home.resolve()} if home else ()) for name in ("cache", "trials", "work")
        ]
        self._folder, self._libraries = folder, tuple(f"{each}/" for each in installed_folders())
        self.never = ("/proc/", "/sys/", *(f"{each}/" for each in own))
        self._unwatched = (*self.never, *self.systems, *self._libraries, "/dev/", *([f"{home}/"] if home else []))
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

    def begin(self, scratch: Path, named: set[str], declared: Iterable[str]) -> dict[str, int]:
        """`named` are the config's places. Returns the inode of each place that is watched, whoever names it."""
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
            self.watch.begin([str(self._folder / name) for name in self._folder.source_folders], list(inodes))
        return inodes
