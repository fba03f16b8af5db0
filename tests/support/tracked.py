"""Read MLflow as a user would, and compare it with storage."""

import pytest

from heliostat import load_study

_SAMPLED = ("system/process_cpu_percentage", "system/process_memory_megabytes", "system/system_memory_usage_percentage")


def client_for(home):
    from mlflow import MlflowClient
    from sqlalchemy import URL

    return MlflowClient(str(URL.create("sqlite", database=f"{home}/mlflow.db")))


def all_runs(client):
    return client.search_runs([each.experiment_id for each in client.search_experiments()])


def own_metrics(run):
    """Without the three that are sampled once a trial has lasted ten seconds."""
    return {name: value for name, value in run.data.metrics.items() if name not in _SAMPLED}


def history(client, run_id, name):
    return sorted((each.step, each.value) for each in client.get_metric_history(run_id, name))


def assert_mirrored(client, study_id, home=None):
    """Exactly one run a trial and one parent, every value once, and nothing left open."""
    study = load_study(study_id, home)
    runs = [run for run in all_runs(client) if f"heliostat.study.{study_id}" in run.data.tags]
    trials = [trial for trial in study.trials if trial.attempts]
    expected = [trial.run_id for trial in trials] + [study.run_id] * (study.planned_trials > 1)
    assert sorted(run.info.run_id for run in runs) == sorted(expected)
    assert {run.info.status for run in runs} <= {"FINISHED", "FAILED", "KILLED"}
    for trial in trials:
        assert client.get_run(trial.run_id).data.tags["heliostat.status"] == trial.status
        for name, curve in trial.curves().items() if trial.status == "finished" else ():
            steps, values = zip(*history(client, trial.run_id, name), strict=True)
            assert list(steps) == curve.steps.tolist()
            assert list(values) == pytest.approx(curve.values.tolist(), rel=0, abs=0, nan_ok=True)
    return study
