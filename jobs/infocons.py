#!/usr/bin/env python3
"""InfoCons: explain a point-cloud classifier's predictions as scores and ranked concepts, and test the scores."""

from typing import TYPE_CHECKING

from pydantic import Field

import heliostat
from heliostat_algorithms.common.gpu_shares import share_for
from heliostat_algorithms.infocons.config import BUILT_IN_MODELS, InfoConsConfig

if TYPE_CHECKING:
    from heliostat_algorithms.infocons.clouds import Cloud

SHAPES, PLANTED = "builtin:shapes", "builtin:planted"
MESH_POINTS = 2048


class Config(heliostat.Config, InfoConsConfig):
    data: heliostat.Data = Field(SHAPES, description=f"Clouds or meshes: a file, a folder, an archive, or {PLANTED}.")
    weights: heliostat.Data | None = Field(None, description="The classifier's state dict: .safetensors, .pt or .pth.")
    saved: heliostat.Model | None = Field(
        None, description="A saved explainer, such as run:RUN_ID/model, to apply to data without training."
    )


SMOKE = {
    "steps": 4,
    "view.points": 32,
    "model_args": {"width": 8},
    "classifier.steps": 8,
    "deletion": {"rounds": 2, "clouds": 8},
    "lime": {"clusters": 4, "queries": 8},
    "refining_queries": 120,
    "perturbation.steps": 2,
    "explain": 1,
}
PAPER = {
    "method": "infocons",
    "data": "modelnet40_ply_hdf5_2048",
    "model": "dgcnn",
    "model_args": {"width": 256},
    "view.points": 1024,
    "classifier": {"steps": 75_000, "lr": 1e-3},
    "steps": 10_000,
    "rank": 64,
    "deletion": {"share": 500 / 1024, "rounds": 20, "clouds": 2468},
    "augmentation": {"steps": 10_000, "mixtures": 20_000},
}


def check(config: Config) -> None:
    if config.saved and config.weights:
        raise ValueError("saved holds the classifier's weights too, so leave out weights.")


def gpus(config: Config) -> float:
    return share_for(is_small=config.model == "pointnet" and not config.saved)


@heliostat.job(
    objective="validation/kept_probability",
    mode="min",
    presets={"smoke": SMOKE, "default": {}, "paper": PAPER},
    builtins={"data": [SHAPES, PLANTED]},
    gpus=gpus,
    check=check,
)
def infocons(config: Config, trial: heliostat.Trial) -> None:
    from heliostat_algorithms.common.saving import save_weights
    from heliostat_algorithms.infocons import report
    from heliostat_algorithms.infocons.experiment import Experiment

    clouds = read_data(config)
    if config.saved:
        apply_saved(config.saved, clouds, config, trial)
        return
    experiment = Experiment(config, clouds, weights=config.weights, seed=trial.seed, device=trial.device, journal=trial)
    outcome = experiment.run()
    trial.summarize(report.table(outcome))
    report.draw_deletion(config, outcome, trial.artifacts / "deletion.png")
    chosen = outcome.to_explain[: 6 if config.explain is None else config.explain]
    report.write_explanations((outcome.explainer.explain(cloud, config.levels) for cloud in chosen), trial.artifacts)
    outcome.explainer.save(trial.artifacts / "model")
    if outcome.tuned:
        save_weights(outcome.tuned["guided"][0].module, trial.artifacts / "augmented_classifier.safetensors")


def read_data(config: Config) -> list["Cloud"]:
    from heliostat.data.settings import refuse_settings
    from heliostat.data.sources import list_files
    from heliostat_algorithms.common.named_files import named_files
    from heliostat_algorithms.infocons import shapes
    from heliostat_algorithms.infocons.reading import read_clouds

    refuse_settings(config.data, but=["encoding"])
    refuse_settings(config.weights)
    if config.data in (SHAPES, PLANTED):
        return shapes.objects() if config.data == SHAPES else shapes.planted()
    return read_clouds(named_files(list_files(config.data)), max(MESH_POINTS, config.view.points))


def apply_saved(folder: str, clouds: list["Cloud"], config: Config, trial: heliostat.Trial) -> None:
    from heliostat_algorithms.infocons.explainer import Explainer
    from heliostat_algorithms.infocons.networks import build_classifier
    from heliostat_algorithms.infocons.report import write_explanations

    module = None if config.model in BUILT_IN_MODELS else build_classifier(config, 0)
    explainer = Explainer.load(folder, module, trial.device)
    explanations = (explainer.explain(cloud, config.levels) for cloud in clouds[: config.explain])
    rows = write_explanations(explanations, trial.artifacts)
    trial.summarize(rows[:20])
    trial.log(0, {"validation/kept_probability": explainer.card.kept_probability, "clouds": len(rows)})


if __name__ == "__main__":
    infocons.main()
