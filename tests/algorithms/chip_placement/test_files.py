"""Bookshelf and LEF/DEF files: known wirelengths, spellings that mean the same, round trips, and faults."""

import contextlib
import gzip
import re
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heliostat.data.sources import list_files
from heliostat_algorithms.chip_placement.baselines import at_random, by_descent
from heliostat_algorithms.chip_placement.config import LayoutConfig, SamplingConfig
from heliostat_algorithms.chip_placement.legaliser import legalise, refine
from heliostat_algorithms.chip_placement.obstacles import tiling
from heliostat_algorithms.chip_placement.potentials import spread
from heliostat_algorithms.chip_placement.reading import read_design
from heliostat_algorithms.chip_placement.reduction import Reduction
from heliostat_algorithms.common.named_files import NamedFile, named_files
from heliostat_base.errors import UsageError
from support.outside_data import outside

ROW = "CoreRow Horizontal\n Coordinate : {}\n Height : 10\n Sitespacing : 2\n SubrowOrigin : 0 NumSites : 20\nEnd\n"
BOOKSHELF = {
    "d.aux": "RowBasedPlacement : d.nodes d.nets d.wts d.pl d.scl\n",
    "d.nodes": "UCLA nodes 1.0\nNumNodes : 4\na 8 20\nb 4 10\nrock 6 10 terminal\npad 1 1 terminal_NI\n",
    "d.nets": "NumNets : 2\nNumPins : 4\nNetDegree : 2 n0\n a I : 2 5\n b O : 0 0\nNetDegree : 2\n b I\n pad O\n",
    "d.pl": "UCLA pl 1.0\na 0 0 : E\nb 30 20 : N\nrock 20 10 : N /FIXED\npad 39 39 : N /FIXED_NI\n",
    "d.scl": "NumRows : 4\n" + "".join(ROW.format(10 * row) for row in range(4)),
}
FLOORPLAN = {
    "f.blocks": "a hardrectilinear 4 (0, 0) (0, 4) (6, 4) (6, 0)\nb softrectangular 32 2.0 3.0\np terminal\n",
    "f.nets": "NetDegree : 3\na B : %50.0 %-25.0\nb B\np B\n",
    "f.pl": "a 0 0\nb 0 4\np 9 9\n",
}
LEF_DEF = {
    "cells.lef": """VERSION 5.8 ; UNITS DATABASE MICRONS 1000 ; END UNITS MANUFACTURINGGRID 0.005 ;
PROPERTYDEFINITIONS MACRO note STRING ; END PROPERTYDEFINITIONS
LAYER m1 TYPE ROUTING ; END m1 VIA v DEFAULT LAYER m1 ; RECT 0 0 9 9 ; END v
SITE core CLASS CORE ; SIZE 0.5 BY 2 ; END core
MACRO ram CLASS BLOCK ; ORIGIN 1 0 ; SIZE 8 BY 4 ; # a comment ; MACRO
  PIN q DIRECTION OUTPUT ; PORT LAYER m1 ; RECT 6 3 7 4 ; END END q
  PIN d PORT LAYER m1 ; RECT MASK 1 -1 0 0 1 ; END END d
  OBS LAYER m1 ; RECT 0 0 7 4 ; END
END ram
END LIBRARY""",
    "top.def": """VERSION 5.8 ; DESIGN top ; UNITS DISTANCE MICRONS 1000 ;
DIEAREA ( 0 0 ) ( 20000 20000 ) ;
COMPONENTS 4 ;
- u\\[0\\] ram + PLACED ( 0 0 ) N + WEIGHT 3 ;
- u1 ram + SOURCE USER + FIXED ( 10000 0 ) W ;
- u2 ram + UNPLACED ;
- u3 ram ;
END COMPONENTS
PINS 2 ;
- clk + NET clk + LAYER m1 ( -5 -5 ) ( 5 5 ) + PLACED ( 0 9000 ) N ;
- VDD + NET VDD + SPECIAL ;
END PINS
BLOCKAGES 1 ; - PLACEMENT RECT ( 0 16000 ) ( 4000 20000 ) ; END BLOCKAGES
SPECIALNETS 1 ; - VDD ( * VDD ) ; END SPECIALNETS
NETS 2 ;
- n ( u1 d ) ( u\\[0\\] q ) + ROUTED m1 ( 1 1 ) ( 2 * ) ;
- clk ( PIN clk ) ( PIN VDD ) ( u1 q ) ;
END NETS
END DESIGN
""",
}
DESIGNS = {"bookshelf": BOOKSHELF, "floorplan": FLOORPLAN, "lef_def": LEF_DEF}


