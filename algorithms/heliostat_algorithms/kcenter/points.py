"""Rows as a series of blocks. Every algorithm maps over blocks and merges, so it runs in memory or on a stream."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self, TypeVar

import numpy as np

from heliostat_algorithms.kcenter.kernels import bounds, content_keys
from heliostat_base.errors import UsageError

T = TypeVar("T")
MAX_NUMBERS_IN_MEMORY = 2**29  # 4 GiB of float64


@dataclass(frozen=True)
class Block:
    rows: np.ndarray  # positions, from 0
    points: np.ndarray  # (rows, dimensions), float64
    ids: np.ndarray | None = None  # the user's names for the rows
    reach: np.ndarray | None = None  # each row's distance from some set

    @classmethod
    def of(cls, points: np.ndarray, ids: np.ndarray | None = None) -> Self:
        return cls(np.arange(len(points)), np.require(points, np.float64, ["C", "W", "E"]), ids)

    @classmethod
    def join(cls, blocks: Sequence["Block"]) -> "Block":
        columns = zip(*(vars(block).values() for block in blocks), strict=True)
        return cls(*(None if any(part is None for part in parts) else np.concatenate(parts) for parts in columns))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return replace(self, **{name: column[chosen] for name, column in vars(self).items() if column is not None})

    def moved(self, offset: int) -> Self:
        return replace(self, rows=self.rows + offset)

    @property
    def names(self) -> np.ndarray:
        return self.rows if self.ids is None else self.ids


class BadRow(UsageError):
    """A bad row's position in its block, id and problem. Whoever knows the block's offset raises `placed`."""

    def placed(self, offset: int) -> UsageError:
        row, name, problem = self.args
        return UsageError(f"Data row {offset + row + 1}{'' if name is None else f' (id {name})'} {problem}.")


class Extent(NamedTuple):
    rows: int
    lowest: np.ndarray
    highest: np.ndarray


class Points(ABC):
    streams = False
    lookahead = 1  # bisection steps worth trying in one pass

    @abstractmethod
    def scan(self, function: Callable[[Block], T]) -> Iterator[tuple[int, T]]:
        """Yield `function` of each block in order, with the offset from the block's positions to the table's."""

    @abstractmethod
    def derive(self, function: Callable[[Block], Block]) -> "Points":
        """The blocks that `function` makes of these."""

    @cached_property
    def extent(self) -> Extent:
        rows, lowest, highest = 0, None, None
        for _, (count, low, high) in self.scan(lambda block: (len(block), *bounds(block.points))):
            if lowest is not None and len(low) != len(lowest):
                raise UsageError(f"Data row {rows + 1} has {len(low)} numbers, and the first row has {len(lowest)}.")
            rows += count
            lowest = low if lowest is None else np.minimum(lowest, low)
            highest = high if highest is None else np.maximum(highest, high)
        if lowest is None or highest is None or not rows:
            raise UsageError("The data has no rows.")
        return Extent(rows, lowest, highest)

    def collect(self) -> Block:
        return Block.join([block.moved(offset) for offset, block in self.scan(_same)])

    def top(self, choose: Callable[[Block], Block]) -> tuple[Block, int]:
        """What `choose` would keep of all the rows, if it is a rule like "the best m", and how many rows there are."""
        best, count = None, 0
        for offset, (block, seen) in self.scan(lambda block: (choose(block), len(block))):
            moved = block.moved(offset)
            best = moved if best is None else choose(Block.join([best, moved]))
            count += seen
        assert best is not None
        return best, count

    def sample(self, size: int, salt: int) -> tuple[Block, int]:
        """Distinct rows, drawn uniformly and in random order."""
        return self.top(partial(_lowest_keys, size=size, salt=salt))


def _lowest_keys(block: Block, size: int, salt: int) -> Block:
    return block[first_distinct(content_keys(block.points, np.uint64(salt)), size)]


def first_distinct(keys: np.ndarray, count: int) -> np.ndarray:
    """Where each of the `count` lowest keys first occurs, lowest first."""
    if len(keys) > 4 * count:  # most need not be sorted
        low = np.flatnonzero(keys <= np.partition(keys, 2 * count)[2 * count])
        _, found = np.unique(keys[low], return_index=True)
        if len(found) >= count:
            return low[found[:count]]
    return np.unique(keys, return_index=True)[1][:count]


def farthest(block: Block, count: int) -> Block:
    """The distinct rows of the largest `reach` above 0, farthest first."""
    assert block.reach is not None
    order = np.argsort(-block.reach, kind="stable")[: np.count_nonzero(block.reach)]
    for head in (order[: 2 * count], order):
        firsts = np.sort(np.unique(content_keys(block.points[head], np.uint64(0)), return_index=True)[1])
        if len(firsts) >= count:
            break
    return block[head[firsts[:count]]]


class Local(Points):
    """Blocks in this process. Each is made by a function, so a memory-mapped file is converted a block at a time."""

    def __init__(self, makers: Iterable[tuple[int, Callable[[], Block]]]) -> None:
        self._makers = list(makers)  # with their offsets

    def kept(self) -> "Local":
        return self.derive(_same)

    def scan(self, function: Callable[[Block], T]) -> Iterator[tuple[int, T]]:
        for offset, make in self._makers:
            try:
                block = make()
            except BadRow as error:
                raise error.placed(offset) from None
            yield offset, function(block)

    def derive(self, function: Callable[[Block], Block]) -> "Local":
        """Derive blocks once and keep them while they fit in memory. The rest are made again at each pass."""
        makers, numbers = [], 0
        made = self.scan(function)
        for offset, make in self._makers:
            if numbers < MAX_NUMBERS_IN_MEMORY // 2:
                _, block = next(made)
                numbers += block.points.size
                makers.append((offset, partial(_same, block)))
            else:
                makers.append((offset, partial(_apply, function, make)))
        return Local(makers)


def _same(block: Block) -> Block:
    return block


def _apply(function: Callable[[Block], Block], make: Callable[[], Block]) -> Block:
    return function(make())
