"""A training set, the Gaussian that test points come from, and what the theory says of the two."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from heliostat_algorithms.grokking import edge
from heliostat_algorithms.grokking.config import MAX_ANALYSED_DIMENSION, GrokkingConfig
from heliostat_base.errors import UsageError

_HERMITE_NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(64)
_GRID = np.linspace(0, 40, 801)
_SOFTPLUS_EXCESS = np.log1p(np.exp(-_GRID))  # softplus(u) - max(u, 0), which is even in u


@dataclass(frozen=True)
class Sample:
    points: np.ndarray  # [N, d]
    sigma: float  # the root mean square of a feature
    covariance: np.ndarray | None = None  # of a test point; None means σ²I

    def spread(self, weights: np.ndarray) -> float:
        """s: the standard deviation of S·x over test points."""
        if self.covariance is None:
            return self.sigma * float(np.linalg.norm(weights))
        return math.sqrt(weights @ self.covariance @ weights)


def draw_sample(config: GrokkingConfig, seed: int) -> Sample:
    """Draw Gaussian points. A seed gives the same leading columns at any dimension, and directions at any σ."""

    def columns(count: int) -> np.ndarray:
        return np.random.default_rng(seed).standard_normal((count, config.points)).T

    if config.ratio is not None:
        dimension = round(config.ratio * config.points)
    else:
        edge_at = edge.edge_dimension(columns(config.points))
        if (dimension := edge_at - config.below_edge) < 1:
            raise UsageError(f"below_edge={config.below_edge} leaves no dimension: this sample's edge is {edge_at}.")
    return Sample(config.sigma * columns(dimension), config.sigma)


def signed_sample(features: np.ndarray, labels: np.ndarray | None) -> Sample:
    """A user's features, flipped so that all have the label -1. Test points are modelled as a centred Gaussian."""
    from sklearn.covariance import ledoit_wolf

    points = features.reshape(len(features), -1).astype(np.float64)
    if len(points) < 2 or not points.any():
        raise UsageError("The features need at least two rows, and a value that is not zero.")
    if points.shape[1] > MAX_ANALYSED_DIMENSION:
        raise UsageError(f"There are {points.shape[1]:,} features; the limit is {MAX_ANALYSED_DIMENSION:,}.")
    if labels is not None:
        classes = np.unique(labels)
        if len(classes) > 2:
            raise UsageError(f"The labels must be binary, but there are {len(classes):,}, such as {classes[:3]}.")
        points = np.where((labels == classes[0])[:, None], points, -points)
    # Shrunk, since S is fitted to these very points, and their own covariance would understate its spread.
    covariance, _ = ledoit_wolf(points, assume_centered=True)
    return Sample(points, math.sqrt(np.mean(np.square(points))), covariance)


def analyse(sample: Sample, accuracy: float) -> dict[str, float]:
    """Compute what the limits predict before any training: the margin, the final accuracy, ρ and the forecast."""
    count, dimension = sample.points.shape
    if dimension > MAX_ANALYSED_DIMENSION:
        raise UsageError(f"The analysis takes up to {MAX_ANALYSED_DIMENSION:,} dimensions. Set analyse=false.")
    margin = edge.margin(sample.points)
    theory = {"margin": margin, "separable": float(margin > 0)}
    theory["separable_probability"] = edge.separable_probability(count, dimension)
    if margin > 0:  # S and b follow the maximum-margin direction, in which ‖S‖ / |b| = M
        return theory | {"limit_accuracy": float(ndtr(1 / (sample.sigma * margin)))}
    weights, log_partition = edge.limit_weights(sample.points)
    rho = sample.spread(weights)
    # Once S has settled, b ≈ -ln(t·Z), and the accuracy is Φ(-b / ρ).
    forecast = (float(ndtri(accuracy)) * rho - log_partition) / math.log(10)
    return theory | {"limit_accuracy": 1.0, "rho": rho, "forecast_log10_time": forecast}


def _density(z: np.ndarray | float) -> np.ndarray:
    return np.exp(-np.square(z) / 2) / math.sqrt(2 * math.pi)


def population_accuracy(bias: float, spread: float) -> float:
    """Return the exact test accuracy. On a fresh point, the score is b + sξ with ξ standard normal."""
    return float(ndtr(-bias / spread)) if spread else (1 - float(np.sign(bias))) / 2


def population_loss(bias: float, spread: float) -> float:
    """E softplus(b + sξ). For a wide Gaussian the kink defeats quadrature, so the ramp is taken out in closed form."""
    if spread < 1:
        return float(_HERMITE_WEIGHTS @ np.logaddexp(0, bias + spread * _HERMITE_NODES)) / math.sqrt(2 * math.pi)
    ramp = bias * ndtr(bias / spread) + spread * _density(bias / spread)
    folded = (_density((_GRID - bias) / spread) + _density((_GRID + bias) / spread)) / spread
    return float(ramp + np.trapezoid(_SOFTPLUS_EXCESS * folded, _GRID))
