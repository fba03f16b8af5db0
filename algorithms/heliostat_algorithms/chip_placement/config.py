"""The generated circuits, the denoiser, its sampling, and how a user's circuit is read and made legal."""

from typing import Literal, Self

from pydantic import Field, model_validator

from heliostat_algorithms.common.settings import Settings

Size = Literal["small", "medium", "large"]
Baseline = Literal["random", "unguided", "no_model", "descent", "greedy", "annealing"]
MOST_OBJECTS = 3000


class GeneratorConfig(Settings):
    candidates: int = Field(
        32, ge=4, le=MOST_OBJECTS, description="Objects tried. The paper's sets have 400 and 1,600."
    )
    scale: float = Field(0.1, gt=0, description="The middle of the range of s, the length over which wires thin out.")
    scale_spread: float = Field(2.0, ge=1, description="s is log-uniform from scale / this to scale × this.")
    pads: int = Field(24, ge=0, description="Half of the circuits get up to this many fixed pads on the outline.")
    join_isolated: bool = Field(True, description="Join each object without a wire to the nearest driver in use.")
    circuits: int = Field(3000, ge=1, le=10**6, description="Circuits to train on.")
    held_out: int = Field(24, ge=0, description="Further ones, on which the samplers are compared.")


class SamplingConfig(Settings):
    steps: int = Field(100, ge=1, description="Denoising steps.")
    inner_steps: int = Field(5, ge=0, description="Adam steps on overlap and wirelength in each; 0 is unguided.")
    lr: float = Field(0.016, gt=0, description="Their rate, on a die of side 2.")
    wire_weight: float | None = Field(None, ge=0, description="w. Default: 0.001 × (40 / objects) × √(40 / nets).")
    overlap_weight: float = Field(2.5, ge=0, description="λ rises to this over the second half of the steps.")
    overlap_lr: float | None = Field(
        None, gt=0, description="If set, λ rises as in the paper: by Adam, on the overlap."
    )


class LayoutConfig(Settings):
    circuit: str | None = Field(None, description="Which circuit, by its folder's or files' name, if data has several.")
    die: tuple[float, float, float, float] | None = Field(
        None, description="[left, bottom, right, top]. Default: the rows, the DEF's area, or inside the pads."
    )
    white_space: float = Field(
        0.15, ge=0, description="A floorplan's die is a square this much larger than its blocks."
    )
    stretch_pads: bool = Field(False, description="Scale a floorplan's pads onto that square.")
    cells: Literal["auto", "place", "drop", "cluster"] = Field(
        "auto", description="Standard cells. auto places up to 1,000 objects, and beyond that only the macros."
    )
    clusters: int = Field(512, ge=2, le=2000, description="cluster: the groups of cells that guide the macros.")
    rotate: bool | None = Field(None, description="Objects may turn by 90°. Default: only those of a floorplan.")

    @model_validator(mode="after")
    def _has_area(self) -> Self:
        if self.die and (self.die[0] >= self.die[2] or self.die[1] >= self.die[3]):
            raise ValueError("die must be [left, bottom, right, top], with some area")
        return self


class PlacementConfig(Settings):
    generator: GeneratorConfig = GeneratorConfig()
    size: Size = Field("small", description="The denoiser: width 64 or 128 with 2 blocks, or 256 with 3.")
    steps: int = Field(2500, ge=0, description="Training steps. With a saved model, the default is 0.")
    lr: float = Field(3e-3, gt=0, description="Adam's rate, with a warm-up and cosine decay.")
    batch_size: int = Field(16, ge=1, description="Circuits in a step.")
    noisings: int = Field(1, ge=1, description="Noisy copies of each.")

    layout: LayoutConfig = LayoutConfig()
    sampling: SamplingConfig = SamplingConfig()
    samples: int = Field(8, ge=1, le=10_000, description="N. The best legal one is kept.")
    tasks: int = Field(0, ge=0, description="Ray Data tasks that generate and sample at once. With 0, the trial does.")
    spreading_steps: int = Field(500, ge=0, description="Descent on the overlap alone, before the exact legaliser.")
    repair_moves: int = Field(500_000, ge=0, description="The most moves in which the legaliser fits a sample in.")
    refining_moves: int = Field(200_000, ge=0, description="Cool annealing that shortens the best sample's wires.")
    baselines: list[Baseline] = Field(["random", "descent", "greedy", "annealing"], description="Other placers to run.")
    annealing_moves: int = Field(300_000, ge=1, description="The annealing baseline's.")
    equal_time: bool = Field(False, description="descent and annealing get diffusion's seconds, which no seed fixes.")
