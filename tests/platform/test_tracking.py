"""What MLflow shows, and what can be read back from it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock
from urllib.request import urlopen

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

from heliostat.data import read_table
from heliostat.storage.home import Home
from heliostat.study.pinning import pin
from heliostat.tracking import writer
from heliostat.tracking.catch_up import is_behind
from heliostat.tracking.names import mlflow_name
from heliostat.tracking.pull import pull_study
from heliostat_base.errors import UsageError
from support.commands import free_port, heliostat, is_listening, results, wait_until
from support.tracked import all_runs, assert_mirrored, client_for, history
from support.walking import expected_losses

NAMES = (
    st.text(st.sampled_from("aP5_at@[]/. -:é损\n"), min_size=1, max_size=8) | st.text(min_size=1) | st.just("x" * 300)
)


@given(st.sets(NAMES, max_size=20))
def test_any_names_become_distinct_valid_ones(names):
    mapped = {mlflow_name(name) for name in names}
    assert len(mapped) == len(names)
    for name in mapped:
        _validate_metric_name(name)


def test_a_trial_that_stops_short_of_an_earlier_attempt_and_then_goes_on_has_a_clean_curve(inline, home, control):
    for failing_step in 6, 4, None:  # the checkpoint is at step 3
        if failing_step:
            control.order("raise", failing_step)
        study = inline.run("walk.py", values={"control": str(control.folder)}, tracked=True)
    assert (study.status, study.trials[0].attempts) == ("finished", 3)
    assert_mirrored(client_for(home), study.id)


def test_a_sweep_is_a_parent_with_one_run_a_trial(inline, home):
    options = {"experiment": "walks", "name": "first", "tags": {"owner": "lab"}, "tracked": True}
    study = inline.run("walk.py", values={"lr": "0.2,0.001"}, seeds=2, scheduler="asha", slots=1, **options)
    client = client_for(home)
    assert_mirrored(client, study.id)
    parent, kept, pruned = (
        client.get_run(each) for each in (study.run_id, study.trials[1].run_id, study.trials[2].run_id)
    )
    assert client.get_experiment(parent.info.experiment_id).name == "walks"
    assert (parent.info.run_name, kept.info.run_name) == ("first", "lr=0.2 seed=1")
    assert parent.data.metrics == {"best/loss": study.best.mean("loss")}
    assert {"report.html", "trials.csv"} <= {each.path for each in client.list_artifacts(study.run_id)}
    assert (kept.data.tags["mlflow.parentRunId"], kept.data.tags["owner"]) == (study.run_id, "lab")
    assert (kept.data.params["lr"], kept.data.params["seed"]) == ("0.2", "1")
    assert (kept.info.status, pruned.info.status) == ("FINISHED", "KILLED")
    assert "answer.txt" in {each.path for each in client.list_artifacts(kept.info.run_id)}

    wider = inline.run("walk.py", values={"lr": "0.2,0.001,0.1"}, seeds=2, **options)
    assert_mirrored(client, wider.id)
    assert len(all_runs(client)) == 6 + 2
    assert client.get_run(kept.info.run_id).data.tags["mlflow.parentRunId"] == study.run_id
    assert "0.001" in client.get_run(wider.run_id).data.tags["mlflow.note.content"]


ODD = """
import heliostat

class Config(heliostat.Config):
    prompt: str = "é" * 7000
    weights: dict[str, float] = {"a[0]": float("inf")}
    data: heliostat.Data = "notes.txt"

@heliostat.job(objective="P@5", mode="max")
def odd(config: Config, trial):
    assert config.weights["a[0]"] == float("inf")
    trial.log(0, {"P@5": 1, "P_at_5": 2, "a[0]": 3, "a(0)": 4, "损失": 5, "up": float("inf"), "none": float("nan")})
"""


def test_odd_values_never_break_tracking(inline, project, home):
    (project / "odd.py").write_text(ODD)
    (project / "notes.txt").write_text("text")
    study = inline.run("odd.py", tracked=True, name="名前 <b>", tags={"a|b": "x" * 9000})
    client = client_for(home)
    (run,) = all_runs(client)
    assert (run.info.status, run.info.run_name) == ("FINISHED", "名前 <b>")
    assert [run.data.metrics[mlflow_name(name)] for name in ("P@5", "P_at_5", "a[0]", "a(0)", "损失")] == [
        1,
        2,
        3,
        4,
        5,
    ]
    assert run.data.metrics["up"] == sys.float_info.max
    assert run.data.params["prompt"].endswith("… [cut from 7,000 characters]")
    whole = Path(client.download_artifacts(run.info.run_id, "heliostat/config.json"))
    assert json.loads(whole.read_text())["prompt"] == "é" * 7000
    (logged,) = run.inputs.dataset_inputs
    assert (logged.dataset.name, len(logged.dataset.digest)) == (str(project / "notes.txt"), 32)
    assert study.trials[0].metrics["up"] == float("inf")


CHANGING = """
import heliostat

