"""TensorBoard: the calls of a `SummaryWriter`, and the event files of any other writer."""

import math
import struct
from array import array
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from wrapt import wrap_function_wrapper

from heliostat.adapters.routes.link import Link, is_first_rank, scalars
from heliostat.spec.routes import Route

Point = tuple[str, int | None, float]  # its name, step and value

_HEADER_BYTES, _CHECKSUM_BYTES = 12, 4  # around each record of an event file
_PACKED = {1: "<f", 2: "<d"}  # by TensorFlow's number for the type


class Tags:
    """Keeps apart the writers that share a tag, as those of `runs/train` and `runs/val` do.

    The first one has the tag to itself. Once another uses it too, each curve is named `FOLDER/TAG`.
    """

    def __init__(self, on_shared: Callable[[str, list[str]], None]) -> None:
        self._on_shared = on_shared
        self._owners: dict[str, Path] = {}
        self._points: dict[str, array[float]] = {}  # an owner's steps and values in turn, until its tag is shared
        self._names: dict[str, dict[Path, str]] = {}

    def named(self, folder: Path, point: Point, is_open: Callable[[Path], bool]) -> Iterator[Point]:
        """Yield the point, after any earlier ones that get a new name. A closed writer passes its tags on."""
        tag, step, value = point
        owner = self._owners.setdefault(tag, folder)
        if tag not in self._names and (owner == folder or not is_open(owner)):
            self._owners[tag] = folder
            self._points.setdefault(tag, array("d")).extend((math.nan if step is None else step, value))
            yield point
            return
        names = self._names.setdefault(tag, {})
        if not names:
            names[owner], points = f"{_difference(owner, folder)}/{tag}", iter(self._points.pop(tag))
            yield from ((names[owner], None if math.isnan(at) else int(at), next(points)) for at in points)
        if folder not in names:
            names[folder] = f"{_difference(folder, owner)}/{tag}"
            self._on_shared(tag, list(names.values()))
        yield names[folder], step, value


def _difference(folder: Path, other: Path) -> str:
    """Return the first part of a folder's path that the other's lacks."""
    return next((own for own, its in zip_longest(folder.parts, other.parts) if own and own != its), folder.name)


def adapt(module: Any, link: Link) -> None:
    """Take values from the calls, since the files hold float32 and are flushed only every two minutes."""
    tags = Tags(partial(link.tell, "shared_name", int(Route.TENSORBOARD)))
    folders: WeakKeyDictionary[Any, Path] = WeakKeyDictionary()  # of the open writers
    summarised: list[Any] = []  # `add_hparams` makes a writer of its own

    def log(writer: Any, step: Any, metrics: Mapping[str, Any]) -> None:
        if not is_first_rank():
            return
        writer = summarised[0] if summarised else writer
        if writer not in folders:
            folders[writer] = Path(getattr(writer, "log_dir", None) or getattr(writer, "logdir", None) or "").absolute()
        for tag, value in scalars(metrics):
            point = tag, None if step is None else int(step), value
            for name, at, each in tags.named(folders[writer], point, lambda folder: folder in folders.values()):
                link.log(Route.TENSORBOARD, at, {name: each})

    def on_scalar(writer: Any, tag: str, scalar_value: Any, global_step: Any = None, *_: Any, **__: Any) -> None:
        log(writer, global_step, {tag: scalar_value})

    def on_scalars(
        writer: Any, main_tag: str, tag_scalar_dict: Any, global_step: Any = None, *_: Any, **__: Any
    ) -> None:
        log(writer, global_step, {main_tag: tag_scalar_dict})

    def add_hparams(original: Any, writer: Any, arguments: Any, options: Any) -> Any:
        summarised.append(writer)
        try:
            return original(*arguments, **options)
        finally:
            summarised.pop()

    wrap_function_wrapper(module, "SummaryWriter.add_hparams", add_hparams)
    heard = {"add_scalar": on_scalar, "add_scalars": on_scalars, "close": lambda writer: folders.pop(writer, None)}
    for name, hear in heard.items():

        def call(original: Any, writer: Any, arguments: Any, options: Any, hear: Any = hear) -> Any:
            result = original(*arguments, **options)
            hear(writer, *arguments, **options)
            return result

        wrap_function_wrapper(module, f"SummaryWriter.{name}", call)


def read_events(file: Path) -> Iterator[tuple[int, float, dict[str, float]]]:
    """Yield the step, the time and the scalars of each whole event in a file."""
    from tensorboardX.proto.event_pb2 import Event

    with file.open("rb") as stream:
        while len(header := stream.read(_HEADER_BYTES)) == _HEADER_BYTES:
            length = int.from_bytes(header[:8], "little")
            if stream.tell() + length + _CHECKSUM_BYTES > file.stat().st_size:
                return
            event = Event.FromString(stream.read(length + _CHECKSUM_BYTES)[:length])
            numbers = {each.tag: _scalar(each) for each in event.summary.value}
            yield event.step, event.wall_time, {tag: each for tag, each in numbers.items() if each is not None}


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return value.simple_value
    tensor = value.tensor
    if tensor.dtype not in _PACKED or tensor.tensor_shape.dim:
        return None
    return (tensor.float_val or tensor.double_val or struct.unpack(_PACKED[tensor.dtype], tensor.tensor_content))[0]
