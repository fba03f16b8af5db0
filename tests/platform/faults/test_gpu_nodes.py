"""Real Ray nodes with logical GPUs: RLlib's learners, files that one node has, and a node that never comes."""

import json
import os
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import ray

from heliostat import UsageError, load_study
from heliostat.data import stream_table
from heliostat.storage.records import Resources
from heliostat.study import first_worker
from heliostat.study.preflight import worker_answer
from heliostat_algorithms.common.ray_data import has_free_gpus, spread
from heliostat_algorithms.kcenter.ray_data import of_array_file
from heliostat_algorithms.kcenter.sources import ArrayFile
from heliostat_base.nodes import nodes_with
from support.commands import heliostat, results
from support.local_nodes import local_nodes
from support.written import write_files, write_job

pytestmark = pytest.mark.slow

# torch cannot compute on a logical GPU. So the learner notes the device that RLlib chose, and stays on the CPU.
LEARNERS = """
from unittest import mock
from ray.rllib.core.learner import learner_group
from ray.rllib.utils.framework import get_device
from heliostat.rllib import Agent
from heliostat_algorithms.ppo_scaling.rllib import PPOScalingConfig, PPOScalingLearner

class Learner(PPOScalingLearner):
    def build(self):
        device = get_device(self.config, self.config.num_gpus_per_learner)
        self.place = [str(device), os.environ["CUDA_VISIBLE_DEVICES"]]
        with mock.patch("ray.rllib.core.learner.torch.torch_learner.get_device", return_value="cpu"):
            super().build()

backend = type(learner_group._get_backend_config(Learner))
ppo = PPOScalingConfig().environment("CartPole-v1").learners(num_learners=config.learners, learner_class=Learner)
with mock.patch.object(learner_group, "_get_backend_config", return_value=backend(backend="gloo")):
    with Agent(trial, ppo.env_runners(rollout_fragment_length=8).evaluation(evaluation_duration=1)) as agent:
        agent.train(1, evaluations=1)
        places = [each.get() for each in agent.algorithm.learner_group.foreach_learner(lambda learner: learner.place)]
(trial.artifacts / "places.json").write_text(json.dumps([os.environ["CUDA_VISIBLE_DEVICES"], sorted(places)]))
"""


@pytest.fixture(scope="module")
def nodes():
    with local_nodes(num_cpus=0) as cluster:
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="4,5,6"):
            cluster.add_node(num_cpus=4, num_gpus=3)
        yield cluster


@pytest.fixture
def connected(nodes):
    ray.init(nodes.address, log_to_driver=False)
    yield
    ray.shutdown()


@pytest.mark.warm_attempts
@pytest.mark.parametrize(("learners", "gpus"), [(1, 0.5), (2, 2)])
def test_learners_are_placed_on_the_trials_gpus(nodes, home, project, learners, gpus):
    script = write_job(project, LEARNERS, fields="learners: int", settings="objective='evaluation/return'")
    outcome = results("run", script, f"learners={learners}", "--gpus", gpus)
    visible, places = json.loads(load_study(outcome["study"]).trials[0].artifact("places.json").read_text())
    assert places == [["cuda:0", card] for card in sorted(visible.split(","))]
    assert len(places) == learners
    assert set(visible.split(",")) < {"4", "5", "6"}


@pytest.fixture
def own_folder(tmp_path):
    """A path that leads to this test's folder on the caller's node, and nowhere on the other."""
    here = ray.get_runtime_context().get_node_id()

    def enter():
        if ray.get_runtime_context().get_node_id() == here:
            os.chdir(tmp_path)

    address = ray.get_runtime_context().gcs_address
    ray.shutdown()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        ray.init(address, log_to_driver=False, runtime_env={"worker_process_setup_hook": enter})
        yield "/proc/self/cwd"


def test_ray_data_reads_a_file_only_where_it_is(connected, own_folder, tmp_path):
    for part in range(4):
        (tmp_path / f"{part}.csv").write_text(f"n\n{part}\n")
    np.save(tmp_path / "rows.npy", np.eye(3))
    array = f"{own_folder}/rows.npy"
    assert nodes_with([array]) == [ray.get_runtime_context().get_node_id()]
    assert len(nodes_with([str(tmp_path / "rows.npy")])) == 2

    assert [row["n"] for row in stream_table(f"{own_folder}/*.csv", tasks=4).take_all()] == [0, 1, 2, 3]
    assert list(of_array_file(ArrayFile(array, "euclidean"), 2).scan(len)) == [(0, 3)]
    assert list(spread(lambda row: np.load(array)[row].argmax(), 3, 3, files=[array])) == [0, 1, 2]
    assert (has_free_gpus(1), has_free_gpus(1, [array]), has_free_gpus(4)) == (True, False, False)


