"""Draw a placement, and how well a sweep's training circuits transfer."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.patches import Rectangle

from heliostat_algorithms.chip_placement.circuit import Circuit
from heliostat_algorithms.common.figures import labelled_grid, new_figure, save_figure

_MOST_NAMES, _MOST_WIRES = 60, 5000


def draw_placement(circuit: Circuit, path: Path) -> None:
    figure = new_figure(6.5, 6.5)
    axes = figure.subplots()
    axes.add_patch(Rectangle(circuit.die[0], *np.ptp(circuit.die, axis=0), fill=False))
    for chosen, colour in (circuit.movable, "#a6c8e8"), (circuit.obstacles, "0.65"):
        boxes = [Rectangle(circuit.corners[each], *circuit.sizes[each]) for each in np.flatnonzero(chosen)]
        axes.add_collection(PatchCollection(boxes, facecolor=colour, edgecolor="#1f4e79", linewidth=0.6))
    pins = circuit.centres[circuit.pin_objects] + circuit.pin_offsets
    wires = np.stack([pins[circuit.net_starts[circuit.pin_nets]], pins], 1)[:: 1 + len(pins) // _MOST_WIRES]
    alpha = min(0.6, 8 / (1 + len(wires)) ** 0.55)
    axes.add_collection(LineCollection(list(wires), color="#c0392b", linewidth=0.5, alpha=alpha))
    axes.plot(*circuit.centres[circuit.fixed & ~circuit.obstacles].T, "s", color="0.2", markersize=2)
    for each in np.flatnonzero(circuit.movable) if circuit.movable.sum() <= _MOST_NAMES else ():
        name = circuit.names[each].encode(errors="replace").decode()[-12:]
        x, y = circuit.centres[each]
        axes.text(x, y, name, ha="center", va="center", fontsize=6, parse_math=False)
    axes.set(aspect="equal", title=f"{circuit.movable.sum():,} objects, HPWL {circuit.hpwl():,.6g}")
    axes.autoscale_view()
    axes.spines[:].set_visible(False)
    save_figure(figure, path)


def draw_transfer(excess: Mapping[tuple[int, float], float], path: Path) -> None:
    """Draw, by the generator's candidates and scale, how much longer the wires are than the best model's."""
    cells = {
        (scale, float(count)): (share, f"+{share:.1%}" if np.isfinite(share) else "")
        for (count, scale), share in excess.items()
    }
    figure, axes, table = labelled_grid(cells)
    axes.imshow(table, cmap="Oranges", vmin=0, vmax=1.6 * np.nanmax(table) or 1, aspect="auto", origin="lower")
    axes.set(xlabel="generator.scale", ylabel="generator.candidates", title="Legal HPWL above the best")
    save_figure(figure, path)
