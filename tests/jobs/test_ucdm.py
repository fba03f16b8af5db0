"""The UCDM job on a user's pictures."""

import numpy as np
import pytest
from PIL import Image
from pyarrow import parquet

from support.commands import heliostat
from support.inline import Inline
from support.pipelines import save_pipeline

pytestmark = pytest.mark.usefixtures("home")


def only_trial(**values):
    (trial,) = Inline().run("ucdm", preset="smoke", values=values).trials
    assert trial.status == "finished", trial.traceback
    return trial


def test_a_folder_and_a_text_to_image_model_give_a_classifier_that_is_applied(tmp_path):
    names, rng = ["loose.png", "=trip/a.JPG", "=trip/b.png", "cat/c.png"], np.random.default_rng(0)
    for name in [*(f"photos/{each}" for each in names), "test/Cat/a.png", "test/fish/a.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        Image.fromarray(rng.integers(256, size=(*rng.integers(9, 30, 2), 3), dtype=np.uint8)).save(tmp_path / name)
    inputs = {
        "data": str(tmp_path / "photos"),
        "classes": ["cat", "dog"],
        "size": 8,
        "test_data": str(tmp_path / "test"),
    }
    trained = only_trial(**inputs, generator=str(save_pipeline(tmp_path / "model")))
    labels = parquet.read_table(trained.artifact("labels.parquet"))
    assert labels["id"].to_pylist() == sorted(names)
    assert {"ucdm/test/known", "ucdm/test/other"} <= trained.metrics.keys()

    again = only_trial(**inputs, pairs=str(trained.artifact("pairs.npz")))
    assert parquet.read_table(again.artifact("labels.parquet")) == labels
    applied = only_trial(data=inputs["data"], saved=str(trained.artifact("model")))
    assert parquet.read_table(applied.artifact("predictions.parquet")) == labels.drop_columns("confident_label")


def test_an_endpoint_is_refused_with_the_reason():
    assert (
        "cannot erase" in heliostat("run", "ucdm", "generator=https://api.example.com/v1", "--dry-run", status=2).stdout
    )


@pytest.mark.slow
def test_ray_tasks_make_the_same_pairs_from_a_saved_generator(private_ray, tmp_path):
    private_ray.connect()
    np.savez(tmp_path / "folder.npz", x=np.random.default_rng(0).random((9, 8, 8)), id=list("abcdefghi"))
    inputs = {
        "data": str(tmp_path / "folder.npz"),
        "size": 8,
        "classes": [3, 7],
        "generator": str(only_trial().artifact("generator")),
    }
    # Another batch size also makes other parts, so that the second run finds none in the cache.
    here, spread = (
        np.load(only_trial(**inputs, pairing=each).artifact("pairs.npz"))
        for each in ({"tasks": 0}, {"tasks": 2, "batch_size": 4})
    )
    assert spread["ids"].tolist() == list("abcdefghi")
    for name in ("positives", "negatives"):
        np.testing.assert_allclose(spread[name].astype(int), here[name], atol=1)
