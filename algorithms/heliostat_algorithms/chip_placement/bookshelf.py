"""Read Bookshelf placements (.nodes) and floorplans (.blocks), and write their .pl file."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from heliostat_algorithms.chip_placement.circuit import ORIENTATIONS, Circuit, Pin, fine_grid, net_arrays
from heliostat_algorithms.chip_placement.config import LayoutConfig
from heliostat_algorithms.chip_placement.files import Design, number, orientation, plain, text_of
from heliostat_algorithms.common.named_files import NamedFile
from heliostat_base.errors import UsageError

_BANNER = re.compile(r"(UCLA|UCSC)\s+(nodes|nets|pl|scl|wts|blocks)\b", re.IGNORECASE)
_COUNT = re.compile(r"(Num[a-z]+)\s*:\s*(\d+)", re.IGNORECASE)
_NET = re.compile(r"NetDegree\s*:?\s*(\d+)(?:\s.*)?", re.IGNORECASE)
_MARKS = re.compile(r"[\s,():=]+")


@dataclass
class _Node:
    number: int
    size: tuple[float, float] = (0, 0)
    fixed: bool = False
    solid: bool = True
    is_soft: bool = False
    corner: tuple[float, float] = (math.nan, math.nan)
    orientation: int = 0


class _Reader:
    def __init__(self) -> None:
        self.nodes: dict[str, _Node] = {}
        self.nets: list[list[Pin]] = []
        self.degrees: list[int] = []
        self.rows: list[dict[str, float]] = []
        self.counts: dict[str, int] = {}
        self.warnings: list[str] = []

    def read(self, file: NamedFile, take: Callable[[str, list[str]], None]) -> None:
        """Call `take` with each line's first word, and with its other words without punctuation."""
        for place, raw in enumerate(text_of(file).splitlines(), 1):
            if not (line := raw.partition("#")[0].strip()) or _BANNER.match(line):
                continue
            if match := _COUNT.fullmatch(line):
                self.counts.setdefault(match[1].lower(), int(match[2]))
                if match[1].lower() != "numsites":
                    continue
            elif match := _NET.fullmatch(line):
                self.nets.append([])
                self.degrees.append(int(match[1]))
                continue
            name, *rest = line.split(None, 1)
            try:
                take(name, list(filter(None, _MARKS.split("".join(rest)))))
            except (ValueError, IndexError) as error:
                cause = "it ends too soon" if isinstance(error, IndexError) else error
                raise UsageError(f"{file.path}, line {place}: cannot read {line[:80]!r}: {cause}.") from None

    def node(self, name: str, words: list[str]) -> None:
        if name in self.nodes:
            raise ValueError("the name is used twice")
        node = _Node(len(self.nodes))
        kind = words[0].lower()
        last = words[-1].lower()
        if kind == "hardrectilinear":
            points = np.array([number(word) for word in words[2:]]).reshape(-1, 2)
            node.size = tuple(np.ptp(points, axis=0))
            if len(points) > 4:
                self.warnings.append(f"{name} is no rectangle, and is placed as its bounding box.")
        elif kind == "softrectangular":
            area = number(words[1])
            ratios = sorted([number(words[2]), number(words[3])])
            if min(area, ratios[1]) <= 0:
                raise ValueError("the area and the aspect ratio must be positive")
            ratio = min(max(1, ratios[0]), ratios[1])
            node.size, node.is_soft = (math.sqrt(area * ratio), math.sqrt(area / ratio)), True
        elif not kind.startswith("terminal"):
            node.size = number(words[0]), number(words[1])
        if min(node.size) < 0:
            raise ValueError("a size is negative")
        node.fixed, node.solid = last.startswith("terminal"), last != "terminal_ni"
        self.nodes[name] = node

    def position(self, name: str, words: list[str]) -> None:
        node = self._known(name)
        rest = [word.upper() for word in words[2:]]
        node.corner = number(words[0]), number(words[1])
        if "DIMS" in rest:
            _, width, height = (rest.pop(place) for place in [rest.index("DIMS")] * 3)
            node.size = number(width), number(height)
        for word in rest:
            if word.startswith("/FIXED"):
                node.fixed, node.solid = True, node.solid and word != "/FIXED_NI"
            else:
                node.orientation = orientation(word)

    def pin(self, name: str, words: list[str]) -> None:
        if not self.nets:
            raise ValueError("no NetDegree line comes before it")
        node = self._known(name)
        direction = words.pop(0).upper() if words and words[0].isalpha() else "B"
        x, y = (
            side * number(word.strip("%")) / 100 if "%" in word else number(word)
            for word, side in zip((words[0], words[1]) if words else "00", node.size, strict=True)
        )
        self.nets[-1].insert(0 if direction == "O" else len(self.nets[-1]), (node.number, x, y))

    def row(self, name: str, words: list[str]) -> None:
        key, *values = filter(None, [*name.lower().split(":"), *(word.lower() for word in words)])
        if key == "corerow" or (key == "subroworigin" and key in self.rows[-1]):
            self.rows.append({} if key == "corerow" else dict(self.rows[-1]))
        for field, value in zip([key, *values][::2], values[::2], strict=False):
            if field in ("coordinate", "height", "sitewidth", "sitespacing", "subroworigin", "numsites"):
                self.rows[-1][field] = number(value)

    def _known(self, name: str) -> _Node:
        if name not in self.nodes:
            raise ValueError(f"there is no node or block {name}")
        return self.nodes[name]

    def check_counts(self) -> None:
        found = {"numnodes": len(self.nodes), "numnets": len(self.nets), "numpins": sum(map(len, self.nets))}
        for key, count in found.items():
            if self.counts.get(key, count) != count:
                self.warnings.append(f"The header gives {self.counts[key]:,} {key[3:]}, and the file has {count:,}.")
        if wrong := sum(len(net) != degree for net, degree in zip(self.nets, self.degrees, strict=True)):
            self.warnings.append(f"{wrong:,} nets have another number of pins than their NetDegree.")


