"""A job's own readers follow the settings that end a source, or refuse them."""

from types import SimpleNamespace

import numpy as np
import pytest

from heliostat.spec.jobs import import_script, shipped_scripts
from heliostat_algorithms.ranking import dealer
from heliostat_base.errors import UsageError


def job_and_config(name, **values):
    job = import_script(shipped_scripts()[name])
    return job, job.Config(**values)


@pytest.mark.parametrize(
    ("name", "field", "read"),
    [
        ("chip_placement", "data", lambda job, config: job.read_data(config)),
        ("comrl", "data", lambda job, config: job.read_logs(config)),
        ("infocons", "data", lambda job, config: job.read_data(config)),
        ("infocons", "weights", lambda job, config: job.read_data(config)),
        ("kcenter", "data", lambda job, config: job.read_points(config)),
        ("linear_q", "mdp", lambda job, config: job.finite_mdp(config)),
        ("ranking", "data", lambda job, config: job.judges_for(config, None, None)),
        ("robust_moe", "data", lambda job, config: job.read_data(config, None)),
        ("robust_moe", "weights", lambda job, config: job.read_data(config, None)),
        ("ucdm", "data", lambda job, config: job.task_of(config, 0)),
        ("ucdm", "pairs", lambda job, config: job.pairs_of(config, None, None, None)),
    ],
)
def test_a_setting_that_cannot_apply_is_named(name, field, read, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 3)))
    with pytest.raises(UsageError, match=r"#header= does not apply to \S+/a\.npy, which takes"):
        read(*job_and_config(name, **{field: f"{tmp_path}/a.npy#header=2"}))


def test_an_aux_file_passes_its_settings_to_its_folder():
    _, config = job_and_config("chip_placement", data="designs/a.aux#encoding=cp1252")
    assert (config.data, config.layout.circuit) == ("designs#encoding=cp1252", "a.aux")


def test_a_run_is_named_after_its_file_without_the_settings(tmp_path):
    (tmp_path / "log.csv").write_text("1,0.5,0.9\n")
    job, config = job_and_config("grokking")
    assert list(job.users_curves(config, f"{tmp_path}/log.csv#names=step+train/loss+test/acc")) == ["log.csv"]


def test_scores_follow_the_decimal_mark(tmp_path, monkeypatch):
    (tmp_path / "scores.csv").write_text("model;example;length\nlong;1;1.501\nshort;1;900,5\n")
    monkeypatch.setattr(dealer, "Dealer", lambda source, *_, **__: source)
    job, config = job_and_config("ranking", data=f"{tmp_path}/scores.csv#decimal=comma")
    table = job.judges_for(config, None, None)((0,))
    assert (table.items, table.verdicts([dealer.Query(0, (0, 1), 0)])[0][0]) == (["long", "short"], 0)


def test_recorded_costs_follow_the_decimal_mark(tmp_path):
    (tmp_path / "verdicts.csv").write_text("judge;id;verdict;dollars\nbig;7;a;1,250\n")
    job, config = job_and_config("judge_tuning", data="pairs.jsonl", verdicts=f"{tmp_path}/verdicts.csv#decimal=comma")
    pairs = [SimpleNamespace(id="7")]
    (verdicts,) = job.panel_of(config, pairs, None, 0).judge([0], pairs)
    assert verdicts.dollars.tolist() == [1.25]
