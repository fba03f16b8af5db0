import gc
import math
import weakref
from typing import get_args

import numpy as np
import pytest
import torch
from scipy import stats
from transformers import GenerationMixin

from heliostat_algorithms.skipgpt import pruning
from heliostat_algorithms.skipgpt.base_model import Base
from heliostat_algorithms.skipgpt.comparison import Comparison
from heliostat_algorithms.skipgpt.config import Baseline, BypassConfig
from heliostat_algorithms.skipgpt.evaluation import exp_of_mean, score_text
from heliostat_algorithms.skipgpt.gates import DENSE, Static
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_algorithms.skipgpt.samples import sample_windows
from heliostat_algorithms.skipgpt.saving import Tuned, load_text_generator
from heliostat_algorithms.skipgpt.start import PINNED_MARGIN, start_routers
from heliostat_base.errors import UsageError


def test_perplexity_and_its_interval_match_transformers_and_scipy(llama, windows):
    plain = llama.load().requires_grad_(False)
    losses = [plain(row[None], labels=row[None]).loss.item() for row in windows.test]
    low, high = stats.ttest_1samp(losses, 0).confidence_interval()
    perplexity = exp_of_mean(score_text(SkipModel(plain), windows.test, 3, DENSE).losses)
    assert [perplexity.mean, perplexity.low, perplexity.high] == pytest.approx(
        np.exp([np.mean(losses), low, high]), rel=1e-5
    )


def test_block_influence_matches_the_unwrapped_hidden_states(llama, unwrapped, windows):
    states = unwrapped(llama)(windows.test, output_hidden_states=True).hidden_states
    # The last state has been through the final norm.
    expected = [1 - torch.cosine_similarity(states[j], states[j + 1], dim=-1).mean().item() for j in range(3)]
    measured = pruning.survey(SkipModel(unwrapped(llama)), windows.test, batch_size=3)
    assert measured.block_influence[:3] == pytest.approx(expected, abs=1e-6)
    unit = torch.nn.functional.rms_norm(states[1][:, 1:], (32,)).flatten(0, 1)
    torch.testing.assert_close(measured.mean[2], unit.mean(0), atol=1e-4, rtol=0)
    torch.testing.assert_close(measured.spread[2], unit.std(0, correction=0), atol=1e-4, rtol=0)


def test_every_ranking_removes_an_idle_block_first(llama, unwrapped):
    plain = unwrapped(llama)
    plain.model.layers[2].self_attn.o_proj.weight.zero_()
    plain.model.layers[2].mlp.down_proj.weight.zero_()
    text = plain.generate(torch.arange(8)[:, None], do_sample=False, min_length=16, max_length=16)
    model = SkipModel(plain)
    measured = pruning.survey(model, text, 8)
    assert pruning.shortgpt_order(measured)[0] == (4, 5)
    assert pruning.shortgpt_order(measured, first=[0])[:2] == [(0, 1), (4, 5)]
    assert set(pruning.module_drop_order(measured)[:2]) == {(4,), (5,)}
    assert pruning.perplexity_drop_order(model, text, 8)[0] == (4, 5)


def test_masks_bracket_the_cost():
    order, shares = pruning.skip_rate_order(np.array([0.5, 0, 0.9, 0.1])), np.array([0.1, 0.2, 0.3, 0.4])
    assert pruning.masks_around(order, shares, 0.4) == [(Static(frozenset({0, 2})), 1.0)]
    assert pruning.masks_around(order, shares, 0.5) == [
        (Static(frozenset({0, 2})), pytest.approx(0.75)),
        (Static(frozenset({0, 2, 3})), pytest.approx(0.25)),
    ]


def test_an_untuned_warm_start_is_shortgpt(llama, small, windows):
    metrics = Comparison(small(steps=0, router={"keep_first": False}), llama, windows).run().metrics
    assert metrics["skipgpt/perplexity"] == pytest.approx(metrics["shortgpt_1/perplexity"])
    assert metrics["skipgpt/sparsity/parameters"] == pytest.approx(0.25)
    assert metrics["skipgpt/sparsity/flops"] < metrics["shortgpt_1/sparsity/flops"]


