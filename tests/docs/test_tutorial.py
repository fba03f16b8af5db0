"""The tutorial from its first command to its last, and the README's first screen on the tutorial's script."""

import re
import shlex
import signal
from pathlib import Path

import pytest
import torch

from heliostat import load_study
from support.commands import heliostat, started
from support.manual import blocks, commands
from support.tracked import assert_mirrored, client_for

pytestmark = [pytest.mark.slow, pytest.mark.warm_attempts]
PAGE = "docs/tutorial.md"


@pytest.fixture
def script(home, project, cluster):
    (project / "train.py").write_text(blocks(PAGE, "python")[0])


def test_the_tutorial(script, home, project):
    options, first, wider, status, again, race, report, compare, ui = (words[1:] for words in commands(PAGE))
    assert "width" in heliostat(*options).stdout
    heliostat(*first)
    assert load_study("first").best.values["lr"] == 0.03 and not (project / "out").exists()

    with started(*wider) as launch:
        launch.wait_until(lambda: len(list(home.glob("trials/*/*/attempts/*/end.json"))) > 12)
        launch.process.send_signal(signal.SIGKILL)
    assert "interrupted" in heliostat(*status).stdout
    kept = {each.id for each in load_study("wider").trials if each.status == "finished"}
    heliostat(*again)
    study = assert_mirrored(client_for(home), load_study("wider").id)
    assert [each.status for each in study.trials] == ["finished"] * 30
    assert kept and all(each.attempts == 1 for each in study.trials if each.id in kept)

    heliostat(*race)
    heliostat(*report)
    assert "val_loss" in Path("report.html").read_text() and "val_loss" in heliostat(*compare).stdout
    assert ui == ["ui"]  # tests/platform/test_tracking.py serves it
    exec(blocks(PAGE, "python")[1], names := {})
    assert isinstance(weights := names["weights"]["0.weight"], torch.Tensor)
    assert weights.shape == (names["best"].values["width"], 64)


def test_the_readmes_output_is_real(script):
    typed, *shown = blocks("README.md", "console")[0].splitlines()
    printed = heliostat(*shlex.split(typed)[2:]).stdout

    def without_numbers(text):  # the last digits depend on the processor
        return " ".join(re.sub(r"\S*\d\S*", "", text).split())

    assert all(without_numbers(line) in without_numbers(printed) for line in shown), printed
