"""Find the loop in which a job checkpoints, and act when a restarted job gets back to it.

That is the moment to restore the generators. Before it comes the set-up, which must draw what it drew the first time,
or a random split of the data would move rows from validation to training. From there on, the draws must continue.
"""

import ast
import linecache
import sys
from collections.abc import Callable, Iterator
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

from heliostat.spec.trees import digest

JOB_CALLER = "call_job"  # the function whose frame lies just outside the job's


class Loop(NamedTuple):
    module: str
    function: str
    first_line: int
    last_line: int
    source: str  # a digest of the module's, since `resume --current` may have moved the lines


def enclosing_loop() -> Loop | None:
    """The outermost `for` or `while` statement of the job that the caller is in."""
    for frame in reversed(list(_job_frames())):
        source, spans = _loops_in(frame.f_code.co_filename)
        for first, last in spans:
            if frame.f_code.co_firstlineno < first <= frame.f_lineno <= last:
                return Loop(frame.f_globals.get("__name__", ""), frame.f_code.co_qualname, first, last, source)
    return None


def on_reaching(loop: Loop | None, act: Callable[[], None]) -> Callable[[], None]:
    """Call `act` once: as `loop` begins, or now if that cannot be awaited. Returns a function that stops the wait."""
    frames = [frame for frame in _job_frames() if loop and _runs(frame, loop)]
    file = getattr(sys.modules.get(loop.module), "__file__", None) if loop else None
    has_changed = loop and file and _loops_in(file)[0] != loop.source
    if loop is None or has_changed or sys.gettrace() or any(frame.f_lineno >= loop.first_line for frame in frames):
        act()
        return lambda: None

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        return on_line if _runs(frame, loop) else None

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_lineno >= loop.first_line:
            stop_waiting()
        return on_line

    def stop_waiting() -> None:
        if sys.gettrace() is on_call:
            sys.settrace(None)
            act()

    for frame in frames:
        frame.f_trace = on_line
    sys.settrace(on_call)
    return stop_waiting


def _job_frames() -> Iterator[FrameType]:
    """Yield the stack's frames up to the job's function, innermost first, without the platform's."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_name != JOB_CALLER:
        if not frame.f_globals.get("__name__", "").startswith("heliostat.trial."):
            yield frame
        frame = frame.f_back


def _runs(frame: FrameType, loop: Loop) -> bool:
    return frame.f_code.co_qualname == loop.function and frame.f_globals.get("__name__") == loop.module


@cache
def _loops_in(file: str) -> tuple[str, list[tuple[int, int]]]:
    """A digest of the file, and the first and last line of each loop in it, outer ones first."""
    source = "".join(linecache.getlines(file))
    try:
        loops = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.For | ast.While)]
    except SyntaxError:
        loops = []
    return digest(source)[:16], sorted((node.lineno, node.end_lineno or node.lineno) for node in loops)
