"""Where a project begins and where its importable code lies."""

import json
import os
import sys
import tomllib
from pathlib import Path, PurePosixPath
from typing import Any

from heliostat_base.errors import UsageError


def find_root(start: Path) -> Path | None:
    """The nearest folder at or above `start` with a `pyproject.toml` or `.git`."""
    marked = (
        each for each in (start, *start.parents) if (each / "pyproject.toml").is_file() or (each / ".git").exists()
    )
    return next(marked, None)


def tool_settings(root: Path, tool: str) -> dict[str, Any]:
    file = root / "pyproject.toml"
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {}).get(tool, {})
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None


def source_roots(root: Path) -> list[str]:
    """The folders below `root`, relative to it, that belong on `sys.path`."""
    roots = ["src"]
    for package, folder in tool_settings(root, "setuptools").get("package-dir", {}).items():
        path = PurePosixPath(folder)
        if package in ("", path.name):
            roots.append(str(path.parent if package else path))
    return [each for each in dict.fromkeys([*roots, "."]) if (root / each).is_dir()]


def prefer_uploaded_code() -> None:
    """Start the program again with an uploaded project's packages ahead of the installed ones.

    `ray job submit --working-dir .` puts only the upload's top folder on the path, so a package in
    a subfolder would silently come from the cluster's installed copy.
    """
    job = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")
    if not job or os.environ.get("HELIOSTAT_ON_UPLOAD"):
        return
    if not json.loads(job).get("runtime_env", {}).get("working_dir"):
        return
    os.environ["HELIOSTAT_ON_UPLOAD"] = "1"
    upload = Path.cwd()
    missing = [str(upload / each) for each in source_roots(upload) if each != "."]
    if missing:
        os.environ["PYTHONPATH"] = os.pathsep.join([*missing, os.environ.get("PYTHONPATH", str(upload))])
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
