"""The held-out scores, and whether the bandit's features predicted anything."""

from collections.abc import Mapping
from pathlib import Path

from heliostat_algorithms.common.figures import new_figure, save_figure
from heliostat_algorithms.exemplar_selection.bandit import Rule
from heliostat_algorithms.exemplar_selection.selection import LABELS, Selected, interval

RULE_LABELS = {"case": "CASE", "lingape": "m-LinGapE", "uniform": "Uniform pulls"}


def draw_selection(selected: Selected, path: Path) -> None:
    figure = new_figure(11, 4)
    held_out, fit = figure.subplots(1, 2, width_ratios=[4, 3])
    figure.suptitle(selected.name, parse_math=False)
    for place, (name, row) in enumerate(selected.rows.items()):
        score, low, high = interval(row.scores)
        held_out.errorbar(score, place, xerr=(high - low) / 2, fmt="o", color="C3" if name == "selected" else "C0")
    labels = [LABELS[name] + (f"\n{row.calls:,} calls" if row.calls else "") for name, row in selected.rows.items()]
    held_out.set_yticks(range(len(labels)), labels)
    held_out.set(title="Test items, with 95% intervals", xlabel="score", ylim=(len(labels) - 0.5, -0.5))

    surrogate = selected.searched.surrogate
    fit.scatter(surrogate.predictions, surrogate.rewards, 16, alpha=0.6, linewidths=0)
    if surrogate.r_squared:
        fit.axline((surrogate.rewards.mean(),) * 2, slope=1, color="0.6", linewidth=1)
    fit.set(title=selected.route, xlabel="a set's reward, predicted from the other sets")
    fit.set(ylabel=f"its reward on {surrogate.items} validation items")
    save_figure(figure, path)


def draw_rules(results: Mapping[Rule, Mapping[str, float]], path: Path) -> None:
    figure = new_figure(9, 2.8)
    figure.suptitle("A synthetic linear bandit")
    for axes, name in zip(figure.subplots(1, 2, sharey=True), ("pulls", "gap_indices"), strict=True):
        bars = axes.barh([RULE_LABELS[rule] for rule in results], [each[name] for each in results.values()])
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(xlabel=name.replace("_", " "), xticks=[], xmargin=0.25)
    save_figure(figure, path)
