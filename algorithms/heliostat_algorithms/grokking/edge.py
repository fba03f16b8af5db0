"""Whether points can be separated from the origin, and where S ends up if they cannot."""

from bisect import bisect_left

import numpy as np
from scipy.linalg import lstsq
from scipy.optimize import nnls
from scipy.special import bdtr, logsumexp, softmax

_ROUNDING = 1e-9  # a margin below this share of the points' scale is zero
_NEWTON_STEPS = 200


def margin(points: np.ndarray) -> float:
    """The distance from the origin to the points' convex hull; positive if some S has S·x < 0 for all of them."""
    scale = float(np.sqrt(np.mean(np.square(points)))) or 1.0
    # The least squares of Xᵀa = 0 and Σa = 1 over a ≥ 0 is a multiple of the nearest point's convex weights.
    system = np.vstack([points.T / scale, np.ones(len(points))])
    weights, _ = nnls(system, np.eye(1, len(system), len(system) - 1)[0], maxiter=50 * len(points))
    distance = float(np.linalg.norm(points.T @ weights / weights.sum()))
    return distance if distance > _ROUNDING * scale else 0.0


def separable_probability(points: int, dimension: int) -> float:
    """Return the chance of separability, by Wendel's theorem for points symmetric about the origin in law."""
    return float(bdtr(min(dimension, points) - 1, points - 1, 0.5))


def edge_dimension(square: np.ndarray) -> int:
    """d*: the fewest leading columns of a square matrix that make its rows separable."""
    return 1 + bisect_left(range(1, len(square)), True, key=lambda columns: margin(square[:, :columns]) > 0)


def limit_weights(points: np.ndarray) -> tuple[np.ndarray, float]:
    """S∞, the minimiser of Z(S) = mean exp(S·x), and ln Z(S∞). The points must not be separable."""

    def log_partition(weights: np.ndarray) -> float:
        return float(logsumexp(points @ weights) - np.log(len(points)))

    weights = np.zeros(points.shape[1])
    for _ in range(_NEWTON_STEPS):
        shares = softmax(points @ weights)
        gradient = shares @ points
        centred = points - gradient
        direction = lstsq(centred.T @ (shares[:, None] * centred), gradient)[0]  # features may be collinear
        decrement, value, size = gradient @ direction, log_partition(weights), 1.0
        if decrement < 1e-14:
            break
        while log_partition(weights - size * direction) > value - size * decrement / 4 and size > 1e-12:
            size /= 2
        weights = weights - size * direction
    return weights, log_partition(weights)
