"""How pairs are generated, how the classifier learns from them, and the mismatch protocol."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from heliostat_algorithms.common.settings import AugmentConfig, Settings

OTHER = "other"
Baseline = Literal["seed_negatives", "threshold", "no_labelling", "always_other", "few_labels", "generator_labels"]
Backbone = Literal["mlp", "wide_resnet"]


class PairConfig(Settings):
    prompt: str = Field("A photo of a {class}.", pattern=r"\{class\}", description="For a text-to-image generator.")
    levels: int = Field(20, ge=1, le=1000, description="Noise levels. A pair costs four denoiser calls for each.")
    guidance: float | None = Field(None, ge=0, description="w, for positives. Default: 7.5, or 2 for a stand-in.")
    erasing_eta: float = Field(0.2, ge=0, le=1, description="The noise on a negative's way down.")
    resolution: int | None = Field(None, ge=1, description="A text-to-image generator's, in pixels. Default: its own.")
    batch_size: int = Field(64, ge=1, description="Images in a denoiser call, and in a cached part.")
    tasks: int = Field(0, ge=0, description="Ray Data tasks that generate at once. With 0, the trial's process does.")
    gpus_per_task: float = Field(0, ge=0, description="Each task's, beyond the trial's own.")


class StandInConfig(Settings):
    """A small class-conditional generator, which learns from labelled images that the classifier never sees."""

    images: int = Field(600, ge=2, description="Images of `data` that are set aside for it.")
    steps: int = Field(2500, ge=1, description="Training steps.")
    width: int = Field(256, ge=1, description="Of its residual MLP.")
    lr: float = Field(2e-3, gt=0, description="Adam's peak rate.")
    batch_size: int = Field(128, ge=1, description="Images in a step.")


class ProtocolConfig(Settings):
    """For labelled data: hide the labels, and mix in classes that do not matter."""

    mismatch: float = Field(0.6, ge=0, lt=1, description="The share of the folder that is of unknown classes.")
    known_share: float = Field(0.2, gt=0, lt=1, description="Of the classes, unless `classes` names them.")
    new_share: float = Field(0.2, ge=0, lt=1, description="Of the classes: those first met in the test.")
    test_share: float = Field(0.415, gt=0, lt=1, description="Of the images left, if the data has no test split.")


class UCDMConfig(Settings):
    classes: list[Annotated[str, BeforeValidator(lambda name: str(name).strip()), Field(min_length=1)]] = Field(
        [], description="The names that matter. Without them, the protocol draws some from labelled data."
    )
    hide_labels: bool = Field(False, description="Run the protocol on labelled data even though `classes` is given.")
    size: int | None = Field(
        None, ge=1, description="Resize images to this side. Default: 32 for pictures of your own."
    )
    pairing: PairConfig = PairConfig()
    stand_in: StandInConfig = StandInConfig()
    protocol: ProtocolConfig = ProtocolConfig()

    backbone: Backbone | None = Field(None, description="Default: an MLP up to 16 pixels, and WideResNet-28-2 beyond.")
    steps: int = Field(500, ge=1, description="The classifier's training steps.")
    rounds: int = Field(5, ge=1, description="Evenly spaced rounds of confident labelling. The last follows training.")
    lr: float = Field(2e-3, gt=0, description="Adam's rate.")
    batch_size: int = Field(32, ge=1, description="Triples from each of the three groups in a step.")
    binary_weight: float = Field(1.0, ge=0, description="λ₁, on the heads that say whether an image is of a class.")
    closed_weight: float = Field(2.0, ge=0, description="λ₂, on telling the known classes apart.")
    confidence: float = Field(0.98, gt=0, lt=1, description="Both views must exceed it for a label.")
    augment: AugmentConfig = AugmentConfig()
    validation_share: float = Field(
        0.05, gt=0, lt=1, description="Images whose pairs only validate. No label is needed."
    )
    baselines: list[Baseline] = Field(
        ["seed_negatives", "threshold", "no_labelling", "always_other", "few_labels", "generator_labels"],
        description="Run where there are test images, and the labels that they need.",
    )

    @property
    def runs_protocol(self) -> bool:
        return self.hide_labels or not self.classes

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        names = [name.casefold() for name in self.classes]
        if len({*names, OTHER}) <= len(names):
            raise ValueError(f"classes must differ from each other, and from {OTHER!r}")
        return self