def test_a_warm_start_grades_its_margins_and_pins_vital_blocks(llama, small):
    influence = np.array([0.9, 0.01, 0.02, 0.04])
    model = SkipModel(llama.load())
    measured = pruning.Survey(influence, influence, torch.zeros(8, 32), torch.ones(8, 32), torch.ones(8), None)
    start_routers(model, measured, small(), seed=0)
    margins = model(torch.tensor([[1, 2]])).margins[:, 0, 1]
    assert margins.tolist() == pytest.approx(np.repeat([PINNED_MARGIN, -2, 3, 3 + 3 * math.log(2)], 2))


def test_every_baseline_stands_at_skipgpts_cost(llama, small, windows):
    text = small().text.model_copy(update={"test_windows": 64, "validation_windows": 64})
    windows = type(windows)(windows.tuning[:64].long(), windows.tuning[64:128].long(), windows.test, windows.tuning)
    config = small(sparsity=0.4, start={"warm": False}, baselines=get_args(Baseline), lora={"steps": 2}, text=text)
    config = config.model_copy(update={"bypass": BypassConfig(rank=2), "settle": 0.05})
    metrics = Comparison(config.model_copy(update={"evaluation_batch_size": 64}), llama, windows).run().metrics
    cost = {name.split("/")[0]: value for name, value in metrics.items() if name.endswith("/parameters")}
    assert cost["dense"] == cost["dense_lora"] == 0
    assert 0.4 <= cost["static"] < 0.45
    for name in "shortgpt", "module_drop", "perplexity_drop", "own_mask":
        assert cost[name] == pytest.approx(cost["skipgpt"])
    assert cost["shortgpt_lora"] == pytest.approx(cost["skipgpt_lora"])
    for name in "skipgpt", "skipgpt_lora", "random", "fixed_capacity", "block_router", "joint":
        assert cost[name] == pytest.approx(0.4, abs=0.03)

    share = (cost["skipgpt"] - 0.25) / 0.25
    below, above = (math.log(metrics[f"shortgpt_{blocks}/perplexity"]) for blocks in (1, 2))
    assert math.log(metrics["shortgpt/perplexity"]) == pytest.approx(below + share * (above - below))
    assert metrics["dense_lora/perplexity"] < metrics["dense/perplexity"]


def test_a_saved_model_loads_with_the_same_gates_and_generates(base, small, windows, tmp_path):
    config = small(steps=2, start={"warm": False}, lora={"steps": 2, "lr": 0.01}, bypass={"rank": 2}, baselines=[])
    outcome = Comparison(config, base, windows).run()
    assert any(value.any() for name, value in outcome.tuned.adapter.items() if "lora_B" in name)
    outcome.tuned.save(tmp_path)
    model, tokenizer = Tuned.load(tmp_path).apply_to(base.load()), base.tokenizer()
    for _ in range(2):
        score = score_text(model, windows.test, config.evaluation_batch_size)
        assert np.array_equal(score.gates, outcome.test.gates)
        assert score.losses == pytest.approx(outcome.test.losses, rel=1e-5)

    alone = model.generate(**tokenizer("if x", return_tensors="pt"), max_new_tokens=5, do_sample=False)
    texts = load_text_generator(tmp_path)(["a longer prompt", "if x", ""], max_new_tokens=5)
    assert texts[1] == tokenizer.decode(alone[0, 4:], skip_special_tokens=True)


def test_a_special_token_in_a_served_prompt_is_text(llama, small, windows, tmp_path, monkeypatch):
    Comparison(small(steps=0, baselines=[]), llama, windows).run().tuned.save(tmp_path)
    seen = {}

    def generate(_, **arguments):
        seen.update(arguments)
        return arguments["input_ids"]

    monkeypatch.setattr(GenerationMixin, "generate", generate)
    tokenizer = llama.tokenizer()
    load_text_generator(tmp_path)([tokenizer.eos_token, ""])
    spelt, empty = (
        ids[mask == 1].tolist() for ids, mask in zip(seen["input_ids"], seen["attention_mask"], strict=True)
    )
    assert spelt == tokenizer.convert_tokens_to_ids(list(tokenizer.eos_token))
    assert empty == [tokenizer.eos_token_id]


