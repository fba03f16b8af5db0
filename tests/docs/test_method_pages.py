"""Each method's page: its commands as typed, then run at small sizes, and its Python."""

import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

from heliostat.cli.launching import job_main, job_parser, options_from
from heliostat.spec.jobs import load_job, shipped_scripts
from heliostat.spec.trees import flatten
from heliostat.study.plan import parse_space
from support import user_files
from support.inline import Inline
from support.llm_server import KEY, serving
from support.manual import blocks, commands

pytestmark = pytest.mark.parametrize("name", shipped_scripts())


def typed(name):
    return [words[1:] for words in commands(f"docs/methods/{name}.md") if words[0] == f"jobs/{name}.py"]


def test_its_commands_name_fields_and_flags_that_exist(name):
    job = load_job(shipped_scripts()[name])
    assert [] in typed(name)
    for words in typed(name):
        options = options_from(job_parser(job, name).read(words))
        parse_space(job, options.model_copy(update={"config": None}))


def trial_with(artifact, studies, earlier):
    trials = [each.trials[0] for each in ([studies[earlier[artifact]]] if artifact in earlier else studies) if each]
    return next(each for each in trials if any(name.startswith(artifact) for name in each.artifact_names()))


def with_run_ids(word, studies, earlier):
    word = re.sub(
        r"run:RUN_ID/(\S+)", lambda found: f"run:{trial_with(found[1], studies, earlier).id}/{found[1]}", word
    )
    word = re.sub("PARENT_RUN_ID", lambda found: studies[earlier[found[0]]].run_id, word)
    return re.sub("RUN_ID", lambda found: studies[earlier.get(found[0], 0)].trials[0].run_id, word)


def prefer_a(prompt, body):
    return "verdict: A much better" if "much better" in prompt else "verdict: A"


def run_small(job, words, sizes, tracked):
    options = options_from(job_parser(job, job.name).read(words))
    smaller = {key.rstrip("?"): value for key, value in sizes.items() if "?" not in key or key[:-1] in options.values}
    if options.values.get("steps") == "0" or (job.name == "chip_placement" and "saved" in options.values):
        del smaller["steps"]  # it only applies a model
    settings = {"preset": options.preset, "config": options.config, "values": options.values | flatten(smaller)}
    if not job.distributed:
        return Inline().run(job.name, **settings, samples=3 if "loguniform" in str(words) else None, tracked=tracked)
    first = next(parse_space(job, options.model_copy(update=settings)).grid_values())
    with mock.patch("heliostat.study.launch.BackgroundWriter"):
        return job.run(**settings | {"values": settings["values"] | first}, debug=True, gpus=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One for all pages, since Ray's workers keep the import path with which the first page connected."""
    return tmp_path_factory.mktemp("work")


@pytest.fixture
def empty_project(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    yield
    for script in folder.glob("*.py"):  # several pages have a module of the same name
        sys.modules.pop(script.stem, None)
    for entry in folder.iterdir():
        (shutil.rmtree if entry.is_dir() else Path.unlink)(entry)


@pytest.mark.slow
def test_its_commands_and_python_run(name, home, empty_project, monkeypatch, private_ray):
    monkeypatch.setenv("MY_KEY", KEY)
    private_ray.connect()
    job, studies = load_job(shipped_scripts()[name]), []
    with serving(prefer_a) as server:
        page = getattr(user_files, name)(server)
        for words in typed(name):
            if set(words) & set(page.beyond):
                studies.append(None)
                continue
            words = [with_run_ids(word, studies, page.earlier) for word in words]
            assert job_main(job, [*words, "--dry-run"]) == 0, words
            is_read_later = "mlflow:" in str(typed(name)) and len(studies) in page.earlier.values()
            studies.append(study := run_small(job, words, page.sizes, tracked=is_read_later))
            assert study.status == "finished", (words, [each.traceback or each.error for each in study.trials])

        for code in blocks(f"docs/methods/{name}.md", "python"):
            for artifact in set(re.findall(r'"path/to/(\w+)"', code)):
                folder = trial_with(artifact, studies, page.earlier).artifact(artifact)
                code = code.replace(f"path/to/{artifact}", str(folder))
            exec(code.partition("import mlflow")[0], page.names)  # tests/jobs load the MLflow models
