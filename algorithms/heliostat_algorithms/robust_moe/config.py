"""The settings of a mixture, its training, and the attacks on it. Pixels lie in [0, 1]."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from heliostat_algorithms.common.settings import AugmentConfig, Settings

BUILT_IN_EXPERTS = ("mlp", "cnn", "resnet18", "vit")
Method = Literal["rt_er", "labelled_other", "at", "trades", "dense", "standard"]
Routing = Literal["frozen", "learned", "soft"]
Alpha = Annotated[float, Field(ge=0, le=1)]


class Architecture(Settings):
    """What is saved with the weights."""

    expert: str = Field("mlp", description="mlp, cnn, resnet18, vit, or module:attribute that builds one expert.")
    expert_args: dict[str, Any] = Field({}, description="Keyword arguments of that function, such as width.")
    experts: int = Field(4, ge=1, le=256, description="E, the number of experts.")
    routing: Routing = Field(
        "frozen", description="frozen and learned pick one expert; soft averages all the experts' probabilities."
    )
    model: str | None = Field(
        None, description="module:attribute that builds a whole mixture of yours, with a `router` and `experts`."
    )
    model_args: dict[str, Any] = Field({}, description="Keyword arguments of that function.")

    @property
    def is_built_in(self) -> bool:
        return not self.model and self.expert in BUILT_IN_EXPERTS


class AttackConfig(Settings):
    eps: float = Field(0.1, ge=0, le=1, description="How far each pixel may move; 8/255 is 0.0314.")
    train_steps: int = Field(5, ge=1, description="PGD steps in training.")
    train_stride: float = Field(0.4, gt=0, description="Their length, as a share of eps.")
    test_steps: int = Field(20, ge=1, description="PGD steps of each attack in the audit.")
    test_stride: float = Field(0.25, gt=0, description="Their length, as a share of eps.")
    images: int = Field(1000, ge=1, description="The most images that an audit attacks.")


class DualConfig(Settings):
    """(1 - alpha) × the standard mixture + alpha × the robust one."""

    alpha: Alpha = Field(0.7, description="The robust mixture's weight. Only above 0.5 can a radius be certified.")
    dial: list[Alpha] = Field([0.5, 0.7, 0.9], description="Weights at which the trade is measured.")
    mix: Literal["logits", "probabilities"] = Field("logits", description="A certificate needs probabilities.")
    joint_steps: int = Field(200, ge=0, description="Steps of JTDMoE, from the two trained mixtures; 0 skips it.")
    joint_lr: float = Field(1e-3, gt=0, description="Their Adam rate.")
    joint_experts: Literal["second", "all"] = Field("second", description="Whose KL its robust step includes.")
    joint_updates: Literal["both", "standard"] = Field("both", description="Which mixtures its clean step moves.")


class RobustMoEConfig(Architecture):
    method: Method = Field("rt_er", description="How the robust mixture is trained.")
    beta: float = Field(6.0, ge=0, description="rt_er, trades: the weight of the KL term.")
    steps: int = Field(500, ge=0, description="Training steps of each mixture; 0 only audits the one in weights.")
    lr: float = Field(5e-3, gt=0, description="Adam's highest rate.")
    schedule: Literal["cosine", "cyclic"] = Field(
        "cosine", description="cyclic goes from half the rate to all of it in 500 steps, and back."
    )
    batch_size: int = Field(128, ge=1, description="Images in a step, and an eighth of those in a pass of an audit.")
    balance: float = Field(0.01, ge=0, description="learned: the weight of the load-balancing loss.")
    baselines: list[Method] = Field(
        ["at", "labelled_other", "trades", "dense"], description="Others to train. The standard mixture always is."
    )
    size: int | None = Field(None, ge=4, le=1024, description="Resize the images to this height and width.")
    test_share: float = Field(0.25, gt=0, lt=1, description="Share of images to test on, if the data has no split.")
    validation_share: float = Field(0.1, gt=0, lt=1, description="Share of training images kept to choose settings on.")
    attack: AttackConfig = AttackConfig()
    augment: AugmentConfig = AugmentConfig()
    dual: DualConfig = DualConfig()

    @property
    def methods(self) -> list[Method]:
        return list(dict.fromkeys(["standard", self.method, *self.baselines])) if self.steps else ["standard"]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.expert not in BUILT_IN_EXPERTS and not all(self.expert.partition(":")):
            raise ValueError(f"expert: {self.expert!r} must be {', '.join(BUILT_IN_EXPERTS)} or module:attribute")
        if self.model_args and not self.model:
            raise ValueError("model_args are for model=module:attribute; an expert takes expert_args")
        if self.experts == 1 and not self.model and (needy := {"rt_er", "labelled_other"} & set(self.methods)):
            raise ValueError(f"{min(needy)} trains a second expert, so it needs experts=2 or more")
        return self
