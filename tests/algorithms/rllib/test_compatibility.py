"""What every RLlib algorithm here must do with RLlib alone, on a user's own environment."""

from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest
import ray
import torch
from pyarrow import parquet
from ray import tune
from ray.rllib.algorithms import Algorithm

from heliostat_algorithms.comrl.config import GenerationConfig
from heliostat_algorithms.comrl.generation import generate
from heliostat_algorithms.comrl.rllib import CertainConfig
from heliostat_algorithms.gflownet.rllib import GFlowNetConfig
from heliostat_algorithms.linear_q.rllib import LinearQConfig
from heliostat_algorithms.ppo_scaling.rllib import PPOScalingConfig
from heliostat_algorithms.random_horizon.rllib import RandomHorizonConfig
from support.environments import Corridor, Dial
from support.spaces import Bits


class InACorridor:
    """A case has a config, an env's class, a bad setting, and knows what twelve iterations should reach."""

    env, wrong, best_return, is_online = Corridor, {"gamma": 2}, -4, True

    def __init__(self, make):
        self._make = make

    def config(self, _):
        config = self._make().environment(Corridor, env_config={"length": 4}).training(max_episode_steps=5000)
        return config.evaluation(evaluation_duration=3, evaluation_config={"explore": False})

    def check(self, module):
        outputs = module.forward_inference({"obs": torch.arange(4)})
        actions = outputs["actions"] if "actions" in outputs else outputs["action_dist_inputs"].argmax(1)
        assert actions.tolist() == [1, 1, 1, 1]


class SamplingBits:
    env, wrong, best_return, is_online = Bits, {"penalty": -1}, pytest.approx(8 * 0.881, abs=0.3), True

    def config(self, _):
        config = GFlowNetConfig().environment(Bits, env_config={"count": 4}).evaluation(evaluation_duration=1000)
        return config.training(updates_per_iteration=15, lr=0.01, penalty=0.01)

    def check(self, module):
        """Drawn, not the likeliest: with every bit set it mostly stops, and with none it sets any."""
        seen = {"state": torch.tensor([[1.0] * 4, [0.0] * 4]).repeat(200, 1), "forward_mask": torch.ones(400, 5)}
        actions = module.forward_inference({"obs": seen})["actions"]
        assert (actions[::2] == 4).float().mean() > 0.7
        assert set(actions[1::2].tolist()) >= {0, 1, 2, 3}


class TurningDials:
    """A policy that is blind to the task earns -5 at best."""

    env, wrong, best_return, is_online = Dial, {"gamma": 2}, pytest.approx(0, abs=2.5), False

    def config(self, folder):
        goals = {"low": -1, "high": 1, "also low": -1, "also high": 1}
        config = CertainConfig().environment(Dial).evaluation(evaluation_duration=4)
        config.training(train_tasks=["low", "high"], test_tasks=["also low", "also high"], task_values=goals)
        config.training(
            encoder_steps=40, updates_per_iteration=20, batch_size=32, explorer_batch_size=32, lr=0.005, gamma=0
        )
        parquet.write_table(
            pa.concat_tables(generate(Dial, config.settings, GenerationConfig(), 5)), folder / "logs.parquet"
        )
        return config.offline_data(input_=str(folder / "logs.parquet"))

    def check(self, module):
        for goal in (-1, 1):
            task = module.infer_task(torch.tensor([[[0, goal, 0, 1, 0.0]]]))  # the goal's action, which costs nothing
            assert goal * module.forward_inference({"obs": torch.zeros(1, 1), "task": task})["actions"] > 0.5


CASES = {
    "ppo_scaling": InACorridor(lambda: PPOScalingConfig().env_runners(rollout_fragment_length=32).training(lr=0.01)),
    "linear_q": InACorridor(lambda: LinearQConfig().training(steps_per_iteration=128)),
    "random_horizon": InACorridor(lambda: RandomHorizonConfig().training(network="linear", standardise=True, lr=0.3)),
    "gflownet": SamplingBits(),
    "comrl": TurningDials(),
}
pytestmark = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture
def config(case, private_ray, tmp_path_factory):
    private_ray.connect()
    return case.config(tmp_path_factory.mktemp("logs")).debugging(seed=0)


