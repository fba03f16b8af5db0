"""The estimator, the policy and the optimiser."""

from typing import Literal, Self

from pydantic import Field, model_validator

from heliostat_algorithms.common.settings import Settings


class RandomHorizonSettings(Settings):
    estimator: Literal["trajectory", "state_space", "biased"] = Field(
        "trajectory",
        description="The gradient: a sum over episodes, the mean over rows times the mean length, or that mean alone.",
    )
    deterministic: bool = Field(
        False, description="Use the model-based form, for which the env's info gives score and reward_gradient."
    )
    episodes: int = Field(16, ge=1, description="Whole episodes K in an iteration. More steady the gradient.")
    row_share: float = Field(
        1.0, gt=0, le=1, description="Share of the rows that state_space and biased draw. Lower is cheaper and noisier."
    )
    returns: Literal["to_go", "whole"] = Field(
        "to_go", description="Weigh a step by the return from it on, or the episode's."
    )
    baseline: bool = Field(
        False, description="Subtract the other episodes' mean weight at the same step. It adds no bias."
    )
    standardise: bool = Field(False, description="Standardise the weights over the batch, which rescales the gradient.")
    gamma: float = Field(
        1.0,
        gt=0,
        le=1,
        description="Discount of future rewards. Below 1, and with estimator=biased, this is usual REINFORCE.",
    )

    optimizer: Literal["sgd", "adam"] = Field(
        "sgd", description="The optimiser. Adam cancels a constant factor, and so hides the bias."
    )
    lr: float = Field(0.03, gt=0, description="Learning rate. estimator=biased needs one about Ẑ times as high.")
    longest_step: float | None = Field(
        None,
        gt=0,
        description="sgd: a longer step is cut to this length. It guards the first, whose episodes are long.",
    )
    micro_batch_size: int = Field(65_536, ge=1, description="The most rows in one pass. It changes no result.")

    network: Literal["mlp", "linear", "knots"] = Field(
        "mlp", description="The policy: one tanh layer, linear, or piecewise linear in one dimension."
    )
    hidden: int = Field(32, ge=1, description="Units of the mlp, or the number of knots. More fit finer policies.")
    knot_range: tuple[float, float] = Field((-2.5, 1.0), description="Positions of the first and the last knot.")
    std: float = Field(
        1.0, gt=0, description="Deviation of a Gaussian policy, at the start if it is learnt. Higher explores more."
    )
    learn_std: bool = Field(False, description="Learn the deviation as std × (z + √(z² + 1)) of a network output z.")

    allow_truncation: bool = Field(
        False, description="Learn from cut episodes, which biases J. Otherwise the trial diverges."
    )
    max_mean_length: float | None = Field(
        None, gt=0, description="The trial diverges once the mean episode length Ẑ passes this."
    )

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
