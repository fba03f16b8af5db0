import hashlib
import os
import time
from dataclasses import replace
from unittest import mock

import pytest

from heliostat.sources.digests import Survey
from heliostat.spec.trees import digest
from support.written import write_files

FILES = {"a": "1", "deep/.hidden": "2", "deep/b.csv": "3"}


def by_hand(files):
    return digest([(name, hashlib.sha256(text.encode()).hexdigest()) for name, text in sorted(files.items())])


@pytest.fixture
def hashed():
    with mock.patch("hashlib.file_digest", wraps=hashlib.file_digest) as calls:
        yield calls


def test_a_file_is_hashed_once_until_it_is_touched(tmp_path, hashed):
    write_files(tmp_path, FILES | {".git/index": "", ".DS_Store": ""})
    time.sleep(0.05)
    assert [Survey.of_input(str(tmp_path)).content() for _ in range(2)] == [by_hand(FILES)] * 2
    assert hashed.call_count == 3
    before = (tmp_path / "a").stat()
    (tmp_path / "a").write_text("9")
    os.utime(tmp_path / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Survey.of_input(str(tmp_path)).content() == by_hand(FILES | {"a": "9"})
    assert hashed.call_count == 4


@pytest.mark.parametrize("tick_ns", [4 * 10**6, 10**9])
def test_an_edit_of_the_same_size_in_the_same_instant_is_seen(tmp_path, tick_ns):
    write_files(tmp_path, {"a": "1"})
    first = Survey.of(str(tmp_path))
    moment = first.began_ns // tick_ns * tick_ns
    frozen = replace(first, stamps={"a": (1, moment, moment, 7)})  # as a file system with that clock shows both
    assert frozen.content() == by_hand({"a": "1"})
    write_files(tmp_path, {"a": "2"})
    assert replace(frozen, began_ns=moment + 10**10).content() == by_hand({"a": "2"})


def test_a_glob_takes_the_hidden_files_of_the_folders_that_it_matches(tmp_path):
    write_files(tmp_path, FILES | {".top": ""})
    assert Survey.of_input(f"{tmp_path}/*").content() == by_hand(FILES)
    assert Survey.of_input(f"{tmp_path}/*/*.csv").content() == by_hand({"deep/b.csv": "3"})
    assert Survey.of_input(str(tmp_path)).without_hidden().content() == by_hand({"a": "1", "deep/b.csv": "3"})
