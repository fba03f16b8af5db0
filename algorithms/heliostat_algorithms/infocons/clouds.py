"""A user's clouds, and the fixed-size views of them that a classifier sees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heliostat_algorithms.infocons.config import MIN_POINTS, ViewConfig
from heliostat_base.errors import UsageError


@dataclass(frozen=True)
class Cloud:
    name: str
    points: np.ndarray  # (points, 3), as in the file: any coordinates, and perhaps NaN
    label: int | str | None = None
    is_test: bool | None = None
    parts: np.ndarray | None = None  # a planted truth, as `Evaluation` takes it

    def placed(self, view: ViewConfig) -> np.ndarray:
        """All the points in the classifier's coordinates. Survey coordinates lose nothing, as this is in float64."""
        points, usable = self.points.astype(np.float64), self.usable
        if view.normalise or view.align:
            points = points - points[usable].mean(axis=0)
        if view.align:
            points = points @ np.linalg.eigh(points[usable].T @ points[usable])[1][:, ::-1]
        if view.normalise:
            points /= np.linalg.norm(points[usable], axis=1).max() or 1.0
        return points.astype(np.float32)

    @property
    def usable(self) -> np.ndarray:
        rows = np.flatnonzero(np.isfinite(self.points).all(axis=1))
        if len(rows) < MIN_POINTS:
            raise UsageError(f"{self.name} has {len(rows)} finite points, and a cloud needs {MIN_POINTS}.")
        return rows

    def shown(self, view: ViewConfig) -> np.ndarray:
        """Pick the rows that the classifier sees. They depend on neither the seed nor the other clouds."""
        return np.random.default_rng(0).permutation(self.usable)[: view.points]


def stack(clouds: Sequence[Cloud], view: ViewConfig) -> tuple[np.ndarray, np.ndarray | None]:
    """Stack the clouds' views, and their parts if all have them. A cloud with too few points repeats some."""
    rows = [np.resize(cloud.shown(view), view.points) for cloud in clouds]
    points = np.stack([cloud.placed(view)[own] for cloud, own in zip(clouds, rows, strict=True)])
    parts = [cloud.parts[own] for cloud, own in zip(clouds, rows, strict=True) if cloud.parts is not None]
    return points, np.stack(parts) if len(parts) == len(clouds) else None


def class_names(clouds: Sequence[Cloud]) -> list[str]:
    """List the classes. Whole-number labels are the classifier's own outputs, and names go in sorted order."""
    labels = {cloud.label for cloud in clouds}
    if None in labels and len(labels) > 1:
        lacking = next(cloud.name for cloud in clouds if cloud.label is None)
        raise UsageError(f"{lacking} has no class, and other clouds have. Put it in its class's folder.")
    numbers = [label for label in labels if isinstance(label, int)]
    if len(numbers) == len(labels):
        if min(numbers) < 0 or max(numbers) >= 100_000:
            raise UsageError(f"Labels count classes from 0, and these go from {min(numbers)} to {max(numbers)}.")
        return [str(number) for number in range(max(numbers) + 1)]
    return sorted(str(label) for label in labels - {None})


def hold_out(labels: Sequence[object], share: float) -> np.ndarray:
    """Marks that share of the rows, spread evenly over the classes. It is the same for every seed."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_class = shuffled[np.argsort(np.array(list(map(str, labels)))[shuffled], kind="stable")]
    count = min(max(1, round(share * len(labels))), len(labels) - 1)
    places = (np.arange(count) + 0.5) * len(labels) / max(count, 1)
    return np.isin(np.arange(len(labels)), by_class[places.astype(int)])
