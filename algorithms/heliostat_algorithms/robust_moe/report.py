"""A trial's table, figure and predictions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pyarrow import parquet

from heliostat_algorithms.common.classifiers import Label
from heliostat_algorithms.common.figures import save_figure
from heliostat_algorithms.robust_moe.config import RobustMoEConfig
from heliostat_algorithms.robust_moe.experiment import Figures, Outcome, dial_name
from heliostat_algorithms.robust_moe.measuring import RADII, Bench
from heliostat_algorithms.robust_moe.mixtures import Dual, Mixture

_COLUMNS = {
    "accuracy": "clean",
    "robust_accuracy": "route-aware",
    "plain_accuracy": "plain PGD",
    "experts_attacked": "experts attacked",
    "router_attacked": "router attacked",
}
_CLEAR_GAP = 0.05


def weak_point(found: Figures) -> str:
    if "router_attacked" not in found:
        return ""
    router, experts = found["router_attacked"], found["experts_attacked"]
    weaker = "experts" if experts < router else "router"
    if abs(router - experts) <= _CLEAR_GAP:
        weaker = "neither alone"
    return f"{weaker}; far worse together" if found["robust_accuracy"] < min(router, experts) / 2 else weaker


def table(audits: Mapping[str, Figures]) -> list[dict[str, Any]]:
    rows = []
    for name, found in audits.items():
        loads = " ".join(f"{100 * value:.0f}" for key, value in found.items() if key.endswith("/load"))
        cells = {title: round(found[key], 3) if key in found else "" for key, title in _COLUMNS.items()}
        rows.append({"model": name, **cells, "weak point": weak_point(found), "loads, %": loads})
    return rows


def summary(outcome: Outcome) -> list[dict[str, Any]]:
    """The table of test audits, with each candidate's route-aware validation accuracy, and which was delivered."""
    rows = table(outcome.audits)
    for row in rows:
        score = outcome.candidates.get(row["model"])
        row["validation"] = "" if score is None else round(score, 3)
        row["delivered"] = "yes" if row["model"] == outcome.method else ""
    return rows


def write_predictions(bench: Bench, model: Mixture | Dual, classes: Sequence[Label], path: Path) -> None:
    """Write the predictions in the order of the data. A radius is null where the model has no certificate."""
    found, names = bench.predict(model), bench.images.names
    columns = {
        "image": bench.rows if names is None else np.array(names)[bench.rows],
        "prediction": [classes[place] if place < len(classes) else None for place in found["class"]],
        "expert": found["expert"],
        "radius": found.get("radius", pa.nulls(len(bench.rows), pa.float32())),
    }
    parquet.write_table(pa.table(columns).take(np.argsort(bench.rows)), path)


def draw(config: RobustMoEConfig, audits: Mapping[str, Figures], path: Path) -> None:
    figure = Figure(figsize=(14, 4.2))
    figure.subplots_adjust(0.045, 0.13, 0.99, 0.92, 0.2)
    bars, dial, certified = figure.subplots(1, 3, width_ratios=[5, 3, 3])
    for place, (key, title) in enumerate(_COLUMNS.items()):
        heights = [audits[name].get(key, np.nan) for name in config.methods]
        bars.bar(np.arange(len(heights)) + 0.16 * (place - 2), heights, 0.16, label=title)
    bars.set_xticks(range(len(config.methods)), config.methods, fontsize="small")
    bars.set(title=f"Audit at eps = {config.attack.eps:.3g}", ylabel="accuracy", ylim=(0, 1.18))
    _draw_dial(dial, config, audits)
    for name in config.methods:
        if "certified_accuracy" in audits[name]:
            shares = [audits[name][f"certified/{radius:g}_of_255"] for radius in RADII]
            certified.plot([0, *RADII], [audits[name]["accuracy"], *shares], marker=".", label=name)
    certified.set(title="Certified accuracy", xlabel="radius, in 255ths")
    for axes in figure.axes:
        if axes.has_data():
            axes.legend(fontsize="small", frameon=False, ncols=3 if axes is bars else 1)
        else:
            axes.text(0.5, 0.5, "None for this model", ha="center")
    save_figure(figure, path, dpi=85)


def _draw_dial(axes: Axes, config: RobustMoEConfig, audits: Mapping[str, Figures]) -> None:
    axes.set(title=f"The dual model, mixing {config.dual.mix}", xlabel="alpha")
    alphas = sorted({*config.dual.dial, config.dual.alpha})
    if dial_name(alphas[0]) not in audits:
        return
    for key, title in list(_COLUMNS.items())[:3]:
        (line,) = axes.plot(alphas, [audits[dial_name(alpha)][key] for alpha in alphas], marker=".", label=title)
        if "joint" in audits:
            label = "after JTDMoE" if key == "plain_accuracy" else None
            axes.plot(config.dual.alpha, audits["joint"][key], "*", color=line.get_color(), markersize=10, label=label)
    axes.set_ylim(0, 1)
