"""One small data set in every format, and the mistakes that files hold."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from heliostat_algorithms.elmo.config import Layout
from heliostat_algorithms.elmo.reading import Reader, are_texts
from heliostat_base.errors import UsageError
from support.outside_data import outside

NAMES = ["café", "maths", "only-in-test", "physics"]
TEXTS = ["Über coffee", "Sets, and\u2028groups", "No labels", '"Quoted" light', "1984", "Last"]
FEATURES = np.array([[0.5, 0, 1], [0, 2, 0], [1, 1, 0], [0, 0, 0], [0, 0, -3], [4, 0, 0]], np.float32)
TRAIN, TEST = [[0], [1, 3, 1], [], [3], [0, 1], [1]], [[2], [1], [0, 3], [], [3], [3]]


def named(rows):
    return [[NAMES[label] for label in row] for row in rows]


def marks(rows):
    return np.array([[label in row for label in range(len(NAMES))] for row in rows])


def write(path, lines, end="\n", encoding="utf-8"):
    data = "".join(f"{line}{end}" for line in lines).encode(encoding)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def pairs(row):
    return " ".join(f"{column}:{value}" for column, value in enumerate(row) if value)


def repository_json(folder, split, rows):
    write(folder / "lbl.json.gz", (json.dumps({"uid": f"u{name}", "title": name}) for name in NAMES))
    parts = (text.partition(" ") for text in TEXTS)
    records = (
        {"uid": "x", "title": title, **({"content": rest} if rest else {}), "target_ind": row}
        for (title, _, rest), row in zip(parts, rows, strict=True)
    )
    write(folder / f"{split}.json.gz", (json.dumps(record, ensure_ascii=False) for record in records))


def names_on_lines(folder, split, rows):
    write(folder / f"{split}_raw_texts.txt", [*TEXTS, "", ""], end="\r\n", encoding="utf-8-sig")
    write(folder / f"{split}_labels.txt", map(" ".join, named(rows)), end="\r\n")


def fasttext_lines(folder, split, rows):
    marked = ("".join(f"__label__{name} " for name in row) for row in named(rows))
    write(folder / f"{split}.txt", map(str.__add__, marked, TEXTS))


def numbers_on_lines(folder, split, rows):
    write(folder / f"{split}_texts.txt", TEXTS)
    write(folder / f"{split}_labels.txt", (",".join(map(str, row)) for row in rows))
    write(folder / "Y.txt", NAMES)


def label_matrix(folder, split, rows):
    write(folder / f"{split}_X.txt", TEXTS)
    write(folder / f"{split}_X_Y.txt", ["6 4", *(" ".join(f"{label}:1.0" for label in row) for row in rows)])
    write(folder / "Y.txt", NAMES, encoding="latin-1")
    return {"names_encoding": "latin-1"}


def table(suffix, cell, **options):
    def save(folder, split, rows):
        frame = pd.DataFrame({"Text": TEXTS, "TAGS": [cell(row) for row in named(rows)]})
        path = folder / f"{split}{suffix}"
        frame.to_parquet(path) if suffix == ".parquet" else frame.to_csv(path, **options)

    return save


def sparse_text(header):
    def save(folder, split, rows):
        lines = [f"{','.join(map(str, row))} {pairs(values)}" for row, values in zip(rows, FEATURES, strict=True)]
        if not header and not rows[3]:
            lines[3] = "0:0"  # without a header, an empty line is no row
        write(folder / f"{split}.txt", [*header, *lines, ""])
        write(folder / "Y.txt", NAMES)

    return save


def arff(is_sparse):
    def save(folder, split, rows):
        values = np.hstack([FEATURES, marks(rows)])
        lines = [f"{{{pairs(row).replace(' ', ',').replace(':', ' ')}}}" for row in values]
        lines = lines if is_sparse else [", ".join(map(str, row)) for row in values]
        header = ["% a remark", "@relation r", *(f"@ATTRIBUTE 'word {n}' numeric" for n in range(3))]
        write(folder / f"set-{split}.arff", [*header, *(f"@attribute {n} {{0,1}}" for n in NAMES), "@DATA", *lines])
        labels = "".join(f'<label name="{name}"></label>' for name in NAMES)
        write(folder / "set.xml", ['<?xml version="1.0" encoding="utf-8"?>', f"<labels>{labels}</labels>"])

    return save


def scipy_files(folder, split, rows):
    sparse.save_npz(folder / f"X.{split}.npz", sparse.csc_matrix(FEATURES))
    sparse.save_npz(folder / f"Y.{split}.npz", sparse.coo_array(marks(rows)))
    write(folder / "Y.txt", NAMES)


def embeddings(folder, split, rows):
    np.save(folder / f"X.{split}.npy", FEATURES.astype(np.float16))
    write(folder / f"{split}_labels.jsonl", (json.dumps({"labels": row}) for row in named(rows)))


FORMATS = {
    "repository JSON": repository_json,
    "names on lines": names_on_lines,
    "numbers on lines": numbers_on_lines,
    "label matrix": label_matrix,
    "CSV with pipes": table(".csv", "|".join, index=False),
    "CSV with commas": table(".CSV", ", ".join, sep=";", lineterminator="\r\n"),
    "TSV with Python lists": table(".tsv", str, sep="\t"),
    "CSV with NumPy arrays": table(".csv", lambda row: str(np.array(row))),
    "CSV with JSON lists": table(".csv.gz", json.dumps),
    "Parquet": table(".parquet", list),
    "sparse text": sparse_text(["6 3 4"]),
    "LIBSVM": sparse_text([]),
    "fastText's lines": fasttext_lines,
    "sparse ARFF": arff(True),
    "dense ARFF": arff(False),
    "SciPy": scipy_files,
    "embeddings": embeddings,
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_matrices(name, tmp_path, read):
    for split, rows in ("trn", TRAIN), ("val", TRAIN), ("tst", TEST):
        options = FORMATS[name](tmp_path, split, rows) or {}
    data = read(tmp_path, **options)
    assert data.labels.vocabulary.names == NAMES
    assert data.labels.label_rows.tolist() == [2, 3, 0, 2]
    for split, rows in (data.train, TRAIN), (data.test, TEST):
        assert np.array_equal(split.truth.toarray(), marks(rows))
        if are_texts(split.inputs):
            assert split.inputs.tolist() == TEXTS
        else:
            assert np.array_equal(sparse.csr_array(split.inputs).toarray(), FEATURES)


def test_a_filter_keeps_rows_and_labels_apart(tmp_path, read):
    for split, rows in ("trn", TRAIN), ("tst", TEST):
        repository_json(tmp_path, split, rows)
    write(tmp_path / "filter_labels_train.txt", ["0 0"])
    write(tmp_path / "filter_labels_test.txt", ["1 3", "", "5\t0"])
    assert np.argwhere(read(tmp_path).test.blocked.toarray()).tolist() == [[1, 3], [5, 0]]
    write(tmp_path / "filter_labels_test.txt", ["1 3", "1 4"])
    with pytest.raises(UsageError, match="line 2: expected a row below 6 and a label below 4"):
        read(tmp_path)


@pytest.fixture
def repeats(tmp_path):
    rows = (f"{'Text' if row < 100 else 'text '} {row % 100},common|n{row % 100}" for row in range(200))
    return write(tmp_path / "rows.csv", ["text,labels", *rows])


def test_equal_texts_are_held_out_together(repeats, read):
    data = read(repeats, validation_share=0.1, test_share=0.2)
    assert list(map(len, data.splits)) == [140, 20, 40]
    assert sum(len({text.split()[-1] for text in split.inputs}) for split in data.splits) == 100


def test_a_slice_trains_on_the_first_rows_and_keeps_dropped_labels_in_the_truth(repeats, read):
    data = read(repeats, train_rows=30, test_rows=7, min_label_rows=2)
    assert data.train.inputs.tolist() == [f"Text {row}" for row in range(30)]
    assert all(int(text.split()[-1]) >= 30 for split in data.splits[1:] for text in split.inputs)
    assert [data.labels.vocabulary.names[label] for label in data.labels.kept] == ["common"]
    assert data.test.truth.sum(axis=1).tolist() == [2] * 7


def test_a_labels_name_can_be_a_training_row(repeats, read):
    plain, data = read(repeats), read(repeats, label_rows=True)
    added = data.train.take(slice(len(plain.train), None))
    assert added.inputs.tolist() == plain.labels.vocabulary.names
    assert np.array_equal(added.truth.toarray(), np.eye(101))
    assert np.array_equal(data.labels.label_rows, plain.labels.label_rows)


@pytest.mark.parametrize(
    ("cell", "separator", "expected"),
    [
        ('"Washington, D.C.; big cities"', None, ["Washington, D.C.", "big cities"]),
        ("007 12", None, ["12", "007"]),
        ("[big cities; maps]", None, ["big cities", "maps"]),
        ("""\"[""Bob's"", 'a, b']\"""", None, ["Bob's", "a, b"]),
        (r"['New\xa0York' 'maps']", None, ["New\xa0York", "maps"]),
        ("[1. 2.]", None, ["1", "2"]),
        ("\"['maps', nan]\"", None, ["maps"]),
        ("python pandas", "space", ["pandas", "python"]),
        ("machine learning", "pipe", ["machine learning"]),
        ("a::b", "::", ["a", "b"]),
    ],
)
def test_label_cells(cell, separator, expected, tmp_path, read):
    path = write(tmp_path / "rows.csv", ["text,labels", *(f"t{row},{cell}" for row in range(20))])
    assert read(path, label_separator=separator).labels.vocabulary.names == expected


