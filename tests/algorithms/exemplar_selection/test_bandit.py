import math

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from heliostat_algorithms.exemplar_selection.bandit import Bandit, LinearEstimate, compare_rules, leave_one_out
from heliostat_algorithms.exemplar_selection.config import BanditConfig, SelectionConfig

ARMS = np.random.default_rng(0).standard_normal((200, 3))
CONFIG = BanditConfig(sigma=0.5, epsilon=0.1, pulls=300)


def fitted(rows):
    estimate = LinearEstimate(3, ridge=0.5)
    for x in rows:
        estimate.update(x, x[0])
    return estimate, 0.5 * np.eye(3) + rows.T @ rows


def test_the_estimate_by_hand_and_against_a_direct_solve():
    estimate = LinearEstimate(2, ridge=1)
    estimate.update(np.array([1.0, 0]), 1)
    estimate.update(np.array([1.0, 1]), 0)
    assert estimate.theta == pytest.approx([0.4, -0.2])
    estimate, design = fitted(ARMS)
    assert estimate.inverse == pytest.approx(np.linalg.inv(design), abs=1e-8)


def test_gap_indices():
    unit = np.eye(3)[:1]
    assert LinearEstimate(3, 1).gap_indices(unit, 0 * unit, 1, 0.05)[0, 0] == pytest.approx(2.4477, abs=1e-4)
    estimate, design = fitted(ARMS[:9])
    indices, gap = estimate.gap_indices(ARMS[:2], ARMS[:2], 0.5, 0.05), ARMS[0] - ARMS[1]
    width = 0.5 * math.sqrt(2 * math.log((1 + math.log(10)) / 0.05) * gap @ np.linalg.solve(design, gap))
    assert (indices[0, 0], indices[0, 1] + indices[1, 0]) == pytest.approx((0, 2 * width))


def test_the_pull_is_the_one_that_brute_force_finds():
    estimate, design = fitted(ARMS[:5])
    for gap in ARMS[5:25]:
        left = [gap @ np.linalg.solve(design + np.outer(x, x), gap) for x in ARMS[30:60]]
        assert estimate.most_informative(gap, ARMS[30:60]) == np.argmin(left)


@pytest.mark.parametrize("arms", [200, 10**12])
def test_a_round_touches_only_the_top_and_the_shortlist_however_many_arms_there_are(arms):
    def transcript(seed):
        bandit, pulled = Bandit(lambda numbers: ARMS[np.array(numbers) % 200], arms, 4, CONFIG, seed), []

        def pull(arm):
            assert (len(bandit.top), len(bandit.shortlist), len({*bandit.top, *bandit.shortlist})) == (4, 5, 9)
            assert arm in bandit.top + bandit.shortlist
            pulled.append(arm)
            return ARMS[arm % 200, 0] if len(pulled) < 20 else None

        found = bandit.run(pull)
        assert (found.pulls, found.gap_indices, found.stopped) == (19, 20 * 4 * 5, "calls")
        return pulled

    assert transcript(0) == transcript(0) != transcript(1)


@pytest.mark.parametrize("rule", ["case", "lingape", "uniform"])
@pytest.mark.parametrize("arms", [2, 4, 50])
def test_identical_arms_neither_hang_nor_repeat(rule, arms):
    found = Bandit(lambda numbers: np.ones((len(numbers), 2)), arms, 3, CONFIG, 0, rule).run(lambda arm: 0.5)
    assert (len(set(found.top)), found.stopped) == (min(3, arms), "confident")


def test_a_good_arm_that_was_never_drawn_is_found_before_stopping():
    features = np.r_[np.random.default_rng(0).uniform(-1, 1, 4999), 9.0][:, None]
    config = BanditConfig(sigma=0.1, epsilon=0.05, patience=3)
    assert Bandit(lambda numbers: features[numbers], 5000, 1, config, 0).run(lambda arm: features[arm, 0]).top == [4999]


def test_a_failed_pull_teaches_nothing():
    bandit = Bandit(lambda numbers: ARMS[numbers], 200, 3, CONFIG, 0)
    assert (bandit.run(lambda arm: math.nan).stopped, bandit.estimate.count) == ("pulls", 0)


def test_every_rule_finds_the_best_of_twenty_noisy_arms():
    config = SelectionConfig(arms=20, bandit={"sigma": 0.5, "epsilon": 0.1}, synthetic={"unit_vectors": True})
    assert all(each["correct"] for seed in range(3) for each in compare_rules(config, seed).values())


def test_leave_one_out_equals_refitting():
    rewards = ARMS[:20, 0] + ARMS[20:40, 0]
    expected = cross_val_predict(Ridge(2.0), ARMS[:20], rewards, cv=LeaveOneOut())
    predictions, r_squared = leave_one_out(ARMS[:20], rewards, 2.0)
    assert [*predictions, r_squared] == pytest.approx([*expected, r2_score(rewards, expected)])