@heliostat.job(objective="a")
def changing(config: heliostat.Config, trial):
    again = trial.last_checkpoint() is not None
    if not again:
        trial.log(0, {"a": 0})
        with trial.checkpoint(0):
            pass
    trial.log(1, {"a": 1})
    for step in (2, 3):
        trial.log(step, {"a": step + 10 * again})
    assert again
    trial.log(4, {"a": 14})
"""


def test_a_step_that_a_restart_changed_has_both_values_and_a_tag(inline, project, home):
    (project / "changing.py").write_text(CHANGING)
    client = client_for(home)
    run_id = inline.run("changing.py", tracked=True).trials[0].run_id
    failed = client.get_run(run_id)
    assert failed.info.status == "FAILED"
    assert "assert again" in failed.data.tags["mlflow.note.content"]
    assert inline.run("changing.py", tracked=True).trials[0].run_id == run_id
    run = client.get_run(run_id)
    assert history(client, run_id, "a") == [(0, 0), (1, 1), (2, 2), (2, 12), (3, 3), (3, 13), (4, 14)]
    assert run.data.tags["heliostat.changed_by_restart"].startswith("steps 2 to 3")
    assert (run.info.status, "heliostat.error" in run.data.tags) == ("FINISHED", False)


def test_sync_rebuilds_an_empty_mlflow_and_then_changes_nothing(inline, home, tmp_path, empty_mlflow, monkeypatch):
    study = inline.run("walk.py", values={"lr": "0.3,0.001,9", "fails_above": 1}, scheduler="asha", tracked=True)
    (tmp_path / "new").mkdir()
    shutil.copy(empty_mlflow, tmp_path / "new")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/new/mlflow.db")
    for _ in range(2):
        heliostat("sync")
        assert_mirrored(client_for(tmp_path / "new"), study.id)
    assert len(all_runs(client_for(tmp_path / "new"))) == 4


def test_a_home_with_the_signs_of_a_uri_in_its_path_keeps_its_database_and_artifacts(inline, home, tmp_path):
    (parent := tmp_path / "homes").mkdir()
    odd = home.rename(parent / "a%20b #1? é+%")
    study = inline.run("walk.py", home=odd, tracked=True)
    assert_mirrored(client_for(odd), study.id, odd)
    assert list(parent.iterdir()) == [odd]
    assert list((odd / "mlflow-artifacts").rglob("config.json"))
    shutil.rmtree(odd / "studies")
    assert pull_study(Home.open(odd), study.id, tmp_path / "pulled").trials[0].metrics == study.trials[0].metrics


def test_a_run_that_the_user_deleted_stays_deleted(inline, home):
    client = client_for(home)
    client.delete_run(inline.run("walk.py", tracked=True).trials[0].run_id)
    inline.run("walk.py", seeds=2, tracked=True)
    assert sorted(run.info.run_name for run in all_runs(client)) == ["seed=1", "walk"]


CONSUMER = """
from pathlib import Path
import heliostat

class Config(heliostat.Config):
    start: heliostat.Data

@heliostat.job(objective="x")
def consumer(config: Config, trial):
    trial.log(0, {"x": float(Path(config.start).read_text())})
"""


def test_an_input_can_be_an_earlier_runs_artifact_from_the_home_or_from_mlflow(
    inline, project, home, tmp_path, monkeypatch
):
    (project / "consumer.py").write_text(CONSUMER)
    earlier = inline.run("walk.py", tracked=True).trials[0]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    for where in (home, tmp_path / "colleague"):
        study = inline.run("consumer.py", values={"start": f"run:{earlier.run_id}/answer.txt"}, home=where)
        assert study.trials[0].metrics["x"] ** 2 == pytest.approx(earlier.metrics["loss"])
    with pytest.raises(ValueError, match=r"no artifact 'answer'\. Did you mean 'answer.txt'"):
        inline.run("consumer.py", values={"start": f"run:{earlier.run_id}/answer"})


@pytest.mark.slow
def test_a_colleague_with_only_mlflow_can_report_and_rerun(inline, project, home, head, tmp_path):
    study = inline.run("walk.py", values={"lr": "0.1,0.2"}, seeds=2, tracked=True)
    heliostat("report", study.id, "-o", tmp_path / "own.html", "--csv", tmp_path / "own.csv")
    (project / "walk.py").unlink()
    colleague = {"HELIOSTAT_HOME": str(tmp_path / "colleague"), "MLFLOW_TRACKING_URI": f"sqlite:///{home}/mlflow.db"}
    heliostat("report", study.id, "-o", tmp_path / "theirs.html", "--csv", tmp_path / "theirs.csv", env=colleague)
    assert (tmp_path / "theirs.csv").read_text() == (tmp_path / "own.csv").read_text()
    assert (tmp_path / "theirs.html").read_text().count("<img") == (tmp_path / "own.html").read_text().count("<img")
    original = study.trials[3]
    again = results("rerun", original.run_id, env=colleague | {"RAY_ADDRESS": head.address})
    (trial,) = again["trials"]
    assert (trial["seed"], trial["config"], trial["metrics"]) == (1, original.config, original.metrics)
    assert not trial["reused"]
    assert "Every last value is identical" in again["output"]


LEAKY = """
import os
from pydantic import SecretStr
import heliostat

