"""A job's own MLflow calls land on its trial's run."""

from pathlib import Path

import pytest

from heliostat.trial.supervision import launcher, supervisor
from support.tracked import all_runs, client_for, history, own_metrics
from support.written import finished, write_job

pytestmark = pytest.mark.slow

LOGGING = """
import mlflow, multiprocessing, pandas
mlflow.set_tracking_uri("sqlite:///" + config.stray)
mlflow.set_experiment("mine")
with mlflow.start_run(run_name="by hand"):
    mlflow.log_params({"lr": "another", "depth": 3, "api_key": "own-hidden"})
    mlflow.set_tag("team", "vision")
    mlflow.log_text("hello", "note.txt")
    mlflow.log_input(mlflow.data.from_pandas(pandas.DataFrame({"a": [1]}), name="rows"), "training")
    for value in (3, 2, config.lr):
        mlflow.log_metric("side", value)
    for step in range(3):
        mlflow.log_metrics({"loss": 100, "accuracy": step}, step)
        trial.log(step, {"loss": config.lr})
    with mlflow.start_run(nested=True):
        mlflow.log_metric("nested", 1)
(child := multiprocessing.get_context("spawn").Process(target=mlflow.log_metric, args=("child", 2))).start()
child.join()
"""


def test_metrics_params_tags_and_files_land_on_the_run_and_nowhere_else(inline, project, home, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "Launcher", launcher.Launcher)  # a shared server may have imported MLflow
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    script = write_job(project, LOGGING, fields=f"lr: float = 0\nstray: str = '{tmp_path}/stray.db'")
    study = inline.run(script, values={"lr": "0.1,0.2"}, slots=1, tracked=True)
    client = client_for(home)
    for lr, metrics, trial in zip((0.1, 0.2), finished(study), study.trials, strict=True):
        run = client.get_run(trial.run_id)
        assert metrics == own_metrics(run) == {"loss": lr, "side": lr, "accuracy": 2, "nested": 1, "child": 2}
        assert history(client, trial.run_id, "accuracy") == [(0, 0), (1, 1), (2, 2)]
        assert history(client, trial.run_id, "loss") == [(step, lr) for step in range(3)]
        assert {
            "lr": str(lr),
            "logged.lr": "another",
            "depth": "3",
            "api_key": "***",
        }.items() <= run.data.params.items()
        assert (run.data.tags["team"], run.info.run_name) == ("vision", trial.name)
        assert [each.dataset.name for each in run.inputs.dataset_inputs] == ["rows"]
        assert Path(client.download_artifacts(trial.run_id, "note.txt")).read_text() == "hello"
        assert trial.file_names() == []
    assert [run.info.status for run in all_runs(client)] == ["FINISHED"] * 3
    assert [each.name for each in tmp_path.rglob("*.db")] == ["mlflow.db"]


def test_a_model_that_one_trial_logs_is_loaded_by_a_later_one(inline, project, home, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    body = """
    import mlflow
    from sklearn.linear_model import LinearRegression
    if config.source:
        model = mlflow.sklearn.load_model(f"runs:/{config.source}/line")
        assert len(mlflow.search_runs(experiment_names=["job"]).query("run_id == @config.source")) == 1
    else:
        mlflow.sklearn.autolog(log_models=False)
        model = LinearRegression().fit([[0], [1]], [1, 3])
        mlflow.sklearn.log_model(model, name="line")
    trial.log(0, {"loss": model.predict([[2]])[0]})
    """
    script = write_job(project, body, fields="source: str = ''")
    first = inline.run(script, tracked=True)
    assert finished(first)[0]["training_r2_score"] == 1
    requirements = first.trials[0].artifact("line/requirements.txt").read_text()
    assert "scikit-learn" in requirements
    assert "heliostat" not in requirements
    assert finished(inline.run(script, values={"source": first.trials[0].run_id})) == [{"loss": pytest.approx(5)}]
