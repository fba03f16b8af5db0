"""The models that a trial leaves, in the hands of Transformers and the tools around it."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import pytest
import torch
from transformers import AttentionInterface, AttentionMaskInterface, AutoModelForCausalLM, pipeline
from transformers.masking_utils import flash_attention_mask

from heliostat_algorithms.skipgpt.base_model import Base
from heliostat_algorithms.skipgpt.block import Routing
from heliostat_algorithms.skipgpt.comparison import Comparison
from heliostat_algorithms.skipgpt.evaluation import option_scores, score_text
from heliostat_algorithms.skipgpt.gates import DENSE
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_algorithms.skipgpt.pretrained import as_pretrained
from heliostat_algorithms.skipgpt.questions import Question
from heliostat_algorithms.skipgpt.saving import Tuned, load, save_static
from heliostat_base.errors import UsageError

LEFT_PADDED = (torch.arange(12) >= torch.tensor([[0], [5], [9]])).long()


@pytest.fixture(scope="module")
def trial(small, windows, tmp_path_factory):
    """Runs a trial of a base model once, and gives its outcome, its folder and the routed model with its gates."""

    @cache
    def run(base):
        values = {"steps": 1, "start": {"warm": False}, "bypass": {"rank": 4}, "lora": {"steps": 1, "lr": 0.01}}
        outcome = Comparison(small(**values, baselines=["static"]), base, windows).run()
        card = outcome.tuned.card.model_copy(update={"opened": [1], "shut": [4]})
        tuned, folder = replace(outcome.tuned, card=card), tmp_path_factory.mktemp("trial")
        tuned.save(folder / "routed")
        save_static(outcome.static, base, folder / "static")
        return outcome, folder, tuned.apply_to(base.load())

    return run


def masked_logits(model, tokens, mask=None):
    output = model(tokens, mask, Routing(model.policy, gathered=False))
    assert 0.1 < output.gates.mean() < 0.9
    return output.logits


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_the_static_model_is_a_smaller_stock_model_with_the_reported_score(base, trial, windows):
    outcome, folder, _ = trial(base)
    stock, report = AutoModelForCausalLM.from_pretrained(folder / "static", output_loading_info=True)
    assert type(stock) is type(base.load())
    assert not any(report.values())
    perplexity = stock(windows.test, labels=windows.test).loss.exp().item()
    assert perplexity == pytest.approx(outcome.metrics["static/perplexity"], rel=1e-5)
    kept = SkipModel(stock).costs.parameters.sum() / SkipModel(base.load()).costs.parameters.sum()
    assert 0.65 < kept <= 0.75
    assert outcome.metrics["static/sparsity/parameters"] == pytest.approx(1 - kept)
    with pytest.raises(UsageError, match="artifact `routed`"):
        Tuned.load(folder / "static")


def test_a_bf16_model_is_scored_as_it_is_saved(llama, small, windows, tmp_path):
    for part in llama.load(torch.bfloat16), llama.tokenizer():
        part.save_pretrained(tmp_path / "base")
    base = Base(name=str(tmp_path / "base"))
    outcome = Comparison(small(steps=0, baselines=["static"]), base, windows).run()
    save_static(outcome.static, base, tmp_path / "static")
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "static").dtype == torch.bfloat16
    score = score_text(SkipModel(load(tmp_path / "static")[0]), windows.test, 8, DENSE)
    assert score.perplexity == pytest.approx(outcome.metrics["static/perplexity"], rel=1e-6)


def test_a_routed_model_survives_save_pretrained_and_from_pretrained(base, trial, tokens, tmp_path):
    _, folder, gated = trial(base)
    load(folder / "routed")[0].save_pretrained(tmp_path)
    model, report = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    output, real = model(tokens, attention_mask=LEFT_PADDED, output_hidden_states=True), LEFT_PADDED.bool()
    close(output.logits[real], masked_logits(gated, tokens, LEFT_PADDED)[real])
    assert len(output.hidden_states) == 5
    options = {"attention_mask": LEFT_PADDED, "max_new_tokens": 4, "num_beams": 2}
    assert torch.equal(model.generate(tokens, **options), gated.generate(tokens, **options, use_cache=False))


def test_in_bf16_the_routers_keep_their_precision(llama, trial, tokens):
    _, folder, gated = trial(llama)
    model, _ = load(folder / "routed", dtype=torch.bfloat16)
    assert torch.equal(model.model.layers[1].routers[0].direction, gated.blocks[1].routers[0].direction)
    assert model(tokens).logits.dtype == torch.bfloat16


def test_the_inner_model_refuses_to_be_saved(llama, routed, tmp_path):
    model = routed(llama)
    for inner in model.language_model, model.language_model.base_model:
        with pytest.raises(UsageError, match="would load as a dense model"):
            inner.save_pretrained(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_without_heliostat_the_static_model_loads_and_a_routed_one_is_refused(llama, trial, tmp_path):
    folder = trial(llama)[1]
    load(folder / "routed")[0].save_pretrained(tmp_path)
    script = """
