import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import linprog, minimize
from scipy.stats import norm, ortho_group

from heliostat_algorithms.grokking import edge
from heliostat_algorithms.grokking.config import GrokkingConfig
from heliostat_algorithms.grokking.sample import (
    Sample,
    analyse,
    draw_sample,
    population_accuracy,
    population_loss,
    signed_sample,
)
from heliostat_base.errors import UsageError


def is_separable(points):
    return linprog(np.zeros(points.shape[1]), points, -np.ones(len(points)), bounds=(None, None)).status == 0


@pytest.mark.parametrize(("dimension", "share"), [(8, 0.180), (10, 0.500), (12, 0.820)])
def test_the_separable_share_is_wendels(dimension, share):
    draws = np.random.default_rng(0).standard_normal((2000, 20, dimension))
    assert edge.separable_probability(20, dimension) == pytest.approx(share, abs=5e-4)
    assert np.mean([edge.margin(points) > 0 for points in draws]) == pytest.approx(share, abs=0.035)


@pytest.mark.parametrize("seed", range(5))
def test_the_edge_and_the_margin_agree_with_solvers(seed):
    square = np.random.default_rng(seed).standard_normal((40, 40))
    first = edge.edge_dimension(square)
    assert is_separable(square[:, :first])
    assert not is_separable(square[:, : first - 1])
    points = 7 * square[:, : first + 5]
    constraint = {"type": "ineq", "fun": lambda weights: points @ weights - 1}
    widest = minimize(lambda weights: weights @ weights, np.zeros(first + 5), constraints=constraint, tol=1e-12)
    assert edge.margin(points) == pytest.approx(widest.fun**-0.5, rel=1e-4)


def test_the_two_point_model_has_its_closed_form():
    weights, _ = edge.limit_weights(np.array([[-1.0], [1 - 2 * 0.4]]))
    assert weights[0] == pytest.approx(math.log(5) / 1.2)


@pytest.mark.parametrize(("bias", "spread"), [(-3, 8), (-3, 0.99), (-3, 1), (0.5, 0.1), (-20, 3), (-60, 40)])
def test_the_test_metrics_match_integration_and_sampling(bias, spread):
    integral, _ = quad(lambda z: np.logaddexp(0, bias + spread * z) * norm.pdf(z), -12, 12, epsabs=0, limit=200)
    assert population_loss(bias, spread) == pytest.approx(integral, rel=1e-3)
    scores = bias + spread * np.random.default_rng(0).standard_normal(200_000)
    assert population_accuracy(bias, spread) == pytest.approx(np.mean(scores < 0), abs=0.004)


def test_known_values_of_the_test_metrics():
    assert population_loss(-3, 8) == pytest.approx(1.98867, abs=1e-4)
    assert [population_accuracy(bias, 0) for bias in (-1, 0, 1)] == [1, 0.5, 0]


def test_rho_ignores_scale_and_rotation():
    sample = draw_sample(GrokkingConfig(points=60, below_edge=3), seed=0)
    turned = Sample(sample.points @ ortho_group.rvs(sample.points.shape[1], random_state=0) / 50, sample.sigma / 50)
    assert analyse(turned, 0.95)["rho"] == pytest.approx(analyse(sample, 0.95)["rho"])


def test_a_users_labels_sign_the_rows():
    sample = draw_sample(GrokkingConfig(below_edge=20), seed=1)
    labels = np.random.default_rng(0).choice(["cat", "dog"], len(sample.points))
    theirs = signed_sample(np.where((labels == "cat")[:, None], sample.points, -sample.points), labels)
    assert np.array_equal(theirs.points, sample.points)
    assert analyse(theirs, 0.95)["rho"] == pytest.approx(analyse(sample, 0.95)["rho"], rel=0.05)
    with pytest.raises(UsageError, match="binary"):
        signed_sample(sample.points, np.arange(len(labels)))
