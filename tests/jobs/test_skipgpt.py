"""The SkipGPT job through the command line, on the tiny random model."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from heliostat import load_study
from heliostat_algorithms.skipgpt.base_model import Base
from heliostat_algorithms.skipgpt.comparison import Comparison
from heliostat_algorithms.skipgpt.config import SkipGPTConfig
from heliostat_algorithms.skipgpt.saving import load_text_generator
from heliostat_algorithms.skipgpt.text import make_windows, reference_text
from support.commands import heliostat, results
from support.serving import served_answers

pytestmark = pytest.mark.slow

PROMPTS = ["The assert statement", "if x"]


def launch(*arguments):
    return load_study(results("run", "skipgpt", "--preset", "smoke", *arguments)["study"]).trials


def test_two_workers_at_every_zero_stage_match_one_plain_process(cluster, home):
    settings = "batch_size=4 start.warm=false distillation=0.5 gradient_checkpointing=true lora.steps=2"
    trials = launch(*settings.split(), "deepspeed.micro_batch_size=1", "deepspeed.zero_stage=0,1,2,3", "--workers", 2)
    assert [trial.status for trial in trials] == ["finished"] * 4

    config = SkipGPTConfig(**{name: trials[0].config[name] for name in SkipGPTConfig.model_fields})
    base = Base(name="builtin:tiny")
    expected = Comparison(config, base, make_windows(reference_text(), base.tokenizer(), 32, config.text)).run()
    assert any(weight.any() for name, weight in expected.tuned.adapter.items() if "lora_B" in name)
    for trial in trials:
        assert {name: trial.metrics[name] for name in expected.metrics} == pytest.approx(expected.metrics, rel=1e-4)
        routers = load_file(trial.artifact("routed/routers.safetensors"))
        torch.testing.assert_close(routers, expected.tuned.routers, atol=1e-4, rtol=0)
        for name in "skipgpt/train/loss", "skipgpt/train/sparsity":
            np.testing.assert_allclose(trial.curves()[name].values, trials[0].curves()[name].values, rtol=1e-5)


def test_saved_routers_are_recovered_applied_and_served(home, tmp_path):
    text, questions = tmp_path / "notes.jsonl", tmp_path / "quiz 1.jsonl"
    text.write_text("\n".join(json.dumps({"text": topic}) for topic in reference_text()[:12]))
    questions.write_text("\n".join(json.dumps({"goal": f"{n}?", "sol1": "a", "sol2": "b"}) for n in range(4)))
    (tmp_path / "labels.lst").write_text("0\n1\n0\n1\n")
    common = [f"data={text}", "start.warm=false", "--debug"]

    (first,) = launch(*common, "validate_every=1", f"choice=[{questions}]", f"choice_labels={tmp_path / 'labels.lst'}")
    assert first.metrics["skipgpt/quiz_1/acc_low"] < first.metrics["skipgpt/quiz_1/acc_high"]
    checkpoints = [file for file in home.rglob("checkpoints/*.json") if file.stem.isdigit()]
    assert 1 <= len(checkpoints) <= 2, "of four checkpoints, only the best and the newest are kept"
    assert first.artifact("skip_map.png").read_bytes().startswith(b"\x89PNG")

    (second,) = launch(*common, f"saved=run:{first.run_id}/routed", "lora.steps=4")
    assert "skipgpt/train/loss" not in second.curves()
    assert second.metrics["skipgpt/perplexity"] == first.metrics["skipgpt/perplexity"]
    assert second.metrics["skipgpt_lora/perplexity"] < first.metrics["skipgpt/perplexity"]
    labels = {row["model"] for row in second.summary()}
    assert {"Dense + LoRA", "ShortGPT + LoRA at equal cost"} < labels
    static_wins = second.metrics["static/validation/perplexity"] < second.metrics["validation/perplexity"]
    assert ("Narrower MLPs (delivered)" if static_wins else "SkipGPT + LoRA (delivered)") in labels
    for file in second.artifact("static" if static_wins else "routed").iterdir():
        assert file.read_bytes() == second.artifact(f"model/{file.name}").read_bytes()
    assert len(list(home.rglob("cache/skipgpt/*"))) == 1

    (third,) = launch(*common, f"saved=run:{second.run_id}/routed")
    assert not any("/train/" in name for name in third.curves())
    assert third.metrics["skipgpt_lora/perplexity"] == second.metrics["skipgpt_lora/perplexity"]

    expected = load_text_generator(second.artifact("model"))(PROMPTS, max_new_tokens=6)
    assert all(expected)
    assert served_answers(home, second.run_id, PROMPTS, max_new_tokens=6) == expected


def test_the_second_domain_cannot_be_text_that_is_fitted(home):
    assert "nothing is fitted on" in heliostat("run", "skipgpt", "other_data=builtin:pydoc", status=2).stdout


def test_an_unsupported_architecture_is_refused_before_anything_is_stored(home, tmp_path):
    (tmp_path / "moe").mkdir()
    (tmp_path / "moe" / "config.json").write_text(json.dumps({"model_type": "mixtral"}))
    before = set(home.iterdir())
    output = heliostat("run", "skipgpt", f"model={tmp_path / 'moe'}", status=2).stdout
    assert "does not support the architecture 'mixtral'" in output
    assert "Traceback" not in output
    assert set(home.iterdir()) == before
