"""`heliostat.log`, and the link of a program's child processes."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from heliostat.adapters.routes import hooks
from heliostat.adapters.routes.link import Link
from heliostat.sources.reads.readers import announce_paths
from heliostat.spec.routes import Route
from heliostat.trial.channel import Channel
from heliostat.trial.running import determinism
from heliostat_base import ATTEMPT_VARIABLE


def log(*arguments: Any, step: float | None = None, **metrics: Any) -> None:
    """Record metrics from anywhere in a script. Outside a trial this does nothing.

    Write `heliostat.log(loss=0.3)`, `heliostat.log({"val/loss": 0.3}, step=5)` or `heliostat.log(5, {"loss": 0.3})`.
    Without a step, each name's values are counted from 0.
    """
    scratch = os.environ.get(ATTEMPT_VARIABLE)
    if scratch is None or (link := _link(scratch)) is None:
        return
    for each in arguments:
        if isinstance(each, Mapping):
            metrics = {**each, **metrics}
        else:
            step = each
    link.log(Route.DIRECT, metrics.pop("step", step), metrics)


def attach_child() -> None:
    """Adapt the libraries of a Python that a program has started, such as a rank under `torchrun`."""
    from heliostat.adapters import mlflow_calls

    if link := _link(os.environ[ATTEMPT_VARIABLE]):
        announce_paths()
        hooks.attach(link)
        mlflow_calls.redirect()
        if determinism.ASKED_FOR in os.environ:
            determinism.use_deterministic_kernels()


@functools.cache
def _link(scratch: str) -> Link | None:
    if not Path(scratch).is_dir():  # this process has outlived its attempt
        return None
    channel = Channel(Path(scratch))
    return Link(channel.tell, channel.ask)
