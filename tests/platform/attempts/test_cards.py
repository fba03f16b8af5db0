"""The GPUs that a script asks for, among those of its trial."""

import pytest

from heliostat.sources.reads.startup._heliostat_cards import among_held


@pytest.mark.parametrize(
    ("wanted", "held", "expected"),
    [
        ("0", "5", "5"),
        ("0,1,2,3", "5", "5"),
        ("1", "4,6", "6"),
        ("0, 2", "4,6", "4,6"),
        ("6", "4,6", "6"),
        ("GPU-a", "GPU-b,GPU-c", "GPU-b"),
        ("", "5", ""),
        ("-1", "5", "-1"),
        ("0", "", ""),
    ],
)
def test_it_never_gets_a_card_that_the_trial_does_not_hold(wanted, held, expected):
    assert among_held(wanted, held) == expected
