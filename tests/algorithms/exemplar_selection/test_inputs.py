from collections import Counter

import numpy as np
import pytest
from pydantic import ValidationError

from heliostat.data import read_records
from heliostat_algorithms.common.llm.calls import Reply
from heliostat_algorithms.exemplar_selection.arms import DrawnArms, features_of, label_groups
from heliostat_algorithms.exemplar_selection.config import ExampleColumns, Scoring, SelectionConfig, Template
from heliostat_algorithms.exemplar_selection.embeddings import TFIDF, Embeddings, choose_sets
from heliostat_algorithms.exemplar_selection.examples import Example, split
from heliostat_algorithms.exemplar_selection.reading import read_examples
from heliostat_algorithms.exemplar_selection.task import Task
from heliostat_base.errors import UsageError
from support.outside_data import outside

CONFIG = SelectionConfig()
POOL = [Example(f"text {n}", "aaabbc"[n % 6]) for n in range(24)]


def test_no_held_out_input_is_an_exemplar_however_it_is_spelt():
    examples = [Example(f"text {n}", "Spam" if n < 50 else "spam") for n in range(60)]
    parts = split([*examples, *examples], [Example(f"TEXT  {n}", "Spam") for n in range(10)], CONFIG, seed=0)
    inputs = [each.input.split()[1] for each in (*parts.pool, *parts.validation, *parts.test)]
    assert (len(inputs), len(set(inputs)), len(parts.test)) == (60, 60, 10)
    assert {each.target for each in parts.pool} == {"Spam"}
    with pytest.raises(UsageError, match="too few for shots=5"):
        split(examples[:9], None, CONFIG, seed=0)


def test_columns_labels_and_worked_solutions():
    rows = [{"Text": " hi ", "LABEL": "loc"}, {}, {"Text": "2+2?", "LABEL": "It is <<2+2=4>>4.\n#### 4,000"}]
    assert read_examples(rows, words={"LOC": "place"}) == [
        Example("hi", "place", id="1"),
        Example("2+2?", "4000", "It is 4.", id="2"),
    ]
    assert read_examples([{"text": "Where?", "label": "Hm.\n#### Paris, Texas"}])[0].target == "Paris, Texas"
    with pytest.raises(UsageError, match="Example 2 has nothing in its column label"):
        read_examples([{"text": "a", "label": 0}, {"text": "b", "label": ""}])


@pytest.mark.parametrize(
    "record",
    [
        {"question": "Why?", "options": "['A)one', 'B)two']", "correct": "B"},
        {"question": "Why?", "choices": ["one", "two"], "answer": 1},
        {"question": "Why?", "choices": ["one", "two"], "answer": "two"},
        {"question": "Why?", "A": "one", "B": "two", "answer": "b"},
        {"question": "Why?\nA. one\nB. two", "choices": ["one", "two"], "answer": 1},
        {"query": "Why?\nA. one\nB. two", "choices": ["A", "B"], "gold": 1},
        {"question": "Why?\nAnswer:", "choices": ["one", "two"], "answer": 1},
    ],
)
def test_a_prompt_shows_the_options_once_and_their_letter_answers(record):
    (example,) = read_examples([record])
    assert example.target == "B"
    assert Task().prompt((), example.input).removeprefix("Input: ") == "Why?\nA. one\nB. two\nAnswer:"


def test_options_are_shown_without_answers_too_and_a_stray_answer_is_named():
    rows = [{"question": "Why?", "picks": ["one", "two"], "answer": letter} for letter in "ABC"]
    named = ExampleColumns(options="picks")
    with pytest.raises(UsageError, match="Example 3 has the answer 'C', which is none of its options"):
        read_examples(rows, named)
    assert read_examples([rows[0] | {"answer": None}], named, labelled=False) == [
        Example("Why?\nA. one\nB. two", id="1")
    ]


