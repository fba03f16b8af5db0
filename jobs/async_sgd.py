#!/usr/bin/env python3
"""Asynchronous SGD: which optimiser survives a cluster's stragglers, on live actors, a virtual clock or a trace."""

import re
from typing import TYPE_CHECKING, Any

from pydantic import Field

import heliostat
from heliostat_algorithms.async_sgd.config import AsyncSGDConfig

if TYPE_CHECKING:
    from heliostat.data import Examples
    from heliostat_algorithms.async_sgd.traces import Trace

PERIODIC_TRACE = re.compile(r"builtin:periodic-(\d+)")


class Config(heliostat.Config, AsyncSGDConfig):
    data: heliostat.Data | None = Field(
        None, description="Features and labels: a table, .npz, LIBSVM, builtin:breast_cancer or builtin:digits."
    )
    label: str | None = Field(None, description="The column to predict, if its name is unusual.")
    ignore: list[str] = Field([], description="Columns that are not features.")
    trace: heliostat.Data | None = Field(
        None, description="Delays to replay: a table of them, a job log, run:RUN_ID/record.csv or builtin:periodic-100."
    )
    saved: heliostat.Model | None = Field(
        None, description="A saved model, such as run:RUN_ID/model, to apply to data without training."
    )


SMOKE = {
    "driver": "simulated",
    "steps": 100,
    "tuning": {"lrs": [0.125, 0.5], "sizes": [1, 4], "seeds": 1, "repeats": 2},
}
PAPER = {"driver": "simulated", "steps": 20_000, "method": "sweep", "optimizer": "accelerated", "cluster.workers": 64}


def check(config: Config) -> None:
    data, trace = config.data or "", config.trace or ""
    if trace.startswith("builtin:") and not PERIODIC_TRACE.fullmatch(trace):
        raise ValueError(f"trace: the built-in traces are builtin:periodic-DELAY, not {trace}.")
    if config.saved and not data:
        raise ValueError("saved needs data to be applied to.")
    config.check_model(has_data=bool(data))
    if config.driver == "live" and not (trace or config.saved):
        config.check_for_actors()


def gpus(config: Config) -> float | None:
    applies_mlp = config.saved and config.model == "mlp"
    return 0 if config.has_network and not applies_mlp else None


@heliostat.job(
    objective="error",
    mode="min",
    presets={"smoke": SMOKE, "default": {}, "paper": PAPER},
    builtins={"data": ["builtin:breast_cancer", "builtin:digits"], "trace": ["builtin:periodic-*"]},
    gpus=gpus,
    check=check,
    estimate=lambda config, _: {"most gradients": config.most_gradients},
)
def async_sgd(config: Config, trial: heliostat.Trial) -> None:
    from heliostat.data import read_examples
    from heliostat_algorithms.async_sgd import report
    from heliostat_algorithms.async_sgd.experiment import Experiment
    from heliostat_algorithms.async_sgd.problems import Dataset
    from heliostat_algorithms.async_sgd.saving import Trained

    rows = read_examples(config.data, config.label, ignore=config.ignore) if config.data else None
    if config.saved and rows:
        apply_saved(config.saved, rows, config, trial)
        return
    data = Dataset.prepare(config, rows.features, rows.labels, rows.columns) if rows else None
    trace = read_trace(config.trace, config.steps) if config.trace else None
    experiment = Experiment(config, data, trace, seed=trial.seed, device=trial.device, journal=trial)
    if experiment.is_live:
        trial.connect_ray()
    outcome = experiment.run()
    trial.summarize(report.ranking(config, outcome))
    report.write_files(config, outcome, trial.artifacts)
    Trained.of(config, experiment.problem, data, outcome.delivery.point).save(trial.artifacts / "model")


def read_trace(source: str, rounds: int) -> "Trace":
    from heliostat.data import read_table
    from heliostat_algorithms.async_sgd.trace_files import trace_of
    from heliostat_algorithms.async_sgd.traces import periodic_trace

    periodic = PERIODIC_TRACE.fullmatch(source)
    return periodic_trace(rounds, int(periodic[1])) if periodic else trace_of(read_table(source))


def apply_saved(folder: str, rows: "Examples", config: Config, trial: heliostat.Trial) -> None:
    from heliostat_algorithms.async_sgd.saving import Trained
    from heliostat_algorithms.common.classifiers import accuracy, write_predictions

    trained, module = Trained.load(folder), None
    if config.has_network and config.model != "mlp":
        from heliostat_algorithms.async_sgd.network import build_module

        module = build_module(config).to(trial.device)
    predictions = trained.predict(rows.features, rows.columns, module)
    write_predictions(predictions, trial.artifacts)
    metrics: dict[str, Any] = {"error": trained.card.error, "rows": len(predictions)}  # the error of its training
    if rows.labels is not None and trained.card.classes:
        metrics["accuracy"] = accuracy(predictions, rows.labels)
    trial.log(0, metrics)


if __name__ == "__main__":
    async_sgd.main()
