"""Images, as data sets are published."""

import contextlib
import gzip
import io
import pickle
import struct

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet

from heliostat.data.sources import list_files
from heliostat_algorithms.common.image_files import read_images
from heliostat_algorithms.common.named_files import named_files
from heliostat_base.errors import UsageError

PIXELS = np.random.default_rng(0).integers(256, size=(4, 3, 32, 32), dtype=np.uint8)
LAST, ROWS, LABELS = PIXELS.transpose(0, 2, 3, 1), PIXELS.reshape(4, -1), np.uint8([1, 0, 2, 1])


def read(source, size=None, **options):
    return read_images(named_files(list_files(source)), size, **options)


def png(pixels):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "png")
    return stream.getvalue()


def save(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, **options)


WRITERS = {
    "test_batch.bin": lambda path: np.column_stack([LABELS, ROWS]).tofile(path),
    "test.bin": lambda path: np.column_stack([9 + LABELS, LABELS, ROWS]).tofile(path),
    "test_batch": lambda path: path.write_bytes(pickle.dumps({b"data": ROWS, b"labels": LABELS.tolist()}, 4)),
    "test": lambda path: path.write_bytes(pickle.dumps({b"data": ROWS, b"fine_labels": LABELS.tolist()}, 4)),
    "test.npz": lambda path: np.savez(path, images=LAST, labels=LABELS[:, None]),
    "floats_test.npz": lambda path: np.savez(path, x=PIXELS / 255, y=LABELS),
    "test-0.parquet": lambda path: parquet.write_table(
        pa.table({"img": [{"bytes": png(each), "path": None} for each in LAST], "label": LABELS}), path
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_images(name, tmp_path):
    WRITERS[name](tmp_path / name)
    (tmp_path / "batches.meta.txt").write_text("cat")
    images = read(tmp_path, allow_pickle=True)
    np.testing.assert_allclose(images.batch(np.arange(4)), PIXELS / 255, atol=1e-6)
    assert (images.labels.tolist(), images.is_test.all()) == (LABELS.tolist(), True)


def test_idx_files_are_paired_and_pooled(tmp_path):
    for start, ending, pack in ("train", ".gz", gzip.compress), ("t10k", "", bytes):
        (tmp_path / f"{start}-images-idx3-ubyte{ending}").write_bytes(
            pack(struct.pack(">4i", 2051, 4, 32, 32) + PIXELS[:, 0].tobytes())
        )
        (tmp_path / f"{start}-labels-idx1-ubyte{ending}").write_bytes(
            pack(struct.pack(">2i", 2049, 4) + LABELS.tobytes())
        )
    images = read(tmp_path, 16)
    assert (images.labels.tolist(), images.is_test.tolist()) == (LABELS.tolist() * 2, [True] * 4 + [False] * 4)
    np.testing.assert_allclose(
        images.pixels[:4, 0], PIXELS[:, 0].reshape(4, 16, 2, 16, 2).mean((2, 4)) / 255, atol=1e-6
    )


def test_a_folder_of_unlike_pictures(tmp_path):
    upright, turned = Image.fromarray(LAST[0, :8, :8]), Image.Exif()
    turned[0x0112] = 6
    save(tmp_path / "a/1.png", upright.rotate(90), exif=turned)
    save(tmp_path / "a/2.PNG", Image.new("RGBA", (20, 9), (0, 0, 0, 0)))
    save(tmp_path / "b/3.tif", Image.new("CMYK", (8, 8), (0, 255, 255, 0)))
    save(tmp_path / "b/4.png", Image.new("RGB", (8, 8), "blue").convert("P"))
    save(tmp_path / "b/5.png", Image.fromarray(np.full((8, 8), 0x8000, np.uint16)))
    (tmp_path / "b/notes.txt").write_text("stray")
    with pytest.raises(UsageError, match=r"2\.PNG is not of the size"):
        read(tmp_path)
    images = read(tmp_path, 8)
    assert images.labels.tolist() == list("aabbb")
    assert (images.pixels[0] == PIXELS[0, :, :8, :8]).all()
    assert images.pixels[1:, :, 0, 0].tolist() == [[255] * 3, [255, 0, 0], [0, 0, 255], [128] * 3]


def test_tiny_imagenet_s_layout(tmp_path):
    for name in ("train/n1/images/a.JPEG", "train/n2/images/b.JPEG", "val/images/v.JPEG", "test/images/t.JPEG"):
        save(tmp_path / name, Image.fromarray(LAST[0]))
    (tmp_path / "val/val_annotations.txt").write_text("v.JPEG\tn2\t0\t0\t9\t9\n")
    images = read(tmp_path)
    assert (images.labels.tolist(), images.is_test.tolist()) == (["n1", "n2", "n2"], [False, False, True])


def test_a_pickle_needs_consent_and_can_hold_only_arrays(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({b"data": io.StringIO()}))
    with pytest.raises(UsageError, match="allow_pickle=true"):
        read(tmp_path)
    with pytest.raises(UsageError, match="only arrays are loaded"):
        read(tmp_path, allow_pickle=True)


@pytest.mark.parametrize("name", ["a.png", "a.npz", "a.parquet", "train.bin", "a-images-idx3-ubyte.gz"])
def test_a_damaged_file_is_named(name, tmp_path):
    (tmp_path / name).write_text("not an image")
    with pytest.raises(UsageError, match=name):
        read(tmp_path)


@given(st.sampled_from(["test_batch.bin", "test.npz", "test-0.parquet", "t10k-images-idx3-ubyte"]), st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, name, data):
    path = tmp_path_factory.getbasetemp() / name
    idx = struct.pack(">4i", 0x803, 4, 32, 32) + PIXELS[:, 0].tobytes()
    WRITERS.get(name, lambda path: path.write_bytes(idx))(path)
    content = bytearray(path.read_bytes())
    start = data.draw(st.integers(-200, 200))  # the headers are at either end
    content[start : start + data.draw(st.integers(0, 8))] = data.draw(st.binary(max_size=8))
    path.write_bytes(content)
    with contextlib.suppress(UsageError):
        images = read(path)
        assert images.pixels.ndim == 4
        assert len(images.is_test) == len(images.pixels) > 0


def test_floats_are_scaled_and_rarer_endings_are_read(tmp_path):
    save(tmp_path / "1.tif", Image.fromarray(np.float32([[0.2, 1]])))
    save(tmp_path / "2.tif", Image.fromarray(np.float32([[51, 255]])))
    save(tmp_path / "3.pnm", Image.fromarray(np.uint8([[51, 255]])))
    assert read(tmp_path).pixels.reshape(3, 2).tolist() == [[51, 255]] * 3


@pytest.mark.parametrize("pixels", [np.float32([[-3, 3]]), np.int32([[-1000, 400]]), np.int32([[0, 70_000]])])
def test_pixels_beyond_a_known_range_are_refused(pixels, tmp_path):
    save(tmp_path / "1.tif", Image.fromarray(pixels))
    with pytest.raises(UsageError, match=f"pixels go from {pixels.min():g} to {pixels.max():g}"):
        read(tmp_path)


def test_twelve_bits_in_sixteen_are_pointed_out(tmp_path, caplog):
    save(tmp_path / "1.png", Image.fromarray(np.uint16([[0, 4095]])))
    assert read(tmp_path).pixels.max() == 15
    assert "reach only 4,095 of 65,535" in caplog.text
