import tempfile
from pathlib import Path

import pytest

from heliostat.study.display import Display
from support.scratch import DISK
from support.written import finished


class Heard(Display):
    def __init__(self):
        self.notices = []

    def notice(self, text):
        self.notices.append(text)


@pytest.fixture
def outside():
    """A folder for data, on a disk: there, a new file often gets the inode of a deleted one."""
    with tempfile.TemporaryDirectory(dir=DISK) as parent:
        (folder := Path(parent, "outside")).mkdir()
        yield folder


@pytest.fixture
def launch(inline, monkeypatch):
    """Runs `job.py`, and returns each trial's loss and whether it was reused. `said` has the last one's notices."""

    def launch(**values):
        launch.said = (display := Heard()).notices
        monkeypatch.setattr("heliostat.study.launch.Display", lambda: display)
        study = inline.run("job.py", values=values)
        return [(metrics["loss"], trial.reused) for metrics, trial in zip(finished(study), study.trials, strict=True)]

    return launch
