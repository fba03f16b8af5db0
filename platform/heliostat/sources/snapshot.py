"""The source that a study runs: what attempts start from, and what `resume` and `rerun` restore."""

import hashlib
import importlib.util
import io
import json
import os
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from heliostat.sources.credentials import holds_credentials
from heliostat.sources.ignoring import walk
from heliostat.sources.naming import LEFT_BY_A_RUN, named_by_command
from heliostat.sources.project import find_root, source_roots
from heliostat.sources.selection import METHODS, PLATFORM, Mentions, imported_names, loose_files, project_files
from heliostat.spec.jobs import JobSpec, shipped_scripts
from heliostat.spec.programs import Program, ProgramJob
from heliostat.spec.redaction import slow_digest
from heliostat.spec.trees import digest
from heliostat_base.errors import UsageError

MAX_BYTES = 100 << 20  # Ray's limit for a working_dir
PLATFORM_ROOT = Path(__file__).parents[2]  # `platform/` in a checkout, or else `site-packages`
PLATFORM_PACKAGES = tuple(PLATFORM_ROOT / name for name in PLATFORM)
PLATFORM_FOLDER = "_heliostat"
MANIFEST = "_snapshot.json"
FUNCTION = "_function.pickle"
_VENDORED = "_vendor"
_INSTRUCTIONS = (".py", ".yaml", ".yml", ".sh")
_TO_SHRINK = "List them in .gitignore or under `exclude` in pyproject.toml's [tool.heliostat], and pass data as inputs."


@dataclass(frozen=True)
class Snapshot:
    files: dict[str, bytes] = field(repr=False)
    origin: Path | None = None  # the folder that it was taken from, if that is on this machine

    @cached_property
    def id(self) -> str:
        return digest({name: hashlib.sha256(content).hexdigest() for name, content in self._public().items()})[:20]

    @cached_property
    def _manifest(self) -> dict[str, Any]:
        return json.loads(self.files[MANIFEST])

    @property
    def script(self) -> str:
        return self._manifest["script"]

    @property
    def roots(self) -> list[str]:
        """The folders that go on `sys.path`."""
        return self._manifest["roots"]

    @property
    def start_folder(self) -> str:
        """Where in the project the launch was typed, which is where the job's relative paths start."""
        return self._manifest.get("start_folder", ".")

    @cached_property
    def program(self) -> Program | None:
        """How to start the job, unless it is a `@heliostat.job`."""
        return Program(**self._manifest["program"]) if "program" in self._manifest else None

    @property
    def modules(self) -> list[str]:
        """The project's modules that a function uses."""
        return self._manifest.get("modules", [])

    @property
    def private(self) -> dict[str, str]:
        """A slow digest of each file that holds credentials. A stored snapshot lacks the files themselves."""
        return self._manifest.get("private", {})

    @property
    def project_files(self) -> list[str]:
        return [name for name in self.files if name not in (MANIFEST, FUNCTION)]

    def _public(self) -> dict[str, bytes]:
        return {name: content for name, content in self.files.items() if name not in self.private}

    def to_zip(self, *, with_private: bool = False) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in sorted((self.files if with_private else self._public()).items()):
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()

    @classmethod
    def from_zip(cls, content: bytes) -> "Snapshot":
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = archive.namelist()
            if outside := [name for name in names if name.startswith("/") or ".." in name.split("/")]:
                raise UsageError(f"The source snapshot names {outside[0]}, which lies outside its project.")
            return cls({name: archive.read(name) for name in names})

    def with_private_from(self, script: Path) -> "Snapshot":
        """Add the private files that the project around `script` still has, unchanged, to a stored snapshot."""
        root = project_root(script) or _own_folder(script)
        if self.program and script.match(self.script):
            root = script.parents[self.script.count("/")]
        present = {name: (root / name).read_bytes() for name in self.private if (root / name).is_file()}
        unchanged = {name: content for name, content in present.items() if _sealed(content) == self.private[name]}
        return Snapshot(self.files | unchanged)

    def write_file(self, folder: Path, name: str) -> Path:
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(self.files[name])
        if name in self.private or self.files[name].startswith((b"#!", b"\x7fELF")):
            file.chmod(0o600 if name in self.private else 0o755)
        return file

    def unpack(self, folder: Path) -> None:
        for name in self.files:
            self.write_file(folder, name)

    def unpack_for_workers(self, folder: Path) -> list[str]:
        """Lay out a working_dir and return its import roots.

        Workers get this process's platform, whatever the snapshot or the cluster holds, because the
        two ends must agree on the stored format.
        """
        self.unpack(folder)
        for package in PLATFORM_PACKAGES:
            shutil.copytree(package, folder / PLATFORM_FOLDER / package.name, ignore=shutil.ignore_patterns("*.pyc"))
        return [PLATFORM_FOLDER, *self.roots]