TEXT_FILE = {"data.txt": ["one", "two"]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.csv": ["text,labels", "a,machine learning"]}, "one label or several.*label_separator=pipe"),
        (TEXT_FILE | {"labels.txt": ["Paris,_Texas towns", "x"]}, "one label or several.*label_separator=comma"),
        ({"data.csv": ["name,labels", "a,x"]}, "has the columns name, labels.*text_columns"),
        ({"data.csv": ["text,topic", "a,x"]}, "has the columns text, topic.*label_column"),
        ({"data.csv": ["text,labels", "a,", "b,"]}, "No training row has a label"),
        ({"data.csv": ["text,labels", "a,x", "b,y"]}, "too few different rows"),
        ({"data.csv": ["text,labels"]}, "empty"),
        ({"data.xlsx": ["x"]}, "xlsx files are not read"),
        ({"data.json": ['{"title": "a", "target_ind": [-1]}']}, "data row 1: label -1"),
        ({"data.json": ['{"title": "a", "target_ind": [5000000000]}']}, "not in 0 to 99,999,999"),
        ({"data.json": ['{"title": "a", "labels": [0.5]}']}, "a name or a whole number, not 0.5"),
        ({"data.json": ['{"title": "a", "target_ind": [2]}'], "label_names.txt": ["x"]}, "label_names lists 1"),
        (TEXT_FILE, "holds no labels"),
        (TEXT_FILE | {"labels.txt": ["x"]}, "has 2 rows, but .*labels.txt has 1"),
        (TEXT_FILE | {"labels.txt": ["3 2", "0:1", "1:1"]}, "has 2 rows, but its header says 3"),
        (TEXT_FILE | {"labels.txt": ["2 2", "0:1", "2:1"]}, "data row 2: column 2 is not in 0 to 1"),
        (TEXT_FILE | {"labels.txt": ["x", "y"], "test_data.txt": ["1 0:1"]}, "numeric features, but .* texts"),
        ({"data.txt": ["1 0:1", "2 1:1", "2 1:x"]}, "line 3: expected column:value"),
        ({"data.txt": ["1 0:1", "2 1:1", "2 1:nan"]}, "data row 3: a value is missing or not finite"),
        ({"data.arff": ["@attribute a numeric", "@data", "1"]}, "XML list as label_names"),
        ({"data.arff": ["@attribute a numeric", "@data", "?"]}, "line 3: a is missing"),
    ],
)
def test_mistakes_are_named(files, message, tmp_path, read):
    paths = {Path(name).stem: write(tmp_path / name, lines) for name, lines in files.items()}
    with pytest.raises(UsageError, match=message):
        read(**paths)


