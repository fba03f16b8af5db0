"""The part of LEF and DEF that placement needs. A written DEF is the user's own, with new positions put in."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from heliostat_algorithms.chip_placement.circuit import ORIENTATIONS, Circuit, Pin, net_arrays
from heliostat_algorithms.chip_placement.config import LayoutConfig
from heliostat_algorithms.chip_placement.files import Design, number, orientation, plain, text_of
from heliostat_algorithms.chip_placement.obstacles import Row, on_sites, with_separate_obstacles
from heliostat_algorithms.chip_placement.reduction import places_cells
from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.named_files import NamedFile
from heliostat_base.errors import UsageError

_TOKEN = re.compile(r'"[^"]*"|#[^\r\n]*|[();]|(?:\\.|[^\s();"])+')
_STATUSES = ("PLACED", "FIXED", "COVER", "UNPLACED")
_UNENDED = {"MACRO": 2, "PIN": 2, "LAYER": 2, "PORT": 1, "OBS": 1, "UNITS": 1, "PROPERTYDEFINITIONS": 1}
_SECTIONS = ("COMPONENTS", "PINS", "NETS", "BLOCKAGES")
_Clauses = dict[int, tuple[int, int]]  # where in the text each component's position is, or would be


@dataclass
class _Macro:
    """A LEF macro or site, in microns."""

    is_block: bool = False
    size: tuple[float, float] | None = None
    origin: tuple[float, float] = (0, 0)
    points: dict[str, list[float]] = field(default_factory=dict)  # x and y in turn, of each pin's shapes
    outputs: set[str] = field(default_factory=set)

    def offset(self, pin: str) -> np.ndarray:
        if pin not in self.points:
            raise ValueError(f"its macro has no pin {pin}")
        points = np.reshape(self.points[pin], (-1, 2))
        if not points.size:
            return np.zeros(2)
        return (points.min(0) + points.max(0)) / 2 + self.origin - np.divide(self.size or 0, 2)


class _Library:
    def __init__(self, files: Sequence[NamedFile]) -> None:
        self.macros: dict[str, _Macro] = {}
        self.sites: dict[str, _Macro] = {}
        self.grid = 0.0
        for file in files:
            with refusing(f"{file.path} is cut short, or is no LEF file", ValueError, IndexError):
                self._read([word for word in _TOKEN.findall(text_of(file)) if word[0] != "#"])

    def _read(self, words: list[str]) -> None:
        """Read a file's words. Most statements end with a semicolon; those that open or close a block do not."""
        place, macro, name, pin = 0, None, "", ""
        while place < len(words):
            key = words[place].upper()
            following = words[place + 1] if place + 1 < len(words) else ""
            if key == "END":
                closes_pin, closes_macro = bool(pin) and following == pin, following == name
                if closes_pin:
                    pin = ""
                elif closes_macro:
                    macro = None
                place += 2 if closes_pin or closes_macro or not macro else 1
            elif key == "BEGINEXT":  # a tool's own text, without semicolons
                place = [word.upper() for word in words].index("ENDEXT", place) + 1
            elif key == "PROPERTYDEFINITIONS":  # whose lines begin with MACRO and PIN too
                place = [word.upper() for word in words].index(key, place + 1) + 1
            elif key in ("MACRO", "SITE") and not macro:
                macro, name = _Macro(), following
                (self.macros if key == "MACRO" else self.sites)[name] = macro
                place += 2
            elif key in _UNENDED and not (macro and key == "LAYER"):
                if key == "PIN" and macro:
                    pin = following
                    macro.points[pin] = []
                place += _UNENDED[key]
            else:
                has_semicolon = macro or key == "MANUFACTURINGGRID"
                end = words.index(";", place) if has_semicolon else self._end_outside(words, place)
                self._statement(key, [word for word in words[place + 1 : end] if word not in "()"], macro, pin)
                place = end + 1

    @staticmethod
    def _end_outside(words: list[str], place: int) -> int:
        """Where a statement outside any macro ends. Blocks of vias and rules may hold no statement at all."""
        while words[place] != ";" and place + 1 < len(words) and words[place + 1].upper() != "END":
            place += 1
        return place

    def _statement(self, key: str, values: list[str], macro: _Macro | None, pin: str) -> None:
        if key == "MANUFACTURINGGRID":
            self.grid = number(values[0])
        elif macro and pin:
            if key in ("RECT", "POLYGON") and "ITERATE" not in values:
                macro.points[pin] += map(number, values[2:] if values[0].upper() == "MASK" else values)
            elif key == "DIRECTION" and values[0].upper() == "OUTPUT":
                macro.outputs.add(pin)
        elif macro and key == "SIZE":
            macro.size = number(values[0]), number(values[2])
        elif macro and key == "ORIGIN":
            macro.origin = number(values[0]), number(values[1])
        elif macro and key == "CLASS":
            macro.is_block = values[0].upper() in ("BLOCK", "RING", "PAD")


