"""Packages that only some methods need."""

import importlib
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

from heliostat_base.errors import UsageError


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or say which of the project's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise _missing(error.name or module, extra) from error


def locate(package: str, *, extra: str) -> ModuleSpec:
    """Find `package` without importing it, or say which extra brings it. It is quick enough for a job's `check`."""
    spec = find_spec(package)
    if spec is None:
        raise _missing(package, extra)
    return spec


def _missing(package: str, extra: str) -> UsageError:
    return UsageError(f'{package} is not installed. In Heliostat\'s checkout, run: pip install ".[{extra}]"')
