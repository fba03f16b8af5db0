"""Figures of the coordinate check, a sweep over rates, how early it could have stopped, and a trial's scales."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from heliostat_algorithms.common.figures import new_figure, save_figure
from heliostat_algorithms.mup_transfer.coordinates import CoordinateCheck
from heliostat_algorithms.mup_transfer.selection import Sweep
from heliostat_algorithms.mup_transfer.training import Scales

_NAMED_LAYERS = 8


def _axes(**labels: Any) -> tuple[Figure, Axes]:
    figure = new_figure(6.5, 4)
    axes = figure.subplots()
    axes.set(**labels)
    return figure, axes


def draw_coordinates(check: CoordinateCheck, path: Path) -> None:
    figure, axes = _axes(title="Coordinate check: level lines pass", xlabel="width", ylabel="RMS change of the output")
    steepest = sorted(check.slopes.items(), key=lambda item: -abs(item[1]))
    for rank, (name, slope) in enumerate(steepest):
        named: dict[str, Any] = {"label": f"{name}: {slope:+.2f}"}
        style = named if rank < _NAMED_LAYERS else {"color": "0.8", "zorder": 0}
        axes.loglog(check.widths, check.changes[name], marker="o", **style)
    axes.set_xscale("log", base=2)
    figure.legend(title="slope", frameon=False, loc="outside right upper", fontsize=8)
    save_figure(figure, path)


def draw_rates(sweeps: Mapping[str, Sweep[float]], path: Path) -> None:
    """Draw a line for each sweep's last step, with a star at its best rate."""
    figure, axes = _axes(xlabel="learning rate at the base width", ylabel="validation loss")
    for name, sweep in sweeps.items():
        order = np.argsort(sweep.settings)
        (line,) = axes.semilogx(np.array(sweep.settings)[order], sweep.losses[order, -1], ".-", base=2, label=name)
        axes.plot(sweep.leader(), sweep.losses[:, -1].min(), "*", markersize=13, color=line.get_color())
    best = [sweep.losses[:, -1].min() for sweep in sweeps.values()]
    axes.set_ylim(top=min(axes.get_ylim()[1], 2 * max(best)), bottom=0.95 * min(best))  # blow-ups would flatten it
    axes.legend(frameon=False)
    save_figure(figure, path)


def draw_regret(sweep: Sweep[Any], path: Path) -> None:
    figure, axes = _axes(title="The cost of choosing early", xlabel="step of the choice", ylabel="regret")
    axes.step(sweep.steps, sweep.regrets, where="post")
    axes.yaxis.set_major_formatter(PercentFormatter(1.0))
    save_figure(figure, path)


def draw_scales(scales: Scales, path: Path) -> None:
    figure, axes = _axes(title="Two scales", xlabel="step", ylabel="share of the whole run's change")
    axes.plot(scales.steps, scales.macro, label="macro: the loss")
    axes.plot(scales.steps, scales.micro, label="micro: the weights' squared drift")
    axes.legend(frameon=False)
    save_figure(figure, path)
