"""CERTAIN's losses, pooling, batches and envs, against closed forms."""

import math

import numpy as np
import pytest
import torch
from torch import distributions

from heliostat_algorithms.common.training import descend
from heliostat_algorithms.comrl.agent import AdaptiveAgent, Card
from heliostat_algorithms.comrl.assessment import auroc
from heliostat_algorithms.comrl.config import CertainSettings, GenerationConfig
from heliostat_algorithms.comrl.control import make_batch, make_optimizers, squashed_gaussian, update_policy
from heliostat_algorithms.comrl.envs import PointRobot, bounds_of, make_env
from heliostat_algorithms.comrl.episodes import play
from heliostat_algorithms.comrl.generation import generate
from heliostat_algorithms.comrl.logs import Logs
from heliostat_algorithms.comrl.network import Network, pooling_weights
from heliostat_algorithms.comrl.representation import club, focal, heteroscedastic, representation_losses
from support.environments import Dial

BASES = ["classifier", "reconstruction", "focal", "csro", "unicorn"]
POOLINGS = ["mean", "softmax", "inverse_variance", "min", "quantile"]
TASKS, TEST_GOALS = ["0", "9", "19"], range(1, 20, 2)


def network_of(**settings):
    torch.manual_seed(0)
    network = Network(
        *bounds_of(PointRobot.observation_space, PointRobot.action_space),
        CertainSettings(train_tasks=TASKS, **settings),
    )
    network.mean_variance.fill_(0.5)
    return network


@pytest.fixture(scope="module")
def logs():
    return Logs.of_tables(generate(PointRobot, CertainSettings(train_tasks=TASKS), GenerationConfig(episodes=2), 20))


def drawn(logs, *shape, seed=0):
    return torch.from_numpy(logs.draw(TASKS, shape, np.random.default_rng(seed)))


def test_the_heteroscedastic_loss_is_least_where_the_variance_is_the_loss():
    variances = torch.linspace(0.1, 2, 191)
    assert variances[torch.stack([heteroscedastic(torch.tensor(0.7), v) for v in variances]).argmin()] == pytest.approx(
        0.7
    )


@pytest.mark.parametrize("base", ["classifier", "reconstruction", "focal", "unicorn"])
def test_the_encoders_gradient_is_the_bases_over_twice_the_variance(logs, base):
    network = network_of(base=base, uncertainty="pooled")
    losses, weight = representation_losses(network, drawn(logs, 2, 8)), network.encoder[0].weight
    whole, own = (
        torch.autograd.grad(losses[name], weight, retain_graph=True)[0] for name in ("encoder_loss", "base_loss")
    )
    torch.testing.assert_close(whole, own / (2 * losses["variance"]))


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("form", [{"variant": "plain"}, {"uncertainty": "pooled"}, {"uncertainty": "per_transition"}])
def test_each_base_learns_to_tell_the_tasks_apart(logs, base, form):
    network = network_of(base=base, encoder_hidden=[32], **form)
    network.mean[:], network.deviation[:] = map(torch.tensor, logs.moments(TASKS))
    optimizer = make_optimizers(network)["encoder"]
    for step in range(60):
        descend(optimizer, representation_losses(network, drawn(logs, 2, 24, seed=step))["encoder_loss"], 0.01)
    z, centroids = network.infer_task(drawn(logs, 20, 24, seed=99)), network.infer_task(drawn(logs, 200, seed=98))
    assert (torch.cdist(z, centroids[None]).argmin(2) == torch.arange(3)[:, None]).float().mean() > 0.85


@pytest.mark.parametrize("pooling", POOLINGS)
def test_weights_sum_to_one_in_any_order_and_padding_has_none(pooling):
    torch.manual_seed(0)
    variances, mask, order = (
        torch.rand(3, 40) + 0.1,
        torch.arange(40) < torch.tensor([[40], [25], [0]]),
        torch.randperm(40),
    )
    weights = pooling_weights(variances, mask, pooling)
    torch.testing.assert_close(weights.sum(1), torch.tensor([1.0, 1, 0]))
    assert not weights[~mask].any()
    torch.testing.assert_close(pooling_weights(variances[:, order], mask[:, order], pooling), weights[:, order])
    torch.testing.assert_close(pooling_weights(torch.ones(40), mask[0], pooling), torch.full([40], 1 / 40))


def test_weights_by_hand():
    def weights(variances, pooling):
        return pooling_weights(torch.tensor(variances), torch.ones(len(variances), dtype=bool), pooling).tolist()

    assert weights([0, math.log(3)], "softmax") == pytest.approx([0.75, 0.25])
    assert weights([1.0, 3.0], "inverse_variance") == pytest.approx([0.75, 0.25])
    assert weights([2.0, 1.0], "min") == [0, 1]
    assert np.flatnonzero(weights(np.arange(1.0, 21), "quantile")).tolist() == [1, 2, 3, 4]
    assert not network_of().infer_task(torch.zeros(0, 8)).any()


def test_base_losses_by_hand(logs):
    assert focal(torch.ones(4, 1, 5), torch.ones(4, 5)).mean() == pytest.approx(math.sqrt(1e-3) + 10)
    network = network_of()
    network.classifier[-1].weight.data[:], network.classifier[-1].bias.data[:] = 0, 0
    assert representation_losses(network, drawn(logs, 2, 8))["base_loss"].item() == pytest.approx(math.log(3))
    z, mean, variance = torch.randn(2, 6, 3), torch.randn(2, 6, 3), torch.rand(2, 6, 3) + 0.5
    pairs = ((z[:, None] - mean[:, :, None]).square() / variance[:, :, None]).mean()
    torch.testing.assert_close(club(z, mean, variance), pairs - ((z - mean).square() / variance).mean())
    assert club(z, mean[:, :1].expand_as(z), variance[:, :1].expand_as(z)) == pytest.approx(0, abs=1e-6)


