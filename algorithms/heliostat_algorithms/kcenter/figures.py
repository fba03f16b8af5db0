"""Where the picks lie, and what each further pick buys."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from heliostat_algorithms.common.figures import save_figure
from heliostat_algorithms.kcenter.config import Metric
from heliostat_algorithms.kcenter.selecting import Selection

_MOST_DOTS, _LABELLED = 20_000, 8


def draw_selection(selection: Selection, metric: Metric, path: Path) -> None:
    figure = Figure(figsize=(12, 4.4))
    figure.subplots_adjust(left=0.06, right=0.99, bottom=0.12, top=0.92)
    scatter, curve = figure.subplots(1, 2, width_ratios=[3, 2])
    background = selection.coreset.points[:: -(-len(selection.coreset) // _MOST_DOTS)]
    both = np.vstack([background, selection.centres.points])
    flat = _degrees(both) if metric == "geo" else _principal_components(both)
    picks = flat[len(background) :]
    scatter.plot(*flat[: len(background)].T, ".", markersize=2, color="silver", label="coreset")
    scatter.plot(*picks.T, ".", markersize=3, color="tab:red", label="picked")
    for name, place in zip(selection.centres.names[:_LABELLED], picks, strict=False):
        scatter.annotate(ascii(str(name)[:24])[1:-1], place, fontsize="small", parse_math=False)
    across, up = ("longitude", "latitude") if metric == "geo" else ("first principal component", "second")
    scatter.set(title="The picks, with the ids of the first", xlabel=across, ylabel=up)

    counts = np.arange(1, len(selection.radii) + 1)
    curve.plot(counts, selection.radii, color="black", label="on the coreset")
    curve.plot(counts, selection.radii / 2, "--", color="tab:blue", label="no centres can do better")
    curve.plot(counts[-1], selection.radius, "o", color="tab:red", label=f"on all rows: {selection.radius:.4g}")
    curve.set(title="Radius", xlabel="rows picked", ylabel="km" if metric == "geo" else "distance", xscale="log")
    if selection.radii[-1] > 0:
        curve.set_yscale("log")
    for axes in figure.axes:
        axes.legend(loc="lower left", fontsize="small", edgecolor="none")
    save_figure(figure, path, dpi=90)


def _degrees(points: np.ndarray) -> np.ndarray:
    x, y, z = points.T
    return np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))


def _principal_components(points: np.ndarray) -> np.ndarray:
    centred = points - points.mean(axis=0)
    _, _, axes = np.linalg.svd(centred[:: -(-len(points) // 1000)], full_matrices=False)
    return np.pad(centred @ axes[:2].T, ((0, 0), (0, 2 - len(axes[:2]))))
