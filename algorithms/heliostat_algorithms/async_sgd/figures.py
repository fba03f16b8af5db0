"""The delays with their quantiles, and the error against arrivals and against time."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from heliostat_algorithms.async_sgd.comparison import Curve
from heliostat_algorithms.async_sgd.experiment import QUANTILES, Outcome
from heliostat_algorithms.async_sgd.traces import Trace
from heliostat_algorithms.common.figures import new_figure, save_figure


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
    """A diverging curve leaves the top of the panel, and does not squash the others."""
    ceiling = 3 * outcome.start_error
    curves: list[tuple[str, Curve, dict[str, Any]]] = [(label, outcome.curve, {"color": "black", "linewidth": 2.5})]
    for standing in outcome.standings:
        style = "--" if standing.name.startswith(("delay_free", "synchronous")) else "-"
        curves.append((standing.name, standing.curve, {"linestyle": style, "linewidth": 1.4}))
    for name, curve, look in curves:
        errors = np.minimum(np.nan_to_num(curve.errors, nan=np.inf), 1e3 * ceiling)
        axes.plot(getattr(curve, against), errors, label=name, **look)
    lowest = min(
        (error for _, curve, _ in curves for error in curve.errors if 0 < error < ceiling), default=ceiling / 10
    )
    axes.set(xscale="log", yscale="log", ylim=(lowest / 2, ceiling))
    if (first := float(np.median([getattr(curve, against)[0] for _, curve, _ in curves]))) > 0:
        axes.set_xlim(left=0.8 * first)  # synchronous SGD makes few rounds, so its curve begins far earlier