class _Object(NamedTuple):
    name: str
    size: np.ndarray
    corner: Sequence[float]
    orientation: int
    fixed: bool
    solid: bool
    is_macro: bool


class _Reader:
    def __init__(self, library: _Library) -> None:
        self.library, self.units = library, 100.0  # DEF's default
        self.die: np.ndarray | None = None
        self.objects: list[_Object] = []
        self.rows: list[Row] = []
        self.unknown_sites: set[str] = set()
        self.nets: list[list[Pin]] = []
        self.clauses: _Clauses = {}
        self._components: dict[str, tuple[int, _Macro]] = {}
        self._pins: dict[str, int] = {}

    def statement(self, section: str, tokens: list[re.Match[str]]) -> None:
        words = [token[0] for token in tokens]
        key = words[0].upper()
        if key == "UNITS":
            self.units = number(words[3])
        elif key == "DIEAREA":
            points = _points(words)
            self.die = np.array([points.min(0), points.max(0)])
            if not ((points == self.die[0]) | (points == self.die[1])).all():
                raise ValueError("the die is no rectangle; give its bounding box, and blockages for the rest")
        elif key == "ROW":
            self._row(list(takewhile(lambda word: word not in ("+", ";"), words)))
        elif key == "-" and section == "COMPONENTS":
            self._component(words, tokens)
        elif key == "-" and section == "PINS" and (found := _position(words)) and found[1]:
            self._pins[words[1]] = len(self.objects)
            self.objects.append(_Object(f"PIN {words[1]}", np.zeros(2), found[1], 0, True, False, False))
        elif key == "-" and section == "BLOCKAGES":
            if words[1].upper() != "PLACEMENT" or {"SOFT", "PARTIAL"} & {*words}:
                return
            for box in np.sort(_points(words).reshape(-1, 2, 2), 1):
                self.objects.append(_Object("a blockage", box[1] - box[0], box[0], 0, True, True, True))
        elif key == "-" and section == "NETS":
            self._net(list(takewhile("+".__ne__, words)))

    def _row(self, words: list[str]) -> None:
        if not (site := self.library.sites.get(words[2])) or not site.size:
            self.unknown_sites.add(words[2])
            return
        corner = np.array([number(words[3]), number(words[4])])
        size = np.round(np.multiply(site.size, self.units))
        counts = np.array([number(words[7]), number(words[9])]) if words[6:] else np.ones(2)
        step = np.array([number(words[11]), number(words[12])]) if words[10:] else size
        box = np.round([corner, corner + (counts - 1) * step + size])
        self.rows.append(Row(box, (step[0] if counts[0] > 1 else size[0], size[1]), orientation(words[5])))

    def _component(self, words: list[str], tokens: list[re.Match[str]]) -> None:
        if not (macro := self.library.macros.get(words[2])) or not macro.size:
            raise ValueError(f"no LEF file gives the size of {words[2]}")
        if words[1] in self._components:
            raise ValueError("the name is used twice")
        place, corner, way = _position(words) or (0, (), 0)
        end = tokens[-1].start()
        clause = (tokens[place - 1].start(), tokens[place + (5 if corner else 0)].end()) if place else (end, end)
        self.clauses[len(self.objects)], self._components[words[1]] = clause, (len(self.objects), macro)
        status = words[place].upper()
        size = np.round(np.multiply(macro.size, self.units))
        is_fixed = status in ("FIXED", "COVER")
        self.objects.append(_Object(words[1], size, corner or [np.nan] * 2, way, is_fixed, True, macro.is_block))

    def _net(self, words: list[str]) -> None:
        net: list[Pin] = []
        for owner, pin in (words[place + 1 : place + 3] for place, word in enumerate(words) if word == "("):
            if owner in self._components:
                place, macro = self._components[owner]
                x, y = macro.offset(pin) * self.units
                net.insert(0 if pin in macro.outputs else len(net), (place, x, y))
            elif owner.upper() == "PIN" and pin in self._pins:  # a power pin may have no position
                net.append((self._pins[pin], 0, 0))
            elif owner.upper() not in ("PIN", "*"):
                raise ValueError(f"there is no component {owner}")
        self.nets.append(net)


def _points(words: list[str]) -> np.ndarray:
    return np.array([[number(words[n + 1]), number(words[n + 2])] for n, word in enumerate(words) if word == "("])


