"""Run one leg of a trial in this process, and say how it ended."""

import os
import random
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from wrapt import register_post_import_hook

from heliostat.config import restore_config
from heliostat.errors import UsageError
from heliostat.jobs import Job, load_job
from heliostat.redaction import FROM_ENVIRONMENT, Scrubber
from heliostat.storage.home import machine_folder
from heliostat.storage.records import AttemptEnd
from heliostat.storage.trials import OUTPUT_LOG
from heliostat.trial.handle import Paused, Trial
from heliostat.trial.inputs import locate
from heliostat.trial.leg import Context, Leg
from heliostat.trial.monitor import Monitor
from heliostat.trial.output import captured_output
from heliostat.trial.recorder import Recorder
from heliostat.trial.workspace import Workspace


def run_leg(
    context: Context,
    leg: Leg,
    *,
    rank: int = 0,
    live_job: Job | None = None,
    on_error: Callable[[BaseException], None] | None = None,
) -> AttemptEnd:
    """`live_job` replaces the snapshot's copy and leaves the terminal attached, for a debugger."""
    started_at = time.time()
    store = context.home.trial(leg.trial)
    recorder = Recorder(store, leg.attempt, context.objectives)
    from_environment = (os.environ.get(each.removeprefix(FROM_ENVIRONMENT), "") for each in context.secrets.values())
    literal = (each for each in context.secrets.values() if not each.startswith(FROM_ENVIRONMENT))
    scrub = Scrubber([*literal, *from_environment])
    outcome: dict[str, Any] = {"status": "finished"}
    try:
        if not store.folder.has("trial.json"):
            raise UsageError(f"This node cannot see the home {context.home}. Use a bucket or a shared disk.")
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=machine_folder("scratch"))))
            workspace = Workspace(context.home, leg.trial, leg.attempt, scratch)
            stack.callback(workspace.store_artifacts)
            log_name = f"rank-{rank}-{OUTPUT_LOG}" if rank else OUTPUT_LOG
            capture = captured_output(store.attempt_folder(leg.attempt), log_name, scrub)
            store_output = (lambda: None) if live_job else stack.enter_context(capture)
            if rank == 0:
                if leg.resume_from:
                    recorder.inherit()
                recorder.log(leg.resume_from.step if leg.resume_from else 0, leg.series)
                stack.callback(recorder.flush)
                stack.enter_context(Monitor(store, leg.attempt, recorder, store_output, scrub, context.stall_timeout_s))
            job = live_job or _job_from_snapshot(context)
            _call(job, context, leg, stack.enter_context(Trial(context, leg, workspace, recorder, rank)))
    except Paused:
        outcome = {"status": "paused"}
    except (Exception, SystemExit) as error:
        if not (isinstance(error, SystemExit) and error.code in (0, None)):
            outcome = {
                "status": "failed",
                "error": scrub(_describe(error)),
                "traceback": scrub(_traceback(error)),
                "bad_input": isinstance(error, UsageError),
            }
            if on_error:
                on_error(error)
    step, metrics = recorder.last_values()
    return AttemptEnd(ended_at=time.time(), seconds=time.time() - started_at, step=step, metrics=metrics, **outcome)


def working_dir() -> Path:
    """On a worker: the unpacked snapshot, which this package was shipped inside."""
    return Path(__file__).parents[3]


def _job_from_snapshot(context: Context) -> Job:
    """The script runs anew for each leg, so that no trial sees what another left in its globals."""
    return load_job(working_dir() / context.script, context.attribute)


def _call(job: Job, context: Context, leg: Leg, trial: Trial) -> None:
    values = {path: _reveal(path, secret) for path, secret in context.secrets.items()}
    for path, pinned in leg.inputs.items():
        values[path] = locate(context.home, pinned, values.get(path, pinned.source))
    config = restore_config(job.config_class, leg.config, values)
    # A reused worker must start each trial as a new one would, whenever the job comes to import torch.
    random.seed(leg.seed)
    np.random.seed(leg.seed)
    register_post_import_hook(lambda torch: torch.manual_seed(leg.seed), "torch")
    # The job's own Ray tasks could not import its private module.
    module = sys.modules[job.function.__module__]
    register_post_import_hook(lambda cloudpickle: cloudpickle.register_pickle_by_value(module), "ray.cloudpickle")
    try:
        job.function(config, trial)
    except job.input_errors as error:
        raise UsageError(str(error)) from error


def _reveal(path: str, secret: str) -> str:
    if not secret.startswith(FROM_ENVIRONMENT):
        return secret
    variable = secret.removeprefix(FROM_ENVIRONMENT)
    if variable not in os.environ:
        raise UsageError(f"{path} names the variable {variable}, which is not set on this node.")
    return os.environ[variable]


def _describe(error: BaseException) -> str:
    if isinstance(error, UsageError):
        return str(error)
    text = f"{type(error).__name__}: {error}"[:2000].encode(errors="replace").decode()
    if isinstance(error, FileNotFoundError) and error.filename and not Path(str(error.filename)).is_absolute():
        text += ". Workers see only the project's source: pass the file in a `heliostat.Data` field."
    return text


def _traceback(error: BaseException) -> str:
    text = "".join(traceback.format_exception(error)).replace(f'File "{working_dir()}/', 'File "')
    return text.encode(errors="replace").decode()
