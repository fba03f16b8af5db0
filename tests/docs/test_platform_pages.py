"""The commands and Python of the platform's pages, on the job that jobs.md shows."""

import gzip
import json
import re
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import heliostat
from heliostat.spec.jobs import load_job
from support.commands import results, run
from support.inline import Inline
from support.manual import blocks, commands, write_manuals_job
from support.outside_data import CHAT_MODEL, needs_model


@pytest.fixture
def script(home, project):
    return write_manuals_job(project)


def append(script, code):
    script.write_text(script.read_text().replace('if __name__ == "__main__":', f'{code}\nif __name__ == "__main__":'))


@pytest.mark.slow
def test_the_sweeps_and_their_report(script, cluster):
    sweeps = [
        words for page in ("docs/jobs.md", "docs/sweeps.md") for words in commands(page) if "./descent.py" in words
    ]
    studies = [re.search(r"Study (\S+):", run(*words).stdout)[1] for words in sweeps]
    assert [heliostat.load_study(each).status for each in studies] == ["finished"] * 3
    (report,) = (words for words in commands("docs/sweeps.md") if "report" in words)
    run(*" ".join(report).replace("STUDY [STUDY ...]", " ".join(studies)).split())
    assert all("0.03" in Path(name).read_text() for name in ("report.html", "ranking.csv", "ranking.md"))


@pytest.mark.slow
def test_launching_from_python(script, cluster):
    with_a_scheduler, _ = blocks("docs/sweeps.md", "python")
    program = ["import heliostat", "from descent import descent", blocks("docs/jobs.md", "python")[2]]
    program += ["print(study.best.config)", f"study = {with_a_scheduler.splitlines()[-1]}"]
    program += ["print({trial.status for trial in study.trials})"]
    output = run(sys.executable, "-c", "\n".join([with_a_scheduler.splitlines()[0], *program])).stdout
    assert "'lr': 0.1" in output
    assert "pruned" in output


@pytest.mark.slow
def test_a_conclusion_widens_the_sweep(script):
    _, conclude = blocks("docs/sweeps.md", "python")
    hooked = f"import json\nfrom pathlib import Path\n{conclude}\n@heliostat.job(conclude=conclude, "
    script.write_text(script.read_text().replace("@heliostat.job(", hooked))
    study = Inline().run(str(script), values={"lr": "0.01,0.1"})
    assert (len(study.configs), study.conclusion) == (3, "Take lr=0.1.")


@pytest.mark.slow
def test_a_claim_of_ones_own_holds(script, cluster):
    append(script, blocks("docs/claims.md", "python")[0])
    assert [each["verdict"] for each in results("reproduce", script)["claims"]] == ["holds"]


@pytest.mark.slow
def test_the_readers(project, private_ray):
    for folder in "corpus", "embeddings":
        Path(folder).mkdir()
    Path("corpus/a.jsonl.gz").write_bytes(gzip.compress(b'{"text": "one"}\n'))
    Path("edges.csv").write_text("src,reward\na,1\n")
    Path("questions.json").write_text(json.dumps([{"question": "Why?"}]))
    np.savez("rows.npz", x=np.eye(2), y=[0, 1])
    parquet.write_table(pa.table({"id": [7], "vector": [[1.0]]}), "embeddings/a.parquet")
    private_ray.connect()
    imports, calls = blocks("docs/data.md", "python")[0].replace("s3://bucket/", "").split("\n\n")
    exec(imports, names := {})
    text, table, records, examples, stream, dataset = (eval(call, names) for call in calls.splitlines())
    assert text == list(stream) == ["one"]
    assert (table.to_pylist(), records) == ([{"src": "a", "reward": 1.0}], [{"question": "Why?"}])
    assert (examples.features.shape, dataset.take_all()[0]["id"]) == ((2, 2), 7)


@pytest.mark.slow
@pytest.mark.warm_attempts
def test_rllibs_algorithms(script, private_ray):
    stock, ours, configs = blocks("docs/rllib.md", "python")
    append(script, stock)
    (trial,) = load_job(script, "dqn").run(values={"lr": 1e-3}, debug=True).trials
    assert trial.metrics["evaluation/return"] > 0
    private_ray.connect()
    exec(ours, names := {})
    assert names["algorithm"].iteration == 1
    names["algorithm"].stop()
    exec(configs, names)


@pytest.mark.slow
def test_asking_a_language_model():
    needs_model(CHAT_MODEL)
    *program, answers = blocks("docs/language-models.md", "python")[0].splitlines()
    exec("\n".join(program), names := {})
    text, failure, (yes, no), dollars = eval(answers, names)
    assert (bool(text), failure) == (True, None)
    assert max(yes, no) < 0 <= dollars
