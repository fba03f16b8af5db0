"""The environment variables and import path that an attempt starts with."""

import os
from collections.abc import Sequence
from pathlib import Path

from heliostat.adapters import mlflow_calls
from heliostat.sources.libraries import installed_folders
from heliostat.sources.snapshot import PLATFORM_FOLDER, PLATFORM_ROOT
from heliostat.storage.home import machine_folder
from heliostat.trial import startup
from heliostat.trial.channel import VARIABLE
from heliostat.trial.start import Start

# Ray and Tune set these for their own workers.
_NOT_INHERITED = ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_ADDRESS", "PL_DISABLE_FORK")


def inherited_path(folder: Path | None = None) -> list[str]:
    """What PYTHONPATH adds. Its relative entries start at `folder`, and without one are left out."""
    # In a Ray worker the variable starts with Ray's copy of the project, which all trials share.
    shared = PLATFORM_ROOT.parent if PLATFORM_ROOT.name == PLATFORM_FOLDER else None
    inherited = ((folder or Path()) / each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each)
    return [str(each) for each in inherited if each.is_absolute() and not (shared and each.is_relative_to(shared))]


def import_path(folder: Path, roots: Sequence[str]) -> list[str]:
    """The platform that supervises the attempt, its own copy of the project, and what PYTHONPATH adds."""
    is_installed = str(PLATFORM_ROOT) in installed_folders()
    mlflow_calls.write_plugin(plugins := machine_folder("plugins"))
    own = [*[PLATFORM_ROOT] * (not is_installed), *(folder / root for root in roots)]
    return list(dict.fromkeys(map(str, [*own, *inherited_path(folder), plugins])))


def attempt_variables(folder: Path, scratch: Path, path: Sequence[str], cpus: float, debug: bool) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    if variables.get("PYTHONBREAKPOINT", "").startswith("ray."):
        del variables["PYTHONBREAKPOINT"]
    if debug:  # by which code knows that a cluster is at hand
        variables.pop("RAY_RAYLET_PID", None)
    # The order of a set of words, and so of a vocabulary made from one, must be the same after a restart.
    variables.setdefault("PYTHONHASHSEED", "0")
    path = path if debug else [*startup.__path__, *path]
    own = {"OMP_NUM_THREADS": str(max(1, int(cpus))), "PYTHONPATH": os.pathsep.join(path), "PWD": str(folder)}
    return variables | own | mlflow_calls.variables(variables) | {VARIABLE: str(scratch)}


def interpreter_variables(start: Start) -> dict[str, str]:
    """For a fork server, which must not be able to import the project."""
    path = [each for each in start.import_path if not Path(each).is_relative_to(start.folder)]
    return start.variables | {"PYTHONPATH": os.pathsep.join(path)}
