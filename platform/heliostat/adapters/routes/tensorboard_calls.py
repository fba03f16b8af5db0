"""TensorBoard: the calls of a `SummaryWriter`, and the event files of any other writer."""

import re
import socket
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from wrapt import wrap_function_wrapper

from heliostat.adapters.routes.link import Link
from heliostat.spec.routes import Route

_HEADER_BYTES, _CHECKSUM_BYTES = 12, 4  # around each record of an event file
_PACKED = {1: "<f", 2: "<d"}  # by TensorFlow's number for the type


def adapt(module: Any, link: Link) -> None:
    """Take values from the calls, since the files hold float32 and are flushed only every two minutes."""
    folders: WeakKeyDictionary[Any, tuple[str, ...]] = WeakKeyDictionary()  # of the open writers
    summarised: list[Any] = []  # `add_hparams` makes a writer of its own

    def log(writer: Any, step: Any, metrics: Mapping[str, Any]) -> None:
        writer = summarised[0] if summarised else writer
        if writer not in folders:
            folders[writer] = _parts(getattr(writer, "log_dir", None) or getattr(writer, "logdir", None) or "")
        others = [folder for each, folder in folders.items() if each is not writer]
        link.log(Route.TENSORBOARD, step, metrics, folders[writer], others)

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


def _parts(folder: str | Path) -> tuple[str, ...]:
    """A writer's default folder is named by the time, the host and its `comment`. Only that is alike in all trials."""
    stamp = re.compile(rf"^\w+_\d\d-\d\d-\d\d_{re.escape(socket.gethostname())}[\W_]*(?=[^\W_])")
    return tuple(stamp.sub("", each) for each in Path(folder).absolute().parts)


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
