"""A contact sheet: seed images, and what adding and erasing each class made of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from heliostat_algorithms.common.figures import new_figure
from heliostat_algorithms.common.images import Images
from heliostat_algorithms.ucdm.pairs import Pairs

_COLUMNS, _MOST_CLASSES = 14, 4


def draw_contact_sheet(images: Images, pairs: Pairs, classes: Sequence[str], path: Path) -> None:
    shown = np.arange(min(_COLUMNS, len(images.pixels)))
    rows = {"seed": images.batch(shown).numpy()}
    for number, name in enumerate(classes[:_MOST_CLASSES]):
        rows[f"add {name}"] = pairs.positives[shown, number] / 255
        rows[f"erase {name}"] = pairs.negatives[shown, number] / 255
    figure = new_figure(0.6 * len(shown) + 1.2, 0.66 * len(rows))
    for axes, (title, row) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        coloured = np.broadcast_to(row, (len(row), 3, *row.shape[2:]))
        framed = np.pad(coloured, [(0, 0), (0, 0), (0, 0), (0, 1 + row.shape[3] // 32)], constant_values=1)
        axes.imshow(np.concatenate(list(framed), 2).transpose(1, 2, 0), interpolation="nearest")
        axes.set_ylabel(title[:24], rotation=0, ha="right", va="center", parse_math=False)
        axes.set(xticks=[], yticks=[], frame_on=False)
    figure.savefig(path, dpi=110, bbox_inches="tight")
