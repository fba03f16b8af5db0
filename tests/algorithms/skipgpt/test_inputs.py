"""Text and multiple-choice questions."""

import gzip
import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from scipy import stats
from tokenizers import processors

from heliostat_algorithms.skipgpt import text
from heliostat_algorithms.skipgpt.config import TextConfig
from heliostat_algorithms.skipgpt.evaluation import accuracy, option_scores, score_choices
from heliostat_algorithms.skipgpt.gates import DENSE
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_algorithms.skipgpt.questions import Question, read_questions
from heliostat_algorithms.skipgpt.samples import sample_windows
from heliostat_algorithms.skipgpt.text import make_windows
from heliostat_algorithms.skipgpt.token_cache import cache_key, cached_windows
from heliostat_base.errors import UsageError
from support.outside_data import outside

EVERYTHING = {"test_windows": 10_000, "validation_windows": 10_000}


def parts(documents, tokenizer, window=10, test=None, **settings):
    windows = make_windows(documents, tokenizer, window, TextConfig(**EVERYTHING, **settings), test)
    return [tokenizer.decode(part.flatten()) for part in (windows.test, windows.validation, windows.tuning)]


def test_parts_are_consecutive_and_cover_the_text(llama):
    lines = [f"line {number:04}" for number in range(100)]
    test, validation, tuning = parts(lines, llama.tokenizer())
    assert (len(test), len(validation)) == (200, 150)
    assert test + validation + tuning == "\n".join(lines) + "\n"


def test_one_long_document_is_split_too(llama):
    assert [len(part) for part in parts(["x" * 999], llama.tokenizer())] == [200, 150, 650]


def test_repeated_paragraphs_stay_out_of_the_held_out_parts(llama):
    topics = [f"topic number {number:03}\n\nthe same{' ' * (1 + number % 2)}words" for number in range(100)]
    assert ["same" in part for part in parts(topics, llama.tokenizer())] == [False, False, True]
    assert all("same" in part for part in parts(topics, llama.tokenizer(), drop_repeats=False))


def test_separate_test_text_and_a_limit_on_an_endless_stream(llama):
    endless = (f"line {number:04}" for number in range(10**12))
    test, validation, tuning = parts(endless, llama.tokenizer(), test=["t" * 49], max_characters=900)
    assert test == "t" * 49 + "\n"
    assert (validation + tuning).splitlines() == [f"line {number:04}" for number in range(100)]


def test_each_window_begins_with_the_start_token_of_a_model_that_has_one(llama):
    tokenizer = llama.tokenizer()
    tokenizer.bos_token = tokenizer.eos_token
    template = processors.TemplateProcessing(single="start $A", special_tokens=[("start", 256)])
    tokenizer.backend_tokenizer.post_processor = template
    windows = make_windows([f"line {number}" for number in range(100)], tokenizer, 10, TextConfig())
    assert (windows.tuning == 256).sum(0).tolist() == [len(windows.tuning)] + [0] * 9


@pytest.mark.parametrize(("separator", "ends"), [("\n", 0), (None, 100)])
def test_a_special_token_in_a_document_stays_text(llama, separator, ends):
    tokenizer = llama.tokenizer()
    documents = [f"{number:03} {tokenizer.eos_token} ab" for number in range(100)]
    config = TextConfig(**EVERYTHING, separator=separator)
    windows = make_windows(documents, tokenizer, len(documents[0]) + 1, config)
    tokens = torch.cat([windows.test, windows.validation, windows.tuning])
    assert (len(tokens), (tokens == tokenizer.eos_token_id).sum()) == (100, ends)


def test_too_little_text_says_so(llama):
    with pytest.raises(UsageError, match="too few for two windows of 128"):
        parts(["short"], llama.tokenizer(), window=128)


def test_an_epoch_reads_each_window_once(windows):
    count = len(windows.tuning)
    first, second = windows.batch(0, count, seed=0), windows.batch(1, count, seed=0)
    assert sorted(first.tolist()) == sorted(second.tolist()) == sorted(windows.tuning.tolist())
    assert not torch.equal(first, second)
    assert torch.equal(windows.batch(3, 2, seed=0), first[6:8])


