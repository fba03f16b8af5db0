"""A user's graph, from its edges and its rewards."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas
import pyarrow as pa
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from heliostat_algorithms.gflownet.spaces import OneHotSpace
from heliostat_base.errors import UsageError

MOST_STATES, MOST_DEGREE = 10_000, 1000


class Graph(OneHotSpace):
    """A graph whose walks may stop at the states in `log_rewards`. They begin at `start`, or without one anywhere.

    Move a takes a state's a-th edge. Repeated edges count once, and an edge from a state to itself is dropped.
    """

    def __init__(self, edges: Sequence[Sequence[str]], log_rewards: Mapping[str, float], start: Any = None) -> None:
        self._names = sorted({name for edge in edges for name in edge})
        self._numbers = {name: number for number, name in enumerate(self._names)}
        count = len(self._names)
        if count > MOST_STATES:
            raise UsageError(f"The graph has {count:,} states, and the limit is {MOST_STATES:,}. Write a Space class.")
        pairs = sorted({(self._numbers[source], self._numbers[target]) for source, target in edges if source != target})
        if not pairs or not log_rewards:
            raise UsageError("A graph needs an edge between two states, and a state with a reward.")
        sources, targets = np.array(pairs).T
        self._log_rewards = np.full(count, -np.inf)
        self._log_rewards[self.from_descriptions(list(log_rewards))[:, 0]] = list(log_rewards.values())
        first = None if start is None else self.from_descriptions([start])[0]
        self._check_paths(sources, targets, first)

        # Each edge's number among those that leave its source, and among those that enter its target.
        exits, entries = (pandas.Series(ends).groupby(ends).cumcount().to_numpy() for ends in (sources, targets))
        if (degree := max(exits.max(), entries.max()) + 1) > MOST_DEGREE:
            raise UsageError(f"A state has {degree:,} edges in or out, and the limit is {MOST_DEGREE:,}.")
        moves = int(exits.max()) + 1
        backward_moves = int(entries.max()) + 1
        self._targets, self._entries = np.full((2, count, moves), -1)
        self._targets[sources, exits], self._entries[sources, exits] = targets, entries
        self._forward = np.column_stack([self._targets >= 0, np.isfinite(self._log_rewards)])
        self._backward = np.arange(backward_moves) < np.bincount(targets, minlength=count)[:, None]
        log_size = math.log(count) if first is None else None
        super().__init__(moves=moves, backward_moves=backward_moves, features=count, start=first, log_size=log_size)

    def _check_paths(self, sources: np.ndarray, targets: np.ndarray, first: np.ndarray | None) -> None:
        links = coo_array((np.ones(len(sources)), (sources, targets)), shape=[len(self._names)] * 2).tocsr()
        stops = np.flatnonzero(np.isfinite(self._log_rewards))
        searches = [(links.T, stops, "cannot reach a state with a reward")]
        if first is not None:
            searches.append((links, first, "cannot be reached from the start"))
        for graph, origins, fault in searches:
            cut = np.flatnonzero(np.isinf(dijkstra(graph, indices=origins, min_only=True)))
            if cut.size:
                names = ", ".join(repr(self._names[each]) for each in cut[:5])
                raise UsageError(f"{cut.size:,} of the graph's states {fault}, such as {names}. Edges are one-way.")

    def move(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self._targets[states, actions[:, None]]

    def entry(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self._entries[states[:, 0], actions]

    def log_reward(self, states: np.ndarray) -> np.ndarray:
        return self._log_rewards[states[:, 0]]

    def forward_mask(self, states: np.ndarray) -> np.ndarray:
        return self._forward[states[:, 0]]

    def backward_mask(self, states: np.ndarray) -> np.ndarray:
        return self._backward[states[:, 0]]

    def uniform(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.features, size=(count, 1))

    def listed(self) -> np.ndarray:
        return np.arange(self.features)[:, None]

    def describe(self, states: np.ndarray) -> list[Any]:
        return [self._names[number] for number in states[:, 0]]

    def from_descriptions(self, descriptions: list[Any]) -> np.ndarray:
        if unknown := [name for name in descriptions if str(name) not in self._numbers]:
            raise UsageError(f"The state {unknown[0]!r} is on no edge of the graph.")
        return np.array([[self._numbers[str(name)]] for name in descriptions])


def graph_arguments(edges: pa.Table, rewards: pa.Table, undirected: bool = False) -> dict[str, Any]:
    """`Graph`'s keywords, from the columns src and dst, and state with reward or log_reward."""
    for name, table in ("edges", edges), ("rewards", rewards):
        for column in table.column_names:
            if empty := [row for row, cell in enumerate(table[column].to_pylist(), 1) if cell in (None, "")]:
                raise UsageError(f"{name}: row {empty[0]} has no {column}.")
    pairs = list(zip(edges["src"].to_pylist(), edges["dst"].to_pylist(), strict=True))
    is_log, log_rewards = "log_reward" in rewards.column_names, dict[str, float]()
    values = rewards["log_reward" if is_log else "reward"].to_pylist()
    for state, value in zip(rewards["state"].to_pylist(), values, strict=True):
        if not math.isfinite(value) or (value <= 0 and not is_log):
            raise UsageError(f"rewards: {state!r} has {value}. Give a positive, finite reward, or leave its row out.")
        log_reward = value if is_log else math.log(value)
        if log_rewards.setdefault(state, log_reward) != log_reward:
            raise UsageError(f"rewards: {state!r} has two different ones.")
    return {"edges": pairs + [pair[::-1] for pair in pairs if undirected], "log_rewards": log_rewards}
