"""Labelled images in the files that users keep them in."""

import gzip
import io
import logging
import pickle
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image, ImageOps
from pyarrow import parquet

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.images import Images, as_floats
from heliostat_algorithms.common.named_files import NamedFile, refuse_beyond_limit
from heliostat_base.errors import UsageError
from heliostat_base.images import grey_or_rgb
from heliostat_base.tables import as_words, first_column, refuse_pickled_columns

_PICTURES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".webp",
    ".gif",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".pbm",
    ".pnm",
    ".jfif",
    ".jp2",
    ".avif",
)
_CIFAR = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_IDX = re.compile(r".*images[-.]idx3-ubyte(\.gz)?")
_PARQUET_COLUMNS = ("image", "img", "bytes"), ("label", "fine_label", "labels", "class")
_IDS = ("id", "ids", "image_id")
_DAMAGED = (OSError, EOFError, ValueError, KeyError, zlib.error, zipfile.BadZipFile, pickle.UnpicklingError)


def read_images(
    files: Sequence[NamedFile], size: int | None = None, *, allow_pickle: bool = False, by_folder: bool = True
) -> Images:
    """Read labelled images. Files named test, t10k or val, or in such a folder, are the test images.

    Without `by_folder`, a picture's folder says nothing of its class.
    """
    parts: list[Images] = []
    for file in files:
        try:
            parts += _batches(file, files, size, allow_pickle)
        except UsageError:
            raise
        except (*_DAMAGED, pa.ArrowException) as error:
            raise UsageError(f"{file.path} is damaged, or not what its name says: {error}") from error
    if not parts:
        return _folders(files, size, by_folder)
    if len({(part.pixels.shape[1:], part.labels is None) for part in parts}) > 1:
        raise UsageError("The files' images differ in shape, or only some have labels. For the first, pass size.")
    pixels = [part.pixels for part in parts]
    if len({each.dtype for each in pixels}) > 1:
        pixels = [as_floats(torch.from_numpy(each)).numpy() for each in pixels]
    labels = [part.labels for part in parts if part.labels is not None]
    tests = np.concatenate([part.is_test for part in parts])
    names = [name for part in parts for name in part.names or []]
    return Images(
        np.concatenate(pixels),
        np.concatenate(labels) if labels else None,
        tests,
        names if len(names) == len(tests) else None,
    )


def _batches(file: NamedFile, files: Sequence[NamedFile], size: int | None, allow_pickle: bool) -> Iterator[Images]:
    name = file.path.name.lower()
    place = str(file.path)
    is_test = file.split_of_batch in ("test", "validation")
    if _IDX.fullmatch(name):
        wanted = name.replace("images", "labels").replace("idx3", "idx1")
        beside = [each for each in files if each.path.parent == file.path.parent and each.path.name.lower() == wanted]
        yield Images.of(_idx(file), _idx(beside[0]) if beside else None, is_test, size, place)
    elif _CIFAR.fullmatch(name):
        rows, labels = _cifar_binary(file) if file.suffix else _cifar_pickle(file, allow_pickle)
        yield Images.of(rows.reshape(-1, 3, 32, 32), labels, is_test, size, place)
    elif file.suffix == ".npz":
        arrays = {as_words(key): value for key, value in file.arrays().items()}
        halves = {"_train": False, "_test": True} if "x_train" in arrays else {"": is_test}
        for end, tests in halves.items():
            pixels = next((arrays[key + end] for key in ("x", "images", "data") if key + end in arrays), None)
            labels = next((arrays[key + end] for key in ("y", "labels", "label") if key + end in arrays), None)
            if pixels is not None:
                ids = next((arrays[key + end] for key in _IDS if key + end in arrays), None)
                yield _named(Images.of(pixels, labels, tests, size, place), ids, place)
            elif not end:
                raise UsageError(
                    f"{place} holds {', '.join(arrays)}. Save x and y, or x_train, y_train, x_test, y_test."
                )
    elif file.suffix == ".parquet":
        yield _parquet(file, is_test, size)


def _named(images: Images, ids: Any, place: str) -> Images:
    if ids is not None and np.shape(ids) != images.is_test.shape:
        raise UsageError(f"{place} has {len(images.pixels):,} images, and {np.size(ids):,} ids.")
    return images if ids is None else replace(images, names=list(map(str, ids)))


def _idx(file: NamedFile) -> np.ndarray:
    stream: Any = gzip.open(io.BytesIO(file.read())) if file.suffix == ".gz" else io.BytesIO(file.read())  # noqa: SIM115
    magic = stream.read(4)
    if magic not in (b"\0\0\x08\x01", b"\0\0\x08\x03"):
        raise UsageError(f"{file.path} is not an IDX file of bytes.")
    shape = np.frombuffer(stream.read(4 * magic[3]), ">u4").tolist()
    size = int(np.prod(shape, dtype=float))
    refuse_beyond_limit(file.path, size)
    return np.frombuffer(stream.read(size), np.uint8).reshape(shape)


