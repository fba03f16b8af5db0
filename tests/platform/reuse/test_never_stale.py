"""Whatever a trial read, and however it read it, a change gives the new value and an undone one the old result."""

import os
import sys
import tempfile
from pathlib import Path

import dateutil
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from safetensors.numpy import save_file

from heliostat.storage.home import Home
from support.written import write_files, write_job

pytestmark = pytest.mark.slow


def save(file, value):
    """One number, in the format that the name tells."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".parquet":
        pq.write_table(pa.table({"x": [value]}), file)
    elif file.suffix == ".safetensors":
        save_file({"x": np.array([value])}, file)
    elif file.suffix == ".h5":
        with h5py.File(file, "w") as stored:
            stored.create_dataset("x", data=[value], track_times=False)
    else:
        file.write_text(str(value))


def follows(launch, edit, name, **values):
    edit(1)
    assert launch(**values) == [(1, False)]
    assert launch(**values) == [(1, True)], launch.said
    edit(2)
    assert launch(**values) == [(2, False)]
    assert name in launch.said[0]
    edit(1)
    assert launch(**values) == [(1, True)]


TOP = """
import glob, multiprocessing, subprocess
from importlib import import_module as module
def read(path):
    return Path(path).read_text()
"""
READERS = {
    "python": ("x.txt", "read(folder + '/x.txt')"),
    "hidden": (".zarray", "read(folder + '/.zarray')"),
    "glob": ("deep/x.txt", "read(glob.glob(folder + '/*/*.txt')[0])"),
    "pyarrow": ("x.parquet", "module('pyarrow.parquet').read_table(folder + '/x.parquet')['x'][0].as_py()"),
    "data set": ("d/x.parquet", "module('pyarrow.parquet').read_table(folder + '/d')['x'][0].as_py()"),
    "h5py": ("x.h5", "module('h5py').File(folder + '/x.h5')['x'][0]"),
    "safetensors": ("x.safetensors", "module('safetensors.numpy').load_file(folder + '/x.safetensors')['x'][0]"),
    "command": ("x.txt", "subprocess.check_output(['cat', folder + '/x.txt'])"),
    "shell": ("x.txt", "subprocess.check_output(f'cd {folder} && cat x.*', shell=True)"),
    "a log as data": ("x.log", "subprocess.check_output(f'cd {folder} && cat x.*', shell=True)"),
    "forked": ("x.txt", "multiprocessing.get_context('fork').Pool(1).apply(read, [folder + '/x.txt'])"),
    "python child": ("x.txt", "subprocess.check_output([sys.executable, '-c', 'print(open(input()).read())'], "
                              "input=folder + '/x.txt', text=True)"),
}  # fmt: skip


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("naming", ["field", "unnamed"])
def test_a_file_outside_the_project(launch, project, outside, reader, naming):
    name, expression = READERS[reader]
    folder = "config.folder" if naming == "field" else "config.folder[::-1]"
    body = f"folder = {folder}\ntrial.log(0, {{'loss': float({expression})}})"
    write_job(project, body, fields="folder: str", top=TOP)
    given = str(outside) if naming == "field" else str(outside)[::-1]
    follows(launch, lambda value: save(outside / name, value), "outside", folder=given)


IN_C = "ctypes.CDLL(None).read(ctypes.CDLL(None).open(({} + '/x.txt').encode(), 0), buffer, 1) and buffer.value"


def test_data_that_is_staged_in_shared_memory(launch, project):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as staged:
        read = IN_C.format(repr(staged))
        body = f"buffer = ctypes.create_string_buffer(2)\ntrial.log(0, {{'loss': float({read})}})"
        write_job(project, body, top="import ctypes")
        follows(launch, lambda value: save(Path(staged, "x.txt"), value), "x.txt has changed")


@pytest.mark.parametrize("naming", ["literal", "variable", "settings", "script"])
def test_a_place_that_only_a_reader_in_c_is_told_of(launch, project, outside, monkeypatch, naming):
    monkeypatch.setenv("DATA_ROOT", str(outside))
    write_files(project, {"base.yaml": f"root: {outside}", "load.sh": "cat $DATA_ROOT/x.txt"})
    expression = {
        "literal": IN_C.format(repr(str(outside))),
        "variable": IN_C.format("os.environ['DATA_ROOT']"),
        "settings": IN_C.format("open('base.yaml').read().split()[1]"),
        "script": "subprocess.check_output(['sh', 'load.sh'])",
    }[naming]
    body = f"buffer = ctypes.create_string_buffer(2)\ntrial.log(0, {{'loss': float({expression})}})"
    write_job(project, body, top="import ctypes, subprocess")
    follows(launch, lambda value: save(outside / "x.txt", value), "x.txt has changed")


@pytest.mark.parametrize("reader", ["python", "pyarrow", "shell", "python child"])
def test_a_file_of_the_project(launch, project, reader):
    name, expression = READERS[reader]
    write_job(project, f"folder = 'data'\ntrial.log(0, {{'loss': float({expression})}})", top=TOP)
    follows(launch, lambda value: save(project / "data" / name, value), f"data/{name} has changed")


def test_a_hidden_file_of_a_declared_input(launch, project, outside):
    write_job(project, "trial.log(0, {'loss': float((config.store / 'a/.zarray').read_text())})", fields="store: Path")
    save(outside / "a/0", 0)
    follows(launch, lambda value: save(outside / "a/.zarray", value), f"{outside} has changed", store=str(outside))


def test_a_file_beside_a_declared_input(launch, project, outside):
    body = "trial.log(0, {'loss': float(config.data.with_suffix('.scale').read_text())})"
    write_job(project, body, fields="data: Path")
    save(outside / "a.txt", 0)
    follows(launch, lambda value: save(outside / "a.scale", value), "a.scale", data=str(outside / "a.txt"))


def test_a_path_that_leads_out_of_a_declared_folder(launch, project, outside):
    body = "trial.log(0, {'loss': sum(float(open(f'{config.data}/{name}').read()) for name in ('a', '../scale'))})"
    write_job(project, body, fields="data: Path")
    save(outside / "set/a", 0)
    follows(launch, lambda value: save(outside / "scale", value), "scale", data=str(outside / "set"))


@pytest.mark.parametrize("count", [3, 150])
def test_one_of_many_files(launch, project, outside, count):
    for number in range(count):
        save(outside / f"{number}.txt", 0)
    body = f"trial.log(0, {{'loss': sum(float(open(f'{{config.folder}}/{{n}}.txt').read()) for n in range({count}))}})"
    write_job(project, body, fields="folder: str")
    follows(launch, lambda value: save(outside / f"{count - 1}.txt", value), "outside", folder=str(outside))


def test_a_file_too_large_to_hash_counts_by_its_times(launch, project, outside, monkeypatch):
    monkeypatch.setattr("heliostat.sources.reads.present.MOST_HASHED_BYTES", 10_000)
    write_job(project, "trial.log(0, {'loss': float(open(config.file).read(1))})", fields="file: str")
    for value in 1, 2:
        save(outside / "x", str(value) * 20_000)
        os.utime(outside / "x", (0, 0))
        assert [launch(file=str(outside / "x")) for _ in range(2)] == [[(value, False)], [(value, True)]]


def test_one_of_many_folders(launch, project, outside):
    for number in range(40):
        save(outside / f"{number}/x.txt", 0)
    body = "trial.log(0, {'loss': sum(float(open(f'{config.folder}/{n}/x.txt').read()) for n in range(40))})"
    write_job(project, body, fields="folder: str")
    follows(launch, lambda value: save(outside / "39/x.txt", value), "outside", folder=str(outside))


@pytest.mark.parametrize(
    "expression",
    [
        "len(os.listdir(folder))",
        "len(subprocess.check_output(['ls', folder]).split())",
        "1 + os.path.exists(folder + '/b.txt')",
        "1 + Path(folder, 'b.txt').is_file()",
        "1 + opens(folder + '/b.txt')",
    ],
)
@pytest.mark.parametrize("is_outside", [True, False])
def test_a_file_that_comes_or_goes(launch, project, outside, expression, is_outside):
    top = """
        import subprocess
        def opens(path):
            try:
                return bool(open(path))
            except FileNotFoundError:
                return False
    """
    folder = outside if is_outside else project / "data"
    save(folder / "a.txt", 0)
    write_job(project, f"folder = config.folder\ntrial.log(0, {{'loss': {expression}}})", fields="folder: str", top=top)

    def edit(value):
        save(folder / "b.txt", 0) if value == 2 else (folder / "b.txt").unlink(missing_ok=True)

    follows(launch, edit, folder.name, folder=str(outside) if is_outside else "data")


@pytest.mark.parametrize(
    "expression",
    [
        "os.environ['LAB_SCALE']",
        "os.getenv('lab_scale'.upper())",
        "dict(os.environ)['LAB_SCALE']",
        "[value for name, value in os.environ.items() if name.startswith('LAB_')][0]",
        "os.popen('echo $LAB_SCALE').read()",
    ],
)
def test_a_variable(launch, project, monkeypatch, expression):
    write_job(project, f"trial.log(0, {{'loss': float({expression})}})")
    follows(launch, lambda value: monkeypatch.setenv("LAB_SCALE", str(value)), "the variable LAB_")


def test_a_variable_that_was_not_set_and_one_that_only_looks_like_a_secret(launch, project, monkeypatch):
    write_job(project, "trial.log(0, {'loss': len(os.environ.get('SORT_KEY', 'a'))})")
    assert launch() == [(1, False)]
    for value in "bb", "ccc":
        monkeypatch.setenv("SORT_KEY", value)
        assert launch() == [(len(value), False)]


@pytest.fixture
def on_path(outside, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(outside), prepend=os.pathsep)
    return outside


@pytest.mark.parametrize("changed", ["lab/scale.yaml", "lab_helper.py", "data.py"])
def test_a_package_outside_the_project(launch, project, on_path, changed):
    files = {
        "lab/__init__.py": "import lab_helper\nSCALE = int(open(__path__[0] + '/scale.yaml').read())",
        "lab/scale.yaml": "1",
        "lab_helper.py": "VALUE = 1",
        "data.py": "VALUE = 1",
    }
    write_files(on_path, files)
    write_files(project, {"pyproject.toml": "", "notes/data.py": ""})  # a namesake
    write_job(project, "import data, lab\ntrial.log(0, {'loss': lab.SCALE * lab.lab_helper.VALUE * data.VALUE})")

    def edit(value):  # Python itself takes an edit of the same size in the same second for none
        (on_path / changed).write_text(files[changed].replace("1", str(value)) + "\n" * value)

    follows(launch, edit, f"{changed} has changed")


def test_the_version_of_an_indirect_dependency(launch, project, on_path):
    def install(version):
        for old in on_path.glob("*.dist-info"):
            old.rename(on_path / f"deep_lib-{version}.dist-info")
        metadata = f"Metadata-Version: 2.1\nName: deep-lib\nVersion: {version}\n"
        write_files(on_path / f"deep_lib-{version}.dist-info", {"METADATA": metadata, "RECORD": "deep.py,,\n"})

    write_files(on_path, {"shallow.py": "from deep import *", "deep.py": "from importlib.metadata import version"})
    write_job(project, "import shallow\ntrial.log(0, {'loss': float(shallow.version('deep-lib'))})")
    follows(launch, install, "the library deep was 1 ")


def test_installed_libraries_count_by_their_version(project, inline):
    write_job(project, "import yaml, pandas\ntrial.log(0, {'loss': 1})")
    for seed in range(2):  # the second finds them imported already
        (trial,) = inline.run("job.py", first_seed=seed).trials
        (reads,) = Home.open().trial(trial.id).reads()
        assert reads.states["library"]["yaml"] == yaml.__version__
        assert reads.states["library"]["dateutil"] == dateutil.__version__
        assert reads.states["python"] == {"python": sys.version.split()[0]}


@pytest.mark.parametrize("name", ["local_settings", "pkg.local_settings"])
def test_a_module_that_was_missed(launch, project, name):
    write_files(project, {"pkg/__init__.py": ""})
    body = f"try:\n    from {name} import VALUE\nexcept ImportError:\n    VALUE = 1\ntrial.log(0, {{'loss': VALUE}})"
    write_job(project, body)
    file = project / f"{name.replace('.', '/')}.py"
    follows(launch, lambda value: file.write_text("VALUE = 2") if value == 2 else file.unlink(True), "local_settings")


def test_a_comment_in_a_module_that_is_read_as_text(launch, project):
    write_job(project, "import corpus\ntrial.log(0, {'loss': open('corpus.py').read().count('#')})")
    follows(launch, lambda value: (project / "corpus.py").write_text("#" * value), "corpus.py")


def test_a_link_that_is_pointed_elsewhere(launch, project, outside):
    write_job(project, "trial.log(0, {'loss': float(open(config.folder + '/x').read())})", fields="folder: str")

    def edit(value):
        save(outside / f"v{value}/x", value)
        (outside / "latest").unlink(missing_ok=True)
        (outside / "latest").symlink_to(f"v{value}")

    follows(launch, edit, "latest/x", folder=str(outside / "latest"))


def test_where_the_kernel_gives_no_watch_everything_named_counts(launch, project, outside, monkeypatch):
    def refuse(**_):
        raise OSError("Too many open files")

    monkeypatch.setattr("heliostat.sources.reads.watch.INotify", refuse)
    write_files(project, {"load.sh": f"echo $(($(cat {outside}/x) * $(cat scale.txt)))", "scale.txt": "1"})
    write_job(project, "trial.log(0, {'loss': float(os.popen('sh load.sh').read())})")
    follows(launch, lambda value: save(outside / "x", value), "outside")
    (project / "scale.txt").write_text("3")
    assert launch() == [(3, False)]