def test_general_text_takes_its_share_and_displaces_no_tuning_window(windows):
    mixed = replace(windows, general=-torch.arange(1, 4)[:, None].expand(3, 16))
    batch = torch.cat([mixed.batch(step, 2, seed=0, general_share=0.25) for step in range(6)])
    is_general = batch[:, 0] < 0
    assert sorted(batch[is_general, 0].tolist()) == [-3, -2, -1]
    assert torch.equal(batch[~is_general], windows.batch(0, 9, seed=0))


def test_a_second_domain_comes_from_the_start_of_an_endless_text(llama):
    tokenizer, endless = llama.tokenizer(), (f"line {number:04}" for number in range(10**12))
    windows = text.some_windows("other_data", endless, tokenizer, 10, TextConfig(), most=3)
    assert tokenizer.batch_decode(windows) == ["line 0000\n", "line 0555\n", "line 1110\n"]
    with pytest.raises(UsageError, match="other_data has 6 tokens"):
        text.some_windows("other_data", ["short"], tokenizer, 10, TextConfig(), most=3)


def test_samples_follow_the_dense_models_distribution(llama, routed, unwrapped):
    samples = sample_windows(routed(llama), llama.tokenizer(), 128, 8)
    opened = torch.nn.functional.pad(samples, (1, 0), value=256)
    logs = unwrapped(llama)(opened).logits[:, :-1].log_softmax(-1)
    # A sampled token's surprise has the entropy as its mean. Greedy, cooler or gated sampling would miss it.
    excess = logs.gather(-1, samples[..., None])[..., 0] - (logs.exp() * logs).sum(-1)
    assert stats.ttest_1samp(excess.flatten(), 0).pvalue > 0.001
    assert torch.equal(sample_windows(routed(llama), llama.tokenizer(), 2, 8), samples[:2])


@pytest.mark.parametrize("separator", ["\n", None])
def test_tokens_do_not_depend_on_how_the_calls_are_cut(llama, monkeypatch, separator):
    lines = [f"line {number:04}" for number in range(100)]
    expected = parts(lines, llama.tokenizer(), separator=separator)
    monkeypatch.setattr(text, "_PARAGRAPHS_PER_PIECE", 3)
    assert parts(lines, llama.tokenizer(), separator=separator) == expected


def test_a_corpus_is_tokenised_once_for_each_text_tokenizer_and_setting(llama, windows, tmp_path):
    tokenizer, other = llama.tokenizer(), llama.tokenizer()
    other.add_tokens(["more"])
    same = {"corpus": "digest", "tokenizer": tokenizer, "window": 16, "config": TextConfig()}
    changes = [{"corpus": "edited"}, {"tokenizer": other}, {"window": 8}, {"config": TextConfig(test_share=0.1)}]
    make = mock.Mock(return_value=windows)
    for change in [{}, *changes] * 2:
        found = cached_windows(str(tmp_path), cache_key(**same | change), make)
        torch.testing.assert_close(vars(found), vars(windows))
    assert make.call_count == 5


