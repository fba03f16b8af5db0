#!/usr/bin/env python3
"""Exemplar selection (CASE): find a few-shot prompt within a budget of calls, and apply it."""

import math
from typing import TYPE_CHECKING, Any

from pydantic import Field, SecretStr, model_validator

import heliostat
from heliostat_algorithms.common.llm.config import ClientConfig, Endpoint, ModelSpec, by_name
from heliostat_algorithms.exemplar_selection.config import SelectionConfig

if TYPE_CHECKING:
    from heliostat_algorithms.common.llm.client import Client
    from heliostat_algorithms.exemplar_selection.examples import Example, Split
    from heliostat_algorithms.exemplar_selection.problem import Problem
    from heliostat_algorithms.exemplar_selection.task import Task

INTENTS, BANDIT, SIMULATED, TFIDF = "builtin:intents", "builtin:bandit", "builtin:simulated", "builtin:tfidf"


class Config(heliostat.Config, SelectionConfig):
    data: heliostat.Data = Field(INTENTS, description=f"Labelled examples; {BANDIT} compares pull rules instead.")
    test_data: heliostat.Data | None = Field(None, description="Examples to test on, in place of a part of `data`.")
    model: heliostat.Model | None = Field("HuggingFaceTB/SmolLM2-135M-Instruct", description="A local model to prompt.")
    endpoint: Endpoint | None = None
    embedder: heliostat.Model = Field(
        "sentence-transformers/all-MiniLM-L6-v2", description=f"A sentence encoder, or {TFIDF} for no download."
    )
    recorded: heliostat.Data | None = Field(None, description="A table of recorded answers, in place of any model.")
    saved: heliostat.Model | None = Field(None, description="A saved prompt, such as run:RUN_ID/prompt, to apply.")
    api_key: SecretStr | None = Field(None, description="The key of the saved prompt's endpoint, as env:VARIABLE.")
    llm: ClientConfig = ClientConfig()

    @model_validator(mode="before")
    @classmethod
    def _download_only_what_is_used(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("recorded") or values.get("saved") or values.get("data") == BANDIT:
            return {"model": None, "embedder": TFIDF, "baselines": ["random_set", "random_search"], **values}
        return {"model": None, **values} if values.get("endpoint") else values

    @property
    def named_model(self) -> tuple[str, ModelSpec]:
        if self.endpoint:
            return self.endpoint.model, self.endpoint
        return by_name([str(self.model)], {}).popitem()


SMOKE = {"model": SIMULATED, "embedder": TFIDF, "calls": 160, "validation": 16, "test": 40, "arms": 100}
PAPER = {
    "data": "hf://datasets/openai/gsm8k/main/train-*",
    "test_data": "hf://datasets/openai/gsm8k/main/test-*",
    "model": "mistralai/Mistral-7B-Instruct-v0.1",
    "strategy": "case",
    "deliver": "prompt",
    "calls": 2200,
    "top": 10,
    "arms": 100,
    "validation": 20,
    "test": 1319,
    "pool": 7453,
    "features": ["similarity"],
    "standardise": False,
    "baselines": ["zero_shot", "random_set", "random_search", "nearest", "knn", "mmr"],
    "scoring": {"max_tokens": 512},
    "bandit": {"sigma": 0.5, "epsilon": 0.11},
    "llm": {"max_dollars": 100, "dollars_per_hour": 2.8},
}


def check(config: Config) -> None:
    if sum(map(bool, [config.model, config.endpoint, config.recorded, config.saved, config.data == BANDIT])) != 1:
        raise ValueError(f"Give one of: model, endpoint, recorded, saved and data={BANDIT}.")
    if config.model == SIMULATED and config.data != INTENTS:
        raise ValueError("A simulated model would say nothing about your data. Name a model or an endpoint.")
    if config.model == SIMULATED and config.scoring.scorer not in ("auto", "label"):
        raise ValueError("scoring.scorer: the simulated model only chooses labels.")
    if config.data.startswith("builtin:") and (config.recorded or config.saved or config.test_data):
        raise ValueError("data: recorded, saved and test_data need a file of your examples.")
    if config.api_key and not config.saved:
        raise ValueError("api_key is for a saved prompt. An endpoint takes its key as endpoint.api_key.")


def estimate(config: Config, workers: int) -> dict[str, Any]:
    from heliostat_algorithms.common.llm.calls import Prices
    from heliostat_algorithms.exemplar_selection import selection
    from heliostat_algorithms.exemplar_selection.prompt import FewShotPrompt

    if config.recorded or config.data == BANDIT or config.model == SIMULATED:
        return {"calls": 0, "model": "recorded" if config.recorded else "simulated"}
    if config.saved:
        saved = FewShotPrompt.load(config.saved)
        total = saved.estimate(read(config.data, config, saved.task))
    else:
        total = selection.estimate(config, *split_and_task(config, seed=0), Prices.stated_by(config.named_model[1]))
    return total.figures(config.llm.max_dollars)


def gpus(config: Config) -> float | None:
    """Local models take their GPUs in actors that trials share, unless --gpus gives each trial its own."""
    has_local_model = config.model not in (None, SIMULATED) or config.embedder != TFIDF
    return 0 if has_local_model or config.saved else None


@heliostat.job(
    objective="validation/score",
    mode="max",
    presets={"smoke": SMOKE, "default": {}, "paper": PAPER},
    builtins={"data": [INTENTS, BANDIT], "model": [SIMULATED], "embedder": [TFIDF]},
    budget="calls",
    cpus=2,
    gpus=gpus,
    check=check,
    estimate=estimate,
)
def exemplar_selection(config: Config, trial: heliostat.Trial) -> None:
    from heliostat_algorithms.common.llm.client import Client

    if config.data == BANDIT:
        compare_rules(config, trial)
        return
    with Client(config.llm, cache=trial.cache, device=trial.device).reporting_to(trial.artifacts) as client:
        (apply_saved if config.saved else select_and_save)(config, trial, client)


def select_and_save(config: Config, trial: heliostat.Trial, client: "Client") -> None:
    from heliostat_algorithms.common.llm.progress import Progress
    from heliostat_algorithms.exemplar_selection import figures, selection
    from heliostat_algorithms.exemplar_selection.prompt import FewShotPrompt

    problem = problem_of(config, trial, client)
    progress = Progress(trial, client)
    selected = selection.select(config, problem, trial.seed, progress)
    progress.finish(selected.metrics())
    trial.summarize(selected.table())
    if not config.recorded and config.model != SIMULATED:
        prompt = FewShotPrompt.of(config, problem, selected, config.named_model[1], config.embedder)
        prompt.save(trial.artifacts / "prompt")
    figures.draw_selection(selected, trial.artifacts / "selection.png")


def apply_saved(config: Config, trial: heliostat.Trial, client: "Client") -> None:
    from heliostat_algorithms.exemplar_selection.prompt import FewShotPrompt

    saved = FewShotPrompt.load(str(config.saved), config.api_key)
    results = saved.answer(read(config.data, config, saved.task), client, trial.artifacts / "predictions.jsonl")
    metrics = {f"selected/test/{name}": value for name, value in results.items()} | client.totals()
    trial.log(0, metrics | {"validation/score": math.nan if saved.validation is None else saved.validation})
    trial.summarize([{"model": saved.name, **results}])


def compare_rules(config: Config, trial: heliostat.Trial) -> None:
    from heliostat_algorithms.exemplar_selection import bandit, figures

    results = bandit.compare_rules(config, trial.seed)
    metrics = {f"{rule}/{name}": value for rule, each in results.items() for name, value in each.items()}
    trial.log(0, metrics | {"validation/score": results["case"]["mean_reward"]})
    rows = [{"rule on a synthetic bandit": figures.RULE_LABELS[rule], **each} for rule, each in results.items()]
    trial.summarize(rows)
    figures.draw_rules(results, trial.artifacts / "rules.png")


def read(source: str, config: Config, applying: "Task | None" = None) -> list["Example"]:
    """Read examples. Those that a saved task is `applying` to need no answers."""
    from heliostat.data.questions import read_question_records
    from heliostat_algorithms.exemplar_selection.reading import read_examples

    records = read_question_records(source)
    known = applying.labels if applying else ()
    return read_examples(records, config.columns, config.labels, labelled=not applying, known_labels=known)


def split_and_task(config: Config, seed: int) -> tuple["Split", "Task"]:
    from heliostat_algorithms.exemplar_selection.examples import generated_intents, split
    from heliostat_algorithms.exemplar_selection.task import Task

    if config.data == INTENTS:
        parts = generated_intents(config, seed)
    else:
        held_out = read(config.test_data, config) if config.test_data else None
        parts = split(read(config.data, config), held_out, config, seed)
    return parts, Task.of([*parts.pool, *parts.validation, *parts.test], config, is_local=not config.endpoint)


def problem_of(config: Config, trial: heliostat.Trial, client: "Client") -> "Problem":
    from heliostat.data import read_records
    from heliostat_algorithms.exemplar_selection import problem

    if config.recorded:
        return problem.recorded_problem(read_records(config.recorded)[0], read(config.data, config), config, trial.seed)
    parts, task = split_and_task(config, trial.seed)
    if config.model == SIMULATED:
        name, answer = "A simulated model", problem.simulated(task)
    else:
        name, spec = config.named_model
        answer = problem.asking(client, client.open({name: spec})[name], task)
    arms, similarity = problem.drawn_arms(parts, config.embedder, config, trial.seed, trial.device)
    return problem.Problem(name, parts, task, arms, similarity, answer)


if __name__ == "__main__":
    exemplar_selection.main()
