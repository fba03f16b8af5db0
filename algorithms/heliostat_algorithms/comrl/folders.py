"""Logs as the FOCAL, CSRO and UNICORN code bases and Minari save them."""

import io
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath
from typing import Any

import gymnasium as gym
import numpy as np

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.extras import require
from heliostat_algorithms.common.named_files import NamedFile
from heliostat_algorithms.comrl.logs import COLUMNS, Layout, Logs, as_rows
from heliostat_base.errors import UsageError

Part = tuple[str, Layout, np.ndarray]
_FOCAL = re.compile(r"(?:.*/)?goal_idx(\d+)/trj_eval(?:sample)?\d+_step\d+\.npy")
_UNICORN = re.compile(r"(?:.*/)?seed_\d+_goal_([^/]+)/obs\.npy")
_UNICORN_FILES = ("obs", "actions", "rewards", "next_obs", "terminals")


def read_arrays(files: Sequence[NamedFile], *, allow_pickle: bool = False) -> Logs:
    by_path = {file.path: file for file in files}

    def parts() -> Iterator[Part]:
        for file in files:
            if match := _FOCAL.fullmatch(str(file.path)):
                if not allow_pickle:
                    raise UsageError(
                        f"{file.path} is a pickle, which can run code. If you trust it, pass allow_pickle=true."
                    )
                steps = _load(file, allow_pickle=True)
                if steps.ndim != 2 or steps.shape[1] < 4:
                    raise UsageError(f"{file.path} must have a row (obs, action, reward, new_obs) for each step.")
                columns = [*steps.T[:4], np.zeros(len(steps))]  # these episodes end by a time limit
            elif match := _UNICORN.fullmatch(str(file.path)):
                paths = [file.path.with_stem(name) for name in _UNICORN_FILES]
                if missing := [path for path in paths if path not in by_path]:
                    raise UsageError(f"{missing[0]} is missing.")
                columns = [_load(by_path[path]) for path in paths]
            else:
                continue
            yield match[1], *as_rows(dict(zip(COLUMNS, columns, strict=True)), str(file.path))

    if not any(_FOCAL.fullmatch(str(path)) or _UNICORN.fullmatch(str(path)) for path in by_path):
        raise UsageError("data has arrays, but neither goal_idxI/trj_evalK_stepJ.npy nor seed_N_goal_G/obs.npy.")
    return Logs.gather(parts())


def _load(file: NamedFile, allow_pickle: bool = False) -> np.ndarray:
    with refusing(
        f"{file.path} is not an array that can be read", OSError, EOFError, ValueError, pickle.UnpicklingError
    ):
        return np.load(io.BytesIO(file.read()), allow_pickle=allow_pickle)


def read_minari(root: Path) -> Logs:
    """Read a local folder with a Minari data set for each task. The task is the set's name, less its version.

    Sets of one name in different namespaces, such as ant/north/expert and ant/south/expert, keep their namespaces.
    """
    minari = require("minari", extra="minari")

    def flat(space: gym.Space, values: Any, count: int) -> np.ndarray:
        batched = gym.vector.utils.batch_space(space, count)
        return np.array([gym.spaces.flatten(space, each) for each in gym.vector.utils.iterate(batched, values)])

    datasets, namespaces = {}, defaultdict(set)
    for metadata in sorted(root.glob("**/data/metadata.json")):
        folder = metadata.parents[1]
        with _reading_minari(folder):
            datasets[folder] = minari.MinariDataset(metadata.parent)
        namespaces[_unversioned(folder)].add(PurePosixPath(datasets[folder].id).parent)

    def parts() -> Iterator[Part]:
        for folder, dataset in datasets.items():
            name = _unversioned(folder)
            task = str(PurePosixPath(dataset.id).with_name(name)) if len(namespaces[name]) > 1 else name
            with _reading_minari(folder):
                episodes = list(dataset.iterate_episodes())
            for episode in episodes:
                seen = flat(dataset.observation_space, episode.observations, len(episode) + 1)
                columns = seen[:-1], episode.actions, episode.rewards, seen[1:], episode.terminations
                rows = as_rows(dict(zip(COLUMNS, columns, strict=True)), f"{folder}, episode {episode.id}")
                yield task, *rows

    return Logs.gather(parts())


def _unversioned(folder: Path) -> str:
    return re.sub(r"-v\d+$", "", folder.name)


def _reading_minari(folder: Path) -> AbstractContextManager[None]:
    kinds = OSError, ValueError, KeyError, AssertionError
    return refusing(f"{folder} is not a Minari data set that can be read", *kinds)
