"""Which processes start as forks of a server that has their libraries imported (`startup/warm_start.py`).

- Ray's workers do, except on the testbed's clusters and on one that an attempt started.
- A command does if it is run by `commands.heliostat` or `commands.results`. One from `run` or `started` does not.
- The fork servers of attempts do in tests marked `warm_attempts`. A test of what an attempt imports, reads or
  inherits must not have that mark.

With HELIOSTAT_COLD_TESTS=1, every process starts as a user's would.
"""

import os
from pathlib import Path

from support.startup.warm_start import ALLOWED, SERVERS


def prepare(scratch):
    """The servers end with the first process that calls this. Its lanes inherit them."""
    if SERVERS not in os.environ:
        (servers := scratch / "servers").mkdir()
        (servers / "owner").write_text(str(os.getpid()))
        os.environ[SERVERS] = str(servers)
    (allowed := scratch / "allowed").mkdir()
    os.environ[ALLOWED] = str(allowed)
    for kind in ("command", "worker-setup", "worker"):
        allow(kind, True)


def allow(kind, is_wanted):
    """By a file, since the workers of a running cluster would not see a new variable."""
    needs_own_imports = kind == "attempts" and Path("/dev/nvidiactl").exists()  # CUDA does not survive a fork
    if is_wanted and not needs_own_imports and not os.environ.get("HELIOSTAT_COLD_TESTS"):
        Path(os.environ[ALLOWED], kind).touch()
    else:
        Path(os.environ[ALLOWED], kind).unlink(missing_ok=True)


def is_allowed(kind):
    return Path(os.environ[ALLOWED], kind).exists()
