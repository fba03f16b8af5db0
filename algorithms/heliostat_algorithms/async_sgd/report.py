"""A trial's tables and files, and its figure of the delays and of the error against arrivals and time."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from pyarrow import csv

from heliostat_algorithms.async_sgd.comparison import Curve, Standing
from heliostat_algorithms.async_sgd.config import AsyncSGDConfig
from heliostat_algorithms.async_sgd.experiment import QUANTILES, Outcome
from heliostat_algorithms.async_sgd.trace_files import write_record
from heliostat_algorithms.async_sgd.traces import Trace
from heliostat_algorithms.common.figures import new_figure, save_figure

Row = dict[str, Any]


def run_label(config: AsyncSGDConfig) -> str:
    suffix = "" if config.optimizer == "sgd" else f"+{config.optimizer}"
    return f"this run: {config.method}{suffix}"


def ranking(config: AsyncSGDConfig, outcome: Outcome) -> list[Row]:
    """Return the table's rows: the trial's own method, and then the baselines, best first."""
    own = {"method": run_label(config), "error": outcome.curve.errors[-1], "used": f"{outcome.accepted.mean():.0%}"}
    rows = [own, *map(_row, sorted(outcome.standings, key=lambda standing: standing.median))]
    delivered = outcome.delivery.baseline or own["method"]
    rows = [row | {"delivered": "yes"} if row["method"] == delivered else row for row in rows]
    rows += [{"method": name, "setting": "not run: the trace has no job times"} for name in outcome.left_out]
    order = "method", "error", "worst", "diverged", "used", "setting", "delivered"
    columns = [name for name in order if any(name in row for row in rows)]
    return [{name: row.get(name, "") for name in columns} for row in rows]


def _row(standing: Standing) -> Row:
    setting = " ".join(f"{name}={value:.4g}" for name, value in standing.setting.items()) or "from theory"
    return {
        "method": standing.name,
        "error": standing.median,
        "worst": max(standing.errors),
        "diverged": f"{standing.diverged} of {len(standing.errors)}",
        "used": f"{standing.used_share:.0%}",
        "setting": f"{setting} (edge of grid)" if standing.at_grid_edge else setting,
    }


def batch_sizes(trace: Trace) -> list[Row]:
    """For B = 1, 2, 4, …: the updates that Algorithm 1 is sure of, those that it makes, and the work it discards."""
    rows, sources = [], trace.source_rounds.tolist()
    for size in (2**power for power in range(min(len(trace), 1024).bit_length())):
        held_since = used = 0
        for round, source in enumerate(sources):
            if source >= held_since:
                used += 1
                if used % size == 0:
                    held_since = round + 1
        updates = {"guaranteed_updates": trace.guaranteed_updates(size), "updates": used // size}
        rows.append({"accumulation": size, **updates, "discarded_share": 1 - used / len(trace)})
    return rows


def write_files(config: AsyncSGDConfig, outcome: Outcome, folder: Path) -> None:
    write_record(outcome.trace, outcome.accepted, folder / "record.csv")
    constants = [{"constant": name, **constant._asdict()} for name, constant in outcome.constants.items()]
    tables = {"batch_sizes": batch_sizes(outcome.trace), "constants": constants}
    if outcome.lost_jobs:
        tables["lost_jobs"] = [dict(zip(("round", "worker", "job"), job, strict=True)) for job in outcome.lost_jobs]
    for name, rows in tables.items():
        csv.write_csv(pa.Table.from_pylist(rows), folder / f"{name}.csv")
    draw_run(outcome, run_label(config), folder / "delays_and_errors.png")


def draw_run(outcome: Outcome, label: str, path: Path) -> None:
    figure = new_figure(13, 4.8)
    delays, by_arrivals, by_time = figure.subplots(1, 3)
    _draw_delays(delays, outcome.trace)
    _draw_errors(by_arrivals, outcome, label, "rounds")
    by_arrivals.set(title="Error against arrivals", xlabel="gradients that arrived", ylabel="error")
    if outcome.curve.seconds:
        _draw_errors(by_time, outcome, label, "seconds")
        by_time.set(title="Error against time", xlabel="seconds")
    else:
        by_time.set_axis_off()
        by_time.text(0.5, 0.5, "The trace has no times.", ha="center")
    figure.legend(*by_arrivals.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    save_figure(figure, path, dpi=90)


def _draw_delays(axes: Axes, trace: Trace) -> None:
    values, counts = np.unique(trace.delays, return_counts=True)
    at_least = counts[::-1].cumsum()[::-1] / len(trace)
    axes.step(values, at_least, where="pre", color="black")
    for name, share in QUANTILES.items():
        delay = trace.quantile(share)
        axes.plot(delay, at_least[values == delay][0], "o", label=f"{name}: {delay:,}")
    axes.axvline(trace.delays.mean(), color="grey", linestyle=":", label=f"mean: {trace.delays.mean():.1f}")
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    axes.set(title="Delays", xlabel="delay in rounds", ylabel="share of arrivals at least this late", yscale="log")
    axes.set_xlim(left=0)
    axes.legend(frameon=False, loc="upper right")


def _draw_errors(axes: Axes, outcome: Outcome, label: str, against: str) -> None:
    """Plot each error curve. A diverging one leaves the top of the panel, and does not squash the others."""
    ceiling = 3 * outcome.start_error
    curves: list[tuple[str, Curve, dict[str, Any]]] = [(label, outcome.curve, {"color": "black", "linewidth": 2.5})]
    for standing in outcome.standings:
        style = "--" if standing.name.startswith(("delay_free", "synchronous")) else "-"
        curves.append((standing.name, standing.curve, {"linestyle": style, "linewidth": 1.4}))
    for name, curve, look in curves:
        errors = np.minimum(np.nan_to_num(curve.errors, nan=np.inf), 1e3 * ceiling)
        axes.plot(getattr(curve, against), errors, label=name, **look)
    shown = [error for _, curve, _ in curves for error in curve.errors if 0 < error < ceiling]
    axes.set(xscale="log", yscale="log", ylim=(min(shown, default=ceiling / 10) / 2, ceiling))
    if (first := float(np.median([getattr(curve, against)[0] for _, curve, _ in curves]))) > 0:
        axes.set_xlim(left=0.8 * first)  # synchronous SGD makes few rounds, so its curve begins far earlier
