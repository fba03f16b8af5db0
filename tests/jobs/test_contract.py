"""What every shipped job must do."""

import math
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from heliostat.claims.running import claims_of
from heliostat.spec.config import leaf_fields
from heliostat.spec.jobs import load_job, shipped_scripts
from support.commands import heliostat, imports_in, run
from support.crashes import plan_crash
from support.smoke import VALUES, assert_as_stored, curves

pytestmark = pytest.mark.parametrize("name", shipped_scripts())


@pytest.fixture
def job(name, home, monkeypatch):
    monkeypatch.setattr("heliostat.study.launch.BackgroundWriter", mock.MagicMock())
    return load_job(shipped_scripts()[name])


def test_it_is_an_executable_with_presets_descriptions_claims_and_a_page(job, name):
    assert os.access(job.script, os.X_OK)
    assert job.name == name
    assert {"smoke", "default", "paper"} <= job.presets.keys()
    assert [field for field, declared, _ in leaf_fields(job.config_class) if not declared.description] == []
    assert any(claim.gated for claim in claims_of(job))
    assert (job.script.parents[1] / "docs" / "methods" / f"{name}.md").is_file()
    assert name in heliostat("list").stdout


def test_help_imports_nothing_heavy(job):
    imported = imports_in(run(sys.executable, "-X", "importtime", job.script, "--help").stdout)
    assert not imported & {"numpy", "torch", "ray", "mlflow", "transformers"}


@pytest.mark.slow
def test_it_refuses_bad_input(job, name):
    assert "no_such_field" in heliostat("run", name, "--preset", "smoke", "no_such_field=1", status=2).stdout
    budget = job.budget or "steps"
    assert budget in heliostat("run", name, "--preset", "smoke", f"{budget}=-1", status=2).stdout


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["smoke", "paper"])
def test_it_repeats_under_a_seed_and_resumes_to_the_same_result(job, name, preset, monkeypatch, tmp_path, private_ray):
    private_ray.connect()
    sizes = Path(__file__).parent / "paper_sizes" / f"{name}.yaml" if preset == "paper" else None
    options = {"preset": preset, "config": sizes, "debug": True, "gpus": 0}
    options["values"] = VALUES.get(name, {}) if preset == "smoke" else {}
    (whole,) = job.run(**options).trials
    assert whole.status == "finished", whole.traceback
    assert all(math.isfinite(whole.metrics[objective.name]) for objective in job.objectives)
    if preset == "smoke":
        assert_as_stored(name, whole)

    plan_crash(monkeypatch, tmp_path)
    (resumed,) = job.run(**options, fresh=True, retries=1).trials
    assert (resumed.status, resumed.attempts) == ("finished", 2), resumed.traceback
    assert curves(resumed) == curves(whole)
    if preset == "smoke":
        assert curves(job.run(**options, first_seed=1, retries=1).trials[0]) != curves(whole)
