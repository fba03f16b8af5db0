import pytest

from heliostat_algorithms.common.labelled_lines import split_labels

TEXTS = ["a fine film", "far too long", "1 of a kind"]


@pytest.mark.parametrize(
    ("form", "labels"),
    [
        ("{label} {text}\r\n", ["1", "-1", "1"]),
        ("{label} {text}", ["FUN:yes", "FUN:no", "ART:yes"]),
        ("{label}\t{text}", ["good", "bad", "good"]),
        ("{text}\t{label}", ["1", "0", "1"]),
        ("row{number}\t{label}\t{text}", ["good", "bad", "good"]),
    ],
)
def test_a_label_is_split_from_its_text(form, labels):
    lines = [form.format(number=number, label=labels[number], text=TEXTS[number]) for number in range(3)]
    assert split_labels([*lines, "\n"])[:2] == (labels, TEXTS)


def test_marked_labels_and_a_header():
    lines = ["__label__a __label__b one", "__label__1 , two, three", "four"]
    assert split_labels(lines)[:2] == ([["a", "b"], ["1"], []], ["one", "two, three", "four"])
    assert split_labels(["Label\ttext", *(f"x\t{text}" for text in TEXTS)])[:2] == (["x"] * 3, TEXTS)


@pytest.mark.parametrize(
    "lines",
    [
        ["What is it?", "What for?", "Who is it?"],
        ["1 first thing", "2 second thing"],
        ["1\tthe first thing", "2\tthe second thing"],
        ["the cat sleeps\tle chat dort", "the dog sleeps\tle chien dort"],
        ["1 2 3", "1 5e-3 6"],
        [],
    ],
)
def test_plain_texts_ids_translations_and_numbers_have_no_labels(lines):
    assert split_labels(lines) is None
