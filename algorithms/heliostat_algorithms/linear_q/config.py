"""The behaviour, the update and the features."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from heliostat_algorithms.common.settings import Settings


class LinearQSettings(Settings):
    gamma: float = Field(0.99, ge=0, lt=1, description="Discount of future rewards. 0.9 to 0.99 is usual.")
    behaviour: Literal["adaptive", "softmax", "greedy", "fixed"] = Field(
        "adaptive",
        description="The policy that acts: ε-softmax at κ₀ / max(1, ‖w‖), ε-softmax at κ₀, ε-greedy, or "
        "`fixed_policy`.",
    )
    epsilon: float = Field(0.1, ge=0, le=1, description="Share of uniformly random actions. 0.01 to 0.1 is usual.")
    kappa: float = Field(100.0, gt=0, description="Inverse temperature κ₀ of the softmax. Higher is greedier.")
    fixed_policy: list[NonNegativeFloat] | None = Field(
        None, description="Each action's odds under behaviour=fixed. Default: equal."
    )

    lr: float = Field(0.1, gt=0, description="α in the learning rate α / (t + t₀)^lr_power. Higher is less stable.")
    lr_offset: float = Field(1.0, gt=0, description="t₀ in the learning rate. Higher slows its early decay.")
    lr_power: float = Field(
        0.0,
        ge=0,
        le=1,
        description="Power of the learning rate's decay. The theorem needs more than 0.5; 0 is a constant rate.",
    )
    target_every: int | None = Field(
        None, ge=1, description="Bootstrap from a copy that is this many steps old at most."
    )
    radius: float | None = Field(None, gt=0, description="Project the weights on a ball of this radius at each step.")
    ridge: float = Field(0.0, ge=0, description="Shrink the weights by ridge × rate at each step.")
    initial_weights: float | list[float] | None = Field(
        None, description="The starting weights w₀. Default: the problem's own, or zero."
    )
    max_norm: float = Field(1e8, gt=0, le=1e100, description="The trial has diverged once ‖w‖ passes this.")

    features: str = Field(
        "auto", description="The features: one_hot, tiles, fourier, or your function as module:attribute."
    )
    tilings: int = Field(8, ge=1, description="Offset grids of tiles. More resolve finer; 8 to 16 is usual.")
    tiles: int = Field(9, ge=2, description="Tiles along each dimension of a grid. More generalise less.")
    order: int = Field(3, ge=1, description="Highest Fourier frequency along a dimension. 3 to 7 is usual.")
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
        """The ε below which large weights shrink at a large κ₀ on every MDP. It is sufficient, not necessary."""
        return min(1, (1 - self.gamma**2) / (1 - 1 / actions)) if actions > 1 else 1
