"""A chunk of the head's labels and a step's update, as the torch path and the Triton kernel both take them."""

from dataclasses import dataclass

from torch import Tensor

from heliostat_algorithms.elmo.rounding import Noise


@dataclass(frozen=True)
class Chunk:
    """Views of some neighbouring labels' state."""

    labels: range
    weights: Tensor  # [labels, width]
    errors: Tensor  # Kahan's buffer, in bf16, for the rows `compensated` of `weights`
    compensated: Tensor


@dataclass(frozen=True)
class Update:
    """What a step applies to each chunk: W <- round(decay * W - lr * G^T X)."""

    features: Tensor  # X
    lr: float
    decay: float
    noise: Noise
