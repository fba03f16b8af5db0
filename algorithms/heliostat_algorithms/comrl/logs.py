"""Logged transitions, grouped by task. A transition is a row [obs, action, reward, new_obs, terminated]."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from heliostat_algorithms.common.records import unprinted
from heliostat_algorithms.comrl.config import SPLITS, CertainSettings
from heliostat_base.errors import UsageError

COLUMNS = ("obs", "actions", "rewards", "new_obs", "terminateds")
MAX_BYTES = 16 << 30


@dataclass(frozen=True)
class Layout:
    observations: int
    actions: int

    @property
    def widths(self) -> list[int]:
        return [self.observations, self.actions, 1, self.observations, 1]

    def split(self, rows: Any) -> list[Any]:
        """Views of an array's or a tensor's columns, in the order of COLUMNS."""
        ends = np.cumsum(self.widths).tolist()
        return [rows[..., end - width : end] for end, width in zip(ends, self.widths, strict=True)]


def as_rows(columns: Mapping[str, Any], place: str) -> tuple[Layout, np.ndarray]:
    parts = [_matrix(columns[name], f"{place}, {name}") for name in COLUMNS]
    layout = Layout(parts[0].shape[1], parts[1].shape[1])
    for name, part, width in zip(COLUMNS, parts, layout.widths, strict=True):
        if part.shape != (len(parts[0]), width):
            raise UsageError(f"{place}, {name}: the shape is {part.shape}, and obs implies {(len(parts[0]), width)}.")
    return layout, np.hstack(parts)


def _matrix(cells: Any, place: str) -> np.ndarray:
    try:
        if isinstance(cells, pa.ChunkedArray):
            cells = cells.to_numpy()
        cells = np.asarray(cells)
        if cells.dtype == object:  # lists, which a CSV file prints
            cells = [np.ravel(unprinted(cell)).tolist() for cell in cells]
        matrix = np.array(cells, np.float32).reshape(len(cells), -1)
    except (ValueError, TypeError):
        raise UsageError(f"{place}: there must be rows, each a number or a list of numbers of one length.") from None
    is_finite = np.isfinite(matrix).all(1)
    if not is_finite.all():
        raise UsageError(f"{place}: row {is_finite.argmin() + 1} is missing or not finite.")
    return matrix


@dataclass(frozen=True)
class Logs:
    layout: Layout
    tasks: dict[str, np.ndarray]

    @classmethod
    def gather(cls, parts: Iterable[tuple[str, Layout, np.ndarray]]) -> Self:
        found, layouts, size = defaultdict(list), set(), 0
        for task, layout, rows in parts:
            found[task].append(rows)
            layouts.add(layout)
            if len(layouts) > 1:
                raise UsageError(f"data: the sizes of obs and actions change at task {task}, to {layout.widths[:2]}.")
            size += rows.nbytes
            if size > MAX_BYTES:
                raise UsageError(f"data: the logs take more than {MAX_BYTES >> 30} GiB, the most that is held.")
        if not found:
            raise UsageError("data holds no transitions.")
        names = sorted(found, key=lambda name: (int(name) if name.isdecimal() else -1, name))
        return cls(layouts.pop(), {name: np.concatenate(found[name]) for name in names})

    @classmethod
    def of_tables(cls, tables: Iterable[pa.Table], place: str = "data") -> Self:
        def parts() -> Iterable[tuple[str, Layout, np.ndarray]]:
            done = 0
            for table in filter(len, tables):
                if missing := [name for name in (*COLUMNS, "task_id") if name not in table.column_names]:
                    raise UsageError(f"{place} lacks the column {missing[0]}.")
                if table["task_id"].null_count:
                    raise UsageError(f"{place}: a row has no task_id.")
                layout, rows = as_rows(table, f"{place} (after {done:,} rows)" if done else place)
                names, groups = np.unique(table["task_id"].cast(pa.string()).to_numpy(), return_inverse=True)
                yield from ((name, layout, rows[groups == number]) for number, name in enumerate(names))
                done += len(table)

        return cls.gather(parts())

    def draw(self, tasks: Sequence[str], shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Draw rows with replacement, as an array [tasks, *shape, columns]."""
        return np.stack([self.tasks[task][rng.integers(len(self.tasks[task]), size=shape)] for task in tasks])

    def moments(self, tasks: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and deviation, with the tasks weighed equally."""
        means = np.array([self.tasks[task].mean(0, dtype=float) for task in tasks])
        variance = np.mean([self.tasks[task].var(0, dtype=float) for task in tasks], 0) + means.var(0)
        return means.mean(0), np.where(variance > 1e-12, np.sqrt(variance), 1)

    def spaces(self) -> dict[str, Any]:
        """The keywords of a `NoSimulator` with the spaces that these logs imply."""
        actions = [self.layout.split(rows)[1] for rows in self.tasks.values()]
        low = np.min([each.min(0) for each in actions], 0)
        high = np.max([each.max(0) for each in actions], 0)
        return {"observations": self.layout.observations, "low": low.tolist(), "high": high.tolist()}

    def check(self, tasks: Sequence[str], layout: Layout, low: np.ndarray, high: np.ndarray) -> None:
        if len(tasks) < 2:
            raise UsageError("Training needs at least two train_tasks.")
        if missing := [task for task in tasks if task not in self.tasks]:
            raise UsageError(
                f"train_tasks: the logs have no row of {missing[0]}. They have {', '.join(self.tasks):.200}."
            )
        if layout != self.layout:
            raise UsageError(
                f"obs and actions have the sizes {self.layout.widths[:2]}, and the env's {layout.widths[:2]}."
            )
        slack = 0.01 * (high - low)
        for task in tasks:
            actions = layout.split(self.tasks[task])[1]
            if (actions < low - slack).any() or (actions > high + slack).any():
                raise UsageError(f"Task {task} has actions beyond the env's bounds. Log them in the env's own units.")


def with_splits(
    settings: CertainSettings, known: Sequence[Sequence[Any]] | None, logged: Sequence[str]
) -> dict[str, Any]:
    """The three lists of tasks. Those not given are the env's own, or else shares of the logs that no seed changes."""
    given = {name: getattr(settings, f"{name}_tasks") for name in SPLITS}
    if known and not any(given.values()):
        given = {name: list(map(str, tasks)) for name, tasks in zip(SPLITS, known, strict=True)}
    free = [task for task in logged if not any(task in tasks for tasks in given.values())]
    free = np.random.default_rng(0).permutation(free).tolist()
    fifth = max(1, len(logged) // 5)
    for name in ("validation", "test"):
        spare = len(free) - (0 if given["train"] else 2)
        given[name] = given[name] or [free.pop() for _ in range(min(fifth, spare))]
    train = given["train"] or sorted(free)
    if not given["validation"] or len(train) < 2:
        raise UsageError("It takes two tasks to train on and one to validate on. Set train_tasks and validation_tasks.")
    return {f"{name}_tasks": tasks for name, tasks in (given | {"train": train}).items()}
