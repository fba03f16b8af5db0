"""What a trial leaves for people: a table, a figure and the predictions on held-out rows."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from matplotlib.ticker import PercentFormatter

from heliostat_algorithms.common.figures import new_figure, save_figure
from heliostat_algorithms.elmo.evaluation import COMMONEST, DEPTH, Scored, hits_of, prediction_columns
from heliostat_algorithms.elmo.reading import are_texts
from heliostat_algorithms.elmo.tagger import Tagger

_HEADINGS = {
    "precision_at_1": "P@1",
    "precision_at_3": "P@3",
    "precision_at_5": "P@5",
    "ndcg_at_5": "nDCG@5",
    "psp_at_1": "PSP@1",
    "psp_at_5": "PSP@5",
}
_FLOOR = "commonest labels"


def write(tagger: Tagger, scores: dict[str, dict[str, Scored]], folder: Path) -> list[dict[str, Any]]:
    """Write predictions and a figure, and return the table in points. `scores` is by split, then by head's prefix."""
    names, table = {"": f"{tagger.head.config.format} (saved)", COMMONEST: _FLOOR}, []
    for split, by_prefix in scores.items():
        pq.write_table(_predictions(tagger, by_prefix[""]), folder / f"{split}.parquet")
        heads = {names.get(prefix, prefix.rstrip("/")): scored for prefix, scored in by_prefix.items()}
        for name, scored in heads.items():
            points = {heading: round(100 * scored.metrics[metric], 2) for metric, heading in _HEADINGS.items()}
            table.append({"split": split, "head": name, **points})
    _draw(heads, split, folder / "accuracy.png")
    return table


def _predictions(tagger: Tagger, scored: Scored) -> pa.Table:
    """Each row's best labels, and which of them are right."""
    split, rows = scored.split, tagger.named(scored.ranked, scored.probabilities)
    hits = hits_of(scored.ranked, split.truth).tolist()
    correct = pa.array([each[: len(row)] for each, row in zip(hits, rows, strict=True)], pa.list_(pa.bool_()))
    texts = {"text": pa.array(split.inputs, pa.string())} if are_texts(split.inputs) else {}
    return pa.table(texts | prediction_columns(rows) | {"correct": correct})


def _draw(heads: dict[str, Scored], split: str, path: Path) -> None:
    figure = new_figure(11, 4.2)
    overall, by_frequency = figure.subplots(1, 2)
    first = next(iter(heads.values()))
    width = 0.8 / len(heads)
    for number, (name, scored) in enumerate(heads.items()):
        shift, colour = (number + 0.5) * width - 0.4, "0.75" if name == _FLOOR else f"C{number}"
        values = [scored.metrics[each] for each in _HEADINGS]
        recalls = [share for share, _ in scored.recall.values()]
        overall.bar(np.arange(len(values)) + shift, values, width, color=colour, label=name)
        by_frequency.bar(np.arange(len(recalls)) + shift, recalls, width, color=colour)

    overall.set_xticks(range(len(_HEADINGS)), _HEADINGS.values())
    overall.set_title(f"On {len(first.split):,} {split} rows")
    bands = [f"{band}\n({pairs:,})" for band, (_, pairs) in first.recall.items()]
    by_frequency.set_xticks(range(len(bands)), bands)
    by_frequency.set(title=f"True labels found in the top {DEPTH}", xlabel="training rows of the label (true pairs)")
    for axes in overall, by_frequency:
        axes.yaxis.set_major_formatter(PercentFormatter(1.0))
    figure.legend(loc="outside lower center", ncols=min(len(heads), 5), frameon=False)
    save_figure(figure, path, dpi=100)
