"""A study's answer is right, or it says why there is none."""

import math
import re
import subprocess

import pytest

from heliostat import Objective, UsageError, load_study
from heliostat.cli.outcome import show_result
from heliostat.report.page import render_html
from heliostat.report.tables import ranking_rows
from heliostat.storage.home import Home
from support.commands import heliostat, run
from support.tracked import client_for, own_metrics
from support.written import write_job


@pytest.fixture
def shown(capsys):
    def shown(study):
        show_result(study)
        return capsys.readouterr().out

    return shown


@pytest.mark.parametrize(("fault", "status"), [("loss = float('nan')", "diverged"), ("1 / 0", "failed")])
def test_a_leader_that_breaks_on_a_fresh_seed_is_not_the_best(inline, project, shown, fault, status):
    body = (
        f"loss = 1 - config.lr + random.random() / 100\nif config.lr > config.limit and trial.seed == 3:\n    {fault}"
    )
    script = write_job(project, f"{body}\ntrial.log(0, {{'loss': loss}})", fields="lr: float = 0\nlimit: float = 0.6")
    study = inline.run(script, values={"lr": "0.1,0.5,0.9"}, seeds=2, confirm=3)
    assert (study.best.values, study.confirmation.verdict) == ({"lr": 0.5}, "behind")
    assert [(row["config.lr"], row["status"]) for row in ranking_rows(study)] == [
        (0.5, "finished"),
        (0.1, "finished"),
        (0.9, status),
    ]
    assert f"winner {status} on fresh seeds. Take lr=0.5." in shown(study)
    assert f"{status}, so it is not the best" in render_html([study])
    assert inline.run(script, values={"lr": "0.7,0.9"}, seeds=2, confirm=3).best is None


@pytest.mark.parametrize("is_fixed", [True, False])
def test_identical_seeds_give_no_interval_and_no_verdict(inline, project, shown, is_fixed):
    body = (
        "random.seed(1337)\n" * is_fixed + "trial.log(0, {'loss': random.random()})\ntrial.log(1, {'loss': config.lr})"
    )
    study = inline.run(write_job(project, body, fields="lr: float = 0"), values={"lr": "1,2"}, seeds=3, confirm=3)
    document = study.to_json()
    assert (document["best"]["objectives"]["loss"]["low"] is None) == is_fixed
    assert document["confirmation"]["verdict"] == (None if is_fixed else "ahead")
    for text in shown(study), render_html([study]):
        assert ("identical curves" in text) == ("fixed seed" in text) == is_fixed
    assert ("really ahead" in shown(study)) != is_fixed


@pytest.mark.parametrize(
    ("first", "last", "values", "idle"),
    [
        ("0", "config.depth", {"lr": "1,2", "depth": "1,2"}, "lr"),
        ("0", "0", {"lr": "uniform:0:1", "depth": "1,2"}, "depth, lr"),
        ("config.lr", "config.depth", {"lr": "1,2", "depth": "1,2"}, None),
        ("0", "config.lr * (config.depth - 1)", {"lr": "1,2", "depth": "1,2"}, None),
    ],
)
def test_a_field_that_made_no_difference_is_named(inline, project, shown, first, last, values, idle):
    body = f"trial.log(0, {{'loss': {first}}})\ntrial.log(1, {{'loss': {last}}})"
    study = inline.run(write_job(project, body, fields="lr: float = 0\ndepth: int = 0"), values=values)
    for text in shown(study), render_html([study]):
        assert re.findall("The values of (.*) made no difference", text) == ([idle] if idle else [])


def test_a_trial_without_its_objective_fails_and_is_not_computed_again_for_another(inline, project):
    body = "trial.log(0, {'val_loss': config.x, 'speed': 2} | ({'loss': 1} if config.x else {}))"
    script, values = write_job(project, body, fields="x: int = 0"), {"x": "0,1"}
    study = inline.run(script, values=values)
    assert (study.status, [trial.status for trial in study.trials]) == ("failed", ["failed", "finished"])
    assert study.trials[0].error.endswith("objective 'loss'. Did you mean 'val_loss'? It logged val_loss, speed.")
    assert inline.run(script, values=values, objectives=[Objective("val_loss")]).best.values == {"x": 0}
    assert inline.attempts == []


def test_a_trial_that_ends_early_shows_its_last_step_in_every_ranking(inline, project, home, shown):
    body = "for step in range(config.steps if config.x else 4):\n    trial.log(step, {'loss': config.x})"
    script = write_job(project, body, fields="x: int = 0\nsteps: int = 100")
    study = inline.run(script, values={"x": "0,1"}, tracked=True)
    assert [row["last step"] for row in ranking_rows(study)] == [3, 99]
    assert study.to_json()["best"]["last_step"] == 3
    note = client_for(home).get_run(study.run_id).data.tags["mlflow.note.content"]
    assert all("last step" in text.lower() for text in (shown(study), render_html([study]), note))
    assert "It ended at step 3 of 100." in shown(inline.run(script))
    assert "It ended at step" not in shown(inline.run(script, values={"x": "1"}))


