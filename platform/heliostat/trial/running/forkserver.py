"""The process that a worker's attempts are forked from. It imports libraries, and never runs a job's code.

It outlives its supervisor just long enough to end all that an attempt started and to put its files away.
"""

import ctypes
import gc
import inspect
import os
import shutil
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import NoReturn

import psutil

from heliostat.cluster.collector import lasting_imports
from heliostat.sources.reads.readers import announce_paths
from heliostat.trial.folder import put_away
from heliostat.trial.running import program
from heliostat.trial.running.preloading import Habits, loaded_libraries, preload
from heliostat.trial.start import Start

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_OUTSIDE_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_S = 1.0


def serve(descriptor: int) -> NoReturn:
    if os.fork():  # Ray kills a worker's direct children along with it
        os._exit(0)
    server = _Server(descriptor)
    try:
        server.serve()
    except (EOFError, ConnectionError):
        server.clean_up()
    except BaseException:
        traceback.print_exc()
    os._exit(0)


class _Server:
    def __init__(self, descriptor: int) -> None:
        self._supervisor = Connection(descriptor)
        self._last: Start | None = None
        self._variables: dict[str, str] = dict(os.environ)  # as the supervisor gave them, without the libraries' own
        announce_paths()
        self._modules, self._libraries = frozenset(sys.modules), loaded_libraries()
        self._libc = ctypes.CDLL(None)
        self._libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)  # an attempt's orphans become this process's children
        self._ignores_hangup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        for number in _OUTSIDE_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        self._woken, self._wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)

    def serve(self) -> None:
        while True:
            gc.freeze()  # an attempt's collector then leaves these pages shared
            request, *arguments = self._supervisor.recv()
            if request == "quit":
                return
            self._supervisor.send(self._preload(*arguments) if request == "preload" else self._run(*arguments))

    def clean_up(self) -> None:
        _end_descendants(0)
        if self._last:
            put_away(self._last.work_root, self._last.scratch)
            shutil.rmtree(self._last.scratch, ignore_errors=True)

    def _preload(self, habits: Habits, start: Start) -> str | None:
        os.chdir(start.current_folder)  # a library may read its settings there, as Matplotlib does
        sys.argv[:] = [str(start.folder / start.script)]
        with lasting_imports():
            spoiler = preload(habits)
        inspect.getmodule(None, start.script)  # finds nothing, but indexes all modules, which each Config class needs
        self._modules, self._libraries = frozenset(sys.modules), loaded_libraries()
        return spoiler

    def _run(self, start: Start, expected_variables: set[str] | None) -> int:
        self._last = start
        with socket.socket(fileno=os.dup(self._supervisor.fileno())) as connection:
            streams = socket.recv_fds(connection, 1, 3)[1]
        if (pid := os.fork()) == 0:
            try:
                self._leave(start, streams)
                program.run(start, self._modules, self._libraries, expected_variables)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        for stream in streams:
            os.close(stream)
        self._supervisor.send(pid)
        status = self._wait(pid)
        _end_descendants(_GRACE_S)
        return status

    def _leave(self, start: Start, streams: list[int]) -> None:
        """In the new process: undo what only a server needs."""
        self._libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if not start.debug:  # a debugger needs the terminal
            os.setsid()
        signal.set_wakeup_fd(-1)
        for number in signal.SIGCHLD, signal.SIGTERM:
            signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, signal.SIG_IGN if self._ignores_hangup else signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for target, stream in enumerate(streams):
            os.dup2(stream, target)
        for descriptor in (*streams, self._woken, self._wake):
            os.close(descriptor)
        self._supervisor.close()
        sys.stdin = sys.__stdin__ = open(0, closefd=False)  # type: ignore[misc]  # noqa: SIM115
        for name in self._variables.keys() - start.variables.keys():
            os.environ.pop(name, None)
        os.environ.update(start.variables.items() - self._variables.items())

    def _wait(self, pid: int) -> int:
        while True:
            ended, status = os.waitpid(-1, os.WNOHANG)
            if ended == pid:
                return os.waitstatus_to_exitcode(status)
            if not ended:
                if self._supervisor in wait([self._supervisor, self._woken]):
                    raise EOFError  # it sends nothing while an attempt runs, so it has gone
                os.read(self._woken, 4096)


def _end_descendants(grace_s: float) -> None:
    """End all descendants: SIGTERM for `grace_s`, so that shared memory is freed, and then SIGKILL."""
    deadline = time.monotonic() + grace_s
    with suppress(ChildProcessError):  # none is left
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for process in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        process.send_signal(signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL)
                time.sleep(0.01)
