"""The model, its training, and the checks and measurements around it."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from heliostat_algorithms.common.settings import Settings


class CheckConfig(Settings):
    multiples: list[int] = Field([2, 4, 8, 16, 32], min_length=2, description="Widths to compare, in base widths.")
    steps: int = Field(4, ge=2, description="Steps at each width. With a zero readout, the first moves nothing else.")
    seeds: int = Field(3, ge=1, description="Seeds to average at each width.")
    tolerance: float = Field(0.15, gt=0, description="The steepest slope of log change against log width that passes.")

    @model_validator(mode="after")
    def _has_distinct_widths(self) -> Self:
        if min(self.multiples) < 1 or len(set(self.multiples)) < len(self.multiples):
            raise ValueError(f"multiples must be distinct and positive, not {self.multiples}")
        return self


class LagConfig(Settings):
    steps: int = Field(0, ge=0, description="After training, follow a change of rate for this many steps.")
    factor: float = Field(0.25, gt=0, description="The changed rate over the last one.")


class MupConfig(Settings):
    model: str = Field("mlp", description="mlp, transformer, or your make_model(width) as module:attribute.")
    model_args: dict[str, Any] = Field({}, description="Its further keywords. Ours take depth; the transformer, heads.")
    readout: str | None = Field(None, description="The output module's name, if it is no plain linear layer.")
    parameterization: Literal["mup", "sp"] = Field("mup", description="μP, or the standard one as a control.")
    base_width: int = Field(32, ge=1, description="The width at which μP leaves the model as it is.")
    width: int | None = Field(None, ge=1, description="The width to train. Default: the base width.")
    zero_readout: bool = Field(True, description="Start the readout at zero, unless it is tied to an embedding.")
    init_scale: float = Field(1.0, gt=0, description="Multiplies the initial matrices.")
    output_multiplier: float = Field(1.0, gt=0, description="Multiplies the readout's input.")

    optimizer: Literal["adamw", "sgd"] = Field("adamw", description="Each has its own rule for the rates.")
    lr: float = Field(2**-7, gt=0, description="η, the rate at the base width.")
    weight_decay: float = Field(0.0, ge=0, description="At the base width. Rate × decay is the same at every width.")
    momentum: float = Field(0.0, ge=0, lt=1, description="Of sgd.")
    epsilon: float = Field(1e-12, gt=0, description="Of adamw; tiny, since hidden gradients shrink with the width.")
    schedule: Literal["constant", "linear", "cosine"] = Field("constant", description="The rate's decay, to zero.")
    warmup_share: float = Field(0.0, ge=0, lt=1, description="The share of the steps over which the rate climbs.")
    steps: int = Field(300, ge=1, description="The length of the full run and its schedule.")
    stop_share: float = Field(1.0, gt=0, le=1, description="Stop after this share of it.")
    batch_size: int = Field(64, ge=1, description="Examples, or windows of text, in a step.")
    evaluations: int = Field(20, ge=1, description="Evenly spaced validations in the full run.")
    checkpoint_every: int = Field(5, ge=1, description="Validations between checkpoints.")

    target_width: int = Field(512, ge=1, description="The width to find settings for.")
    early_share: float = Field(0.2, gt=0, le=1, description="The share of the run after which tuning first chooses.")
    check: CheckConfig = CheckConfig()
    lag: LagConfig = LagConfig()

    @property
    def last_step(self) -> int:
        return max(1, round(self.stop_share * self.steps))
