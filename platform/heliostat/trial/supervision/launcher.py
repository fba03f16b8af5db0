"""A supervisor's side of its fork server."""

import socket
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from multiprocessing.connection import Connection

from heliostat.trial.running.preloading import Habits
from heliostat.trial.start import Start
from heliostat.trial.supervision.environment import interpreter_variables

_MOST_SPOILERS = 2
_SERVE = "import sys; from heliostat.trial.running.forkserver import serve; serve(int(sys.argv.pop()))"


class Launcher:
    """Starts one attempt at a time. From the second on, the job's libraries are imported already."""

    def __init__(self) -> None:
        self._server: Connection | None = None
        self._habits, self._preloaded = Habits(), list[str]()
        self._unfit: list[str] = []  # modules and packages that spoil a server

    def fileno(self) -> int:
        """Return a descriptor that is readable once the attempt has ended."""
        assert self._server
        return self._server.fileno()

    def start(self, start: Start, streams: Sequence[int]) -> int:
        """Start an attempt with `streams` as its input, output and errors, and return its process id."""
        server = self._prepared(start)
        server.send(("run", start, self._habits.variables if self._preloaded else None))
        with socket.fromfd(server.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as connection:
            socket.send_fds(connection, [b"."], streams)
        return server.recv()

    def exit_status(self) -> int | None:
        """Return the attempt's exit status: negative for a signal, and None if the server was killed too."""
        assert self._server
        try:
            return self._server.recv()
        except (EOFError, ConnectionError):
            self.close()
            return None

    def learn(self, seen: Habits) -> None:
        self._habits.kept_out |= seen.kept_out
        libraries = dict.fromkeys([*self._habits.libraries, *seen.libraries])
        self._habits.libraries = [name for name in libraries if name not in self._habits.kept_out]
        self._habits.variables |= seen.variables

    def unlearn(self, variable: str) -> None:
        """Stop preloading, because an attempt set a variable that the libraries may have been meant to see."""
        self._habits.libraries = []
        self._habits.variables.add(variable)
        self._replace_server()

    def close(self) -> None:
        """Stop the server, which ends any attempt that still runs and clears its folder away."""
        if self._server:
            with socket.fromfd(self._server.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as connection:
                connection.shutdown(socket.SHUT_WR)
            with suppress(EOFError, ConnectionError):
                while True:
                    self._server.recv()
            self._server.close()
        self._server, self._preloaded = None, []

    def _replace_server(self) -> None:
        if self._server:
            with suppress(OSError):
                self._server.send(("quit",))
        self.close()

    def _prepared(self, start: Start) -> Connection:
        if self._server and self._server.poll():  # it has died
            self.close()
        while True:
            server = self._server = self._server or _start_server(start)
            wanted = self._wanted()
            if wanted == self._preloaded:
                return server
            server.send(("preload", Habits(wanted, self._habits.kept_out), start))
            try:
                spoiler = server.recv()
            except (EOFError, ConnectionError):  # an import crashed it
                spoiler, self._unfit = wanted[0], self._unfit + [wanted[0]] * _MOST_SPOILERS
            if spoiler is None:
                self._preloaded = wanted
                return server
            self._unfit.append(spoiler)
            self._replace_server()

    def _wanted(self) -> list[str]:
        """Return the libraries to preload: none that spoilt a server and, after a few did, none that came later."""
        unfit = tuple(f"{name}." for name in self._unfit)
        libraries: Iterable[str] = self._habits.libraries
        if len(unfit) > _MOST_SPOILERS:
            libraries = takewhile(lambda name: not f"{name}.".startswith(unfit[_MOST_SPOILERS:]), libraries)
        return [name for name in libraries if not f"{name}.".startswith(unfit)] if unfit else list(libraries)


def _start_server(start: Start) -> Connection:
    ours, theirs = socket.socketpair()
    with theirs:
        ours.setblocking(True)
        theirs.setblocking(True)
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, str(theirs.fileno())],
            env=interpreter_variables(start),
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=not start.debug,
        )
    if process.wait():
        raise OSError(f"Python could not start the process for a trial (exit status {process.returncode}).")
    return Connection(ours.detach())
