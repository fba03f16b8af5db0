"""Local models, against transformers' own forward pass and `generate` on one prompt at a time."""

import json
import os
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch

from heliostat_algorithms.common.llm.batching import batches
from heliostat_algorithms.common.llm.calls import FormField, Request
from heliostat_algorithms.common.llm.client import Client
from heliostat_algorithms.common.llm.config import ClientConfig, by_name
from heliostat_algorithms.common.llm.engine import TOO_LONG, Engine
from heliostat_base.errors import UsageError

PREFIX = "Say what each word is. cat: animal. oak: tree. "
PROMPTS = [f"{PREFIX}{word}:" for word in ("dog", "a weeping willow", "x", "dog: animal. elm")]
CHOICES = ("animal", "tree", "a")


@pytest.fixture(scope="module", params=["llama", "windowed", "gpt2", "t5"])
def engine(request, tiny_model):
    return Engine(tiny_model(request.param))


@pytest.fixture(scope="module")
def llama(tiny_model):
    return tiny_model("llama")


@torch.no_grad()
def logprob_alone(engine, prompt, choice):
    tokens = torch.tensor([engine.tokenizer.encode(prompt)])
    if engine.model.config.is_encoder_decoder:
        labels = torch.tensor([engine.tokenizer.encode(choice)])
        return -engine.model(tokens, labels=labels).loss.item() * labels.shape[1]
    whole = torch.tensor([engine.tokenizer.encode(f"{prompt} {choice}")])
    labels = whole.where(torch.arange(whole.shape[1]) >= tokens.shape[1], -100)
    return -engine.model(whole, labels=labels).loss.item() * (whole.shape[1] - tokens.shape[1])


def test_scoring_in_batches_with_a_shared_prefix_equals_scoring_alone(engine):
    for prompts in PROMPTS, PROMPTS[:1], ["Say nothing:", "Say no:"], PROMPTS[::3], ["a:", "b:"]:
        replies = engine.answer([Request(prompt, choices=CHOICES) for prompt in prompts])
        for prompt, reply in zip(prompts, replies, strict=True):
            assert reply.logprobs == pytest.approx([logprob_alone(engine, prompt, each) for each in CHOICES], abs=2e-3)


def test_greedy_text_equals_generate(engine):
    for prompt, reply in zip(PROMPTS, engine.answer([Request(prompt, 6) for prompt in PROMPTS]), strict=True):
        tokens = torch.tensor([engine.tokenizer.encode(prompt)])
        expected = engine.model.generate(tokens, max_new_tokens=6, do_sample=False)[0, -6:]
        assert reply.text == engine.tokenizer.decode(expected)
        assert (reply.input_tokens, reply.output_tokens, reply.failure) == (len(prompt), 6, "cut off")


def test_even_a_random_model_fills_a_form(engine):
    form = (FormField("why", max_tokens=5), FormField("mark", ("1", "10", "7")), FormField("best", ("A", "B")))
    requests = [Request(PROMPTS[0], 64, temperature=50.0, sample=sample, form=form) for sample in range(24)]
    filled = [json.loads(reply.text) for reply in engine.answer(requests)]
    assert all(list(each) == ["why", "mark", "best"] for each in filled)
    assert ({each["mark"] for each in filled}, {each["best"] for each in filled}) == ({"1", "10", "7"}, {"A", "B"})


def test_a_shared_prefix_is_computed_once_over_batches(llama):
    engine, read = Engine(llama), []
    engine.model.get_input_embeddings().register_forward_hook(lambda _, tokens, __: read.append(tokens[0].numel()))
    engine.answer([Request(f"{PREFIX}{letter}:") for letter in "abcd"])
    engine.answer([Request(f"{PREFIX}{letter}:") for letter in "efgh"])
    assert sum(read) == len(PREFIX) + 8 * 2


def test_a_batch_does_not_mix_long_prefixes_but_takes_unrelated_prompts_together():
    def sizes(prompts):
        return [len(batch) for batch in batches({prompt: Request(prompt) for prompt in prompts}, 4)]

    assert sizes([f"{letter * 20}{number}" for number in range(5) for letter in "ab"] + ["c" * 20]) == [4, 1, 4, 1, 1]
    assert sizes([letter * 20 for letter in "abcde"]) == [4, 1]


