#!/usr/bin/env python3
"""SkipGPT: tune routers that skip attention and MLP modules token by token, beside static pruning."""

import json
import re
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import Field

import heliostat
from heliostat_algorithms.skipgpt.config import SkipGPTConfig, check_architecture

REFERENCE_TEXT = "builtin:pydoc"


class Config(heliostat.Config, SkipGPTConfig):
    model: heliostat.Model = Field(
        "HuggingFaceTB/SmolLM2-135M", description="The model to gate: a Llama, Mistral, Qwen2, Qwen3, Gemma-2 or GPT-2."
    )
    data: heliostat.Data = Field(REFERENCE_TEXT, description="Text to tune on; by default Python's reference manual.")
    column: str | None = Field(None, description="The column that holds the text, if its name is unusual.")
    test_data: heliostat.Data | None = Field(None, description="Text to score, in place of a part of `data`.")
    choice: list[heliostat.Data] = Field([], description="Files of multiple-choice questions, as [a,b].")
    choice_labels: heliostat.Data | None = Field(None, description="Answers for a choice file without any (PIQA).")
    questions: int = Field(200, ge=1, description="Most questions scored from each file. More narrow the interval.")
    saved: heliostat.Model | None = Field(
        None, description="A saved model, such as run:RUN_ID/model, to use in place of stage 1."
    )
    deepspeed: heliostat.DeepSpeedConfig = heliostat.DeepSpeedConfig()


SMOKE = {
    "model": "builtin:tiny",
    "steps": 4,
    "window": 32,
    "validate_every": 2,
    "evaluation_batch_size": 8,
    "text": {"max_characters": 30_000, "test_windows": 8},
}
PAPER = {
    "model": "meta-llama/Llama-3.1-8B",
    "data": "hf://datasets/togethercomputer/RedPajama-Data-1T-Sample",
    "budget_unit": "modules",
    "steps": 10_000,
    "batch_size": 16,
    "window": 4096,
    "lr": 2e-3,
    "bias_lr": 2e-3,
    "decay_share": 0.0,
    "epsilon": 1e-8,
    "weight_decay": 0.01,
    "estimator": "gumbel",
    "router": {"normalise": False, "keep_first": False},
    "start": {"warm": False},
    "lora": {"steps": 10_000, "lr": 2e-4, "dropout": 0.1},
    "text": {
        "separator": None,
        "max_characters": 3_000_000_000,
        "test_share": 0.005,
        "validation_share": 0.005,
        "test_windows": 128,
        "validation_windows": 32,
    },
    "questions": 100_000,
    "validate_every": 500,
    "evaluation_batch_size": 1,
    "gradient_checkpointing": True,
    "deepspeed": {"zero_stage": 2, "precision": "bf16", "micro_batch_size": 1},
}


@cache
def stated_architecture(model: str) -> str | None:
    """Read a model's type from config.json alone, so that it can be refused before its weights are fetched."""
    from heliostat import hub

    folder = Path(model).expanduser()
    try:
        if hub.HUB_NAME.fullmatch(model) and not folder.exists():
            folder = hub.download(model, hub.pin_commit(model), config_only=True)
        return json.loads((folder / "config.json").read_bytes()).get("model_type")
    except (OSError, heliostat.UsageError):
        return None  # not readable from here: whoever loads it will say why


def check(config: Config) -> None:
    if architecture := stated_architecture(config.model):
        check_architecture(architecture)


@heliostat.job(
    objective="validation/perplexity",
    mode="min",
    presets={"smoke": SMOKE, "default": {}, "paper": PAPER},
    builtins={"model": ["builtin:tiny", "builtin:tiny-*"], "data": [REFERENCE_TEXT], "test_data": [REFERENCE_TEXT]},
    distributed=True,
    cpus=2,
    gpus="auto",
    check=check,
)
def skipgpt(config: Config, trial: heliostat.Trial) -> None:
    import torch

    from heliostat.data import stream_text
    from heliostat.deepspeed import Engine
    from heliostat_algorithms.skipgpt import figures, results, text
    from heliostat_algorithms.skipgpt.base_model import Base
    from heliostat_algorithms.skipgpt.comparison import Comparison
    from heliostat_algorithms.skipgpt.saving import Tuned

    def documents(source: str) -> Any:
        return text.reference_text() if source == REFERENCE_TEXT else stream_text(source, config.column)

    # Every worker reads the local folder, but a saved model must name one that can be found anywhere.
    base = published = Base(name=config.model)
    if (pinned := trial.inputs.get("model")) and pinned.kind == "hub":
        published = Base(name=pinned.source.partition("@")[0], revision=pinned.digest)
    tokenizer = base.tokenizer()
    test_documents = documents(config.test_data) if config.test_data else None
    windows = text.make_windows(documents(config.data), tokenizer, config.window, config.text, test_documents)
    outcome = Comparison(
        config,
        base,
        windows,
        published=published,
        questions=read_tasks(config),
        saved=Tuned.load(Path(config.saved)) if config.saved else None,
        seed=trial.seed,
        device=trial.device,
        dtype=torch.bfloat16 if config.deepspeed.precision == "bf16" else torch.float32,
        make_engine=partial(Engine, trial, settings=config.deepspeed),
        journal=trial,
    ).run()

    if trial.rank == 0:
        trial.summarize(results.table(outcome.rows))
        tokens = [tokenizer.decode([token]) for token in windows.test[0].tolist()]
        figures.draw_skip_map(outcome.test.gates, tokens, trial.artifacts / "skip_map.png")
        outcome.tuned.save(trial.artifacts / "model")
        loader = "heliostat_algorithms.skipgpt.saving:load_text_generator"
        trial.log_model("model", loader=loader, params={"max_new_tokens": 32})


def read_tasks(config: Config) -> dict[str, Any]:
    """Read evenly spaced questions from each file, under a name that is safe in a metric."""
    from heliostat.data import read_text
    from heliostat.data.questions import read_question_records
    from heliostat.data.settings import split_settings
    from heliostat_algorithms.skipgpt.questions import read_questions

    labels = read_text(config.choice_labels) if config.choice_labels else None
    tasks: dict[str, Any] = {}
    for number, source in enumerate(config.choice, start=1):
        name = re.sub(r"\W", "_", Path(split_settings(source)[0]).name.partition(".")[0])
        questions = read_questions(read_question_records(source), labels)
        count = min(config.questions, len(questions))
        chosen = [questions[index * len(questions) // count] for index in range(count)]
        tasks[name if name and name not in tasks else f"{name}_{number}"] = chosen
    return tasks


if __name__ == "__main__":
    skipgpt.main()