def test_other_encodings_damaged_matrices_and_unclear_folders_are_named(tmp_path, read):
    with pytest.raises(UsageError, match=r"Set layout\.encoding"):
        read(write(tmp_path / "trn.txt", TEXTS[:1], encoding="latin-1"))
    np.savez(tmp_path / "trn.npz", format="csr", shape=[1, 2], data=[1.0], indices=[7], indptr=[0, 1])
    with pytest.raises(UsageError, match="not one matrix of numbers"):
        read(tmp_path / "trn.npz")
    write(tmp_path / "tst.txt", TEXTS)
    with pytest.raises(UsageError, match=r"both trn\.npz and trn\.txt could be `data`"):
        read(tmp_path)


def test_labels_before_a_tab_are_read_and_marked_ones_never_reach_the_model(tmp_path, storage):
    reader = Reader(storage, Layout())
    lines = ["7\ttea|milk\tHow much goes in a cup?", "8\t\tIs this on topic?", "9\ttea\tGreen or black?"]
    texts, tags = reader.labelled(str(write(tmp_path / "a.txt", lines)), None)
    assert texts.tolist() == ["How much goes in a cup?", "Is this on topic?", "Green or black?"]
    assert (tags.names, tags.matrix.toarray().tolist()) == (["tea", "milk"], [[1, 1], [0, 0], [1, 0]])
    (block,) = reader.blocks(str(write(tmp_path / "b.txt", ["__label__tea Green or black?", "2 cups"])))
    assert block.inputs.tolist() == ["Green or black?", "2 cups"]


