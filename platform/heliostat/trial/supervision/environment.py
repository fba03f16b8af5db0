"""The environment variables and import path that an attempt starts with."""

import os
from collections.abc import Sequence
from pathlib import Path

from heliostat.adapters import mlflow_calls
from heliostat.sources.ignoring import git
from heliostat.sources.libraries import installed_folders
from heliostat.sources.reads import startup
from heliostat.sources.reads.startup._heliostat_cards import HELD, VISIBLE
from heliostat.sources.snapshot import PLATFORM_ROOT, Snapshot, inherited_path, python_sources
from heliostat.spec.programs import Program
from heliostat.storage.home import machine_folder
from heliostat.trial.running import plugins
from heliostat.trial.start import Start
from heliostat_base import ATTEMPT_VARIABLE

# Ray and Tune set these for their own workers.
_NOT_INHERITED = ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_ADDRESS", "PL_DISABLE_FORK")


def import_path(folder: Path, roots: Sequence[str]) -> list[str]:
    """Return an attempt's import path: this platform, its own copy of the project, and what PYTHONPATH adds."""
    platform = [] if str(PLATFORM_ROOT) in installed_folders() else [PLATFORM_ROOT]
    plugin = mlflow_calls.write_plugin(machine_folder("plugins"), f"{plugins.__name__}:open_mlflow_store")
    path = [*platform, *(folder / root for root in roots), *inherited_path(folder), plugin]
    return list(dict.fromkeys(map(str, path)))


def git_files(snapshot: Snapshot, commit: str | None) -> dict[str, bytes]:
    """Return a repository of the attempt's own at the project's commit, for a program that asks git where it is."""
    if not (commit and snapshot.program and any(b"git" in each for each in python_sources(snapshot.files))):
        return {}
    objects = git(snapshot.origin, "rev-parse", "--path-format=absolute", "--git-path", "objects") or ""
    return {
        ".git/HEAD": f"{commit}\n".encode(),
        ".git/refs/.keep": b"",
        ".git/objects/info/alternates": objects.encode(),
    }


def attempt_variables(folder: Path, scratch: Path, path: Sequence[str], cpus: float, debug: bool) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    if variables.get("PYTHONBREAKPOINT", "").startswith("ray."):
        del variables["PYTHONBREAKPOINT"]
    if debug:  # by which code knows that a cluster is at hand
        variables.pop("RAY_RAYLET_PID", None)
    # The order of a set of words, and so of a vocabulary made from one, must be the same after a restart.
    variables.setdefault("PYTHONHASHSEED", "0")
    path = [*startup.__path__, *path]
    own = {"OMP_NUM_THREADS": str(max(1, int(cpus))), "PYTHONPATH": os.pathsep.join(path), "PWD": str(folder)}
    return variables | own | mlflow_calls.variables(variables) | {ATTEMPT_VARIABLE: str(scratch)}


def card_variables(gpus: float, program: Program | None) -> dict[str, str]:
    """Name the trial's GPUs. Ray hides none from a trial without any, whose script would take the first it sees."""
    if not gpus:
        return {VISIBLE: "", HELD: ""} if program and program.uses_gpu else {}
    return {HELD: os.environ[VISIBLE]} if VISIBLE in os.environ else {}


def interpreter_variables(start: Start) -> dict[str, str]:
    """Return a fork server's environment, from which it cannot import the project."""
    path = [each for each in start.import_path if not Path(each).is_relative_to(start.folder)]
    return start.variables | {"PYTHONPATH": os.pathsep.join(path)}