def read_bookshelf(files: Mapping[str, NamedFile], layout: LayoutConfig) -> Design:
    """Read a design from files by their endings: .nets; .nodes, .blocks or .hardblocks; and perhaps .pl and .scl."""
    reader = _Reader()
    objects = next((files[end] for end in (".nodes", ".blocks", ".hardblocks") if end in files), None)
    if not objects:
        raise UsageError(f"{files['.nets'].path} has no .nodes, .blocks or .hardblocks file of its name beside it.")
    reader.read(objects, reader.node)
    for ending, take in (".pl", reader.position), (".nets", reader.pin), (".scl", reader.row):
        if ending in files:
            reader.read(files[ending], take)
    if not reader.nets:
        raise UsageError(f"{files['.nets'].path} has no nets, so there are no wires to shorten.")
    reader.check_counts()
    nodes, is_floorplan = list(reader.nodes.values()), ".nodes" not in files
    if lost := [name for name, node in reader.nodes.items() if node.fixed and math.isnan(node.corner[0])]:
        raise UsageError(f"The terminal {lost[0]} has no position. It needs a line in the .pl file.")
    if all(node.fixed for node in nodes):
        raise UsageError(f"{objects.path} has no movable object.")
    sizes, corners = np.array([node.size for node in nodes], float), np.array([node.corner for node in nodes])
    fixed = np.array([node.fixed for node in nodes])
    rows = _row_boxes(reader.rows)
    usual_height = Counter(sizes[~fixed, 1] if rows is None else np.ptp(rows[..., 1], axis=1)).most_common(1)[0][0]
    circuit = Circuit(
        names=list(reader.nodes),
        sizes=sizes,
        corners=corners,
        fixed=fixed,
        solid=np.array([node.solid for node in nodes]),
        macros=np.full(len(nodes), True) if is_floorplan else sizes[:, 1] > usual_height,
        orientations=np.zeros(len(nodes), int),
        die=np.zeros((2, 2)),
        grid=np.ones(2),
        may_rotate=is_floorplan if layout.rotate is None else layout.rotate,
        **net_arrays(reader.nets),
    ).oriented(np.array([node.orientation for node in nodes]))
    circuit = _on_its_die(circuit, layout, rows, is_floorplan)
    if rows is None and not (layout.die or is_floorplan):
        reader.warnings.append("There are no rows, so the die is the room inside the outermost terminals.")
    if rows is not None and not layout.die:
        circuit = replace(circuit, grid=np.array([_pitch(reader.rows[0]), usual_height], float))
    write = partial(write_pl, soft=[node.is_soft for node in nodes], encoding=objects.encoding)
    return Design(circuit, write, reader.warnings)


