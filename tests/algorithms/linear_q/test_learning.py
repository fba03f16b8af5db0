import gymnasium as gym
import numpy as np
import pytest

from heliostat_algorithms.linear_q import learning
from heliostat_algorithms.linear_q.config import LinearQSettings
from heliostat_algorithms.linear_q.features import feature_map
from heliostat_algorithms.linear_q.finite_run import run_on_mdp
from heliostat_algorithms.linear_q.mdp import FiniteMdp, baird, random_mdp, trap
from heliostat_algorithms.linear_q.rllib import LinearQConfig
from heliostat_base.errors import UsageError
from support.journals import FolderJournal


def rule(actions=2, **settings):
    return learning.Rule.of(LinearQSettings(**settings), actions)


def weights_after(mdp, steps, folder, resume_from=None, **settings):
    return run_on_mdp(mdp, LinearQSettings(**settings), steps, 0, FolderJournal(folder, resume_from))


def test_the_behaviour_matches_a_hand_calculation_at_any_norm():
    for scale in 1, 1e30:
        assert learning.behaviour(np.eye(2), scale * np.array([3.0, 4]), rule(kappa=2))[0] == pytest.approx(
            0.411181, abs=1e-6
        )
    assert learning.behaviour(np.eye(2), np.array([0.0, 1e30]), rule(kappa=1e6)).tolist() == pytest.approx([0.05, 0.95])


def test_on_baird_the_direction_that_no_feature_sees_never_moves(tmp_path):
    unseen = np.array([1, 1, 1, 1, 1, 1, 4, -2, *[0] * 7]) / np.sqrt(26)
    weights = weights_after(baird(), 5000, tmp_path).online
    assert unseen @ weights == pytest.approx(unseen @ baird().initial_weights, abs=1e-10)
    assert 74.4615 <= weights @ weights < 1000


def test_only_the_adaptive_rule_is_free_of_scale(tmp_path):
    def run(scale, behaviour):
        start = (scale * baird().initial_weights).tolist()
        return weights_after(baird(), 500, tmp_path, initial_weights=start, behaviour=behaviour, kappa=5).online / scale

    np.testing.assert_allclose(run(1, "adaptive"), run(128, "adaptive"))
    assert not np.allclose(run(1, "softmax"), run(128, "softmax"))


@pytest.mark.parametrize("settings", [{}, {"target_every": 10}, {"ridge": 0.01}, {"radius": 0.5}])
def test_the_learner_on_one_hot_features_is_a_table_update(settings):
    rng, spaces = np.random.default_rng(0), (gym.spaces.Discrete(4), gym.spaces.Discrete(3))
    states, following, actions = rng.integers(4, size=50), rng.integers(4, size=50), rng.integers(3, size=50)
    rows = {
        "obs": states,
        "actions": actions,
        "rewards": rng.random(50),
        "new_obs": following,
        "terminateds": rng.random(50) < 0.2,
    }
    table = target = np.zeros((4, 3))
    for step, (state, action, reward, there, ended) in enumerate(zip(*rows.values(), strict=True)):
        target = table.copy() if step % settings.get("target_every", 1) == 0 else target
        rate, error = 2 / (step + 5) ** 0.7, reward + 0.99 * (not ended) * target[there].max() - table[state, action]
        table = table * (1 - rate * settings.get("ridge", 0))
        table[state, action] += rate * error
        table *= min(1, settings.get("radius", np.inf) / np.linalg.norm(table))
    config = LinearQConfig().training(lr=2, lr_offset=5, lr_power=0.7, **settings)
    learner = config.build_learner(spaces={"default_policy": spaces})
    for part in slice(1), slice(1, 18), slice(18, None):
        learner.learn({name: column[part] for name, column in rows.items()}, is_first=True)
    np.testing.assert_allclose(learner.module["default_policy"].weights.online, table.T.ravel(), atol=1e-12)


def test_a_resumed_run_keeps_its_step_count(tmp_path):
    settings = {"lr_power": 0.8, "steps_per_iteration": 10}
    whole, resumed = (weights_after(random_mdp(), 150, tmp_path, start, **settings) for start in (None, 100))
    np.testing.assert_equal(whole._asdict(), resumed._asdict())


def test_the_weighted_operator_contracts_and_the_drift_has_its_bound():
    rng = np.random.default_rng(0)
    for seed in range(100):
        mdp, gamma, epsilon = random_mdp(seed), rng.uniform(0.5, 0.99), rng.uniform(0.01, 0.9)
        best, values = mdp.optimal_values(gamma), rng.normal(0, 5, (5, 3))
        np.testing.assert_allclose(mdp.backup(best, gamma), best)
        law = mdp.occupancy(values.ravel(), rule(3, behaviour="softmax", kappa=1, epsilon=epsilon))
        moved = values + law * (mdp.backup(values, gamma) - values)
        assert np.abs(moved - best).max() <= (1 - (1 - gamma) * law.min()) * np.abs(values - best).max()
        linear = FiniteMdp(mdp.transitions, mdp.rewards, rng.normal(size=(5, 3, 4)))
        drift = linear.drift(rng.normal(size=4), rule(3, kappa=1e12, epsilon=epsilon, gamma=gamma))
        assert drift <= gamma / np.sqrt(1 - epsilon + epsilon / 3) - 1


@pytest.mark.parametrize(("epsilon", "drift"), [(0.01, -0.0088), (0.1, 0.0029), (0.3, 0.0318)])
def test_the_traps_drift_and_its_running_estimate(epsilon, drift, tmp_path):
    assert trap().drift(np.array([10.0]), rule(epsilon=epsilon)) == pytest.approx(drift, abs=5e-5)
    settings = LinearQSettings(epsilon=epsilon, lr=1e-9, steps_per_iteration=100_000)
    run_on_mdp(trap(), settings, 100_000, 0, journal := FolderJournal(tmp_path))
    assert journal.rows[100_000, "learner/drift"] == pytest.approx(drift, abs=1e-3)


def test_tiles_and_fourier_features_sit_in_one_block_an_action():
    space, points = gym.spaces.Box(-1, 1, (2,)), np.array([[-1, -1], [1, 1], [0.01, 0], [0.02, 0]])
    tiles = feature_map(space, 3, LinearQSettings())(points)
    assert (tiles.sum(2) == 8).all()
    assert (tiles[0] @ tiles[0].T == 8 * np.eye(3)).all()
    assert (tiles[0, 0] @ tiles[1, 0], tiles[2, 0] @ tiles[3, 0]) == (0, 8)
    assert feature_map(space, 1, LinearQSettings(features="fourier", order=1))(points)[1, 0].tolist() == [1, -1, -1, 1]


@pytest.mark.parametrize(
    ("space", "features", "message"),
    [
        (gym.spaces.Box(-np.inf, np.inf, (2,)), "tiles", "Give `bounds`"),
        (gym.spaces.Box(0, 1, (20,)), "tiles", "the limit is 100,000"),
        (gym.spaces.Box(0, 1, (2,)), "one_hot", "does not suit"),
        (gym.spaces.Box(0, 1, (2,)), "scipy.special:logit", "not finite"),
    ],
)
def test_unusable_features_are_refused(space, features, message):
    with pytest.raises(UsageError, match=message):
        feature_map(space, 2, LinearQSettings(features=features))(np.zeros((1, *space.shape)))