def read(texts, **layout):
    contents = {name: text.encode() if isinstance(text, str) else text for name, text in texts.items()}
    files = [NamedFile(PurePosixPath(name), partial(bytes, content)) for name, content in contents.items()]
    return read_design(files, LayoutConfig(**layout))


def test_a_placement_by_hand():
    circuit = (design := read(BOOKSHELF)).circuit
    # Facing east, a is 20 by 8 and its pin is at (15, 2). b's is at (32, 25), and the pad's at (39.5, 39.5).
    assert (circuit.hpwl(), circuit.die.tolist(), circuit.grid.tolist()) == (40 + 22, [[0, 0], [40, 40]], [2, 10])
    assert (circuit.obstacles.tolist(), circuit.pin_objects.tolist(), design.warnings) == (
        [0, 0, 1, 0],
        [1, 0, 3, 1],
        [],
    )


def test_a_floorplan_by_hand():
    circuit = read(FLOORPLAN, white_space=144 / 56 - 1).circuit
    assert (circuit.sizes.tolist(), circuit.hpwl()) == ([[6, 4], [8, 4], [0, 0]], 5 + 8)
    np.testing.assert_allclose(circuit.die, [[0, 0], [12, 12]])


def test_lef_and_def_by_hand():
    circuit = read(LEF_DEF).circuit
    # u0's q is at (7.5, 3.5). u1 faces west, with d at (13.5, 0.5) and q at (10.5, 7.5).
    assert (circuit.hpwl(), circuit.grid.tolist()) == (9000 + 12_000, [5, 5])
    assert (circuit.movable.sum(), circuit.obstacles.sum(), circuit.pin_objects[0]) == (3, 2, 0)
    rows = "".join(f"ROW r core 1000 {y} N DO 30 BY 1 STEP 500 0 ;\n" for y in (2000, 16000))
    with_rows = LEF_DEF | {"top.def": LEF_DEF["top.def"].replace("COMPONENTS 4", rows + "COMPONENTS 4")}
    assert read(with_rows).circuit.die.tolist() == [[1000, 2000], [16_000, 18_000]]


@pytest.mark.parametrize("texts", DESIGNS.values(), ids=DESIGNS)
@pytest.mark.parametrize(
    "respell",
    [
        lambda name, text: (name, "\ufeff# made by hand\r\n\r\n" + text.replace("\n", " \r\n")),
        lambda name, text: (name, text.replace("\n", "\r")),
        lambda name, text: (name.upper(), text.replace(" ", "\t")),
        lambda name, text: (f"{name}.gz", gzip.compress(text.encode())),
        lambda name, text: (
            f"in/a folder/{name}",
            text.replace(" : ", ":").replace("UCLA nodes 1.0", "").encode() + b"#\xe9",
        ),
    ],
)
def test_other_spellings_read_alike(texts, respell):
    np.testing.assert_equal(vars(read(dict(map(respell, texts, texts.values()))).circuit), vars(read(texts).circuit))


@pytest.mark.parametrize("texts", DESIGNS.values(), ids=DESIGNS)
@pytest.mark.parametrize("seed", range(3))
def test_a_written_placement_reads_back_legal_and_as_long(texts, seed, tmp_path):
    design, rng = read(texts, white_space=2, rotate=True), np.random.default_rng(seed)
    start = at_random(
        design.circuit.turned(design.circuit.movable & (rng.random(len(design.circuit.names)) < 0.5)), rng
    )
    design.write(placed := legalise(start, 10_000, rng), tmp_path)
    (written,) = tmp_path.iterdir()
    name = next(name for name in texts if name.endswith(written.suffix))
    again = read(texts | {name: written.read_text()}, white_space=2).circuit
    assert (again.fault(), again.hpwl()) == (None, placed.hpwl())
    np.testing.assert_equal([again.corners, again.sizes], [placed.corners, placed.sizes])
    assert texts is not LEF_DEF or "+ WEIGHT 3 ;\n- u1 ram + SOURCE USER + FIXED ( 10000 0 ) W ;" in written.read_text()


