"""A saved explainer, applied to a user's file."""

from unittest import mock

import numpy as np
from pyarrow import parquet

from heliostat.spec.jobs import find_job


def test_a_saved_explainer_explains_a_new_file(home, monkeypatch, tmp_path):
    monkeypatch.setattr("heliostat.study.launch.BackgroundWriter", mock.MagicMock())
    job = find_job("infocons")
    (trained,) = job.run(preset="smoke", values={"model": "pointnet2", "baselines": []}, debug=True, gpus=0).trials
    np.savetxt(tmp_path / "scan.xyz", np.random.default_rng(0).normal(size=(70, 3)))
    values = {"saved": str(trained.artifact("model")), "data": str(tmp_path / "scan.xyz")}
    (applied,) = job.run(values=values, debug=True, gpus=0).trials
    concepts = parquet.read_table(applied.artifact("concepts.parquet")).to_pydict()
    assert sum(concepts["points"]) == 70
    assert concepts["score"] == sorted(concepts["score"], reverse=True)
    assert b"element vertex 70" in applied.artifact(concepts["file"][0]).read_bytes()
