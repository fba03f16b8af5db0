"""The settings of asynchronous training, and of the comparison that follows it."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from heliostat_algorithms.common.settings import Settings, checked_name, refuse_repeats
from heliostat_base.errors import UsageError

MethodName = Literal[
    "minibatch", "quantile", "sweep", "plain", "delay_adaptive", "threshold", "synchronous", "delay_free"
]
BUILT_IN_OPTIMIZERS = ("sgd", "averaged", "accelerated")
_SIZE_FIELDS = {"minibatch": "accumulation", "threshold": "max_staleness", "delay_adaptive": "delay_scale"}
MAX_ROUNDS = 2_000_000


def split_baseline(name: str) -> tuple[str, str]:
    """Split a name such as `minibatch+accelerated` into its method and its optimiser."""
    method, _, optimizer = name.partition("+")
    return method, optimizer or "sgd"


class ClusterConfig(Settings):
    """The workers. A live worker computes its gradient and then sleeps for its job time."""

    workers: int = Field(8, ge=1, le=100_000, description="Workers, each holding one job. More lengthen the delays.")
    times: Literal["constant", "exponential", "pareto", "mixture"] = Field(
        "pareto", description="How job times are drawn. mixture is exponential, with some jobs slowed."
    )
    job_seconds: float = Field(
        0.005, ge=0, description="The scale of job times; 0 injects none, to measure a live cluster as it is."
    )
    pareto_shape: float = Field(1.1, ge=0.5, description="The Pareto exponent; the lower, the heavier the tail.")
    slow_share: float = Field(
        0.08, ge=0, le=1, description="Share of the mixture's jobs that are slow. Higher gives more stragglers."
    )
    slow_factor: float = Field(
        150.0, ge=1, description="How many times longer a slow job takes. Higher lengthens the longest delays."
    )
    slowdowns: list[PositiveFloat] = Field(
        [1.0], min_length=1, description="A factor on each worker's job times, repeated as needed: [1,1,1,10]."
    )
    actor_cpus: float = Field(
        0.0, ge=0, description="CPUs that each actor reserves anywhere on the cluster; 0 shares the trial's."
    )
    actor_gpus: float = Field(0.0, ge=0, description="GPUs that each actor reserves; 0 shares the trial's device.")
    start_timeout_s: float = Field(
        300.0, gt=0, description="Seconds to wait for the actors to start. Raise it on a busy cluster."
    )
    kill_rounds: list[Annotated[int, Field(ge=0)]] = Field(
        [], description="Kill a busy actor after each of these rounds, to rehearse failures."
    )


class QuadraticConfig(Settings):
    """f = ½ Σ λ_j w_j², from w = 1, with λ spread evenly in log up to 1."""

    dimensions: int = Field(20, ge=2, le=10_000_000, description="Number of weights. More make each gradient dearer.")
    condition: float = Field(1e4, ge=1, description="Largest curvature over the smallest. Higher is harder.")
    noise: float = Field(0.01, ge=0, description="σ, the RMS norm of a gradient's noise. Higher needs larger batches.")


class ConstantsConfig(Settings):
    """What the theory's schedules need. Each is computed or estimated unless it is given."""

    smoothness: PositiveFloat | None = Field(None, description="β, the largest curvature. Higher shortens the step.")
    noise: float | None = Field(None, ge=0, description="σ, the noise of one gradient. Higher enlarges batches.")
    gap: PositiveFloat | None = Field(None, description="F, an upper bound on f(start) - f*.")
    distance: PositiveFloat | None = Field(None, description="D, at least the distance from the start to a minimum.")


class TuningConfig(Settings):
    """Every baseline gets this grid. It is tuned on some seeds and reported on others."""

    lrs: list[PositiveFloat] = Field(
        [2.0**power for power in range(-15, 2)], min_length=1, description="Step sizes to try."
    )
    sizes: list[PositiveInt] = Field(
        [1, 4, 16, 64], min_length=1, description="Values to try for accumulation, max_staleness or delay_scale."
    )
    seeds: int = Field(
        3, ge=1, le=1000, description="Seeds on which a setting is chosen, by its mean error. More choose more surely."
    )
    repeats: int = Field(
        10, ge=1, le=1000, description="Further seeds on which the setting is reported. More steady its median."
    )


