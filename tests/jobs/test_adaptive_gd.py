"""The adaptive job on a user's files, and on actors."""

from unittest import mock

import numpy as np
import pytest
from pyarrow import parquet

from heliostat.spec.jobs import find_job


@pytest.fixture
def launch(home, monkeypatch):
    monkeypatch.setattr("heliostat.study.launch.BackgroundWriter", mock.MagicMock())
    return lambda **values: find_job("adaptive_gd").run(values={"steps": 40, **values}, debug=True).trials[0]


def test_a_table_is_fitted_and_the_model_applied_to_another(launch, tmp_path):
    (tmp_path / "train.csv").write_text("Height;Weight;Kind\n1,5;2;ant\n1;3;ant\n4;-1;bee\n5;0,5;bee\n")
    (tmp_path / "new.csv").write_text("weight,height\n0,6\n4,1\n")
    fitted = launch(data=str(tmp_path / "train.csv"), label="kind")
    assert fitted.summary()[0]["verdict"] == "separated"
    applied = launch(data=str(tmp_path / "new.csv"), saved=str(fitted.artifact("model")))
    assert parquet.read_table(applied.artifact("predictions.parquet"))["prediction"].to_pylist() == ["bee", "ant"]


def test_inseparable_rows_are_bad_input(launch, tmp_path):
    (tmp_path / "rows.txt").write_text("1 1:1\n-1 1:2\n1 1:3\n")
    trial = launch(data=str(tmp_path / "rows.txt"))
    assert trial.bad_input
    assert "not linearly separable" in trial.error


@pytest.mark.slow
def test_shards_on_actors_give_the_same_risks(launch, cluster):
    whole, sharded = (launch(shards=shards, lr=10).curves()["log_risk"].values for shards in (1, 2))
    np.testing.assert_allclose(sharded, whole, atol=1e-10)
