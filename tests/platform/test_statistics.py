import math

import numpy as np
import pytest
from scipy import stats

from heliostat.statistics import Interval, iqm_interval, mean_interval, paired_interval, ratio_interval, share_interval
from heliostat_base.errors import UsageError


def covers(interval, truth):
    return interval.low <= truth <= interval.high


@pytest.mark.parametrize("confidence", [0.8, 0.95, 0.999])
@pytest.mark.parametrize("n", [2, 3, 30])
def test_mean_and_paired_intervals_match_scipy(n, confidence):
    a, b = np.random.default_rng(n).normal(size=(2, n))
    single, paired = mean_interval(a, confidence), paired_interval(a, b, confidence)
    assert (single.low, single.high) == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval(confidence))
    assert (paired.low, paired.high) == pytest.approx(stats.ttest_rel(a, b).confidence_interval(confidence))
    assert (single.mean, paired.mean, paired.n) == pytest.approx((a.mean(), a.mean() - b.mean(), n))


def test_three_seeds_cover_the_true_mean_95_times_in_100():
    samples = np.random.default_rng(0).normal(5, 2, size=(4000, 3))
    assert np.mean([covers(mean_interval(sample), 5) for sample in samples]) == pytest.approx(0.95, abs=0.01)


def test_pairing_finds_a_lead_that_the_seeds_would_hide():
    generator = np.random.default_rng(0)
    luck = generator.normal(size=5)
    a, b = luck + 0.1 + generator.normal(0, 0.01, size=5), luck
    assert mean_interval(a).low < mean_interval(b).mean
    assert paired_interval(a, b).low > 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[2.0], [1, math.nan], [1, math.inf], [math.inf, -math.inf], [1, None]])
def test_one_seed_or_a_non_finite_mean_has_no_bounds(values):
    for interval in (mean_interval(values), paired_interval(values, values)):
        assert (interval.low, interval.high, interval.n) == (None, None, len(values))


def test_iqm_is_the_trimmed_mean_and_ignores_an_outlier():
    scores = np.random.default_rng(0).normal(size=(7, 5))
    assert iqm_interval(scores).mean == pytest.approx(stats.trim_mean(scores, 0.25, axis=None))
    assert iqm_interval([[1, 2], [3, 1e9]]).mean == 2.5
    assert iqm_interval(scores) == iqm_interval(scores) != iqm_interval(scores, seed=1)


def test_iqm_resamples_within_tasks():
    assert iqm_interval([[0, 0], [1, 1], [3, 3], [9, 9]]) == Interval(2, 2, 2, 2)


def test_iqm_covers_the_truth_with_three_seeds():
    generator = np.random.default_rng(0)
    centres = np.linspace(-1, 1, 8)[:, None]  # symmetric, so the true IQM is 0
    intervals = [iqm_interval(generator.normal(centres, 1, size=(8, 3)), resamples=400) for _ in range(800)]
    assert 0.92 <= np.mean([covers(interval, 0) for interval in intervals]) <= 0.98


def test_iqm_hides_no_diverged_run_and_bounds_no_single_seed():
    assert math.isnan(iqm_interval([[1, 2], [3, math.nan]]).mean)
    assert iqm_interval([[1], [3]]) == Interval(2, None, None, 1)


@pytest.mark.parametrize(
    ("interval", "text"),
    [
        (Interval(12.3456, 11.9312, 12.76, 3), "12.35 [11.93, 12.76]"),
        (Interval(1000.012, 1000.001, 1000.023, 3), "1000.012 [1000.001, 1000.023]"),
        (mean_interval([0.123456] * 2 + [0.123456 + 1e-16]), "0.1235 [0.1235, 0.1235]"),
        (Interval(0, 0, 0, 3), "0 [0, 0]"),
        (Interval(0.123456, None, None, 1), "0.1235"),
    ],
)
def test_text(interval, text):
    assert str(interval) == text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mean_interval([]), "one value for each seed"),
        (lambda: mean_interval([1, 2], 95), "between 0 and 1"),
        (lambda: paired_interval([1, 2], [1]), "2 and 1"),
        (lambda: iqm_interval([1, 2]), r"scores\[task, seed\]"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_a_ratios_interval_is_students_on_the_logarithms():
    a, b = np.random.default_rng(0).lognormal(size=(2, 6))
    found = ratio_interval(a, b)
    assert found.mean == pytest.approx(stats.gmean(a / b))
    assert (found.low, found.high) == pytest.approx(np.exp(stats.ttest_rel(np.log(a), np.log(b)).confidence_interval()))
    assert np.isnan(ratio_interval([1, 0], [1, 1]).mean)


def test_a_share_of_all_runs_has_the_closed_forms_lower_end():
    found = share_interval([True] * 10)
    assert (found.mean, found.low, found.high) == pytest.approx((1, 0.025 ** (1 / 10), 1))
