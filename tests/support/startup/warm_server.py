"""The server of `warm_start.py`. It imports libraries once, and forks for each process that hands its program over."""

import atexit
import fcntl
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
import weakref
from contextlib import suppress
from pathlib import Path
from unittest import mock

from warm_start import SIGNALS

_PLATFORM = "pydantic.main pydantic.fields psutil wrapt filelock ruamel.yaml rich.console rich.table pyarrow.parquet"
_TUNE = "ray.tune ray.train.v2.api.data_parallel_trainer ray.train.collective"
_MLFLOW = "mlflow.tracking mlflow.store.tracking.sqlalchemy_store mlflow.store.model_registry.sqlalchemy_store"
_TORCH = "torch torch._dynamo safetensors.torch"
_MODELS = "transformers.modeling_utils transformers.models.auto.modeling_auto peft deepspeed"
_METHODS = "matplotlib.figure matplotlib.backends.backend_agg sklearn.linear_model sklearn.datasets numba"
LIBRARIES = {
    "command": f"{_PLATFORM} {_TUNE} {_MLFLOW} scipy.stats",
    "worker-setup": "ray._private.runtime_env.context",
    "worker": f"{_PLATFORM} {_TUNE} {_TORCH} ray.rllib.algorithms.ppo",
    "attempts": f"{_PLATFORM} {_TORCH} {_MODELS} {_METHODS} ray.rllib.algorithms.ppo",
}
# Heliostat sets these itself, just before it imports the library that reads them.
_SET_FOR_IMPORTS = {"MLFLOW_LOGGING_LEVEL": "ERROR", "DS_ACCELERATOR": "cpu"}
# Reads in C cannot be seen.
_READ_IN_C = "PYTHONHASHSEED PYTHONDONTWRITEBYTECODE PYTHONIOENCODING PYTHONUTF8 PYTHONWARNINGS LANG LC_ALL TZ"
_READ_IN_C += " LD_PRELOAD OMP_NUM_THREADS"
# These differ often, most because a parent's own imports set them, and to no consequence.
_IMMATERIAL = {"PYTEST_CURRENT_TEST", "PATH", "COLUMNS", "LINES", *_SET_FOR_IMPORTS}
_IMMATERIAL |= {"RAY_CLIENT_MODE", "TF_CPP_MIN_LOG_LEVEL", "TORCHINDUCTOR_CACHE_DIR", "PYTORCH_NVML_BASED_CUDA_CHECK"}
_IMMATERIAL |= {"RAY_SCHEDULER_EVENTS", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"}


def import_libraries(kind):
    """Returns the variables that the imports read, as they were, and those that the imports set."""
    before, read = dict(os.environ), set(_READ_IN_C.split())
    get, iterate = type(os.environ).__getitem__, type(os.environ).__iter__

    class Listed(str):
        """A name that came from going through all variables, as a copy of them does."""

    def noting(variables, name):
        if not isinstance(name, Listed):
            read.add(os.fsdecode(name))
        return get(variables, name)

    def listing(variables):
        return (Listed(name) if isinstance(name, str) else name for name in iterate(variables))

    os.environ.update(given := _SET_FOR_IMPORTS | before)
    with mock.patch.multiple(type(os.environ), __getitem__=noting, __iter__=listing):
        for name in LIBRARIES[kind].split():
            importlib.import_module(name)
    if kind == "attempts":  # DeepSpeed would otherwise ask a new Python about the processor, in each attempt
        importlib.import_module("deepspeed.ops.op_builder.builder")._cpu_info()
    # Ray finds the room for a process's title on the first call, by way of the original environment.
    sys.modules["ray"]._raylet.setproctitle(f"warm {kind}")
    for finalizer in list(weakref.finalize._registry):  # torch's take longer than most programs
        finalizer.atexit = False
    return {name: before.get(name) for name in read - _IMMATERIAL}, dict(os.environ.items() - given.items())


def serve(listener, owner):
    """Returns in each new process, with its request and its open files. A process ends when its client does."""
    running = {}  # a descriptor that is readable once the process has ended -> its id and its client
    while True:
        clients = [client for _, client in running.values() if client.fileno() >= 0]
        ready = select.select([owner, listener, *running, *clients], [], [])[0]
        for ended, (pid, client) in list(running.items()):
            if ended in ready:
                status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                with client, suppress(OSError):
                    client.send(b"%d" % status)
                os.close(ended)
                del running[ended]
            elif client in ready or owner in ready:
                os.kill(pid, signal.SIGKILL)
                client.close()
        if owner in ready:
            os._exit(0)
        if listener in ready:
            client = listener.accept()[0]
            message, descriptors, *_ = socket.recv_fds(client, 1 << 18, 250)
            if not message:
                client.close()
            elif pid := os.fork():
                running[os.pidfd_open(pid)] = pid, client
                with suppress(OSError):
                    client.send(b"%d" % pid)
                for descriptor in descriptors:
                    os.close(descriptor)
            else:
                for each in listener, client, *clients:
                    each.close()
                for each in owner, *running:
                    os.close(each)
                return marshal.loads(message), descriptors


def become(request, descriptors, set_by_imports):
    os.setsid()  # Ray kills a worker's whole group
    above_all = max(request["descriptors"]) + 1
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD, above_all) for each in descriptors]
    for each in descriptors:
        os.close(each)
    for each, number in zip(moved, request["descriptors"], strict=True):
        os.dup2(each, number)
        os.close(each)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"] | set_by_imports)
    sys.orig_argv[:], sys.argv[:], sys.path[:] = request["command"], request["arguments"], request["path"]
    for number in SIGNALS:
        usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
        signal.signal(number, signal.SIG_IGN if number in request["ignored"] else usual)
    signal.pthread_sigmask(signal.SIG_SETMASK, request["blocked"])
    if "numpy.random" in sys.modules:  # a fork reseeds only Python's own generator
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def run_program():
    """As Python would, but without taking the libraries apart at the end. Returns the exit status."""
    try:
        if sys.argv[0] == "-c":
            exec(sys.orig_argv[sys.orig_argv.index("-c") + 1], {"__name__": "__main__"})
        else:
            sys.path.insert(0, str(Path(sys.argv[0]).resolve().parent))
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        threading._shutdown()
        atexit._run_exitfuncs()
        for stream in sys.stdout, sys.stderr:
            with suppress(OSError, ValueError):
                stream.flush()
    return 0


def main(kind, address):
    read, set_by_imports = import_libraries(kind)
    owner = os.pidfd_open(int(Path(address).with_name("owner").read_text()))
    Path(address).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(address)
    listener.listen()
    if os.fork():  # so that it is no part of its first client's family
        Path(f"{address}.terms").write_bytes(marshal.dumps((sys.executable, read)))
        os._exit(0)
    os.nice(max(0, 5 - os.nice(0)))  # Ray gives its daemons only seconds to start, so they go first
    gc.freeze()
    sys.dont_write_bytecode &= kind == "command"  # the others run copies of the source, which nobody edits
    become(*serve(listener, owner), set_by_imports)
    os._exit(run_program())


if __name__ == "__main__":
    main(*sys.argv[1:])
