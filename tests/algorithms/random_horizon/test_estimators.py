import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch

from heliostat_algorithms.common.environments import make_vector_env
from heliostat_algorithms.common.rllib.runner import as_tensor
from heliostat_algorithms.common.rollouts import Collector
from heliostat_algorithms.random_horizon import envs
from heliostat_algorithms.random_horizon.config import RandomHorizonSettings
from heliostat_algorithms.random_horizon.estimators import MODEL_KEYS, gradient_rows, surrogate_loss
from heliostat_algorithms.random_horizon.oracles import DoubleWell, absorbing_chain
from heliostat_algorithms.random_horizon.policies import PolicyNetwork
from heliostat_algorithms.random_horizon.rllib import RandomHorizonConfig
from support.environments import Corridor


def network_for(env, **settings):
    settings = RandomHorizonSettings(**{"network": "linear"} | settings)
    return PolicyNetwork(env.single_observation_space, env.single_action_space, settings)


def batches(env, network, count, keys=()):
    collector = Collector(env, np.random.default_rng(0))
    return [collector.episodes(network.array_policy(True), env.num_envs, 100_000, keys) for _ in range(count)]


def estimate(network, episodes, weight, **settings):
    settings = RandomHorizonSettings(**settings)
    rows = {name: as_tensor(each) for name, each in gradient_rows(episodes, settings, np.random.default_rng(0)).items()}
    return -torch.autograd.grad(surrogate_loss(network(rows["obs"]), rows, settings.deterministic), weight)[0].numpy()


def assert_centred_on(estimates, expected):
    errors = np.std(estimates, axis=0, ddof=1) / np.sqrt(len(estimates))
    assert (np.abs(np.mean(estimates, axis=0) - expected) <= 4 * errors).all()
    assert np.max(errors) < 0.15 * np.abs(expected).max()  # or the test could not tell


def test_stopping_with_probability_a_tenth():
    env = make_vector_env("support.environments:Coin", 50, {"by_action": True})
    network = network_for(env)
    network.output.bias.data[1] = np.log(1 / 9)
    sampled = batches(env, network, 60)
    for settings, expected in [
        ({}, 9),
        ({"returns": "whole"}, 9),
        ({"baseline": True}, 9),
        ({"estimator": "state_space", "row_share": 0.5}, 9),
        ({"estimator": "biased"}, 0.9),
    ]:
        assert_centred_on([estimate(network, each, network.output.bias, **settings)[1] for each in sampled], expected)


def test_on_a_finite_mdp_it_matches_autograd_through_the_solve():
    env = make_vector_env("support.environments:Corridor", 50, {"length": 3})
    network = network_for(env)
    network.output.weight.data[1] = torch.tensor([0.5, -0.3, 0.8, 0])
    left, right = network(torch.arange(3)).softmax(1).T
    chain = torch.diag(right[:2], 1) + torch.diag(left[1:], -1) + torch.diag(left * torch.tensor([1, 0, 0]))
    total, length = absorbing_chain(chain, -torch.ones(3), torch.tensor([1.0, 0, 0]))
    sampled = batches(env, network, 60)
    assert_centred_on([each.lengths.mean() for each in sampled], length.item())
    exact = torch.autograd.grad(total, network.output.weight)[0].numpy()
    assert_centred_on([estimate(network, each, network.output.weight) for each in sampled], exact)


@pytest.mark.parametrize("deterministic", [False, True])
def test_on_one_batch_the_three_forms_differ_only_by_the_mean_length(deterministic):
    env = envs.double_well(8)
    network = network_for(env, deterministic=deterministic)
    (episodes,) = batches(env, network, 1, MODEL_KEYS)
    whole, by_state, biased = (
        estimate(network, episodes, network.output.weight, estimator=each, deterministic=deterministic)
        for each in ("trajectory", "state_space", "biased")
    )
    np.testing.assert_allclose([by_state, biased * episodes.lengths.mean()], [whole, whole], rtol=1e-4)


