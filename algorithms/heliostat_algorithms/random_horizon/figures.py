"""A learnt control on the double well, beside the near-optimal one."""

from pathlib import Path

import torch

from heliostat_algorithms.common.figures import new_figure, save_figure
from heliostat_algorithms.random_horizon.oracles import DoubleWell


@torch.no_grad()
def draw_control(well: DoubleWell, network: torch.nn.Module, path: Path) -> None:
    figure = new_figure(6, 3.6)
    axes, shown = figure.subplots(), well.centres > -2
    best = well.bound_and_control()[1]
    axes.plot(well.centres[shown], best[shown], "--", color="0.4", label="σ ∂ log ψ, near optimal")
    axes.plot(well.centres[shown], network(well.centres[shown, None])[:, 0], label="learnt")
    axes.set(xlabel="x", ylabel="control")
    axes.legend(frameon=False)
    save_figure(figure, path)
