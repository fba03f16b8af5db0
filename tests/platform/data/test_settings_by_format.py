"""Which settings each format takes."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from heliostat.data import read_examples, read_table
from heliostat_base.errors import UsageError


def test_a_separator_makes_a_table_of_a_text_file(tmp_path):
    (tmp_path / "edges.txt").write_text("a b\nb c\n")
    table = read_table(f"{tmp_path}/edges.txt#separator=space#names=src+dst")
    assert table.to_pydict() == {"src": ["a", "b"], "dst": ["b", "c"]}


@pytest.mark.parametrize("source", ["a.txt#header=2", "a.jsonl#decimal=comma", "a.pq#encoding=ascii", "a.npy#names=x"])
def test_a_setting_that_does_not_fit_the_format_is_refused(source, tmp_path):
    (tmp_path / "a.txt").write_text("1 1:0.5\n")
    (tmp_path / "a.jsonl").write_text('{"x": 1}\n')
    parquet.write_table(pa.table({"x": [1]}), tmp_path / "a.pq")
    np.save(tmp_path / "a.npy", [[1]])
    with pytest.raises(UsageError, match="does not apply to"):
        read_examples(f"{tmp_path}/{source}")
