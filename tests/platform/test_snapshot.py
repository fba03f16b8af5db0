import pytest

from heliostat import UsageError
from heliostat.sources import snapshot
from heliostat.sources.selection import Mentions
from heliostat.sources.snapshot import Snapshot, take_snapshot
from heliostat.study.provenance import library_versions


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)


PROJECT = {
    "pyproject.toml": '[tool.heliostat]\ninclude = ["prompts/*.txt"]\nexclude = ["tests/"]\n',
    ".gitignore": "outputs/\n",
    "jobs/train.py": "import lib",
    "src/lib/__init__.py": "",
    "src/lib/tables/data.json": "{}",
    "prompts/a.txt": "hello",
}
LEFT_OUT = {
    "README.md": "",
    "results.json": "",
    "outputs/copy.py": "",
    "tests/test_a.py": "",
    "env/pyvenv.cfg": "",
    "env/site.py": "",
}


def test_a_project_ships_its_source_and_nothing_else(tmp_path):
    write(tmp_path, PROJECT | LEFT_OUT)
    taken = take_snapshot(tmp_path / "jobs/train.py")
    assert taken.files.keys() - {"_snapshot.json"} == PROJECT.keys() - {".gitignore"}
    assert taken.roots == ["jobs", "src", "."]
    assert Snapshot.from_zip(taken.to_zip()).id == taken.id


@pytest.mark.parametrize("name", [*LEFT_OUT, "src/lib/tables/data.json", "prompts/a.txt", "jobs/train.py", "new.py"])
def test_the_id_follows_exactly_what_is_shipped(tmp_path, name):
    write(tmp_path, PROJECT | LEFT_OUT)
    before = take_snapshot(tmp_path / "jobs/train.py").id
    write(tmp_path, {name: "# changed"})
    assert (take_snapshot(tmp_path / "jobs/train.py").id == before) == (name in LEFT_OUT)


def test_a_loose_script_takes_only_what_it_reaches(tmp_path):
    reached = {
        "job.py": "def f():\n    import os, first as a",
        "first.py": "from nets.mlp import x",
        "nets/mlp.py": "",
        "my_env.py": "",
    }
    write(tmp_path, reached | {"other.py": "", "downloads/setup.py": ""})
    assert (
        take_snapshot(tmp_path / "job.py", Mentions(modules=["my_env"])).files.keys() - {"_snapshot.json"}
        == reached.keys()
    )


def test_an_editable_library_counts_by_its_source(tmp_path, monkeypatch):
    write(tmp_path, {"work/job.py": "import outside_library", "elsewhere/outside_library/__init__.py": "x = 1"})
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    taken = take_snapshot(tmp_path / "work/job.py")
    before = library_versions(taken)
    write(tmp_path, {"elsewhere/outside_library/__init__.py": "x = 2"})
    assert library_versions(taken)["outside_library"] != before["outside_library"]


def test_too_large_an_upload_names_its_largest_paths(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_BYTES", 1 << 20)
    write(tmp_path, PROJECT | {"src/lib/weights.bin": "x" * (2 << 20)})
    with pytest.raises(UsageError, match=r"largest paths: src/lib/weights.bin \(2.0 MiB\)"):
        take_snapshot(tmp_path / "jobs/train.py")
