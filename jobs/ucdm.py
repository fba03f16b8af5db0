#!/usr/bin/env python3
"""UCDM: from unlabelled images and the class names that matter, a classifier that answers one of them or "other"."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

import heliostat
from heliostat_algorithms.common.gpu_shares import share_for
from heliostat_algorithms.ucdm.config import PairConfig, UCDMConfig, check_for_an_encoder
from heliostat_base.errors import UsageError

if TYPE_CHECKING:
    from heliostat_algorithms.common.images import Images
    from heliostat_algorithms.common.stages import Stages
    from heliostat_algorithms.ucdm.pairs import Pairs
    from heliostat_algorithms.ucdm.protocol import Task

DIGITS, OBJECTIVE = "builtin:digits", "validation/pair_accuracy"
USUAL_SIZE, SIZE_WITH_AN_ENCODER = 32, 112


class Config(heliostat.Config, UCDMConfig):
    data: heliostat.Data = Field(DIGITS, description="Images: a folder, an archive, .npz or Parquet.")
    test_data: heliostat.Data | None = Field(None, description="Labelled images to score on: a folder for each class.")
    generator: heliostat.Model | None = Field(
        None, description="A diffusers pipeline, or run:RUN_ID/generator. Default: train a stand-in on labelled data."
    )
    encoder: heliostat.Model | None = Field(
        None, description="A frozen pretrained backbone to learn on, such as facebook/dinov2-small. Use one for photos."
    )
    pairs: heliostat.Data | None = Field(None, description="Ready-made pairs, such as run:RUN_ID/pairs.npz.")
    saved: heliostat.Model | None = Field(None, description="A saved classifier, such as run:RUN_ID/model, to apply.")

    @field_validator("generator")
    @classmethod
    def _is_no_endpoint(cls, name: str | None) -> str | None:
        if name and name.startswith(("http://", "https://")):
            raise ValueError("an image endpoint gives no noise predictions, so it cannot erase a class; name a model")
        return name


PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {
        "steps": 4,
        "rounds": 2,
        "stand_in": {"steps": 4, "width": 16},
        "pairing.levels": 2,
        "baselines": ["threshold"],
    },
    "default": {},
    "paper": {
        **{"data": "cifar10", "generator": "stable-diffusion-v1-5/stable-diffusion-v1-5", "size": 32},
        **{"method": "ucdm", "backbone": "wide_resnet", "steps": 312_500, "rounds": 10, "lr": 5e-3},  # 400 epochs
        **{"augment": {"flip": True, "shift": 4}, "pairing.batch_size": 16},
    },
}


def check(config: Config) -> None:
    if not (config.runs_protocol or config.generator or config.pairs or config.saved):
        raise ValueError("Unlabelled images need a generator or pairs. For labelled ones, pass hide_labels=true.")
    if config.runs_protocol and config.test_data:
        raise ValueError("test_data needs classes. The protocol takes its test images from data.")
    if config.encoder:
        check_for_an_encoder(config)


def estimate(config: Config, workers: int) -> dict[str, Any]:
    if config.saved or config.pairs:
        return {"denoiser calls": 0}
    task = task_of(config, seed=0)
    count = len(task.folder.pixels) * len(task.classes)
    return {"images": len(task.folder.pixels), "pairs": count, "denoiser calls": 4 * config.pairing.levels * count}


def gpus(config: Config) -> float:
    is_mlp = config.backbone == "mlp" if config.backbone else config.data == DIGITS and not config.size
    return share_for(is_small=is_mlp and not (config.generator or config.encoder))


@heliostat.job(
    objective=OBJECTIVE,
    mode="max",
    presets=PRESETS,
    builtins={"data": [DIGITS]},
    gpus=gpus,
    check=check,
    estimate=estimate,
)
def ucdm(config: Config, trial: heliostat.Trial) -> None:
    from pyarrow import parquet

    from heliostat_algorithms.common.stages import Stages
    from heliostat_algorithms.ucdm.encoder import Encoder
    from heliostat_algorithms.ucdm.experiment import Experiment
    from heliostat_algorithms.ucdm.figures import draw_contact_sheet

    if config.saved:
        apply_saved(config.saved, config, trial)
        return
    task = task_of(config, trial.seed)
    encoder = Encoder(config.encoder, config.encoder_size, trial.device) if config.encoder else None
    stages = Stages(trial, trial.seed)
    pairs = pairs_of(config, task, stages, trial)
    draw_contact_sheet(task.folder, pairs, task.classes, trial.artifacts / "contact_sheet.png")
    outcome = Experiment(config, task, pairs, stages, trial.device, encoder).run()
    pairs.save(trial.artifacts / "pairs.npz", task.folder.names or [], task.classes)
    outcome.classifier.save(trial.artifacts / "model")
    parquet.write_table(outcome.labels, trial.artifacts / "labels.parquet")
    trial.summarize(outcome.table())


def read(source: str, size: int | None, *, labelled: bool) -> "Images":
    from heliostat.data.settings import refuse_settings
    from heliostat.data.sources import list_files
    from heliostat_algorithms.common.image_files import read_images
    from heliostat_algorithms.common.images import Images
    from heliostat_algorithms.common.named_files import named_files
    from heliostat_algorithms.ucdm.protocol import with_ids

    refuse_settings(source)
    if source == DIGITS:
        images = Images.digits(size)
    else:
        images = read_images(named_files(list_files(source)), size or USUAL_SIZE, by_folder=labelled)
    return with_ids(images if labelled else replace(images, labels=None))


def task_of(config: Config, seed: int) -> "Task":
    from heliostat_algorithms.ucdm.protocol import Task

    size = config.size or (SIZE_WITH_AN_ENCODER if config.encoder and config.data != DIGITS else None)
    images = read(config.data, size, labelled=config.runs_protocol)
    if config.runs_protocol:
        return Task.of_labelled(images, config, seed, trains_generator=not (config.generator or config.pairs))
    test = read(config.test_data, images.pixels.shape[-1], labelled=True) if config.test_data else None
    if test and test.labels is None:
        raise UsageError("test_data has no labels. Put each class's images in a folder of its name.")
    return Task(config.classes, images, test)


def pairs_of(config: Config, task: "Task", stages: "Stages", trial: heliostat.Trial) -> "Pairs":
    """Read the pairs, or generate them with a diffusers pipeline, a saved stand-in or one that is trained first."""
    from heliostat.data.settings import refuse_settings
    from heliostat.data.sources import list_files
    from heliostat_algorithms.common.named_files import named_files
    from heliostat_algorithms.ucdm.audit import audit
    from heliostat_algorithms.ucdm.generators import StandIn, StandInCard, train_stand_in
    from heliostat_algorithms.ucdm.pairs import Pairs, PartCache, generate_pairs
    from heliostat_algorithms.ucdm.text_to_image import open_pipeline

    if config.pairs:
        refuse_settings(config.pairs)
        return Pairs.load(named_files(list_files(config.pairs))[0].read(), task.folder, task.classes)
    is_pipeline = config.generator and not Path(config.generator, StandInCard.FILE).exists()
    files = [f"{config.generator}/model_index.json"] if is_pipeline else []
    settings, device = generating_place(config.pairing, files, trial)
    opener: partial[Any]
    if config.generator and is_pipeline:
        digest = trial.inputs["generator"].digest
        opener = partial(open_pipeline, config.generator, settings.prompt, settings.resolution, device, digest)
    else:
        if task.for_generator:
            stand_in = train_stand_in(task.for_generator, config.stand_in, stages, trial.device)
            stand_in.save(trial.artifacts / "generator")
            if task.test:
                stages.measure("audit", partial(audit, stand_in, task.test, settings, trial.seed))
        else:
            stand_in = StandIn.load(str(config.generator))
            if stand_in.card.shape != (shape := task.folder.pixels.shape[1:]):
                raise UsageError(f"The generator makes images of {stand_in.card.shape}, not {shape}. Set size.")
        digest = stand_in.digest()
        opener = partial(stand_in.cpu().to, device)
    cache = PartCache(trial.cache, f"{digest} on {device}", settings, trial.seed)
    return generate_pairs(opener, task.folder, task.classes, settings, trial.seed, cache, files)


def generating_place(settings: PairConfig, files: list[str], trial: heliostat.Trial) -> tuple[PairConfig, str]:
    """Return the settings and the device to generate with. A trial's GPU does not wait for tasks that have none."""
    if not settings.tasks:
        return settings, trial.device
    from heliostat_algorithms.common.ray_data import has_free_gpus

    trial.connect_ray()
    if trial.gpus and not (settings.gpus_per_task and has_free_gpus(settings.gpus_per_task, files)):
        print("No task would get a GPU, so the trial generates the pairs on its own.")
        return settings.model_copy(update={"tasks": 0}), trial.device
    return settings, "cuda" if settings.gpus_per_task else "cpu"


def apply_saved(folder: str, config: Config, trial: heliostat.Trial) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    from heliostat_algorithms.ucdm.classifier import Classifier

    classifier = Classifier.load(folder, trial.device)
    images = read(config.data, classifier.card.shape[-1], labelled=False)
    table = classifier.predict(images.pixels).add_column(0, "id", pa.array(images.names))
    parquet.write_table(table, trial.artifacts / "predictions.parquet")
    trial.log(0, {OBJECTIVE: classifier.card.pair_accuracy, "images": len(table)})  # the first is that of its training
    counts = table["prediction"].value_counts().to_pylist()
    trial.summarize([{"prediction": row["values"], "images": row["counts"]} for row in counts])


if __name__ == "__main__":
    ucdm.main()
