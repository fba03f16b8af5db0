"""A trial's table, its explanations as files, and the pictures of both."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib import colormaps
from matplotlib.figure import Figure
from pyarrow import parquet

from heliostat_algorithms.common.figures import new_figure, save_figure
from heliostat_algorithms.infocons.config import InfoConsConfig
from heliostat_algorithms.infocons.experiment import Outcome
from heliostat_algorithms.infocons.explainer import Explanation
from heliostat_algorithms.infocons.refining import CURVE_STEPS

_COLOURS, _PICTURED, _MOST_DOTS = colormaps["viridis"], 6, 2000
_COLUMNS = (
    "faithfulness",
    "deletion",
    "iterated_deletion",
    "perturbation",
    "coherence",
    "auroc",
    "above_decoy",
    "seconds",
)
_PLY_TYPES = {"<f8": "double", "<f4": "float", "<i4": "int", "|u1": "uchar"}


def table(outcome: Outcome) -> list[dict[str, Any]]:
    """Return a row for each scorer. `deletion` and `perturbation` are the accuracy left, so lower is better.

    `validation` is a candidate's faithfulness on the validation clouds, which decides the one `delivered`.
    """
    columns = [name for name in _COLUMNS if name in outcome.scorers["infocons"]]
    rows: list[dict[str, Any]] = [{"scores": "nothing deleted", "deletion": outcome.accuracy}]
    for name, found in outcome.scorers.items():
        delivered = "yes" if name == outcome.explainer.card.method else ""
        rows.append({"scores": name, **found, "validation": outcome.candidates.get(name, ""), "delivered": delivered})
    rows += [{"scores": f"nothing deleted; tuned {kind}", "deletion": each[1]} for kind, each in outcome.tuned.items()]
    if outcome.lost_the_class:
        rows[1]["scores"] = "infocons (LOST THE CLASS: try a later layer, a lower beta or stop_gradient=false)"
    elif outcome.is_flat:
        rows[1]["scores"] = "infocons (FLAT: the mask closed everywhere, so the scores mean nothing; try noise=batch)"
    return [{name: row.get(name, "") for name in ("scores", *columns, "validation", "delivered")} for row in rows]


def _shades(scores: np.ndarray) -> np.ndarray:
    """Colours over the cloud's own range of scores."""
    lowest, highest = np.nanmin(scores), np.nanmax(scores)
    return _COLOURS((scores - lowest) / (highest - lowest or 1))


def write_ply(explanation: Explanation, path: Path) -> None:
    colours = (255 * _shades(explanation.scores)[:, :3]).astype("u1")
    columns = [*explanation.cloud.points.astype("<f8").T, *colours.T, explanation.scores, explanation.members]
    vertices = np.rec.fromarrays(columns, names="x,y,z,red,green,blue,score,concept")  # type: ignore[call-overload]
    properties = [f"property {_PLY_TYPES[vertices.dtype[name].str]} {name}" for name in vertices.dtype.names]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}", *properties, "end_header\n"]
    path.write_bytes("\n".join(header).encode() + vertices.tobytes())


def write_explanations(explanations: Iterable[Explanation], folder: Path) -> list[dict[str, Any]]:
    """A PLY for each cloud, a table of all their concepts, and a picture of the first few. Returns a row a cloud."""
    (folder / "explanations").mkdir(exist_ok=True)
    rows, concepts, pictured = [], [], []
    for number, each in enumerate(explanations):
        file = "explanations/" + re.sub(r"[^\w-]", "_", f"{number}-{each.cloud.name[-80:]}", flags=re.ASCII) + ".ply"
        write_ply(each, folder / file)
        rows.append({"cloud": each.cloud.name, "prediction": each.prediction, "probability": each.probability})
        concepts += [rows[-1] | {"file": file, "concept": n, **asdict(one)} for n, one in enumerate(each.concepts)]
        if number < _PICTURED:
            pictured.append(each)
    if pictured:
        parquet.write_table(pa.Table.from_pylist(concepts), folder / "concepts.parquet")
        _draw_clouds(pictured, folder / "explanations.png")
    return rows


def _draw_clouds(explanations: Sequence[Explanation], path: Path) -> None:
    figure = Figure(figsize=(2.3 * len(explanations) + 0.4, 5))
    figure.subplots_adjust(0.02, 0, 1, 0.88, 0, 0)
    grid = figure.subplots(2, len(explanations), squeeze=False, subplot_kw={"projection": "3d"})
    for (above, below), each in zip(grid.T, explanations, strict=True):
        rows = each.cloud.usable[:: -(-len(each.cloud.usable) // _MOST_DOTS)]
        points, members = each.cloud.points[rows].astype(float), each.members[rows]
        points -= (points.min(axis=0) + points.max(axis=0)) / 2
        by_concept = np.array(["tab:red", "tab:orange", "gold", "silver"])[np.minimum(members, 3)]
        for axes, colours in ((above, _shades(each.scores)[rows]), (below, by_concept)):
            axes.scatter(*points.T, c=colours, s=5, linewidths=0, depthshade=False)
            limits = np.array([-0.75, 0.75]) * (np.abs(points).max() or 1)
            axes.set(xlim=limits, ylim=limits, zlim=limits, box_aspect=(1, 1, 1), facecolor="none")
            axes.set_axis_off()
        truth = "" if each.cloud.label is None else f"\nlabel: {str(each.cloud.label)[:24]}"
        above.set_title(f"{each.prediction[:24]} ({each.probability:.0%}){truth}", fontsize=10, parse_math=False)
    for height, text in ((0.66, "scores (yellow is high)"), (0.22, "top concepts (red first)")):
        figure.text(0.005, height, text, rotation=90, va="center", fontsize=9)
    save_figure(figure, path, dpi=85)


def draw_deletion(config: InfoConsConfig, outcome: Outcome, path: Path) -> None:
    figure = new_figure(7, 4)
    axes = figure.subplots()
    shares = np.linspace(0, config.deletion.share, CURVE_STEPS + 1)
    for name, found in outcome.scorers.items():
        curve = [outcome.accuracy, *(found[f"deletion_part_{n}"] for n in range(1, CURVE_STEPS)), found["deletion"]]
        colour, width = ("black", 2.5) if name == outcome.explainer.card.method else (None, 1.2)
        axes.plot(shares, curve, label=name, color=colour, linewidth=width)
    axes.set_title("Deletion test: lower is better")
    axes.set(xlabel="share of points deleted", ylabel="accuracy", ylim=(0, 1.02))
    figure.legend(loc="outside right center", frameon=False)
    save_figure(figure, path, dpi=90)
