"""Keep writes out of the user's large inputs, which appear in the working folder as links."""

import fcntl
import os
import shutil
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from heliostat.sources.reads.readers import before_each_save
from heliostat.trial.folder import SOURCE_TIME_NS, mark_as_placed

_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
# The audit events that add or remove a folder's entry, and which of their arguments name one.
_ENTRIES = {"os.remove": (0,), "os.rename": (0, 1), "os.symlink": (1,), "os.link": (1,)}


def protect(root: Path) -> None:
    """Replace such a link below `root` with a file or folder of the attempt's own, just before Python changes it."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & _WRITING:
            _own_file(root, arguments[0], keeps_content=not arguments[2] & os.O_TRUNC)
        elif event == "os.truncate":
            _own_file(root, arguments[0], keeps_content=True)
        elif event in ("shutil.rmtree", "os.rmdir"):
            _own_folders(root, arguments[0], with_last=True)
        elif event == "os.mkdir" and not os.path.lexists(arguments[0]):
            _own_folders(root, arguments[0])
        else:
            for place in _ENTRIES.get(event, ()):
                _own_folders(root, arguments[place])

    sys.addaudithook(hear)
    before_each_save("torch", lambda path: _own_file(root, path, keeps_content=False))  # it opens in C++


def _is_placed_link(path: Path) -> bool:
    return path.is_symlink() and path.lstat().st_mtime_ns == SOURCE_TIME_NS


def _own_file(root: Path, given: Any, keeps_content: bool) -> None:
    if (path := _own_folders(root, given)) and _is_placed_link(path) and path.is_file():
        target = path.resolve()
        path.unlink()
        if keeps_content:
            shutil.copy(target, path)


def _own_folders(root: Path, given: Any, with_last: bool = False) -> Path | None:
    """Unfold each linked folder on the way to a path, and return the path if it lies below `root`."""
    if not isinstance(given, str | bytes | os.PathLike):
        return None
    with suppress(FileNotFoundError):  # the current folder is gone
        path = Path(os.path.abspath(os.fsdecode(given)))  # noqa: PTH100, since `resolve` would follow the links
        for each in [*reversed(path.parents), *[path] * with_last]:
            if root in each.parents and _is_placed_link(each) and each.is_dir():
                _unfold(each)
        return path if root in path.parents else None
    return None


def _unfold(link: Path) -> None:
    """Replace a link to a folder with a folder of links to its entries."""
    parent = os.open(link.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network disks lock no folder
            fcntl.flock(parent, fcntl.LOCK_EX)  # a DataLoader's workers may all get here at once
        if link.is_symlink():
            (folder := link.with_name(f".{uuid.uuid4().hex}")).mkdir()
            for entry in link.readlink().iterdir():
                (folder / entry.name).symlink_to(entry)
                mark_as_placed(folder / entry.name)
            link.unlink()
            folder.rename(link)
    finally:
        os.close(parent)
