import csv
import gzip
import io
import json
import math
import pickle

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heliostat.data import csv_files, files, json_files, read_records, read_table, read_text
from heliostat_base.errors import UsageError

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
    "old-mac.csv": CLEAN.replace("\n", "\r"),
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
    "rows-end-in-a-separator.csv": CLEAN.replace("e\n", "e,\n"),
    "header-ends-in-a-separator.csv": CLEAN.replace("ok\n", "ok,\n"),
    "title-above-semicolons.csv": "Results\n" + CLEAN.replace(",", ";"),
    "spellings.csv": CLEAN.replace("true", "TRUE").replace(",,", ",n/a,").replace("-0.25", "-2.5E-01"),
    "some-rows-end-in-a-separator.csv": CLEAN.replace("true\n", "true,,\n"),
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
    ("a.csv", "text\nHello, world\nGood, bye\n", "line 2: the row has 2 cells, but the header names 1"),
    ("a.csv", "Results\n\na;b\n1;2\nSource: a survey\n", "line 5: the row has 1 cells"),
    ("a.csv", CLEAN + "4,cut", "line 6: the row has 2 cells"),
    ("a.csv", CLEAN + '4,"open,1,true\n', "line 6: a quoted cell must be closed"),
    ("a.csv", 'n,text\n1,"open\n2,b\n3,c\n', "line 2: a quoted cell must be closed"),
    ("a.csv", 'n,text\n1,"open\n2,b\n3,"open too\n4,d\n', "line 2: a quoted cell must be closed"),
    ("a.csv", "cost\n4\n$5\n", r"column 'cost', data row 2: '\$5' is not a number"),
    ("a.csv", "x;y\n0,5;1\n#DIV/0!;2\n", "column 'x', data row 2: '#DIV/0!' is not a number"),
    ("a.csv", "x\n" + "1.5\n" * 500 + "#DIV/0!\n", "data row 501: '#DIV/0!' is not a number"),
    ("a.csv", "x\n(kg)\n1.5\n2\n3\n4\n", r"data row 1: '\(kg\)' is not a number"),
    ("a.csv", b"a,b\n" + b"1,x\n" * 500 + b"2,\xeb\n", "is not UTF-8"),
    ("a.csv", "a,b\n", "is empty"),
    ("a.csv", "", "is empty"),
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


# A file, what its message says, a setting that the message names, and the table with that setting.
AMBIGUOUS = [
    ("Results\na;b\nx;y\n", "line 2: the row has 2 cells", "#header=2", {"a": ["x"], "b": ["y"]}),
    ("tags\na|b\nx|y\n", "line 2: the row has 2 cells", "#separator=none", {"tags": ["a|b", "x|y"]}),
    ("text\na | b | c\nd | e | f\n", "split at", "#separator=none", {"text": ["a | b | c", "d | e | f"]}),
    ("x, m;y\n1,5;2\n", "more than one separator fits", "#separator=semicolon", {"x, m": [1.5], "y": [2]}),
    ("a,a\n1,2\n", "several columns are named 'a'", "#header=1#names=a+b", {"a": [1], "b": [2]}),
    ("text\nHi, you\nBye, all\n", "the row has 2 cells", "#separator=none", {"text": ["Hi, you", "Bye, all"]}),
    ("1.5,2\n3,4\n", "may be a row of data", "#header=1", {"1.5": [3], "2": [4]}),
    ("1.5,2\n3,4\n", "may be a row of data", "#header=none", {"column_1": [1.5, 3], "column_2": [2, 4]}),
    ("2001,2002\n1999,2005\n", "may be a row of data", "#names=a+b", {"a": [2001, 1999], "b": [2002, 2005]}),
    ("a,,b\n1,2,3\n", "column 2 has a value but no name", "#header=1#names=a+c+b", {"a": [1], "c": [2], "b": [3]}),
    ("k,n\na,7\nb,5\nTotal,12\n", "last row holds totals", "#totals=drop", {"k": ["a", "b"], "n": [7, 5]}),
    ("k;n\na;0,5\nTotal;0,5\n", "last row holds totals", "#totals=keep", {"k": ["a", "Total"], "n": [0.5, 0.5]}),
    ('x\n2\n"1,234"\n', "data row 2: '1,234' is not a number", "#decimal=point", {"x": [2, 1234]}),
    ('x\n2\n"1,234"\n', "data row 2: '1,234' is not a number", "#decimal=comma", {"x": [2, 1.234]}),
    ('x\n2\n"1,2"\n', "data row 2: '1,2' is not a number", "#decimal=point", {"x": ["2", "1,2"]}),
    ("x;y\n1.234;1\n2,5;2\n", "'2,5' is not a number", "#decimal=comma", {"x": [1234, 2.5], "y": [1, 2]}),
    ("x;y\n1\xa0234,5;1\n", "is not a number", "#decimal=comma", {"x": [1234.5], "y": [1]}),
    ('a,b\n"Yes" he said,1\n', "If quotes are plain text", "#quotes=false", {"a": ['"Yes" he said'], "b": [1]}),
    ("a\nZoë €\n".encode("cp1252"), "is not UTF-8", "#encoding=cp1252", {"a": ["Zoë €"]}),
    ("a\tb\r\n東\t1\r\n".encode("utf-16"), "is not UTF-8", "#encoding=utf-16", {"a": ["東"], "b": [1]}),
]


