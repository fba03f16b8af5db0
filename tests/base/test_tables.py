import pytest

from heliostat_base.errors import UsageError
from heliostat_base.tables import find_column, first_column


@pytest.mark.parametrize("name", ["new_obs", "New obs", " NEW-OBS "])
def test_a_column_is_found_in_any_case_and_with_any_separator(name):
    assert find_column("new_obs", ["obs", name], "table") == first_column(["next", "new obs"], ["obs", name]) == name


def test_the_earlier_candidate_wins_and_then_the_exact_spelling():
    assert first_column(["label", "y"], ["y", "Label", "label"]) == "label"
    assert first_column(["label"], ["labels"]) is None


def test_a_sign_is_no_separator():
    assert first_column(["1"], ["-1"]) is None


def test_a_named_column_must_be_the_only_match():
    with pytest.raises(UsageError, match="could be 'Text' or 'TEXT'"):
        find_column("text", ["Text", "TEXT"], "table")
    with pytest.raises(UsageError, match=r"table has no column 'txt'\. Did you mean 'text'"):
        find_column("txt", ["text"], "table")
