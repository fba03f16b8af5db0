"""The behaviour, the update and the features."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from heliostat_algorithms.common.settings import Settings


class LinearQSettings(Settings):
    gamma: float = Field(0.99, ge=0, lt=1, description="The discount.")
    behaviour: Literal["adaptive", "softmax", "greedy", "fixed"] = Field(
        "adaptive", description="ε-softmax at κ₀ / max(1, ‖w‖); the same at κ₀; ε-greedy; or `fixed_policy`."
    )
    epsilon: float = Field(0.1, ge=0, le=1, description="The share of uniformly random actions.")
    kappa: float = Field(100.0, gt=0, description="κ₀, the inverse temperature.")
    fixed_policy: list[NonNegativeFloat] | None = Field(None, description="Each action's odds. Default: equal.")

    lr: float = Field(0.1, gt=0, description="α. The rate of transition t is α / (t + lr_offset)^lr_power.")
    lr_offset: float = Field(1.0, gt=0, description="t₀.")
    lr_power: float = Field(0.0, ge=0, le=1, description="The theorem needs more than 0.5; 0 is a constant rate.")
    target_every: int | None = Field(
        None, ge=1, description="Bootstrap from a copy that is this many steps old at most."
    )
    radius: float | None = Field(None, gt=0, description="Project the weights on this ball.")
    ridge: float = Field(0.0, ge=0, description="Shrink the weights by ridge × rate at each step.")
    initial_weights: float | list[float] | None = Field(None, description="w₀. Default: the problem's own, or zero.")
    max_norm: float = Field(1e8, gt=0, le=1e100, description="The run has diverged once ‖w‖ passes this.")

    features: str = Field(
        "auto", description="one_hot, tiles, fourier, or your function of observations as module:attribute."
    )
    tilings: int = Field(8, ge=1, description="Offset grids of tiles.")
    tiles: int = Field(9, ge=2, description="Tiles along each dimension of a grid.")
    order: int = Field(3, ge=1, description="The highest Fourier frequency along a dimension.")
    bounds: list[tuple[float, float]] | None = Field(None, description="Each dimension's range, if the env has none.")
    steps_per_iteration: int = Field(1000, ge=1, description="Transitions between two reports.")

    @model_validator(mode="after")
    def _has_usable_lists(self) -> Self:
        if self.fixed_policy is not None and not sum(self.fixed_policy):
            raise ValueError("fixed_policy needs an action with odds above 0")
        if any(low >= high for low, high in self.bounds or []):
            raise ValueError("each of bounds must be [low, high], with low below high")
        return self

    def safe_epsilon(self, actions: int) -> float:
        """Below this, large weights shrink at a large κ₀ on every MDP. It is sufficient, not necessary."""
        return min(1, (1 - self.gamma**2) / (1 - 1 / actions)) if actions > 1 else 1
