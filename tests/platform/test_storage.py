"""The journal, checkpoints, leases, clean-up and the stored format."""

import json
import multiprocessing
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from heliostat import UsageError, load_study
from heliostat.storage import leases
from heliostat.storage.home import Home
from heliostat.storage.leases import Launch, is_alive
from heliostat.storage.outputs import local_path, output_place
from heliostat.storage.records import FolderState, Heartbeat, KeptFile
from heliostat.storage.trials import files_place, saved_place
from heliostat.trial.series import as_step
from support.commands import heliostat, results
from support.tracked import assert_mirrored, client_for
from support.walking import assert_unbroken


@pytest.fixture
def run_body(inline, project):
    """Runs the given statements as a job."""

    def run(body, **options):
        indented = "".join(f"    {line}\n" for line in body.strip().splitlines())
        header = "import heliostat, numpy, torch\n@heliostat.job(objective='a')\n"
        header += "def body(config: heliostat.Config, trial):\n"
        (project / "body.py").write_text(header + indented)
        return inline.run("body.py", **options).trials[0]

    return run


def test_the_last_value_is_that_of_the_highest_step(run_body):
    trial = run_body("for step in (2, numpy.int64(9), 5): trial.log(step, {'a': step * 10})")
    assert (trial.step, trial.metrics) == (9, {"a": 90.0})
    assert np.array(trial.curves()["a"]).tolist() == [[2, 5, 9], [20, 50, 90]]


def test_scalars_of_numpy_and_torch_are_numbers(run_body):
    values = "{'a': numpy.float32(0.1), 'b': torch.tensor(0.1, requires_grad=True), 'c': numpy.array([3]), 'd': True}"
    expected = {"a": float(np.float32(0.1)), "b": torch.tensor(0.1).item(), "c": 3.0, "d": 1.0}
    assert run_body(f"trial.log(0, {values})").metrics == expected


def test_a_whole_number_of_any_type_is_a_step(run_body):
    steps = "50.0, numpy.float32(51), numpy.int64(52), torch.tensor(53.0)"
    trial = run_body(f"for step in {steps}: trial.log(step, {{'a': 1}})\nwith trial.checkpoint(53.0): pass")
    assert trial.curves()["a"].steps.tolist() == [50, 51, 52, 53]


@pytest.mark.parametrize("step", [50.5, float("nan"), float("inf"), 1e30, "50", None, np.arange(2)])
def test_anything_else_is_no_step(step):
    with pytest.raises(TypeError, match="step must be a 64-bit integer"):
        as_step(step)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for step, a in (1, 1), (2, 1), (1, 3): trial.log(step, {'a': a})", "'a' was logged twice at step 1"),
        ("trial.log(0.5, {'a': 1})", "step must be a 64-bit integer"),
        ("trial.log(0, {'a': '1'})", "'a' must be one number"),
        ("trial.log(0, {'a': torch.ones(2)})", "'a' must be one number"),
        ("trial.log(0, {'system/a': 1})", "does not start with 'system/'"),
        ("open('undeclared.csv')", "heliostat.Data"),
        ("raise SystemExit(3)", "SystemExit: 3"),
    ],
)
def test_misuse_fails_the_trial_and_says_why(run_body, body, message):
    trial = run_body(body)
    assert trial.status == "failed"
    assert message in trial.error


RESTARTED = """
restarted = trial.last_checkpoint() is not None
trial.log(0, {'a': 10 * restarted})
if not restarted:
    (trial.artifacts / 'early.txt').write_text('kept')
    with trial.checkpoint(0): pass
    trial.log(1, {'a': 1})
    trial.log(7, {'a': 7})
    raise RuntimeError
trial.log(1, {'a': 11})
"""


def test_a_restart_supersedes_rows_after_its_checkpoint_and_keeps_what_came_before(run_body):
    trial = run_body(RESTARTED, retries=1)
    assert np.array(trial.curves()["a"]).tolist() == [[0, 1], [0, 11]]
    assert trial.artifact("early.txt").read_text() == "kept"


def test_a_checkpoint_that_lost_a_file_is_passed_over(inline, control, home):
    control.order("raise", 8)
    failed = inline.run("walk.py", values={"control": str(control.folder)})
    stored = Home.open().trial(failed.trials[0].id)
    newest = stored.newest_checkpoint()
    (stored.checkpoint_folder(newest.attempt, newest.number).local / "x.json").write_text("")
    study = inline.run("walk.py", values={"control": str(control.folder)})
    assert (newest.step, inline.attempts[0].resume_from.step) == (6, 3)
    assert_unbroken(study)


