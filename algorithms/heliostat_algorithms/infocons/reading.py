"""Clouds and meshes in the files that users keep them in."""

import codecs
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from heliostat_algorithms.common.extras import require
from heliostat_algorithms.common.named_files import NamedFile, refuse_beyond_limit
from heliostat_algorithms.infocons.clouds import Cloud
from heliostat_algorithms.infocons.evaluation import TRUE_PART
from heliostat_base.errors import UsageError
from heliostat_base.tables import first_column

_EXTRA = "point-clouds"
_TEXTS = (".xyz", ".pts", ".txt", ".csv", ".off", ".obj")  # the other formats are binary, or ASCII by definition
_HEADER_BYTES = 1 << 16
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_NUMBER = re.compile(r"\s*[-+−]?(?:[\d.,\s]+(?:e[-+]?\d+)?|nan|inf)\s*", re.IGNORECASE)


def read_clouds(files: Sequence[NamedFile], mesh_points: int) -> list[Cloud]:
    """Read every cloud. Skips stray files, and .txt lists of names beside other clouds or above class folders."""
    known = [file for file in files if file.suffix in _READERS]
    known = [file for file in known if file.suffix != ".txt"] or [file for file in known if file.label] or known
    if not known:
        raise UsageError(f"The data holds no clouds or meshes. The endings that are read: {' '.join(_READERS)}.")
    if known[0].encoding and not any(file.suffix in _TEXTS for file in known):
        raise UsageError(f"#encoding= does not apply to {known[0].path}. It is for {' '.join(_TEXTS)} files.")
    clouds = []
    for file in known:
        try:
            found = _READERS[file.suffix](file, mesh_points)
            clouds += _from_arrays(file, found if isinstance(found, Mapping) else {"points": found})
        except UsageError:
            raise
        except Exception as error:  # five libraries' failures on a damaged file share no base class
            raise UsageError(f"{file.path} cannot be read as {file.suffix}: {error}") from error
    return clouds


def _from_arrays(file: NamedFile, arrays: Mapping[str, np.ndarray]) -> list[Cloud]:
    def first(*names: str) -> Any:
        return arrays.get(first_column(names, arrays) or "")

    points = next(iter(arrays.values())) if len(arrays) == 1 else first("points", "data", "xyz", "x")
    if points is None or points.dtype.kind not in "iuf" or points.ndim not in (2, 3) or points.shape[-1] < 3:
        held = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise UsageError(f"{file.path} must hold points as (points, 3) or (clouds, points, 3). It holds {held}.")
    if points.ndim == 2:
        is_test = file.split != "train" if file.split else None
        return [Cloud(str(file.path), points[:, :3].copy(), file.label, is_test)]
    labels, names, tests, mask = first("label", "labels", "y"), first("class_names"), first("is_test"), first("mask")
    if labels is not None and labels.size != len(points):
        raise UsageError(f"{file.path} has {len(points):,} clouds, and labels of shape {labels.shape}.")
    if labels is not None:
        labels = labels.ravel().astype(str if labels.dtype.kind in "SU" else int)
        labels = (labels if names is None else names.astype(str)[labels]).tolist()
    is_test = file.split_of_batch != "train" if file.split_of_batch else None
    return [
        Cloud(
            f"{file.path}-{number}",
            cloud[:, :3],
            file.label if labels is None else labels[number],
            is_test if tests is None else bool(tests[number]),
            None if mask is None else np.where(mask[number] == -1, 0, TRUE_PART),  # ScanObjectNN's background is -1
        )
        for number, cloud in enumerate(points)
    ]


def _mesh(file: NamedFile, count: int) -> np.ndarray:
    """Sample `count` points from a mesh, by area. A file with no faces is a cloud."""
    trimesh = require("trimesh", extra=_EXTRA)
    content = _tidied(file) if file.suffix in (".off", ".obj") else file.read()
    scene = trimesh.load_scene(io.BytesIO(content), file_type=file.suffix[1:], process=False, skip_materials=True)
    shape = scene.to_geometry()
    if not len(getattr(shape, "faces", ())):
        return np.asarray(shape.vertices)
    return np.asarray(trimesh.sample.sample_surface(shape, count, seed=0)[0])


def _ply(file: NamedFile, count: int) -> np.ndarray:
    content = _tidied(file, rb"^\s*format\s+ascii")
    header, end, body = content.partition(b"end_header")
    content = re.sub(rb"[ \t]+(?=[\r\n])", b"", header) + end + body
    ply = require("plyfile", extra=_EXTRA).PlyData.read(io.BytesIO(content))
    if "vertex" not in ply:
        raise UsageError(f"{file.path} holds no vertices.")
    if "face" in ply and ply["face"].count:
        return _mesh(replace(file, read=lambda: content), count)
    return _coordinates(file, ply["vertex"].data)