@contextmanager
def running(algorithm):
    try:
        yield algorithm
    finally:
        algorithm.stop()


def weights(algorithm):
    return np.concatenate(list(map(np.ravel, algorithm.learner_group.get_weights()["default_policy"].values())))


def evaluated(algorithm):
    return algorithm.evaluate()["env_runners"]["episode_return_mean"]


def test_it_learns_and_its_module_acts(case, config):
    with running(config.build_algo()) as algorithm:
        results = [algorithm.train() for _ in range(12)]
        assert evaluated(algorithm) == case.best_return
        sampled = [each["env_runners"] for each in results]
        assert results[-1]["num_env_steps_sampled_lifetime"] == sum(each["num_env_steps_sampled"] for each in sampled)
        if case.is_online:
            assert sampled[-1]["episode_return_mean"] > sampled[0]["episode_return_mean"]
        else:
            assert results[-1]["num_env_steps_sampled_lifetime"] == 0
        case.check(algorithm.get_module())


def test_a_checkpoint_continues_bit_for_bit_and_evaluating_changes_nothing(config, tmp_path):
    with running(config.build_algo()) as algorithm:
        algorithm.train()
        algorithm.save_to_path(tmp_path)
        algorithm.evaluate()
        expected = [algorithm.train()["num_env_steps_sampled_lifetime"] for _ in range(2)], weights(algorithm).tolist()
    with running(Algorithm.from_checkpoint(str(tmp_path))) as restored:
        assert (
            [restored.train()["num_env_steps_sampled_lifetime"] for _ in range(2)],
            weights(restored).tolist(),
        ) == expected


def test_a_wrong_setting_is_refused(case, config):
    with pytest.raises(ValueError, match=min(case.wrong)):
        config.training(**case.wrong).build_algo()


def test_it_takes_an_env_from_tunes_registry(case, config):
    env, smaller = case.env, {"length": 2, "count": 3}
    tune.register_env("mine", lambda _: env(smaller))
    with running(config.environment("mine").build_algo()) as algorithm:
        assert algorithm.get_module().observation_space == env(smaller).observation_space


@pytest.mark.slow
def test_remote_runners_train_and_evaluate_and_a_killed_one_is_replaced(case, config):
    config.env_runners(num_env_runners=2, num_cpus_per_env_runner=0.5).fault_tolerance(
        delay_between_env_runner_restarts_s=0
    )
    with running(config.build_algo()) as algorithm:
        algorithm.train()
        ray.kill(algorithm.env_runner_group._worker_manager.actors()[1], no_restart=False)
        if not case.is_online:  # its runners serve evaluation alone
            assert set(algorithm.returns(config.test_tasks, 2)) >= {"zero_shot", "one_shot", "given_context"}
        results = [algorithm.train() for _ in range(11)]
        assert results[-1]["fault_tolerance"]["num_remote_worker_restarts"] == 1
        assert evaluated(algorithm) == case.best_return


@pytest.mark.slow
def test_a_plain_tuner_searches_its_settings(config, tmp_path):
    config.evaluation(evaluation_interval=3).training(lr=tune.grid_search([config.lr, config.lr / 1000]))
    run = tune.RunConfig(stop={"training_iteration": 3}, storage_path=str(tmp_path), verbose=0)
    fast, slow = tune.Tuner(config.algo_class, param_space=config, run_config=run).fit()
    assert fast.metrics["learners"] != slow.metrics["learners"]
    assert fast.config["lr"] == pytest.approx(1000 * slow.config["lr"])
    assert fast.metrics["evaluation"]["env_runners"]["num_episodes"] == config.evaluation_duration