def count_under_lease(location):
    with Launch(Home.open(location)) as launch:
        for _ in range(8):
            with launch.holding("counter"):
                seen = int(Path(location, "count").read_text())
                time.sleep(0.003)
                Path(location, "count").write_text(str(seen + 1))


def test_a_lease_has_one_holder_at_a_time(tmp_path):
    (tmp_path / "count").write_text("0")
    rivals = [multiprocessing.get_context("fork").Process(target=count_under_lease, args=[tmp_path]) for _ in range(4)]
    for rival in rivals:
        rival.start()
    for rival in rivals:
        rival.join()
    assert (tmp_path / "count").read_text() == "32"


def test_a_launch_on_another_machine_lives_by_its_heartbeat(tmp_path):
    home = Home.open(tmp_path)
    (home.root / "leases/trial").write("remote", b"")
    with Launch(home) as launch:
        for age, alive in ((1, True), (leases.SILENCE_LIMIT_S + 1, False)):
            (home.root / "launches").save("remote.json", Heartbeat(host="far", pid=1, beat_at=time.time() - age))
            assert is_alive(home, "remote") == alive
            assert launch.try_lease("trial") != alive


@pytest.mark.parametrize(("node", "prefix"), [(0, ""), (1, "node-1/")])
def test_a_file_that_stays_where_a_checkpoint_put_it_is_found_as_an_artifact(tmp_path, node, prefix):
    """On a bucket, an attempt's end does not store again what its last checkpoint has."""
    trial, place = Home.open(tmp_path).trial("key-1"), saved_place(1, node, 0)
    trial.folder.write(f"{place}/model/weights", b"kept")
    files = {"model/weights": KeptFile(place=place, size=4, modified_ns=0, mode=0o644)}
    trial.folder.save(f"{files_place(1, node)}.json", FolderState(files=files, links={}, folders=[], removed=[]))
    assert local_path(trial, output_place(trial, f"{prefix}model/weights")).read_bytes() == b"kept"
    assert (local_path(trial, output_place(trial, f"{prefix}model")) / "weights").read_bytes() == b"kept"
    assert trial.kept_files()[f"{prefix}model/weights"].place == place  # which MLflow's tag names


def test_gc_shows_first_then_keeps_the_best_and_the_last(inline, control):
    finished = inline.run("walk.py", values={"lr": 1.1}).trials[0]  # its loss grows, so the earliest are the best
    control.order("raise", 20)
    values = {"lr": 1.1, "control": str(control.folder)}
    unfinished = inline.run("walk.py", values=values).trials[0]

    def steps(trial):
        return sorted(checkpoint.step for checkpoint in Home.open().trial(trial.id).checkpoints())

    assert "10 checkpoints" in heliostat("gc", "--keep", 2).stdout
    assert len(steps(finished)) == 9
    heliostat("gc", "--keep", 2, "--yes")
    assert (steps(finished), steps(unfinished)) == ([0, 3, 24], [0, 3, 18])
    assert_unbroken(inline.run("walk.py", values=values))
    assert inline.attempts[0].resume_from.step == 18


def test_gc_keeps_a_checkpoint_that_pbt_has_promised(inline):
    options = {"values": {"lr": "loguniform:1e-4:0.1"}, "samples": 4, "scheduler": "pbt", "rung": 6, "slots": 1}
    inline.run("walk.py", stop_after=5, **options)  # the donor has moved on, and its heir has not started
    heliostat("gc", "--keep", 0, "--yes")
    assert inline.run("walk.py", **options).status == "finished"
    assert sum(attempt.resume_from.trial != attempt.trial for attempt in inline.attempts) == 3


@pytest.fixture
def version_1(home):
    """Written by `walk.py lr=0.1,0.3,0.001,9 fails_above=1 --seeds 2 --scheduler asha --max-trials 6`."""
    zipfile.ZipFile(Path(__file__).parent / "fixtures" / "home-version-1.zip").extractall(home)
    return Home.open().studies()[0].id


def test_a_version_1_home_opens_whole(version_1, home, cluster):
    study = load_study(version_1)
    assert [config.status for config in study.configs] == ["finished", "finished", "pruned"]
    assert study.best.trials[0].artifact("answer.txt").read_text()
    assert_unbroken(study)
    resumed = results("resume", version_1, "--max-trials", 8, status=1)
    assert [trial["reused"] for trial in resumed["trials"]] == [True] * 4 + [False] * 4
    assert_mirrored(client_for(home), version_1)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "format.json").write_text(json.dumps({"version": 3}))
    with pytest.raises(UsageError, match=r"format version 3.*up to version 2.*Upgrade"):
        Home.open(tmp_path)
