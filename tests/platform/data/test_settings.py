"""A source's settings on their way from a job's field to its reader."""

import shutil

import pytest

import heliostat
from heliostat.cli.submit import _pack_inputs
from heliostat.data import read_records
from heliostat.sources.inputs import locate
from heliostat.spec.space import Space
from heliostat.storage.home import Home
from heliostat.study.pinning import stage
from heliostat.study.resolving import Resolver
from heliostat_base.errors import UsageError

SOURCE = "in/a.csv#encoding=cp1252#names=name+n"
ROWS = [{"name": "Zoë", "n": 1}]


class Config(heliostat.Config):
    data: heliostat.Data


@heliostat.job(objective="rows")
def count(config: Config, trial): ...


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_bytes("Zoë,1\n".encode("cp1252"))
    home = Home.open(tmp_path / "home")
    return lambda source: Resolver(count, Space.parse(Config, [{"data": source}]), home).resolve({})


def test_a_worker_gets_the_settings_with_the_file_or_its_staged_copy(resolve, tmp_path):
    point, home = resolve(SOURCE), Home.open(tmp_path / "home")
    assert read_records(locate(home, point.inputs["data"], point.config["data"])) == ROWS
    stage(home, point.inputs["data"])
    shutil.rmtree("in")
    assert read_records(locate(home, point.inputs["data"], point.config["data"])) == ROWS


def test_settings_are_in_the_key_and_checked_at_the_launch(resolve):
    shutil.copy("in/a.csv", "a.csv")
    assert resolve(SOURCE).identity == resolve(SOURCE.removeprefix("in/")).identity
    assert resolve(SOURCE).identity != resolve(SOURCE.replace("cp1252", "cp1251")).identity
    with pytest.raises(UsageError, match="data: #decimal= takes point or comma, not 'dot'"):
        resolve("a.csv#decimal=dot")


def test_a_submitted_file_travels_with_its_settings(resolve, tmp_path):
    moved = _pack_inputs({SOURCE}, tmp_path / "upload")
    assert read_records(tmp_path / "upload" / moved[SOURCE]) == ROWS
