"""Sparse text, ARFF and label cells: whatever is written reads back, and noise is refused or read."""

import contextlib
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.datasets import dump_svmlight_file

from heliostat_algorithms.elmo.arff import read_arff
from heliostat_algorithms.elmo.labels import Splitter
from heliostat_algorithms.elmo.matrices import is_sparse_text, read_sparse_text
from heliostat_base.errors import UsageError

FEATURES = arrays(np.float32, (4, 5), elements=st.just(0) | st.floats(-1e6, 1e6, width=32))
MARKS = arrays(bool, (4, 3)).filter(np.any)
NAMES = st.lists(st.text("ab é'\"", min_size=1).map(lambda name: f"<{name}>"), min_size=2, max_size=4)


@given(FEATURES, MARKS)
def test_what_scikit_learn_writes_reads_back(features, marks):
    dump_svmlight_file(features.astype(float), marks.astype(int), written := io.BytesIO(), multilabel=True)
    matrix, tags = read_sparse_text(["4 5 3", *written.getvalue().decode().splitlines()], "a.txt")
    np.testing.assert_array_equal(matrix.toarray(), features)
    np.testing.assert_array_equal(tags.matrix.toarray(), marks)


@given(FEATURES, MARKS, st.booleans())
def test_arff_reads_back_dense_or_sparse(features, marks, is_sparse):
    names = ["it's", "b c", "d"]
    lines = [f"@ATTRIBUTE f{n} numeric" for n in range(5)] + [f"@attribute {json.dumps(n)} {{0,1}}" for n in names]
    lines += ["% a comment", "@data"]
    for row in np.hstack([features, marks]).tolist():
        pairs = ", ".join(f"{column} {value}" for column, value in enumerate(row) if value)
        lines.append(f"{{{pairs}}}" if is_sparse else ",".join(map(str, row)))
    matrix, tags = read_arff(lines, "a.arff", names)
    np.testing.assert_array_equal(matrix.toarray(), features)
    assert (tags.names, tags.matrix.toarray().tolist()) == (names, marks.tolist())


NOMINAL = """@relation 'weather: -C -2'
@attribute wet {YES, NO}
@attribute sky {sun,'thin, high cloud',fog}  % a comment
@attribute floor {1,2,3}
@attribute rain {false,true}
@attribute snow{0,1}
@data
"""


@pytest.mark.parametrize("names", [["rain", "snow"], []], ids=["Mulan", "MEKA"])
@pytest.mark.parametrize(
    "rows",
    [
        "YES,sun,1,true,0\nNO, 'thin, high cloud', 3.0, false, '1' % a comment",
        '{3 true}\n{0 NO, 1 "thin, high cloud", 2 3, 4 1}',  # what is left out has the first value, not 0
    ],
)
def test_nominal_attributes(rows, names):
    matrix, tags = read_arff((NOMINAL + rows).splitlines(), "a.arff", names)
    # The columns are wet; fog, sun and thin cloud; and floor.
    assert matrix.toarray().tolist() == [[1, 0, 1, 0, 1], [0, 0, 0, 1, 3]]
    assert (tags.names, tags.matrix.toarray().tolist()) == (["rain", "snow"], [[1, 0], [0, 1]])


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        (NOMINAL + "YES,hail,1,true,0", [], "line 8: sky is 'hail', not one of sun"),
        (NOMINAL + "YES,sun,1,?,0", [], "line 8: rain is missing"),
        (NOMINAL + "YES,sun,1,true", [], "4 values for 5 attributes"),
        (NOMINAL + "{5 1}", [], "attribute 5 is not in 0 to 4"),
        (NOMINAL + "{3 true}", ["sky"], "the label sky must be 0 or 1"),
        ("@attribute title string\n@data", [], "line 1: only numeric and nominal attributes are read, not title"),
        ("@attribute a numeric", [], "no @data line"),
    ],
)
def test_a_fault_in_arff_is_named(text, names, message):
    with pytest.raises(UsageError, match=message):
        read_arff(text.splitlines(), "a.arff", names)


def test_libsvms_two_signed_classes_are_labels():
    lines = ["+1 0:0.5", "-1.0 1:2", "1.0 0:3"]
    matrix, tags = read_sparse_text(lines, "a.txt")
    assert is_sparse_text(lines)
    assert matrix.toarray().tolist() == [[0.5, 0], [0, 2], [3, 0]]
    assert (tags.names, tags.matrix.indices.tolist()) == (["1", "-1"], [0, 1, 0])


@given(st.lists(NAMES, min_size=1, max_size=3), st.sampled_from([json.dumps, repr, "|".join, "; ".join, ",".join]))
def test_label_cells_read_back_however_they_are_printed(rows, spell):
    assert Splitter(None).split(map(spell, rows), "a.csv", are_lines=False) == rows


@given(st.lists(st.text("019,: .-e#{}[]'", max_size=12), max_size=4))
def test_noise_is_read_or_refused(lines):
    with contextlib.suppress(UsageError):
        matrix, _ = read_sparse_text(lines, "a.txt") if is_sparse_text(lines) else read_arff(["@data", *lines], "a", [])
        assert np.isfinite(matrix.data).all()
    with contextlib.suppress(UsageError):
        assert len(Splitter(None).split(lines, "a.txt", are_lines=True)) == len(lines)
