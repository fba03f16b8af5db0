import dataclasses
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.utils.postprocessing.value_predictions import compute_value_targets

from heliostat_algorithms.common.rollouts import Collector, Rollout
from heliostat_algorithms.ppo_scaling import diagnostics, figures
from heliostat_algorithms.ppo_scaling.config import PPOSettings
from heliostat_algorithms.ppo_scaling.objective import advantages, losses
from heliostat_algorithms.ppo_scaling.rllib import ActorCritic, Behaviour, PPOScalingConfig
from heliostat_base.statistics import Interval
from support.environments import Coin


def coin_rollout(policy=lambda _, rng: rng.integers(2, size=3)):
    env = SyncVectorEnv([partial(Coin, limit=7)] * 3, autoreset_mode=AutoresetMode.NEXT_STEP)
    return Collector(env, np.random.default_rng(0)).steps(policy, 40)[0]


def coin_rows(module):
    behaviour = Behaviour(module)
    return behaviour.training_rows(coin_rollout(behaviour), PPOSettings())


def learner_of(config, action_space=Coin.action_space):
    return config.debugging(seed=0).build_learner(spaces={"default_policy": (Coin.observation_space, action_space)})


def updated(rows, **settings):
    learner = learner_of(PPOScalingConfig().training(**settings))
    return learner.learn(rows, lr=1e-3, minibatches=5), learner.module["default_policy"].state_dict()


@pytest.fixture
def module():
    return learner_of(PPOScalingConfig()).module["default_policy"]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("terminated", [1.405625, 0.0125, 1.75]),
        ("truncated", [2.134625, 1.6325, 5.35]),
        ("cut", [2.134625, 1.6325, 5.35]),
    ],
)
def test_advantages_match_a_hand_calculation(ending, expected):
    flags = [np.array([[False], [False], [ending == each]]) for each in ("terminated", "truncated")]
    rollout = Rollout(None, None, np.array([[1.0], [0], [2]]), *flags, np.ones((3, 1), bool), None)
    values, finals = np.array([[0.5], [1], [0.25], [4 if ending == "cut" else 99]]), [4.0] * (ending == "truncated")
    assert advantages(rollout, values, finals, PPOSettings(gamma=0.9, lambda_=0.5))[:, 0] == pytest.approx(expected)


def test_value_targets_match_rllibs_on_the_real_rows():
    rollout = coin_rollout()
    values = np.random.default_rng(1).normal(size=(41, 3))
    ours = values[:-1] + advantages(rollout, values, values[1:][rollout.truncated], PPOSettings())
    assert rollout.truncated.any()
    assert rollout.terminated.any()
    for env, real in enumerate(rollout.real.T):  # RLlib takes the last value as one row more, after a truncation
        rewards, ended, cut = (
            np.append(each[:, env], 0.0) for each in (rollout.rewards, rollout.terminated, rollout.truncated)
        )
        cut[-2] = 1
        theirs = compute_value_targets(values[:, env], rewards, ended, cut, 0.99, 0.95)
        np.testing.assert_allclose(ours[real, env], theirs[:-1][real], rtol=1e-5, atol=1e-5)


def test_the_rows_that_only_reset_change_nothing(module):
    behaviour = Behaviour(module)
    rollout = coin_rollout(behaviour)
    unreal = ~rollout.real
    noisy = dataclasses.replace(rollout, rewards=rollout.rewards + 99 * unreal, actions=rollout.actions ^ unreal)
    rows, others = (behaviour.training_rows(each, PPOSettings()) for each in (rollout, noisy))
    assert len(rows["obs"]) == rollout.env_steps() < unreal.size
    np.testing.assert_equal(rows, others)


def test_each_frame_passes_once_in_a_batch_and_its_value_is_that_of_a_second_pass(module):
    batches, behaviour = [], Behaviour(module)
    with module.trunk.register_forward_hook(lambda _, inputs, __: batches.append(len(inputs[0]))):
        rollout = coin_rollout(behaviour)
        rows = behaviour.training_rows(rollout, PPOSettings())
    assert batches == [3] * 40 + [3 + rollout.truncated.sum()]

    def values_of(observations):
        return module.compute_values({"obs": torch.tensor(observations).reshape(-1, 1)}).detach().numpy()

    values, finals = values_of(rollout.observations).reshape(41, 3), values_of(rollout.final_observations)
    expected = advantages(rollout, values, finals, PPOSettings())[rollout.real]
    np.testing.assert_allclose(rows["advantages"], expected, rtol=1e-5, atol=1e-5)


