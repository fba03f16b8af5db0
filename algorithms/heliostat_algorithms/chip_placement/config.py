"""The generated circuits, the denoiser, its sampling, and how a user's circuit is read and made legal."""

from typing import Literal, Self

from pydantic import Field, model_validator

from heliostat_algorithms.common.settings import Settings

Size = Literal["small", "medium", "large"]
Baseline = Literal["random", "unguided", "no_model", "descent", "greedy", "annealing", "soft_annealing"]
MOST_OBJECTS = 3000


class GeneratorConfig(Settings):
    candidates: int = Field(
        32,
        ge=4,
        le=MOST_OBJECTS,
        description="Objects tried for each generated circuit. The paper's sets have 400 and 1,600.",
    )
    scale: float = Field(
        0.1,
        gt=0,
        description="Middle of the range of s, the length over which wires thin out. Higher gives longer wires.",
    )
    scale_spread: float = Field(
        2.0, ge=1, description="s is log-uniform from scale / this to scale × this. Higher varies the circuits more."
    )
    pads: int = Field(
        24, ge=0, description="Half of the circuits get up to this many fixed pads on the outline. 0 gives none."
    )
    join_isolated: bool = Field(True, description="Join each object without a wire to the nearest driver in use.")
    circuits: int = Field(
        3000, ge=1, le=10**6, description="Generated circuits to train on. The paper preset has 40,000."
    )
    held_out: int = Field(
        24, ge=0, description="Further generated circuits, on which the samplers are compared. 0 skips that."
    )


class SamplingConfig(Settings):
    steps: int = Field(100, ge=1, description="Denoising steps for a sample. 100 to 1,000 is usual.")
    inner_steps: int = Field(
        5,
        ge=0,
        description="Adam steps on overlap and wirelength in each denoising step. 5 to 10 is usual; 0 is unguided.",
    )
    lr: float = Field(
        0.016, gt=0, description="Learning rate of the guiding steps, on a die of side 2. Higher guides harder."
    )
    wire_weight: float | None = Field(
        None,
        ge=0,
        description="Weight w of the wirelength in guidance. Default: 0.001 × (40 / objects) × √(40 / nets).",
    )
    overlap_weight: float = Field(
        2.5,
        ge=0,
        description="The overlap's weight λ rises to this over the second half of the steps. Higher separates harder.",
    )
    overlap_lr: float | None = Field(
        None, gt=0, description="If set, Adam raises λ at this rate, as in the paper. The paper preset has 5e-4."
    )


class LayoutConfig(Settings):
    circuit: str | None = Field(
        None, description="The circuit to place, by its folder's or files' name, if data has several."
    )
    die: tuple[float, float, float, float] | None = Field(
        None,
        description="The die as [left, bottom, right, top]. Default: the rows, the DEF's area, or inside the pads.",
    )
    white_space: float = Field(
        0.15, ge=0, description="A floorplan's square die exceeds its blocks' area by this share. Higher is easier."
    )
    stretch_pads: bool = Field(False, description="Scale a floorplan's pads onto its die.")
    cells: Literal["auto", "place", "drop", "cluster"] = Field(
        "auto",
        description="What to do with standard cells. auto places up to 1,000 objects, and beyond that only the macros.",
    )
    clusters: int = Field(
        512,
        ge=2,
        le=2000,
        description="Groups of cells under cells=cluster. More follow the wires more closely, and take longer.",
    )
    rotate: bool | None = Field(None, description="Objects may turn by 90°. Default: only those of a floorplan.")

    @model_validator(mode="after")
    def _has_area(self) -> Self:
        if self.die and (self.die[0] >= self.die[2] or self.die[1] >= self.die[3]):
            raise ValueError("die must be [left, bottom, right, top], with some area")
        return self


class PlacementConfig(Settings):
    generator: GeneratorConfig = GeneratorConfig()
    size: Size = Field("small", description="Size of the denoiser: width 64 or 128 with 2 blocks, or 256 with 3.")
    steps: int = Field(
        2500,
        ge=0,
        description="Training steps. A few thousand suit the small model. With a saved one, the default is 0.",
    )
    lr: float = Field(
        3e-3, gt=0, description="Peak learning rate of Adam, with a warm-up and cosine decay. 3e-4 to 3e-3 is usual."
    )
    batch_size: int = Field(16, ge=1, description="Circuits in a training step. More give steadier, slower steps.")
    noisings: int = Field(1, ge=1, description="Noisy copies of each circuit in a step. The paper preset has 64.")

    layout: LayoutConfig = LayoutConfig()
    sampling: SamplingConfig = SamplingConfig()
    samples: int = Field(
        8, ge=1, le=10_000, description="Placements sampled, of which the best legal one is kept. More take longer."
    )
    tasks: int = Field(0, ge=0, description="Ray Data tasks that generate and sample at once. With 0, the trial does.")
    spreading_steps: int = Field(
        500, ge=0, description="Steps of descent on the overlap before the exact legaliser. More leave it less to do."
    )
    repair_moves: int = Field(
        500_000, ge=0, description="The most moves in which the legaliser fits a sample in. Raise it for a tight die."
    )
    refining_moves: int = Field(
        200_000, ge=0, description="Moves of cool annealing that shorten the best sample's wires. 0 skips it."
    )
    baselines: list[Baseline] = Field(
        ["random", "descent", "greedy", "annealing", "soft_annealing"], description="Other placers to run."
    )
    deliver: Literal["shortest", "diffusion"] = Field(
        "shortest", description="Whose placement is the result: the shortest legal one of all placers, or diffusion's."
    )
    annealing_moves: int = Field(
        300_000, ge=1, description="Moves of the annealing baseline. More shorten its wires, and take longer."
    )
    soft_annealing_moves: int = Field(
        5_000_000, ge=1, description="Moves of soft_annealing, which are far cheaper. More shorten its wires."
    )
    soft_annealing_runs: int = Field(
        4, ge=1, description="Runs of soft_annealing, of which the shortest is kept. Runs differ by a few percent."
    )
    equal_time: bool = Field(
        False,
        description="Give descent and annealing as many seconds as diffusion took. No seed fixes their results then.",
    )
