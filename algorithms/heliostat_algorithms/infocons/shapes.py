"""Generated clouds: six kinds of object, and a set in which the points that decide the class are known."""

import numpy as np

from heliostat_algorithms.infocons.clouds import Cloud
from heliostat_algorithms.infocons.evaluation import DECOY_PART, TRUE_PART

Part = tuple[str, tuple[float, float, float], tuple[float, float, float], float]  # form, centre, half-sizes, share

_LEGS: list[Part] = [("box", (x, y, -0.4), (0.03, 0.03, 0.4), 0.1) for x in (-0.45, 0.45) for y in (-0.45, 0.45)]
_TOP: Part = ("box", (0, 0, 0), (0.5, 0.5, 0.02), 0.5)
_CUP: Part = ("tube", (0, 0, 0), (0.4, 0.4, 0.5), 0.8)
OBJECTS: dict[str, list[Part]] = {
    "table": [_TOP, *_LEGS],
    "chair": [_TOP, *_LEGS, ("box", (0, 0.48, 0.45), (0.5, 0.02, 0.45), 0.35)],
    "cup": [_CUP],
    "mug": [_CUP, ("ring", (0.6, 0, 0), (0.22, 0, 0.3), 0.15)],
    "lamp": [
        ("ball", (0, 0, 0.6), (0.3, 0.3, 0.25), 0.5),
        ("tube", (0, 0, -0.1), (0.03, 0.03, 0.5), 0.2),
        ("box", (0, 0, -0.6), (0.25, 0.25, 0.02), 0.3),
    ],
    "plane": [
        ("ball", (0, 0, 0), (0.12, 0.8, 0.12), 0.45),
        ("box", (0, 0.1, 0), (0.8, 0.13, 0.01), 0.45),
        ("box", (0, -0.7, 0.15), (0.01, 0.08, 0.15), 0.1),
    ],
}


def _object(parts: list[Part], count: int, rng: np.random.Generator) -> np.ndarray:
    shares = np.array([part[3] for part in parts])
    pieces = []
    for (form, centre, sizes, _), size in zip(parts, rng.multinomial(count, shares / shares.sum()), strict=True):
        points = rng.uniform(-1, 1, (size, 3)) if form in ("box", "tube") else rng.normal(size=(size, 3))
        if axes := {"tube": [0, 1], "ring": [0, 2], "ball": [0, 1, 2]}.get(form):
            points[:, axes] /= np.linalg.norm(points[:, axes], axis=1, keepdims=True)
        pieces.append(centre + points * sizes * rng.uniform(0.85, 1.15, 3))
    return np.vstack(pieces) * rng.uniform(0.75, 1.25, 3) + rng.normal(0, 0.01, (count, 3))


def objects(each: int = 48, points: int = 1024) -> list[Cloud]:
    rng = np.random.default_rng(0)
    return [
        Cloud(f"{name}-{n}", _object(parts, points, rng), name) for name, parts in OBJECTS.items() for n in range(each)
    ]


def planted(count: int = 600) -> list[Cloud]:
    """Generate clouds labelled by the axis of a rod at y = 0.75, with a decoy rod and an unrelated object."""
    rng, clouds = np.random.default_rng(0), []
    for number in range(count):
        rods = [
            np.outer(rng.uniform(-0.25, 0.25, 24), np.eye(3)[axis])
            + rng.normal([0, y, 0], 0.05)
            + rng.normal(0, 0.01, (24, 3))
            for axis, y in ((number % 3, 0.75), (rng.integers(3), -0.75))
        ]
        body = _object(list(OBJECTS.values())[rng.integers(len(OBJECTS))], 80, rng)
        body *= 0.6 / np.linalg.norm(body, axis=1).max()
        parts = np.repeat([TRUE_PART, DECOY_PART, 0], [24, 24, 80])
        clouds.append(Cloud(f"planted-{number}", np.vstack([*rods, body]), "xyz"[number % 3], parts=parts))
    return clouds