def test_before_any_step_the_policy_has_not_moved(module):
    learner = learner_of(PPOScalingConfig())
    metrics = learner.learn(coin_rows(module), lr=0, minibatches=1)
    assert (metrics["ess"], metrics["kl"], metrics["policy_loss"]) == pytest.approx((1, 0, 0), abs=1e-6)


@pytest.mark.parametrize("actions", [gym.spaces.Discrete(3), gym.spaces.Box(-1, 1, (2,))])
def test_loss_and_gradients_match_rllibs_learner(actions):
    spec = RLModuleSpec(module_class=ActorCritic, model_config={"settings": PPOSettings()})
    matched = {
        "use_kl_loss": False,
        "vf_clip_param": np.inf,
        "vf_loss_coeff": 0.25,
        "clip_param": 0.2,
        "entropy_coeff": 0.01,
    }
    stock = learner_of(PPOConfig().rl_module(rl_module_spec=spec).training(**matched), actions)
    module, gains = stock.module["default_policy"], torch.randn(64)
    rows = {
        "obs": torch.randn(64, 1),
        "advantages": (gains - gains.mean()) / gains.std(),
        "value_targets": torch.randn(64),
    }
    outputs = module.forward_train(rows)
    old = rows["action_dist_inputs"] = (
        outputs["action_dist_inputs"] + torch.randn_like(outputs["action_dist_inputs"]) / 3
    ).detach()
    behaviour = module.get_train_action_dist_cls().from_logits(old)
    rows["actions"] = behaviour.sample()
    rows["action_logp"] = behaviour.logp(rows["actions"])
    theirs = stock.compute_loss_for_module(module_id="default_policy", config=stock.config, batch=rows, fwd_out=outputs)
    ours = losses(outputs["action_dist_inputs"], module.compute_values(rows), rows, PPOSettings())["total_loss"]
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, module.parameters(), retain_graph=True) for each in (ours, theirs))
    )


def test_a_clipped_value_counts_its_larger_error():
    rows = {
        "actions": torch.tensor([0]),
        "action_logp": torch.zeros(1),
        "advantages": torch.ones(1),
        "value_targets": torch.ones(1),
    }
    assert losses(torch.zeros(1, 2), torch.ones(1), rows, PPOSettings(clip_values=True))["vf_loss"] == pytest.approx(
        0.64
    )


@pytest.mark.parametrize("trunk", ["shared", "separate"])
def test_diagnostics_change_no_weight_and_each_epoch_takes_its_minibatches(module, trunk):
    rows = coin_rows(module)
    (watched, first), (plain, second) = (
        updated(rows, diagnostics=each, num_epochs=3, trunk=trunk) for each in (True, False)
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert watched["gradient_steps"] == plain["gradient_steps"] == 15
    assert {
        "feature_rank",
        "dormant_share",
        "weight_norm",
        "kurtosis",
        "ess",
        "policy_variance",
    } <= watched.keys() - plain.keys()


def test_rank_dormancy_and_kurtosis_of_known_cases():
    generator = torch.Generator().manual_seed(0)
    hidden = torch.linalg.qr(torch.randn(200, 64, generator=generator))[0]
    hidden[:, 48:] = 0
    assert (diagnostics.feature_rank(hidden), diagnostics.dormant_share(hidden)) == (48, 0.25)
    assert diagnostics.feature_rank(0 * hidden) == 0
    assert diagnostics.gradient_kurtosis([torch.randn(100_000, generator=generator).exp()]) == pytest.approx(3, abs=0.1)


def test_the_figure_draws_an_interval_that_ends_at_zero(monkeypatch, tmp_path):
    drawn = []
    monkeypatch.setattr(figures, "save_figure", lambda figure, _: drawn.append(figure))
    scores = {"three seeds": Interval(0.25, 0.0, 0.75, 3), "one seed": Interval(0.1, None, None, 1)}
    figures.draw_splits(scores, "return", {name: {} for name in scores}, tmp_path / "splits.png")
    (bars,) = drawn[0].axes[0].collections
    assert [bar[:, 0].tolist() for bar in bars.get_segments() if len(bar)] == [[0.0, 0.75]]
