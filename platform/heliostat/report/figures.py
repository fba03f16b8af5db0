"""Plots as SVG data URIs.

They hold numbers only. Names and labels are the page's, where the browser sets users' text as plain text in
any script. Nothing here touches pyplot or matplotlib's global settings, so any thread may draw.
"""

import base64
import io
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from heliostat.report.analysis import Band, spans_decades

Staircase = Literal["pre", "post"]

COLOURS = ["#d9730d", "#2563b8", "#1a8a6a", "#a8439b", "#56a9d9", "#8a6d3b", "#c2384a", "#5b6472"]
_BEST, _POINT, _FAINT, _BROKEN = COLOURS[0], COLOURS[1], "#a9b0bb", "#c2384a"
_LARGEST = 1e120  # beyond this and its inverse, matplotlib's own arithmetic on the limits overflows
_MAX_VECTOR_POINTS = 500
_MAX_NUMBERED_POINTS = 12


def curves(bands: Sequence[tuple[str, Band]]) -> str:
    """Draw a line with its band in each colour, the first on top."""
    values = _plottable(np.concatenate([np.concatenate([band.low, band.high]) for _, band in bands]))
    axes = _axes(log_x=False, log_y=spans_decades(values), whole_x=True)
    marker = "o" if max(len(band.steps) for _, band in bands) <= 12 else ""
    for colour, band in reversed(bands):
        if (band.high > band.low).any():
            low, high = _plottable(band.low), _plottable(band.high)
            axes.fill_between(band.steps, low, high, color=colour, alpha=0.14, linewidth=0)
        axes.plot(band.steps, _plottable(band.mean), color=colour, linewidth=1.4, marker=marker, markersize=3)
    return _as_uri(axes)


def against_parameter(complete: np.ndarray, stopped: np.ndarray, broken: np.ndarray, *, log_y: bool) -> str:
    """Plot rows of (parameter, mean, low, high), the best config first. Broken configs mark the top edge."""
    complete, stopped, broken = _plottable(complete), _plottable(stopped), _plottable(broken)
    x = np.concatenate([complete, stopped, broken])[:, 0]
    y = np.concatenate([complete, stopped])[:, 1]
    axes = _axes(log_x=spans_decades(x), log_y=_is_log(y, log_y), whole_x=bool((x == np.round(x)).all()))
    _points(axes, stopped, _FAINT, markerfacecolor="none")
    if len(complete) <= _MAX_VECTOR_POINTS and np.isfinite(complete[:, 2]).any():
        low, high = complete[:, 2], complete[:, 3]
        if axes.get_yscale() == "log":  # a t interval may reach below zero
            low = np.maximum(low, np.nanmin(y) / 2)
        axes.vlines(complete[:, 0], low, high, color=_POINT, alpha=0.35, linewidth=1.2)
    _points(axes, complete, _POINT)
    _points(axes, complete[:1], _BEST, markersize=8)
    if len(broken):
        broken[:, 1] = 1
        _points(axes, broken, _BROKEN, marker="x", transform=axes.get_xaxis_transform(), clip_on=False)
    return _as_uri(axes)


def trade_off(
    front: np.ndarray, others: np.ndarray, stopped: np.ndarray, *, log: Sequence[bool], staircase: Staircase | None
) -> str:
    """Plot rows of (x, y) for two objectives. The front's points come best first, and show their ranks."""
    front, others, stopped = _plottable(front), _plottable(others), _plottable(stopped)
    x, y = np.concatenate([front, others, stopped]).T
    axes = _axes(log_x=_is_log(x, log[0]), log_y=_is_log(y, log[1]), inches=(6.6, 4))
    axes.margins(0.09)
    _points(axes, stopped, _FAINT, markerfacecolor="none")
    _points(axes, others, _FAINT)
    if staircase:
        axes.step(*front[np.argsort(front[:, 0])].T, where=staircase, color=_BEST, alpha=0.5, linewidth=1.2)
    _points(axes, front, _BEST)
    for rank, point in enumerate(front[:_MAX_NUMBERED_POINTS], 1):
        axes.annotate(str(rank), tuple(point), (4, 4), textcoords="offset points", fontsize=8, color="#1d2430")
    return _as_uri(axes)


def _plottable(values: np.ndarray) -> np.ndarray:
    sizes = np.abs(values)
    return np.where(sizes < _LARGEST, np.sign(values) * np.maximum(sizes, 1 / _LARGEST), np.nan)


def _is_log(values: np.ndarray, wanted: bool) -> bool:
    finite = values[np.isfinite(values)]
    return spans_decades(finite) or bool(wanted and len(finite) and 0 < finite.min() <= finite.max() / 10)


def _points(axes: Axes, rows: np.ndarray, colour: str, **style: Any) -> None:
    many = len(rows) > _MAX_VECTOR_POINTS
    defaults: dict[str, Any] = {
        "marker": "o",
        "markersize": 2 if many else 4.5,
        "alpha": 0.4 if many else 0.9,
        "rasterized": many,
    }
    if len(rows):
        axes.plot(rows[:, 0], rows[:, 1], linestyle="", color=colour, **(defaults | style))


def _axes(*, log_x: bool, log_y: bool, whole_x: bool = False, inches: tuple[float, float] = (4.4, 2.7)) -> Axes:
    # Fixed margins and no minor ticks: automatic layout and ticks are most of what a small plot costs.
    axes = Figure(figsize=inches).add_axes((0.15, 0.1, 0.8, 0.86))
    axes.set(xscale="log" if log_x else "linear", yscale="log" if log_y else "linear")
    for axis, log, whole in ((axes.xaxis, log_x, whole_x), (axes.yaxis, log_y, False)):
        linear = MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole)
        axis.set_major_locator(LogLocator(numticks=6) if log else linear)
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelsize=8.5, labelcolor="#5b6472")
    axes.grid(color="#e8eaee", linewidth=0.7)
    axes.set_axisbelow(True)
    return axes


def _as_uri(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    svg = io.BytesIO()
    assert figure is not None
    FigureCanvasSVG(figure).print_figure(svg, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