def _pitch(row: dict[str, float]) -> float:
    return row.get("sitespacing") or row.get("sitewidth") or 1


def _row_boxes(rows: list[dict[str, float]]) -> np.ndarray | None:
    try:
        corners = np.array([[row["subroworigin"], row["coordinate"]] for row in rows])
        sizes = np.array([[row["numsites"] * _pitch(row), row["height"]] for row in rows])
    except KeyError as error:
        raise UsageError(f"A row of the .scl file has no {error.args[0]}.") from None
    if (sizes <= 0).any():
        raise UsageError("A row of the .scl file has no area.")
    return np.stack([corners, corners + sizes], 1) if rows else None


def _on_its_die(circuit: Circuit, layout: LayoutConfig, rows: np.ndarray | None, is_floorplan: bool) -> Circuit:
    corners, pads = circuit.corners.copy(), circuit.fixed
    if layout.die:
        die = np.reshape(layout.die, (2, 2))
    elif rows is not None:
        die = np.array([rows[:, 0].min(0), rows[:, 1].max(0)])
    elif is_floorplan:
        side = math.sqrt((1 + layout.white_space) * circuit.sizes.prod(1).sum())
        die = np.array([[0, 0], [side, side]])
    else:
        is_frame = pads.sum() >= 4
        die = np.array([(corners + circuit.sizes)[pads].min(0), corners[pads].max(0)]) if is_frame else circuit.die
    if not (die[1] > die[0]).all():
        raise UsageError("Neither rows nor a frame of pads give the die. Pass layout.die=[left,bottom,right,top].")
    pads = pads & (circuit.sizes == 0).all(1)
    if layout.stretch_pads and pads.any():
        span = np.ptp(corners[pads], axis=0)
        corners[pads] = die[0] + (corners[pads] - corners[pads].min(0)) / np.where(span, span, 1) * np.ptp(die, axis=0)
    return replace(circuit, corners=corners, die=die, grid=fine_grid(circuit.sizes[circuit.movable], die))


def write_pl(circuit: Circuit, folder: Path, soft: list[bool] | None = None, encoding: str | None = None) -> None:
    """Write placement.pl. An object that was never placed, such as a dropped cell, gets the die's corner."""
    lines, names = ["UCLA pl 1.0", ""], list(ORIENTATIONS)
    for each, corner in enumerate(np.where(np.isnan(circuit.corners), circuit.die[0], circuit.corners)):
        way = names[circuit.orientations[each]]
        words = [circuit.names[each], *map(plain, corner)]
        if soft and soft[each]:
            words.append("DIMS = ({}, {})".format(*map(plain, circuit.sizes[each][:: -1 if way[-1] in "EW" else 1])))
        mark = ["/FIXED" if circuit.solid[each] else "/FIXED_NI"] if circuit.fixed[each] else []
        lines.append(" ".join([*words, ":", way, *mark]))
    (folder / "placement.pl").write_text("\n".join(lines) + "\n", encoding or "utf-8", errors="surrogateescape")