@pytest.mark.parametrize(("content", "cause", "setting", "expected"), AMBIGUOUS, ids=[case[2] for case in AMBIGUOUS])
def test_an_ambiguous_file_names_the_setting_that_decides_it(save, content, cause, setting, expected):
    path = save(content)
    with pytest.raises(UsageError, match=cause) as error:
        read_table(path)
    assert setting.partition("=")[0] + "=" in str(error.value)
    assert read_table(f"{path}{setting}").to_pydict() == expected


VALID = [
    ("Results\n\na,b\nx,y\n", {"a": ["x"], "b": ["y"]}),
    ("Results\na,b,c\nx,y,z\n", {"a": ["x"], "b": ["y"], "c": ["z"]}),
    ("Results\n\nland,1990\nx,7\n", {"land": ["x"], "1990": [7]}),
    ("Zoe\u0308\ne\u0308\n", {"Zoë": ["ë"]}),
    ("a\n\u1112\u1161\u11ab\n\u304b\u3099\n", {"a": ["한", "が"]}),
    ("text\nplain\none;two\nplain\n", {"text": ["plain", "one;two", "plain"]}),
    ("a|b\nx\ny\n", {"a|b": ["x", "y"]}),
    ("1990,2000\n0.5,7\n", {"1990": [0.5], "2000": [7]}),
    ("0,1\n0.5,7\n", {"0": [0.5], "1": [7]}),
    (",0\n0,7\n", {"index": [0], "0": [7]}),
    (",a\n\nx,y\nz,w\n", {"index": ["x", "z"], "a": ["y", "w"]}),
    ("loss,n\nPartial,9\nTotal,2\n", {"loss": ["Partial", "Total"], "n": [9, 2]}),
    ("n\n1\n-99999999999999999999\n", {"n": ["1", "-99999999999999999999"]}),
    ("n\n0x1F\n0x20\n", {"n": ["0x1F", "0x20"]}),
    ("n\n00\n10\n", {"n": ["00", "10"]}),
    ("n\ntrue\n0\n", {"n": ["true", "0"]}),
    ("day;n\n01.02.2024;1\n13/02/2024;2\n", {"day": ["01.02.2024", "13/02/2024"], "n": [1, 2]}),
    ('size,n\n5" disk,1\n3" disk,2\n', {"size": ['5" disk', '3" disk'], "n": [1, 2]}),
]


@pytest.mark.parametrize(("content", "expected"), VALID)
def test_a_valid_table_is_read_without_a_word(save, caplog, content, expected):
    assert read_table(save(content)).to_pydict() == expected
    assert not caplog.messages


NOTICED = [
    ("5.1,oak\n4.9,elm\n", "may be a row of data", {"5.1": [4.9], "oak": ["elm"]}),
    ("y\n3\n1\n4\n1\nnone of them\n", "row 5: 'none of them' is not", {"y": ["3", "1", "4", "1", "none of them"]}),
    ("cost\n$5\n#DIV/0!\n", "row 1: '$5' is not a number", {"cost": ["$5", "#DIV/0!"]}),
]


@pytest.mark.parametrize(("content", "notice", "expected"), NOTICED, ids=[case[1] for case in NOTICED])
def test_a_doubtful_reading_comes_with_a_warning(save, caplog, content, notice, expected):
    assert read_table(save(content)).to_pydict() == expected
    assert notice in caplog.messages[0]