def _position(words: list[str]) -> tuple[int, tuple[float, ...], int] | None:
    """Where its status is among the words, the point if it has one, and the orientation."""
    for place in range(1, len(words)):
        if words[place - 1] == "+" and words[place].upper() in _STATUSES:
            if words[place + 1] != "(":
                if words[place].upper() != "UNPLACED":
                    raise ValueError(f"{words[place]} has no point")
                return place, (), 0
            return place, (number(words[place + 2]), number(words[place + 3])), orientation(words[place + 5])
    return None


def _statements(text: str) -> Iterator[tuple[str, list[re.Match[str]]]]:
    section, tokens = "", list[re.Match[str]]()
    for token in _TOKEN.finditer(text):
        if token[0][0] == "#":
            continue
        tokens.append(token)
        key = tokens[0][0].upper()
        if (key == "END" and len(tokens) == 2) or key == "PROPERTYDEFINITIONS":
            section, tokens = "", []
        elif token[0] == ";":
            section = key if key in _SECTIONS else section
            yield section, tokens
            tokens = []
    if section or tokens:
        raise UsageError(f"The DEF file is cut short{section and f' in {section}'}.")


def read_def(file: NamedFile, libraries: Sequence[NamedFile], layout: LayoutConfig) -> Design:
    if not libraries:
        raise UsageError(f"{file.path} needs its LEF files. Put them in data's folder, or name them with lef=.")
    text = text_of(file)
    reader = _Reader(_Library(libraries))
    for section, tokens in _statements(text):
        try:
            reader.statement(section, tokens)
        except (ValueError, IndexError) as error:
            line = text.count("\n", 0, tokens[0].start()) + 1
            start = " ".join(token[0] for token in tokens[:3])
            cause = "it ends too soon" if isinstance(error, IndexError) else error
            raise UsageError(f"{file.path}, line {line}: cannot read {start!r}: {cause}.") from None
    die = reader.die
    if layout.die:
        die = np.reshape(layout.die, (2, 2))
    elif reader.rows:
        rows = np.array([row.box for row in reader.rows])
        die = np.array([rows[:, 0].min(0), rows[:, 1].max(0)])
    if die is None or not (die[1] > die[0]).all():
        raise UsageError(f"{file.path} has no DIEAREA. Pass layout.die=[left,bottom,right,top] in its units.")
    if all(each.fixed for each in reader.objects):
        raise UsageError(f"{file.path} has no component that may move.")
    names, sizes, corners, ways, fixed, solid, macros = map(np.array, zip(*reader.objects, strict=True))
    circuit = Circuit(
        names=names.tolist(),
        sizes=sizes,
        corners=corners,
        fixed=fixed,
        solid=solid,
        macros=macros,
        orientations=ways,
        die=die.astype(float),
        grid=np.full(2, max(1, round(reader.library.grid * reader.units)), float),
        may_rotate=bool(layout.rotate),
        **net_arrays(reader.nets),
    ).oriented(ways)
    warnings, with_cells = [], places_cells(circuit, layout)
    if with_cells and reader.rows:
        circuit = on_sites(circuit, reader.rows)
    elif with_cells and reader.unknown_sites:
        raise UsageError(
            f"{file.path}: no LEF file gives the size of the rows' site {min(reader.unknown_sites)}. "
            "Add the technology's LEF file, or place the macros alone with layout.cells=drop."
        )
    else:
        circuit = with_separate_obstacles(circuit, circuit.macros | with_cells)
        if with_cells:
            warnings.append("There are no rows, so the cells are placed on the manufacturing grid, and not on sites.")

    def write(placed: Circuit, folder: Path) -> None:
        edited = _with_positions(text, reader.clauses, circuit, with_cells, placed)
        (folder / "placement.def").write_text(edited, file.encoding or "utf-8", errors="surrogateescape", newline="")

    return Design(circuit, write, warnings)


def _with_positions(text: str, clauses: _Clauses, read: Circuit, with_cells: bool, placed: Circuit) -> str:
    """The DEF text with the new positions. A cell that only moved with its cluster is on no site, so is UNPLACED."""
    parts, done, names = [], 0, list(ORIENTATIONS)
    has_moved = (placed.corners != read.corners).any(1) | (placed.orientations != read.orientations)
    for each, (start, end) in clauses.items():
        is_placed = read.movable[each] and (with_cells or read.macros[each])
        if (is_placed or has_moved[each]) and not np.isnan(placed.corners[each]).any():
            x, y = map(plain, placed.corners[each].round())
            clause = f"+ PLACED ( {x} {y} ) {names[placed.orientations[each]]}" if is_placed else "+ UNPLACED"
            parts += [text[done:start], clause, " " if start == end else ""]
            done = end
    return "".join([*parts, text[done:]])
