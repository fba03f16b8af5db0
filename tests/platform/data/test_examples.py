import gzip
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from heliostat.data import files, read_examples
from heliostat_base.errors import UsageError

FEATURES, LABELS = np.array([[0.5, 0.0], [-2.0, 3.0], [0.0, 1.25]]), np.array([1, -1, 1])
WRITERS = {
    "plain.csv": lambda file: file.write_text("a,b,label\n0.5,0,1\n-2,3,-1\n0,1.25,1\n"),
    "excel.CSV": lambda file: file.write_text("\ufeffID;Target;a;b\r\n7;1;0,5;0\r\n\r\n8;-1;-2;3\r\n9;1;0;1,25\r\n"),
    "pandas.csv": lambda file: file.write_text(",a,b,y\n0,0.5,0,1\n1,-2,3,-1\n2,0,1.25,1\n"),
    "lists.parquet": lambda file: pq.write_table(pa.table({"vector": FEATURES.tolist(), "label": LABELS}), file),
    "arrays.npz": lambda file: np.savez_compressed(file, X=FEATURES, y=LABELS[:, None], ids=np.arange(3)),
    "a1a": lambda file: file.write_text("+1 1:0.5\n-1 1:-2 2:3\n+1 2:1.25"),
    "a1a.gz": lambda file: file.write_bytes(gzip.compress(b"+1 1:0.5\r\n-1 1:-2 2:3\r\n\r\n+1 2:1.25\r\n")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_examples(name, tmp_path):
    WRITERS[name](tmp_path / name)
    examples = read_examples(tmp_path / name)
    assert np.array_equal(examples.features, FEATURES)
    assert np.array_equal(examples.labels, LABELS)


def test_a_label_is_named_or_absent(tmp_path):
    (tmp_path / "pets.csv").write_text("name,kg,Kind\nRex,30,dog\nTom,4,cat\n")
    pets = read_examples(tmp_path / "pets.csv", "kind", ignore=["NAME"])
    assert (pets.features.tolist(), pets.labels.tolist(), pets.columns) == ([[30], [4]], ["dog", "cat"], ["kg"])
    np.save(tmp_path / "bare.npy", FEATURES)
    assert read_examples(tmp_path / "bare.npy").labels is None


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "a,b,label\n1,2,0\n3,,1\n", "row 2: 'b' is missing"),
        ("a.csv", "a,label\n1,0\n3,\n", "row 2: the label is missing"),
        ("a.csv", "a,colour,label\n1,red,0\n", "'colour' does not hold numbers"),
        ("a.csv", "id,label\n1,0\n", "no features"),
        ("a.jsonl", '{"v": [1, 2]}\n{"v": [1]}\n', "row 2: 1 numbers, where the first row has 2"),
        ("a.txt", "a,b,label\n1,2,0\n", "not LIBSVM"),
        ("a.txt", "1 2000000000:1\n0 1:1\n", "more than 4 GiB"),
        ("a.npz", "PK\x03\x04 cut short", "not a whole"),
    ],
)
def test_bad_input_names_its_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=cause):
        read_examples(tmp_path / name)


def test_arrays_are_not_unpickled_or_unpacked_past_the_limit(tmp_path, monkeypatch):
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    with pytest.raises(UsageError, match="numbers or text"):
        read_examples(tmp_path / "objects.npy")
    np.savez_compressed(tmp_path / "zeros.npz", x=np.zeros((1000, 100)))
    monkeypatch.setattr(files, "MAX_BYTES_IN_MEMORY", 100_000)
    with pytest.raises(UsageError, match="the most that is read"):
        read_examples(tmp_path / "zeros.npz")


def test_encoded_images_are_decoded(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(3, 4, 5, 3), dtype=np.uint8)

    def encoded(image):
        Image.fromarray(image).save(buffer := io.BytesIO(), "png")
        return {"bytes": buffer.getvalue(), "path": None}

    def read(images):
        pq.write_table(pa.table({"img": images, "label": LABELS}), tmp_path / "images.parquet")
        return read_examples(tmp_path / "images.parquet").features

    assert np.array_equal(read([encoded(image) for image in pixels]), pixels)
    with pytest.raises(UsageError, match=r"row 3: an image of shape \(2, 5, 3\)"):
        read([encoded(pixels[0]), encoded(pixels[1]), encoded(pixels[2, :2])])
    with pytest.raises(UsageError, match="row 1: not an image"):
        read([{"bytes": b"text", "path": None}] * 3)


@pytest.mark.parametrize(
    ("first", "ignore", "is_named"), [(9, [], True), (9, ["index"], False), (2.5, [], True), (0, [], False)]
)
def test_an_index_that_may_be_a_feature_is_not_left_out_silently(first, ignore, is_named, tmp_path, caplog):
    (tmp_path / "a.csv").write_text(f"Index,height,label\n{first},170,0\n4,180,1\n")
    assert read_examples(tmp_path / "a.csv", ignore=ignore).columns == ["height"]
    assert ("'Index' is left out" in caplog.text) == is_named


def test_images_of_sixteen_bits_are_scaled_to_bytes(tmp_path):
    Image.fromarray(np.uint16([[0x1000, 0x8000]])).save(stream := io.BytesIO(), "png")
    pq.write_table(pa.table({"image": [stream.getvalue()]}), tmp_path / "a.parquet")
    assert read_examples(tmp_path / "a.parquet").features.tolist() == [[[0x10, 0x80]]]
