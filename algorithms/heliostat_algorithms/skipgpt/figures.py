"""The skip map: what the routers skip, by layer, by position and by token."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from heliostat_algorithms.common.figures import new_figure, save_figure

_SHOWN_TOKENS = 64


def draw_skip_map(gates: NDArray[np.bool_], tokens: Sequence[str], path: Path) -> None:
    """Draw `gates`, [modules, windows, tokens] and true where a module ran. `tokens` spells the first window."""
    skipped = ~gates
    blocks = np.arange(len(gates) // 2)
    figure = new_figure(11, 8)
    axes = figure.subplot_mosaic([["layer", "position"], ["token", "token"]], height_ratios=[2, 3])

    rates = skipped.mean(axis=(1, 2))
    axes["layer"].bar(blocks - 0.2, rates[0::2], 0.4, label="attention")
    axes["layer"].bar(blocks + 0.2, rates[1::2], 0.4, label="MLP")
    axes["layer"].set(title="By layer", xlabel="block", ylabel="tokens that skip the module", ylim=(0, 1))
    axes["layer"].xaxis.set_major_locator(MaxNLocator(integer=True))
    axes["layer"].legend(frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.18))

    axes["position"].plot(skipped[0::2].mean(axis=(0, 1)))
    axes["position"].plot(skipped[1::2].mean(axis=(0, 1)))
    axes["position"].set(title="By position", xlabel="position in the window", ylabel="modules skipped")
    for name in ("layer", "position"):
        axes[name].yaxis.set_major_formatter(PercentFormatter(1.0, decimals=0))

    shown = [token.encode("unicode_escape").decode()[:14] for token in tokens[:_SHOWN_TOKENS]]
    extent = (-0.5, len(shown) - 0.5, -0.5, len(blocks) - 0.5)
    colours = np.ones((len(gates), len(shown), 3))
    colours[0::2][skipped[0::2, 0, : len(shown)]] = (0.12, 0.47, 0.71)
    colours[1::2][skipped[1::2, 0, : len(shown)]] = (1.0, 0.5, 0.05)
    axes["token"].imshow(colours, aspect="auto", origin="lower", extent=extent, interpolation="nearest")
    axes["token"].set(title="By token, in one held-out window (coloured: skipped)", ylabel="block")
    axes["token"].set_xticks(range(len(shown)), shown, rotation=90, fontsize=7, parse_math=False)
    axes["token"].yaxis.set_major_locator(MaxNLocator(integer=True))
    save_figure(figure, path)
