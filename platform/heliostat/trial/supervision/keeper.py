"""Keep what an attempt writes in its working folder with the trial, and bring it back for a restart.

Each version of a file is stored once. A checkpoint copies only what changed since the one before, and an attempt that
ends on a disk moves its files and copies none.
"""

import os
import shutil
import stat as file_modes
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from heliostat.storage.records import FolderState, KeptFile
from heliostat.storage.trials import TrialStore, files_place, saved_place
from heliostat.trial.folder import Listing, Stamp, WorkFolder, mark_as_placed, stamp_of
from heliostat.trial.supervision.outbox import Outbox
from heliostat.trial.supervision.workspace import sync_to_disk

MAX_SHOWN_FILES = 100
MAX_SHOWN_BYTES = 1 << 20
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".pdf")


class Keeper:
    def __init__(self, trial: TrialStore, attempt: int, node: int, folder: WorkFolder, outbox: Outbox) -> None:
        self._trial, self._attempt, self._node, self._folder, self._outbox = trial, attempt, node, folder, outbox
        self._stored: dict[str, tuple[Stamp, KeptFile]] = {}
        self._own: set[str] = set()  # the paths that this attempt's checkpoints have added to the trial
        self._newest: int | None = None
        self.restored: set[str] = set()

    @property
    def destination(self) -> Path | None:
        """Where the files end up, if that is on a disk."""
        return (self._trial.folder / files_place(self._attempt, self._node)).local

    def restore(self, owner: TrialStore, states: Iterable[FolderState]) -> None:
        """Make the folder as it was at a checkpoint of `owner`. Where states overlap, a later one wins.

        A file that this attempt has already written stays, since it may be open.
        """
        folder, own = self._folder, self._folder.changes().files
        for state in states:
            for name in sorted(state.removed, reverse=True):
                is_folder = (folder / name).is_dir() and not (folder / name).is_symlink()
                if not (is_folder and name in state.folders):
                    with suppress(OSError):
                        (shutil.rmtree if is_folder else os.unlink)(folder / name)
            for name in state.folders:
                if (folder / name).is_symlink():  # or what follows would be done to the user's input
                    (folder / name).unlink()
                (folder / name).mkdir(parents=True, exist_ok=True)
            for name, target in state.links.items():
                (folder / name).unlink(missing_ok=True)
                (folder / name).symlink_to(
                    folder.path / target.removeprefix("//") if target.startswith("//") else target
                )
                if folder.is_in_linked_input(name):
                    mark_as_placed(folder / name)
            files = {name: kept for name, kept in state.files.items() if name not in own}
            self.restored.update(files)
            for name in files:
                (folder / name).unlink(missing_ok=True)
            owner.folder.download_all({f"{kept.place}/{name}": folder / name for name, kept in files.items()})
            for name, kept in files.items():
                (folder / name).chmod(kept.mode)
                os.utime(folder / name, ns=(kept.modified_ns, kept.modified_ns))
                if owner.id == self._trial.id:  # a trial must not depend on another's files, which `gc` may delete
                    self._stored[name] = stamp_of((folder / name).stat()), kept

    def store(self, checkpoint: int) -> FolderState:
        self._drop_superseded()
        changes = self._folder.changes()
        place = saved_place(self._attempt, self._node, checkpoint)
        unstored = self._unstored(changes)
        sizes = self._outbox.send_copies(self._trial.folder / place, {name: self._folder / name for name in unstored})
        for name, stat in unstored.items():
            if name not in sizes:
                del changes.files[name]
                continue
            self._own.add(f"{place}/{name}")
            # A thread may have been appending, so the copy's size counts.
            self._stored[name] = stamp_of(stat), _kept(place, stat).model_copy(update={"size": sizes[name]})
        if local := (self._trial.folder / place).local:
            sync_to_disk(local)
        self._stored = {name: self._stored[name] for name in changes.files}
        self._newest = checkpoint
        _outwait_clock(changes)
        return self._state(changes, {name: kept for name, (_, kept) in self._stored.items()})

    def finish(self, changes: Listing, holds_secret: Callable[[bytes], bool]) -> None:
        """Keep the folder as the attempt left it."""
        self._drop_superseded()
        self._outbox.drain()
        place = files_place(self._attempt, self._node)
        unstored = self._unstored(changes)
        shown, files = self._showable(changes, holds_secret), {}
        for name, stat in changes.files.items():
            source, kept = self._folder / name, _kept(place, stat)
            if self.destination:
                (self.destination / name).parent.mkdir(parents=True, exist_ok=True)
                if name in unstored or not self._link(name, self.destination / name):
                    shutil.move(source, self.destination / name)
            elif name not in unstored:
                kept = self._stored[name][1]
            files[name] = kept.model_copy(update={"shown": name in shown})
        if self.destination is None:
            (self._trial.folder / place).upload_all({name: self._folder / name for name in unstored})
        elif files:
            sync_to_disk(self.destination)
            for name, target in changes.links.items():
                with suppress(OSError):
                    (self.destination / name).symlink_to(self._relative(name, target))
        if files:
            self._trial.folder.save(f"{place}.json", self._state(changes, files))

    def _unstored(self, changes: Listing) -> dict[str, os.stat_result]:
        stamps = {name: stamp for name, (stamp, _) in self._stored.items()}
        return {name: stat for name, stat in changes.files.items() if stamps.get(name) != stamp_of(stat)}

    def _link(self, name: str, target: Path) -> bool:
        with suppress(OSError):  # some file systems have no hard links
            target.hardlink_to(Path(self._trial.folder.path, self._stored[name][1].place, name))
            return True
        return False

    def _drop_superseded(self) -> None:
        """Delete stored files that the newest checkpoint no longer has, since only that one is resumed from."""
        needed = {f"{kept.place}/{name}" for name, (_, kept) in self._stored.items()}
        superseded, marker = self._own - needed, f"checkpoints/{self._newest}.json"

        def drop() -> None:
            if self._trial.attempt_folder(self._attempt).has(marker):
                self._trial.folder.map(self._trial.folder.remove_file, superseded & self._own)
                self._own -= superseded

        if superseded:
            self._outbox.add(drop)

    def _state(self, changes: Listing, files: dict[str, KeptFile]) -> FolderState:
        # A link to the folder's own files starts with //, since the next folder lies elsewhere.
        links = {name: target.replace(f"{self._folder.path}/", "//", 1) for name, target in changes.links.items()}
        return FolderState(files=files, links=links, folders=sorted(changes.folders), removed=sorted(changes.removed))

    def _relative(self, name: str, target: str) -> str:
        is_inside = Path(target).is_relative_to(self._folder.path)
        return os.path.relpath(target, (self._folder / name).parent) if is_inside else target

    def _showable(self, changes: Listing, holds_secret: Callable[[bytes], bool]) -> set[str]:
        """Choose the small texts and pictures that MLflow gets a copy of, less any that holds a secret."""
        small = [name for name, stat in changes.files.items() if stat.st_size <= MAX_SHOWN_BYTES]
        shown = set()
        for name in sorted(small, key=lambda name: (name.count("/"), name))[:MAX_SHOWN_FILES]:
            content = (self._folder / name).read_bytes()
            if (b"\0" not in content or name.lower().endswith(_PICTURES)) and not holds_secret(content):
                shown.add(name)
        return shown


def _kept(place: str, stat: os.stat_result) -> KeptFile:
    return KeptFile(place=place, size=stat.st_size, modified_ns=stat.st_mtime_ns, mode=file_modes.S_IMODE(stat.st_mode))


def _outwait_clock(changes: Listing) -> None:
    """Wait for the next tick of the files' clock, so that any later write changes a file's time."""
    if newest_ns := max((stat.st_mtime_ns for stat in changes.files.values()), default=0):
        tick_s = 0.011 if newest_ns % 10**9 else 1.0
        time.sleep(min(max(newest_ns / 1e9 + tick_s - time.time(), 0), tick_s))
