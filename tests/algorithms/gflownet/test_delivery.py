"""The plain samplers against laws known in closed form, and the choice among them."""

import numpy as np
import pytest

from heliostat_algorithms.gflownet.config import GFlowNetSettings
from heliostat_algorithms.gflownet.delivery import deliver, from_chains, resampled
from heliostat_algorithms.gflownet.evaluation import Evaluation
from heliostat_algorithms.gflownet.problem import Problem
from heliostat_algorithms.gflownet.sampler import Card, Sampler
from heliostat_algorithms.gflownet.spaces import Permutations


def test_the_plain_samplers_give_the_law_of_fixed_points():
    space, rng = Permutations(3), np.random.default_rng(0)
    masses = np.array([2, 3, 0, 1]) * np.exp(np.arange(4) / 2)
    for states in resampled(space, 40_000, 5000, rng), from_chains(space, 64, 400, 5000, rng):
        assert np.bincount(space.statistic(states)) / 5000 == pytest.approx(masses / masses.sum(), abs=0.03)


@pytest.mark.parametrize(("items", "updates", "name"), [(4, 1, "listing"), (10, 200, "resampling"), (10, 0, "network")])
def test_an_untrained_network_is_delivered_only_if_nothing_else_may_be(items, updates, name):
    problem = Problem(Permutations(items), GFlowNetSettings())
    card = Card(env="permutations", env_args={"items": items}, settings=problem.settings, longest=1000)
    sampler, evaluation = Sampler(card, problem, problem.new_network()), Evaluation(problem, 2000, 1000, 0)
    delivery = deliver(sampler, evaluation, 2000, updates, 0, metropolis=False)
    states = np.array([row["state"] for row in delivery.rows])
    assert (delivery.name, len(states)) == (name, 2000)
    assert [row["log_reward"] for row in delivery.rows] == pytest.approx(problem.space.log_reward(states))
    if updates:
        assert (
            evaluation.error_of(states)
            == delivery.figures["test/error"]
            < 0.15
            < delivery.figures["test/network/error"]
        )
