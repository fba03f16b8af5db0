"""What an attempt reads and writes by relative paths."""

import csv
import io
import os
import signal
from pathlib import Path

import pytest

from heliostat import load_study
from heliostat.storage.home import Home
from support.commands import heliostat, results, started, wait_until
from support.tracked import client_for
from support.written import curve, finished, write_files, write_job


def test_writes_stay_with_their_trial_and_are_found_from_its_run(inline, project, home):
    write_files(project, {"notes.txt": "7", "doomed.txt": ""})
    body = """
    if not (cache := Path("cache/features.json")).exists():
        cache.parent.mkdir()
        cache.write_text(str(config.x))
    trial.log(0, {"loss": float(cache.read_text()), "notes": float(Path("notes.txt").read_text())})
    (Path(__file__).parent / "notes.txt").write_text(str(config.x))
    Path("doomed.txt").unlink()
    Path("best.pt").write_bytes(bytes(2 << 20))
    """
    before = sorted(project.rglob("*.txt"))
    study = inline.run(write_job(project, body, fields="x: int = 0"), values={"x": "1,2,3"}, slots=1, tracked=True)
    assert finished(study) == [{"loss": x, "notes": 7} for x in (1, 2, 3)]
    assert (sorted(project.rglob("*.txt")), (project / "notes.txt").read_text()) == (before, "7")
    assert not (project / "cache").exists() and not list((home / "work").iterdir())
    client = client_for(home)
    for x, trial in enumerate(study.trials, 1):
        assert trial.file_names() == ["best.pt", "cache/features.json", "notes.txt"]
        assert (trial.file("cache") / "features.json").read_text() == str(x)
        records = Path(client.download_artifacts(trial.run_id, "heliostat"))
        assert (records / "files/cache/features.json").read_text() == str(x)
        listed = {
            row["file"]: row["location"] for row in csv.DictReader(io.StringIO((records / "files.csv").read_text()))
        }
        assert listed["best.pt"] == f"{client.get_run(trial.run_id).data.tags['heliostat.files']}/best.pt"
        assert Path(listed["best.pt"]) == trial.file("best.pt")
    assert len(list(home.rglob("best.pt"))) == 3


def test_paths_start_where_the_launch_was_typed_and_may_lead_above_the_project(inline, project, home, monkeypatch):
    write_files(project, {"pyproject.toml": "", "scripts/near.txt": "1", "far.txt": "2"})
    body = """
    for up in "", "../", "../../", "../../../":
        Path(up, "results").mkdir()
        Path(up, "results/x").write_text(str(config.x))
    trial.log(0, {"loss": int(open("near.txt").read()) + int(open("../far.txt").read())})
    """
    monkeypatch.chdir(project / "scripts")
    study = inline.run(write_job(project / "scripts", body, fields="x: int = 0"), values={"x": "1,2"}, slots=1)
    assert finished(study) == [{"loss": 3}] * 2
    names = ["_parent/_parent/results/x", "_parent/results/x", "results/x", "scripts/results/x"]
    for x, trial in enumerate(study.trials, 1):
        assert {name: trial.file(name).read_text() for name in trial.file_names()} == dict.fromkeys(names, str(x))
    assert not list((home / "work").iterdir())


def test_a_module_that_one_trial_generates_is_not_anothers(inline, project):
    body = """
    Path("made.py").write_text(f"X = {config.x}")
    os.utime("made.py", (1e9, 1e9))
    trial.log(0, {"loss": __import__("made").X})
    """
    study = inline.run(write_job(project, body, fields="x: int = 0"), values={"x": "1,2"}, slots=1)
    assert finished(study) == [{"loss": 1}, {"loss": 2}]


@pytest.mark.parametrize("marker", ["pyproject.toml", "README.md"], ids=["in a project", "a loose script"])
def test_small_files_are_at_their_usual_paths_and_count_in_the_key(inline, project, marker):
    files = {"configs/base.yaml": "more: extra/more.yaml", "extra/more.yaml": "1", "folds/fold3.csv": "2"}
    write_files(project, files | {marker: "", "words.txt": "4", "named.txt": "8", "run.sh": "#!/bin/sh\necho 16"})
    body = """
    import subprocess
    more = Path(open("configs/base.yaml").read().split()[1])
    paths = [more, Path("folds", f"fold{config.fold}.csv"), Path(__file__).parent / "words.txt", Path(config.file)]
    trial.log(0, {"loss": sum(int(each.read_text()) for each in paths) + int(subprocess.check_output("./run.sh"))})
    """
    script, values = write_job(project, body, fields="fold: int = 3\nfile: str = ''"), {"file": "named.txt"}
    assert finished(inline.run(script, values=values)) == [{"loss": 31}]
    write_files(project, {"out.txt": "a redirected log", "report.html": ""})
    assert inline.run(script, values=values).trials[0].reused
    write_files(project, {"extra/more.yaml": "0"})
    assert finished(inline.run(script, values=values)) == [{"loss": 30}]


