"""Workers and drivers that die, stall or are told to stop."""

import os
import signal
import subprocess

import psutil
import pytest

from heliostat import load_study
from heliostat.storage.home import Home
from support.commands import TIMEOUT_S, heliostat, results, run, started, wait_until
from support.tracked import all_runs, assert_mirrored, client_for
from support.walking import assert_unbroken

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home", "project", "cluster")]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def resumed_from(trial_id):
    starts = [attempt.start for attempt in Home.open().trial(trial_id).attempts()]
    return [start.parent.step for start in reversed(starts) if start.parent]


def mlflow_statuses(home):
    return sorted(run.info.status for run in all_runs(client_for(home)))


def test_a_killed_worker_continues_from_the_last_whole_checkpoint(home, control):
    control.order("hold", 8)
    control.order("hold", "saving-15")
    with started("run", "walk.py", control) as launch:
        for point, how in (("hold-8", signal.SIGKILL), ("hold-saving-15", signal.SIGTERM)):
            (pid,) = launch.wait_until(control.held)
            control.forget_held()
            os.kill(pid, how)
            wait_until(lambda pid=pid: is_gone(pid))
            (control.folder / point).unlink()
        outcome = launch.results()
    assert resumed_from(outcome["trials"][0]["id"]) == [6, 12]
    assert_unbroken(assert_mirrored(client_for(home), outcome["study"]))


def test_a_worker_that_always_dies_fails_in_the_end(control):
    control.order("exit", 4)
    (trial,) = results("run", "walk.py", control, status=1)["trials"]
    assert (trial["status"], trial["attempts"]) == ("failed", 5)
    assert "died 5 times" in trial["error"]


def test_after_kill_9_the_same_command_ends_as_an_unbroken_one(home, control):
    command = [
        "run",
        "walk.py",
        control,
        "lr=loguniform:0.01:0.4",
        "steps=choice:6:27",
        "--samples",
        8,
        "--search",
        "optuna",
    ]
    control.order("hold", 20)
    with started(*command) as launch:
        workers = launch.wait_until(lambda: control.held(2))
        launch.wait_until(lambda: mlflow_statuses(home).count("RUNNING") == 3)
        (before,) = results("status")
        launch.kill()
    wait_until(lambda: all(map(is_gone, workers)))
    assert "Its launch died" in heliostat("status").stdout
    assert "RUNNING" not in mlflow_statuses(home)

    control.release()
    after = results(*command)
    assert (after["study"], after["run_id"]) == (before["study"], before["run_id"])
    assert len(after["trials"]) == 8
    assert "finished" in {each["status"] for each in before["trials"]}
    for old, new in zip(before["trials"], after["trials"], strict=False):
        assert (new["config"], new["reused"]) == (old["config"], old["status"] == "finished")
        assert resumed_from(new["id"]) == ([] if new["reused"] else [18])
    assert_unbroken(assert_mirrored(client_for(home), after["study"]))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_signal_ends_runs_as_killed_and_prints_how_to_resume(home, control, how):
    control.order("hold", 8)
    with started("run", "walk.py", control, "--seeds", 3) as launch:
        workers = launch.wait_until(lambda: control.held(2))
        os.killpg(launch.process.pid, how)
        outcome = launch.results(status=130)
    assert f"heliostat resume {outcome['study']}" in outcome["output"]
    assert "Traceback" not in outcome["output"]
    assert {each["status"] for each in outcome["trials"]} == {"interrupted"}
    assert mlflow_statuses(home) == ["KILLED"] * 3
    wait_until(lambda: all(map(is_gone, workers)))
    control.release()
    assert results("resume", outcome["study"])["status"] == "finished"  # which needs the CPUs back
    assert_unbroken(assert_mirrored(client_for(home), outcome["study"]))


