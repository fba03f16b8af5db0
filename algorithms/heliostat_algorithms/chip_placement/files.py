"""What the circuit readers share."""

import gzip
import io
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from heliostat_algorithms.chip_placement.circuit import ORIENTATIONS, Circuit
from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.named_files import NamedFile
from heliostat_base.errors import UsageError

MAX_TEXT_BYTES = 1 << 30


@dataclass(frozen=True)
class Design:
    circuit: Circuit
    write: Callable[[Circuit, Path], None]  # a placement of it, in its own format, into a folder
    warnings: list[str]


def unpacked_path(file: NamedFile) -> PurePosixPath:
    """The file's path in lower case and without .gz."""
    return PurePosixPath(str(file.path).lower().removesuffix(".gz"))


def text_of(file: NamedFile) -> str:
    with refusing(f"{file.path} cannot be read", OSError, EOFError, zlib.error):
        stream = io.BytesIO(file.read())
        content = (gzip.GzipFile(fileobj=stream) if file.suffix == ".gz" else stream).read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise UsageError(f"{file.path} has more than {MAX_TEXT_BYTES >> 30} GiB of text, the most that is read.")
    return file.decoded(content, "surrogateescape")  # whatever its comments hold is written back as it was


def number(word: str) -> float:
    value = float(word)
    if not math.isfinite(value) or abs(value) > 1e15:
        raise ValueError(f"{word} is not a usable number")
    return value


def orientation(word: str) -> int:
    if word.upper() not in ORIENTATIONS:
        raise ValueError(f"{word} is none of the orientations {', '.join(ORIENTATIONS)}")
    return list(ORIENTATIONS).index(word.upper())


def plain(value: float) -> str:
    """The shortest digits that read back as the same float."""
    return repr(float(value)).removesuffix(".0")
