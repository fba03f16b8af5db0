"""The choice of the model that is delivered."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from heliostat_algorithms.adaptive_gd import report
from heliostat_algorithms.adaptive_gd.baselines import ridge
from heliostat_algorithms.adaptive_gd.choosing import choose, delivered
from heliostat_algorithms.adaptive_gd.config import AdaptiveGDConfig, GeneratedConfig
from heliostat_algorithms.adaptive_gd.datasets import Dataset
from heliostat_algorithms.adaptive_gd.fitting import fit

CONE = Dataset.generate(GeneratedConfig(), 0)


def chosen(data=CONE, **settings):
    config = AdaptiveGDConfig(**{"steps": 3, "baselines": ["perceptron"]} | settings)
    outcome = fit(config, data)
    choice = choose(config, data, outcome, seed=0)
    return choice, delivered(config, data, outcome, choice), report.table(config, outcome, choice)


def test_ridge_is_scikit_learns():
    peer = LogisticRegression(C=1 / (200 * 1e-3), fit_intercept=False, tol=1e-10).fit(CONE.inputs, CONE.signs)
    np.testing.assert_allclose(ridge(CONE, 1e-3), peer.coef_, atol=1e-3)


def test_a_descent_that_has_not_yet_separated_gives_way_to_a_better_model():
    choice, model, table = chosen()
    assert choice.validation_errors[choice.method] == 0 < choice.validation_errors["adaptive"]
    assert choice.validation_errors["solver"] == 0
    assert model.card.method == choice.method == "ridge"
    assert (model.predict(CONE.inputs) == CONE.signs).all()
    assert [row["method"] for row in table if row["delivered"]] == [f"ridge, λ = {choice.penalty:g}"]


def test_the_test_rows_have_no_say_in_the_choice():
    signs = CONE.signs.copy()
    signs[np.random.default_rng([0, 2]).permutation(200)[40:80]] *= -1
    plain, flipped = (chosen(data, solver=False)[0] for data in (CONE, replace(CONE, signs=signs)))
    assert replace(flipped, test_errors=plain.test_errors) == plain
    assert flipped.test_errors == pytest.approx({name: 1 - error for name, error in plain.test_errors.items()})


@pytest.mark.parametrize(
    "settings", [{"deliver": "adaptive"}, {"target_risk": 1e-3}, {"model": "network"}, {"held_out_share": 0.04}]
)
def test_adaptive_descent_is_delivered_when_asked_for_or_when_rows_are_few(settings):
    choice, model, _ = chosen(**settings)
    assert (choice, model.card.method) == (None, "adaptive")
