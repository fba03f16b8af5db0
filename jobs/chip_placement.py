#!/usr/bin/env python3
"""Chip placement by diffusion: from a netlist and a die, macro positions with no overlap and short wires.

The model learns from generated circuits alone. Train it once, and place others with `saved=run:RUN_ID/model`.
"""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, model_validator

import heliostat
from heliostat_algorithms.chip_placement.config import PlacementConfig
from heliostat_algorithms.common.extras import locate
from heliostat_algorithms.common.gpu_shares import share_for

if TYPE_CHECKING:
    from heliostat_algorithms.chip_placement.files import Design

ON_GENERATED = ("diffusion", "unguided", "no_model", "descent", "random")


class Config(heliostat.Config, PlacementConfig):
    data: heliostat.Data | None = Field(
        None,
        description="Bookshelf files, as an .aux, a folder or an archive, or a DEF file. Default: a generated circuit.",
    )
    lef: heliostat.Data | None = Field(None, description="A DEF file's LEF files, unless data's folder has them.")
    saved: heliostat.Model | None = Field(None, description="A saved denoiser, such as run:RUN_ID/model.")

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, values: dict[str, Any]) -> dict[str, Any]:
        if data := values.get("data"):
            from heliostat.data.settings import split_settings

            location, settings = split_settings(str(data))
            aux = Path(location)
            if aux.suffix.lower() == ".aux":  # the files that it names are inputs too
                layout = {**values.get("layout", {}), "circuit": aux.name}
                values = values | {"data": f"{aux.parent}{settings}", "layout": layout}
        return {"steps": 0, **values} if values.get("saved") else values


QUICK = {"sampling.steps": 4, "samples": 2, "refining_moves": 200, "annealing_moves": 200, "spreading_steps": 20}
QUICK |= {"soft_annealing_moves": 2000}
PRESETS: dict[str, dict[str, Any]] = {
    "smoke": QUICK | {"steps": 4, "batch_size": 2, "generator": {"circuits": 4, "held_out": 2, "candidates": 12}},
    "default": {},
    "paper": {
        "generator": {"candidates": 400, "scale": 0.283, "scale_spread": 5.66, "pads": 0, "circuits": 40_000},
        **{"size": "large", "steps": 3_000_000, "lr": 3e-4, "batch_size": 1, "noisings": 64, "spreading_steps": 5000},
        "sampling": {
            "steps": 1000,
            "inner_steps": 10,
            "lr": 8e-3,
            "wire_weight": 1e-4,
            "overlap_weight": 15,
            "overlap_lr": 5e-4,
        },
    },
}


def check(config: Config) -> None:
    if not (config.steps or config.saved):
        raise ValueError("steps=0 places with a saved model, so it needs saved.")
    locate("numba", extra="numba")


def conclude(study: "heliostat.StudyResult", folder: Path) -> "heliostat.Conclusion | None":
    """Say which generator of a sweep trains the model that places the real circuits best."""
    from heliostat_algorithms.chip_placement.figures import draw_transfer

    lengths: dict[str, dict[tuple[int, float], float]] = defaultdict(dict)  # by whatever else was swept
    for each in filter(study.is_complete, study.configs):
        others = {k: v for k, v in each.values.items() if k not in ("generator.candidates", "generator.scale")}
        generator = each.config["generator"]
        lengths[str(others)][generator["candidates"], generator["scale"]] = each.mean("diffusion/legal_hpwl")
    shared = set.intersection(*map(set, lengths.values())) if lengths else set()
    if len(shared) < 2 or not study.configs[0].config["data"]:
        return None
    excess = {key: sum(row[key] / min(row.values()) - 1 for row in lengths.values()) / len(lengths) for key in shared}
    draw_transfer(excess, folder / "transfer.png")
    best, *_, worst = sorted(excess, key=excess.__getitem__)
    text = "Circuits of {} candidates at scale {:g} transfer best. Those of {} at {:g} give wires {:.1%} longer."
    return heliostat.Conclusion(text.format(*best, *worst, (1 + excess[worst]) / (1 + excess[best]) - 1))


def gpus(config: Config) -> float:
    return share_for(is_small=config.size == "small" and not config.saved)


@heliostat.job(
    objective="hpwl",
    mode="min",
    presets=PRESETS,
    gpus=gpus,
    check=check,
    conclude=conclude,
)
def chip_placement(config: Config, trial: heliostat.Trial) -> None:
    from heliostat_algorithms.chip_placement.denoiser import Denoiser, train
    from heliostat_algorithms.chip_placement.generator import HELD_OUT, generate
    from heliostat_algorithms.chip_placement.legaliser import check_room
    from heliostat_algorithms.chip_placement.placing import Placer
    from heliostat_algorithms.chip_placement.reduction import Reduction
    from heliostat_algorithms.chip_placement.report import deliver, table
    from heliostat_algorithms.common.stages import Stages

    design = read_data(config)
    stages = Stages(trial, trial.seed)
    problem = Reduction.of(design.circuit, config.layout)
    check_room(problem.circuit)
    if config.tasks:
        trial.connect_ray()
    stages.seed("start")
    denoiser = Denoiser.load(config.saved) if config.saved else Denoiser(config.size)
    placer = Placer(PlacementConfig.taken_from(config), denoiser, trial.seed, trial.device)
    if config.steps:
        train(denoiser, config, stages, trial.seed, trial.device)
        denoiser.save(trial.artifacts / "model")
        held_out = list(generate(config.generator, config.generator.held_out, trial.seed, HELD_OUT))
        for method in ON_GENERATED if held_out else ():
            stages.measure(f"generated/{method}", partial(placer.on_generated, method, held_out))

    chosen, found = deliver(placer, design, problem, stages, trial.artifacts)
    trial.log(stages.step, {"hpwl": found[chosen]["hpwl"]})
    trial.summarize(table(chosen, found))


def read_data(config: Config) -> "Design":
    from heliostat.data.settings import refuse_settings
    from heliostat.data.sources import list_files
    from heliostat_algorithms.chip_placement.bookshelf import write_pl
    from heliostat_algorithms.chip_placement.files import Design
    from heliostat_algorithms.chip_placement.generator import EXAMPLE, generate
    from heliostat_algorithms.chip_placement.reading import read_design
    from heliostat_algorithms.common.named_files import named_files

    if not config.data:
        return Design(next(generate(config.generator, 1, 0, EXAMPLE)), write_pl, [])
    files = []
    for source in filter(None, (config.data, config.lef)):
        refuse_settings(source, but=["encoding"])
        files += named_files(list_files(source))
    return read_design(files, config.layout)


if __name__ == "__main__":
    chip_placement.main()
