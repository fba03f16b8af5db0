"""How pairs are generated, how the classifier learns from them, and the mismatch protocol."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from heliostat_algorithms.common.settings import AugmentConfig, Settings
from heliostat_base.errors import UsageError

OTHER = "other"
Method = Literal["kernel", "ucdm"]
Baseline = Literal[
    "seed_negatives", "threshold", "no_labelling", "always_other", "few_labels", "nearest_neighbour", "generator_labels"
]
Backbone = Literal["mlp", "wide_resnet"]


class PairConfig(Settings):
    prompt: str = Field(
        "A photo of a {class}.",
        pattern=r"\{class\}",
        description="Prompt of a text-to-image generator, with {class} for the name.",
    )
    levels: int = Field(
        20, ge=1, le=1000, description="Noise levels of adding and erasing. A pair costs four denoiser calls for each."
    )
    guidance: float | None = Field(
        None,
        ge=0,
        description="Guidance weight w of positives. Higher follows the class more. Default: 7.5, or 2 for a stand-in.",
    )
    erasing_eta: float = Field(0.2, ge=0, le=1, description="DDIM's η for negatives: 0 adds no noise, and 1 the most.")
    resolution: int | None = Field(
        None, ge=1, description="Side in pixels at which a text-to-image generator works. Default: its own."
    )
    batch_size: int = Field(64, ge=1, description="Images in a denoiser call or cached part. More take more memory.")
    tasks: int = Field(0, ge=0, description="Ray Data tasks that generate at once. With 0, the trial's process does.")
    gpus_per_task: float = Field(0, ge=0, description="GPUs of each Ray task, beyond the trial's. 0 is none.")


class StandInConfig(Settings):
    """A small class-conditional generator, which learns from labelled images that the classifier never sees."""

    images: int = Field(600, ge=2, description="Images of data set aside for the stand-in. More leave fewer to use.")
    steps: int = Field(2500, ge=1, description="Training steps of the stand-in. A few thousand suit the digits.")
    width: int = Field(256, ge=1, description="Width of the stand-in's residual MLP. Wider is slower and fits more.")
    lr: float = Field(2e-3, gt=0, description="Peak learning rate of the stand-in's Adam. About 1e-3 is usual.")
    batch_size: int = Field(128, ge=1, description="Images in a step of the stand-in's training. 64 to 256 is usual.")


class ProtocolConfig(Settings):
    """The protocol for labelled data, which hides the labels and mixes in classes that do not matter."""

    mismatch: float = Field(0.6, ge=0, lt=1, description="Share of the folder in unknown classes. Higher is harder.")
    known_share: float = Field(0.2, gt=0, lt=1, description="Share of known classes, unless `classes` names them.")
    new_share: float = Field(0.2, ge=0, lt=1, description="Share of the classes that are first met in the test.")
    test_share: float = Field(
        0.415, gt=0, lt=1, description="Share of the remaining images that are the test, if the data has no test split."
    )


class UCDMConfig(Settings):
    classes: list[Annotated[str, BeforeValidator(lambda name: str(name).strip()), Field(min_length=1)]] = Field(
        [], description="The names that matter. Without them, the protocol draws some from labelled data."
    )
    hide_labels: bool = Field(False, description="Run the protocol on labelled data even though `classes` is given.")
    size: int | None = Field(
        None, ge=1, description="Resize images to this side. Default: 32 for your own, or 112 with an encoder."
    )
    pairing: PairConfig = PairConfig()
    stand_in: StandInConfig = StandInConfig()
    protocol: ProtocolConfig = ProtocolConfig()

    method: Method | Literal["best"] = Field(
        "best", description="The classifier to deliver. best is kernel, unless ucdm clearly leads on held-out pairs."
    )
    encoder_size: int = Field(
        224, ge=16, description="Side at which a pretrained encoder sees the images. Smaller is faster, if it allows."
    )
    backbone: Backbone | None = Field(
        None, description="The classifier's network. Default: an MLP up to 16 pixels, and WideResNet-28-2 beyond."
    )
    steps: int = Field(500, ge=1, description="Training steps of the classifier. Hundreds suit the digits.")
    rounds: int = Field(
        5, ge=1, description="Evenly spaced rounds of confident labelling, the last after training. 5 to 10 is usual."
    )
    lr: float = Field(2e-3, gt=0, description="Learning rate of the classifier's Adam. 1e-3 to 5e-3 is usual.")
    batch_size: int = Field(32, ge=1, description="Triples from each of the three groups in a step. More are steadier.")
    binary_weight: float = Field(
        1.0,
        ge=0,
        description="Weight λ₁ of the heads that say whether an image is of a class. Higher favours rejecting others.",
    )
    closed_weight: float = Field(
        2.0,
        ge=0,
        description="Weight λ₂ of telling the known classes apart. Higher favours that over rejecting others.",
    )
    confidence: float = Field(
        0.98,
        gt=0,
        lt=1,
        description="Probability that both views must exceed for a label. Higher gives fewer, surer labels.",
    )
    augment: AugmentConfig = AugmentConfig()
    validation_share: float = Field(
        0.05, gt=0, lt=1, description="Share of the images whose pairs only validate. No label is needed."
    )
    baselines: list[Baseline] = Field(
        list(get_args(Baseline)),
        description="Baselines to compare with. Each runs if there are test images, and the labels that it needs.",
    )

    @property
    def runs_protocol(self) -> bool:
        return self.hide_labels or not self.classes

    @property
    def candidates(self) -> list[Method]:
        return list(get_args(Method)) if self.method == "best" else [self.method]

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        names = [name.casefold() for name in self.classes]
        if len({*names, OTHER}) <= len(names):
            raise ValueError(f"classes must differ from each other, and from {OTHER!r}")
        return self


def check_for_an_encoder(config: UCDMConfig) -> None:
    if config.backbone == "wide_resnet" or config.augment != AugmentConfig():
        raise UsageError("An encoder sees each image once and gives no pixels, so leave out augment and backbone.")
