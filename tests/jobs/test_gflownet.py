"""The GFlowNet job on a user's graph, logs and code."""

import math

import pytest
from pyarrow import parquet

from support.inline import Inline

pytestmark = pytest.mark.usefixtures("home")
QUICK = {"steps": 200, "evaluations": 1, "lr": 0.01, "hidden": 16, "samples": 4000}


@pytest.fixture(autouse=True)
def connected(private_ray):
    private_ray.connect()


def only_trial(**values):
    (trial,) = Inline().run("gflownet", values=QUICK | values).trials
    return trial


@pytest.fixture
def graph(tmp_path):
    (tmp_path / "edges.csv").write_text("Roads\n\nSRC;DST\n007;=b\n=b;c\n\nc;d\n")
    (tmp_path / "rewards.csv").write_text("State,Reward\n007,1000\n=b,2000\nd,5000\n")
    return {"edges": str(tmp_path / "edges.csv"), "rewards": str(tmp_path / "rewards.csv"), "undirected": True}


@pytest.mark.parametrize("loss", ["db", "sdb", "tb", "soft_q"])
def test_each_loss_samples_a_graph_and_the_saved_sampler_needs_no_files(graph, loss):
    fixed = {"backward": "fixed", "penalty": 0, "env_args": {"start": "c"}, "steps": 400}
    trained = only_trial(**graph, loss=loss, **(fixed if loss == "soft_q" else {}))
    assert trained.metrics["evaluation/error"] < 0.05, trained.traceback
    assert trained.metrics["evaluation/log_z_error"] < 0.1
    applied = only_trial(saved=str(trained.artifact("model")))
    states = parquet.read_table(applied.artifact("samples.parquet"))["state"].to_pylist()
    assert [states.count(name) / 4000 for name in ("007", "=b", "d")] == pytest.approx([1 / 8, 2 / 8, 5 / 8], abs=0.04)


def test_logged_walks_alone_teach_it(graph, tmp_path):
    walks = [["007"], ["007", "=b"], ["=b", "007"], ["=b", "c", "d"], ["c", "=b"], ["d", "c", "d"]]
    rows = [f"{number},{time},{state}" for number, walk in enumerate(walks) for time, state in enumerate(walk)]
    (tmp_path / "walks.csv").write_text("\n".join(["eps_id,t,obs", *rows]))
    trial = only_trial(**graph, data=str(tmp_path / "walks.csv"), logged_share=1, steps=300)
    assert (trial.metrics["env_steps"], trial.metrics["evaluation/error"]) == (0, pytest.approx(0, abs=0.05))


def test_a_sweep_on_a_users_space_gives_a_front_and_a_wandering_run_diverges():
    study = Inline().run(
        "gflownet", values=QUICK | {"env": "support.spaces:Bits", "penalty": "0.001,0.3", "samples": 500}
    )
    lengths = study.values("evaluation/length")
    assert (lengths[1] < lengths[0], study.artifact_names().count("front.png")) == (True, 1)
    assert study.values("evaluation/error").tolist() == study.values("evaluation/log_weight_std").tolist()
    assert only_trial(backward="fixed", max_mean_length=10).status == "diverged"


def test_log_z_starts_at_its_offset_from_the_log_of_the_number_of_states():
    trial = only_trial(steps=1, updates_per_iteration=1, normalise_reward=False, log_z_offset=-2, log_z_lr=1e-9)
    assert trial.metrics["evaluation/log_z"] == pytest.approx(math.log(49) - 2)