@pytest.mark.parametrize(("how", "status"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)], ids=["SIGTERM", "SIGKILL"])
def test_a_signal_to_the_whole_group_ends_a_private_cluster_too(home, control, how, status, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS")
    control.order("hold", 8)
    with started("run", "walk.py", control) as launch:
        workers = launch.wait_until(control.held)
        daemons = [each.pid for each in psutil.Process(launch.process.pid).children()]
        os.killpg(launch.process.pid, how)
        assert launch.process.wait(TIMEOUT_S) == status, launch.output
    if how == signal.SIGTERM:
        assert mlflow_statuses(home) == ["KILLED"]
    wait_until(lambda: all(map(is_gone, [*workers, *daemons])))


def test_ray_job_stop_ends_the_run_as_killed(cluster, home, control, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.jobs_api)
    control.order("hold", 8)
    runtime_env = f'{{"env_vars": {{"HELIOSTAT_HOME": "{home}"}}}}'
    submit = ["--submission-id", "stopped", "--no-wait", "--working-dir", ".", "--runtime-env-json", runtime_env]
    run("ray", "job", "submit", *submit, "--", "./walk.py", control)
    (worker,) = wait_until(control.held)
    wait_until(lambda: mlflow_statuses(home) == ["RUNNING"])
    run("ray", "job", "stop", "stopped")
    assert "heliostat resume walk-" in run("ray", "job", "logs", "stopped").stdout
    assert mlflow_statuses(home) == ["KILLED"]
    wait_until(lambda: is_gone(worker))


def test_a_job_that_raises_fails_with_its_traceback_while_the_others_go_on(home):
    outcome = results("run", "walk.py", "lr=9,0.1,0.2", "fails_above=1", status=1)
    assert [each["status"] for each in outcome["trials"]] == ["failed", "finished", "finished"]
    assert "ValueError: lr 9.0 is <too> high" in heliostat("status", outcome["study"]).stdout
    failed = client_for(home).get_run(outcome["trials"][0]["run_id"])
    assert failed.info.status == "FAILED"
    assert "raise ValueError(f" in failed.data.tags["mlflow.note.content"]
    assert_mirrored(client_for(home), outcome["study"])


def test_a_stalled_trial_is_retried_and_then_failed_with_the_reason(control):
    control.order("hold", 8)
    outcome = results("run", "walk.py", control, "--stall-timeout", 4, "--retries", 1, status=1)
    (trial,) = load_study(outcome["study"]).trials
    assert trial.error == "Stalled: it logged nothing for 4 s after step 7."
    assert "in obey" in trial.traceback
    assert resumed_from(trial.id) == [6]


FILLS_THE_DISK = """
import json
import heliostat

@heliostat.job(objective="step")
def filler(config: heliostat.Config, trial):
    saved = trial.last_checkpoint()
    for step in range(saved.step + 1 if saved else 0, 5):
        trial.log(step, {"step": step})
        with trial.checkpoint(step) as folder:
            (folder / "state").write_bytes(bytes(1 << 20))
"""


def test_a_full_disk_is_named_and_the_last_good_checkpoint_stays(home, project, tmp_path, monkeypatch):
    (project / "filler.py").write_text(FILLS_THE_DISK)
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3600k", "none", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    monkeypatch.setenv("HELIOSTAT_HOME", str(disk))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    try:
        (trial,) = results("run", "filler.py", status=1)["trials"]
        assert "No space left on device" in trial["error"]
        run("fallocate", "--length", os.statvfs(disk).f_bavail * os.statvfs(disk).f_frsize, disk / "ballast")
        output = heliostat("run", "filler.py", status=1).stdout
        assert "No space left on device" in output
        assert "Traceback" not in output
        run("mount", "-o", "remount,size=20m", disk)
        outcome = results("run", "filler.py")
        assert resumed_from(trial["id"]) == [2]
        assert assert_mirrored(client_for(home), outcome["study"]).trials[0].curves()["step"].values.tolist() == [
            0,
            1,
            2,
            3,
            4,
        ]
    finally:
        run("umount", "--lazy", disk)


def test_launches_at_once_on_a_new_home_share_their_trials(tmp_path, monkeypatch):
    monkeypatch.setenv("HELIOSTAT_HOME", str(new := tmp_path / "new"))
    common = ["run", "walk.py", "pace=0.05", "--cpus", 0.5, "--max-concurrent", 1]
    with (
        started(*common, "lr=0.1,0.2,0.3") as first,
        started(*common, "lr=0.1,0.2,0.3") as twin,
        started(*common, "lr=0.1,0.3,0.4") as overlapping,
    ):
        outcomes = [launch.results() for launch in (first, twin, overlapping)]
    assert outcomes[0]["study"] == outcomes[1]["study"]
    assert [len(list(trial.attempts())) for trial in Home.open().trials()] == [1] * 4
    assert len(all_runs(client_for(new))) == 4 + 2
    for outcome in outcomes:
        assert "not taking updates" not in outcome["output"]
        assert_unbroken(assert_mirrored(client_for(new), outcome["study"]))
