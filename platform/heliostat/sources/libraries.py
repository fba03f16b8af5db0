"""What a top-level module's name stands for outside the project: an installed release, other files, or nothing."""

import json
import re
import site
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from heliostat.sources.digests import Survey
from heliostat.spec.trees import digest
from heliostat.storage.records import CHANGED

_VERSION_LINE = b"\nVersion:"


def installed_folders() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages()]


class Libraries:
    """Looks up the libraries that an attempt would import. `extra_path` is what PYTHONPATH adds for it."""

    def __init__(self, extra_path: Sequence[str]) -> None:
        self._extra_path = list(extra_path)
        self._began_at = time.time()
        self._releases: dict[Path, dict[str, Path]] = {}

    def state(self, name: str) -> str:
        places = self._places(name)
        return ", ".join(dict.fromkeys(self._describe(name, place) for place in places)) or "absent"

    def _places(self, name: str) -> list[Path]:
        path = [*self._extra_path, *default_path()]
        for folder in self._extra_path:  # a finder misses what was added within a tick of its last look
            sys.path_importer_cache.pop(folder, None)
        spec: ModuleSpec | None = PathFinder.find_spec(name, path)
        for finder in (each for each in sys.meta_path if "editable" in str(each).lower()):
            spec = spec or finder.find_spec(name, None)
        found = [*(spec.submodule_search_locations or [str(spec.origin)])] if spec else []
        return [Path(each) for each in found if Path(each).exists()]

    def _describe(self, name: str, place: Path) -> str:
        is_installed = str(place.parent) in installed_folders()
        releases = self._owners(name, place, is_installed)
        if is_installed and not releases:  # copied there by hand
            with suppress(OSError):
                return "files " + Survey.of(str(place), less=_Compiled()).content()[:12]
        # An attempt reports the files that it reads of anything that is not installed.
        versions = list(map(self._version, releases))
        return " ".join(versions if is_installed else [*versions, f"at {place}"])

    def _owners(self, name: str, place: Path, is_installed: bool) -> list[Path]:
        """Return the `dist-info` or `egg-info` folders beside `place` that list it as theirs."""
        if place.parent not in self._releases:
            self._releases[place.parent] = {each.name.lower(): each for each in place.parent.glob("*-info")}
        releases = self._releases[place.parent]
        namesakes = [folder for label, folder in releases.items() if label.partition("-")[0] == name.lower()]
        if namesakes or not releases:
            return namesakes
        return [folder for _, folder in sorted(releases.items()) if place.name.encode() in _top_names(_record(folder))]

    def _version(self, release: Path) -> str:
        try:
            if release.stat().st_ctime > self._began_at:  # a running attempt may have the one before
                return CHANGED
            described = next((each for each in (release / "METADATA", release / "PKG-INFO") if each.is_file()), release)
            version = described.read_bytes().partition(_VERSION_LINE)[2].partition(b"\n")[0].decode().strip()
            if not (release / "direct_url.json").exists():
                return version
        except OSError:
            return CHANGED
        # Built from a folder or a repository, it can change and keep its version. The record has each file's hash.
        own = sorted(line for line in _record(release).decode().splitlines() if not line.startswith(release.name))
        return f"{version}+{digest(own)[:8]}"


class _Compiled:
    def __contains__(self, path: object) -> bool:
        return str(path).endswith("/__pycache__")


def _record(release: Path) -> bytes:
    with suppress(OSError):
        return _read_record(release / "RECORD", (release / "RECORD").stat().st_ctime_ns)
    return b""


@cache
def _read_record(file: Path, _: int) -> bytes:
    return b"\n" + file.read_bytes()


@cache
def _top_names(record: bytes) -> frozenset[bytes]:
    """The files and folders that a release put beside its own."""
    return frozenset(re.findall(rb"\n([^/,\n]+)", record))


@cache
def default_path() -> list[str]:
    """Return a new interpreter's `sys.path`. The job's own script may have changed this one's."""
    command = [sys.executable, "-P", "-E", "-c", "import json, sys; print(json.dumps(sys.path))"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout.splitlines()[-1])
