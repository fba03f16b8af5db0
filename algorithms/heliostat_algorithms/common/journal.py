"""Where a method sends its metrics and checkpoints, and how it resumes. A Heliostat `Trial` is one such place."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from heliostat_algorithms.common.saving import read_tensors, save_weights


class Checkpoint(Protocol):
    @property
    def step(self) -> int: ...
    @property
    def path(self) -> Path: ...


class Journal(Protocol):
    """Takes the metrics and keeps the checkpoints of a run."""

    def log(self, step: int, metrics: Mapping[str, float], /) -> None: ...
    def steps(self, steps: range, /, *, checkpoint_every: int | None = None, **state: Any) -> Iterator[int]: ...
    def checkpoint(self, step: int, /) -> AbstractContextManager[Path]: ...
    def last_checkpoint(self) -> Checkpoint | None: ...


class Recorder:
    """Logs to a journal, and writes and reads the files of its checkpoints. Without a journal it keeps nothing.

    A file's suffix gives its format: `.json`, `.npz` for named arrays, `.safetensors` for named tensors, and `.pt`
    for tensors nested in lists and dicts.
    """

    def __init__(self, journal: Journal | None) -> None:
        self._journal = journal
        self.resumed = journal.last_checkpoint() if journal else None

    def log(self, step: int, metrics: Mapping[str, Any]) -> None:
        """Log the metrics as floats, and leave out those that are None."""
        if self._journal:
            self._journal.log(step, {name: float(value) for name, value in metrics.items() if value is not None})

    def save(self, step: int, files: Mapping[str, Any], write_more: Callable[[Path], None] | None = None) -> None:
        """Make a checkpoint of `files`, by name, and of what `write_more` puts into its folder."""
        if not self._journal:
            return
        with self._journal.checkpoint(step) as folder:
            if write_more:
                write_more(folder)
            for name, content in files.items():
                _write(folder / name, content)

    def load(self, name: str, default: Any = None, device: str = "cpu") -> Any:
        """Read a file of the checkpoint resumed from, or give `default` in a fresh run. `device` is for `.pt`."""
        return _read(self.resumed.path / name, device) if self.resumed else default


def _write(path: Path, content: Any) -> None:
    if path.suffix == ".json":
        path.write_text(json.dumps(content))
    elif path.suffix == ".npz":
        np.savez(path, allow_pickle=False, **content)
    elif path.suffix == ".safetensors":
        save_weights(content, path)
    else:
        import torch

        torch.save(content, path)


def _read(path: Path, device: str) -> Any:
    if path.suffix == ".json":
        return json.loads(path.read_bytes())
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return dict(arrays)
    if path.suffix == ".safetensors":
        return read_tensors(path, "pt")
    import torch

    return torch.load(path, map_location=device, weights_only=True)