def test_a_sample_does_not_depend_on_its_batch_and_ends_at_a_stop(llama):
    engine = Engine(llama)
    requests = [Request(PROMPTS[0], 12, temperature=1.0, sample=sample) for sample in range(3)]
    texts = [reply.text for reply in engine.answer(requests)]
    assert len(set(texts)) == 3
    assert [engine.answer([request])[0].text for request in requests] == texts

    greedy = Request(PROMPTS[1], 12)
    text = engine.answer([greedy])[0].text
    stop = next(character for character in text[2:] if character.isascii() and character not in text[:2])
    (stopped,) = engine.answer([replace(greedy, stop=(stop,))])
    assert (stopped.text, stopped.failure) == (text.partition(stop)[0], None)


def test_a_chat_template_is_applied_only_on_request(llama):
    engine = Engine(llama)
    engine.tokenizer.chat_template = "<user>{{ messages[0].content }}<bot>"
    assert [engine.answer([Request("hi", chat=chat)])[0].input_tokens for chat in (True, False)] == [13, 2]


def test_a_special_token_in_a_prompt_stays_text(llama):
    engine = Engine(llama)
    engine.tokenizer.chat_template = "{{ messages[0].content }}</s>"
    assert [engine.answer([Request("a</s>", chat=chat)])[0].input_tokens for chat in (True, False)] == [6, 5]


def test_a_prompt_that_the_template_also_spells_stays_text(llama):
    engine = Engine(llama)
    engine.tokenizer.chat_template = "a</s>{{ messages[0].content }}"
    plain = engine.tokenizer.encode("a</s>", add_special_tokens=False, split_special_tokens=True)
    assert engine._encode(Request("a</s>")) == [plain[0], engine.tokenizer.eos_token_id, *plain]
    assert engine.tokenizer.eos_token_id not in engine._encode_choice("</s>", Request(""))


def test_a_prompt_past_the_context_fails_alone(llama):
    long, short = Engine(llama).answer([Request("x" * 300, choices=CHOICES), Request("x:", choices=CHOICES)])
    assert (long.failure, short.failure) == (TOO_LONG, None)


def ask(folder, cache, **settings):
    client = Client(ClientConfig(**settings), cache=cache)
    model = client.open({"tiny": folder})["tiny"]
    return client.ask([(model, Request(prompt, choices=CHOICES)) for prompt in PROMPTS] + [(model, Request("hi", 3))])


def test_a_cached_run_loads_no_model_and_other_weights_are_not_mistaken_for_it(llama, tiny_model, tmp_path):
    first = ask(llama, tmp_path)
    with mock.patch.object(Engine, "__init__", side_effect=AssertionError):
        assert ask(llama, tmp_path) == first
        assert ask(llama, tmp_path, dollars_per_hour=0.3)[0].dollars == pytest.approx(3 * first[0].dollars)
    assert first[0].dollars > 0
    assert ask(tiny_model("llama", seed=1), tmp_path)[0].logprobs != first[0].logprobs


def test_a_folder_that_is_no_model_is_refused(tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match="Cannot load"):
        ask(str(tmp_path / "empty"), tmp_path)


def test_a_downloaded_model_is_named_by_its_commit():
    assert by_name([f"/cache/hub/models--owner--name/snapshots/{'a' * 40}", "/models/name"], {}) == {
        "name": f"owner/name@{'a' * 40}",
        "name #2": "/models/name",
    }


@pytest.mark.slow
def test_workers_share_one_actor_and_outlive_it(cluster, llama, tmp_path):
    import ray

    def ask_in_a_worker(cache):
        client = Client(cache=cache)
        model = client.open({"tiny": llama})["tiny"]
        return client.ask([(model, Request(PROMPTS[0], choices=CHOICES))])[0].logprobs

    expected = pytest.approx(ask(llama, tmp_path / "here")[0].logprobs, abs=1e-4)
    source = str(Path(Client.ask.__code__.co_filename).parents[3])
    with ray.init(os.environ["RAY_ADDRESS"], runtime_env={"env_vars": {"PYTHONPATH": source}}):
        assert ask_in_a_worker(tmp_path / "earlier") == expected
    with ray.init(os.environ["RAY_ADDRESS"], runtime_env={"env_vars": {"PYTHONPATH": source}}):
        assert ask_in_a_worker(tmp_path / "driver") == expected
        task = ray.remote(ask_in_a_worker)
        assert ray.get([task.remote(tmp_path / name) for name in "ab"]) == [expected] * 2
        (name,) = ray.util.list_named_actors()

        ray.kill(ray.get_actor(name))
        assert ask_in_a_worker(tmp_path / "after") == expected
        (tmp_path / "empty").mkdir()
        with pytest.raises(UsageError, match=r"^Cannot load"):
            ask(str(tmp_path / "empty"), tmp_path)
