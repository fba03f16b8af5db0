"""A folder on a disk or in a bucket, with only the operations that both can do."""

import os
import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import pyarrow.fs as pafs
from pydantic import BaseModel, ValidationError

AnyRecord = TypeVar("AnyRecord", bound=BaseModel)
_REREADS = 10


@dataclass(frozen=True)
class Folder:
    filesystem: pafs.FileSystem = field(repr=False, compare=False)
    path: str

    @classmethod
    def at(cls, location: str | Path) -> "Folder":
        if "://" not in str(location):
            return cls(pafs.LocalFileSystem(), str(Path(location).expanduser().absolute()))
        filesystem, path = pafs.FileSystem.from_uri(str(location))
        return cls(filesystem, path.rstrip("/"))

    def __truediv__(self, name: str | int) -> "Folder":
        return Folder(self.filesystem, f"{self.path}/{name}")

    @property
    def local(self) -> Path | None:
        return Path(self.path) if isinstance(self.filesystem, pafs.LocalFileSystem) else None

    def has(self, name: str) -> bool:
        return self.filesystem.get_file_info(f"{self.path}/{name}").type != pafs.FileType.NotFound

    def size(self, name: str) -> int | None:
        return self.filesystem.get_file_info(f"{self.path}/{name}").size

    def names(self) -> list[str]:
        """The direct children, without writes in progress."""
        # On GCS, pyarrow's shallow listing leaves out any folder that has no marker object.
        entries = self._list(recursive=self.filesystem.type_name == "gcs")
        children = {entry.path[len(self.path) + 1 :].partition("/")[0] for entry in entries}
        return sorted(name for name in children if name[0] != ".")

    def numbers(self, suffix: str = "") -> list[int]:
        """The children that are named by a number and `suffix`."""
        stems = (name.removesuffix(suffix) for name in self.names() if name.endswith(suffix))
        return sorted(int(stem) for stem in stems if stem.isdigit())

    def files(self) -> dict[str, int]:
        """The size of each file below this folder, by relative name."""
        entries = self._list(recursive=True)
        return dict(sorted((each.path[len(self.path) + 1 :], each.size) for each in entries if each.is_file))

    def read(self, name: str) -> bytes | None:
        try:
            with self.filesystem.open_input_stream(f"{self.path}/{name}", compression=None) as stream:
                return stream.read()
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes, *, durable: bool = True) -> None:
        """Write a file that readers see whole or not at all. `durable` makes that hold after a power cut too."""
        if self.local is None:  # an object appears whole
            with self.filesystem.open_output_stream(f"{self.path}/{name}", compression=None) as stream:
                stream.write(content)
            return
        target = self.local / name
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with partial.open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(target)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(target)) from None

    def load(self, name: str, kind: type[AnyRecord]) -> AnyRecord | None:
        # pyarrow asks S3 for an object's size and then for that range, so one that is replaced between
        # the two requests arrives cut off, or not at all.
        for _ in range(0 if self.local else _REREADS):
            try:
                return self._load_once(name, kind)
            except (ValidationError, OSError) as error:
                if isinstance(error, OSError) and "during GetObject" not in str(error):
                    raise
        return self._load_once(name, kind)

    def _load_once(self, name: str, kind: type[AnyRecord]) -> AnyRecord | None:
        # An empty file is what a power cut leaves of a write that was not durable.
        content = self.read(name)
        return kind.model_validate_json(content) if content else None

    def save(self, name: str, record: BaseModel, *, durable: bool = True) -> None:
        self.write(name, record.model_dump_json().encode(), durable=durable)

    def remove(self, name: str) -> None:
        """Delete a file or a tree, if it is there."""
        path = f"{self.path}/{name}"
        try:
            kind = self.filesystem.get_file_info(path).type
            if kind == pafs.FileType.File:
                self.filesystem.delete_file(path)
            elif kind == pafs.FileType.Directory:  # for a missing one, GCS raises a plain OSError
                self.filesystem.delete_dir(path)
        except FileNotFoundError:
            pass

    def upload(self, name: str, file: Path) -> None:
        path = f"{self.path}/{name}"
        if self.local:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        with file.open("rb") as source, self.filesystem.open_output_stream(path, compression=None) as target:
            shutil.copyfileobj(source, target, 8 << 20)

    def download(self, name: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        path = f"{self.path}/{name}"
        with self.filesystem.open_input_stream(path, compression=None) as source, file.open("wb") as target:
            shutil.copyfileobj(source, target, 8 << 20)

    def as_local(self, scratch: Path) -> Path:
        """The folder itself if it is on a disk, or else a copy in `scratch`."""
        if self.local:
            return self.local
        scratch.mkdir(parents=True, exist_ok=True)
        for name in self.files():
            self.download(name, scratch / name)
        return scratch

    def _list(self, recursive: bool) -> list[pafs.FileInfo]:
        selector = pafs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return self.filesystem.get_file_info(selector)