def test_the_penalty_falls_on_the_explorers_rows_alone(logs):
    rows, z = drawn(logs, 6), torch.ones(3, 5)
    free, charged = (make_batch(network_of(beta=beta, reward_scale=100), rows, z, 2) for beta in (0, 0.3))
    paid = (free.rewards - charged.rewards).view(3, 6)
    assert not paid[:, :4].any()
    torch.testing.assert_close(paid[:, 4:], 100 * 0.3 * network_of().embed(rows[:, 4:])[1] / 0.5, rtol=1e-4, atol=0)
    assert charged.states.view(3, 6, -1)[..., 2:].mean(2).tolist() == [[1, 1, 1, 1, 0, 0]] * 3
    assert make_batch(network_of(), drawn(logs, 200), z).goes_on.all()  # step 20 is a time limit


@pytest.mark.parametrize("settings", [{}, {"learner": "sac"}, {"learner": "sac", "divergence_weight": 1}])
def test_the_second_stage_leaves_the_encoder_and_each_loss_moves_its_own_part(logs, settings):
    network = network_of(**settings)
    before, optimizers = {name: each.clone() for name, each in network.state_dict().items()}, make_optimizers(network)
    optimizers["critics"].step = lambda: None
    update_policy(network, optimizers, make_batch(network, drawn(logs, 6), torch.ones(3, 5), 2), 0, torch.Generator())
    moved = {
        name.partition(".")[0] for name, each in network.state_dict().items() if not torch.equal(each, before[name])
    }
    assert moved == {"actor", "target_actor", *["behaviour"] * ("divergence_weight" in settings)}


def test_the_squashed_density_is_torchs():
    outputs, noise = torch.randn(9, 4) / 2, torch.randn(9, 2)
    raw, density = squashed_gaussian(outputs, noise)
    normal = distributions.Normal(outputs[:, :2], outputs[:, 2:].exp())
    expected = normal.log_prob(raw) - distributions.TanhTransform().log_abs_det_jacobian(raw, raw.tanh())
    torch.testing.assert_close(density, expected.sum(1))


def test_the_point_robots_yardsticks():
    def mean_return(env, act):
        return np.mean([play([env], task, act, 100, np.random.default_rng(0)).returns for task in TEST_GOALS])

    dense, sparse = PointRobot(), PointRobot(sparse=True)
    assert mean_return(dense, lambda seen, _: dense.expert(seen)) == pytest.approx(-3.874, abs=1e-3)
    assert mean_return(sparse, lambda seen, _: sparse.expert(seen)) == pytest.approx(13.87, abs=1e-2)
    assert mean_return(dense, lambda seen, _: 0 * seen) == pytest.approx(-20)
    assert dense.best_blind_return(TEST_GOALS) == pytest.approx(-15.37, abs=0.01)
    assert auroc(torch.tensor([1.0, 3]), torch.tensor([0.0, 2])) == 0.75


def test_sacs_checkpoints_get_better():
    config = GenerationConfig(
        collector="sac", steps=400, checkpoints=10, episodes=4, lr=0.02, hidden=[16], batch_size=32
    )
    (table,) = generate(Dial, CertainSettings(test_tasks=[1], gamma=0), config, 5)
    rewards = table["rewards"].to_numpy().reshape(10, -1).mean(1)
    assert rewards[-1] > max(-0.3, rewards[0])
    assert table["truncateds"].to_pylist() == [False, False, False, False, True] * 40


@pytest.mark.parametrize("name", ["cheetah_vel", "ant_dir"])
def test_a_mujoco_task_changes_the_reward_and_not_the_motion(name):
    pytest.importorskip("mujoco")
    env = make_env(name, {"steps": 5})
    first, second = (
        play([env], task, lambda *_: np.ones((1, *env.action_space.shape)), 100, np.random.default_rng(0))
        for task in (0, 20)
    )
    layout = bounds_of(env.observation_space, env.action_space)[0]
    (*_, rewards, seen, _), (*_, other_rewards, other_seen, _) = (
        layout.split(each.rows[0]) for each in (first, second)
    )
    assert (len(seen), seen.tolist()) == (5, other_seen.tolist())
    if name == "ant_dir":  # opposite directions cancel, and leave the bonus for living less the cost of 8 motors
        np.testing.assert_allclose((rewards + other_rewards) / 2, 1 - 0.5 * 8, atol=0.02)
    else:
        assert 0 < np.abs(rewards - other_rewards).max() <= 1.5 + 1e-5


def test_a_saved_agent_adapts_as_its_network_does(logs, tmp_path):
    network, rows = network_of(), logs.tasks["9"][:20]
    AdaptiveAgent(Card(settings=network.settings, layout=logs.layout, validation_score=0), network).save(tmp_path)
    AdaptiveAgent.load(tmp_path).adapt(*logs.layout.split(rows)[:4]).save(tmp_path)
    expected = 0.1 * network.act(torch.ones(2), network.infer_task(torch.from_numpy(rows)))
    np.testing.assert_allclose(AdaptiveAgent.load(tmp_path).act([1, 1]), expected.detach(), atol=1e-7)
