"""A large design as the sampler sees it: its macros alone, or with its cells in clusters."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from heliostat_algorithms.chip_placement.circuit import Circuit
from heliostat_algorithms.chip_placement.config import MOST_OBJECTS, LayoutConfig
from heliostat_algorithms.common.extras import require
from heliostat_base.errors import UsageError

_MOST_PLACED_WHOLE = 1000


def places_cells(whole: Circuit, layout: LayoutConfig) -> bool:
    is_wanted = layout.cells == "place" or (layout.cells == "auto" and whole.movable.sum() <= _MOST_PLACED_WHOLE)
    return bool(is_wanted and (whole.movable & ~whole.macros).any())


@dataclass(frozen=True)
class Reduction:
    whole: Circuit
    circuit: Circuit  # the kept objects, and then the clusters
    places: np.ndarray  # each object of the whole in it, or -1
    is_cluster: np.ndarray

    @classmethod
    def of(cls, whole: Circuit, layout: LayoutConfig) -> Self:
        cells = whole.movable & ~whole.macros
        if places_cells(whole, layout) or not cells.any():
            reduction = cls(whole, whole, np.arange(len(cells)), np.zeros_like(cells))
        elif not (whole.movable & whole.macros).any():
            raise UsageError(f"The design has {cells.sum():,} cells and no movable macro, and this places macros.")
        else:
            reduction = cls._without(whole, cells, layout.clusters if layout.cells == "cluster" else 0)
        if (count := reduction.circuit.bodies.sum()) > MOST_OBJECTS:
            raise UsageError(
                f"{count:,} objects are more than the limit of {MOST_OBJECTS:,}. Set layout.cells=drop or cluster."
            )
        return reduction

    @classmethod
    def _without(cls, whole: Circuit, cells: np.ndarray, clusters: int) -> Self:
        places = np.where(cells, -1, (~cells).cumsum() - 1)
        kept = np.flatnonzero(~cells)
        sides = np.zeros(0)
        if clusters:
            groups = _partition(whole, cells, clusters)
            places[cells] = len(kept) + groups
            sides = np.sqrt(np.bincount(groups, whole.sizes[cells].prod(1)))
        nets, owners, in_cell = whole.pin_nets, places[whole.pin_objects], cells[whole.pin_objects]
        # A cluster has one pin on a net, at its centre. A net within one object is dropped.
        _, firsts = np.unique(np.column_stack([nets, owners]), axis=0, return_index=True)
        is_first = np.isin(np.arange(len(nets)), firsts) & (owners >= 0)
        pins = (is_first | ~in_cell) & (np.bincount(nets, is_first)[nets] > 1)

        def column(values: np.ndarray, of_clusters: object) -> np.ndarray:
            return np.concatenate([values[kept], np.full((len(sides), *values.shape[1:]), of_clusters, values.dtype)])

        circuit = replace(
            whole,
            names=[*(whole.names[each] for each in kept), *(f"cluster {each}" for each in range(len(sides)))],
            sizes=column(whole.sizes, sides[:, None]),
            corners=column(whole.corners, np.nan),
            fixed=column(whole.fixed, False),
            solid=column(whole.solid & whole.macros, True),  # a fixed cell gives way to the macros, as the others do
            macros=column(whole.macros, False),
            orientations=column(whole.orientations, 0),
            pin_objects=owners[pins],
            pin_offsets=np.where(in_cell[:, None], 0, whole.pin_offsets)[pins],
            net_starts=np.cumsum([0, *np.unique(nets[pins], return_counts=True)[1]]),
        )
        return cls(whole, circuit, places, np.arange(len(circuit.fixed)) >= len(kept))

    def settled(self, sampled: Circuit) -> Circuit:
        """Fix the sampled clusters inside the die as mere ends of wires, so that only the macros are made legal."""
        inside = sampled.corners.clip(sampled.die[0], sampled.die[1] - sampled.sizes)
        corners = np.where(self.is_cluster[:, None], inside, sampled.corners)
        fixed, solid = sampled.fixed | self.is_cluster, sampled.solid & ~self.is_cluster
        return replace(sampled, corners=corners, fixed=fixed, solid=solid)

    def restored(self, placed: Circuit) -> Circuit:
        """Carry a placement over to the whole design. A cell lies at its cluster's centre, or where it was."""
        whole, places = self.whole, self.places
        in_cluster = (places >= 0) & self.is_cluster[places]
        is_kept = (places >= 0) & ~in_cluster
        whole = whole.facing(np.where(is_kept, placed.orientations[places], whole.orientations))
        corners = np.where(is_kept[:, None], placed.corners[places], whole.corners)
        return replace(whole, corners=np.where(in_cluster[:, None], placed.centres[places] - whole.sizes / 2, corners))


def _partition(whole: Circuit, cells: np.ndarray, count: int) -> np.ndarray:
    metis = require("pymetis", extra="clustering")
    ends = whole.pin_objects[[whole.net_starts[whole.pin_nets], np.arange(len(whole.pin_objects))]]
    ends = (cells.cumsum() - 1)[ends[:, cells[ends].all(0) & (ends[0] != ends[1])]]
    star = sparse.coo_array((np.ones(ends.shape[1], int), ends), shape=[cells.sum()] * 2)
    graph = (star + star.T).tocsr()
    areas = whole.sizes[cells].prod(1)
    weights = np.ceil(10 * areas / areas.mean()).astype(int)
    adjacency = metis.CSRAdjacency(graph.indptr, graph.indices)
    parts = metis.part_graph(min(count, len(areas)), adjacency, vweights=weights, eweights=graph.data)[1]
    return np.unique(parts, return_inverse=True)[1]
