"""Walk a folder without the files that git ignores there, whether or not git is present."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from heliostat_base.errors import UsageError

MAX_ENTRIES = 200_000
_NEVER = ("__pycache__/", "*.pyc", ".*", "*.egg-info/", "node_modules/", "/build/", "/dist/", "mlruns/")

Rules = list[tuple[Path, GitIgnoreSpec]]  # each with the folder that its patterns start from; a later one wins


def git(folder: Path | None, *arguments: str) -> str | None:
    """What a git command prints, or None if it fails."""
    with suppress(OSError, subprocess.SubprocessError):
        if folder:
            command = ["git", "--no-optional-locks", *arguments]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10, check=True)
            return done.stdout.strip()
    return None


def _read(file: Path, base: Path) -> Rules:
    if not file.is_file():
        return []
    return [(base, GitIgnoreSpec.from_lines(file.read_text("utf-8-sig", "surrogateescape").splitlines()))]


def _is_ignored(rules: Rules, path: Path, is_folder: bool) -> bool:
    for base, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(base).as_posix() + ("/" if is_folder else "")).include
        if verdict is not None:
            return verdict
    return False


def _outer_rules(root: Path) -> Rules:
    """Return the ignore rules from outside `root`: the user's, the repository's and those of parent folders."""
    top = next((each for each in (root, *root.parents) if (each / ".git").exists()), None)
    if top is None:
        return []
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    users = git(top, "config", "--path", "core.excludesFile") or settings / "git/ignore"
    repositorys = git(top, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"
    rules = _read(top / users, top) + _read(top / repositorys, top)
    for folder in reversed(root.parents):
        if folder.is_relative_to(top):
            rules += _read(folder / ".gitignore", folder)
    # A project that its surroundings ignore whole, such as a scratch folder, is no part of that repository.
    return [] if root != top and _is_ignored(rules, root, is_folder=True) else rules


def walk(
    root: Path, excluded: Sequence[str] = (), *, below: str = "", as_git: bool = True, most_entries: int = MAX_ENTRIES
) -> Iterator[tuple[str, bool]]:
    """The relative name of each file in `root / below`, and whether it lies in a Python package.

    Hidden files, caches, virtual environments and the patterns in `excluded` are always left out.
    """
    never = [(root, GitIgnoreSpec.from_lines([*_NEVER, *excluded]))]
    start, rules = root / below, _outer_rules(root) if as_git else []
    for folder in reversed(PurePosixPath(below).parents) if as_git else ():
        rules = rules + _read(root / folder / ".gitignore", root / folder)
    inherited = {start: (rules, False)}
    entries = 0
    for parent, folders, files in os.walk(start, followlinks=True):
        here = Path(parent)
        entries += len(folders) + len(files)
        if entries > most_entries:
            raise UsageError(
                f"The project {root} holds over {most_entries:,} files, many of them in {here.relative_to(root)}. "
                "List data folders in .gitignore, or give the job's own folder a pyproject.toml."
            )
        rules, in_package = inherited.pop(here)
        if here != root and ("pyvenv.cfg" in files or "conda-meta" in folders):
            folders.clear()
            continue
        in_package = in_package or (here != root and "__init__.py" in files)
        if as_git and ".gitignore" in files:
            rules = rules + _read(here / ".gitignore", here)
        folders[:] = [each for each in folders if not any(_is_ignored(by, here / each, True) for by in (never, rules))]
        inherited |= {here / each: (rules, in_package) for each in folders}
        for file in (here / each for each in files):
            if not any(_is_ignored(by, file, False) for by in (never, rules)) and file.is_file():
                yield file.relative_to(root).as_posix(), in_package
