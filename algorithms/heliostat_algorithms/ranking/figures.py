"""Where the queries went: by pair, and by judge."""

from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm

from heliostat_algorithms.common.figures import new_figure, save_figure
from heliostat_algorithms.ranking.ranker import Ranking

_ITEMS_SHOWN, _JUDGES_SHOWN, _NAME_LENGTH = 40, 20, 28


def draw_ranking(ranking: Ranking, path: Path) -> None:
    document, order, arena = ranking.document(), ranking.order[:_ITEMS_SHOWN], ranking.arena
    figure = new_figure(12, 5.5)
    pairs, spend = figure.subplots(1, 2, width_ratios=[3, 2])
    status = document["status"].capitalize()
    figure.suptitle(f"{status}, by {document['kind_of_judges']} judges. {document['explanation']}")

    made = np.triu((arena.made + arena.made.T)[np.ix_(order, order)])
    if made.any():
        norm = LogNorm(made[made > 0].min() / 2, made.max())
        image = pairs.imshow(np.ma.masked_equal(made, 0), cmap="summer_r", norm=norm)
        figure.colorbar(image, ax=pairs, label="queries", shrink=0.8)
    is_open = ranking.is_disputed | ~ranking.graph.beats[np.ix_(order, order)]
    rows, columns = np.nonzero(np.triu(is_open, 1))
    pairs.scatter(columns, rows, 400 / max(len(order), 4), "C3", marker="x")
    names = [name[:_NAME_LENGTH] for name in document["order"][:_ITEMS_SHOWN]]
    pairs.set_xticks(range(len(names)), names, rotation=45, ha="right", fontsize=8, parse_math=False)
    pairs.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)
    pairs.set_title("Pairs, best item first (× is open)", fontsize=10)

    judges = sorted(document["judges"], key=lambda judge: judge["queries"])[-_JUDGES_SHOWN:]
    bars = spend.barh(range(len(judges)), [judge["queries"] for judge in judges])
    prices = [f"${judge['dollars']:.3g}" if judge["dollars"] else "" for judge in judges]
    spend.bar_label(bars, prices, padding=3, fontsize=8, parse_math=False)
    labels = [judge["name"][:_NAME_LENGTH] for judge in judges]
    spend.set_yticks(range(len(judges)), labels, fontsize=8, parse_math=False)
    spend.set(xlabel="queries", xmargin=0.15)
    spend.set_title("Judges", fontsize=10)
    save_figure(figure, path)
