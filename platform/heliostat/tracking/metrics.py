"""Deliver a trial's journal to its run, each value once, whatever was delivered or superseded before."""

import math
import sys
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from mlflow import MlflowClient
from mlflow.entities import Metric

from heliostat.storage.journal import OWN, Segment, read_table, route_and_name, rows_by_name
from heliostat.storage.records import SYSTEM_PREFIX
from heliostat.storage.trials import TrialStore
from heliostat.tracking import bulk
from heliostat.tracking.bulk import Points
from heliostat.tracking.names import mlflow_name
from heliostat.tracking.runs import TrackedRun

CHANGED_TAG = "heliostat.changed_by_restart"
_ROWS_AT_ONCE, _SEGMENTS_AT_ONCE = 100_000, 24
_FIRST_SEGMENTS = 4  # read together, since the first may hold a name that has since come by a better route
_LARGEST = sys.float_info.max


def _as_mlflow_keeps(value: float) -> float:
    return math.copysign(_LARGEST, value) if math.isinf(value) else value


def _is_same(one: float, other: float) -> bool:
    return one == other or (math.isnan(one) and math.isnan(other))


def _recency(point: Metric) -> tuple[int, int, float]:
    """The order by which MLflow picks a metric's last value."""
    return point.step, point.timestamp, point.value


class MetricStream:
    """Sends new segments as they come. After a restart, or when taking a run over, it asks MLflow what it has.

    MLflow cannot delete a point. Where a restart changed a step's value, the new one is sent with a later time, so
    that it is the one in MLflow's tables, and a tag says which steps have two.
    """

    def __init__(self, client: MlflowClient, run: TrackedRun) -> None:
        self._client, self._run = client, run
        self._sent: list[Segment] | None = [] if run.is_new else None
        self._names = set(run.metric_names)
        self._adapted: set[str] = set()
        # A program resumes from its own last save, and logs again what it had logged between that and the checkpoint.
        self._may_go_back: set[str] = set()
        self._routes: dict[str, int] = {}  # the highest that each name has come by
        self._last: dict[str, Metric] = {}  # as MLflow's tables show it
        self._ahead: dict[tuple[str, int], list[Metric]] = {}  # in MLflow, and not yet met in the journal
        self._changed: list[int] = []  # the lowest and the highest step

    def deliver(self, trial: TrialStore, last_values: Mapping[str, float] | None) -> None:
        """Send what MLflow lacks. Pass the trial's `last_values` if it has its result."""
        segments = trial.segments()
        if self._sent is None or segments[: len(self._sent)] != self._sent:
            self._ask_mlflow()
            self._sent = []
        self._send(trial, segments[len(self._sent) :])
        if last_values is not None:
            for place in (each for each in self._ahead if each[0] not in self._adapted):
                self._note_change(*place)
            self._client.log_batch(self._run.id, metrics=self._corrections(last_values))
        self._tag_changes()

    def extend(self, trial: TrialStore, attempt: int, segments: int) -> bool:
        """Send the newest segments of the attempt that the last delivery ended in. Return False if that cannot be."""
        if self._sent is None:
            return False
        first = self._sent[-1].number + 1 if self._sent and self._sent[-1].attempt == attempt else 0
        self._send(trial, [Segment(attempt, number) for number in range(first, segments)])
        self._tag_changes()
        return True

    def _send(self, trial: TrialStore, segments: list[Segment]) -> None:
        assert self._sent is not None
        count = _FIRST_SEGMENTS
        while segments:
            batch = [each for each in segments[:count] if each.attempt == segments[0].attempt]
            segments, table = segments[len(batch) :], read_table(trial.folder, batch)
            if self._sent and self._sent[-1].attempt != batch[0].attempt:
                self._may_go_back = self._adapted & self._last.keys()
            for point in bulk.send(self._client, self._run.id, list(self._lacking(table))):
                self._names.add(point.key)
                self._last[point.key] = max(self._last.get(point.key, point), point, key=_recency)
            self._sent += batch
            count = min(max(_ROWS_AT_ONCE * len(batch) // max(table.num_rows, 1), 1), _SEGMENTS_AT_ONCE)

    def _tag_changes(self) -> None:
        if self._changed:
            low, high = self._changed
            self._run.set_tags({CHANGED_TAG: f"steps {low} to {high} also show values that a restart superseded"})

    def _lacking(self, table: pa.Table) -> Iterator[Points]:
        """Yield the rows that MLflow lacks, less those whose name has also come by a more exact route."""
        rows_of = rows_by_name(table)
        for route, name in map(route_and_name, rows_of):
            self._routes[name] = max(route, self._routes.get(name, route))
        times_ms, steps, values = (table[each].to_numpy() for each in ("time_ms", "step", "value"))
        for stored, rows in rows_of.items():
            route, name = route_and_name(stored)
            if route != self._routes[name]:
                continue
            points = Points(mlflow_name(name), times_ms[rows], steps[rows], values[rows].clip(-_LARGEST, _LARGEST))
            self._adapted |= {points.key} if route != OWN else set()
            if points.key in self._may_go_back and points.steps.min() <= self._last[points.key].step:
                self._ask_about(points.key)
            self._may_go_back.discard(points.key)
            if self._ahead:
                kept = [new for each in points.metrics() for new in self._unless_there(each, may_repeat=route != OWN)]
                columns = ([getattr(each, field) for each in kept] for field in ("timestamp", "step", "value"))
                points = Points(points.key, *map(np.array, columns))
            if len(points.steps):
                yield points

    def _ask_mlflow(self) -> None:
        self._ahead, self._last, self._changed, self._may_go_back = {}, {}, [], set()
        for name in self._names:
            self._ask_about(name)

    def _ask_about(self, name: str) -> None:
        for point in sorted(self._client.get_metric_history(self._run.id, name), key=_recency):
            self._ahead.setdefault((name, point.step), []).append(point)
            self._last[name] = point

    def _unless_there(self, point: Metric, may_repeat: bool) -> list[Metric]:
        """Return the point, unless MLflow has it. `may_repeat` allows several values at a step, as MLflow does."""
        place = point.key, point.step
        earlier = self._ahead.get(place, []) if may_repeat else self._ahead.pop(place, [])
        if any(_is_same(each.value, point.value) for each in (earlier if may_repeat else earlier[-1:])):
            return []
        if earlier and not may_repeat:
            self._note_change(*place)
            point = Metric(point.key, point.value, max(point.timestamp, earlier[-1].timestamp + 1), point.step)
        return [point]

    def _corrections(self, last_values: Mapping[str, float]) -> list[Metric]:
        """Return points that put MLflow's last values right, where a superseded attempt got further."""
        true = {mlflow_name(name): _as_mlflow_keeps(value) for name, value in last_values.items()}
        corrections = [
            Metric(key, true.get(key, math.nan), shown.timestamp + 1, shown.step)
            for key, shown in self._last.items()
            if not key.startswith(SYSTEM_PREFIX) and not _is_same(shown.value, true.get(key, math.nan))
        ]
        for point in corrections:
            self._last[point.key] = point
            self._sent = None  # the trial may go on, and then this point is superseded in turn
        return corrections

    def _note_change(self, key: str, step: int) -> None:
        if not key.startswith(SYSTEM_PREFIX):
            self._changed = [min([step, *self._changed]), max([step, *self._changed])]
