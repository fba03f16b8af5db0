"""SkipGPT's settings. The defaults suit a run of a hundred steps; the paper's are for ten thousand."""

from typing import Literal, Self

from pydantic import Field, model_validator

from heliostat_algorithms.common.settings import Settings
from heliostat_base.errors import UsageError

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "gemma2", "gpt2")
Baseline = Literal[
    "dense",
    "shortgpt",
    "module_drop",
    "perplexity_drop",
    "own_mask",
    "random",
    "fixed_capacity",
    "block_router",
    "joint",
]
BudgetUnit = Literal["parameters", "modules"]
Estimator = Literal["gumbel", "trapezoid"]


def check_architecture(model_type: str) -> None:
    if model_type not in ARCHITECTURES:
        raise UsageError(
            f"SkipGPT does not support the architecture {model_type!r}. It needs blocks that run attention "
            f"and then one dense MLP, and knows {', '.join(ARCHITECTURES)}."
        )


class RouterLayout(Settings):
    """What a router reads and decides. Saved routers keep the layout they were tuned with."""

    per: Literal["module", "block"] = Field("module", description="One router a module, or one a block.")
    normalise: bool = Field(True, description="Standardise the router's input; the paper's is raw.")
    keep_first: bool = Field(True, description="Never skip a module for a sequence's first token.")


class StartConfig(Settings):
    """Where stage 1 starts. A margin is z_run - z_skip."""

    warm: bool = Field(True, description="Start as ShortGPT; the paper starts from random routers.")
    kept_margin: float = Field(3.0, gt=0, description="Margin of a block that ShortGPT only just keeps.")
    dropped_margin: float = Field(-2.0, lt=0, description="Margin of the blocks that ShortGPT removes.")
    slope: float = Field(
        3.0, ge=0, description="Extra margin for each unit of log influence above the least kept block's."
    )
    pin_ratio: float = Field(
        3.0, gt=1, description="Blocks with this many times the least kept block's influence start out never skipped."
    )


class LoraConfig(Settings):
    """Stage 2: LoRA on the query, value and MLP gate projections, with the routers frozen."""

    steps: int = Field(0, ge=0, description="Steps of stage 2; 0 leaves it out.")
    lr: float = Field(1e-3, gt=0, description="Peak learning rate; 10% warm-up, then cosine.")
    rank: int = Field(16, ge=1, description="Rank of each adapter.")
    alpha: float = Field(32.0, gt=0, description="An adapter is scaled by alpha / rank.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout on an adapter's input.")


class TextConfig(Settings):
    """How text becomes windows. In reading order, the text is cut into test, validation and tuning parts."""

    separator: str | None = Field("\n", description="Put after each document; null is the end-of-text token.")
    test_share: float = Field(0.2, gt=0, lt=1, description="Share of the text held out for the result.")
    validation_share: float = Field(
        0.15, gt=0, lt=1, description="Share held out to calibrate the budget and choose a checkpoint."
    )
    test_windows: int = Field(24, ge=2, description="Most windows scored for the result.")
    test_stride: int | None = Field(
        None, ge=1, description="Tokens between the starts of test windows; by default they spread evenly."
    )
    validation_windows: int = Field(8, ge=2, description="Most windows scored at each validation.")
    calibration_windows: int = Field(8, ge=1, description="Tuning windows on which baselines rank modules.")
    drop_repeats: bool = Field(True, description="Remove held-out paragraphs that recur in a later part.")
    max_characters: int = Field(100_000_000, ge=1, description="Stop reading after this much text.")

    @model_validator(mode="after")
    def _leaves_tuning_text(self) -> Self:
        if self.test_share + self.validation_share >= 1:
            raise ValueError("test_share and validation_share must add up to less than 1")
        return self


class SkipGPTConfig(Settings):
    sparsity: float = Field(0.25, gt=0, lt=1, description="The budget: the share to skip, over all tokens.")
    budget_unit: BudgetUnit = Field(
        "parameters", description="Weigh each module by its parameters, or count modules as the paper does."
    )
    budget_weight: float = Field(8.0, ge=0, description="alpha in loss + alpha * |skipped - sparsity|.")

    steps: int = Field(50, ge=0, description="Steps of stage 1, router tuning.")
    batch_size: int = Field(2, ge=1, description="Windows in a step, over all workers.")
    window: int = Field(128, ge=4, description="Tokens in a window.")
    lr: float = Field(4e-3, ge=0, description="Learning rate of the routers' weights.")
    bias_lr: float = Field(0.1, ge=0, description="Learning rate of the routers' biases.")
    decay_share: float = Field(
        0.5, ge=0, le=1, description="Final share of stage 1 in which the learning rates fall to zero."
    )
    epsilon: float = Field(
        1e-3,
        gt=0,
        description="AdamW's epsilon for the routers. A large one keeps settled routers from drifting.",
    )
    weight_decay: float = Field(0.0, ge=0, description="AdamW's weight decay, in both stages.")
    clip_norm: float = Field(1.0, gt=0, description="Largest gradient norm, in both stages.")
    estimator: Estimator = Field("trapezoid", description="Gradient of a gate; the paper's is straight-through gumbel.")
    first_temperature: float = Field(5.0, gt=0, description="The gumbel estimator's tau at the first step.")
    last_temperature: float = Field(1.0, gt=0, description="The gumbel estimator's tau at the last step.")
    distillation: float = Field(
        0.0, ge=0, le=1, description="Share of stage 1's target that is the dense model's prediction."
    )
    dynamic: Literal["all", "attention"] = Field(
        "all", description="Which routers learn weights; the others learn only a bias."
    )
    router: RouterLayout = RouterLayout()
    start: StartConfig = StartConfig()
    lora: LoraConfig = LoraConfig()

    text: TextConfig = TextConfig()
    validate_every: int = Field(25, ge=1, description="Steps between validations and checkpoints.")
    evaluation_batch_size: int = Field(4, ge=1, description="Windows in one scoring pass of one worker.")
    gradient_checkpointing: bool = Field(False, description="Recompute activations to save memory.")
    baselines: list[Baseline] = Field(
        ["dense", "shortgpt"], description="What stands beside SkipGPT, each at SkipGPT's cost."
    )
    block_order: list[int] | None = Field(
        None, description="Blocks for ShortGPT to remove first, from 0; by default it ranks them itself."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.dynamic == "attention" and (self.router.per == "block" or not self.start.warm):
            raise ValueError("dynamic=attention needs router.per=module and start.warm=true")
        order = self.block_order or []
        if len(set(order)) < len(order) or any(block < 0 for block in order):
            raise ValueError(f"block_order must list different blocks, counted from 0, not {order}")
        if self.text.test_stride is not None and self.text.test_stride < self.window:
            raise ValueError(f"text.test_stride must be at least window={self.window}, or windows overlap")
        return self
