"""The settings of an explainer, of the classifier that it explains, and of the tests that it is put to."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from heliostat_algorithms.common.settings import Settings, checked_name, refuse_repeats

BUILT_IN_MODELS = ("pointnet", "dgcnn", "pointnet2")
BaselineName = Literal["random", "patch", "radius", "untrained", "cp", "cp_plus", "pcsam", "lime"]
Method = Literal["infocons", "refined", "radius", "cp", "cp_plus", "pcsam", "lime"]
NoiseSource = Literal["cloud", "batch"]
MIN_POINTS = 16


class ViewConfig(Settings):
    """How a cloud is shown to the classifier, and where that is split. It is saved with the explainer."""

    points: int = Field(256, ge=MIN_POINTS, le=65_536, description="Points drawn from each cloud. 1,024 is usual.")
    normalise: bool = Field(True, description="Centre each cloud, and scale it into the unit ball.")
    align: bool = Field(False, description="Turn each cloud onto its principal axes, and train with axis flips.")
    layer: str | None = Field(None, description="The per-point layer to explain; a built-in model has its own.")
    channels_first: bool = Field(
        False, description="Your model takes (batch, 3, points), and its layer gives likewise."
    )


class ClassifierConfig(Settings):
    steps: int | None = Field(
        None, ge=0, description="Training steps; by default 600 if built in without weights, or 0."
    )
    lr: float = Field(5e-3, gt=0, description="Adam's peak rate, before a cosine decay. 1e-3 to 5e-3 is usual.")
    batch_size: int = Field(32, ge=2, description="Clouds in a step of the classifier. 16 to 64 is usual.")


class DeletionConfig(Settings):
    share: float = Field(0.5, gt=0, le=0.9, description="Share of points the deletion test removes. Higher is harsher.")
    rounds: int = Field(8, ge=1, description="Rescorings of what is left, in the iterated test. More take longer.")
    clouds: int = Field(200, ge=1, description="Most test clouds to use. More give steadier figures.")


class LimeConfig(Settings):
    clusters: int = Field(128, ge=2, description="Clusters that a cloud is cut into. More give finer scores.")
    queries: int = Field(1000, ge=2, description="Random deletions of clusters for each cloud. More steady the fit.")


class PerturbationConfig(Settings):
    """A robustness check: only the points that score highest may move."""

    steps: int = Field(10, ge=0, description="Signed gradient steps; 0 skips the check.")
    share: float = Field(0.1, gt=0, le=1, description="Share of points that may move. Higher is a stronger attack.")
    eps: float = Field(
        0.05, gt=0, description="How far each coordinate may move, in the classifier's units. Higher is stronger."
    )


class AugmentationConfig(Settings):
    """Copies of the classifier are tuned further: on plain clouds, on random mixtures, and on guided ones."""

    steps: int = Field(0, ge=0, description="Steps for each copy; 0 skips this.")
    mixtures: int = Field(1000, ge=1, le=1_000_000, description="Pairs of clouds to mix. More take longer to match.")
    bandwidth: float = Field(
        0.3, gt=0, description="Reach of the region kept of each cloud. Higher blends more smoothly."
    )
    lr: float = Field(1e-3, gt=0, description="Adam's peak rate, before a cosine decay. 1e-4 to 1e-3 is usual.")


class InfoConsConfig(Settings):
    method: Method | Literal["best"] = Field(
        "best", description="The scores to deliver. best takes the most faithful on the validation clouds."
    )
    refining_queries: int = Field(
        1000,
        ge=100,
        description="refined: passes of the classifier for each cloud. More are more faithful, and slower.",
    )
    model: str = Field("pointnet", description="The classifier: pointnet, dgcnn, pointnet2, or module:attribute.")
    model_args: dict[str, Any] = Field({}, description="Keyword arguments of the model; built-in ones take width.")
    view: ViewConfig = ViewConfig()
    classifier: ClassifierConfig = ClassifierConfig()

    steps: int = Field(150, ge=1, description="The explainer's training steps. The paper preset takes 10,000.")
    lr: float = Field(5e-3, gt=0, description="The explainer's Adam rate. 1e-3 to 5e-3 is usual.")
    batch_size: int = Field(
        16, ge=1, description="Clouds in an explainer's step or scoring pass. More take more memory."
    )
    beta: float = Field(1.0, ge=0, description="Weight of the KL term. Too much loses the class; too little is flat.")
    rank: int = Field(32, ge=1, le=4096, description="R, the channels of the attention. The paper preset takes 64.")
    noise: NoiseSource | None = Field(
        None, description="Whose moments the noise has. Default: the batch's for dgcnn and pointnet2, else the cloud's."
    )
    stop_gradient: bool = Field(
        True, description="Keep the noise's gradient from the mask. Try false on an early layer."
    )

    test_share: float = Field(
        0.25, gt=0, lt=1, description="Share of clouds to test on, if the data has no split. 0.2 to 0.3 is usual."
    )
    validation_share: float = Field(
        0.15, gt=0, lt=1, description="Share of training clouds kept from the explainer. 0.1 to 0.2 is usual."
    )
    baselines: list[BaselineName] = Field(
        ["random", "patch", "radius", "untrained", "cp", "cp_plus", "pcsam", "lime"],
        description="Other scores to test.",
    )
    explain: Annotated[int, Field(ge=0)] | None = Field(
        None, description="Clouds to write out, wrong predictions first; by default 6, or all of them with saved."
    )
    levels: int = Field(4, ge=2, le=64, description="Score levels that form concepts. More give smaller ones.")
    deletion: DeletionConfig = DeletionConfig()
    lime: LimeConfig = LimeConfig()
    perturbation: PerturbationConfig = PerturbationConfig()
    augmentation: AugmentationConfig = AugmentationConfig()

    @property
    def candidates(self) -> list[Method]:
        """The scores that a trial may deliver. Controls that ignore the cloud or the training are not among them."""
        if self.method != "best":
            return [self.method]
        return [name for name in get_args(Method) if name in ("infocons", "refined", *self.baselines)]

    @property
    def noise_source(self) -> NoiseSource:
        """Whose moments the noise has. Where layers pool neighbourhoods, a cloud's own give the class away."""
        return self.noise or ("batch" if self.model in ("dgcnn", "pointnet2") else "cloud")

    @field_validator("model")
    @classmethod
    def _is_a_model(cls, name: str) -> str:
        return checked_name(name, BUILT_IN_MODELS)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.view.channels_first and self.model in BUILT_IN_MODELS:
            raise ValueError("view.channels_first is for a model of your own")
        refuse_repeats(self.baselines)
        return self
