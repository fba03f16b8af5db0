"""Tables as other programs write them, through the jobs' own readers."""

from types import SimpleNamespace

import numpy as np
import pytest

from heliostat.spec.jobs import import_script, shipped_scripts
from heliostat_algorithms.gflownet.graph import Graph
from heliostat_algorithms.gflownet.spaces import Hypergrid
from heliostat_base.errors import UsageError


def job_called(name):
    return import_script(shipped_scripts()[name])


CURVES = {
    "lightning": "step,train_loss_step,val_acc_epoch\n1,0.5,\n1,,0.6\n2,,0.9\n2,0.25,\n",
    "trainer": "step,loss,eval_accuracy,train_loss\n1,0.5,,\n1,,0.6,\n2,0.25,,\n2,,0.9,\n2,,,0.375\n",
    "timed": "epoch,time,train_loss,loss,val_acc\n1,31.5,0.5,hinge,0.6\n2,30.2,0.25,hinge,0.9\n",
}


@pytest.mark.parametrize("layout", CURVES)
def test_curves_in_usual_layouts(layout, tmp_path):
    (tmp_path / "log.csv").write_text(CURVES[layout])
    job = job_called("grokking")
    (curves,) = job.users_curves(job.Config(), str(tmp_path / "log.csv")).values()
    np.testing.assert_equal([curves.time, curves.train_loss, curves.test_accuracy], [[1, 2], [0.5, 0.25], [0.6, 0.9]])


def test_a_sweep_is_judged_by_its_validation_loss(tmp_path):
    (tmp_path / "log.csv").write_text("config,epoch,train_loss,valid_loss\noverfit,1,0.1,0.9\nsound,1,0.4,0.5\n")
    job, trial = job_called("mup_transfer"), SimpleNamespace(artifacts=tmp_path, log=lambda *_: None)
    assert job.review(job.Config(), str(tmp_path / "log.csv"), trial)[0]["best"] == "sound"


def test_a_graph_as_gephi_exports_it_keeps_its_states_names(tmp_path):
    (tmp_path / "edges.csv").write_text("Source,Target,Type\n1.1,1.10,Directed\n1.10,1.1,Directed\n")
    (tmp_path / "rewards.csv").write_text("State,Log Reward\n1.1,-1\n1.10,-2\n")
    (tmp_path / "walks.csv").write_text("eps_id,t,obs\n0,0,1.10\n")
    job = job_called("gflownet")
    arguments = job.read_graph(job.Config(edges=f"{tmp_path}/edges.csv", rewards=f"{tmp_path}/rewards.csv"))
    assert arguments == {"edges": [("1.1", "1.10"), ("1.10", "1.1")], "log_rewards": {"1.1": -1, "1.10": -2}}
    assert job.read_walks(f"{tmp_path}/walks.csv", Graph(**arguments)).log_rewards.tolist() == [-2]


def test_a_logged_state_is_not_rounded(tmp_path):
    (tmp_path / "walks.csv").write_text('eps_id,t,obs\n0,0,"[0.0, 1.0]"\n1,0,"[0.0, 0.5]"\n')
    with pytest.raises(UsageError, match=r"obs \[0.0, 0.5\] must hold whole numbers"):
        job_called("gflownet").read_walks(f"{tmp_path}/walks.csv", Hypergrid())
