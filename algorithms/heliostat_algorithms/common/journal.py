"""Where a method sends its metrics and checkpoints. A Heliostat `Trial` is one such place."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol


class Checkpoint(Protocol):
    @property
    def step(self) -> int: ...
    @property
    def path(self) -> Path: ...


class Journal(Protocol):
    """Takes the metrics and keeps the checkpoints of a run."""

    @property
    def rank(self) -> int: ...
    def log(self, step: int, metrics: Mapping[str, float], /) -> None: ...
    def steps(self, steps: range, /, *, checkpoint_every: int | None = None, **state: Any) -> Iterator[int]: ...
    def checkpoint(self, step: int, /) -> AbstractContextManager[Path]: ...
    def last_checkpoint(self) -> Checkpoint | None: ...