def test_a_blockage_around_a_fixed_macro_leaves_room_for_the_others():
    halo = LEF_DEF["top.def"].replace("( 0 16000 ) ( 4000 20000 )", "( 9000 0 ) ( 15000 7000 )")
    circuit, rng = read(LEF_DEF | {"top.def": halo}).circuit, np.random.default_rng(0)
    assert circuit.sizes[circuit.obstacles].prod(1).sum() == 6000 * 7000 + 4000 * 1000
    assert legalise(at_random(circuit, rng), 10_000, rng).fault() is None


def test_a_tools_extension_in_a_lef_file_is_passed_over():
    extended = LEF_DEF["cells.lef"].replace("MACRO ram", 'BEGINEXT "tag" CREATOR "tool" ENDEXT MACRO ram')
    np.testing.assert_equal(vars(read(LEF_DEF | {"cells.lef": extended}).circuit), vars(read(LEF_DEF).circuit))


# Each row's left end, sites and orientation, by its height. One is short, and one is missing.
ROWS = {1100 + 2000 * n: (700, 30, "FS" if n % 2 else "N") for n in (0, 1, 2, 3, 5, 6)} | {15_100: (4700, 9, "FS")}
WITH_CELLS = {
    "cells.lef": LEF_DEF["cells.lef"].replace(
        "END LIBRARY", "MACRO inv CLASS CORE ; SIZE 1.5 BY 2 ; PIN a PORT RECT 0 0 0.2 0.4 ; END END a END inv"
    ),
    "top.def": "UNITS DISTANCE MICRONS 1000 ; DIEAREA ( 0 0 ) ( 20000 20000 ) ;\n"
    + "".join(f"ROW r{y} core {x} {y} {way} DO {count} BY 1 STEP 500 0 ;\n" for y, (x, count, way) in ROWS.items())
    + "COMPONENTS 15 ;\n- m ram ;\n- tap inv + FIXED ( 700 1100 ) N ;\n- east inv + PLACED ( 5 5 ) E ;\n"
    + "".join(f"- c{n} inv ;\n" for n in range(12))
    + "END COMPONENTS\nNETS 12 ;\n"
    + "".join(f"- n{n} ( c{n} a ) ( m q ) ;\n" for n in range(12))
    + "END NETS\n",
}


@pytest.mark.parametrize("layout", [{}, {"rotate": True}, {"die": (0, 0, 14_321, 19_000)}])
def test_cells_are_written_on_the_sites_of_rows_and_face_as_those_do(layout, tmp_path):
    design, rng = read(WITH_CELLS, **layout), np.random.default_rng(0)
    problem = Reduction.of(design.circuit, LayoutConfig(**layout))
    placed = refine(legalise(at_random(problem.circuit, rng), 50_000, rng), 2000, rng)
    design.write(problem.restored(placed), tmp_path)
    text = (tmp_path / "placement.def").read_text()
    cells = re.findall(r"inv \+ PLACED \( (\d+) (\d+) \) (\w+)", text)
    assert len(cells) == 13
    for x, y, way in cells:
        left, count, row_way = ROWS[int(y)]
        assert int(x) in range(left, left + 500 * (count - 2), 500)
        assert way in {"N": ("N", "FN"), "FS": ("FS", "S")}[row_way]
    again = read(WITH_CELLS | {"top.def": text}, **layout).circuit
    assert (again.fault(), again.hpwl()) == (None, placed.hpwl())


def test_cells_that_only_guided_the_macros_are_written_as_unplaced(tmp_path):
    pytest.importorskip("pymetis")
    layout, rng = {"cells": "cluster", "clusters": 2}, np.random.default_rng(0)
    design = read(WITH_CELLS, **layout)
    problem = Reduction.of(design.circuit, LayoutConfig(**layout))
    design.write(problem.restored(legalise(problem.settled(at_random(problem.circuit, rng)), 1000, rng)), tmp_path)
    statuses = re.findall(r"(ram|inv) \+ (\w+)", (tmp_path / "placement.def").read_text())
    assert statuses == [("ram", "PLACED"), ("inv", "FIXED"), *[("inv", "UNPLACED")] * 13]


def test_cells_without_sites_are_refused_or_warned_of():
    unknown = WITH_CELLS | {"top.def": WITH_CELLS["top.def"].replace(" core ", " unit ")}
    with pytest.raises(UsageError, match="size of the rows' site unit"):
        read(unknown)
    assert read(unknown, cells="drop").circuit.grid.tolist() == [5, 5]
    (warning,) = read(WITH_CELLS | {"top.def": re.sub("ROW.*", "", WITH_CELLS["top.def"])}).warnings
    assert "no rows" in warning


