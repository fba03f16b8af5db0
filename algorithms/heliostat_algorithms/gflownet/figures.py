"""A sampler's law beside its target, and a sweep's front of length against error."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from heliostat_algorithms.common.figures import new_figure, save_figure
from heliostat_algorithms.gflownet.evaluation import Evaluation
from heliostat_algorithms.gflownet.spaces import Hypergrid


def draw_law(evaluation: Evaluation, law: np.ndarray, path: Path) -> None:
    figure = new_figure(7.5, 3.4)
    space, target = evaluation.problem.space, evaluation.target
    assert target is not None
    if isinstance(space, Hypergrid) and space.dimensions > 1:
        planes = [each.reshape(space.size, space.size, -1).sum(2) for each in (target, law)]
        pair = figure.subplots(1, 2)
        for axes, plane, title in zip(pair, planes, ("R / Z", "The sampler"), strict=True):
            image = axes.imshow(plane.T, origin="lower", vmin=0, vmax=np.max(planes))
            axes.set(title=title, xlabel="first coordinate", ylabel="second coordinate")
        figure.colorbar(image, ax=pair, label="probability")
    else:
        axes = figure.subplots()
        if (wanted := evaluation.statistic_target) is not None:
            axes.bar(np.arange(len(wanted)) - 0.2, wanted, 0.4, color="0.6", label="R / Z")
            axes.bar(np.arange(len(wanted)) + 0.2, evaluation.law_of_statistic(law), 0.4, label="the sampler")
            axes.set(xlabel="statistic (of permutations: fixed points)", ylabel="probability")
        else:
            ends = [target[target > 0].min(), target.max()]
            axes.loglog(ends, ends, color="0.6", label="exact")
            axes.scatter(target[target > 0], law[target > 0], s=12, label="a state", zorder=2)
            axes.set(xlabel="R / Z", ylabel="the sampler's probability")
        axes.legend(frameon=False)
    save_figure(figure, path)


def draw_front(points: Mapping[str, tuple[float, float]], front: list[str], shortest: float, path: Path) -> None:
    """Draw each config at its point of length and error, and join those of the front."""
    figure = new_figure(6.5, 4)
    axes = figure.subplots()
    axes.loglog(*zip(*sorted(points[name] for name in front), strict=True), "o-", label="the front")
    if beaten := [point for name, point in points.items() if name not in front]:
        axes.loglog(*zip(*beaten, strict=True), "o", color="0.6", label="beaten on both")
    for name in points if len(points) <= 12 else front[:12]:
        axes.annotate(name, points[name], (5, 5), textcoords="offset points", fontsize=8, parse_math=False)
    if np.isfinite(shortest):
        axes.axvline(shortest, linestyle="--", color="0.4", label="the shortest exact sampler")
    axes.set(xlabel="expected length of a walk", ylabel="error")
    axes.margins(0.2)
    axes.xaxis.set_major_formatter("{x:g}")
    if np.ptp(np.log10(axes.get_xlim())) < 1:
        axes.xaxis.set_minor_formatter("{x:g}")
    axes.legend(frameon=False)
    save_figure(figure, path)
