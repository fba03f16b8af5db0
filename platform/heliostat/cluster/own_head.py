"""The head that `heliostat up` starts, and whether a cluster on this machine runs this very installation."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from heliostat.sources.libraries import installed_folders
from heliostat.sources.snapshot import PLATFORM_ROOT

_INSTALLATION = [sys.executable, str(PLATFORM_ROOT)]


def record_file() -> Path:
    """Return the file that names the head's process, beside Ray's own note of the current cluster."""
    from ray._common.utils import get_default_ray_temp_dir

    return Path(get_default_ray_temp_dir(), "heliostat-head.json")


def record_head(head: psutil.Process, address: str | None = None) -> None:
    record = {"pid": head.pid, "created_at": head.create_time(), "address": address, "installation": _INSTALLATION}
    record_file().write_text(json.dumps(record))


def _live_record() -> tuple[psutil.Process | None, dict[str, Any]]:
    """Return the recorded head and its record, if that very process still runs."""
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        recorded = json.loads(record_file().read_text())
        process = psutil.Process(recorded["pid"])
        if abs(process.create_time() - recorded["created_at"]) < 1 and process.status() != psutil.STATUS_ZOMBIE:
            return process, recorded
    return None, {}


def running_head() -> psutil.Process | None:
    return _live_record()[0]


def runs_this_installation(address: str) -> bool:
    _, recorded = _live_record()
    return recorded.get("address") == address and recorded.get("installation") == _INSTALLATION


def platform_variables() -> dict[str, str]:
    """Return the variables with which a Ray that starts here imports this platform."""
    if str(PLATFORM_ROOT) in installed_folders():
        return {}
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(PLATFORM_ROOT), os.environ.get("PYTHONPATH"))))}
