"""Curves from several writers of one name, and from steps that begin again."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heliostat.trial.supervision.writers import RisingSteps, SharedNames


def named(*writers, are_open=False):
    """Each writer logs its place in the list. Return the curves, and the names that were found to be shared."""
    writers, shared, curves = [tuple(each.split("/")) for each in writers], {}, {}
    names = SharedNames(shared.__setitem__)
    for place, writer in enumerate(writers):
        for _, (name, _, value) in names.named(writer, ("loss", place, place), writers if are_open else ()):
            curves.setdefault(name, []).append(value)
    return {name: values for name, values in curves.items() if name not in shared}, shared


@pytest.mark.parametrize(
    ("writers", "are_open", "expected"),
    [
        ("a a b c", False, {"loss": [0, 1, 2, 3]}),
        ("a a b", True, {"a/loss": [0, 1], "b/loss": [2]}),
        ("a b a b", False, {"a/loss": [0, 2], "b/loss": [1, 3]}),
        ("runs runs/val", True, {"runs/loss": [0], "val/loss": [1]}),
        ("1/fit 1/val 1/fit 2/fit 2/val", False, {"fit/loss": [0, 2, 3], "val/loss": [1, 4]}),
        ("1/fit 1/val 2/fit", True, {"1/fit/loss": [0], "val/loss": [1], "2/fit/loss": [2]}),
        ("val val/val", True, {"loss": [0, 1]}),
    ],
)
def test_writers_side_by_side_have_a_curve_each(writers, are_open, expected):
    assert named(*writers.split(), are_open=are_open)[0] == expected


@given(st.lists(st.sampled_from(["a/x", "a/y", "b/x", "b/y", "c"]), min_size=1, max_size=12))
def test_open_writers_never_share_a_curve_and_lose_no_value(writers):
    curves, _ = named(*writers, are_open=True)
    expected = [[place for place, each in enumerate(writers) if each == writer] for writer in set(writers)]
    assert sorted(curves.values()) == sorted(expected)


def curve_of(points):
    rising, curve = RisingSteps({}), {}
    for writer, step, value in points:
        curve[rising.step_of((writer,), ("loss", step, value), max(curve, default=0))] = value
    return curve


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([("a", 100, 4), ("a", 200, 3), ("a", 100, 2)], {100: 4, 200: 3, 300: 2}),
        ([("a", 50, 4), ("a", 100, 3), ("b", 49, 2)], {50: 4, 100: 3, 149: 2}),
        ([("a", 0, 4), ("b", 0, 3), ("b", 0, 2)], {0: 4, 1: 2}),
        ([("a", 1, 4), ("b", 2, 3)], {1: 4, 2: 3}),
        ([("a", 20, 2), ("a", 10, 4), ("a", 15, 3)], {10: 4, 15: 3, 20: 2}),  # checkpoints scored in any order
        ([("a", 0, 4), ("a", 1, 3), ("a", 0, 4), ("a", 1, 3), ("a", 2, 2)], {0: 4, 1: 3, 2: 2}),  # the history again
    ],
)
def test_only_a_new_training_is_moved_to_the_end(points, expected):
    assert curve_of(points) == expected


@given(st.lists(st.integers(2, 300), min_size=1, max_size=4), st.integers(0, 50), st.integers(1, 9), st.booleans())
def test_trainings_of_any_lengths_keep_their_values_in_order(lengths, first, stride, has_own_writer):
    steps = [(fold * has_own_writer, first + stride * n) for fold, length in enumerate(lengths) for n in range(length)]
    curve = curve_of([(*each, value) for value, each in enumerate(steps)])
    assert [curve[step] for step in sorted(curve)] == list(range(len(steps)))
