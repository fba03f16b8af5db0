"""Common readers and writers in C, which open files unseen by Python. They are made to announce their paths."""

import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from wrapt import FunctionWrapper, register_post_import_hook, wrap_object

from heliostat.sources.reads.startup._heliostat_reads import handed_over

_READERS = {
    "h5py": "File.__init__",
    "safetensors": "safe_open",
    "cv2": "imread",
    "lmdb": "open",
    "soundfile": "SoundFile.__init__",
}
_WRITERS = {"torch": ("save", "f"), "safetensors": ("serialize_file", "filename")}  # the path comes second


def announce_paths() -> None:
    """Wrap them as they are imported. Call this first, since other modules take them by name."""
    for module, name in _READERS.items():
        before_each_call(module, name, lambda *given, **named: handed_over(next(iter((*given, *named.values())), None)))
    for module in _WRITERS:
        before_each_save(module, partial(sys.audit, "heliostat.saved"))


def before_each_save(module: str, hear: Callable[[Any], object]) -> None:
    """Have a library's writer first give `hear` its path, or the open file that it got in place of one."""
    name, keyword = _WRITERS[module]
    before_each_call(module, name, lambda *given, **named: hear(given[1] if len(given) > 1 else named.get(keyword)))


def before_each_call(module: str, name: str, hear: Callable[..., object]) -> None:
    def call(original: Any, _: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        hear(*arguments, **options)
        return original(*arguments, **options)

    class Wrapper(FunctionWrapper):
        def __reduce_ex__(self, protocol: Any) -> Any:
            """Go by name, as in `pool.map(cv2.imread, files)`."""
            return pkgutil.resolve_name, (f"{module}:{name}",)

    def wrap(library: Any) -> None:
        with suppress(AttributeError):
            wrap_object(library, name, Wrapper, (call,))

    register_post_import_hook(wrap, module)
