"""Feature maps: from observations [n, ...] to x(s, a) of shape [n, actions, d]."""

from collections.abc import Callable
from functools import partial
from itertools import product

import gymnasium as gym
import numpy as np

from heliostat_algorithms.common.compiled import compiled
from heliostat_algorithms.common.settings import resolve
from heliostat_algorithms.linear_q.config import LinearQSettings
from heliostat_base.errors import UsageError

FeatureMap = Callable[[np.ndarray], np.ndarray]
MAX_FEATURES = 100_000


def feature_map(space: gym.Space, actions: int, settings: LinearQSettings) -> FeatureMap:
    """The map from observations to x(s, a). Features of the state alone get one block for each action."""
    of_states = _state_features(space, actions, settings)

    def features(observations: np.ndarray) -> np.ndarray:
        values = np.ascontiguousarray(of_states(observations), float)
        if values.shape[:-1] not in ((len(observations),), (len(observations), actions)):
            raise UsageError(f"features must give [observations, d] or [observations, actions, d], not {values.shape}.")
        if not np.isfinite(values).all():
            raise UsageError("features gave a value that is not finite.")
        return values if values.ndim == 3 else _in_blocks(values, actions)

    return features


def _state_features(space: gym.Space, actions: int, settings: LinearQSettings) -> FeatureMap:
    def check_size(size: int) -> None:
        if size * actions > MAX_FEATURES:
            raise UsageError(f"features={name} gives {size * actions:,} features here; the limit is {MAX_FEATURES:,}.")

    is_discrete = isinstance(space, gym.spaces.Discrete)
    usual = "one_hot" if is_discrete else "tiles"
    name = usual if settings.features == "auto" else settings.features
    if name not in ("one_hot", "tiles", "fourier"):
        return resolve("features", name)
    if (name == "one_hot") != is_discrete:
        raise UsageError(f"features={name} does not suit the observations {space}.")
    if isinstance(space, gym.spaces.Discrete):
        check_size(int(space.n))
        every = int(space.start) + np.arange(int(space.n))
        return lambda states: states[:, None] == every
    low, high = _bounds(space, settings)
    if name == "tiles":
        check_size(settings.tilings * settings.tiles ** len(low))
        encode: FeatureMap = partial(_tiles, tilings=settings.tilings, tiles=settings.tiles)
    else:
        check_size((settings.order + 1) ** len(low))
        frequencies = np.pi * np.array(list(product(range(settings.order + 1), repeat=len(low)))).T
        encode = lambda points: np.cos(points @ frequencies)  # noqa: E731
    return lambda observations: encode(((observations.reshape(-1, len(low)) - low) / (high - low)).clip(0, 1))


def _bounds(space: gym.Space, settings: LinearQSettings) -> np.ndarray:
    assert isinstance(space, gym.spaces.Box)
    own = [space.low.ravel(), space.high.ravel()]
    bounds = np.array(np.transpose(settings.bounds) if settings.bounds else own, float)
    if bounds.shape[1] != space.low.size or not (np.abs(bounds) < 1e30).all():
        raise UsageError(f"Give `bounds`, a finite [low, high] for each of the {space.low.size} observed dimensions.")
    return bounds


@compiled()
def _tiles(points: np.ndarray, tilings: int, tiles: int) -> np.ndarray:
    """Tile points of the unit cube. Grid k is shifted by k (1, 3, 5, ...) / tilings of a tile, to avoid diagonals."""
    cells = tiles ** points.shape[1]
    active = np.zeros((len(points), tilings * cells))
    for row in range(len(points)):
        for tiling in range(tilings):
            cell = 0
            for axis in range(points.shape[1]):
                cell = cell * tiles + int(points[row, axis] * (tiles - 1) + tiling * (2 * axis + 1) % tilings / tilings)
            active[row, tiling * cells + cell] = 1
    return active


def _in_blocks(values: np.ndarray, actions: int) -> np.ndarray:
    blocks = np.zeros((len(values), actions**2, values.shape[1]))
    blocks[:, :: actions + 1] = values[:, None]
    return blocks.reshape(len(values), actions, -1)
