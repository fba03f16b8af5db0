"""Confidence intervals for a study's results: over seeds, over pairs of seeds, and over several tasks."""

import math

import numpy as np
from numpy.typing import ArrayLike

from heliostat_base.statistics import Interval, checked_sample, mean_interval, paired_interval, t_quantile

__all__ = ["Interval", "iqm_interval", "mean_interval", "paired_interval"]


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
