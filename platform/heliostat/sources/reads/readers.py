"""Common readers that are written in C, and so open files unseen by Python. They are made to announce their paths."""

from contextlib import suppress
from functools import partial
from typing import Any

from wrapt import register_post_import_hook, wrap_function_wrapper

from heliostat.sources.reads.startup._heliostat_reads import handed_over

_READERS = {
    "h5py": "File.__init__",
    "safetensors": "safe_open",
    "cv2": "imread",
    "lmdb": "open",
    "soundfile": "SoundFile.__init__",
}


def announce_paths() -> None:
    """Wrap the readers as they are imported. Call this first, since other modules take them by name."""
    for module, name in _READERS.items():
        register_post_import_hook(partial(_wrap, name), module)


def _wrap(name: str, module: Any) -> None:
    def call(reader: Any, _: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        handed_over(next(iter((*arguments, *options.values())), None))
        return reader(*arguments, **options)

    with suppress(AttributeError):
        wrap_function_wrapper(module, name, call)
