import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from heliostat.data import read_table, read_text, stream_text
from heliostat_base.errors import UsageError
from support.outside_data import outside

DOCUMENTS = ["Café\u2028au lait", "  indented", "007"]
CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def save(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_document_is_a_line_that_is_not_blank(tmp_path, newline):
    text = newline.join(["\ufeffCafe\u0301\u2028au lait ", "", "  indented", " \t", "007"])
    path = tmp_path / "corpus.raw.gz"
    path.write_bytes(gzip.compress(text.encode()))
    assert read_text(path) == DOCUMENTS
    assert read_table(path).to_pydict() == {"text": DOCUMENTS}


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_document_is_a_row_of_the_text_column(tmp_path, name):
    path = save(tmp_path / name, [{"id": 1, "Text": text, "title": "t"} for text in [*DOCUMENTS, None, ""]])
    assert read_text(path) == DOCUMENTS
    assert read_text(path, "Title") == ["t"] * 5
    with pytest.raises(UsageError, match="expected text or a list of chat messages, not 1"):
        read_text(path, "id")
    with pytest.raises(UsageError, match="Did you mean 'title'"):
        read_text(path, "titel")


def test_csv_cells_are_not_taken_for_numbers(tmp_path):
    (tmp_path / "a.csv").write_text("n;body\n1;1,50\n2;3\n")
    assert read_text(tmp_path / "a.csv") == ["1,50", "3"]


def test_the_column_must_be_clear(tmp_path):
    assert read_text(save(tmp_path / "a.jsonl", [{"poem": "x"}])) == ["x"]
    assert read_text(save(tmp_path / "a.jsonl", ["half \ud83d pair"])) == ["half ? pair"]
    with pytest.raises(UsageError, match="Say which holds the text: question, answer"):
        read_text(save(tmp_path / "a.jsonl", [{"question": "x", "answer": "y"}]))
    with pytest.raises(UsageError, match="line 2 has no column 'text'"):
        read_text(save(tmp_path / "a.jsonl", [{"text": "x"}, {"title": "y"}]))


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize(
    "row",
    [
        {"messages": CHAT},
        {"messages": [{**turn, "content": [{"text": turn["content"]}, {"type": "image"}]} for turn in CHAT]},
        {"conversations": [{"from": turn["role"], "value": turn["content"]} for turn in CHAT]},
    ],
)
def test_a_chat_is_one_document(tmp_path, name, row):
    assert read_text(save(tmp_path / name, [row])) == ["user: Hi\n\nassistant: Hello"]


def test_shards_interleave_across_files(tmp_path):
    for part in range(3):
        save(tmp_path / f"{part}.jsonl", [f"{part}-{line}" for line in range(part + 2)])
    everything = read_text(tmp_path)
    assert [list(stream_text(tmp_path, shard=k, shards=4)) for k in range(4)] == [everything[k::4] for k in range(4)]
    with pytest.raises(UsageError, match="below shards=4"):
        stream_text(tmp_path, shard=4, shards=4)


def test_a_stream_reads_no_further_than_it_is_asked(tmp_path):
    (tmp_path / "a.jsonl").write_text('"first"\nbroken\n')
    documents = stream_text(tmp_path / "a.jsonl")
    assert next(documents) == "first"
    with pytest.raises(UsageError, match="line 2"):
        next(documents)


@pytest.mark.parametrize("read", [read_text, stream_text])
def test_no_documents_is_an_error(tmp_path, read):
    (tmp_path / "a.txt").write_text("\n \n")
    with pytest.raises(UsageError, match="is empty"):
        list(read(tmp_path / "a.txt"))


def test_wikitext_keeps_every_word():
    path = Path(outside("wikitext2/wiki.test.raw.gz"))
    documents = read_text(path)
    assert documents[0] == " = Robert Boulter ="
    assert " ".join(documents).split() == gzip.decompress(path.read_bytes()).decode().split()
