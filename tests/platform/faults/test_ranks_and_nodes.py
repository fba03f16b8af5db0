"""Distributed trials, and clusters of several nodes with logical GPUs."""

import os
import signal
from pathlib import Path

import pytest

from heliostat import load_study
from heliostat.storage.home import Home
from support.commands import heliostat, results, started
from support.local_nodes import local_nodes
from support.tracked import assert_mirrored, client_for
from support.walking import assert_unbroken

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home", "project")]


def losses(outcome):
    return load_study(outcome["study"]).trials[0].curves()["loss"].values.tolist()


@pytest.mark.warm_attempts
def test_a_killed_rank_restarts_and_another_worker_count_is_refused(cluster, home, control):
    command = ["run", "regression.py", control, "deepspeed.zero_stage=2"]
    control.order("hold", 3)
    with started(*command, "--workers", 2) as launch:
        (pid,) = launch.wait_until(control.held)
        os.kill(pid, signal.SIGKILL)
        control.release()
        control.order("raise", 6)
        (trial,) = launch.results(status=1)["trials"]
    assert trial["error"] == "RuntimeError: told to raise"  # rank 1's own error, not rank 0's lost connection
    assert [attempt.end.status for attempt in Home.open().trial(trial["id"]).attempts()] == ["failed", "lost"]

    assert "sharded over 2 workers, and this launch has 1" in heliostat(*command, status=2).stdout
    resumed = results(*command, "--workers", 2)
    assert Home.open().trial(trial["id"]).last_attempt().start.parent.step == 5
    assert_mirrored(client_for(home), resumed["study"])
    alone = results(*command, "--debug", "--fresh")
    assert losses(resumed) == pytest.approx(losses(alone), rel=1e-5)


@pytest.mark.warm_attempts
def test_a_scheduler_prunes_distributed_trials(cluster):
    search = ["lr=0.1,1e-4", "--scheduler", "asha", "--rung", 7, "--max-concurrent", 1]
    outcome = results("run", "regression.py", *search, "--workers", 2)
    assert [(each["status"], each["step"]) for each in outcome["trials"]] == [("finished", 8), ("pruned", 7)]


@pytest.fixture
def nodes():
    with local_nodes(num_cpus=0) as cluster:
        yield cluster


def test_lost_nodes_use_up_no_retries_and_gpus_are_shared_and_capped(nodes, home, control):
    node = nodes.add_node(num_cpus=4, num_gpus=1)
    command = ["run", "walk.py", control, "--seeds", 2, "--gpus", 0.5]
    assert "it fits, 2 at once" in heliostat(*command, "--dry-run").stdout
    control.order("hold", 8)
    with started(*command) as launch:
        launch.wait_until(lambda: control.held(2))
        nodes.remove_node(node, allow_graceful=False)
        launch.wait_until(lambda: "A node has left" in launch.output)
        control.release()
        nodes.add_node(num_cpus=4, num_gpus=1)
        outcome = launch.results()
    assert [trial["attempts"] for trial in outcome["trials"]] == [2, 2]
    assert_unbroken(assert_mirrored(client_for(home), outcome["study"]))
    # The new node fetched no earlier launch's source, which Ray may have dropped.
    logs = [each.read_text() for each in Path(nodes.head_node.get_logs_dir_path()).glob("raylet*.out")]
    assert logs and not any("[Eagerly]" in each for each in logs)

    control.order("hold", 8)
    capped = results(*command, "--fresh", "--max-gpu-hours", 2 / 3600)
    assert (capped["status"], "--max-gpu-hours" in capped["message"]) == ("capped", True)
    assert Home.open().study(capped["study"]).state().gpu_seconds >= 2
