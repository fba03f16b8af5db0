"""Make a job that the test did not write crash once, in `trial.log`. The tests' fork servers run this file first."""

import os
from pathlib import Path

from heliostat.trial.running.handle import Trial

_NOTE = "PLANNED_CRASH"


def plan_crash(monkeypatch, folder, from_step=None):
    """At the first value from that step on or, without one, at the first after a checkpoint."""
    (folder / "planned-crash").write_text(str(from_step or ""))
    monkeypatch.setenv(_NOTE, str(folder / "planned-crash"))


def arm():
    log, checkpoint = Trial.log, Trial._checkpoint

    def noted_checkpoint(trial, *arguments, **options):
        trial.has_checkpoint = True
        return checkpoint(trial, *arguments, **options)

    def crashing_log(trial, step, metrics):
        if _NOTE in os.environ and (note := Path(os.environ[_NOTE])).exists():
            from_step = note.read_text()
            if step >= int(from_step) if from_step else hasattr(trial, "has_checkpoint"):
                note.unlink()
                raise RuntimeError("a planned crash")
        log(trial, step, metrics)

    Trial.log, Trial._checkpoint = crashing_log, noted_checkpoint
