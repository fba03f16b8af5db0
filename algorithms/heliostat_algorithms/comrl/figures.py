"""Where the encoder is unsure, and where the agent went."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import LogNorm

from heliostat_algorithms.common.figures import new_figure, save_figure
from heliostat_algorithms.comrl.episodes import Played
from heliostat_algorithms.comrl.logs import Logs
from heliostat_algorithms.comrl.network import Network

_ROWS, _MOST_TASKS = 6000, 10


@torch.no_grad()
def draw_map(
    network: Network, logs: Logs, episodes: Mapping[str, Sequence[Played]], goals: np.ndarray | None, path: Path
) -> None:
    """Draw the logs and each task's two episodes. Observations of more than two numbers are shown by their PCA."""
    tasks, layout = network.settings.train_tasks, logs.layout
    rows = np.concatenate(logs.draw(tasks, (-(-_ROWS // len(tasks)),), np.random.default_rng(0)))
    seen, is_flat = layout.split(rows)[3], layout.observations <= 2
    basis = np.eye(seen.shape[1], 2) if is_flat else np.linalg.svd(seen - seen.mean(0), full_matrices=False)[2][:2].T
    titles = ["Logs of the training tasks", *(["First episodes (z = 0)", "Second episodes"] if episodes else [])]
    figure = new_figure(3.6 * len(titles) + 1.2, 3.3)
    (panels,) = figure.subplots(1, len(titles), sharex=True, sharey=True, squeeze=False)
    if network.settings.has_variance:
        variances = network.embed(torch.from_numpy(rows))[1].numpy()
        cells = panels[0].hexbin(*(seen @ basis).T, variances, gridsize=28, norm=LogNorm(), cmap="magma")
        figure.colorbar(cells, ax=panels[0], label="mean variance", location="left")
    else:
        panels[0].scatter(*(seen @ basis).T, s=1, color="0.5")
    shown = list(episodes.values())[:_MOST_TASKS]
    colours = colormaps["turbo"](np.linspace(0.05, 0.95, len(shown)))
    for number, (pair, colour) in enumerate(zip(shown, colours, strict=True)):
        for axes, played in zip(panels[1:], pair, strict=True):
            before, _, _, after, _ = layout.split(played.rows[0, played.mask[0]])
            axes.plot(*(np.vstack([before[:1], after]) @ basis).T, color=colour, linewidth=1.2)
            if goals is not None:
                axes.plot(*goals[number], "*", color=colour, markersize=10)
    for axes, title in zip(panels, titles, strict=True):
        axes.set(title=title, xlabel="obs[0]" if is_flat else "first component")
    panels[0].set_ylabel("obs[1]" if is_flat else "second component")
    save_figure(figure, path, dpi=100)
