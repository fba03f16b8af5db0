import itertools
import math

import numpy as np
import pytest
from scipy import stats

from heliostat.report.analysis import MAX_CURVE_POINTS, band_of, importance
from heliostat.report.sections import Bar, bars
from heliostat.results import Curve
from heliostat.spec.objective import Objective

LOSS = Objective("loss")


def test_a_band_covers_the_steps_that_every_seed_spans():
    band = band_of([Curve(np.array([0, 2, 4]), np.array([0.0, 2, 4])), Curve(np.array([1, 3]), np.array([5.0, 5]))])
    assert np.array(band).tolist() == [[1, 2, 3], [3, 3.5, 4], [1, 2, 3], [5, 5, 5]]


def test_a_thinned_curve_keeps_a_spike():
    values = np.zeros(MAX_CURVE_POINTS * 10)
    values[1234] = 10
    band = band_of([Curve(np.arange(len(values)), values)])
    assert len(band.steps) == MAX_CURVE_POINTS
    assert (band.steps[band.mean.argmax()], band.mean.max()) == (1234.5, 1)


def test_importance_on_a_grid_is_the_kruskal_wallis_effect_size(build):
    points = list(itertools.product(range(4), ["x", "y", None], [True, False]))
    losses = np.array([a + 2 * (b == "x") for a, b, _ in points], dtype=float)
    configs = [build.config(dict(zip("abc", p, strict=True)), loss) for p, loss in zip(points, losses, strict=True)]
    shares = importance(build.study(configs), LOSS)
    assert list(shares) == ["a", "b", "c"]
    assert shares["c"] == 0
    for name, groups in [
        ("a", losses.reshape(4, 6)),
        ("b", losses.reshape(4, 3, 2).swapaxes(0, 1).reshape(3, 8)),
    ]:
        h, k = stats.kruskal(*groups).statistic, len(groups)
        assert shares[name] == pytest.approx((h - k + 1) / (len(points) - k))


def test_importance_finds_a_valley_among_sampled_parameters(build):
    samples = np.random.default_rng(0).uniform(-1, 1, size=(100, 2)).tolist()
    configs = [build.config({"idle": b, "lr": a}, math.nan if a > 0.8 else math.exp(30 * a * a)) for a, b in samples]
    shares = importance(build.study(configs), LOSS)
    assert shares["lr"] > 0.85
    assert shares["idle"] < 0.1
    assert importance(build.study(configs[:3]), LOSS) == {}


def test_bars_share_one_scale():
    assert bars([(0, 1, 2), (None, 4, None), (None, math.nan, None)]) == [
        Bar(0, 25, 50),
        Bar(100, 100, 100),
        None,
    ]
    assert [bar.point for bar in bars([(None, x, None) for x in (1, 10, 100)])] == [0, 50, 100]