ASKED = Question([("Question: Why?\nAnswer:", " one"), ("Question: Why?\nAnswer:", " two")], 1)
NESTED = {"stem": "Why?", "choices": [{"text": "one", "label": "A"}, {"text": "two", "label": "B"}]}


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"query": "Question: Why?\n", "choices": ["one", "two"], "gold": 1}, ASKED),
        ({"question": "Why?", "choices": {"text": ["one", "two"], "label": "AB"}, "answerKey": "B"}, ASKED),
        ({"question": "Why?", "choices": {"text": ["one", "two"], "label": "12"}, "answerKey": 2}, ASKED),
        ({"question": NESTED, "answerKey": "B"}, ASKED),
        ({"question": "Why?", "choices": ["one", "two"], "answer": 1}, ASKED),
        ({"question": "Why?", "choices": ["one", "two"], "answer": "b"}, ASKED),
        ({"Question": "Why?", "A": "one", "B": "two", "C": None, "Answer": "B"}, ASKED),
        ({"question": "Why?", "options": "['A)one', 'B)two']", "correct": "B"}, ASKED),
        ({"query": "Question: Why?\nAnswer: ", "choices": ["one", "two"], "gold": 1}, ASKED),
        ({"question": "Question: Why?\nAnswer:", "choices": ["one", "two"], "answer": 1}, ASKED),
        ({"question": "Question: Why?", "choices": ["one", "two"], "answer": "two"}, ASKED),
        (
            {"question": "Q: Why? A:", "choices": [1, 2.5], "answer": 0},
            Question([("Q: Why? A:", " 1"), ("Q: Why? A:", " 2.5")], 0),
        ),
        (
            {"passage": "P.", "question": "Why?", "options": ["(A)one", "(B)two"], "label": "B", "answer": None},
            Question([(f"P.\n{context}", option) for context, option in ASKED.options], 1),
        ),
        (
            {"context_options": ["So Al", "So Bo"], "continuation": "won.", "gold": 1},
            Question([("So Al", " won."), ("So Bo", " won.")], 1),
        ),
        ({"goal": "Why?", "sol1": "one", "sol2": "two"}, ASKED),
        (
            {"ctx": "He", "endings": ["sat", "ran"], "label": "0"},
            Question([("He", " sat"), ("He", " ran")], 0),
        ),
        (
            {"passage": "P.", "question": "is it", "answer": False},
            Question([("P.\nQuestion: is it?\nAnswer:", word) for word in (" no", " yes")], 0),
        ),
        (
            {"sentence": "So _ won.", "option1": "Al", "option2": "Bo", "answer": "2"},
            Question([("So Al", " won."), ("So Bo", " won.")], 1),
        ),
    ],
)
def test_question_layouts(record, expected):
    assert read_questions([record], labels=["1"]) == [expected]


@pytest.mark.parametrize(
    ("record", "labels", "message"),
    [
        ({"prompt": "?"}, None, "with the fields prompt"),
        ({"goal": "?", "sol1": "a", "sol2": "b"}, None, "choice_labels"),
        ({"goal": "?", "sol1": "a", "sol2": "b"}, ["0", "1"], "1 questions but 2 labels"),
        ({"query": "?", "choices": ["a", "b"], "gold": 2}, None, "2 choices and answer 2"),
    ],
)
def test_unreadable_questions_are_named(record, labels, message):
    with pytest.raises(UsageError, match=message):
        read_questions([record], labels)


def test_option_scores_are_summed_log_probabilities(base, unwrapped):
    tokenizer, plain = base.tokenizer(), unwrapped(base)
    options = [("Is it?", " no"), ("Is it?", " certainly so"), ("Or", " not")]
    expected = []
    for context, ending in options:
        ids = torch.tensor([tokenizer(context + ending)["input_ids"]])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < len(context), -100)
        expected.append(-plain(ids, labels=labels).loss.item() * len(ending))
    model = SkipModel(plain)
    assert option_scores(model, tokenizer, Question(options, 0), DENSE)[0].tolist() == pytest.approx(expected)

    score = score_choices(model, tokenizer, [Question(options, gold) for gold in range(3)])
    assert score.correct.argmax() == np.argmax(expected) == 0
    assert score.correct_normalised.argmax() == np.argmax(np.divide(expected, [2, 12, 3])) == 1


def test_a_special_token_in_a_question_stays_text(llama, unwrapped):
    tokenizer = llama.tokenizer()
    question = Question([(f"Is {tokenizer.eos_token}", f" {tokenizer.eos_token}")], 0)
    tokens = option_scores(SkipModel(unwrapped(llama)), tokenizer, question, DENSE)[2]
    assert tokens == len("".join(question.options[0]))  # a token for each byte


def test_accuracy_has_wilsons_interval():
    estimate = accuracy(np.array([1.0] * 7 + [0.0] * 13))
    expected = stats.binomtest(7, 20).proportion_ci(method="wilson")
    assert (estimate.mean, estimate.low, estimate.high) == pytest.approx((0.35, *expected))


@pytest.mark.parametrize(("name", "count", "choices"), [("arc_easy", 2376, 4), ("piqa", 1838, 2)])
def test_real_benchmarks_are_read_whole(name, count, choices):
    path = Path(outside(f"choice/{name}.jsonl.gz"))
    questions = read_questions([json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()])
    assert [len(question.options) for question in questions] == [choices] * count
