"""Packages that only some methods need."""

import importlib
from types import ModuleType

from heliostat_base.errors import UsageError


def require(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or say which of the project's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        command = f'pip install ".[{extra}]"'
        raise UsageError(f"{error.name} is not installed. In Heliostat's checkout, run: {command}") from error
