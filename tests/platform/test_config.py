"""Configs as users write them, and what reaches the job."""

import enum
from pathlib import Path
from typing import Literal

import pytest
from pydantic import AnyUrl, BaseModel, ConfigDict, Field, ImportString, SecretStr, field_validator

import heliostat
from heliostat import UsageError
from heliostat.spec.config import restore_config
from heliostat.spec.space import Space
from heliostat.storage.home import Home
from heliostat.study.resolving import Resolver


def resolver_for(config_class, home, **values):
    def function(config, trial): ...

    function.__annotations__ = {"config": config_class}
    return Resolver(heliostat.job(objective="a")(function), Space.parse(config_class, [values]), Home.open(home))


class Colour(enum.Enum):
    RED = "red"


class Adam(BaseModel):
    kind: Literal["adam"] = "adam"
    lr: float = 0.1
    beta: float = 0.9


class Sgd(BaseModel):
    model_config = ConfigDict(extra="forbid")
    kind: Literal["sgd"] = "sgd"
    lr: float = 1.0


class Varied(heliostat.Config):
    model_config = ConfigDict(strict=True, serialize_by_alias=True)
    shape: tuple[int, int] = (1, 2)
    colour: Colour = Colour.RED
    tags: frozenset[str] = frozenset("cab")
    limit: float = Field(float("inf"), alias="Limit")
    function: ImportString = "math:sqrt"
    server: AnyUrl = "https://me:hunter22@127.0.0.1/"
    optimizer: Adam | Sgd = Field(Adam(lr=0.3), discriminator="kind")
    key: SecretStr = SecretStr("declared")
    token: str = "cat"


def test_a_config_arrives_as_it_was_given(tmp_path):
    resolver = resolver_for(Varied, tmp_path, shape="[3,4]", **{"optimizer.kind": "sgd"})
    point = resolver.resolve({})
    assert "hunter22" not in str(point.config)
    arrived = restore_config(Varied, point.config, resolver.secrets)
    assert (arrived.shape, arrived.optimizer, arrived.function(4), arrived.server.password) == (
        (3, 4),
        Sgd(),
        2,
        "hunter22",
    )
    assert (arrived.colour, arrived.tags, arrived.limit) == (Colour.RED, set("abc"), float("inf"))


def test_a_field_set_alone_wins_over_its_swept_parent(tmp_path):
    resolver = resolver_for(Varied, tmp_path, optimizer="{kind: adam},{kind: sgd}", **{"optimizer.lr": "0.5"})
    assert [resolver.resolve(each).config["optimizer"]["lr"] for each in resolver.space.grid_values()] == [0.5, 0.5]


def test_only_a_declared_secret_is_outside_the_key(tmp_path):
    identities = [
        resolver_for(Varied, tmp_path, **values).resolve({}).identity
        for values in ({}, {"key": "new"}, {"token": "dog"})
    ]
    assert identities[0] == identities[1] != identities[2]


class Rescaled(heliostat.Config):
    percent: float = 50

    @field_validator("percent")
    @classmethod
    def as_share(cls, value):
        return value / 100


class Excluding(heliostat.Config):
    percent: float = Field(1, exclude=True)


@pytest.mark.parametrize("config_class", [Rescaled, Excluding])
def test_a_config_that_a_worker_would_see_differently_is_refused(tmp_path, config_class):
    with pytest.raises(UsageError, match="percent changes"):
        resolver_for(config_class, tmp_path, percent=7).resolve({})


class WithPath(heliostat.Config):
    file: Path


def test_a_path_is_an_input_that_keeps_a_links_name(tmp_path):
    with pytest.raises(UsageError, match=r"does not exist.*trial\.artifacts"):
        resolver_for(WithPath, tmp_path, file=str(tmp_path / "link.csv")).resolve({})
    (tmp_path / "blob").write_text("a,b")
    (tmp_path / "link.csv").symlink_to(tmp_path / "blob")
    assert resolver_for(WithPath, tmp_path, file=str(tmp_path / "link.csv")).resolve({}).config == {
        "file": str(tmp_path / "link.csv")
    }
