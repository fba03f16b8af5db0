import subprocess
import sys

import pytest

from heliostat.data import read_text, sources
from heliostat.data.sources import list_files
from heliostat_base.errors import UsageError


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return root


@pytest.fixture
def tree(tmp_path):
    names = ["b.txt", "a.txt", "a.csv", "x/c.txt", "x/y/d.txt", ".hidden.txt", ".git/e.txt"]
    return write(tmp_path / "données [copy 2]", *names)


@pytest.mark.parametrize("prefix", ["", "file://"])
@pytest.mark.parametrize(
    ("tail", "names"),
    [
        ("", ["a.csv", "a.txt", "b.txt", "x/c.txt", "x/y/d.txt"]),
        ("/x/", ["c.txt", "y/d.txt"]),
        ("/x/c.txt", ["c.txt"]),
        ("/*.txt", ["a.txt", "b.txt"]),
        ("/[b-z].txt", ["b.txt"]),
        ("/*/*.txt", ["x/c.txt"]),
        ("/**/*.txt", ["a.txt", "b.txt", "x/c.txt", "x/y/d.txt"]),
        ("/x/**", ["c.txt", "y/d.txt"]),
        ("/.hidden.txt", [".hidden.txt"]),
    ],
)
def test_what_a_source_names(tree, prefix, tail, names):
    files = list_files(f"{prefix}{tree}{tail}")
    assert [file.name for file in files] == names
    for file in files:
        with file.filesystem.open_input_stream(file.path) as stream:
            assert len(stream.read()) == file.size


def test_relative_paths_and_versions(tree, monkeypatch):
    monkeypatch.chdir(tree / "x")
    assert [file.name for file in list_files(".")] == ["c.txt", "y/d.txt"]
    (file,) = list_files("../a.txt")
    assert file.version == str((tree / "a.txt").stat().st_mtime_ns)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.txt", "missing.txt does not exist"),
        ("*.parquet", "No file matches"),
        (".", "holds no files"),
        ("", "is empty"),
        ("https://example.com/a.csv", "Download the file"),
        ("nowhere://bucket/a.csv", "Cannot list"),
        ("a.csv#encodng=latin-1", "'encodng' is not a setting. Did you mean 'encoding'"),
        ("a.csv#encoding=klingon", "#encoding= takes one of Python's encodings, .* not 'klingon'"),
        ("a.csv#encoding=hex", "#encoding= takes"),
        ("a.csv#separator=::", "#separator= takes comma, tab, .* not '::'"),
        ('a.csv#separator="', "#separator= takes"),
        ("a.csv#header=0", "#header= takes the number of a line, or none, not '0'"),
        ("hf://owner/name", "hf://datasets/OWNER/NAME"),
    ],
)
def test_nothing_there(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        list_files(source)


@pytest.mark.parametrize("prefix", ["", "file://"])
@pytest.mark.parametrize("tail", ["", "/*.csv", "/take#2=b.csv"])
def test_settings_follow_any_source_and_other_hashes_are_part_of_its_name(tmp_path, prefix, tail):
    folder = write(tmp_path / "C#", "take#2=b.csv")
    (file,) = list_files(f"{prefix}{folder}{tail}#separator=tab#header=3")
    assert (file.name, file.settings.separator, file.settings.header) == ("take#2=b.csv", "\t", 3)


def test_too_many_files(tree, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILES", 4)
    with pytest.raises(UsageError, match="more than 4 files"):
        list_files(tree)


def test_a_folder_is_read_without_its_notes(tmp_path):
    write(tmp_path, "1.txt", "2.txt", "README.txt", "LICENSE", "_SUCCESS", "logo.png", "dataset_info.json")
    assert read_text(tmp_path) == ["1.txt", "2.txt"]


def test_a_folder_of_two_formats_or_splits_is_ambiguous(tmp_path):
    with pytest.raises(UsageError, match=r"mixes formats \(a.csv, a.txt\)"):
        read_text(write(tmp_path / "formats", "a.txt", "a.csv"))
    splits = write(tmp_path / "splits", "data/train-0.txt", "data/validation-0.txt")
    with pytest.raises(UsageError, match="several splits"):
        read_text(splits)
    assert read_text(splits / "**/*train*") == ["data/train-0.txt"]
    assert len(read_text(splits / "*")) == 2


def test_importing_the_readers_is_light():
    code = "import sys, heliostat.data; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"pandas", "ray", "torch", "huggingface_hub"} & set(loaded.stdout.split())
