"""Edits while a study is unfinished, or while it runs."""

import pytest

from heliostat import UsageError, load_study
from heliostat.storage.home import Home
from heliostat.study.display import Display
from heliostat.study.relaunch import resume
from support.written import curve, write_files, write_job

BODY = """
    scale = float(open(config.folder + '/scale').read()) * model.FACTOR
    for step in trial.steps(4, checkpoint_every=1):
        if step == 2 and config.x == 2 and ctypes.CDLL(None).access(config.folder.encode() + b'/break', 0) == 0:
            raise RuntimeError('broken')
        if step == 3:
            import late
            scale *= late.FACTOR
        trial.log(step, {'loss': scale * config.x})
"""


@pytest.fixture
def unfinished(inline, project, outside):
    """A study whose first trial has finished, and whose second has got to step 1. Returns its command and its id."""
    write_files(project, {"pyproject.toml": "", "model.py": "FACTOR = 1", "late.py": "FACTOR = 1", "plots.py": ""})
    write_files(outside, {"scale": "1", "break": ""})
    write_job(project, BODY, fields=f"x: int\nfolder: str = {str(outside)!r}", top="import ctypes, model")

    def command():
        return inline.run("job.py", values={"x": "1,2"}, slots=1)

    study = command()
    assert list(map(curve, study.trials)) == [[1] * 4, [2] * 2]
    (outside / "break").unlink()
    return command, study.id


def resumed(inline, study, current=False):
    return inline.launch(lambda: resume(Home.open(), study, {}, Display(), current=current))


def test_a_study_continues_after_an_edit_that_it_does_not_depend_on(unfinished, inline, project):
    command, before = unfinished
    write_files(project, {"plots.py": "X = 1", "model.py": "FACTOR = 1  # as before"})
    study = command()
    assert study.id == before
    assert [attempt.resume_from.step for attempt in inline.attempts] == [1]
    assert list(map(curve, study.trials)) == [[1] * 4, [2] * 4]


@pytest.mark.parametrize("edited", ["code", "data"])
def test_after_any_other_edit_it_starts_anew_until_that_is_undone(unfinished, inline, project, outside, edited):
    command, before = unfinished
    file, form = (project / "model.py", "FACTOR = {}") if edited == "code" else (outside / "scale", "{}")
    file.write_text(form.format(10))
    assert list(map(curve, command().trials)) == [[10] * 4, [20] * 4]
    assert list(map(curve, load_study(before).trials)) == [[1] * 4, [2] * 2]
    file.write_text(form.format(1))
    assert command().id == before
    assert [attempt.resume_from.step for attempt in inline.attempts] == [1]


def test_a_checkpoint_from_before_the_read_is_kept_and_the_old_study_stays_as_it_was(unfinished, inline, project):
    command, before = unfinished
    (project / "late.py").write_text("FACTOR = 10")
    assert list(map(curve, command().trials)) == [[1, 1, 1, 10], [2, 2, 2, 20]]
    assert [attempt.resume_from and attempt.resume_from.step for attempt in inline.attempts] == [None, 1]
    assert list(map(curve, load_study(before).trials)) == [[1] * 4, [2] * 2]


def test_resume_refuses_other_data_unless_told_and_then_nothing_mixed_is_reused(unfinished, inline, outside):
    command, before = unfinished
    (outside / "scale").write_text("10")
    with pytest.raises(UsageError, match="outside/scale has changed"):
        resumed(inline, before)
    assert list(map(curve, resumed(inline, before, current=True).trials)) == [[1] * 4, [2, 2, 20, 20]]
    assert list(map(curve, command().trials)) == [[10] * 4, [20] * 4]
    (outside / "scale").write_text("1")
    assert list(map(curve, command().trials)) == [[1] * 4, [2] * 4]


# The edit is made by a child that Heliostat cannot tell from a user's editor.
EDIT = "ctypes.CDLL(None).system(f'sed -i s/1/2/ {path}'.encode())"


@pytest.mark.parametrize("reader", ["open(path).read()", "os.popen(f'cat {path}*').read()"])
def test_a_file_that_is_edited_under_a_trial(launch, project, outside, reader):
    body = f"""
        path = config.folder + '/x'
        first = float({reader})
        ctypes.CDLL(None).access(config.folder.encode() + b'/edit', 0) or {EDIT}
        trial.log(0, {{'loss': first + float({reader})}})
    """
    write_job(project, body, fields="folder: str", top="import ctypes")
    write_files(outside, {"x": "1", "edit": ""})
    assert launch(folder=str(outside)) == [(3, False)]
    assert "x changed while the trial ran" in launch.said[0]
    (outside / "edit").unlink()
    for content, expected in ("2", 4), ("1", 2):
        (outside / "x").write_text(content)
        assert launch(folder=str(outside)) == [(expected, False)]


def test_a_declared_input_that_is_edited_under_a_trial(inline, project, outside):
    body = f"""
        path = config.data
        for step in trial.steps(2, checkpoint_every=1):
            if ctypes.CDLL(None).remove(bytes(path.parent / 'edit')) == 0:
                {EDIT}
            trial.log(step, {{'loss': float(path.read_text())}})
    """
    write_job(project, body, fields="data: Path", top="import ctypes")
    write_files(outside, {"x": "1", "edit": ""})
    (trial,) = inline.run("job.py", values={"data": str(outside / "x")}).trials
    assert (trial.status, trial.error) == ("failed", f"{outside}/x has changed since the launch, while the trial ran.")
    (outside / "x").write_text("1")
    assert curve(inline.run("job.py", values={"data": str(outside / "x")}).trials[0]) == [1, 1]


@pytest.fixture
def edited_in_second_trial(project, outside):
    body = f"""
        path = config.folder + '/x'
        if config.x == 2 and ctypes.CDLL(None).remove(config.folder.encode() + b'/edit') == 0:
            {EDIT}
        trial.log(0, {{'loss': config.x * float(open(path).read())}})
    """
    write_job(project, body, fields=f"x: int\nfolder: str = {str(outside)!r}", top="import ctypes")
    write_files(outside, {"x": "1", "edit": ""})


def test_an_edit_between_two_trials_stops_the_study(edited_in_second_trial, inline, launch):
    study = inline.run("job.py", values={"x": "1,2,3"}, slots=1)
    assert study.status == "failed"
    assert "outside/x has changed during the study" in study.message
    assert [each.metrics["loss"] for each in study.trials if each.status == "finished"] == [1]
    assert [loss for loss, _ in launch(x="1,2,3")] == [2, 4, 6]


def test_so_does_an_edit_after_a_study_is_continued(edited_in_second_trial, inline):
    assert inline.run("job.py", values={"x": "1,2"}, slots=1, stop_after=1).status == "interrupted"
    assert "outside/x has changed during the study" in inline.run("job.py", values={"x": "1,2"}, slots=1).message
