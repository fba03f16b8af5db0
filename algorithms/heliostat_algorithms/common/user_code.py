"""Functions and classes that a config names as `module:attribute`."""

import pkgutil
from typing import Any

from heliostat_base.errors import UsageError


def resolve(field: str, name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"{field}: cannot load {name}: {error}") from error
