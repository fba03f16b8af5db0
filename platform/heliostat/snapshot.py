"""The source that a study runs: what workers import, what keys hash, and what `resume` and `rerun` restore.

Only what is hashed is shipped. A job that reads an undeclared file therefore fails at once, where it
could otherwise go stale unnoticed.
"""

import hashlib
import importlib.metadata
import importlib.util
import io
import json
import os
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from heliostat.errors import UsageError
from heliostat.jobs import shipped_scripts
from heliostat.project import find_root, source_roots, tool_settings
from heliostat.trees import digest

MAX_BYTES = 100 << 20  # Ray's limit for a working_dir
MAX_ENTRIES = 200_000
PLATFORM_FOLDER = "_heliostat"
_MANIFEST = "_snapshot.json"
_VENDORED = "_vendor"
_METHODS = "heliostat_algorithms"
_NEVER = ("__pycache__/", "*.pyc", ".*", "*.egg-info/", "node_modules/", "/build/", "/dist/", "mlruns/")
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)


def imported_names(sources: Iterable[bytes]) -> set[str]:
    """The top-level modules that Python sources import, inside functions too."""
    clauses = (first or listed for source in sources for first, listed in _IMPORT.findall(source))
    return {name.decode() for clause in clauses for name in re.findall(rb"(?:^|,)\s*(\w+)", clause)}


@dataclass(frozen=True)
class Snapshot:
    files: dict[str, bytes]

    @cached_property
    def id(self) -> str:
        return digest({name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()})[:20]

    @property
    def script(self) -> str:
        return json.loads(self.files[_MANIFEST])["script"]

    @property
    def roots(self) -> list[str]:
        """The folders that go on `sys.path`."""
        return json.loads(self.files[_MANIFEST])["roots"]

    def to_zip(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in sorted(self.files.items()):
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()

    @classmethod
    def from_zip(cls, content: bytes) -> "Snapshot":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return cls({name: archive.read(name) for name in archive.namelist()})

    def unpack(self, folder: Path) -> None:
        with zipfile.ZipFile(io.BytesIO(self.to_zip())) as archive:
            archive.extractall(folder)

    def unpack_for_workers(self, folder: Path) -> list[str]:
        """Lay out a working_dir and return its import roots.

        Workers get this process's platform, whatever the snapshot or the cluster holds, because the
        two ends must agree on the stored format.
        """
        self.unpack(folder)
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(__file__).parent, folder / PLATFORM_FOLDER / "heliostat", ignore=ignored)
        return [PLATFORM_FOLDER, *self.roots]


def project_root(script: Path) -> Path | None:
    return find_root(_own_folder(script))


def import_roots(script: Path) -> list[Path]:
    """The folders on disk from which a worker's snapshot would import the user's modules."""
    root = project_root(script)
    return [root / each for each in source_roots(root)] if root else [_own_folder(script)]


def _own_folder(script: Path) -> Path:
    """A shipped job belongs to the folder that it is run from."""
    return Path.cwd() if script in shipped_scripts().values() else script.parent


def take_snapshot(script: Path, named_modules: Iterable[str] = (), home: Path | None = None) -> Snapshot:
    """The project around `script`. `named_modules` are those that the config names as `module:attribute`."""
    root = project_root(script)
    named = {module.partition(".")[0] for module in named_modules}
    if root:
        paths, roots = _project_files(root, home), source_roots(root)
    else:
        root, roots = _own_folder(script), ["."]
        imported = set() if script in shipped_scripts().values() else imported_names([script.read_bytes()])
        paths = _reachable_files(root, named | imported)
    name = script.relative_to(root).as_posix() if script.is_relative_to(root) else f"_job/{script.name}"
    paths[name] = script
    roots = list(dict.fromkeys([str(PurePosixPath(name).parent), *roots]))
    _check_size(paths, root)
    files = {each: path.read_bytes() for each, path in paths.items()}

    methods = importlib.util.find_spec(_METHODS)
    if methods and methods.origin and _METHODS in named | imported_names(python_sources(files)):
        package = Path(methods.origin).resolve().parent
        if package / "__init__.py" not in paths.values():
            vendored = _walk(package, GitIgnoreSpec.from_lines(_NEVER))
            files |= {f"{_VENDORED}/{_METHODS}/{each}": (package / each).read_bytes() for each, _ in vendored}
            roots.append(_VENDORED)
    files[_MANIFEST] = json.dumps({"script": name, "roots": roots}).encode()
    return Snapshot(files)


