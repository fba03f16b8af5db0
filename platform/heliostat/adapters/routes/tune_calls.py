"""Ray Tune's `report`, `get_checkpoint` and `get_context`, for a function that runs outside a `Tuner`."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from heliostat.adapters import generators
from heliostat.adapters.routes.checkpoints import Checkpoints
from heliostat.adapters.routes.link import Link
from heliostat.spec.routes import Route

_sessions: list["Session"] = []


class Session:
    """Counts reports from 1, as Tune's `training_iteration` does."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._step: int | None = None
        self._checkpoints: Checkpoints | None = None

    @classmethod
    def of(cls, link: Link) -> "Session":
        _sessions[:] = _sessions or [cls(link)]
        return _sessions[0]

    def report(self, metrics: Mapping[str, Any] | None = None, checkpoint: Any = None, **named: Any) -> None:
        if self._step is None:
            self._step = max(self._link.ask("next_step", int(Route.TUNE)), 1)
        step, self._step = self._step, self._step + 1
        self._link.log(Route.TUNE, step, {**(metrics or {}), **named})
        if checkpoint is None:
            return
        if self._checkpoints is None:  # it has not asked for one, so it would start again from the top
            shutil.copytree(checkpoint.path, Path(self._link.ask("artifacts"), "checkpoint"), dirs_exist_ok=True)
            return
        self._checkpoints.save(step, lambda folder: shutil.copytree(checkpoint.path, folder, dirs_exist_ok=True))

    def get_checkpoint(self) -> Any:
        from ray.tune import Checkpoint

        if self._checkpoints is None:
            self._checkpoints = Checkpoints(self._link)
            self._link.tell("pace", {"pauses": True})
            if self._checkpoints.resumed:
                generators.restore(self._checkpoints.notes["generators"])
        return self._checkpoints.resumed and Checkpoint.from_directory(self._checkpoints.resumed)


def adapt(module: Any, link: Link) -> None:
    session = Session.of(link)
    module.report, module.get_checkpoint = session.report, session.get_checkpoint
    if module.__name__ == "ray.tune":
        module.get_context = lambda: SimpleNamespace(
            get_trial_id=lambda: link.ask("trial_id"),
            get_trial_name=lambda: link.ask("trial_id"),
            get_experiment_name=lambda: "heliostat",
            get_trial_dir=os.getcwd,
        )
