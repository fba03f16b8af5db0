"""What a trial did not read recomputes nothing, and a launch says why it computes what it does."""

import json
import shutil
from pathlib import Path

import pytest

import heliostat
from heliostat.cli.launching import job_main
from heliostat.spec.jobs import find_job
from heliostat.storage.home import Home
from support.written import write_files, write_job

PROJECT = {
    "pyproject.toml": "",
    "model/__init__.py": '"""A model."""\nimport os\ndef scale():\n    return int(os.environ.get("LAB_SCALE", 2))\n',
    "model/unused.py": "X = 1",
    "plots.py": "DATA = '/nowhere/at/all'",
    "configs/a.yaml": "1",
    "configs/b.yaml": "2",
}
BODY = """
    print(os.environ.get('WANDB_API_KEY'), len(dict(os.environ)))
    value = float(Path(f'configs/{config.name}.yaml').read_text()) * model.scale()
    trial.log(0, {'loss': value * float(Path(config.folder, 'read.txt').read_text())})
"""


@pytest.fixture
def both(launch, project, outside, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123456789abcdef0123")
    write_files(project, PROJECT)
    write_files(outside, {"read.txt": "1", "unread.txt": "1"})
    write_job(project, BODY, fields=f"name: str = 'a'\nfolder: str = {str(outside)!r}", top="import model")
    assert launch(name="a,b") == [(2, False), (4, False)]
    return lambda: launch(name="a,b")


def replace(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_asking_for_the_free_shared_memory_reads_nothing(launch, project):
    body = """
        os.fstatvfs(os.open('/dev/shm', os.O_RDONLY))
        os.system('rm $(mktemp -p /dev/shm)')  # as any other program may, meanwhile
        trial.log(0, {'loss': 1})
    """
    write_job(project, body)
    assert (launch(), launch()) == ([(1, False)], [(1, True)])


def test_none_of_these_edits_computes_anything(both, project, outside, monkeypatch):
    edits = [
        lambda: replace(project / "plots.py", "DATA", "OTHER"),
        lambda: replace(project / "model/unused.py", "1", "2"),
        lambda: replace(project / "model/__init__.py", "def scale():", "\n\n# why\ndef scale(\n):  # more"),
        lambda: replace(project / "job.py", "job.main()", "print('launching')\n    job.main()"),
        lambda: write_files(project, {"new.py": "", "model/new.py": "", "model/NOTES.md": "", "configs/c.yaml": "3"}),
        lambda: (project / "plots.py").unlink(),
        lambda: write_files(outside, {"unread.txt": "2", "new.txt": "", "read.txt": "1"}),
        lambda: monkeypatch.setenv("LAB_OTHER", "1"),
        lambda: monkeypatch.setenv("WANDB_API_KEY", "fedcba9876543210fedc"),
    ]
    for number, edit in enumerate(edits):
        edit()
        assert both() == [(2, True), (4, True)], number


def test_only_the_trial_that_read_a_file_is_computed_again(both, launch, project):
    (project / "configs/b.yaml").write_text("3")
    assert both() == [(2, True), (6, False)]
    assert launch.said == ["Computing 1 trial again: configs/b.yaml has changed."]
    replace(project / "model/__init__.py", "A model.", "A docstring may be a prompt.")
    assert both() == [(2, False), (6, False)]
    assert launch.said == ["Computing 2 trials again: model/__init__.py has changed."]


def test_a_dry_run_says_why(both, project, monkeypatch, tmp_path, capsys):
    def preview():
        assert job_main(find_job("job.py"), ["name=a,b", "--dry-run", "--json", str(tmp_path / "out.json")]) == 0
        return [(each["status"], each["why"]) for each in json.loads((tmp_path / "out.json").read_text())["trials"]]

    (project / "configs/b.yaml").write_text("3")
    assert preview() == [("done", None), ("new", "configs/b.yaml has changed")]
    monkeypatch.setenv("LAB_SCALE", "5")
    assert preview()[0] == ("new", "the variable LAB_SCALE is set now")
    assert "Computing 1 trial again: the variable LAB_SCALE is set now." in capsys.readouterr().out


def test_a_search_says_why(both, inline, launch, project):
    options = {"values": {"name": "choice:a:b"}, "search": "optuna", "samples": 2}
    first = inline.run("job.py", **options)
    replace(project / "model/__init__.py", "2", "3")
    assert inline.run("job.py", **options).id != first.id
    assert launch.said == ["Searching again: model/__init__.py has changed."]


def test_what_trials_write_outside_is_no_input(launch, project, outside):
    body = """
        out = Path(config.out, str(config.x))
        out.mkdir(parents=True, exist_ok=True)
        with open(f'{config.out}/all.log', 'a') as log, tempfile.TemporaryDirectory() as scratch:
            print(config.x, file=log)
            Path(scratch, 'x').write_text(str(config.x))
            (out / 'best').write_text(Path(scratch, 'x').read_text())
        pq.write_table(pa.table({'x': [1]}), f'{config.out}/{config.x}.parquet')
        trial.log(0, {'loss': float((out / 'best').read_text())})
    """
    write_job(project, body, fields="out: str\nx: int", top="import tempfile, pyarrow as pa, pyarrow.parquet as pq")
    assert launch(out=str(outside), x="1,2") == [(1, False), (2, False)]
    assert launch(out=str(outside), x="1,2") == [(1, True), (2, True)]
    shutil.rmtree(outside)
    assert launch(out=str(outside), x="1,2") == [(1, True), (2, True)]


def test_libraries_own_affairs_are_not_recorded(inline, project):
    body = """
        import joblib, torch, matplotlib.pyplot as plt
        joblib.Parallel(2)(joblib.delayed(abs)(number) for number in range(3))
        plt.plot([float(each) for each in torch.utils.data.DataLoader(torch.rand(4), num_workers=1)])
        plt.savefig("curve.png")
        trial.log(0, {"loss": 1})
    """
    (trial,) = inline.run(write_job(project, body)).trials
    (reads,) = Home.open().trial(trial.id).reads()
    outside = {name for named in reads.states.values() for name in named if name.startswith("/")}
    assert {Path(name).name for name in outside} <= {"sitecustomize.py", "warm_start.py"}  # the tests' own
    assert {"joblib", "torch", "matplotlib"} <= reads.states["library"].keys()


def test_a_module_that_a_loose_job_imports_by_name_comes_along_and_counts_alone(launch, project):
    write_files(project, {"small.py": "SIZE = int(open('size.txt').read())", "large.py": "SIZE = 5", "size.txt": "1"})
    body = "trial.log(0, {'loss': importlib.import_module(config.net).SIZE})"
    write_job(project, body, fields="net: str", top="import importlib")
    assert launch(net="small,large") == [(1, False), (5, False)]
    (project / "size.txt").write_text("2")
    assert launch(net="small,large") == [(2, False), (5, True)]


def test_a_viewer_of_other_trials_logs_is_not_taken_for_the_trial(launch, project, outside):
    body = """
        # As another trial and TensorBoard would, of which the job's Python knows nothing.
        lines = "echo 1 >> old/events.out.tfevents.1; echo 1 > tmp; mv tmp new.csv; cat old/* new.csv; echo >> new.csv"
        ctypes.CDLL(None).system(f"cd {config.runs}; {lines}".encode())
        trial.log(0, {"loss": 1})
    """
    write_job(project, body, fields=f"runs: str = {str(outside)!r}", top="import ctypes")
    write_files(outside, {"old/events.out.tfevents.1": ""})
    assert launch() == [(1, False)]
    shutil.rmtree(outside)
    assert launch() == [(1, True)]


def test_a_declared_input_may_move(launch, project, outside):
    write_job(project, "trial.log(0, {'loss': len(os.listdir(config.data)) + int((config.data / 'x').read_text())})",
              fields="data: Path")  # fmt: skip
    write_files(outside, {"here/x": "1"})
    assert launch(data=str(outside / "here")) == [(2, False)]
    assert launch(data=str((outside / "here").rename(outside / "there"))) == [(2, True)]


def test_an_edit_to_one_shipped_method_leaves_the_others_alone(inline, project):
    checkout = Path(heliostat.__file__).parents[2]
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(checkout / "algorithms/heliostat_algorithms", project / "heliostat_algorithms", ignore=ignored)
    shutil.copy(checkout / "jobs/adaptive_gd.py", project / "mine.py")
    (project / "pyproject.toml").touch()

    def is_reused_after_editing(method):
        with (project / "heliostat_algorithms" / method / "__init__.py").open("a") as file:
            file.write("EDITED = True\n")
        (trial,) = inline.run("mine.py", preset="smoke").trials
        assert trial.status == "finished"
        return trial.reused

    assert list(map(is_reused_after_editing, ["elmo", "elmo", "skipgpt", "adaptive_gd"])) == [False, True, True, False]
