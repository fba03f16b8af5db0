"""Clouds and meshes, as other programs write them."""

import shutil
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heliostat.data.sources import list_files
from heliostat_algorithms.common import named_files as trees
from heliostat_algorithms.infocons.reading import read_clouds
from heliostat_base.errors import UsageError
from support.outside_data import outside

h5py, laspy, plyfile, pypcd4, trimesh = map(pytest.importorskip, ("h5py", "laspy", "plyfile", "pypcd4", "trimesh"))
POINTS = np.random.default_rng(0).normal(size=(30, 3)).round(2)
SIX = np.hstack([POINTS, POINTS])


def read(source):
    return read_clouds(trees.named_files(list_files(source)), 2000)


def write_ply(path, **options):
    vertices = np.rec.fromarrays(SIX.T[:4].astype("f4"), names="x,y,z,intensity")
    plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")], **options).write(path)


def write_las(path):
    las = laspy.create()
    las.xyz = POINTS
    las.write(path)


WRITERS = {
    "ascii.ply": lambda path: write_ply(path, text=True),
    "big.PLY": lambda path: write_ply(path, byte_order=">"),
    "a.pcd": lambda path: pypcd4.PointCloud.from_xyz_points(POINTS).save(path),
    "a.las": write_las,
    "a.laz": write_las,
    "a.bin": lambda path: SIX[:, :4].astype("<f4").tofile(path),
    "a.npy": lambda path: np.save(path, SIX),
    "a.xyz": lambda path: np.savetxt(path, POINTS),
    "a.txt": lambda path: np.savetxt(path, SIX, delimiter=", "),
    "a.pts": lambda path: np.savetxt(path, POINTS, header="30", comments=""),
    "a.csv": lambda path: path.write_text(
        "Scan\n\nX;Y;Z\n" + "\n".join(";".join(map(str, p)) for p in POINTS).replace(".", ",")
    ),
    "named.csv": lambda path: np.savetxt(path, POINTS[:, ::-1], '"%f"', ",", header="z,y,x", comments=""),
    "cloudcompare.txt": lambda path: np.savetxt(path, SIX, header="//X Y Z R G B", comments=""),
    "a.obj": lambda path: np.savetxt(path, POINTS, fmt="v %f %f %f"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_points(name, tmp_path):
    WRITERS[name](tmp_path / name)
    (cloud,) = read(tmp_path / name)
    np.testing.assert_allclose(cloud.points, POINTS, atol=1e-6)


AS_TEXT = {name: WRITERS[name] for name in ("ascii.ply", "a.xyz", "a.txt", "a.pts", "a.csv", "named.csv", "a.obj")} | {
    "a.pcd": lambda path: pypcd4.PointCloud.from_xyz_points(POINTS).save(path, pypcd4.Encoding.ASCII)
}


@pytest.mark.parametrize("name", AS_TEXT)
@pytest.mark.parametrize(("old", "new"), [("\n", " \n"), ("\n", "\t\r\n"), ("\n", "\r"), (" ", "   "), (" ", "\t")])
def test_white_space_in_a_text_file_changes_no_point(name, old, new, tmp_path):
    AS_TEXT[name](path := tmp_path / name)
    path.write_bytes(path.read_text().replace(old, new).encode("utf-8-sig"))
    np.testing.assert_allclose(read(path)[0].points, POINTS, atol=1e-6)


def test_fields_are_found_in_any_letter_case(tmp_path):
    pypcd4.PointCloud.from_points(POINTS, tuple("ZYX"), [np.float64] * 3).save(tmp_path / "a.pcd")
    assert read(tmp_path / "a.pcd")[0].points.tolist() == POINTS[:, ::-1].tolist()
    pypcd4.PointCloud.from_points(POINTS, tuple("xyw"), [np.float64] * 3).save(tmp_path / "a.pcd")
    with pytest.raises(UsageError, match="It has x, y, w"):
        read(tmp_path / "a.pcd")


@pytest.mark.parametrize("suffix", ["off", "obj", "stl", "ply"])
def test_a_mesh_is_sampled_by_area(suffix, tmp_path):
    trimesh.creation.box((2, 2, 8)).export(path := tmp_path / f"box.{suffix}")
    if suffix == "off":
        path.write_text(path.read_text().replace("OFF\n", "OFF", 1))  # as in ModelNet
    points = np.abs(read(path)[0].points) / [1, 1, 4]
    np.testing.assert_allclose(points.max(axis=1), 1, atol=1e-6)
    assert (points[:, 2] > 0.9999).mean() == pytest.approx(8 / 72, abs=0.02)


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_folders_name_the_class_and_the_split(packing, tmp_path):
    for name in ("Net/cup/train/1.txt", "Net/cup/Test/2.txt", "Net/test/mug/3.txt"):
        (tmp_path / "data" / name).parent.mkdir(parents=True)
        np.savetxt(tmp_path / "data" / name, POINTS)
    (tmp_path / "data/names.txt").write_text("cup\nmug\n")
    (tmp_path / "data/Net/cup/Thumbs.db").write_text("")
    source = shutil.make_archive(tmp_path / "packed", packing, tmp_path / "data") if packing else tmp_path / "data"
    assert [(each.label, each.is_test) for each in read(source)] == [("cup", True), ("cup", False), ("mug", True)]


def test_hdf5_files_bring_labels_the_split_and_a_mask(tmp_path):
    for name in ("ply_data_train0.h5", "ply_data_test0.h5"):
        with h5py.File(tmp_path / name, "w") as file:
            file.update(data=[POINTS, -POINTS], label=np.uint8([[4], [0]]), mask=np.tile(np.arange(30) - 1, (2, 1)))
    clouds = read(tmp_path)
    assert [(each.label, each.is_test) for each in clouds] == [(4, True), (0, True), (4, False), (0, False)]
    assert clouds[0].parts[:3].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("name", "message"),
    [(f"a.{suffix}", f"a.{suffix} ") for suffix in ("ply", "pcd", "las", "bin", "npy", "h5", "xyz", "off", "zip")]
    + [("a.doc", "no clouds or meshes")],
)
def test_a_damaged_file_is_named(name, message, tmp_path):
    (tmp_path / name).write_text("not a cloud")
    with pytest.raises(UsageError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize("first", ["n/a,2,3", ",2,3", "1,about 2,3", "1,2,−3", "#DIV/0!,2,3", '"1,000.5",2,3'])
def test_a_damaged_first_point_is_not_taken_for_a_title(first, tmp_path):
    (tmp_path / "a.csv").write_text(f"x,y,z\n{first}\n4,5,6\n7,8,9\n")
    with pytest.raises(UsageError, match=r"a\.csv cannot be read"):
        read(tmp_path / "a.csv")


@given(
    points=st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 3), min_size=3, max_size=6),
    separator=st.sampled_from([" ", "\t", ",", ", ", ";"]),
    order=st.permutations([0, 1, 2]),
    title=st.sampled_from(["", "Scan 7 of 12\n", "3\n"]),
)
def test_points_as_text_read_back(points, separator, order, title):
    rows = [["XYZ"[axis] for axis in order], *([repr(point[axis]) for axis in order] for point in points)]
    text = title + "\n".join(map(separator.join, rows))
    content = (text.replace(".", ",") if separator == ";" else text).encode()
    (cloud,) = read_clouds([trees.NamedFile(PurePosixPath("a.csv"), lambda: content)], 0)
    assert cloud.points.tolist() == list(map(list, points))