def test_saved_routers_stand_in_for_stage_one(llama, small, windows):
    both = Comparison(small(lora={"steps": 2}), llama, windows).run()
    routers = Comparison(small(), llama, windows).run().tuned
    second = Comparison(small(lora={"steps": 2}), llama, windows, saved=routers).run()
    assert second.metrics == both.metrics
    applied = Comparison(small(), llama, windows, saved=both.tuned).run()
    assert applied.metrics["skipgpt_lora/perplexity"] == both.metrics["skipgpt_lora/perplexity"]


def test_all_rows_share_one_load_which_no_row_disturbs_and_no_cycle_keeps(llama, small, windows, monkeypatch):
    alone = Comparison(small(steps=0, baselines=["dense", "static"]), llama, windows).run().metrics
    loaded, load = [], Base.load

    def watched(*arguments):
        model = load(*arguments)
        loaded.append(weakref.ref(model.model.layers[0].self_attn.k_proj.weight))
        return model

    monkeypatch.setattr(Base, "load", watched)
    config = small(steps=1, bypass={"rank": 2}, lora={"steps": 1}, baselines=["joint", "dense", "static"])
    after = Comparison(config, llama, windows).run().metrics
    assert len(loaded) == 1
    for name in "dense/perplexity", "dense/other/perplexity", "static/perplexity":
        assert after[name] == alone[name]

    gc.disable()
    try:
        SkipModel(llama.load())(windows.test)
        assert loaded[-1]() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(("spare", "winner"), [("neurons", "static"), ("block", "skipgpt")])
def test_the_model_that_loses_nothing_is_delivered(llama, unwrapped, small, windows, tmp_path, spare, winner):
    plain = unwrapped(llama)
    plain.lm_head.weight.mul_(4)
    for index, block in enumerate(plain.model.layers):
        if spare == "neurons":
            block.mlp.down_proj.weight[:, 32:] = 0
        elif index == 2:
            block.mlp.down_proj.weight.zero_()
            block.self_attn.o_proj.weight.zero_()
    for part in plain, llama.tokenizer():
        part.save_pretrained(tmp_path)
    own = sample_windows(SkipModel(plain), llama.tokenizer(), 96, 16)
    own = type(windows)(test=own[:16], validation=own[16:48], calibration=own[48:52], tuning=own[48:])
    config = small(steps=0, router={"keep_first": False}, settle=0.05, baselines=["dense", "static"])
    outcome = Comparison(config, Base(name=str(tmp_path)), own).run()
    assert outcome.delivered == winner
    assert outcome.metrics["delivered/perplexity"] == pytest.approx(outcome.metrics["dense/perplexity"], rel=1e-4)


def test_what_does_not_fit_is_refused(llama, small, windows, tmp_path):
    routers = Comparison(small(steps=0), llama, windows).run().tuned
    with pytest.raises(UsageError, match=r"Pass sparsity=0\.25"):
        Comparison(small(sparsity=0.4), llama, windows, saved=routers)
    on_hub = Comparison(small(steps=0), llama, windows, published=Base(name="a/b", revision="1")).run().tuned
    with pytest.raises(UsageError, match="Pass model=a/b@1"):
        Comparison(small(), llama, windows, published=Base(name="a/c", revision="2"), saved=on_hub)
    with pytest.raises(UsageError, match="do not fit"):
        routers.apply_to(Base(name="builtin:tiny-gpt2").load())
    with pytest.raises(UsageError, match="not a saved SkipGPT model"):
        Tuned.load(tmp_path)
    with pytest.raises(UsageError, match="cannot remove 70%"):
        Comparison(small(sparsity=0.7, baselines=["static"]), llama, windows)
    with pytest.raises(UsageError, match="256 positions"):
        Comparison(small(window=512), llama, windows)
    with pytest.raises(UsageError, match="has 4 blocks"):
        Comparison(small(block_order=[4]), llama, windows)