def test_a_free_answer_stays_and_only_a_list_is_then_taken_for_options():
    assert read_examples([{"question": "3+4?", "a": 3, "b": 4, "answer": 7}]) == [Example("3+4?", "7", id="1")]
    (example,) = read_examples([{"question": "Which?", "options": ["one", "two"], "answer": "A and B"}])
    assert (example.input, example.target) == ("Which?\nA. one\nB. two", "A and B")


def test_an_instruction_or_a_passage_comes_before_the_input_unless_that_is_named():
    rows = [
        {"instruction": "Add.", "input": "1 2", "output": "3"},
        {"instruction": "Say hi.", "input": "", "output": "hi"},
    ]
    assert [each.input for each in read_examples(rows)] == ["Add.\n\n1 2", "Say hi."]
    assert read_examples(rows[:1], ExampleColumns(input="input"))[0].input == "1 2"


def test_lines_that_begin_with_their_label():
    def pairs(lines, **options):
        return [(each.target, each.input) for each in read_examples([{"text": line} for line in lines], **options)]

    questions, reviews = ["LOC:city Where is it ?", "NUM:date When ?"], ["1 good film", "0 too long", "1 a joy"]
    assert pairs(questions, labelled=False) == [("LOC:city", "Where is it ?"), ("NUM:date", "When ?")]
    assert pairs(questions, named=ExampleColumns(target="coarse")) == [("LOC", "Where is it ?"), ("NUM", "When ?")]
    assert pairs(reviews) == [("1", "good film"), ("0", "too long"), ("1", "a joy")]
    assert pairs(reviews, labelled=False, known_labels=("0", "1")) == pairs(reviews)
    assert pairs(reviews, labelled=False, known_labels=("no", "yes")) == [("", line) for line in reviews]


@pytest.mark.parametrize(
    ("layout", "text", "asked", "stop"),
    [
        ("Input: {input}\nAnswer: {output}", "Question: Why?\nAnswer:", "Question: Why?\nAnswer:", "\nQuestion:"),
        ("Input: {input}\nAnswer: {output}", "Q: Why? A:", "Q: Why? A:", "\nQ:"),
        ("Input: {input}\nAnswer: {output}", "Question: Why?", "Question: Why?\nAnswer:", "\nQuestion:"),
        ("Input: {input}\nAnswer: {output}", "Rich in vitamin A:", "Input: Rich in vitamin A:\nAnswer:", "\nInput:"),
        ("Text: {input}\nMood: {output}", "Text: fine\nMood:", "Text: fine\nMood:", "\nText:"),
        ("In French: {input} = {output}", "Q: Why?", "In French: Q: Why? =", "\nIn French:"),
    ],
)
def test_an_input_is_formatted_only_once(layout, text, asked, stop):
    (request,) = Task(template=Template(example=layout)).requests((Example(text, "so"),), text)
    assert (request.prompt, request.stop) == (f"{asked} so\n\n{asked}", (stop,))


def test_gsm8ks_own_solutions_score_and_another_problems_do_not():
    examples = read_examples(read_records(outside("gsm8k_slice/test.jsonl.gz")))
    task = Task.of(examples, CONFIG, is_local=True)
    assert task.scoring.scorer == "last_number" and not any("<<" in each.rationale for each in examples)
    replies = [task.prompt((each,), "?").rpartition("\n\nInput:")[0] for each in examples]
    predictions, targets = [task.prediction([Reply(text)]) for text in replies], [each.target for each in examples]
    assert all(map(task.scorer(), predictions, targets))
    assert np.mean(list(map(task.scorer(), predictions[1:], targets))) < 0.05


