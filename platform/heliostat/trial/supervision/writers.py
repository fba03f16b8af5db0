"""Make curves of what a job's writers log: the folders of TensorBoard, and the runs of MLflow or W&B."""

import math
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest

Writer = tuple[str, ...]  # the parts of a folder's path, or a run's name
Point = tuple[str, int | None, float]  # its name, step and value

_STEPS_REMEMBERED = 100  # of each name. A training that begins again does so at one of the first


class SharedNames:
    """Keeps apart the writers that log one name side by side, as those of `runs/train` and `runs/val` do.

    A writer that only follows another continues its curve. Once two take turns, or one logs while the other is open,
    each curve is named `WRITER/NAME`, and `on_shared` gets the name and those of its curves.
    """

    def __init__(self, on_shared: Callable[[str, list[str]], None]) -> None:
        self._on_shared = on_shared
        self._points: dict[str, dict[Writer, array[float]]] = {}  # steps and values in turn, until the name is shared
        self._places: dict[str, int] = {}  # the part of a writer that names its curve
        self._curves: dict[str, list[str]] = {}

    def named(self, writer: Writer, point: Point, open_ones: Collection[Writer] = ()) -> Iterator[tuple[Writer, Point]]:
        """Yield the point, after any earlier ones that get a new name."""
        name, step, value = point
        if name not in self._places:
            by_writer = self._points.setdefault(name, {})
            latest = next(reversed(by_writer), writer)
            if not (writer in by_writer or latest in open_ones) or (place := _first_difference(writer, latest)) is None:
                by_writer.setdefault(writer, array("d")).extend((math.nan if step is None else step, value))
                yield writer, point
                return
            self._places[name] = place
            for earlier, numbers in self._points.pop(name).items():
                for at, each in zip(numbers[::2], numbers[1::2], strict=True):
                    yield from self.named(earlier, (name, None if math.isnan(at) else int(at), each))
        curve, curves = f"{_part(writer, self._places[name])}/{name}", self._curves.setdefault(name, [])
        if curve not in curves:
            curves.append(curve)
            self._on_shared(name, curves)
        yield from self.named(writer, (curve, step, value), open_ones)


def _part(writer: Writer, place: int) -> str:
    return writer[min(place, len(writer) - 1)]


def _first_difference(one: Writer, other: Writer) -> int | None:
    places = (place for place, (own, its) in enumerate(zip_longest(one, other)) if own != its)
    return next((place for place in places if _part(one, place) != _part(other, place)), None)


@dataclass
class _Training:
    writer: Writer
    last: float = -math.inf
    first_values: dict[int, float] = field(default_factory=dict)

    def is_over(self, writer: Writer, step: int, value: float) -> bool:
        """A step that is only late, or logged again with its old value, belongs to the same training."""
        if writer != self.writer:
            return step <= self.last
        return step < self.last and self.first_values.get(step, value) != value


class RisingSteps:
    """Puts a training whose steps begin again, as a fold's do, after the one before. So the last value stays last.

    `shifts` holds what is added to the steps of such names.
    """

    def __init__(self, shifts: Mapping[str, int]) -> None:
        self.shifts = dict(shifts)
        self._trainings: dict[str, _Training] = {}

    def step_of(self, writer: Writer, point: Point, end: int, *, is_new: bool = False) -> int | None:
        """`end` is the highest step of the name's curve. A curve is new too when a higher route takes its name."""
        name, step, value = point
        if is_new:
            self.shifts.pop(name, None)
        if is_new or name not in self._trainings:
            self._trainings[name] = _Training(writer)
        training = self._trainings[name]
        if step is None:
            training.last += 1
            return None
        if training.is_over(writer, step, value):
            training = self._trainings[name] = _Training(writer)
            self.shifts[name] = max(end, end + 1 - step)
        training.writer, training.last = writer, max(training.last, step)
        if len(training.first_values) < _STEPS_REMEMBERED:
            training.first_values[step] = value
        return step + self.shifts.get(name, 0)
