"""The ELMO job through the command line, on the tiny random encoder."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from heliostat import load_study
from heliostat.spec.jobs import load_job, shipped_scripts
from heliostat.storage.home import Home
from heliostat_algorithms.elmo.tagger import Tagger
from support.commands import heliostat, results
from support.serving import served_answers

JOB = load_job(shipped_scripts()["elmo"])
FAILS_ON_TWO_WORKERS = """
def train(config, trial, train=train):
    def log(step, metrics, log=trial.log):
        if step == 5 and trial.world_size == 2:
            raise RuntimeError("a planned crash")
        log(step, metrics)

    trial.log = log
    train(config, trial)
"""
LISTS_TYPES = """
def tensors_in(state):
    if isinstance(state, dict | list | tuple):
        for part in state.values() if isinstance(state, dict) else state:
            yield from tensors_in(part)
    elif hasattr(state, "is_floating_point") and state.is_floating_point() and state.dim():
        yield state

def start_deepspeed(*arguments, start=start_deepspeed):
    def close():
        tensors = tensors_in([engine._engine.optimizer.state_dict(), engine._model.state_dict()])
        Path("types.txt").write_text(" ".join(str(each.dtype) for each in tensors))
        type(engine).close(engine)

    engine = start(*arguments)
    engine.close = close
    return engine
"""


@pytest.fixture
def rows(tmp_path):
    """Texts of three letters, each labelled with the letters that it holds."""
    generator = np.random.default_rng(0)
    letters = [generator.choice(list("abcdefghijk"), 3, replace=False) for _ in range(1500)]
    lines = [f"r{number},{' '.join(row)},{'|'.join(row)}" for number, row in enumerate(letters)]
    (tmp_path / "rows.csv").write_text("\n".join(["id,text,labels", *lines]))
    return tmp_path / "rows.csv"


def launch(*arguments):
    return load_study(results("run", "elmo", "--preset", "smoke", *arguments)["study"]).trials


def model_of(trial):
    return trial.artifact("model/elmo.json").parent


@pytest.mark.parametrize(
    ("settings", "has_masters"), [({}, False), ({"encoder.precision": "mixed", "zero_stage": 2}, True)]
)
def test_deepspeed_keeps_fp32_copies_only_in_its_mixed_mode(settings, has_masters, rows, home, tmp_path):
    source = JOB.script.read_text().replace('if __name__ == "__main__":', f'{LISTS_TYPES}\nif __name__ == "__main__":')
    (tmp_path / "inspected.py").write_text(source)
    job = load_job(tmp_path / "inspected.py")
    (trial,) = job.run(preset="smoke", values={"data": str(rows), **settings}, debug=True, gpus=0).trials
    assert trial.status == "finished", trial.traceback
    assert set(trial.file("types.txt").read_text().split()) == {"torch.bfloat16", *["torch.float32"] * has_masters}
    assert len(Tagger.load(model_of(trial)).predict(["a b"])[0]) == 5


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("zero_stage=1", "master weights"),
        ("labels=builtin:x", "Built in: nothing"),
        ("data=builtin:x", "builtin:phenotypes"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_anything_is_stored(setting, message, home):
    before = set(home.iterdir())
    assert message in heliostat("run", "elmo", "--preset", "smoke", setting, status=2).stdout
    assert set(home.iterdir()) == before


@pytest.mark.slow
def test_two_workers_match_one_and_one_continues_what_two_began(rows, cluster, home, tmp_path):
    (script := tmp_path / "frail.py").write_text(JOB.script.read_text() + FAILS_ON_TWO_WORKERS)
    command = ["run", script, f"data={rows}", "dropout=0.2", "encoder.precision=fp32", "head.format=fp32"]
    command += ["encoder.lr=0.003", "--preset", "smoke", "--retries", 0]
    (failed,) = results(*command, "--workers", 2, status=1)["trials"]
    assert failed["error"] == "RuntimeError: a planned crash"
    (resumed,) = load_study(results(*command, "--debug")["study"]).trials
    assert Home.open().trial(resumed.id).last_attempt().start.donor.step == 4

    (alone,) = JOB.run(values=resumed.config, debug=True, gpus=0).trials
    begun = Home.open().trial(failed["id"]).curves()["train/loss"]
    joined = [*begun.values[begun.steps <= 4], *resumed.curves()["train/loss"].values]
    np.testing.assert_allclose(joined, alone.curves()["train/loss"].values, rtol=1e-4)
    assert resumed.metrics == pytest.approx(alone.metrics, rel=1e-4)
    ours, theirs = Tagger.load(model_of(resumed)), Tagger.load(model_of(alone))
    torch.testing.assert_close(ours.head.weights, theirs.head.weights, atol=1e-4, rtol=0)
    torch.testing.assert_close(ours.encoder.embed(["a b c"]), theirs.encoder.embed(["a b c"]), atol=1e-3, rtol=0)


@pytest.mark.slow
def test_a_tagger_is_trained_scored_applied_through_ray_data_and_served(rows, cluster, home):
    (trained,) = JOB.run(preset="smoke", values={"data": str(rows)}, debug=True, gpus=0).trials
    tagger, source = Tagger.load(model_of(trained)), f"saved=run:{trained.run_id}/model"
    (applied,) = launch(source, f"data={rows}", f"test_data={rows}", "top_k=3", "--workers", 2, "--cpus", 1)

    parts = [applied.artifact(name) for name in applied.artifact_names() if name.startswith("predictions/")]
    predicted = pq.read_table(parts).sort_by("row").to_pydict()
    assert (len(parts), applied.metrics["predicted_rows"]) == (2, 1500)
    assert predicted["id"] == [f"r{number}" for number in range(1500)]
    expected = tagger.predict(predicted["text"], 3)
    np.testing.assert_allclose(predicted["scores"], [[score for _, score in row] for row in expected], atol=1e-3)
    assert np.mean([ours[0] == theirs[0][0] for ours, theirs in zip(predicted["labels"], expected, strict=True)]) > 0.99
    hits = [row[0][0] in text.split() for row, text in zip(expected, predicted["text"], strict=True)]
    assert applied.metrics["test/precision_at_1"] == pytest.approx(np.mean(hits), abs=0.005)

    (answer,) = served_answers(home, trained.run_id, ["a b c"], top_k=2)
    assert [each["label"] for each in json.loads(answer)] == [name for name, _ in tagger.predict(["a b c"], 2)[0]]
