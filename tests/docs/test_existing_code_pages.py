"""The commands and Python of the pages on existing code and on working with studies."""

import sys

import pytest

import heliostat
from support.commands import run
from support.inline import Inline
from support.manual import PLAIN_SCRIPT, blocks, commands, write_manuals_job
from support.written import write_files

pytestmark = [pytest.mark.slow]


@pytest.mark.parametrize(
    "words",
    commands("docs/scripts.md"),
)
def test_a_script_a_command_and_a_sweep_file_find_a_low_rate(home, project, words):
    write_files(project, PLAIN_SCRIPT)
    study = Inline().typed(*words[2:])
    lowest = min(each.values["lr"] for each in study.configs)
    assert study.status == "finished" and study.best.values["lr"] < lowest + 0.01  # what one seed adds


def test_a_function_is_swept(home, project, cluster):
    (project / "search.py").write_text(blocks("docs/scripts.md", "python")[0])
    run(sys.executable, "search.py")
    study = heliostat.load_study("last")
    assert (len(study.trials), study.best.config["depth"]) == (4, 1)


def test_a_study_is_extended_and_built_on(home, project):
    inline = Inline()
    inline.typed(write_manuals_job(project), "lr=0.3,0.1,0.03,0.01")
    (words,) = commands("docs/studies.md")
    inline.command(*words[1:])
    exec(blocks("docs/studies.md", "python")[0], names := {})
    assert len(names["curves"]) == 3 * 200 and names["checkpoint"].is_dir()
    assert float(names["answer"].read_text()) ** 2 == names["study"].best.mean("loss")