EPOCHS = """
for epoch in trial.steps(27):
    trial.log({objective}, {{"loss": config.lr if epoch >= 2 else 2 - config.lr}})
    trial.log({other}, {{"other": 0}})
"""


@pytest.mark.parametrize(
    ("budget", "objective", "other", "most_attempts", "message"),
    [
        (27, "100 * (epoch + 1)", "epoch", 1, "steps=27, and 'loss' was logged at step 100"),
        (27, "10 * (epoch + 1)", "epoch", 3, "steps=27, and 'loss' was logged at step 270"),
        (2700, "epoch", "100 * (epoch + 1)", 1, "steps=2700, and a whole trial logs 'loss' only up to step 26"),
        (2700, "epoch", "epoch", 3, "only up to step 26, before the first rung at 300"),
    ],
)
def test_a_budget_on_another_scale_stops_the_study(inline, project, budget, objective, other, most_attempts, message):
    body = EPOCHS.format(objective=objective, other=other)
    script = write_job(project, body, fields=f"lr: float = 0\nsteps: int = {budget}")
    for _ in range(2):  # typing the command again does not get past it
        with pytest.raises(UsageError, match=f"scales .* disagree.*{message}"):
            inline.run(script, values={"lr": "0.9,0.7,0.5,0.3,0.1"}, scheduler="asha", slots=1)
        assert len(inline.attempts) <= most_attempts


def test_other_metrics_may_count_batches(inline, project):
    body = EPOCHS.format(objective="epoch", other="100 * (epoch + 1)")
    script = write_job(project, body, fields="lr: float = 0\nsteps: int = 27")
    study = inline.run(script, values={"lr": "0.1,0.7,0.5"}, scheduler="asha", slots=1)
    assert [config.status for config in study.configs] == ["finished", "pruned", "pruned"]


def test_after_a_retry_mlflows_last_values_are_the_true_ones(inline, project, home, control):
    body = """
    is_first = Path(config.control, "raise-0").exists()
    for step in range(5):
        trial.log(step, {"loss": 0.01 if is_first else 0.5})
    for step in range(9 if is_first else 3):
        trial.log(step, {"further": step, **({"only first": 1} if is_first else {})})
    __import__("walk").obey(config, trial, 0)
    """
    script, values = (
        write_job(project, body, fields="control: str = ''", top="import walk"),
        {"control": str(control.folder)},
    )
    control.order("raise", 0)
    for expected in (
        {"loss": 0.01, "further": 8, "only first": 1},
        {"loss": 0.5, "further": 2, "only first": math.nan},
    ):
        (trial,) = inline.run(script, values=values, tracked=True).trials
        assert own_metrics(client_for(home).get_run(trial.run_id)) == pytest.approx(expected, nan_ok=True)


def test_a_second_name_keeps_the_first(inline):
    study = inline.run("walk.py", name="first")
    assert inline.run("walk.py", name="second").name == "first"
    assert load_study("first").id == load_study("second").id == study.id


EVALUATED = """
for step in range(9):
    if step % 4 == 0:
        trial.log({logged_at}, {{"loss": {{0: 3, 4: 1, 8: 2}}[step], "speed": {{0: 9, 4: 1, 8: 2}}[step]}})
    with trial.checkpoint(step) as folder:
        (folder / "weights").write_bytes(bytes(100_000))
"""


def kept_steps(study, home=None):
    return sorted(each.step for each in Home.open(home).trial(study.trials[0].id).checkpoints())


@pytest.mark.parametrize("logged_at", ["step", "100 * (step + 1)"])
def test_gc_keeps_the_last_checkpoint_and_the_best_evaluated_one_of_every_study(inline, project, logged_at):
    script = write_job(project, EVALUATED.format(logged_at=logged_at))
    study = inline.run(script)
    assert "0, 1, 2, 3, 5, 6, 7  4, 8" in heliostat("gc").stdout
    inline.run(script, objectives=[Objective("speed", "max")])
    for _ in range(2):
        heliostat("gc", study.id, "--yes")
        assert kept_steps(study) == [0, 4, 8]


def test_gc_works_on_a_full_disk(inline, project, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m,nr_inodes=300", "none", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        study = inline.run(write_job(project, EVALUATED.format(logged_at="step")), home=disk)
        run("sh", "-c", "cat /dev/zero > ballast; seq 300 | xargs touch", cwd=disk, status=None)
        heliostat("gc", "--yes", env={"HELIOSTAT_HOME": str(disk), "TMPDIR": str(disk)})
        assert kept_steps(study, disk) == [4, 8]
    finally:
        run("umount", "--lazy", disk)