def inherited_path(folder: Path | None = None) -> list[str]:
    """Return the folders in PYTHONPATH. Relative ones start at `folder`, and without one are left out."""
    # In a Ray worker the variable starts with Ray's copy of the project, which all trials share.
    shared = PLATFORM_ROOT.parent if PLATFORM_ROOT.name == PLATFORM_FOLDER else None
    inherited = ((folder or Path()) / each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each)
    return [str(each) for each in inherited if each.is_absolute() and not (shared and each.is_relative_to(shared))]


def _sealed(content: bytes) -> str:
    return slow_digest(hashlib.sha256(content).hexdigest())


def project_root(script: Path) -> Path | None:
    return find_root(_own_folder(script))


def _own_folder(script: Path) -> Path:
    """Return the script's folder or, for a shipped job, the current one."""
    return Path.cwd() if script in shipped_scripts().values() else script.parent


def take_snapshot(
    script: Path, mentions: Mentions | None = None, home: Path | None = None, job: JobSpec | None = None
) -> Snapshot:
    """Read the project around `script` into a snapshot. For a program, pass its `job`, whose script may not exist."""
    mentions, project, here = mentions or Mentions(), project_root(script), Path.cwd()
    root = project or _own_folder(script)
    program = job if isinstance(job, ProgramJob) else None
    if program:  # its relative paths start where it is launched
        root = here if not project and script.is_relative_to(here) else root
        mentions = _with_programs(mentions, program, root)
    name = script.relative_to(root).as_posix() if script.is_relative_to(root) else f"_job/{script.name}"
    roots = list(dict.fromkeys([str(PurePosixPath(name).parent), *(source_roots(root) if project else ["."])]))
    is_shipped = script in shipped_scripts().values()
    own_script = script if script.is_file() and not is_shipped else None
    if is_shipped:  # it reads files through its declared inputs alone
        mentions = Mentions(mentions.modules, (), mentions.inputs, mentions.secrets)
    if project:
        paths = project_files(root, roots, own_script, mentions, home)
    else:
        paths = loose_files(root, own_script, mentions, home)
    if program:
        paths = {
            each: path for each, path in paths.items() if each.endswith(_INSTRUCTIONS) or not LEFT_BY_A_RUN.search(each)
        }
    paths |= {name: script} if script.is_file() else {}
    check_upload_size({each: path.stat().st_size for each, path in paths.items()}, root, _TO_SHRINK)
    files = {each: path.read_bytes() for each, path in paths.items()}
    files |= {FUNCTION: program.pickled} if program and program.pickled else {}
    private = {
        each: _sealed(files[each])
        for each in sorted(files.keys() - {name})
        if holds_credentials(each, files[each], mentions.secrets)
    }

    methods = importlib.util.find_spec(METHODS)
    named = {module.partition(".")[0] for module in mentions.modules}
    if methods and methods.origin and METHODS in named | imported_names(python_sources(files)):
        package = Path(methods.origin).resolve().parent
        if package / "__init__.py" not in paths.values():
            vendored = walk(package, as_git=False)
            files |= {f"{_VENDORED}/{METHODS}/{each}": (package / each).read_bytes() for each, _ in vendored}
            roots.append(_VENDORED)
    start = here.relative_to(root).as_posix() if not is_shipped and here.is_relative_to(root) else "."
    manifest: dict[str, Any] = {"script": name, "roots": roots, "private": private, "start_folder": start}
    if program:
        manifest |= {"program": program.program.for_storage().model_dump(), "modules": sorted(mentions.modules)}
    files[MANIFEST] = json.dumps(manifest).encode()
    return Snapshot(files, root)


def _with_programs(mentions: Mentions, job: ProgramJob, root: Path) -> Mentions:
    """Add what a program names outside its config: by its command, its function, or Hydra's folders of settings."""
    texts = [*mentions.texts, *job.texts, *named_by_command(job.program.words, Path.cwd()).texts]
    if job.script.is_file() and "hydra" in imported_names([job.script.read_bytes()]):
        with suppress(UsageError):  # the folder is far too large
            beside = walk(job.script.parent, ["outputs/", "multirun/", "wandb/", "logs/", "lightning_logs/"])
            texts += [name for name, _ in beside if name.endswith(".yaml") and name.count("/") <= 3]
    names = {each.partition(".")[0] for each in (*job.modules, *job.program.words) if each}
    folders = {root, job.script.parent, root / "src"}
    own = {
        name
        for name in filter(str.isidentifier, names)
        for folder in folders
        if (folder / f"{name}.py").is_file() or any((folder / name).glob("*.py"))
    }
    return replace(mentions, texts=texts, modules={*mentions.modules, *own})


def python_sources(files: dict[str, bytes]) -> Iterator[bytes]:
    return (content for name, content in files.items() if name.endswith(".py"))


def check_upload_size(sizes: dict[str, int], root: Path, advice: str) -> None:
    if sum(sizes.values()) > MAX_BYTES:
        largest = ", ".join(f"{name} ({size / 2**20:.1f} MiB)" for name, size in Counter(sizes).most_common(5))
        raise UsageError(
            f"The source under {root} is {sum(sizes.values()) / 2**20:.0f} MiB, and Ray uploads at most "
            f"{MAX_BYTES >> 20} MiB. The largest paths: {largest}. {advice}"
        )