def test_an_archive_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.xyz").write_text("0 0 0\n" * 10_000)
    monkeypatch.setattr(trees, "MAX_BYTES", 10_000)
    with pytest.raises(UsageError, match="unpacks to more"):
        read(shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "data"))


def test_the_princeton_benchmark():
    folder = Path(outside("psb_parts"))
    assert [each.label for each in read(folder / "meshes.tar.gz")] == ["Bearing", "FourLeg", "Octopus"]
    clouds = read(folder / "psb_1024.npz")
    assert (len({each.label for each in clouds}), sum(each.is_test for each in clouds)) == (19, 95)


def test_text_is_read_in_the_encoding_that_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("höhe,x,y,z\n9,1,2,3\n", "utf-16")
    (tmp_path / "b.off").write_text("OFF\n1 0 0\n1 2 3\n", "utf-16")
    np.save(tmp_path / "c.npy", [[1, 2, 3]])
    archive = shutil.make_archive(tmp_path / "packed" / "a", "zip", tmp_path, "a.csv")
    for source in tmp_path / "a.csv", tmp_path / "b.off", archive:
        assert read(f"{source}#encoding=utf-16")[0].points.tolist() == [[1, 2, 3]]
    with pytest.raises(UsageError, match=r"a\.csv is not UTF-8 text\. Add its encoding"):
        read(tmp_path / "a.csv")
    with pytest.raises(UsageError, match=r"#encoding= does not apply to c\.npy"):
        read(f"{tmp_path}/c.npy#encoding=utf-16")
