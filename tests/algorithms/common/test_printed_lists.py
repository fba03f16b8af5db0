import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heliostat_algorithms.common.records import unprinted


@given(
    st.lists(st.text("a ,'\"\\\n{}[é", max_size=5), max_size=4) | st.lists(st.integers(-99, 99), max_size=40),
    st.sampled_from([json.dumps, repr, lambda items: str(np.array(items))]),
)
def test_a_printed_list_reads_back(items, spell):
    assert unprinted(spell(items)) == items


@pytest.mark.parametrize("cell", ["[sic]", "{name}", "[1] see [2]", "7", "", None, ["a"]])
def test_anything_else_stays_as_it_is(cell):
    assert unprinted(cell) == cell