def _cifar_binary(file: NamedFile) -> tuple[np.ndarray, Any]:
    """Read CIFAR's binary format. CIFAR-100 (train.bin, test.bin) has a coarse label before the fine one."""
    label_bytes = 1 if "batch" in file.path.name.lower() else 2
    records = np.frombuffer(file.read(), np.uint8).reshape(-1, label_bytes + 3072)
    return records[:, label_bytes:], records[:, label_bytes - 1].astype(int)


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = {"ndarray": np.ndarray, "dtype": np.dtype, "_reconstruct": np.empty(0).__reduce__()[0]}
        if module.partition(".")[0] != "numpy" or name not in known:
            raise pickle.UnpicklingError(f"it names {module}.{name}, and only arrays are loaded")
        return known[name]


def _cifar_pickle(file: NamedFile, allowed: bool) -> tuple[np.ndarray, Any]:
    if not allowed:
        raise UsageError(f"{file.path} is a pickle. Use CIFAR's binary version, or pass allow_pickle=true.")
    batch = _ArraysOnly(io.BytesIO(file.read()), encoding="bytes").load()
    return batch[b"data"], np.array(batch[b"labels" if b"labels" in batch else b"fine_labels"])


def _parquet(file: NamedFile, is_test: bool, size: int | None) -> Images:
    source = parquet.ParquetFile(io.BytesIO(file.read()))
    refuse_pickled_columns(source.schema_arrow, file.path)
    image, label, key = (first_column(usual, source.schema_arrow.names) for usual in (*_PARQUET_COLUMNS, _IDS))
    if not image:
        raise UsageError(f"{file.path} needs a column of encoded images called {' or '.join(_PARQUET_COLUMNS[0])}.")
    table = source.read([name for name in (image, label, key) if name])
    cells = [cell["bytes"] if isinstance(cell, dict) else cell for cell in table[image].to_pylist()]
    if (label and table[label].null_count) or not all(isinstance(cell, bytes) for cell in cells):
        raise UsageError(f"{file.path}: a row lacks its label, or the bytes of its image.")
    pixels = _decode([(f"{file.path}, row {row}", cell) for row, cell in enumerate(cells, 1)], size)
    images = Images.of(pixels, np.array(table[label].to_pylist()) if label else None, is_test, size, str(file.path))
    return _named(images, table[key].to_pylist() if key else None, str(file.path))


def _decode(encoded: Sequence[tuple[str, bytes]], size: int | None) -> np.ndarray:
    """Decode pictures with the channels first: grey if all are, and else RGB. Transparency becomes white."""
    arrays: list[np.ndarray] = []
    peaks = []  # of the pictures with 16 bits
    for place, content in encoded:
        with refusing(f"{place} is not an image that can be read", OSError, ValueError, Image.DecompressionBombError):
            picture = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
            if picture.mode.startswith("I"):
                peaks.append(np.asarray(picture).max())
            elif picture.has_transparency_data:
                picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
            picture = grey_or_rgb(picture)
        picture = picture.resize((size, size), Image.Resampling.BOX) if size else picture
        arrays.append(np.atleast_3d(np.asarray(picture)))
        if arrays[-1].shape[:2] != arrays[0].shape[:2]:
            raise UsageError(f"{place} is not of the size of the images before it. Pass size=N to resize them all.")
        refuse_beyond_limit(place, arrays[-1].size * len(encoded))
    if not arrays:
        raise UsageError("The data holds no images: no pictures, and no IDX, CIFAR, .npz or Parquet files.")
    if peaks and max(peaks) < 1 << 12:
        logging.getLogger("heliostat").warning(
            f"The 16-bit pictures reach only {max(peaks):,} of 65,535, so they are read as nearly black. "
            "Scale them to the full range."
        )
    shape = (*arrays[0].shape[:2], max(each.shape[2] for each in arrays))
    return np.stack([np.broadcast_to(each, shape) for each in arrays]).transpose(0, 3, 1, 2)


def _folders(files: Sequence[NamedFile], size: int | None, by_folder: bool) -> Images:
    """Read a folder for each class. TinyImageNet lists the classes of val/ in a file, and test/ has none."""
    lines = [line for file in files if file.path.name == "val_annotations.txt" for line in file.read().splitlines()]
    listed = {cells[0]: cells[1] for cells in (line.decode().split() for line in lines) if len(cells) > 1}
    pictures = [file for file in files if file.suffix in _PICTURES and not (listed and file.split == "test")]
    labels = [listed.get(file.path.name, file.label) if file.split == "validation" else file.label for file in pictures]
    labels = labels if by_folder else []
    if None in labels and any(labels):
        raise UsageError(f"{pictures[labels.index(None)].path} has no class, and others have. Put it in its folder.")
    held_out = "test" if any(file.split == "test" for file in pictures) else "validation"
    pixels = _decode([(str(file.path), file.read()) for file in pictures], size)
    images = Images.of(pixels, np.array(labels) if any(labels) else None, False, size, "The folder")
    is_test = np.array([file.split == held_out for file in pictures])
    return replace(images, is_test=is_test, names=[str(file.path) for file in pictures])