GROWING = """
saved = trial.last_checkpoint()
for step in range(saved.step + 1 if saved else 0, 6):
    if step == 0:
        Path("large.bin").write_bytes(bytes(1 << 20))
        Path("notes.txt").unlink()
        Path("empty").mkdir()
        Path("latest").symlink_to(Path("count").absolute())
    with open("count", "a") as file:
        file.write("x")
    trial.log(step, {"loss": len(Path("latest").read_text()), "entries": len(os.listdir("empty")) + len(os.listdir())})
    if step == config.dies_at and not saved and not Path(config.flag).exists():
        Path(config.flag).touch()
        Path("stray").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if step % 2:
        with trial.checkpoint(step):
            pass
"""


@pytest.mark.parametrize("dies_at", [0, 4], ids=["before a checkpoint", "after one"])
def test_a_restart_gets_the_folder_as_it_was_at_the_checkpoint(inline, project, home, tmp_path, dies_at):
    write_files(project, {"notes.txt": ""})
    script = write_job(project, GROWING, fields="dies_at: int = -1\nflag: str = ''")
    (unbroken,) = inline.run(script, home=tmp_path / "other").trials
    (trial,) = inline.run(script, values={"dies_at": dies_at, "flag": str(tmp_path / "flag")}).trials
    assert (trial.attempts, curve(trial)) == (2, [1, 2, 3, 4, 5, 6]), trial.traceback
    assert curve(trial, "entries") == curve(unbroken, "entries")
    assert len({file.stat().st_ino for file in (tmp_path / "other").rglob("large.bin")}) == 1
    assert len({file.stat().st_ino for file in (tmp_path / "other").rglob("count")}) == 1
    heliostat("gc", "--yes")
    assert len({file.stat().st_ino for file in home.rglob("large.bin")}) == 1
    assert trial.file("count").read_text() == "x" * 6
    assert Home.open().trial(trial.id).newest_checkpoint().step == 5


def test_under_pbt_the_folder_comes_with_the_donors_checkpoint(inline, project):
    body = """
    saved = trial.last_checkpoint()
    for step in range(saved.step + 1 if saved else 0, config.steps):
        carried = float((saved.path / "total").read_text()) if saved else 0
        total = float(Path("total").read_text()) if step else 0
        assert step != (saved.step + 1 if saved else 0) or total == carried
        Path("total").write_text(str(total + config.lr))
        trial.log(step, {"loss": -total - config.lr})
        with trial.checkpoint(step) as folder:
            (folder / "total").write_text(str(total + config.lr))
    """
    script = write_job(project, body, fields="lr: float = 1\nsteps: int = 9")
    finished(inline.run(script, values={"lr": "uniform:1:9"}, samples=4, scheduler="pbt", rung=3))
    assert any(attempt.resume_from and attempt.resume_from.trial != attempt.trial for attempt in inline.attempts)


@pytest.mark.slow
def test_the_files_of_an_interrupted_trial_are_kept(cluster, home, project, control):
    body = "from walk import obey\nPath('hours-of-work.pt').write_text('weights')\nobey(config, trial, 0)"
    control.order("hold", 0)
    with started("run", write_job(project, body, fields="control: str = ''"), control) as launch:
        launch.wait_until(control.held)
        os.killpg(launch.process.pid, signal.SIGINT)
        (trial,) = load_study(launch.results(status=130)["study"]).trials
    wait_until(lambda: not list((home / "work").iterdir()))
    assert (trial.file_names(), trial.file("hours-of-work.pt").read_text()) == (["hours-of-work.pt"], "weights")


TRAINER = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

model = GPT2LMHeadModel(GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=1))
rows = [{"input_ids": row, "labels": row} for row in torch.arange(64).reshape(8, 8) % 20]
settings = {"max_steps": 6, "save_steps": 3, "logging_steps": 1, "use_cpu": True, "report_to": "mlflow"}
trainer = Trainer(model, TrainingArguments("out", learning_rate=config.lr, **settings), train_dataset=rows)
trainer.train(resume_from_checkpoint=get_last_checkpoint("out") if os.path.isdir("out") else None)
trial.log(0, {"final": trainer.evaluate(rows)["eval_loss"]})
"""


@pytest.mark.slow
def test_a_trainer_that_resumes_from_its_folder_finds_only_its_own_checkpoints(cluster, home, project):
    """It starts cold: MLflow looks for plugins when it is imported, which a warm server has done already."""
    script = write_job(project, TRAINER, fields="lr: float = 0", settings="objective='final'")
    write_files(project, {"out/checkpoint-6/trainer_state.json": "from an earlier run by hand"})
    swept = load_study(results("run", script, "lr=0.001,0.05", "--max-concurrent", 1)["study"])
    alone = results("run", script, "lr=0.05", "--debug")["trials"][0]
    slow, fast = finished(swept)
    assert slow["final"] > fast["final"] == alone["metrics"]["final"]
    for trial in swept.trials:
        assert trial.file("out/checkpoint-6/model.safetensors").is_file()
        assert len(client_for(home).get_metric_history(trial.run_id, "loss")) == 6
    assert len(list(home.rglob("model.safetensors"))) == 3 * 2
