"""The settings of a fit."""

import math
from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from heliostat_algorithms.common.settings import Settings, checked_name, refuse_repeats

BaselineName = Literal["constant_small", "constant_large", "adaptive_unit", "perceptron", "lbfgs"]
BUILT_IN_LOSSES = ("exponential", "logistic")


class GeneratedConfig(Settings):
    """Rows whose margin is known, for when there is no data."""

    shape: Literal["cone", "wedge"] = Field(
        "cone",
        description="Shape of the rows: a cone lies evenly around the separator; in a wedge one opposes the rest.",
    )
    rows: int = Field(200, ge=2, le=1_000_000, description="Rows to generate. More make each pass dearer.")
    dimensions: int = Field(
        20, ge=2, le=10_000, description="Features of a cone; a wedge has two. More make each pass dearer."
    )
    margin: float = Field(
        0.1, gt=0, lt=1, description="γ, the margin that is planted. Separating takes up to 1/γ² steps."
    )

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.rows * self.dimensions > 2**29:
            raise ValueError("rows × dimensions must stay within 4 GiB of float64")
        return self


class NetworkConfig(Settings):
    """f(x) = Σ_j ±σ(w_j·x) / √units, with the signs fixed and σ a leaky ReLU."""

    units: int = Field(16, ge=2, le=10_000, description="Hidden units, half of each sign. More cost more time.")
    slope: float = Field(
        0.5, gt=0, le=1, description="α, the leaky ReLU's slope below zero. At 1 the network is linear."
    )
    start_norm: float = Field(1.0, ge=0, description="Length of the random start, which makes the units differ.")


class AdaptiveGDConfig(Settings):
    steps: int = Field(300, ge=1, le=10_000_000, description="The most steps to take; each is a pass over the rows.")
    lr: float | None = Field(
        None, gt=0, le=1e8, description="The step size η; larger is faster. By default 100, or 2 ln(1 / target_risk)."
    )
    loss: str = Field(
        "exponential", description="The step's rule: exponential, logistic, or module:attribute for a Loss class."
    )
    loss_args: dict[str, Any] = Field({}, description="Keyword arguments of your own Loss class.")
    normalise: bool = Field(
        False, description="Make each step η times a mean of the rows. The exponential rule's already is."
    )
    target_risk: float | None = Field(None, gt=0, lt=1, description="Stop once the answer's risk is this low.")
    margin_share: float | None = Field(
        None, gt=0, lt=1, description="Stop once the answer's margin is provably this share of the best one."
    )
    margin: float | None = Field(
        None, gt=0, le=1, description="A known lower bound on the scaled rows' margin γ, for the guarantee."
    )
    model: Literal["linear", "network"] = Field("linear", description="Fit a hyperplane, or a two-layer network.")
    network: NetworkConfig = NetworkConfig()

    positive: bool | int | float | str | None = Field(None, description="The class to tell from all the others.")
    intercept: bool = Field(True, description="Append a constant feature to the data, before it is scaled.")
    standardise: bool = Field(False, description="Give each feature unit variance first; it often widens the margin.")
    generated: GeneratedConfig = GeneratedConfig()

    solver: bool | None = Field(
        None, description="Find the exact margin; by default if rows × features × the smaller is at most 2e10."
    )
    require_separable: bool = Field(True, description="Refuse data that the solver finds to have no margin.")
    baselines: list[BaselineName] = Field(list(get_args(BaselineName)), description="Linear methods to compare with.")
    deliver: Literal["best", "adaptive"] = Field(
        "best", description="The model to save: the best linear one on held-out rows, or adaptive descent's."
    )
    held_out_share: float = Field(
        0.2, gt=0, le=0.4, description="best: the share of rows that choose the method; as many more test it."
    )
    shards: int = Field(1, ge=1, le=256, description="Above 1, that many Ray actors each hold a part of the rows.")
    shard_cpus: float = Field(
        0.0, ge=0, description="CPUs that each shard's actor reserves anywhere on the cluster; 0 shares the trial's."
    )

    @property
    def eta(self) -> float:
        """The step size η. With the default for a target risk, the guarantee meets it at step 2/γ² - 1."""
        return self.lr or (-2 * math.log(self.target_risk) if self.target_risk else 100.0)

    @property
    def chooses(self) -> bool:
        """Whether another method's model may be delivered. No other fits a network, or is sure to meet a target."""
        return self.deliver == "best" and self.model == "linear" and not (self.target_risk or self.margin_share)

    @field_validator("loss")
    @classmethod
    def _is_a_loss(cls, name: str) -> str:
        return checked_name(name, BUILT_IN_LOSSES)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.loss_args and self.loss in BUILT_IN_LOSSES:
            raise ValueError("loss_args are for loss=module:attribute")
        if self.margin_share and self.model == "network":
            raise ValueError("margin_share needs model=linear: the best margin of a network is not known")
        refuse_repeats(self.baselines)
        return self