import sys
sys.modules.update(dict.fromkeys(["heliostat", "heliostat_base", "heliostat_algorithms"]))
from transformers import AutoModelForCausalLM, AutoTokenizer
prompt = AutoTokenizer.from_pretrained(sys.argv[1])("if x", return_tensors="pt")
print(AutoModelForCausalLM.from_pretrained(sys.argv[1]).generate(**prompt, max_new_tokens=3).shape[1])
AutoModelForCausalLM.from_pretrained(sys.argv[2])
"""
    done = subprocess.run([sys.executable, "-c", script, folder / "static", tmp_path], capture_output=True, text=True)
    assert done.stdout.split()[-1] == "7"
    assert done.returncode and "model type `skipgpt_llama`" in done.stderr


def test_a_pipeline_continues_text_as_the_gated_model_does(llama, trial, tmp_path):
    _, folder, gated = trial(llama)
    model, tokenizer = load(folder / "routed")
    for part in model, tokenizer:
        part.save_pretrained(tmp_path)
    options = {"max_new_tokens": 6, "do_sample": False}
    expected = gated.generate(**tokenizer("if x", return_tensors="pt"), **options)[0].tolist()
    for source in {"model": model, "tokenizer": tokenizer}, {"model": str(tmp_path)}:
        (answer,) = pipeline("text-generation", **source)("if x", return_tensors=True, **options)
        assert answer["generated_token_ids"] == expected


@pytest.mark.slow
def test_the_evaluation_harness_gives_our_scores(llama, trial):
    harness = pytest.importorskip("lm_eval.models.huggingface")
    from lm_eval.api.instance import Instance

    _, folder, gated = trial(llama)
    model, tokenizer = load(folder / "routed")
    options = [("Is it?", " no"), ("Is it?", " certainly so"), ("Or", " not")]
    requests = [Instance("loglikelihood", {}, option, index) for index, option in enumerate(options)]
    scores = harness.HFLM(model, tokenizer=tokenizer, batch_size=2).loglikelihood(requests)
    expected = option_scores(gated, tokenizer, Question(options, 0), gated.policy)[0]
    assert [score for score, _ in scores] == pytest.approx(expected.tolist(), rel=1e-5)


def flash_like(module, query, key, value, padding, scaling, sliding_window=None, **_):
    """FlashAttention's contract: a mask of keys alone, and causality counted back from the last query and key."""
    assert padding is None or padding.ndim == 2
    queries, keys = query.shape[2], key.shape[2]
    distance = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
    mask = (distance >= 0) & (distance < (sliding_window or keys))
    mask = mask if padding is None else mask & padding[:, None, None]
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(query, key, value, mask, scale=scaling, enable_gqa=True).transpose(1, 2), None


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_a_kernel_with_flash_attentions_contract_gives_the_same_logits(family, trial, tokens):
    AttentionInterface.register("keys_only", flash_like)
    AttentionMaskInterface.register("keys_only", flash_attention_mask)
    _, folder, gated = trial(Base(name=f"builtin:tiny-{family}"))
    model, real = load(folder / "routed", attn_implementation="keys_only")[0], LEFT_PADDED.bool()
    first = model(tokens[:, :11], attention_mask=LEFT_PADDED[:, :11], use_cache=True)
    last = model(tokens[:, 11:], attention_mask=LEFT_PADDED, cache=first.cache)
    close(torch.cat([first.logits, last.logits], dim=1)[real], masked_logits(gated, tokens, LEFT_PADDED)[real])


@pytest.mark.slow
def test_a_routed_model_compiles_to_one_graph(llama, trial, tokens):
    _, folder, gated = trial(llama)
    model = torch.compile(load(folder / "routed")[0], fullgraph=True, backend="aot_eager")
    for text in tokens, tokens.flip(1):
        close(model(text).logits, masked_logits(gated, text))


def test_becoming_a_class_of_transformers_copies_no_weight(llama, trial):
    outcome, _, gated = trial(llama)
    addresses = {weight.data_ptr() for weight in gated.parameters()}
    assert {weight.data_ptr() for weight in as_pretrained(gated, outcome.tuned.card).parameters()} == addresses


def test_a_trial_in_bf16_ends_near_one_in_fp32(llama, small, windows):
    config = small(steps=1, bypass={"rank": 2}, settle=0.05, general_share=0.5, baselines=["static"])
    full, half = (Comparison(config, llama, windows, dtype=each).run() for each in (torch.float32, torch.bfloat16))
    for name in "skipgpt/perplexity", "static/perplexity":
        assert half.metrics[name] == pytest.approx(full.metrics[name], rel=0.05)
