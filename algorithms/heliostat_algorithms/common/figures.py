"""The look that the methods' figures share."""

from pathlib import Path

from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> Figure:
    """A figure of this size in inches, whose panels make room for their labels."""
    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Figure, path: Path, dpi: int = 110) -> None:
    """Write the figure. Panels lose their top and right edges, unless they show an image."""
    for axes in figure.axes:
        if not axes.images:
            axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=dpi)
