"""Find metrics in what a program prints: `loss=0.3`, `val loss: 1e-5`, `step 10: loss 2.5` and lines of JSON."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from heliostat.adapters.routes.printed_layout import Heading, Meters, Tables, heading_in
from heliostat.adapters.routes.printed_lines import Line, Sentence, Words, plain
from heliostat.spec.programs import Unit
from heliostat.spec.redaction import is_secret_field
from heliostat.spec.routes import Route

MOST_NAMES = 200
_LONGEST_LINE = 1 << 16
_SEGMENT = re.compile(r"([^\r\n]*+)(\r?\n|\r)")
COLOURS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\x08")
_HAS_NUMBER = re.compile(r"\d|nan|inf", re.IGNORECASE)
_PROGRESS_BAR = re.compile(r"%\||it/s|s/it")
_BEFORE_SOURCE = re.compile(r'^\s*File "|\.py:\d+: \w*Warning:')  # Python quotes a line of code after these


class Printed(NamedTuple):
    route: Route
    step: int
    name: str
    value: float


class PrintedMetrics:
    """Reads a program's output piece by piece.

    Args:
        objectives: They are found in any letter case, and with any separator between their words.
        options: The program's options, whose echo at its start is no metric.
        unit: The counter to take where a line has both an epoch and a step.
        last_steps: Those of an earlier attempt, by name.
        shifts: What that attempt was adding to the counters that had begun again, by name.
    """

    def __init__(
        self,
        objectives: Collection[str],
        options: Collection[str],
        unit: Unit | None,
        last_steps: dict[str, int],
        shifts: Mapping[str, int],
    ) -> None:
        self._objectives = {plain(name): name for name in objectives}
        self._options = set(map(plain, options)) - self._objectives.keys()
        self._preferred: tuple[Unit, Unit] = ("step", "epoch") if unit == "step" else ("epoch", "step")
        self._steps = dict(last_steps)
        self._counts: dict[str, int] = {}  # each name's last printed counter
        self.shifts = {name: shift for name, shift in shifts.items() if name in last_steps}
        self._counter: tuple[Unit, int] | None = None  # the last that any line had
        self._unread, self._is_source = "", False
        self._held: Line | None = None  # a line that the next one may overwrite
        self._tables, self._meters, self._heading = Tables(), Meters(), Heading([])
        self.units: dict[str, Unit | None] = {}  # what each name's steps count, if the program says
        self.guesses: dict[str, set[str]] = {}  # the longer names that an objective was taken from
        self.has_dropped_names = False

    def feed(self, text: str) -> Iterator[Printed]:
        text, end = self._unread + text, 0
        for segment in _SEGMENT.finditer(text, 0, max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1):
            end = segment.end()
            yield from self._read_segment(segment[1][:_LONGEST_LINE], is_overwritten=segment[2] == "\r")
        self._unread = text[end:][-_LONGEST_LINE:]

    def _read_segment(self, text: str, is_overwritten: bool) -> Iterator[Printed]:
        """A line that is drawn again and again, as a progress bar is, counts only as it last stood at each step.

        So does an evaluation's average so far.
        """
        is_source, self._is_source = self._is_source, bool(_BEFORE_SOURCE.search(text))
        is_prose = is_source or self._is_source or text.startswith("Namespace(")
        text = self._meters.rewritten(COLOURS.sub("", text))
        line = Line() if is_prose else self._parse(text)
        held, self._held = self._held, None
        if held and self._meters.is_summary:
            held.values = [(words, value) for words, value in held.values if tuple(words) not in line.names]
        is_redrawn = held and line.counters == held.counters and held.names <= line.names
        if held and not is_redrawn:
            yield from self._record(held)
        if self._meters.is_evaluating or (is_overwritten and (line.values or _PROGRESS_BAR.search(text))):
            self._held = line
        else:
            yield from self._record(line)

    def _parse(self, text: str) -> Line:
        values = self._tables.values(text)
        if not values and _HAS_NUMBER.search(text):
            values = list(Sentence(text, self._objectives).values())
        line = Line.of(values, may_be_glued=bool(values and _PROGRESS_BAR.search(text)))
        line.heading = [] if line.values else heading_in(text)
        return line

    def _record(self, line: Line) -> Iterator[Printed]:
        own = next(((unit, line.counters[unit]) for unit in self._preferred if unit in line.counters), None)
        self._counter = own or self._counter
        values = self._heading.applied_to(line, any(self._name_of(words) in self._steps for words, _ in line.values))
        self._heading = Heading(line.heading) if line.heading else self._heading
        for words, value in values:
            name = self._name_of(words)
            if is_secret_field(name) or is_secret_field(words[-1]) or (not own and plain(name) in self._options):
                continue
            if name not in self._steps and len(self._steps) >= MOST_NAMES and plain(name) not in self._objectives:
                self.has_dropped_names = True
                continue
            step = self._step_of(name, own)
            yield Printed(Route.PRINTED, step, name, value)
            for objective in self._guessed_from(name, words):
                self.guesses.setdefault(objective, set()).add(name)
                self.units.setdefault(objective, self.units[name])
                yield Printed(Route.GUESSED, step, objective, value)

    def _name_of(self, words: Words) -> str:
        name = words[0] if len(words) == 1 else "_".join(words).lower()
        return self._objectives.get(plain(name), name)

    def _guessed_from(self, name: str, words: Words) -> Iterator[str]:
        """Yield the objectives that may be short for this name. The best so far is one only where no other name is."""
        for each, objective in self._objectives.items():
            if objective != name and _may_mean(each, words):
                others = self.guesses.get(objective, set()) - {name}
                if not (others and "best" in plain(name).split("_") and "best" not in "".join(others)):
                    yield objective

    def _step_of(self, name: str, own: tuple[Unit, int] | None) -> int:
        """Return the line's counter or else the last one printed, kept rising so that the last value stays last."""
        following = self._steps.get(name, -1) + 1
        unit, count = own or self._counter or (None, 0)
        if own:
            if count < self._counts.get(name, count):
                self.shifts[name] = following - count
            self._counts[name], step = count, count + self.shifts.get(name, 0)
        else:
            step = max(count, following)
        self._steps[name] = step
        self.units[name] = unit if step == count and self.units.get(name, unit) == unit else None
        return step


def _may_mean(objective: str, words: Words) -> bool:
    """Whether the objective is the last of these words, after any of the others."""
    start, found, rest = f"_{objective}".rpartition(f"_{plain(words[-1])}")
    return bool(found) and not rest and set(start.split("_")[1:]) <= set(plain("_".join(words[:-1])).split("_"))
