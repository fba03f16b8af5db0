"""Draw agreement against cost: every judge, and the front on held-out pairs."""

from pathlib import Path

from heliostat_algorithms.common.figures import new_figure, save_figure
from heliostat_algorithms.judge_tuning.tuning import BASELINE_LABELS, Tuned


def draw_front(tuned: Tuned, path: Path) -> None:
    figure = new_figure(11, 4.8)
    search, held_out = figure.subplots(1, 2, sharex=True, sharey=True)
    figure.suptitle(f"{len(tuned.rungs[0].scores):,} {tuned.kind} judges")
    for depth, rung in enumerate(tuned.rungs, start=1):
        promoted = tuned.rungs[depth].scores if depth < len(tuned.rungs) else {}
        ended = [scores for index, scores in rung.scores.items() if index not in promoted]
        costs = [1000 * each["dollars"] for each in ended]
        agreements = [each["agreement"] for each in ended]
        shade = str(0.85 - 0.6 * (depth - 1) / len(tuned.rungs))
        search.scatter(costs, agreements, 10, shade, linewidths=0, label=f"last seen on {rung.pairs} pairs")

    front = [tuned.rungs[-1].scores[index] for index in tuned.front]
    costs = [1000 * each["dollars"] for each in front]
    search.plot(costs, [each["agreement"] for each in front], "o-", drawstyle="steps-post", ms=4, label="front")
    for number, index in enumerate(tuned.front, start=1):
        scores, colour = tuned.test[index], "C3" if index == tuned.chosen else "C0"
        cost = 1000 * scores["dollars"]
        held_out.vlines(cost, scores["agreement_low"], scores["agreement_high"], colour, linewidth=1)
        held_out.scatter(cost, scores["agreement"], 18, colour, label="chosen" if index == tuned.chosen else None)
        place = (cost, scores["agreement_high"])
        held_out.annotate(str(number), place, (0, 2), textcoords="offset points", ha="center", fontsize=7)
    for name, style in ("random", ":"), ("longer", "--"):
        agreement = tuned.baselines[name]["agreement"]
        held_out.axhline(agreement, color="0.4", linestyle=style, linewidth=1, label=BASELINE_LABELS[name].lower())
    untuned = tuned.baselines["untuned"]
    held_out.scatter(1000 * untuned["dollars"], untuned["agreement"], 30, "C1", marker="x", label="untuned")

    search.set(title="Validation pairs", ylabel="agreement with the labels", xscale="log" if min(costs) else "linear")
    held_out.set(title="Test pairs: the front, numbered as in the table, with 95% intervals")
    for axes in search, held_out:
        axes.set_xlabel("dollars for 1,000 pairs")
        axes.title.set_fontsize(10)
        axes.legend(fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=4, frameon=False)
    save_figure(figure, path)
