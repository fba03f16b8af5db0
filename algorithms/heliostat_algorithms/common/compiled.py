"""Numba's compiler, with a cache that all copies of the same source share.

Numba's own cache goes by a file's path, and each study runs a new copy of the source. Importing this module without
Numba names the extra that brings it.
"""

import ast
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from heliostat_algorithms.common.extras import require

numba = require("numba", extra="numba")

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Like `numba.njit(cache=True, **options)`."""

    def decorate(function: Function) -> Function:
        kernel = numba.njit(cache=True, **options)(function)
        if not numba.config.DISABLE_JIT:
            kernel._cache._cache_file = _MachineCode(function)
        return kernel

    return decorate


class _MachineCode:
    """A function's compiled forms, in a file each. With Numba's index, two processes can mix up their signatures."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._identity = (sys.version, numba.__version__, _source_digest(function.__module__), function.__qualname__)
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._folder = Path(numba.config.CACHE_DIR or caches / "numba", "heliostat")

    def load(self, key: Any) -> Any:
        try:
            return pickle.loads(self._file(key).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):  # the last two are what a power cut leaves
            return None

    def save(self, key: Any, code: Any) -> None:
        partial = self._folder / uuid.uuid4().hex
        with suppress(OSError):  # it only saves time
            self._folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(numba.core.serialize.dumps(code))
            partial.replace(self._file(key))

    def _file(self, key: Any) -> Path:
        """Numba's `key` holds the arguments' types and the processor's features."""
        return self._folder / f"{hashlib.sha256(repr((self._identity, key)).encode()).hexdigest()}.nbc"


@cache
def _source_digest(module: str) -> str:
    """Of a module and all that it imports from its own package, whose constants may be compiled in."""
    loader: Any = sys.modules[module].__loader__
    source, package = loader.get_source(module), module.partition(".")[0]
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.ImportFrom)]
    names = {f"{node.module}{end}" for node in imports for end in ("", *(f".{each.name}" for each in node.names))}
    own = sorted(name for name in names if name.startswith(f"{package}.") and name in sys.modules)
    return hashlib.sha256("".join([module, source, *map(_source_digest, own)]).encode()).hexdigest()