def _pcd(file: NamedFile, _: int) -> np.ndarray:
    content = _tidied(file, rb"^\s*DATA\s+ascii")
    return _coordinates(file, require("pypcd4", extra=_EXTRA).PointCloud.from_fileobj(io.BytesIO(content)).pc_data)


def _tidied(file: NamedFile, sign_of_text: bytes = b"") -> bytes:
    """Read a file, giving a text one the plain line ends and single spaces that the libraries insist on."""
    content = file.read()
    if file.encoding and file.suffix in _TEXTS:
        content = file.decoded(content).encode()
    content = content.removeprefix(codecs.BOM_UTF8)
    if not re.search(sign_of_text, content[:_HEADER_BYTES].replace(b"\r", b"\n"), re.MULTILINE):
        return content
    return b"".join(b" ".join(words) + b"\n" for line in content.splitlines() if (words := line.split()))


def _coordinates(file: NamedFile, records: np.ndarray) -> np.ndarray:
    fields = records.dtype.names or ()
    axes = [first_column([axis], fields) for axis in "xyz"]
    if not all(axes):
        raise UsageError(f"{file.path} needs the fields x, y and z. It has {', '.join(fields)}.")
    return np.column_stack([records[str(axis)] for axis in axes])


def _las(file: NamedFile, _: int) -> np.ndarray:
    return require("laspy", extra=_EXTRA).read(io.BytesIO(file.read())).xyz


def _kitti(file: NamedFile, _: int) -> np.ndarray:
    return np.frombuffer(file.read(), "<f4").reshape(-1, 4)


def _text(file: NamedFile, _: int) -> np.ndarray:
    """Read the columns x, y and z of a header, or the first three. With semicolons, a comma is a decimal point."""
    lines = file.decoded(file.read()).splitlines()
    lines = [line for line in lines if line.strip(' \t,;"')]
    separator = next((mark for mark in ";," if lines and mark in lines[-1]), None)
    rows = (re.split(separator or "[ \t]+", line.replace('"', "").strip()) for line in lines)
    columns = [0, 1, 2]
    for start, cells in enumerate(rows):
        names = [cell.strip(" /#").casefold() for cell in cells if cell.strip(" /#") or separator]
        if {"x", "y", "z"} <= set(names):
            columns = [names.index(axis) for axis in "xyz"]
        # Titles, and the count that starts a .pts file, come first. A damaged first point must not pass for one.
        elif sum(bool(_NUMBER.fullmatch(cell)) for cell in cells[:3]) > 1:
            return _points(lines[start:], separator, columns)
    raise UsageError(f"{file.path} has no line that starts with three numbers.")


def _points(lines: list[str], separator: str | None, columns: list[int]) -> np.ndarray:
    if error := next(filter(None, map(_SPREADSHEET_ERROR.match, lines)), None):  # NumPy would take it for a comment
        raise ValueError(f"{error[0]!r} is not a number")
    lines = [line.replace(",", ".") for line in lines] if separator == ";" else lines
    if separator:
        lines = [re.sub(r'\s+"', '"', line) if '"' in line else line for line in lines]
    return np.loadtxt(lines, delimiter=separator, usecols=columns, ndmin=2, quotechar='"')


def _numpy(file: NamedFile, _: int) -> Any:
    return np.load(io.BytesIO(file.read()), allow_pickle=False) if file.suffix == ".npy" else file.arrays()


def _hdf5(file: NamedFile, _: int) -> dict[str, np.ndarray]:
    with require("h5py", extra=_EXTRA).File(io.BytesIO(file.read())) as opened:
        known = "data", "points", "label", "labels", "mask"
        wanted = {name: opened[name] for name in opened if name.lower() in known}
        refuse_beyond_limit(file.path, sum(each.nbytes for each in wanted.values()))
        return {name: each[()] for name, each in wanted.items()}


_READERS: dict[str, Callable[[NamedFile, int], Any]] = {
    **dict.fromkeys((".off", ".obj", ".stl"), _mesh),
    **dict.fromkeys((".xyz", ".pts", ".txt", ".csv"), _text),
    **dict.fromkeys((".npy", ".npz"), _numpy),
    **dict.fromkeys((".h5", ".hdf5"), _hdf5),
    **dict.fromkeys((".las", ".laz"), _las),
    ".ply": _ply,
    ".pcd": _pcd,
    ".bin": _kitti,
}