@given(st.lists(st.lists(st.integers(0, 6), min_size=4, max_size=4), max_size=5), st.booleans())
def test_tiles_cover_each_wanted_square_once(numbers, is_outside):
    def cover(boxes):
        counts = np.zeros((6, 6), int)
        for (left, bottom), (right, top) in boxes.astype(int):
            counts[left:right, bottom:top] += 1
        return counts

    boxes = np.sort(np.reshape(numbers, (-1, 2, 2)), 1)
    tiles = tiling(boxes, np.array([[0, 0], [6, 6]]) if is_outside else None)
    np.testing.assert_equal(cover(tiles), (cover(boxes) > 0) != is_outside)


def test_wrong_counts_only_warn():
    design = read(BOOKSHELF | {"d.nets": BOOKSHELF["d.nets"].replace(": 2", ": 3", 2)})
    assert design.warnings == [
        "The header gives 3 nets, and the file has 2.",
        "1 nets have another number of pins than their NetDegree.",
    ]


@pytest.mark.parametrize(
    ("texts", "name", "old", "new", "message"),
    [
        (BOOKSHELF, "d.nets", " b I", " c I", r"d.nets, line 7: .* no node or block c"),
        (BOOKSHELF, "d.nets", BOOKSHELF["d.nets"], "", "d.nets has no nets"),
        (BOOKSHELF, "d.nodes", "b 4", "a 4", "used twice"),
        (BOOKSHELF, "d.nodes", "b 4", "b nan", "line 4"),
        (BOOKSHELF, "d.pl", ": E", ": Q", "none of the orientations"),
        (BOOKSHELF, "d.pl", "pad 39", "#", "pad has no position"),
        (BOOKSHELF, "d.aux", "d.scl", "e.scl", "e.scl, which is not beside it"),
        (BOOKSHELF, "d.aux", "d.scl", "", "layout.die"),
        (BOOKSHELF | FLOORPLAN | {"d.def": ""}, "d.aux", "", "", "layout.circuit, among d.aux, d.def"),
        (LEF_DEF, "top.def", "u3 ram", "u3 rom", "line 7: .* size of rom"),
        (LEF_DEF, "top.def", "u1 d", "u1 z", "no pin z"),
        (LEF_DEF, "top.def", "END NETS\nEND DESIGN", "", "cut short in NETS"),
        (LEF_DEF, "top.def", "( 20000 20000 )", "( 0 9 ) ( 5 9 ) ( 5 5 ) ( 9 5 ) ( 9 0 )", "no rectangle"),
    ],
)
def test_a_fault_is_named(texts, name, old, new, message):
    with pytest.raises(UsageError, match=message):
        read(texts | {name: texts[name].replace(old, new)})


@given(st.sampled_from(list(DESIGNS)), st.data())
def test_a_damaged_file_is_read_or_refused(kind, data):
    name = data.draw(st.sampled_from(list(DESIGNS[kind])))
    words = DESIGNS[kind][name].split(" ")
    start = data.draw(st.integers(0, len(words)))
    words[start : start + data.draw(st.integers(0, 40))] = data.draw(
        st.lists(st.sampled_from([*words, "-1", "1e999", "\n"]), max_size=2)
    )
    with contextlib.suppress(UsageError):
        circuit = read(DESIGNS[kind] | {name: " ".join(words)}).circuit
        assert circuit.movable.any()
        assert np.isfinite(circuit.corners[circuit.fixed]).all()


@cache
def archive(name):
    path = Path(outside(f"placement/{name}.tar.gz"))
    return named_files(list_files(path))


def benchmark(name, **layout):
    is_ibm = name.startswith("ibm")
    return read_design(
        archive(name if is_ibm else "floorplans"), LayoutConfig(circuit=None if is_ibm else name, **layout)
    ).circuit


