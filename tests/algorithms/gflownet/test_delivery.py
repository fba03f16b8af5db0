"""The plain samplers against laws known in closed form, and the choice among them."""

import numpy as np
import pytest
import torch

from heliostat_algorithms.gflownet.config import GFlowNetSettings
from heliostat_algorithms.gflownet.delivery import deliver, from_chains, resampled, reweighted
from heliostat_algorithms.gflownet.evaluation import Evaluation
from heliostat_algorithms.gflownet.problem import Problem
from heliostat_algorithms.gflownet.sampler import Card, Sampler
from heliostat_algorithms.gflownet.spaces import Permutations


def test_the_plain_samplers_give_the_law_of_fixed_points():
    space, rng = Permutations(3), np.random.default_rng(0)
    masses = np.array([2, 3, 0, 1]) * np.exp(np.arange(4) / 2)
    for states in resampled(space, 40_000, 5000, rng), from_chains(space, 64, 400, 5000, rng):
        assert np.bincount(space.statistic(states)) / 5000 == pytest.approx(masses / masses.sum(), abs=0.03)


class Unknown(Permutations):
    """A space of which nothing is known but its rewards."""

    def listed(self):
        return None

    def log_mass_by_statistic(self):
        return None


def untrained(space):
    torch.manual_seed(0)
    problem = Problem(space, GFlowNetSettings())
    card = Card(env="permutations", env_args={}, settings=problem.settings, longest=1000)
    return Sampler(card, problem, problem.new_network())


def test_reweighting_gives_the_law_of_fixed_points_from_a_network_that_does_not():
    sampler = untrained(Unknown(3))
    masses = np.array([2, 3, 0, 1]) * np.exp(np.arange(4) / 2)

    def error(delivery):
        states = np.array([row["state"] for row in delivery.rows])
        return abs(np.bincount(sampler.problem.space.statistic(states)) / 5000 - masses / masses.sum()).sum()

    evaluation = Evaluation(sampler.problem, 5000, 1000, 0)
    plain, corrected = (deliver(sampler, evaluation, 5000, updates, 0, metropolis=False) for updates in (0, 1))
    assert (plain.name, corrected.name) == ("network", "reweighted")
    assert error(corrected) < 0.05 < 0.3 < error(plain)


def test_walks_that_are_worth_too_few_draws_are_not_reweighted():
    sampler = untrained(Unknown(8, log_reward=f"{__name__}:sharp_reward"))
    assert reweighted(sampler, 200, np.random.default_rng(0))[1] < 200
    assert deliver(sampler, Evaluation(sampler.problem, 200, 1000, 0), 200, 1, 0, metropolis=False).name == "network"


def sharp_reward(states):
    return 5.0 * (states == np.arange(states.shape[1])).sum(1)


@pytest.mark.parametrize(
    ("items", "updates", "names"), [(4, 1, ["listing"]), (10, 200, ["resampling", "reweighted"]), (10, 0, ["network"])]
)
def test_an_untrained_network_is_delivered_only_if_nothing_else_may_be(items, updates, names):
    sampler = untrained(Permutations(items))
    problem, evaluation = sampler.problem, Evaluation(sampler.problem, 2000, 1000, 0)
    delivery = deliver(sampler, evaluation, 2000, updates, 0, metropolis=False)
    states = np.array([row["state"] for row in delivery.rows])
    assert delivery.name in names
    assert len(states) == 2000
    assert [row["log_reward"] for row in delivery.rows] == pytest.approx(problem.space.log_reward(states))
    if updates:
        assert (
            evaluation.error_of(states)
            == delivery.figures["test/error"]
            < 0.15
            < delivery.figures["test/network/error"]
        )