def test_a_caller_names_the_columns_of_a_file_without_a_header(save):
    rows = [{"question": "Odd, or even?", "A": "2", "B": "2"}, {"question": "Red?", "A": "no", "B": "07"}]
    content, names = '"Odd, or even?",2,2\nRed?,no,07\n', list(rows[0])
    assert read_records(save(content), as_text=True, names=names) == rows
    assert read_records(save("Question,a,b\n" + content), as_text=True, names=names) == rows
    assert read_table(save("1;0,5\n2;1\n"), {"y": float}, names=["x", "y"]).to_pydict() == {"y": [0.5, 1]}
    assert read_records(f"{save('1 2')}#separator=space#names=u+v", names=["x", "y"]) == [{"u": 1, "v": 2}]
    with pytest.raises(UsageError, match="line 1: the row has 3 cells, but the header names 2"):
        read_table(save(content), names=["x", "y"])


@pytest.mark.parametrize(("name", "content"), [("a.txt", "Zoë\n"), ("a.jsonl", '"Zoë"\n'), ("a.csv", "text\nZoë\n")])
@pytest.mark.parametrize(("saved", "named"), [("latin-1", "latin-1"), ("utf-16", "utf-16"), ("utf-8-sig", "UTF8")])
def test_every_format_takes_an_encoding(save, name, content, saved, named):
    assert read_text(f"{save(content.encode(saved), name)}#encoding={named}") == ["Zoë"]


def test_a_fault_in_a_later_block_is_given_its_line(save, monkeypatch):
    monkeypatch.setattr(files, "BATCH_BYTES", 64)
    start = "Title\n\nn,text\n" + '1,"two\nlines"\n' * 50
    with pytest.raises(UsageError, match="line 104: the row has 3 cells"):
        read_table(save(start + "1,2,3\n"))
    with pytest.raises(UsageError, match="holds totals"):
        read_table(save("kind,n\n" + "a,1\n" * 50 + "Total,50\n"))


def test_a_quote_that_is_never_closed_does_not_fill_the_memory(save, monkeypatch):
    monkeypatch.setattr(files, "BATCH_BYTES", 64)
    monkeypatch.setattr(csv_files, "MAX_ROW_BYTES", 200)
    assert read_records(save('a,b\n1,"' + "x\n" * 90 + '"\n')) == [{"a": 1, "b": "\n".join("x" * 90)}]
    with pytest.raises(UsageError, match=r"line 2: .* a row at most"):
        read_table(save('a,b\n1,"' + "x\n" * 900 + '"\n'))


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
    block=st.sampled_from([100, 1 << 20]),
)
def test_whatever_the_csv_module_writes_reads_back(tmp_path_factory, rows, separator, quoting, newline, block):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=newline).writerows(["abcd", *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BATCH_BYTES", block)
        assert [tuple(record.values()) for record in read_records(path)] == rows


NOISE = st.text('a" ,\n\xa0', max_size=4)


@settings(derandomize=True, deadline=None, max_examples=500, database=None)
@given(rows=st.lists(st.tuples(NOISE | NOISE.map('"{}"'.format), NOISE), max_size=4), block=st.sampled_from([4, 99]))
def test_sloppy_text_reads_as_with_the_strict_csv_module_or_not_at_all(tmp_path_factory, rows, block):
    text = "x,y\n1,2\n" + "".join(f"{first},{second}\n" for first, second in rows)
    (path := tmp_path_factory.getbasetemp() / "sloppy.csv").write_text(text, encoding="utf-8")
    try:
        parsed = list(csv.reader(io.StringIO(text), skipinitialspace=True, strict=True))
    except csv.Error:
        parsed = [["x", "y"], ["broken"]]
    expected = [cells for row in parsed[1:] if any(cells := [cell.strip() or None for cell in row])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BATCH_BYTES", block)
        if all(len(cells) >= 2 and not any(cells[2:]) for cells in expected):
            assert read_records(path, as_text=True) == [{"x": x, "y": y} for x, y, *_ in expected]
        else:
            with pytest.raises(UsageError, match=r"line \d"):
                read_records(path, as_text=True)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    rows=st.lists(st.tuples(st.integers(-999, 999), st.floats(-1e20, 1e20), st.booleans(), CELLS), min_size=1),
    style=st.sampled_from([{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}, {"encoding": "utf-8-sig"}]),
)
def test_whatever_pandas_writes_reads_back_with_its_types(tmp_path_factory, rows, style):
    frame, path = pd.DataFrame(rows, columns=list("abcd")), tmp_path_factory.getbasetemp() / "frame.csv"
    frame.to_csv(path, **style)
    table = read_table(path)
    assert table.to_pydict() == frame.reset_index().to_dict("list")
    assert table.schema.types == [pa.int64(), pa.int64(), pa.float64(), pa.bool_(), pa.string()]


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
