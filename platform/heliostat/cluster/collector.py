"""Hold back Python's garbage collector, where it is dangerous or only costs time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Import a seventh sooner. All that exists by then is never collected, so the process must be Heliostat's own."""
    with collector_paused():
        yield
        gc.freeze()