def python_sources(files: dict[str, bytes]) -> Iterator[bytes]:
    return (content for name, content in files.items() if name.endswith(".py"))


def _project_files(root: Path, home: Path | None) -> dict[str, Path]:
    """Python files, the data inside packages, and whatever `[tool.heliostat] include` adds."""
    settings = tool_settings(root, "heliostat")
    gitignore = root / ".gitignore"
    patterns = [*(gitignore.read_text().splitlines() if gitignore.is_file() else []), *_NEVER]
    patterns += settings.get("exclude", [])
    if home and home.is_relative_to(root):
        patterns.append(f"/{home.relative_to(root).as_posix()}/")
    walked = _walk(root, GitIgnoreSpec.from_lines(patterns))
    names = [name for name, in_package in walked if in_package or name.endswith(".py") or name == "pyproject.toml"]
    included = (path for pattern in settings.get("include", []) for path in root.glob(pattern) if path.is_file())
    return {name: root / name for name in names} | {path.relative_to(root).as_posix(): path for path in included}


def _reachable_files(folder: Path, modules: set[str]) -> dict[str, Path]:
    """Outside a project: the modules in `folder` that `modules` lead to. The folder may hold anything else."""
    paths: dict[str, Path] = {}
    pending, seen = set(modules), set()
    while pending:
        seen.add(module := pending.pop())
        walked = _walk(folder / module, GitIgnoreSpec.from_lines(_NEVER)) if (folder / module).is_dir() else []
        is_package = (folder / module / "__init__.py").is_file()
        names = [f"{module}/{name}" for name, _ in walked if is_package or name.endswith(".py")]
        found = {name: folder / name for name in (f"{module}.py", *names) if (folder / name).is_file()}
        paths |= found
        pending |= imported_names(path.read_bytes() for path in found.values() if path.suffix == ".py") - seen
    return paths


def _walk(root: Path, ignored: GitIgnoreSpec) -> Iterator[tuple[str, bool]]:
    """Each file's relative name, and whether it lies in a package below `root`."""
    packages: set[PurePosixPath] = set()
    entries = 0
    for parent, folders, files in os.walk(root, followlinks=True):
        here = PurePosixPath(Path(parent).relative_to(root))
        entries += len(folders) + len(files)
        if entries > MAX_ENTRIES:
            raise UsageError(
                f"The project {root} holds over {MAX_ENTRIES:,} files, many of them in {here}. List data folders in "
                ".gitignore, or give the job's own folder a pyproject.toml."
            )
        if here.parts and ("pyvenv.cfg" in files or "conda-meta" in folders):
            folders.clear()
            continue
        if here.parts and ("__init__.py" in files or here.parent in packages):
            packages.add(here)
        folders[:] = [each for each in folders if not ignored.match_file(f"{here / each}/")]
        for file in files:
            if not ignored.match_file(str(here / file)) and Path(parent, file).is_file():
                yield str(here / file), here in packages


def _check_size(paths: dict[str, Path], root: Path) -> None:
    check_upload_size(
        {name: path.stat().st_size for name, path in paths.items()},
        root,
        "List them in .gitignore or under `exclude` in pyproject.toml's [tool.heliostat], and pass data as inputs.",
    )


def check_upload_size(sizes: dict[str, int], root: Path, advice: str) -> None:
    if sum(sizes.values()) > MAX_BYTES:
        largest = ", ".join(f"{name} ({size / 2**20:.1f} MiB)" for name, size in Counter(sizes).most_common(5))
        raise UsageError(
            f"The source under {root} is {sum(sizes.values()) / 2**20:.0f} MiB, and Ray uploads at most "
            f"{MAX_BYTES >> 20} MiB. The largest paths: {largest}. {advice}"
        )