def test_the_double_wells_oracle_has_the_known_values():
    level = torch.tensor(0.5, requires_grad=True)
    pushed = DoubleWell(1).solve(lambda points: level.expand_as(points))
    found = [
        *DoubleWell(1).solve(torch.zeros_like),
        *pushed,
        *torch.autograd.grad(pushed[0], level),
        *DoubleWell(4).solve(torch.zeros_like),
    ]
    assert [each.item() for each in found] == pytest.approx([-3.650, 365, -2.362, 210, 1.243, -16.14, 1614], rel=0.02)
    for height, expected in (1, (-1.854, -1.869)), (4, (-3.107, -3.290)):
        bound, control = DoubleWell(height).bound_and_control()
        reached = DoubleWell(height).solve(lambda _, control=control: control[:, None])[0].item()
        assert (bound, reached) == pytest.approx(expected, rel=0.02)


def test_the_deterministic_form_matches_the_oracle():
    env = envs.double_well(400)
    network = network_for(env, deterministic=True)
    network.output.bias.data[0] = 0.5
    exact = torch.autograd.grad(DoubleWell(1).solve(network)[0], network.output.bias)[0].numpy()
    sampled = batches(env, network, 12, MODEL_KEYS)
    assert_centred_on([estimate(network, each, network.output.bias, deterministic=True) for each in sampled], exact)


@pytest.fixture
def update():
    """Make one update from the same start and rows, and give the weights before and after it."""
    env = envs.double_well(8)
    (episodes,) = batches(env, network_for(env), 1)
    rows = gradient_rows(episodes, RandomHorizonSettings(), None)
    spaces = {"default_policy": (env.single_observation_space, env.single_action_space)}

    def before_and_after(passes=1, **settings):
        learner = RandomHorizonConfig().training(**settings).debugging(seed=0).build_learner(spaces=spaces)
        network = learner.module["default_policy"].network
        before = torch.cat([each.flatten() for each in network.state_dict().values()])
        learner.learn(rows, passes=passes)
        return before, torch.cat([each.flatten() for each in network.state_dict().values()])

    return before_and_after


def test_a_long_step_is_cut_in_its_own_direction_and_a_short_one_is_left(update):
    def step(longest):
        before, after = update(longest_step=longest)
        return after - before

    free = step(None)
    torch.testing.assert_close(step(free.norm().item() / 4), free / 4)
    assert torch.equal(step(2 * free.norm().item()), free)


def test_micro_batches_leave_the_update_unchanged(update):
    torch.testing.assert_close(update(passes=1), update(passes=7))


@pytest.mark.slow
def test_two_learners_make_the_update_of_one(private_ray):
    private_ray.connect()

    def updated(learners):
        config = RandomHorizonConfig().environment(Corridor).debugging(seed=0)
        algorithm = config.learners(num_learners=learners, num_cpus_per_learner=0.5).build_algo()
        try:
            algorithm.train()
            return algorithm.get_module().network.state_dict()
        finally:
            algorithm.stop()

    torch.testing.assert_close(updated(0), updated(2))


@pytest.mark.parametrize(("kind", "learn_std"), list(itertools.product(["mlp", "linear", "knots"], [False, True])))
def test_the_numpy_twin_draws_from_the_networks_gaussian(kind, learn_std):
    torch.manual_seed(0)
    network = network_for(envs.double_well(1), network=kind, learn_std=learn_std, std=0.5)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    points = np.linspace(-3, 2, 20)[:, None]
    means, log_stds = network(as_tensor(points)).detach().numpy().T
    drawn = network.array_policy(True)(points, np.random.default_rng(0))[:, 0]
    np.testing.assert_allclose(drawn, means + np.exp(log_stds) * np.random.default_rng(0).normal(size=20), atol=1e-5)


def test_the_mountain_car_moves_as_gymnasiums():
    theirs, ours = gym.make("MountainCarContinuous-v0").unwrapped, envs.MountainCar(1)
    state = ours.reset(seed=0)[0]
    theirs.reset()
    for _ in range(300):
        theirs.state, push = (state * [1, 0.07] - [0.5, 0])[0], 3 * np.sign(state[:, 1:] + 1e-9)
        state, reward, arrived, _, info = ours.step(push)
        expected, _, has_arrived, *_ = theirs.step(push[0])
        np.testing.assert_allclose(info.get("final_obs", state)[0] * [1, 0.07] - [0.5, 0], expected, atol=1e-6)
        assert (arrived[0], reward[0]) == (has_arrived, -1.9)
        if has_arrived:
            return
    pytest.fail("it never reached the goal")
