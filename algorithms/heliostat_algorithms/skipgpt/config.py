"""SkipGPT's settings. The defaults suit tens of steps; the paper's are for ten thousand."""

from typing import Literal, Self

from pydantic import Field, model_validator

from heliostat_algorithms.common.settings import Settings
from heliostat_base.errors import UsageError

ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "gemma2", "gpt2")
ROUTED_PREFIX = "skipgpt_"  # before an architecture, the model type of a routed model
Baseline = Literal[
    "dense",
    "shortgpt",
    "shortgpt_fitted",
    "static",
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

    per: Literal["module", "block"] = Field("module", description="Give each module or each block a router.")
    normalise: bool = Field(True, description="Standardise the router's input; the paper's is raw.")
    keep_first: bool = Field(True, description="Never skip a module for a sequence's first token.")


class StartConfig(Settings):
    """Where stage 1 starts. A margin is z_run - z_skip."""

    warm: bool = Field(True, description="Start as ShortGPT; the paper starts from random routers.")
    kept_margin: float = Field(
        3.0, gt=0, description="Starting margin of a block that ShortGPT only just keeps. Higher skips it less often."
    )
    dropped_margin: float = Field(
        -2.0, lt=0, description="Starting margin of the blocks that ShortGPT removes. Lower samples them less often."
    )
    slope: float = Field(
        3.0, ge=0, description="Extra margin per unit of log influence above the least kept block's. Higher skips less."
    )
    pin_ratio: float = Field(
        3.0, gt=1, description="Blocks with this many times the least kept block's influence start out never skipped."
    )


class BypassConfig(Settings):
    """A low-rank linear map that stands in for a skipped module. The paper has none."""

    rank: int = Field(32, ge=0, description="Rank of each bypass, whose cost counts in the budget. 0 leaves them out.")
    tokens_per_feature: float = Field(
        5.0, gt=0, description="Tokens of the least-squares start, for each feature of the model's width."
    )
    lr: float = Field(1e-3, ge=0, description="Learning rate of the bypasses in stage 1. 0 keeps the start.")


class StaticConfig(Settings):
    """The static model: narrower MLPs, fitted by least squares."""

    tokens_per_neuron: float = Field(
        5.0, gt=0, description="Tokens of the fit, for each neuron of an MLP. More fit better and take longer."
    )
    ridge: float = Field(0.05, ge=1e-4, description="Pull towards the old weights. Raise it when there is little text.")


class LoraConfig(Settings):
    """Stage 2: LoRA on the query, value and MLP gate projections, with the routers frozen."""

    steps: int = Field(0, ge=0, description="Steps of stage 2. 0 leaves it out; the paper takes 10,000.")
    lr: float = Field(
        1e-3,
        gt=0,
        description="Peak rate of the adapters, after a 10% warm-up and before a cosine. 1e-4 to 1e-3 is usual.",
    )
    rank: int = Field(16, ge=1, description="Rank of each adapter. 8 to 64 is usual.")
    alpha: float = Field(
        32.0, gt=0, description="An adapter is scaled by alpha / rank. Once or twice the rank is usual."
    )
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout on an adapter's input. 0 to 0.1 is usual.")


class TextConfig(Settings):
    """How text becomes windows. In reading order, the text is cut into test, validation and tuning parts."""

    separator: str | None = Field("\n", description="Text put after each document; null is the end-of-text token.")
    test_share: float = Field(
        0.2, gt=0, lt=1, description="Share of the text held out for the result. More leaves less to tune on."
    )
    validation_share: float = Field(
        0.15, gt=0, lt=1, description="Share held out to calibrate the budget and choose a checkpoint."
    )
    test_windows: int = Field(24, ge=2, description="Most windows scored for the result. More narrow its interval.")
    test_stride: int | None = Field(
        None, ge=1, description="Tokens between the starts of test windows; by default they spread evenly."
    )
    validation_windows: int = Field(
        8, ge=2, description="Most windows scored at each validation. More calibrate the budget more closely."
    )
    calibration_windows: int = Field(
        8, ge=1, description="Tuning windows on which baselines rank modules. More steady the ranking."
    )
    other_windows: int = Field(8, ge=2, description="Most windows of the second domain. More narrow its interval.")
    drop_repeats: bool = Field(True, description="Remove held-out paragraphs that recur in a later part.")
    max_characters: int = Field(100_000_000, ge=1, description="Most characters to read. More take more memory.")

    @model_validator(mode="after")
    def _leaves_tuning_text(self) -> Self:
        if self.test_share + self.validation_share >= 1:
            raise ValueError("test_share and validation_share must add up to less than 1")
        return self


class SkipGPTConfig(Settings):
    sparsity: float = Field(
        0.25, gt=0, lt=1, description="Share to skip, over all tokens. The paper uses 0.25 and 0.4."
    )
    budget_unit: BudgetUnit = Field(
        "parameters", description="Weigh each module by its parameters, or count modules as the paper does."
    )
    budget_weight: float = Field(
        8.0, ge=0, description="alpha in loss + alpha * |skipped - sparsity|. Higher holds the budget more tightly."
    )
    exact_budget: bool = Field(
        True, description="Sign the penalty by the whole batch, in an extra pass, and not by the micro-batches so far."
    )
    settle: float = Field(
        0.05,
        ge=0,
        le=0.5,
        description="Fix the gates whose skip rate is this near 0 or 1. More is faster; 0 fixes none.",
    )
    general_share: float = Field(
        0.0, ge=0, lt=1, description="Share of general text in all fitting and tuning. More specialises less."
    )

    steps: int = Field(30, ge=0, description="Steps of stage 1, which tunes the routers. The paper takes 10,000.")
    batch_size: int = Field(2, ge=1, description="Windows in a step, over all workers. The paper takes 16.")
    window: int = Field(128, ge=4, description="Tokens in a window. Longer ones take more memory.")
    lr: float = Field(4e-3, ge=0, description="Learning rate of the routers' weights. The paper uses 2e-3.")
    bias_lr: float = Field(
        0.1, ge=0, description="Learning rate of the routers' biases. Higher moves whole modules' skip rates faster."
    )
    decay_share: float = Field(
        0.5, ge=0, le=1, description="Final share of stage 1 in which the learning rates fall to zero."
    )
    epsilon: float = Field(
        1e-3,
        gt=0,
        description="AdamW's epsilon for the routers. A large one keeps settled routers from drifting.",
    )
    weight_decay: float = Field(0.0, ge=0, description="Weight decay of AdamW in both stages. 0 to 0.1 is usual.")
    clip_norm: float = Field(
        3.0, gt=0, description="Gradients are clipped to this norm in both stages. 1 to 3 is usual."
    )
    estimator: Estimator = Field(
        "trapezoid", description="How a gate's gradient is estimated. The paper uses straight-through gumbel."
    )
    first_temperature: float = Field(5.0, gt=0, description="The gumbel estimator's first tau. Higher is smoother.")
    last_temperature: float = Field(1.0, gt=0, description="The gumbel estimator's last tau. Lower is sharper.")
    distillation: float = Field(
        0.0, ge=0, le=1, description="Share of stage 1's target that is the dense model's prediction."
    )
    dynamic: Literal["all", "attention"] = Field(
        "all", description="Which routers learn weights; the others learn only a bias."
    )
    router: RouterLayout = RouterLayout()
    start: StartConfig = StartConfig()
    bypass: BypassConfig = BypassConfig()
    lora: LoraConfig = LoraConfig()
    static: StaticConfig = StaticConfig()

    text: TextConfig = TextConfig()
    validate_every: int = Field(30, ge=1, description="Steps between validations and checkpoints.")
    evaluation_batch_size: int = Field(
        4, ge=1, description="Windows in a worker's scoring pass. More take more memory."
    )
    gradient_checkpointing: bool = Field(False, description="Recompute activations to save memory.")
    baselines: list[Baseline] = Field(
        ["dense", "shortgpt", "static"],
        description="Methods to score beside SkipGPT, each at SkipGPT's cost. `static` is saved too.",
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
