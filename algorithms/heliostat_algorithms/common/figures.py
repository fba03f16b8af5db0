"""The look that the methods' figures share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> Figure:
    """A figure of this size in inches, whose panels make room for their labels."""
    return Figure(figsize=(width, height), layout="constrained")


def labelled_grid(
    cells: Mapping[tuple[float, float], tuple[float, str]], ticks: str = "g", **text_style: Any
) -> tuple[Figure, Axes, np.ndarray]:
    """Start a map of a sweep over two fields, from each (x, y)'s value and text. `ticks` is a number format.

    Also returns the values as [y, x], with NaN where there is none, for `axes.imshow(values, origin="lower")`.
    """
    xs, ys = (sorted(set(axis)) for axis in zip(*cells, strict=True))
    figure = new_figure(2.5 + 0.9 * min(len(xs), 12), 1.6 + 0.65 * min(len(ys), 12))
    axes = figure.subplots()
    values = np.full((len(ys), len(xs)), np.nan)
    for (x, y), (value, text) in cells.items():
        row = ys.index(y)
        column = xs.index(x)
        values[row, column] = value
        axes.text(column, row, text, ha="center", va="center", **text_style)
    axes.set_xticks(range(len(xs)), [format(x, ticks) for x in xs])
    axes.set_yticks(range(len(ys)), [format(y, ticks) for y in ys])
    return figure, axes, values


def save_figure(figure: Figure, path: Path, dpi: int = 110) -> None:
    """Write the figure. Panels lose their top and right edges, unless they show an image."""
    for axes in figure.axes:
        if not axes.images:
            axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=dpi)
