"""Code and data that change between launches."""

import pytest

from support.commands import heliostat, results, started

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home", "cluster")]

SCALED = """
import pkgutil
from pathlib import Path
import heliostat
from walk import obey

class Config(heliostat.Config):
    data: heliostat.Data = "number.txt"
    scale: str = "scales:FACTOR"
    control: str = ""

@heliostat.job(objective="value")
def scaled(config: Config, trial):
    obey(config, trial, 0)
    trial.log(0, {"value": pkgutil.resolve_name(config.scale) * float(Path(config.data).read_text())})
"""


@pytest.fixture
def edit(project):
    def edit(factor, number):
        (project / "scales.py").write_text(f"FACTOR = {factor}")
        (project / "number.txt").write_text(str(number))

    (project / "scaled.py").write_text(SCALED)
    edit(2, 5)
    return edit


def values(outcome):
    return [(trial["metrics"].get("value"), trial["reused"]) for trial in outcome["trials"]]


def test_nothing_stale_is_reused(edit):
    for factor, number, expected in ((2, 5, (10, False)), (3, 5, (15, False)), (3, 7, (21, False)), (2, 5, (10, True))):
        edit(factor, number)
        assert values(results("run", "scaled.py")) == [expected]


def test_an_edit_during_a_sweep_reaches_no_trial(edit, control):
    control.order("hold", 0)
    with started("run", "scaled.py", control, "--seeds", 2, "--max-concurrent", 1) as launch:
        launch.wait_until(control.held)
        edit(3, 5)
        control.release()
        assert values(launch.results()) == [(10, False)] * 2


def test_resume_uses_the_stored_source_or_on_request_todays(edit, control, tmp_path):
    command = ["run", "scaled.py", "scale=scales:FACTOR,builtins:True", "--max-trials", 1]
    old = results(*command)["study"]
    edit(3, 5)
    changed = results(*command)
    assert f"heliostat resume {old}" in changed["output"]
    assert values(changed) == [(15, False)]
    edit(3, 7)
    assert "number.txt has changed" in heliostat("resume", old, "--max-trials", 2, status=2).stdout
    edit(3, 5)
    assert values(results("resume", old, "--max-trials", 2, cwd=tmp_path)) == [(10, True), (5, False)]

    control.order("raise", 0)
    failed = results("run", "scaled.py", control, status=1)["study"]
    edit(4, 5)
    assert values(results("resume", failed, "--current")) == [(20, False)]
    edit(3, 5)  # the code in that trial's key, which is not the code that finished it
    assert values(results("run", "scaled.py", control)) == [(15, False)]


def test_a_failed_study_resumes_with_the_code_that_it_had(edit, control):
    control.order("raise", 0)
    failed = results("run", "scaled.py", control, status=1)["study"]
    edit(4, 5)
    assert values(results("resume", failed)) == [(10, False)]
