import pytest

from heliostat_algorithms.common.questions import Options, flattened, options_of, right_places, split_cue
from heliostat_algorithms.common.records import Columns
from heliostat_base.errors import UsageError


def options(record):
    records = flattened([record])
    return options_of(records, Columns(records, "The questions"))


@pytest.mark.parametrize(
    "record",
    [
        {"Options": "['one, {two}' '5%']"},
        {"options": ["(A) one, {two}", "(B) 5%"]},
        {"options": "a ) one, {two} , b ) 5%"},
        {"options": "one, {two} | 5%"},
        {"options": "A. one, {two}\nB. 5%"},
        {"options": {"A": "one, {two}", "B": "5%"}},
        {"choices": {"text": ["one, {two}", "5%"], "label": ["1", "2"]}},
        {"question": {"stem": "?", "choices": [{"text": "one, {two}", "label": "A"}, {"text": "5%", "label": "B"}]}},
        {"Option A": "one, {two}", "Option B": "5%", "Option C": ""},
        {"choice0": "one, {two}", "choice1": "5%"},
        {"examples": [{"answerA": "one, {two}", "answerB": "5%"}]},
    ],
)
def test_layouts_of_options(record):
    assert [each.texts for each in options(record)] == [["one, {two}", "5%"]]


def test_what_only_looks_like_options():
    assert options({"choices": ["A. Lincoln", "G. Washington"]})[0].texts == ["A. Lincoln", "G. Washington"]
    assert options({"question": "?", "a": "x", "options": None}) is None
    with pytest.raises(UsageError, match="Row 1: options must be a list of options"):
        options({"options": "red or blue"})


@pytest.mark.parametrize("answers", [["B", "(a)", "C"], [1, 0, 2], ["2", "1.0", "3"], ["2", "1", "7"]])
def test_a_file_gives_all_its_answers_in_one_way(answers):
    assert right_places(answers, [Options(["1", "2", "7"], [])] * 3) == [1, 0, 2]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("Why?\nAnswer: ", ("Why?", "\nAnswer:")),
        ('Is it "so?" A:', ('Is it "so?"', " A:")),
        ("Do it.\n\n### Response:", ("Do it.", "\n\n### Response:")),
        ("Choose the best answer:", ("Choose the best answer:", "")),
    ],
)
def test_a_whole_prompt_ends_in_a_cue(text, parts):
    assert split_cue(text) == parts
