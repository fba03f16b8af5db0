"""What users stored with a released version opens whole."""

import json
import pkgutil
import zipfile
from pathlib import Path
from unittest import mock

import pytest

from heliostat import UsageError, load_study
from heliostat.sources.snapshot import Snapshot
from heliostat.storage.home import Home
from heliostat.study import relaunch
from support.commands import heliostat, results
from support.released import unpack_released_home
from support.serving import served_answers
from support.tracked import assert_mirrored, client_for
from support.walking import expected_losses


@pytest.fixture(autouse=True)
def released(home):
    unpack_released_home(home)


@pytest.fixture
def source(home, tmp_path):
    """The project as it was launched."""
    (snapshot,) = (home / "snapshots").iterdir()
    with zipfile.ZipFile(snapshot) as archive:
        archive.extractall(tmp_path / "source", ["fit.py", "answers.py", "pyproject.toml"])
    return tmp_path / "source"


def assert_curves(study):
    for trial in study.trials:
        losses = trial.curves()["loss"].values.tolist()
        assert losses == expected_losses(trial.seed, trial.config["lr"])[: trial.step + 1]


def test_studies_keep_their_trials_curves_checkpoints_and_runs(home):
    grid, searched, interrupted = map(load_study, ("grid", "searched", "interrupted"))
    assert [(each.status, each.step) for each in (*grid.trials, *interrupted.trials)] == [
        *[("finished", 26)] * 2,
        ("pruned", 3),
        ("failed", 0),
        ("interrupted", 7),
    ]
    assert grid.trials[3].error == "ValueError: The rate is too high."
    assert (len(searched.trials), searched.confirmation.verdict) == (12, "not separated")
    assert searched.best.config["lr"] == pytest.approx(0.0923981)
    (best,) = grid.best.trials
    assert best.summary()[0]["x"] ** 2 == pytest.approx(best.metrics["loss"])
    assert [each.step for each in Home.open().trial(best.id).checkpoints()] == list(range(24, -1, -3))
    for study in grid, searched, interrupted:
        assert_curves(study)
        assert_mirrored(client_for(home), study.id)


def test_its_report_is_written(tmp_path):
    heliostat("report", "grid", "searched", "interrupted", "-o", tmp_path / "report.html")
    assert "The rate is too high." in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_its_mlflow_model_answers(home, source, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(source), prepend=":")
    (best,) = load_study("grid").best.trials
    assert served_answers(home, best.run_id, ["x"], digits=2) == [f"x: {best.summary()[0]['x']:.2f}"]


@pytest.mark.slow
def test_an_interrupted_trial_continues_from_its_pickled_checkpoint_and_a_finished_one_reruns(home, cluster):
    study = assert_mirrored(client_for(home), results("resume", "interrupted")["study"])
    assert (study.trials[0].step, Home.open().trial(study.trials[0].id).last_attempt().start.parent.step) == (26, 6)
    assert_curves(study)
    assert "Every last value is identical" in heliostat("rerun", load_study("grid").trials[0].run_id).stdout


def test_its_results_are_not_reused_by_a_new_launch(inline, source, home):
    study = inline.run(str(source / "fit.py"), values={"lr": 0.1})
    assert (study.trials[0].reused, len(inline.attempts)) == (False, 1)
    assert json.loads((home / "format.json").read_text()) == {"version": 2}
    assert_curves(load_study("grid"))


@pytest.mark.parametrize(
    "name",
    [
        *("results:ConfigResult", "results:StudyResult", "results:TrialResult", "hub:download", "hub:pin_commit"),
        *("pareto:hypervolume", "data.sources:list_files", "data.files:data_files", "data.examples:Examples"),
        *("tracking.models:_load_pyfunc", "statistics:mean_interval", "statistics:iqm_interval", "rllib:Agent"),
    ],
)
def test_what_stored_sources_and_logged_models_import_is_still_there(name):
    assert callable(pkgutil.resolve_name(f"heliostat.{name}"))


@pytest.mark.parametrize("place", ["import heliostat\n", "    trial.summarize"])
def test_a_rerun_of_source_that_needs_a_removed_module_names_the_release(inline, home, place):
    (snapshot,) = (home / "snapshots").iterdir()
    files = Snapshot.from_zip(snapshot.read_bytes()).files
    indent = place.removesuffix(place.lstrip())
    edited = files["fit.py"].decode().replace(place, f"{indent}from heliostat.space import Space\n{place}", 1)
    snapshot.write_bytes(Snapshot(files | {"fit.py": edited.encode()}).to_zip())
    opened, display = Home.open(), mock.Mock()
    trial = opened.trial(load_study("grid").trials[0].id)
    try:
        inline.launch(lambda: relaunch.rerun(opened, trial, {}, display))
        message = display.notice.call_args.args[0]
    except UsageError as error:
        message = str(error)
    assert "No module named 'heliostat.space'" in message
    assert "install Heliostat 0.1.0" in message


@pytest.mark.slow
def test_sync_gives_its_models_their_own_code(home):
    heliostat("sync", "grid")
    (best,) = load_study("grid").best.trials
    assert (
        "heliostat" not in Path(client_for(home).download_artifacts(best.run_id, "model/requirements.txt")).read_text()
    )
    assert served_answers(home, best.run_id, ["x"], digits=2) == [f"x: {best.summary()[0]['x']:.2f}"]
    assert_mirrored(client_for(home), load_study("grid").id)