class Config(heliostat.Config):
    declared: SecretStr
    api_key: str
    database: str
    fail: bool = False

@heliostat.job(objective="length")
def leaky(config: Config, trial):
    everything = [config.declared.get_secret_value(), config.api_key, config.database, os.environ["RAY_AUTH_TOKEN"]]
    print(*everything)
    trial.log(0, {"length": len("".join(everything[:3]))})
    if config.fail:
        raise RuntimeError(f"refused {everything}")
"""


def test_secrets_reach_the_job_and_nothing_else(project, home, cluster, tmp_path):
    (project / "leaky.py").write_text(LEAKY)
    given = ["declared=first-hidden", "api_key=second-hidden", "database=postgresql://me:third-hidden@127.0.0.1/db"]
    outcome = results("run", "leaky.py", *given, "fail=false,true", "--tag", "token=fourth-hidden", status=1)
    assert outcome["trials"][0]["metrics"]["length"] == sum(len(each.partition("=")[2]) for each in given)
    refusal = heliostat("resume", outcome["study"], status=2).stdout
    assert "held a secret" in refusal

    def contents(folder):
        for path in (each for each in folder.rglob("*") if each.is_file()):
            yield path, path.read_bytes()
            if path.suffix == ".zip":
                with zipfile.ZipFile(path) as archive:
                    yield from ((path / name, archive.read(name)) for name in archive.namelist())

    ray_logs = Path(cluster.variables["RAY_TMPDIR"], "ray/session_latest")
    found = [
        ("output", json.dumps(outcome).encode()),
        *contents(home),
        *contents(ray_logs / "logs"),
        *contents(ray_logs / "artifacts"),
    ]
    assert any(b"*** *** postgresql://me:***@127.0.0.1/db ***" in content for _, content in found)
    assert [
        place for place, content in found if b"-hidden" in content or os.environ["RAY_AUTH_TOKEN"].encode() in content
    ] == []


@pytest.mark.slow
def test_the_ui_serves_a_runs_params_curves_and_artifacts(inline):
    from mlflow import MlflowClient

    (trial,) = inline.run("walk.py", tracked=True).trials
    port = free_port()
    ui = subprocess.Popen(["heliostat", "ui", "--port", str(port)], start_new_session=True)
    try:
        wait_until(lambda: is_listening(port))
        client = MlflowClient(f"http://127.0.0.1:{port}")
        assert client.get_run(trial.run_id).data.params["lr"] == "0.1"
        assert len(history(client, trial.run_id, "loss")) == 27
        with urlopen(f"http://127.0.0.1:{port}/get-artifact?path=answer.txt&run_uuid={trial.run_id}") as answer:
            assert answer.read() == trial.artifact("answer.txt").read_bytes()
        assert "another with --port" in heliostat("ui", "--port", port, status=2).stdout
    finally:
        os.killpg(ui.pid, signal.SIGKILL)
        ui.wait()


def test_the_curves_of_a_sweep_in_mlflow_are_an_input(inline, home):
    study = inline.run("walk.py", values={"lr": "0.2,0.1", "steps": 3}, seeds=2, tracked=True)
    pinned = pin(Home.open(), "data", f"mlflow:{study.run_id}")
    rows = read_table(pinned.source, ["config", "seed", "step", "loss"]).to_pylist()
    expected = [
        (f"lr={lr}", str(seed), step, loss)
        for lr in (0.1, 0.2)
        for seed in (0, 1)
        for step, loss in enumerate(expected_losses(seed, lr, steps=3))
    ]
    assert sorted(tuple(row.values()) for row in rows) == expected
    assert pin(Home.open(), "data", f"mlflow:{study.run_id}").digest == pinned.digest
    assert pin(Home.open(), "data", f"mlflow:{study.trials[0].run_id}").digest != pinned.digest
    with pytest.raises(UsageError, match="nor in MLflow"):
        pin(Home.open(), "data", f"mlflow:{'0' * 32}")


def test_a_relaunch_opens_mlflow_only_if_it_has_news(inline, home, empty_mlflow):
    def connections(**options):
        with mock.patch.object(writer, "connect", wraps=writer.connect) as connect:
            study = inline.run("walk.py", values={"lr": "0.1,0.2"}, tracked=True, **options)
        assert_mirrored(client_for(home), study.id)
        assert not is_behind(Home.open(), Home.open().study(study.id))
        return connect.call_count

    assert [connections(), connections()] == [1, 0]
    assert [connections(tags={"owner": "lab"}), connections()] == [1, 0]
    assert {run.data.tags["owner"] for run in all_runs(client_for(home))} == {"lab"}
    shutil.copy(empty_mlflow, home)
    assert [connections(), connections()] == [1, 0]
