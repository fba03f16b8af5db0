"""Tell the supervisor when a child process of an attempt crashes, which Python itself keeps quiet about."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from heliostat.trial.channel import Channel

_CRASHES = {-each for each in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)}
_LET_OWNER_REAP_S = 0.2  # of two threads that ask for an exit status at once, one gets none


def watch(channel: Channel) -> Callable[[], None]:
    """Report each child's crash as it happens. Return a function that reports those not yet noticed."""
    start, kill = BaseProcess.start, BaseProcess.kill
    running: dict[int | None, tuple[str, Any]] = {}
    os.register_at_fork(after_in_child=running.clear)

    def report(pid: int | None) -> None:
        name, handle = running.get(pid, ("", None))
        status = handle and handle.poll()
        is_first_to_know = status is not None and running.pop(pid, None) is not None
        if is_first_to_know and status not in (0, -signal.SIGTERM):
            channel.tell("crash", name, status)

    def await_end(pid: int | None, sentinel: int) -> None:
        wait([sentinel])
        os.close(sentinel)
        while pid in running:
            time.sleep(_LET_OWNER_REAP_S)
            report(pid)

    def start_watched(process: Any) -> None:
        start(process)
        running[process.pid] = process.name, process._popen  # which outlasts `process.close()`
        threading.Thread(target=await_end, args=(process.pid, os.dup(process.sentinel)), daemon=True).start()

    def kill_on_purpose(process: BaseProcess) -> None:
        running.pop(process.pid, None)
        kill(process)

    def report_all() -> None:
        for pid in list(running):
            report(pid)

    _watch_commands(channel)
    BaseProcess.start, BaseProcess.kill = start_watched, kill_on_purpose  # type: ignore[method-assign, assignment]
    return report_all


def _watch_commands(channel: Channel) -> None:
    """Report a command that crashes, or a Python script that fails. Other failures are often just answers."""
    wait = subprocess.Popen.wait

    def wait_watched(command: Any, timeout: float | None = None) -> int:
        is_news, status = command.returncode is None, wait(command, timeout)
        words = command.args if isinstance(command.args, list | tuple) else os.fsdecode(command.args).split()
        scripts = [Path(os.fsdecode(each)).name for each in words if os.fsdecode(each).endswith(".py")]
        if is_news and (status in _CRASHES or (status > 0 and scripts)):
            channel.tell("crash", (scripts or [Path(os.fsdecode(words[0])).name])[0], status)
        return status

    subprocess.Popen.wait = wait_watched  # type: ignore[method-assign, assignment]
