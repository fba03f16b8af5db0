import numpy as np
import pytest

from heliostat.data import read_curves
from heliostat_base.errors import UsageError

WANTED = {"step": ["step", "epoch"], "loss": ["train loss", "loss"], "accuracy": ["accuracy"]}


def test_runs_are_told_apart_and_columns_found_in_any_spelling(tmp_path):
    (tmp_path / "runs.csv").write_text("Run;Seed;Epoch;Train/Loss;loss\n0.10;0;1;0,5;9\n0.10;1;1;;9\n0.10;0;2;0,25;9\n")
    runs = read_curves(tmp_path / "runs.csv", WANTED, optional={"accuracy"})
    assert {key: values.tolist() for key, values in runs["0.10", "0"].items()} == {"step": [1, 2], "loss": [0.5, 0.25]}
    assert np.isnan(runs["0.10", "1"]["loss"]).all()
    with pytest.raises(UsageError, match=r"no column 'accuracy'\. It has Run, Seed"):
        read_curves(tmp_path / "runs.csv", WANTED)
