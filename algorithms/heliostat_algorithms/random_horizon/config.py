"""The estimator, the policy and the optimiser."""

from typing import Literal, Self

from pydantic import Field, model_validator

from heliostat_algorithms.common.settings import Settings


class RandomHorizonSettings(Settings):
    estimator: Literal["trajectory", "state_space", "biased"] = Field(
        "trajectory", description="Sum over episodes; the mean over rows times the mean length; or that mean alone."
    )
    deterministic: bool = Field(
        False, description="The model-based form. The env's info gives score and reward_gradient."
    )
    episodes: int = Field(16, ge=1, description="K, the whole episodes in an iteration.")
    row_share: float = Field(1.0, gt=0, le=1, description="The share of the rows that state_space and biased draw.")
    returns: Literal["to_go", "whole"] = Field(
        "to_go", description="Weigh a step by the return from it on, or the episode's."
    )
    baseline: bool = Field(
        False, description="Subtract the other episodes' mean weight at the same step. It adds no bias."
    )
    standardise: bool = Field(False, description="Standardise the weights over the batch, which rescales the gradient.")
    gamma: float = Field(1.0, gt=0, le=1, description="Below 1, and with estimator=biased, this is usual REINFORCE.")

    optimizer: Literal["sgd", "adam"] = Field(
        "sgd", description="Adam cancels a constant factor, and so hides the bias."
    )
    lr: float = Field(0.03, gt=0, description="The rate.")
    micro_batch_size: int = Field(65_536, ge=1, description="The most rows in one pass. It changes no result.")

    network: Literal["mlp", "linear", "knots"] = Field(
        "mlp", description="One tanh layer; linear; or piecewise linear in 1-D."
    )
    hidden: int = Field(32, ge=1, description="The mlp's units, or the number of knots.")
    knot_range: tuple[float, float] = Field((-2.5, 1.0), description="The first and last knot.")
    std: float = Field(1.0, gt=0, description="A Gaussian policy's deviation, at the start if it is learnt.")
    learn_std: bool = Field(False, description="Learn it as std × (z + √(z² + 1)) of a network output z.")

    allow_truncation: bool = Field(
        False, description="Learn from cut episodes, which biases J. Otherwise the run diverges."
    )
    max_mean_length: float | None = Field(None, gt=0, description="The run also diverges once Ẑ passes this.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.baseline and self.episodes < 2:
            raise ValueError("baseline needs at least 2 episodes")
        if self.deterministic and (self.standardise or self.returns == "whole"):
            raise ValueError(
                "deterministic takes returns=to_go as they are, since they are added to the reward's gradient"
            )
        if self.network == "knots" and (self.hidden < 2 or self.knot_range[0] >= self.knot_range[1]):
            raise ValueError("network=knots needs hidden of at least 2, and a rising knot_range")
        return self