@pytest.mark.parametrize(
    ("scorer", "reply", "target", "score"),
    [
        ("exact", " The Eiffel tower.\nIt is tall.", "eiffel Tower", 1),
        ("exact", "Hm.\nSo the answer is Paris", "Paris", 1),
        ("exact", "Paris, Texas", "Paris", 0),
        ("exact", "15", "1.5", 0),
        ("exact", "C", "C++", 0),
        ("last_number", "3 and 1,200.00.", "1200", 1),
        ("last_number", "pages 3-5", "5", 1),
        ("last_number", "it is -5", "5", 0),
        ("last_number", "no idea", "0", 0),
        ("regex", "(a) or rather (b)", "B", 1),
        ("label", "Answer: Yes.", "yes", 1),
        ("label", "yes or no", "yes", 0),
        ("operator:contains", "oh yes", "yes", 1),
    ],
)
def test_scorers(scorer, reply, target, score):
    scoring = Scoring(scorer=scorer, pattern=r"\((\w)\)" if scorer == "regex" else None)
    task = Task(scoring=scoring, labels=("yes", "no") if scorer == "label" else ())
    assert task.scorer()(task.prediction([Reply(reply)]), target) == score


def test_votes_skip_failures_and_offsets_shift_labels():
    task = Task(scoring=Scoring(scorer="last_number", votes=5))
    assert len({each.key() for each in task.requests((), "?", voting=True)}) == 5
    assert task.prediction([Reply("1"), Reply("so 2"), Reply("2.0"), *[Reply("1", failure="cut off")] * 2]) == "2"
    assert task.prediction([Reply.undelivered("timed out")]) is None
    labelled = Task(labels=("a", "b"), by_logprobs=True)
    assert [labelled.prediction([Reply(logprobs=(-1, -2))], offsets) for offsets in ((), (0, -3))] == ["a", "b"]


def test_braces_in_users_text_stay_text():
    task = Task(template=Template(instruction="Use {json}.", example="Q: {input}\nA: {output}."))
    assert (
        task.prompt((Example("{output}", r"\1"),), "{input}") == "Use {json}.\n\nQ: {output}\nA: \\1.\n\nQ: {input}\nA:"
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"calls": 100},
        {"template": {"example": "{output} {input}"}},
        {"scoring": {"scorer": "fuzzy"}},
        {"scoring": {"scorer": "regex", "pattern": "("}},
        {"strategy": "exhaustive"},
    ],
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(ValidationError):
        SelectionConfig(**settings)


def test_arms_are_all_the_combinations_once_and_a_huge_number_costs_nothing():
    arms = DrawnArms(POOL, [n % 3 for n in range(24)], 10**9, seed=0)
    assert len(arms) == len({frozenset(arm) for arm in arms}) == 8**3
    assert len({tuple(each.group for each in arm) for arm in arms}) == 6
    huge = DrawnArms(POOL * 40, [n % 20 for n in range(960)], 10**15, seed=0)
    assert len(huge[10**15 - 1]) == 20


@pytest.mark.parametrize(("shots", "labels"), [(3, "abc"), (5, "aabbc"), (14, "aaaaabbbbbcccc")])
def test_label_groups_balance_every_set(shots, labels):
    arms = DrawnArms(POOL, label_groups(POOL, shots), 20, seed=0)
    assert all(Counter(each.target for each in arm) == Counter(labels) for arm in arms)


def test_features_by_hand():
    arm, items = (
        (Example("x" * 399, "b", group=1), Example("y" * 399, "a", group=0)),
        [Example("1", "a"), Example("2", "c")],
    )
    cosines = np.array([[0.1, 0.5], [0.1 + 0.1 * np.log(3), 0.0]])
    features = features_of(
        [arm], items, lambda *_: cosines, ["similarity", "vote", "coverage", "length"], standardise=False
    )
    assert features([0])[0] == pytest.approx([cosines[1, 0] / 2, 0.3, 0.75 / 2, 0.5, 0.2])
    with pytest.raises(UsageError, match="'colour' is not one of"):
        features_of([arm], items, lambda *_: cosines, ["colour"], standardise=True)


def test_mmr_prefers_the_varied_set_where_knn_prefers_the_near_one():
    near, varied = [Example("red cat"), Example("red cats")], [Example("red cat sat"), Example("blue dog")]
    similarity = Embeddings(TFIDF, [each.input for each in near + varied], ["red cat"])
    assert [choose_sets([near, varied], [Example("red cat")], similarity, rule) for rule in ("knn", "mmr")] == [
        [0],
        [1],
    ]
