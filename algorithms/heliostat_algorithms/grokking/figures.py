"""One run's curves with its delay, and the phase diagram of a sweep."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heliostat_algorithms.common.figures import labelled_grid, new_figure, save_figure
from heliostat_algorithms.grokking.delay import Curves, Delay

_SHOWN_RUNS = 4
_DECADES_AFTER_ARRIVAL = 3


def draw_curves(runs: Mapping[str, tuple[Curves, Delay]], path: Path) -> None:
    shown = list(runs.items())[:_SHOWN_RUNS]
    figure = new_figure(9, 3.2 * len(shown))
    panels = figure.subplots(len(shown), 2, squeeze=False)
    for (losses, accuracy), (name, (curves, delay)) in zip(panels, shown, strict=True):
        arrived = max(delay.fitted_at or delay.end, delay.generalised_at or delay.end)
        visible = (curves.time > 0) & (curves.time <= arrived * 10**_DECADES_AFTER_ARRIVAL)
        lines = [(losses, curves.train_loss, "training", "C0"), (losses, curves.test_loss, "test", "C1")]
        for axes, values, label, colour in [*lines, (accuracy, curves.test_accuracy, "test", "C1")]:
            known = visible & ~np.isnan(values)
            if known.any():
                axes.semilogx(curves.time[known], values[known], color=colour, label=label)
        for axes in losses, accuracy:
            if delay.fitted_at and delay.decades > 0:
                axes.axvspan(delay.fitted_at, delay.generalised_at or delay.end, color="0.92", label="delay")
            axes.set_xlabel("time")
        losses.set_title(name, parse_math=False)
        losses.set_ylabel("loss")
        losses.legend(frameon=False)
        accuracy.set(title=f"Delay: {delay}", ylabel="test accuracy")
    save_figure(figure, path, dpi=100)


class Outcome(NamedTuple):
    x: float
    sigma: float
    decades: float
    is_censored: bool


def draw_phases(outcomes: Iterable[Outcome], x_label: str, path: Path) -> None:
    """Map the median delay over x and σ. Seeds that never generalised have no delay, and are counted apart."""
    cells = defaultdict(list)
    for outcome in outcomes:
        cells[outcome.x, outcome.sigma].append(outcome)
    figure, axes, medians = labelled_grid({place: _phase(seeds) for place, seeds in cells.items()}, ".3g", fontsize=8)
    reach = 1.3 * np.nanmax(np.abs(medians), initial=1)  # short of the darkest colours, which hide the text
    image = axes.imshow(medians, origin="lower", aspect="auto", cmap="RdBu_r", vmin=-reach, vmax=reach)
    axes.set(xlabel=x_label, ylabel="σ", facecolor="0.8", title="Median delay, in decades")
    figure.colorbar(image)
    save_figure(figure, path, dpi=100)


def _phase(seeds: list[Outcome]) -> tuple[float, str]:
    """A cell's median delay, and its text."""
    arrived = [each.decades for each in seeds if not each.is_censored]
    median = float(np.median(arrived)) if arrived else np.nan
    lines = [f"{median:.1f}"] if arrived else []
    if len(arrived) < len(seeds):
        lines.append(f"{len(seeds) - len(arrived)}/{len(seeds)} never")
    return median, "\n".join(lines)
