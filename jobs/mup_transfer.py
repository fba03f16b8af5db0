#!/usr/bin/env python3
"""μP transfer: find a wide network's learning rate by sweeping a narrow one.

By default it checks the parameterization, sweeps, and writes the settings for `target_width`.
"""

import json
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

import heliostat
from heliostat_algorithms.common.gpu_shares import share_for
from heliostat_algorithms.mup_transfer.config import MupConfig

if TYPE_CHECKING:
    from heliostat.results import ConfigResult
    from heliostat_algorithms.mup_transfer.selection import Sweep
    from heliostat_algorithms.mup_transfer.tasks import Task

LOSS = "validation/loss"


class Config(heliostat.Config, MupConfig):
    task: Literal["tune", "check", "sweep", "train"] = Field(
        "tune", description="What a trial does. tune is a check and then a sweep."
    )
    data: heliostat.Data | None = Field(None, description="Labelled features or text; by default generated.")
    label: str | None = Field(None, description="The label's column in `data`, if its name is unusual.")
    window: int | None = Field(None, ge=1, description="Predict the next byte of text, in windows of this length.")
    loaders: str | None = Field(None, description="Your make_loaders(batch_size, seed), as module:attribute.")
    curves: heliostat.Data | None = Field(None, description="A past sweep, to see how early it could have stopped.")
    loss_column: str | None = Field(None, description="The column of `curves` with the loss, if its name is unusual.")
    tolerance: float = Field(0.03, ge=0, description="Regret accepted when reviewing curves. Higher stops earlier.")


PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {"task": "train", "width": 64, "steps": 20},
    "default": {},
    "transformer": {"model": "transformer", "window": 32, "batch_size": 16, "steps": 200, "check.multiples": [2, 4, 8]},
    "paper": {
        "task": "train",
        "data": "hf://datasets/uoft-cs/cifar10/plain_text/train-00000-of-00001.parquet",
        "model_args": {"depth": 1},
        "width": 10_000,
        "optimizer": "sgd",
        "lr": ",".join(f"{rate / 100}" for rate in range(1, 31)),
        "batch_size": 128,
        "steps": 300 * 358,  # epochs of the 45,904 rows that are not held out
        "evaluations": 30,
    },
}


def check(config: Config) -> None:
    if sum(map(bool, (config.data, config.loaders, config.curves))) > 1:
        raise ValueError("Give only one of data, loaders and curves.")
    if config.model == "transformer" and not (config.window or config.loaders):
        raise ValueError("model=transformer reads text: set window, or use --preset transformer.")


def load_task(config: Config, seed: int) -> "Task":
    from pydoc_data.topics import topics

    from heliostat.data import read_examples, read_text
    from heliostat_algorithms.common.settings import resolve
    from heliostat_algorithms.mup_transfer import tasks

    if config.loaders:
        return tasks.loader_task(resolve("loaders", config.loaders), config.batch_size, seed)
    if config.window:
        documents = read_text(config.data) if config.data else topics.values()
        return tasks.text_task(documents, config.window, config.batch_size, seed)
    if config.data:
        examples = read_examples(config.data, config.label)
        return tasks.table_task(examples.features, examples.labels, config.batch_size, seed)
    return tasks.teacher_task(config.batch_size, seed)


def rate_sweep(configs: "list[ConfigResult]") -> "Sweep[float]":
    from heliostat_algorithms.mup_transfer.selection import Sweep

    return Sweep.of({each.config["lr"]: [trial.curves()[LOSS] for trial in each.trials] for each in configs})


def conclude(study: "heliostat.StudyResult", folder: Path) -> "heliostat.Conclusion | None":
    from heliostat_algorithms.mup_transfer import tuning

    def sweep_next(plan: tuning.Round, **options: Any) -> heliostat.Conclusion:
        values = {"task": "sweep", "lr": ",".join(map(repr, plan.rates)), "stop_share": plan.stop_share}
        return heliostat.Conclusion(plan.reason, then={"values": values, **options})

    best = study.best
    if best is None or best.config["curves"] or best.config["task"] == "check":
        return None
    if best.config["task"] == "tune":
        first = tuning.first_round(best.config["lr"], best.config["early_share"])
        return sweep_next(first, seeds=max(len(best.trials), tuning.FEWEST_SEEDS))
    if "lr" in study.swept and study.swept.keys() <= {"lr", "width", "parameterization"}:
        draw_rates(study, folder)
    if best.config["task"] == "train":
        return None
    is_grid_of_rates = study.swept.keys() == {"lr"} and ":" not in study.swept["lr"]
    if is_grid_of_rates and (following := tuning.next_round(rate_sweep(study.configs), best.config["stop_share"])):
        return sweep_next(following)
    settings = json.loads(best.trials[0].artifact("settings.json").read_text())
    cost = settings["cost"] = tuning.savings(settings.pop("trial_cost"), len(study.trials))
    (folder / "settings.json").write_text(json.dumps(settings, indent=2))
    return heliostat.Conclusion(
        f"At width {settings['width']}, take {best.name}: settings.json has each layer's values. With the check, this "
        f"cost {1 - cost['saved_share']:.1%} of a full sweep at that width."
    )


def draw_rates(study: "heliostat.StudyResult", folder: Path) -> None:
    from heliostat_algorithms.mup_transfer import figures

    lines = defaultdict(list)
    for each in study.configs:
        name = {"mup": "μP", "sp": "SP"}[each.config["parameterization"]]
        lines[f"{name}, width {each.config['width'] or each.config['base_width']}"].append(each)
    figures.draw_rates({name: rate_sweep(configs) for name, configs in lines.items()}, folder / "rates.png")


def gpus(config: Config) -> float | None:
    if config.curves:
        return None
    is_checked = config.task in ("tune", "check")
    widest = config.base_width * max(config.check.multiples) if is_checked else config.width or config.base_width
    return share_for(is_small=":" not in config.model and widest <= 1024)


@heliostat.job(objective=LOSS, presets=PRESETS, gpus=gpus, check=check, conclude=conclude)
def mup_transfer(config: Config, trial: heliostat.Trial) -> None:
    from heliostat_algorithms.mup_transfer import runs
    from heliostat_algorithms.mup_transfer.models import model_factory

    if config.curves:
        return trial.summarize(review(config, config.curves, trial))
    task = load_task(config, trial.seed)
    run = runs.Run(model_factory(config, task), task, config, trial, trial.artifacts, trial.seed, trial.device)
    if config.task in ("tune", "check"):
        return trial.summarize(run.check(must_pass=config.task == "tune"))
    return run.train(for_transfer=config.task == "sweep")


def review(config: Config, source: str, trial: heliostat.Trial) -> list[dict[str, Any]]:
    from heliostat.data import read_curves
    from heliostat_algorithms.mup_transfer.runs import review_sweep

    held_out = ["validation loss", "val loss", "eval loss", "valid loss", "val loss epoch"]
    usual = [*held_out, "loss", "train loss", "train loss epoch", "train loss step"]
    columns = {"step": ["step", "epoch", "iteration"], "loss": [config.loss_column] if config.loss_column else usual}
    curves = defaultdict(list)
    for (name, _), run in read_curves(source, columns).items():
        curves[name].append((run["step"], run["loss"]))
    return review_sweep(curves, config.tolerance, trial, trial.artifacts)


if __name__ == "__main__":
    mup_transfer.main()
