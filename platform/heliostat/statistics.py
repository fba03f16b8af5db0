"""Confidence intervals for a study's results: over seeds, over pairs of seeds, and over several tasks."""

import math

import numpy as np
from numpy.typing import ArrayLike

from heliostat_base.errors import UsageError
from heliostat_base.statistics import Interval, checked_sample, mean_interval, paired_interval, t_quantile

__all__ = ["Interval", "iqm_interval", "mean_interval", "paired_interval", "ratio_interval", "share_interval"]


def ratio_interval(a: ArrayLike, b: ArrayLike, confidence: float = 0.95) -> Interval:
    """The geometric mean of `a / b`, for positive values that share a seed at each position."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = paired_interval(np.log(np.asarray(a, float)), np.log(np.asarray(b, float)), confidence)
    if logs.low is None or logs.high is None:
        return Interval(float(np.exp(logs.mean)) if math.isfinite(logs.mean) else math.nan, None, None, logs.n)
    with np.errstate(over="ignore"):
        mean, low, high = np.exp([logs.mean, logs.low, logs.high]).tolist()
    return Interval(mean, low, high, logs.n)


def share_interval(outcomes: ArrayLike, confidence: float = 0.95) -> Interval:
    """The share of runs whose outcome is true, with Clopper and Pearson's interval, which is wide even at 0 or 1."""
    from scipy.stats import binomtest

    sample = checked_sample(outcomes, 1, confidence)
    if not np.isin(sample, (0, 1)).all():
        raise UsageError("A share needs outcomes that are each true or false.")
    low, high = binomtest(int(sample.sum()), len(sample)).proportion_ci(confidence)
    return Interval(float(sample.mean()), float(low), float(high), len(sample))


def iqm_interval(scores: ArrayLike, confidence: float = 0.95, *, resamples: int = 2000, seed: int = 0) -> Interval:
    """The mean of the middle half of `scores[task, seed]`, with a bootstrap over seeds within each task.

    The estimator is that of Agarwal et al. (2021). A plain bootstrap of n seeds has only (n - 1) / n of the
    true variance, so each resample first drops one seed of each task. As that variance is itself an estimate,
    the percentiles are moved out to Student's t. Without the two, three seeds would cover well under 95%.
    """
    table = checked_sample(scores, 2, confidence)
    tasks, seeds = table.shape
    if not np.isfinite(table).all():  # trimming would hide a diverged run
        return Interval(math.nan, None, None, seeds)
    estimate = float(_interquartile_mean(table.ravel()))
    if seeds == 1:
        return Interval(estimate, None, None, seeds)
    generator = np.random.default_rng(seed)
    dropped = generator.integers(seeds, size=(resamples, tasks, 1))
    drawn = (dropped + generator.integers(1, seeds, size=(resamples, tasks, seeds))) % seeds
    resampled = table[np.arange(tasks)[:, None], drawn].reshape(resamples, tasks * seeds)
    tail = math.erfc(t_quantile(tasks * (seeds - 1), confidence) / math.sqrt(2)) / 2
    low, high = np.quantile(_interquartile_mean(resampled), [tail, 1 - tail])
    return Interval(estimate, float(low), float(high), seeds)


def _interquartile_mean(values: np.ndarray) -> np.ndarray:
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1)
