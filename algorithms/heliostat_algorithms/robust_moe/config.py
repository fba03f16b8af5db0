"""The settings of a mixture, its training, and the attacks on it. Pixels lie in [0, 1]."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from heliostat_algorithms.common.settings import AugmentConfig, Settings, checked_name

BUILT_IN_EXPERTS = ("mlp", "cnn", "resnet18", "vit")
Method = Literal["rt_er", "labelled_other", "at", "trades", "dense", "carried", "standard"]
ONE_NETWORK = ("dense", "carried")  # the methods that train one expert alone
Routing = Literal["frozen", "learned", "soft"]
Alpha = Annotated[float, Field(ge=0, le=1)]


class Architecture(Settings):
    """What is saved with the weights."""

    expert: str = Field("mlp", description="The kind of expert: mlp, cnn, resnet18, vit, or module:attribute.")
    expert_args: dict[str, Any] = Field({}, description="Keyword arguments of an expert, such as width.")
    experts: int = Field(4, ge=1, le=256, description="E, the number of experts. More make the audit try more routes.")
    routing: Routing = Field(
        "frozen", description="How images are routed: frozen and learned pick one expert; soft averages all of them."
    )
    model: str | None = Field(
        None, description="module:attribute that builds a whole mixture of yours, with a `router` and `experts`."
    )
    model_args: dict[str, Any] = Field({}, description="Keyword arguments of the function in model.")

    @property
    def is_built_in(self) -> bool:
        return not self.model and self.expert in BUILT_IN_EXPERTS


class AttackConfig(Settings):
    eps: float = Field(0.1, ge=0, le=1, description="How far each pixel may move; 8/255 is 0.0314.")
    train_steps: int = Field(5, ge=1, description="PGD steps in training. 5 to 10 is usual.")
    train_stride: float = Field(0.4, gt=0, description="Length of a training PGD step over eps. 2 / steps is usual.")
    carried_stride: float = Field(0.7, gt=0, description="carried: length of its one step over eps. 0.4 to 1 is usual.")
    test_steps: int = Field(20, ge=1, description="PGD steps of each attack in the audit. 20 to 50 is usual.")
    test_stride: float = Field(0.25, gt=0, description="Length of an audit's PGD step over eps. 0.25 is usual.")
    images: int = Field(1000, ge=1, description="Most images that an audit attacks. More give steadier figures.")


class DualConfig(Settings):
    """The dual model: (1 - alpha) × the standard mixture + alpha × the robust one."""

    alpha: Alpha = Field(0.7, description="The robust mixture's weight. Only above 0.5 can a radius be certified.")
    dial: list[Alpha] = Field([0.5, 0.7, 0.9], description="Values of alpha at which the dual model is audited.")
    mix: Literal["logits", "probabilities"] = Field(
        "logits", description="What the dual model mixes. A certificate needs probabilities."
    )
    joint_steps: int = Field(200, ge=0, description="Steps of JTDMoE, from the two trained mixtures; 0 skips it.")
    joint_lr: float = Field(1e-3, gt=0, description="Adam's rate in JTDMoE. 1e-4 to 1e-3 is usual.")
    joint_experts: Literal["second", "all"] = Field("second", description="Whose KL JTDMoE's robust step includes.")
    joint_updates: Literal["both", "standard"] = Field("both", description="Which mixtures JTDMoE's clean step moves.")


class RobustMoEConfig(Architecture):
    method: Method | Literal["best"] = Field(
        "best", description="The model to deliver. best trains rt_er and the baselines, and chooses by validation."
    )
    beta: float = Field(6.0, ge=0, description="rt_er, trades: weight of the KL term. Higher favours robustness.")
    steps: int = Field(500, ge=0, description="Training steps of each mixture; 0 only audits the one in weights.")
    carried_multiple: int = Field(
        20, ge=1, description="carried: its steps over `steps`. At 20 it costs about as much as the other six together."
    )
    lr: float = Field(5e-3, gt=0, description="Adam's highest rate. 1e-4 to 5e-3 is usual.")
    schedule: Literal["cosine", "cyclic"] = Field(
        "cosine", description="How the rate moves. cyclic goes from half of it to all in 500 steps, and back."
    )
    batch_size: int = Field(
        128, ge=1, description="Images in a step; 64 to 512 is usual. An audit's pass takes 8 times as many."
    )
    balance: float = Field(0.01, ge=0, description="learned: weight of the load-balancing loss. 0.01 is usual.")
    baselines: list[Method] = Field(
        ["at", "labelled_other", "trades", "dense", "carried"],
        description="Other methods to train, which best may deliver. The standard mixture is always trained.",
    )
    size: int | None = Field(None, ge=4, le=1024, description="Resize the images to this height and width.")
    test_share: float = Field(
        0.25, gt=0, lt=1, description="Share of images to test on, if the data has no split. 0.2 to 0.3 is usual."
    )
    validation_share: float = Field(
        0.1, gt=0, lt=1, description="Share of training images kept to rank models and configs on. 0.1 is usual."
    )
    attack: AttackConfig = AttackConfig()
    augment: AugmentConfig = AugmentConfig()
    dual: DualConfig = DualConfig()

    @property
    def methods(self) -> list[Method]:
        """The methods that a trial trains."""
        first: Method = "rt_er" if self.method == "best" else self.method
        return list(dict.fromkeys(["standard", first, *self.baselines])) if self.steps else ["standard"]

    @property
    def candidates(self) -> list[Method]:
        """The methods whose model a trial may deliver."""
        return self.methods if self.method == "best" or not self.steps else [self.method]

    def steps_of(self, method: Method) -> int:
        return self.steps * (self.carried_multiple if method == "carried" else 1)

    @field_validator("expert")
    @classmethod
    def _is_an_expert(cls, name: str) -> str:
        return checked_name(name, BUILT_IN_EXPERTS)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.model_args and not self.model:
            raise ValueError("model_args are for model=module:attribute; an expert takes expert_args")
        if self.experts == 1 and not self.model and (needy := {"rt_er", "labelled_other"} & set(self.methods)):
            raise ValueError(f"{min(needy)} trains a second expert, so it needs experts=2 or more")
        return self
