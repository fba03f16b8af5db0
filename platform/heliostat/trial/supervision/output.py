"""Capture what an attempt prints, C libraries and children included, and store it without secrets."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from heliostat.storage.folder import Folder

KEPT_BYTES = 1 << 20


class Output:
    def __init__(self, folder: Folder, name: str, scratch: Path, scrub: Callable[[str], str]) -> None:
        self._folder, self._name, self._scrub = folder, name, scrub
        self._file = tempfile.TemporaryFile("a+b", buffering=0, dir=scratch)  # noqa: SIM115
        self._stored_size = 0

    def fileno(self) -> int:
        return self._file.fileno()

    def close(self) -> None:
        self._file.close()

    def clear(self) -> None:
        self._file.truncate(0)
        self._stored_size = 0

    def tail(self) -> str:
        size = os.fstat(self.fileno()).st_size
        content = os.pread(self.fileno(), KEPT_BYTES, max(0, size - KEPT_BYTES))
        if size > KEPT_BYTES:  # the cut line could hold half a secret, which would not be recognised
            content = b"[earlier output dropped]\n" + content.partition(b"\n")[2]
        return self._scrub(content.decode(errors="replace"))

    def store(self, *, again: bool = False) -> None:
        """Store the end of the output so far. `again` stores it though it has not grown, for a secret found since."""
        size = os.fstat(self.fileno()).st_size
        if size > self._stored_size or (size and again):
            self._folder.write(self._name, self.tail().encode(), durable=False)
            self._stored_size = size