@pytest.mark.parametrize(
    ("name", "counts", "hpwl"),
    [
        ("ami33", (33, 42, 123, 520), None),
        ("ami49", (49, 22, 408, 953), 1_022_110.018),
        ("n10", (10, 69, 118, 248), 46_640),
        ("n30", (30, 212, 349, 723), 128_898),
        ("n100", (100, 334, 885, 1873), 303_187.5),
        ("ibm01_mixed", (12_506, 246, 14_111, 50_566), None),
        ("ibm01_rows", (12_036, 246, 11_507, 44_266), None),
    ],
)
def test_benchmarks_have_their_known_counts_and_wirelengths(name, counts, hpwl):
    circuit = benchmark(name)
    assert (circuit.movable.sum(), circuit.fixed.sum(), len(circuit.net_starts) - 1, len(circuit.pin_objects)) == counts
    assert hpwl is None or circuit.hpwl() == pytest.approx(hpwl, abs=1e-3)
    assert name != "ami49" or replace(circuit, pin_offsets=0 * circuit.pin_offsets).hpwl() == 907_606


@pytest.mark.parametrize(
    ("name", "white_space", "hpwl", "rounded"), [("ws15", 0.15, 223_096, 223_071), ("ws10", 0.1, 218_336, 218_352)]
)
def test_the_public_annealers_solutions(name, white_space, hpwl, rounded):
    circuit = benchmark("n100_plain", white_space=white_space)
    (file,) = (each for each in archive("floorplans") if each.path.stem == name)
    rows, corners, turns = (
        [line.split() for line in file.read().decode().splitlines()[2:]],
        circuit.corners.copy(),
        np.zeros(434, bool),
    )
    for block, x, y, *_, turn in rows:
        corners[circuit.names.index(block)], turns[circuit.names.index(block)] = (int(x), int(y)), turn == "1"
    placed = replace(circuit.turned(turns), corners=corners)
    assert (placed.hpwl(), placed.at_centres(np.floor(placed.centres)).hpwl()) == (hpwl, rounded)
    assert placed.fault() is None if name == "ws15" else "outside the die" in placed.fault()


@pytest.mark.parametrize(
    ("name", "white_space"),
    [*((name, share) for name in ("ami33", "ami49", "n30", "n100") for share in (0.5, 0.15)), ("ibm01_mixed", 0)],
)
def test_real_circuits_are_made_exactly_legal(name, white_space):
    circuit, rng = (
        Reduction.of(benchmark(name, white_space=white_space), LayoutConfig()).circuit,
        np.random.default_rng(0),
    )
    placed = legalise(spread(by_descent(circuit, SamplingConfig(steps=30), rng), 100), 500_000, rng)
    assert (placed.fault(), placed.legality()) == (None, pytest.approx(1, abs=1e-12))
    assert name != "ibm01_mixed" or placed.movable.sum() == 246


def test_clusters_keep_the_cells_area_and_give_each_cell_a_place():
    pytest.importorskip("pymetis")
    whole, rng = benchmark("ibm01_mixed"), np.random.default_rng(0)
    problem = Reduction.of(whole, LayoutConfig(cells="cluster", clusters=64))
    assert (problem.is_cluster.sum(), problem.circuit.sizes.prod(1).sum()) == (
        64,
        pytest.approx(whole.sizes.prod(1).sum()),
    )
    assert len(problem.circuit.net_starts) < len(whole.net_starts) / 2  # random groups would cut nearly every net
    placed = legalise(problem.settled(spread(at_random(problem.circuit, rng), 100)), 100_000, rng)
    restored = problem.restored(placed)
    assert replace(restored, fixed=~restored.macros, solid=restored.macros).fault() is None
    assert np.isfinite(restored.hpwl())
    with pytest.raises(UsageError, match="limit of 3,000"):
        Reduction.of(whole, LayoutConfig(cells="place"))
    with pytest.raises(UsageError, match="no movable macro"):
        Reduction.of(benchmark("ibm01_rows"), LayoutConfig())


@pytest.mark.parametrize("kind", ["bookshelf", "lef_def"])
def test_a_design_is_read_and_written_in_the_encoding_that_is_named(kind, tmp_path):
    for name, text in DESIGNS[kind].items():
        (tmp_path / name).write_text(text, "utf-16")
    named = read_design(named_files(list_files(f"{tmp_path}#encoding=utf-16")), LayoutConfig())
    written = []
    for design, encoding in (named, "utf-16"), (read(DESIGNS[kind]), "utf-8"):
        design.write(design.circuit, tmp_path)
        written.append(next(tmp_path.glob("placement.*")).read_text(encoding))
    assert written[0] == written[1]
