"""Notice trials that share a checkpoint outside the project, where one goes on from the other's weights.

Trials share other files on purpose: a download, a cache, a table of results. So only what looks like the state of a
training counts.
"""

import re
import socket
import time
from collections import defaultdict
from itertools import islice
from pathlib import PurePath

import psutil

from heliostat.storage.records import AttemptEnd, Saved, Saves

_MOST_FILES = 1000
_RECENT_SAVERS = 100  # if any trials ran beside this one, some of these did
_TEXT = re.compile(r"\.(txt|[ct]sv|jsonl?|ya?ml|log|md|lock|xlsx|pyc?)$", re.IGNORECASE)
_FOLDER_OF_A_STEP = re.compile(r"(checkpoint|ckpt|epoch|step|iter)\D{0,2}\d+$", re.IGNORECASE)
_STATE = re.compile(
    r"checkpoint|ckpt|epoch|snapshot|model|weights|(^|[\W_])(last|latest|best|net)(\b|_)", re.IGNORECASE
)
_OF_ONE_MACHINE = ("ext", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay")  # the types of file systems


class SaveLog:
    """The files outside the project that one attempt has saved and loaded."""

    def __init__(self) -> None:
        self._times: dict[str, list[float]] = {}  # of its first save, and of its last if it had several
        self._loaded: set[str] = set()
        self._reloaded: set[str] = set()

    def save(self, path: str) -> None:
        if not _TEXT.search(path):
            self._times[path] = [*self._times.get(path, ())[:1], time.time()]

    def load(self, path: str) -> None:
        if not _TEXT.search(path):
            (self._reloaded if path in self._times else self._loaded).add(path)

    def record(self) -> Saves | None:
        paths = [each for each in self._times if self._is_checkpoint(each)][-_MOST_FILES:]
        mounts = {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)} if paths else {}
        checkpoints = {
            path: Saved(
                first_at=self._times[path][0],
                last_at=self._times[path][-1],
                reloaded=path in self._reloaded,
                host=_only_host(path, mounts),
            )
            for path in paths
        }
        loaded = sorted(self._loaded)[:_MOST_FILES]
        return Saves(checkpoints=checkpoints, loaded=loaded) if checkpoints or loaded else None

    def _is_checkpoint(self, path: str) -> bool:
        """A download may have a checkpoint's name, but it is written once and then read."""
        folder, name = PurePath(path).parts[-2:]
        if _FOLDER_OF_A_STEP.search(folder):
            return True
        is_rewritten = len(self._times[path]) > 1
        if _STATE.search(name):
            return is_rewritten or path not in self._reloaded
        return is_rewritten and "cache" not in f"{folder}/{name}".lower()


def _only_host(path: str, mounts: dict[str, str]) -> str | None:
    kind = next((mounts[str(each)] for each in PurePath(path).parents if str(each) in mounts), "")
    return socket.gethostname() if kind.startswith(_OF_ONE_MACHINE) else None


class SharedSaves:
    """What the trials of one study have saved and loaded."""

    def __init__(self) -> None:
        self._savers: dict[str, dict[str, tuple[Saved, float]]] = defaultdict(dict)  # by path and trial, with its end
        self._loaders: dict[str, set[str]] = defaultdict(set)

    def add(self, trial: str, end: AttemptEnd) -> tuple[str, bool] | None:
        """Return a checkpoint that this trial shares with an earlier one, and whether this one has loaded it."""
        if end.saves is None:
            return None
        for path in end.saves.loaded:
            self._loaders[path].add(trial)
            if any(each != trial for each in self._savers.get(path, ())):
                return path, True
        for path, own in end.saves.checkpoints.items():
            self._savers[path][trial] = own, end.ended_at
            if any(each != trial for each in self._loaders.get(path, ())):
                return path, False
            for other, (its, its_end) in islice(reversed(self._savers[path].items()), _RECENT_SAVERS):
                if other != trial and _overwrites(its, own, end.ended_at):
                    return path, True
                if other != trial and _overwrites(own, its, its_end):
                    return path, False
        return None


def _overwrites(other: Saved, own: Saved, own_end: float) -> bool:
    """Whether another trial's saves may have come between a trial's own and its loading them again."""
    return own.reloaded and other.host == own.host and own.first_at < other.last_at and other.first_at < own_end