class AsyncSGDConfig(Settings):
    method: MethodName = Field("minibatch", description="The rule for using gradients that arrive late.")
    optimizer: str = Field(
        "sgd", description="The inner optimiser: sgd, averaged, accelerated, or torch's, as torch.optim:Adam."
    )
    optimizer_args: dict[str, Any] = Field({}, description="Keyword arguments of that torch optimiser, less lr.")
    lr: PositiveFloat | None = Field(None, description="The step; by default the theory's, or a torch optimiser's own.")
    output: Literal["last", "average", "random"] = Field(
        "last", description="Which iterate is the answer. The averaged and accelerated optimisers have their own."
    )
    steps: int = Field(
        2000,
        ge=1,
        le=MAX_ROUNDS,
        description="Rounds to take, each a gradient that arrives, used or not. The paper preset takes 20,000.",
    )

    accumulation: int = Field(
        4, ge=1, description="minibatch: B, the gradients averaged in an update. More give fewer, less noisy updates."
    )
    quantile: float = Field(
        0.5, gt=0, le=1, description="quantile: q, the share of rounds to rely on. Higher admits longer delays."
    )
    delay_bound: int | None = Field(
        None, ge=0, description="quantile: a bound on that quantile of the delays; by default the trace's own."
    )
    schedule: Literal["convex", "non_convex"] | None = Field(
        None, description="sweep: SGD's batch sizes; by default non_convex for a network."
    )
    warm_start: bool = Field(False, description="sweep: start each epoch from the last one's answer (no guarantee).")
    tolerance: int = Field(
        0, ge=0, description="minibatch, quantile, sweep: also accept this many earlier points (no guarantee)."
    )
    max_staleness: int = Field(4, ge=1, description="threshold: R; a gradient that missed R updates is dropped.")
    delay_scale: PositiveFloat = Field(
        4.0, description="delay_adaptive: c; a step shrinks by c / delay. Higher shrinks fewer steps."
    )

    driver: Literal["live", "simulated"] = Field(
        "live", description="Where the delays come from: Ray actors, or a virtual clock. A trace replaces both."
    )
    cluster: ClusterConfig = ClusterConfig()
    verify_replay: bool = Field(True, description="After live training, replay its record and compare the weights.")

    model: str | None = Field(
        None,
        description="quadratic, logistic, mlp, or module:attribute for a function that builds a torch model. "
        "By default logistic if there is data, and else quadratic.",
    )
    model_args: dict[str, Any] = Field({}, description="Keyword arguments of the model; mlp takes hidden.")
    task: Literal["classification", "regression"] = Field("classification", description="What a network's labels are.")
    loss: str | None = Field(
        None,
        description="module:attribute for a network's mean loss of (outputs, labels); "
        "by default cross-entropy or squared error.",
    )
    batch_size: int = Field(
        8, ge=1, le=1_000_000, description="Rows behind one worker's gradient. More lower its noise."
    )
    standardise: bool = Field(True, description="Give each feature unit variance, and centre it.")
    intercept: bool = Field(True, description="logistic: fit an intercept.")
    penalty: PositiveFloat = Field(5e-4, description="logistic: adds penalty * |w|². Higher shrinks the weights.")
    quadratic: QuadraticConfig = QuadraticConfig()
    constants: ConstantsConfig = ConstantsConfig()

    baselines: list[str] = Field(
        [
            "plain",
            "plain+averaged",
            "delay_adaptive",
            "threshold",
            "minibatch",
            "minibatch+accelerated",
            "quantile+accelerated",
            "sweep",
            "sweep+accelerated",
            "synchronous",
            "delay_free",
        ],
        description="METHOD or METHOD+OPTIMIZER, each tuned and compared on the same delays after the run.",
    )
    tuning: TuningConfig = TuningConfig()
    deliver: Literal["best", "method"] = Field(
        "best", description="The weights to save: the best tuned baseline's if they end lower, or always method's."
    )
    log_every: PositiveInt | None = Field(None, description="Rounds between evaluations; by default steps / 40.")
    checkpoint_every: PositiveInt | None = Field(None, description="Rounds between checkpoints; by default steps / 10.")

    @property
    def has_torch_optimizer(self) -> bool:
        return self.optimizer not in BUILT_IN_OPTIMIZERS

    @property
    def has_network(self) -> bool:
        return self.model not in (None, "quadratic", "logistic")

    @property
    def sizes_to_tune(self) -> list[dict[str, int]]:
        """The settings to try, each with every step. Empty for a method that takes its settings from the theory."""
        if self.method in ("sweep", "quantile") and not self.has_torch_optimizer:
            return []
        field = _SIZE_FIELDS.get(self.method)
        return [{field: size} for size in self.tuning.sizes] if field else [{}]

    @property
    def most_gradients(self) -> int:
        """The most gradients that training, its replay and the comparison compute. A replay may need fewer."""
        tuning = self.tuning
        settings = sum(len(self.as_baseline(name).sizes_to_tune) * len(tuning.lrs) or 1 for name in self.baselines)
        delivery = self.deliver == "best" and bool(self.baselines)
        return self.steps * (2 + delivery + settings * tuning.seeds + len(self.baselines) * tuning.repeats)

    def as_baseline(self, name: str) -> Self:
        """These settings with another method and optimiser, whose step is yet to be chosen."""
        method, optimizer = split_baseline(name)
        arguments = self.optimizer_args if optimizer == self.optimizer else {}
        changes = {"method": method, "optimizer": optimizer, "optimizer_args": arguments, "lr": None}
        return self.model_copy(update=changes)

    @field_validator("optimizer")
    @classmethod
    def _is_an_optimizer(cls, name: str) -> str:
        return checked_name(name, BUILT_IN_OPTIMIZERS)

    @field_validator("model")
    @classmethod
    def _is_a_model(cls, name: str | None) -> str | None:
        return name and checked_name(name, ("quadratic", "logistic", "mlp"))

    @field_validator("baselines")
    @classmethod
    def _are_baselines(cls, names: list[str]) -> list[str]:
        for method, optimizer in map(split_baseline, names):
            if method not in get_args(MethodName):
                raise ValueError(f"{method!r} is none of {', '.join(get_args(MethodName))}")
            checked_name(optimizer, BUILT_IN_OPTIMIZERS)
        refuse_repeats(list(map(split_baseline, names)))
        return names

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.optimizer_args and not self.has_torch_optimizer:
            raise ValueError("optimizer_args are for a torch optimiser, such as optimizer=torch.optim:SGD")
        if (self.model_args or self.loss or self.task == "regression") and not self.has_network:
            raise ValueError("model_args, loss and task=regression need model=mlp or model=module:attribute")
        if "lr" in self.optimizer_args:
            raise ValueError("give the step as lr, not as optimizer_args.lr")
        if self.driver == "simulated" and not self.cluster.job_seconds:
            raise ValueError("a virtual clock needs cluster.job_seconds above 0")
        return self

    def check_model(self, *, has_data: bool) -> None:
        if self.model and has_data == (self.model == "quadratic"):
            raise UsageError(f"model={self.model} {'takes no' if has_data else 'needs'} data.")

    def check_for_actors(self) -> None:
        """Refuse what cannot be done before the delays are known."""
        if self.method == "delay_free":
            raise UsageError("method=delay_free cannot run on live actors. Pass driver=simulated.")
        if self.method == "quantile" and self.delay_bound is None:
            raise UsageError("method=quantile on live actors needs delay_bound. method=sweep needs none.")
        if self.cluster.actor_gpus and not self.has_network:
            raise UsageError("cluster.actor_gpus would hold GPUs that only model=mlp or model=module:attribute uses.")
        if self.cluster.workers > 64 and not (self.cluster.actor_cpus or self.cluster.actor_gpus):
            raise UsageError(
                f"cluster.workers={self.cluster.workers} would start as many processes on one node, where the limit "
                "is 64. Pass driver=simulated, or spread them with cluster.actor_cpus."
            )