def test_the_wait_for_a_node_is_told_and_ends_with_the_autoscalers_reason(connected, monkeypatch):
    monkeypatch.setenv("HELIOSTAT_WORKER_WAIT_S", "1.5")
    monkeypatch.setattr(first_worker, "REMINDER_INTERVAL_S", 0.4)
    notices, wanted = [], Resources(gpus=8)
    with pytest.raises(UsageError, match=r"Gave up on a node with 1 CPU and 8 GPUs after 1\.5 s\. .* quota"):
        first_worker.await_fitting_nodes(wanted, notices.append)
    assert notices[0] == "Waiting up to 1.5 s for the autoscaler to start a node with 1 CPU and 8 GPUs."
    assert notices[1].startswith("Still waiting")

    from ray.autoscaler.v2.schema import ClusterStatus, LaunchRequest

    refusal = "AuthFailure.ServiceLinkedRoleCreationNotPermitted"
    failed = LaunchRequest("g6e.2xlarge", "gpu", 1, LaunchRequest.Status.FAILED, 0, 1, refusal)
    monkeypatch.setattr("ray.autoscaler.v2.sdk.get_cluster_status", lambda _: ClusterStatus(failed_launches=[failed]))
    with pytest.raises(UsageError, match=f"type gpu failed: {refusal}"):
        first_worker.await_fitting_nodes(wanted, notices.append)


def test_a_worker_that_never_answers_is_given_up_on(connected, monkeypatch):
    monkeypatch.setenv("HELIOSTAT_WORKER_WAIT_S", "0.5")
    never = ray.remote(num_cpus=0, resources={"absent": 1})(lambda: None).remote()
    with pytest.raises(UsageError, match="waiting for a worker to open the home"):
        worker_answer(never, "open the home", print)
    monkeypatch.setenv("HELIOSTAT_WORKER_WAIT_S", "soon")
    with pytest.raises(UsageError, match="must be a number of seconds"):
        worker_answer(never, "open the home", print)


@pytest.mark.parametrize(
    ("gpus", "learners", "runners", "expected"),
    [
        (0, 2, 2, (0, 0)),
        (0.25, 0, 0, (0.25, 0.25)),
        (1, 0, 4, (0.25, 0.25)),
        (2, 1, 2, (0.5, 0.5)),
        (3, 2, 2, (1, 0.5)),
    ],
)
def test_runners_that_ask_share_the_gpus_with_the_learners(gpus, learners, runners, expected):
    from heliostat.rllib import _gpu_shares

    config = SimpleNamespace(
        num_learners=learners, num_env_runners=runners, evaluation_num_env_runners=0, num_gpus_per_env_runner=1
    )
    assert _gpu_shares(config, gpus) == expected
    config.num_learners = 2
    with pytest.raises(UsageError, match="NCCL refuses"):
        _gpu_shares(config, 1)


CHOOSING = {
    "train.py": """
        import argparse, os
        parser = argparse.ArgumentParser()
        parser.add_argument("--gpu")
        if gpu := parser.parse_args().gpu:  # as for torch
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu
        print("card=" + os.popen("echo ${CUDA_VISIBLE_DEVICES:--1}").read())
    """,
    "train.sh": "CUDA_VISIBLE_DEVICES=0 python train.py\n",
}


@pytest.mark.parametrize(
    ("words", "gpus", "cards"),
    [(["train.py", "gpu=0"], 1, {4, 5, 6}), (["--", "sh", "train.sh"], 1, {4, 5, 6}), (["train.py", "gpu=0"], 0, {-1})],
)
def test_a_script_that_chooses_the_first_gpu_gets_its_trials_own(nodes, home, project, words, gpus, cards):
    write_files(project, CHOOSING)
    heliostat("run", "--json", project / "out.json", "--gpus", gpus, "--objective", "card:min", *words)
    assert load_study(json.loads((project / "out.json").read_text())["study"]).trials[0].metrics["card"] in cards