def test_the_built_in_data(read):
    data = read("builtin:phenotypes")
    names = data.labels.vocabulary.names
    assert sum(map(len, data.splits)) > 12_000
    assert len(names) > 11_000
    (marfan, *_) = (row for split in data.splits for row in split.truth[split.inputs == "Marfan syndrome"].toarray())
    assert marfan[names.index("Arachnodactyly")]


@pytest.mark.parametrize(
    ("name", "options", "sizes"),
    [
        ("bibtex", {}, (4636, 2515, 159)),
        ("tib-titles", {"train_rows": 6000, "test_rows": 1500, "min_label_rows": 3}, (6000, 1500, 1412)),
    ],
)
def test_public_data_sets_have_their_known_sizes(name, options, sizes, read):
    folder = Path(outside(name))
    data = read(folder, **options)
    assert (len(data.train), len(data.test), len(data.labels.kept)) == sizes


def test_a_folder_hands_each_file_the_settings_that_apply_to_it(tmp_path, read):
    texts = [f"crème {number}" for number in range(20)]
    write(tmp_path / "train.csv", [f"{text};café" for text in texts], encoding="cp1252")
    write(tmp_path / "test.csv", ["brûlée;maths"], encoding="cp1252")
    write(tmp_path / "Y.txt", NAMES, encoding="cp1252")
    data = read(f"{tmp_path}#encoding=cp1252#separator=semicolon#names=text+labels", validation_share=0.2)
    assert sorted([*data.train.inputs, *data.validation.inputs]) == sorted(texts)
    assert (data.test.inputs.tolist(), data.test.truth.indices.tolist()) == (["brûlée"], [1])
    assert data.labels.vocabulary.names == NAMES


def test_a_setting_that_applies_to_no_file_is_refused(tmp_path, read):
    for name in "trn.txt", "tst.txt":
        write(tmp_path / name, TEXTS, encoding="utf-16")
    for source in tmp_path, tmp_path / "trn.txt":
        with pytest.raises(UsageError, match="#header=2 does not apply to"):
            read(f"{source}#encoding=utf-16#header=2")
    with pytest.raises(ValueError, match="is not ASCII text"):
        read(f"{tmp_path}#encoding=ascii")
