"""The stability map."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heliostat_algorithms.common.figures import new_figure, save_figure


class Outcome(NamedTuple):
    epsilon: float
    gamma: float
    weight_norm_squared: float
    drift: float
    has_diverged: bool


def draw_stability(outcomes: Sequence[Outcome], path: Path) -> None:
    cells = defaultdict(list)
    for each in outcomes:
        cells[each.gamma, each.epsilon].append(each)
    gammas, epsilons = (sorted(set(values)) for values in zip(*cells, strict=True))
    sizes = np.full((len(gammas), len(epsilons)), np.nan)
    figure = new_figure(2.5 + 0.9 * len(epsilons), 1.5 + 0.6 * len(gammas))
    axes = figure.subplots()
    for (gamma, epsilon), runs in cells.items():
        row, column = gammas.index(gamma), epsilons.index(epsilon)
        sizes[row, column] = np.median(np.log10([max(each.weight_norm_squared, 1e-30) for each in runs])) / 2
        lost = sum(each.has_diverged for each in runs)
        text = f"D {np.mean([each.drift for each in runs]):+.3f}" + f"\n{lost}/{len(runs)} diverged" * bool(lost)
        axes.text(
            column, row, text, ha="center", va="center", fontsize=7, bbox={"color": "white", "alpha": 0.7, "pad": 1}
        )
    figure.colorbar(axes.imshow(sizes, origin="lower", aspect="auto", cmap="YlOrRd"), label="log₁₀ ‖w‖ at the end")
    axes.set_xticks(range(len(epsilons)), [f"{each:g}" for each in epsilons])
    axes.set_yticks(range(len(gammas)), [f"{each:g}" for each in gammas])
    axes.set(xlabel="ε", ylabel="γ", title="Weights grow where the drift D is positive")
    save_figure(figure, path)
