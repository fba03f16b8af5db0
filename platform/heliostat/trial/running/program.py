"""An attempt's own process, from the fork to the exit. It behaves as `python script.py` would."""

import atexit
import ctypes
import faulthandler
import gc
import io
import os
import pdb
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from heliostat.adapters import generators, mlflow_calls
from heliostat.sources.reads.startup import _heliostat_cards, _heliostat_reads
from heliostat.spec.config import restore_config
from heliostat.spec.jobs import JobSpec, job_in
from heliostat.spec.redaction import secrets_in_variables
from heliostat.trial.channel import Channel
from heliostat.trial.running import children, determinism, linked_inputs, preemption, ray_link
from heliostat.trial.running.foreign import run_program
from heliostat.trial.running.group import join_group
from heliostat.trial.running.handle import Paused, Trial
from heliostat.trial.running.preloading import Observer, hide_draws_of_imports, modules_since
from heliostat.trial.running.script import run_as_main
from heliostat.trial.start import STACK_FILE, Start
from heliostat_base import ATTEMPT_VARIABLE
from heliostat_base.errors import UsageError

STACK_SIGNAL = signal.SIGRTMIN + 7
_FILE = io.IOBase.__bases__[0]  # the class in C, against which a check is quick
_INHERITED_BY_RAY_TASKS = (ATTEMPT_VARIABLE, "OMP_NUM_THREADS", *mlflow_calls.VARIABLES)


def run(
    start: Start, known_modules: frozenset[str], libraries: list[tuple[str, ...]], expected_variables: set[str] | None
) -> NoReturn:
    """Run the attempt and exit. After preloading, the job may set only `expected_variables`, or starts over."""
    own_pid = os.getpid()
    _become_script(start)
    _heliostat_cards.install()
    if start.course.resources.deterministic:  # before the observer, to which its variable would be the job's
        determinism.use_deterministic_kernels()
    channel = Channel(start.scratch)

    def on_variable(name: str, value: str, is_by_job: bool) -> None:
        if secrets := secrets_in_variables({name: value}):
            channel.tell("secrets", list(secrets))
        is_surprise = is_by_job and expected_variables is not None and name not in expected_variables
        if is_surprise and os.getpid() == own_pid and channel.ask("start_over", name):
            os._exit(0)

    observer = Observer(on_variable)
    hide_draws_of_imports()
    report_crashes = children.watch(channel)
    preemption.watch(channel)
    mlflow_calls.redirect()
    for_tasks = {name: start.variables[name] for name in _INHERITED_BY_RAY_TASKS if name in start.variables}
    ray_link.take_over_init(start.ray, start.current_folder, start.import_path, for_tasks)
    channel.tell("loaded", libraries)
    if start.has_linked_inputs:
        linked_inputs.protect(start.work_root)
    _heliostat_reads.install()

    def tell_habits() -> None:
        channel.tell("habits", *observer.habits(known_modules))

    outcome = _outcome(start, channel, tell_habits)
    if os.getpid() == own_pid:  # a bare `os.fork()` returns here too
        report_crashes()
        tell_habits()
        channel.tell("end", outcome | {"ended_at": time.time()})
    _exit(start.folder, known_modules, int(outcome["status"] == "failed"))


def _become_script(start: Start) -> None:
    os.chdir(start.current_folder)
    sys.path[:] = dict.fromkeys([*start.import_path, *sys.path])
    sys.argv[:] = [str(start.folder / start.script)]
    sys.orig_argv[:] = [sys.executable, *sys.argv]
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL, os.open(start.scratch / STACK_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND))


def _outcome(start: Start, channel: Channel, before_pause: Callable[[], None]) -> dict[str, Any]:
    """Run the job, and return how it ended as fields of an `AttemptEnd`."""
    course = start.course
    try:
        generators.seed(course.seed)
        if start.program:
            run_program(start, start.program, channel, before_pause)
            return {"status": "finished"}
        job = job_in(run_as_main(start.folder, start.script, start.origin), start.attribute)
        config = restore_config(job.config_class, start.config, start.values)
        if start.distributed:
            join_group(course.rank, course.resources.workers, start.gpu_index)
        call_job(job, config, Trial(course, channel))
    except Paused:
        return {"status": "paused"}
    except BaseException as error:
        if isinstance(error, SystemExit) and error.code in (0, None):
            return {"status": "finished"}
        if isinstance(error, SystemExit) and start.program and not start.debug:  # its last words say why
            print(*[] if isinstance(error.code, int) else [error.code], file=sys.stderr)
            return {
                "status": "failed",
                "error": f"It exited with status {error.code if isinstance(error.code, int) else 1}.",
            }
        if start.debug and isinstance(error, KeyboardInterrupt):
            return {"status": "interrupted"}
        text = _traceback(error, start.folder)
        if start.debug:
            print(channel.ask("scrub", text), file=sys.stderr)
            if sys.stdin.isatty():
                pdb.post_mortem(error.__traceback__)
        return {
            "status": "failed",
            "error": _describe(error, None if start.program else start.folder),
            "traceback": text,
            "bad_input": isinstance(error, UsageError),
        }
    return {"status": "finished"}


def call_job(job: JobSpec, config: Any, trial: Trial) -> None:
    try:
        job.function(config, trial)
    except job.input_errors as error:
        raise UsageError(str(error)) from error


def _describe(error: BaseException, folder: Path | None) -> str:
    """Name an error. With a job's `folder`, say what to do about a file that is missing there."""
    if isinstance(error, UsageError):
        return str(error)
    text = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
    if (
        isinstance(error, FileNotFoundError)
        and error.filename
        and folder
        and (folder / str(error.filename)).is_relative_to(folder)
    ):
        text += (
            ". A trial has the project's source and the small files that it names. Pass data in a `heliostat.Data` "
            "field or with --input PATH, or list the file under `include` in pyproject.toml's [tool.heliostat]."
        )
    return text


def _traceback(error: BaseException, folder: Path) -> str:
    frames = error.__traceback__
    while frames and frames.tb_next and "/heliostat/" in frames.tb_frame.f_code.co_filename:  # those above the job's
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).replace(f'File "{folder}/', 'File "')
    return text.encode(errors="replace").decode()


def _exit(folder: Path, known_modules: frozenset[str], status: int) -> NoReturn:
    """End as Python does, but without taking the libraries apart, which for torch alone takes longer than the fork."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        files = [each for each in gc.get_objects() if issubclass(type(each), _FILE)]
        for file in (*files, *files, sys.stdout, sys.stderr):  # twice, since one may write into another
            with suppress(Exception):
                file.flush()
        del files
        # Closes what the job left open in its globals, such as a gzip or HDF5 file.
        for module in (sys.modules["__main__"], *modules_since(known_modules).values()):
            if type(module) is type(sys) and str(vars(module).get("__file__")).startswith(str(folder)):
                vars(module).clear()
        gc.collect()
        ctypes.CDLL(None).fflush(None)
    finally:
        os._exit(status)
