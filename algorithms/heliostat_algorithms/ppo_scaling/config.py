"""PPO's settings, under RLlib's names. The defaults are for small networks; the `paper` preset has CleanRL's."""

from typing import Literal

from pydantic import Field, PositiveInt

from heliostat_algorithms.common.settings import Settings


class PPOSettings(Settings):
    num_epochs: int = Field(4, ge=1, description="Passes E over each batch. 3 to 10 is usual.")
    num_minibatches: int = Field(4, ge=1, description="Gradient steps in a pass. 4 to 32 is usual.")
    minibatch_size: int | None = Field(
        None,
        ge=2,
        description="Rows of a gradient step, in place of num_minibatches, so that more data takes more steps.",
    )
    lr: float = Field(2.5e-3, gt=0, description="Learning rate of Adam. 2.5e-4 to 2.5e-3 is usual.")
    decay_steps: int | None = Field(None, ge=1, description="The env step at which the rate has fallen to zero.")
    gamma: float = Field(0.99, ge=0, le=1, description="Discount of future rewards. 0.99 is usual.")
    lambda_: float = Field(0.95, ge=0, le=1, description="λ of generalised advantage estimation. 0.95 is usual.")
    clip_param: float = Field(0.2, gt=0, description="Bound c on the probability ratio's change. 0.1 to 0.3 is usual.")
    clip_values: bool = Field(False, description="Also keep values within c of the old ones, as CleanRL does.")
    vf_loss_coeff: float = Field(0.25, ge=0, description="Weight of the squared value error. 0.25 to 1 is usual.")
    entropy_coeff: float = Field(0.01, ge=0, description="Weight of the entropy bonus. 0 to 0.01 is usual.")
    grad_clip: float = Field(0.5, gt=0, description="Gradients are clipped to this norm. 0.5 is usual.")
    reward_scale: float = Field(
        1.0, gt=0, description="Multiplies rewards for learning. Reported returns are unscaled."
    )
    clip_rewards: bool = Field(False, description="Learn from the rewards' signs, as is usual on Atari.")
    network: Literal["mlp", "small_cnn", "nature_cnn"] = Field(
        "mlp", description="The network. small_cnn is for MinAtar, and nature_cnn for Atari."
    )
    hidden: list[PositiveInt] = Field([64, 64], min_length=1, description="The dense layers' sizes.")
    activation: Literal["relu", "tanh"] = Field("relu", description="Activation function of the dense layers.")
    trunk: Literal["shared", "separate"] = Field("shared", description="Whether policy and value share their layers.")
    diagnostics: bool = Field(
        True, description="Log rank, dormancy, weight norm, kurtosis and ESS. It changes no weight."
    )
