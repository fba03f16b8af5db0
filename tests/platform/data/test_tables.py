import csv
import gzip
import io
import json
import math
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heliostat.data import files, json_files, read_records, read_table
from heliostat.errors import UsageError

CLEAN = 'id,name,score,ok\n1,Zoë,1234.5,true\n2,"two\nlines",-0.25,false\n3,NA,,true\n'
ROWS = [
    {"id": 1, "name": "Zoë", "score": 1234.5, "ok": True},
    {"id": 2, "name": "two\nlines", "score": -0.25, "ok": False},
    {"id": 3, "name": "NA", "score": None, "ok": True},
]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def parquet(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


SAME_TABLE = {
    "clean.csv": CLEAN,
    "PACKED.CSV.GZ": gzip.compress(CLEAN.encode()),
    "bom-crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "tabs.csv": CLEAN.replace(",", "\t"),
    "pipes.csv": CLEAN.replace(",", "|"),
    "decimal-comma.csv": CLEAN.replace(",", ";").replace(".", ","),
    "excel-hint.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces.csv": CLEAN.replace(",", ", "),
    "title.csv": "Results, spring\n\n" + CLEAN,
    "padded-title.csv": "Results,,,\n,,,\n" + CLEAN,
    "notes.csv": "# Exported: 2025-07-13\n# By: a script\n" + CLEAN,
    "padded-notes.csv": "Results,,,\n" + CLEAN,
    "empty-rows.csv": "\n" + CLEAN.replace("\n3", "\n  \n3") + ",,,\n\n",
    "trailing-separator.csv": CLEAN.replace("ok\n", "ok,\n").replace("e\n", "e,\n"),
    "spellings.csv": CLEAN.replace("true", "TRUE").replace(",,", ",n/a,").replace("-0.25", "-2.5E-01"),
    "decomposed.csv": CLEAN.replace("ë", "e\u0308"),
    "lines.jsonl": LINES,
    "lines.json": "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n"),
    "array.json": json.dumps(ROWS, indent=2),
    "table.parquet": parquet(pa.Table.from_pylist(ROWS)),
    "table.parquet.gz": gzip.compress(parquet(pa.Table.from_pylist(ROWS))),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_every_way_of_saving_gives_the_same_table(save, name):
    path = save(SAME_TABLE[name], name)
    assert read_table(path).equals(pa.Table.from_pylist(ROWS))
    assert read_records(path) == ROWS
    assert read_records(path, ["Score", "ID"]) == [{"Score": row["score"], "ID": row["id"]} for row in ROWS]
    typed = read_table(path, {"ID": str, "score": float})
    assert typed.to_pydict() == {"ID": ["1", "2", "3"], "score": [1234.5, -0.25, None]}


REFUSED = [
    ("a.csv", "Results\na;b\nx;y\n", "header on line 1 names 1"),
    ("a.csv", "text\nHello, world\nGood, bye\nSee, you\nThank, you\n", "line 2: the row has 2 cells, but the header"),
    ("a.csv", "text\nHello, world\nGood, bye\n", "line 2: the row has 2 cells"),
    ("a.csv", CLEAN + "4,cut", "line 6: the row has 2 cells"),
    ("a.csv", CLEAN + '4,"open,1,true\n', "line 6: unexpected end of data"),
    ("a.csv", CLEAN + ",Total,1234.25,\n", "line 6: the last row holds totals"),
    ("a.csv", "1.5,2\n3,4\n", "line 1: expected column names"),
    ("a.csv", "a,a\n1,2\n", "2 columns are named 'a'"),
    ("a.csv", "a,,b\n1,2,3\n", "column 2 has values but no name"),
    ("a.csv", 'x\n2\n"1,234"\n', "column 'x', data row 2: '1,234' is not a number"),
    ("a.csv", "x;y\n1.234;1\n2,5;2\n", "data row 2: '2,5' is not a number"),
    ("a.csv", "x\n(kg)\n1\n2\n3\n4\n", r"data row 1: '\(kg\)' is not a number"),
    ("a.csv", "a,b\n", "is empty"),
    ("a.csv", "", "is empty"),
    ("a.csv", CLEAN.encode("utf-16"), "is not UTF-8"),
    ("a.csv.gz", gzip.compress(CLEAN.encode())[:-20], "Cannot read"),
    ("a.jsonl", LINES + '{"id": 4,', "line 4: not valid JSON"),
    ("a.json", '\n[\n{"id": 1},\n]', "line [34]: not valid JSON"),
    ("a.jsonl", "12\n", "line 1: expected an object"),
    ("a.jsonl", '{"a": ' + "[" * 100_000, "too deep"),
    ("a.jsonl", '{"a": 1}\n{"a": "b"}\n', "the values of 'a' do not fit one type"),
    ("a.parquet", CLEAN, "Cannot read"),
    ("a.xlsx", "PK", ".xlsx files are not read"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_broken_or_ambiguous_file_is_named_with_its_cause(save, name, content, message):
    with pytest.raises(UsageError, match=message) as error:
        read_table(save(content, name))
    assert name in str(error.value)


def test_what_only_looks_like_a_number_stays_text(save):
    table = read_table(save('zip,id,labels,key\n01234,12345678901234567890,"1,2,3",1\n98765,2,4,A\n'))
    assert set(table.schema.types) == {pa.string()}
    assert read_table(save('labels\n"1,2"\n3\n'), {"labels": str}).to_pydict() == {"labels": ["1,2", "3"]}


def test_a_declared_type_names_the_first_cell_that_does_not_fit(save):
    assert read_table(save("n\n12.0\n+3\n1.5E+03\n"), {"n": int})["n"].to_pylist() == [12, 3, 1500]
    with pytest.raises(UsageError, match=r"data row 2: '1.55e1' is not a whole number"):
        read_table(save("n\n1e1\n1.55e1\n"), {"n": int})
    for row in range(1, 8):
        path = save("n\n" + "1\n" * (row - 1) + "1.5\n" * (8 - row))
        with pytest.raises(UsageError, match=rf"data row {row}: '1.5' is not a whole number"):
            read_table(path, {"n": int})
    with pytest.raises(UsageError, match=r"no column 'scores'. Did you mean 'score'"):
        read_table(save(CLEAN), ["scores"])


def test_a_column_is_found_when_its_name_is_written_as_words(save):
    assert read_records(save("New Obs,obs\n1,2\n"), ["new_obs"]) == [{"new_obs": 1}]
    with pytest.raises(UsageError, match="could be 'New Obs' or 'new obs'"):
        read_table(save("New Obs,new obs\n1,2\n"), ["new_obs"])


def test_tables_from_pandas_and_unquoted_corpora(save):
    assert read_records(save(",0,1\n0,1.5,inf\n")) == [{"index": 0, "0": 1.5, "1": math.inf}]
    quotes = save('text\tn\n"Yes," he said\t1\n"never closed\t2\n', "a.tsv")
    assert read_table(quotes)["text"].to_pylist() == ['"Yes," he said', '"never closed']


def test_types_hold_across_batches_and_files(save, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BATCH_BYTES", 4)
    save("a,b\n1,1\n2,2\n", "1.csv"), save("b;a\nx;0.5\n", "2.csv")
    assert read_table(tmp_path).to_pydict() == {"a": [1, 2, 0.5], "b": ["1", "2", "x"]}
    save("a,c\n1,1\n", "3.csv")
    with pytest.raises(UsageError, match=r"Only some files .* have the columns b, c"):
        read_table(tmp_path)
    sparse = save('{"a": 1}\n{"a": 2.5, "b": [1]}\n{"b": null}\n', "sparse.jsonl")
    assert read_table(sparse).to_pydict() == {"a": [1, 2.5, None], "b": [None, [1], None]}
    assert read_table(sparse, ["A"]).to_pydict() == {"A": [1, 2.5, None]}
    with pytest.raises(UsageError, match="no column 'c'"):
        read_table(sparse, ["a", "c"])


def test_records_keep_mixed_json_as_written(save):
    assert read_records(save('{"a": true}\n{"a": "x", "b": 1}\n', "a.jsonl")) == [
        {"a": True},
        {"a": "x", "b": 1},
    ]


def test_pickled_columns_are_refused(save):
    marks = {"ARROW:extension:name": "ray.data.arrow_pickled_object", "ARROW:extension:metadata": ""}
    schema = pa.schema([pa.field("a", pa.large_binary(), metadata=marks)])
    with pytest.raises(UsageError, match="pickled"):
        read_records(save(parquet(pa.table([[pickle.dumps(1)]], schema=schema)), "a.parquet"))


@pytest.mark.parametrize(
    ("module", "limit", "name", "message"),
    [
        (files, "MAX_BYTES_IN_MEMORY", "a.json", "stream_table"),
        (files, "MAX_BYTES_IN_MEMORY", "a.json.gz", "stream_table"),
        (files, "MAX_LINE_CHARACTERS", "a.json", "a line of more than 1,000"),
        (json_files, "MAX_ARRAY_CHARACTERS", "a.json", "Save it as JSON lines"),
    ],
)
def test_limits(save, monkeypatch, module, limit, name, message):
    content = json.dumps(ROWS * 100).encode()
    monkeypatch.setattr(module, limit, 1000)
    with pytest.raises(UsageError, match=message):
        read_table(save(gzip.compress(content) if name.endswith("gz") else content, name))


CELLS = st.text("ab é中,;|\t\"'\n\u2028", max_size=8).map(lambda text: f"<{text}>")


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(
    rows=st.lists(st.tuples(CELLS, st.integers(-(10**17), 10**17), st.floats(allow_nan=False), CELLS), min_size=1),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_whatever_the_csv_module_writes_reads_back(tmp_path_factory, rows, separator, quoting, newline):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=newline).writerows(["abcd", *rows])
    assert [tuple(record.values()) for record in read_records(path)] == rows


@settings(derandomize=True, deadline=None, max_examples=500, database=None)
@given(text=st.text('a1.,;\t"\n {}[]:\0', max_size=30), suffix=st.sampled_from(["csv", "tsv", "jsonl"]))
def test_any_text_gives_rows_or_a_usage_error(tmp_path_factory, text, suffix):
    path = tmp_path_factory.getbasetemp() / f"noise.{suffix}"
    path.write_text(text)
    try:
        assert read_records(path)
    except UsageError as error:
        assert path.name in str(error)


def test_records_as_text_keep_cells_that_look_like_numbers(save):
    file = save("Question;Answer\nagent;007\nprice;1,50\n")
    assert read_records(file, ["answer"], as_text=True) == [{"answer": "007"}, {"answer": "1,50"}]
