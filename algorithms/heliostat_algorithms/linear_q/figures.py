"""The stability map."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heliostat_algorithms.common.figures import labelled_grid, save_figure


class Outcome(NamedTuple):
    epsilon: float
    gamma: float
    weight_norm_squared: float
    drift: float
    has_diverged: bool


def draw_stability(outcomes: Sequence[Outcome], path: Path) -> None:
    cells = defaultdict(list)
    for each in outcomes:
        cells[each.epsilon, each.gamma].append(each)
    labelled = {place: _size(trials) for place, trials in cells.items()}
    figure, axes, sizes = labelled_grid(labelled, fontsize=7, bbox={"color": "white", "alpha": 0.7, "pad": 1})
    figure.colorbar(axes.imshow(sizes, origin="lower", aspect="auto", cmap="YlOrRd"), label="log₁₀ ‖w‖ at the end")
    axes.set(xlabel="ε", ylabel="γ", title="Weights grow where the drift D is positive")
    save_figure(figure, path)


def _size(trials: list[Outcome]) -> tuple[float, str]:
    """A cell's median log₁₀ ‖w‖, and its text."""
    text = f"D {np.mean([each.drift for each in trials]):+.3f}"
    if lost := sum(each.has_diverged for each in trials):
        text += f"\n{lost}/{len(trials)} diverged"
    return float(np.median(np.log10([max(each.weight_norm_squared, 1e-30) for each in trials])) / 2), text
