"""The RLlib adapter and the three jobs on it."""

import numpy as np
import pytest

from support.inline import Inline

pytestmark = pytest.mark.usefixtures("home", "private_ray")
STOCK_JOB = """
import heliostat

class Config(heliostat.Config):
    steps: int = 900

@heliostat.job(objective="evaluation/return", mode="max")
def stock(config: Config, trial):
    from ray.rllib.algorithms.dqn import DQNConfig
    from heliostat.rllib import Agent

    dqn = DQNConfig().environment("CartPole-v1")
    dqn.training(num_steps_sampled_before_learning_starts=200, training_intensity=1)
    with Agent(trial, dqn.reporting(min_sample_timesteps_per_iteration=320, min_time_s_per_iteration=0)) as agent:
        agent.train(config.steps, evaluations=3)
"""
FAILS_ONCE = """
import os
from ray.rllib.algorithms import Algorithm

def fail_once(algorithm, train=Algorithm.train):
    with open(os.environ["CALLS"], "a") as calls:
        calls.write(str(algorithm.iteration))
        assert calls.tell() != 3, "a planned crash"
    return train(algorithm)

if __name__ == "__mp_main__":  # in an attempt, and not where the test loads the job
    Algorithm.train = fail_once
"""


@pytest.fixture(autouse=True)
def connected(private_ray):
    private_ray.connect()


def only_trial(job, **options):
    (trial,) = Inline().run(job, **options).trials
    return trial


@pytest.mark.slow
def test_a_stock_algorithm_logs_a_readable_set_and_continues_from_its_checkpoint(tmp_path, monkeypatch):
    (tmp_path / "stock.py").write_text(STOCK_JOB + FAILS_ONCE)
    monkeypatch.setenv("CALLS", str(tmp_path / "calls"))
    trial = only_trial(str(tmp_path / "stock.py"), retries=1)
    assert (trial.status, (tmp_path / "calls").read_text()) == ("finished", "0122"), trial.traceback
    assert trial.curves()["evaluation/return"].steps.tolist() == [320, 640, 960]
    assert {"episode/return", "learner/qf_loss"} <= trial.metrics.keys()
    assert len(trial.metrics) < 30


@pytest.mark.parametrize(
    ("job", "same"),
    [("ppo_scaling", None), ("linear_q", "exact/error_squared"), ("random_horizon", "exact/return")],
)
@pytest.mark.slow
def test_a_saved_agent_is_evaluated_without_training(job, same):
    trained = only_trial(job, preset="smoke")
    folder = str(trained.artifact("model"))
    applied, blank = (only_trial(job, preset="smoke", values={"saved": each, "steps": 0}) for each in (folder, None))
    assert (
        applied.artifact("model/weights.safetensors").read_bytes()
        == trained.artifact("model/weights.safetensors").read_bytes()
    )
    metric = same or "evaluation/return"
    assert applied.metrics[metric] != blank.metrics[metric]
    assert not same or applied.metrics[same] == trained.metrics[same]
    other = only_trial(job, preset="smoke", values={"saved": folder, "env": "MountainCar-v0", "steps": 0})
    assert other.bad_input, other.traceback


@pytest.mark.slow
def test_a_ppo_sweep_over_two_envs_names_the_best_split():
    values = {"env": "CartPole-v1,support.environments:Corridor", "lr": "1e-8,0.01", "max_episode_steps": 200}
    study = Inline().run("ppo_scaling", preset="smoke", values=values, seeds=2)
    assert study.conclusion.startswith("The best split is lr=0.01 (IQM of scaled returns")
    assert study.artifact_names() == ["splits.png"]


@pytest.mark.parametrize(
    "values",
    [
        {"env": "Pendulum-v1", "minibatch_size": 64, "trunk": "separate", "steps": 512},
        {"env": "MinAtar/Breakout-v1", "network": "small_cnn", "minibatch_size": 64, "steps": 512},
    ],
)
def test_ppo_takes_continuous_actions_and_minatars_images(values):
    pytest.importorskip("minatar")
    trial = only_trial("ppo_scaling", preset="smoke", values=values)
    assert trial.metrics.get("learner/gradient_steps") == 4 * 256 / 64, trial.traceback


@pytest.mark.parametrize("engine", ["rllib", "compiled"])
def test_linear_q_maps_where_it_diverges(engine):
    values = {"epsilon": "0.01,0.6", "gamma": 0.99, "lr": 0.1, "steps": 2000, "engine": engine}
    study = Inline().run("linear_q", preset="stability", values=values)
    assert [trial.status for trial in study.trials] == ["finished", "diverged"]
    assert study.artifact_names() == ["stability.png"]


def test_linear_q_solves_a_users_mdp(tmp_path):
    stay, move = np.eye(2), np.eye(2)[::-1]
    np.savez(tmp_path / "mdp.npz", p=np.stack([stay, move], 1), r=[[0, 0], [1, 0]])
    trial = only_trial("linear_q", preset="tabular", values={"mdp": str(tmp_path / "mdp.npz")})
    assert np.load(trial.artifact("weights.npy")) == pytest.approx([3.2, 4, 5, 3.2], abs=0.01)
    np.savez(tmp_path / "mdp.npz", P=np.ones((2, 2, 2)), R=np.ones((2, 2)))
    assert "add up to 1" in only_trial("linear_q", preset="tabular", values={"mdp": str(tmp_path / "mdp.npz")}).error


def test_a_cut_episode_ends_a_random_horizon_run_unless_it_is_allowed():
    study = Inline().run(
        "random_horizon", preset="smoke", values={"max_episode_steps": 50, "allow_truncation": "false,true"}
    )
    assert [trial.status for trial in study.trials] == ["diverged", "finished"]
    assert study.values("learner/truncated_share").min() > 0.5


def test_the_deterministic_form_refuses_an_env_without_a_score():
    trial = only_trial("random_horizon", preset="smoke", values={"env": "Pendulum-v1", "network": "linear"})
    assert trial.bad_input
    assert "'score'" in trial.error


@pytest.mark.slow
def test_stock_ppo_runs_as_the_random_horizon_baseline():
    trial = only_trial("random_horizon", preset="smoke", values={"stock_ppo": True, "steps": 1})
    assert -20 < trial.metrics.get("evaluation/return", 0) < -1, trial.traceback


@pytest.mark.slow
@pytest.mark.parametrize(("module", "env"), [("envpool", "envpool/Amidar-v5"), ("ale_py", "ALE/Amidar-v5")])
def test_the_paper_preset_trains_on_atari(module, env):
    pytest.importorskip(module)
    sizes = {"envs": 2, "steps": 32, "evaluations": 2, "evaluation_episodes": 1, "max_episode_steps": 20}
    trial = only_trial("ppo_scaling", preset="paper", values={"env": env, **sizes})
    assert (trial.status, trial.metrics.get("evaluation/length")) == ("finished", 20), trial.traceback


@pytest.mark.slow
def test_stable_baselines3_learns_beside_ppo_for_as_long_as_it_trained():
    pytest.importorskip("stable_baselines3")
    values = {"steps": 16_384, "evaluations": 1, "baselines": ["stable_baselines3"]}
    metrics = only_trial("ppo_scaling", values=values).metrics
    assert metrics["stable_baselines3/env_steps"] > 1024
    assert metrics["stable_baselines3/return"] > 35  # a random policy has 22
