"""The model, its training, and the checks and measurements around it."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from heliostat_algorithms.common.settings import Settings


class CheckConfig(Settings):
    multiples: list[int] = Field([2, 4, 8, 16, 32], min_length=2, description="Widths to compare, in base widths.")
    steps: int = Field(
        4, ge=2, description="Steps at each width; a few are enough. With a zero readout, the first moves nothing else."
    )
    seeds: int = Field(3, ge=1, description="Seeds to average at each width. More steady the slopes.")
    tolerance: float = Field(0.15, gt=0, description="The steepest slope of log change against log width that passes.")

    @model_validator(mode="after")
    def _has_distinct_widths(self) -> Self:
        if min(self.multiples) < 1 or len(set(self.multiples)) < len(self.multiples):
            raise ValueError(f"multiples must be distinct and positive, not {self.multiples}")
        return self


class LagConfig(Settings):
    steps: int = Field(0, ge=0, description="After training, follow a change of rate for this many steps.")
    factor: float = Field(0.25, gt=0, description="The changed rate over the last one. Below 1 is a fall.")


class MupConfig(Settings):
    model: str = Field("mlp", description="The model: mlp, transformer, or your make_model(width) as module:attribute.")
    model_args: dict[str, Any] = Field(
        {}, description="Further keywords of the model. Ours take depth, and the transformer also heads."
    )
    readout: str | None = Field(None, description="The output module's name, if it is no plain linear layer.")
    parameterization: Literal["mup", "sp"] = Field("mup", description="Use μP, or the standard one as a control.")
    base_width: int = Field(32, ge=1, description="The width at which μP changes nothing. Wider costs more to sweep.")
    width: int | None = Field(None, ge=1, description="The width to train. Default: the base width.")
    zero_readout: bool = Field(True, description="Start the readout at zero, unless it is tied to an embedding.")
    init_scale: float = Field(1.0, gt=0, description="Factor on the initial matrices. 1 leaves them as they are.")
    output_multiplier: float = Field(1.0, gt=0, description="Factor on the readout's input. Higher enlarges outputs.")

    optimizer: Literal["adamw", "sgd"] = Field("adamw", description="The optimiser. Each has its own rule for rates.")
    lr: float = Field(2**-7, gt=0, description="η, the learning rate at the base width. Tuning tries η/8 to 8η first.")
    weight_decay: float = Field(
        0.0,
        ge=0,
        description="Weight decay at the base width; rate × decay is the same at every width. 0 to 0.1 is usual.",
    )
    momentum: float = Field(0.0, ge=0, lt=1, description="Momentum of sgd. 0 or 0.9 is usual.")
    epsilon: float = Field(
        1e-12, gt=0, description="Epsilon of adamw. Keep it tiny: hidden gradients shrink with width."
    )
    schedule: Literal["constant", "linear", "cosine"] = Field("constant", description="How the rate decays to zero.")
    warmup_share: float = Field(
        0.0, ge=0, lt=1, description="Share of the steps in which the rate climbs. 0 to 0.1 is usual."
    )
    steps: int = Field(300, ge=1, description="Steps of full training, which the schedule spans. Use the wide model's.")
    stop_share: float = Field(1.0, gt=0, le=1, description="Stop after this share of steps. Lower is cheaper.")
    batch_size: int = Field(64, ge=1, description="Examples, or windows of text, in a step. Use the wide model's.")
    evaluations: int = Field(20, ge=1, description="Evenly spaced validations over all steps. More give finer curves.")
    checkpoint_every: int = Field(5, ge=1, description="Validations between checkpoints. More write fewer of them.")

    target_width: int = Field(512, ge=1, description="The width to find settings for.")
    early_share: float = Field(
        1.0, gt=0, le=1, description="Share of the steps at which tuning first chooses. 0.2 is cheaper, and less safe."
    )
    check: CheckConfig = CheckConfig()
    lag: LagConfig = LagConfig()

    @property
    def last_step(self) -> int:
        return max(1, round(self.stop_share * self.steps))
