"""PPO's settings, under RLlib's names. The defaults are for small networks; the `paper` preset has CleanRL's."""

from typing import Literal

from pydantic import Field, PositiveInt

from heliostat_algorithms.common.settings import Settings


class PPOSettings(Settings):
    num_epochs: int = Field(4, ge=1, description="E, the passes over each batch.")
    num_minibatches: int = Field(4, ge=1, description="Gradient steps in a pass.")
    minibatch_size: int | None = Field(
        None, ge=2, description="Fix the rows of a step instead, so that more data takes more steps."
    )
    lr: float = Field(2.5e-3, gt=0, description="Adam's rate.")
    decay_steps: int | None = Field(None, ge=1, description="The env step at which the rate has fallen to zero.")
    gamma: float = Field(0.99, ge=0, le=1, description="The discount.")
    lambda_: float = Field(0.95, ge=0, le=1, description="Of generalised advantage estimation.")
    clip_param: float = Field(0.2, gt=0, description="c, the bound on the probability ratio.")
    clip_values: bool = Field(False, description="Also keep values within c of the old ones, as CleanRL does.")
    vf_loss_coeff: float = Field(0.25, ge=0, description="The weight of the mean squared value error.")
    entropy_coeff: float = Field(0.01, ge=0, description="The weight of the entropy bonus.")
    grad_clip: float = Field(0.5, gt=0, description="The largest gradient norm.")
    reward_scale: float = Field(
        1.0, gt=0, description="Multiplies rewards for learning. Reported returns are unscaled."
    )
    clip_rewards: bool = Field(False, description="Learn from the rewards' signs, as is usual on Atari.")
    network: Literal["mlp", "small_cnn", "nature_cnn"] = Field(
        "mlp", description="small_cnn is for MinAtar, nature_cnn for Atari."
    )
    hidden: list[PositiveInt] = Field([64, 64], min_length=1, description="The dense layers' sizes.")
    activation: Literal["relu", "tanh"] = Field("relu", description="Of the dense layers.")
    trunk: Literal["shared", "separate"] = Field("shared", description="Whether policy and value share their layers.")
    diagnostics: bool = Field(
        True, description="Log rank, dormancy, weight norm, kurtosis and ESS. It changes no weight."
    )
