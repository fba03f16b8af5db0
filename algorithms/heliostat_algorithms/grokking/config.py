"""The sample, the optimiser and the thresholds of the delay."""

from typing import Literal, Self

from pydantic import Field, model_validator

from heliostat_algorithms.common.settings import Settings

MAX_ANALYSED_DIMENSION = 4096


class GrokkingConfig(Settings):
    points: int = Field(200, ge=2, le=100_000, description="N, the size of the training set. The paper takes 40,000.")
    below_edge: int = Field(
        4, description="How far the dimension is below the first separable one, d*. Closer lengthens the delay."
    )
    ratio: float | None = Field(
        None, gt=0, le=4, description="λ = dimension / points, in place of `below_edge`. The edge is near 0.5."
    )
    sigma: float = Field(
        5.0, ge=1e-3, le=1e3, description="Standard deviation of each feature. Higher lengthens the delay."
    )

    optimizer: Literal["flow", "gd", "adam", "bias_only"] = Field(
        "flow", description="How to train: gradient flow in growing steps, plain descent, Adam, or the flow of b alone."
    )
    lr: float = Field(0.01, gt=0, description="Learning rate of gd and adam. Time is lr × steps.")
    growth: float = Field(
        0.1, gt=0, le=1, description="A step of the flow, as a share of the time so far. Higher is faster and coarser."
    )
    weight_decay: float = Field(
        0.0, ge=0, description="Adds weight_decay · ‖S‖² / 2 to the training loss. 0.1 removes the default delay."
    )
    until: float = Field(1e30, gt=0, le=1e200, description="The time to stop at. A later one shows longer delays.")
    steps: int = Field(10_000, ge=1, description="The most steps to take. gd and adam need more than the flow.")
    analyse: bool = Field(True, description="Compute the margin, ρ and the forecast, at a cost cubic in the dimension.")

    fit_loss: float = Field(0.05, gt=0, description="The training set is fitted once its loss stays at or below this.")
    accuracy: float = Field(0.95, gt=0.5, lt=1, description="The model generalises once test accuracy stays here.")

    @model_validator(mode="after")
    def _has_a_dimension(self) -> Self:
        if self.ratio is not None and round(self.ratio * self.points) < 1:
            raise ValueError(f"ratio={self.ratio} of points={self.points} leaves no dimension")
        if self.ratio is None and self.points > 2 * MAX_ANALYSED_DIMENSION:
            raise ValueError(f"the edge is searched for up to {2 * MAX_ANALYSED_DIMENSION:,} points; give a ratio")
        return self
