"""A sweep's scores beside its diagnostics."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from heliostat_algorithms.common.figures import new_figure, save_figure
from heliostat_base.statistics import Interval

_PANELS = {"weight_norm": "weight norm", "ess": "ESS", "kurtosis": "gradient kurtosis", "feature_rank": "feature rank"}


def draw_splits(
    scores: Mapping[str, Interval], title: str, health: Mapping[str, Mapping[str, float]], path: Path
) -> None:
    """A row for each config: its score with the interval's ends, then the mean of each diagnostic over training."""
    names = list(scores)
    rows = np.arange(len(scores))
    panels = {key: label for key, label in _PANELS.items() if all(key in health[name] for name in names)}
    figure = new_figure(6 + 1.6 * len(panels), 1.2 + 0.35 * len(names))
    ratios = [2] + [1] * len(panels)
    first, *others = figure.subplots(1, len(ratios), sharey=True, squeeze=False, width_ratios=ratios)[0]
    # With one seed there are no ends. They become NaN, and draw no bar.
    means, lows, highs = np.array([(each.mean, each.low, each.high) for each in scores.values()], float).T
    first.errorbar(means, rows, xerr=np.abs([means - lows, highs - means]), fmt="o")
    first.set_yticks(rows, names, parse_math=False)
    first.set(title=title, ylim=(len(names) - 0.5, -0.5))
    for axes, (key, label) in zip(others, panels.items(), strict=True):
        axes.plot([health[name][key] for name in names], rows, "o", color="0.4")
        axes.set_title(label)
    for axes in (first, *others):
        axes.grid(axis="y", color="0.9")
    save_figure(figure, path)
