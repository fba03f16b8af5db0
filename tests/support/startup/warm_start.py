"""Run this Python's program in a fork of a server that has already imported the libraries it will need.

Most processes that the tests start live for little longer than their imports. `hand_over` sends the arguments,
variables, folder and open files to a server (`warm_server.py`), and then only passes on signals and the exit status.
A server holds none of Heliostat's code, and serves only a process that agrees with it on each variable that its
imports read. `support/warm.py` says which tests allow which kinds of process to start this way.
"""

# Importing pathlib would take longer than the rest of this module.
# ruff: noqa: PTH110, PTH109, PTH120, PTH123, PTH208

import fcntl
import marshal
import os
import signal
import socket
import sys

SERVERS = "TESTS_WARM_SERVERS"  # a folder for the whole run
ALLOWED = "TESTS_WARM_ALLOWED"  # a folder with a file for each kind that the present test allows
IS_COMMAND = "TESTS_WARM_COMMAND"  # set by a test that only waits for this process, and never looks at it

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_MOST_SERVERS = 8  # of one kind


def hand_over():
    """Returns only if this process must run its program itself."""
    kind = _kind()
    if not kind or not os.path.exists(f"{os.environ[ALLOWED]}/{kind}"):
        return
    descriptors = [number for number in map(int, os.listdir("/proc/self/fd")) if _is_inherited(number)]
    if not (address := _find_server(kind)):
        return
    request = {
        "command": sys.orig_argv,
        "arguments": sys.argv,
        "path": sys.path,
        "variables": dict(os.environ),
        "folder": os.getcwd(),
        "descriptors": descriptors,
        "blocked": list(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, []))),
        "ignored": [int(number) for number in SIGNALS if signal.getsignal(number) == signal.SIG_IGN],
    }
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.connect(address)
        socket.send_fds(server, [marshal.dumps(request)], descriptors)
        pid = int(server.recv(16))
        for number in SIGNALS:
            signal.signal(number, lambda number, _: _send(pid, number))
        status = int(server.recv(16) or 1)
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def _kind():
    program = sys.orig_argv[1] if len(sys.orig_argv) > 1 else ""
    if os.environ.pop(IS_COMMAND, None):
        return "command"
    if sys.orig_argv[1:3] == ["-P", "-c"] and "forkserver import serve" in sys.orig_argv[3]:
        return "attempts"
    if "HELIOSTAT_ATTEMPT" in os.environ:  # a server that started here would be ended with the attempt
        return None
    if program.endswith("/ray/_private/workers/setup_worker.py"):
        return "worker-setup"
    return "worker" if program.endswith("/ray/_private/workers/default_worker.py") else None


def _is_inherited(descriptor):
    try:
        return os.get_inheritable(descriptor)
    except OSError:  # the listing's own
        return False


def _send(pid, number):
    try:  # noqa: SIM105
        os.kill(pid, number)
    except ProcessLookupError:
        pass


def _find_server(kind):
    """The address of one that fits, which is started if need be."""
    with open(f"{os.environ[SERVERS]}/{kind}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for number in range(_MOST_SERVERS):
            address = f"{os.environ[SERVERS]}/{kind}-{number}"
            if not os.path.exists(f"{address}.terms"):
                _start_server(kind, address)
            with open(f"{address}.terms", "rb") as file:
                python, variables = marshal.load(file)
            if python == sys.executable and all(os.environ.get(name) == variables[name] for name in variables):
                return address
    return None


def _start_server(kind, address):
    import subprocess

    here = os.path.dirname(__file__)
    with open(f"{address}.log", "w") as log:
        subprocess.run(
            [sys.executable, f"{here}/warm_server.py", kind, address],
            env=os.environ | {"PYTHONPATH": here},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            check=True,
        )
