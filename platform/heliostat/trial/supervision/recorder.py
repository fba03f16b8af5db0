"""The journal's writer. `log` only appends to memory, `seal` cuts that into segments, and `flush` writes them."""

import math
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from operator import itemgetter

from heliostat.spec.routes import Route
from heliostat.storage.journal import OWN, Row, Segment, read_series, route_and_name, stored_name, write_segment
from heliostat.storage.records import SYSTEM_PREFIX
from heliostat.storage.trials import TrialStore
from heliostat.trial.series import Metrics, Series

_SEGMENT_ROWS = 50_000  # bounds the memory of whoever reads one
MOST_ADAPTED_NAMES = 5000


class Recorder:
    def __init__(self, trial: TrialStore, attempt: int, objectives: Sequence[str]) -> None:
        self._trial, self._attempt, self._objectives = trial, attempt, objectives
        self._own, self._adapted = Metrics(), dict[str, Series]()
        self._routes: dict[str, Route] = {}  # of the adapted ones
        self._inherited_counts: dict[str, int] = {}
        self.first_inherited: dict[str, float] = {}
        self._buffer: deque[Row] = deque()
        self._sealed: deque[list[Row]] = deque()
        self._segments = self.stored_segments = 0
        self._sealing, self._flushing = threading.Lock(), threading.Lock()  # only the second is held during a request
        self.active_at = time.time()
        self.has_dropped_names = False
        self.first_logged: tuple[int, float] | None = None

    def inherit(self) -> None:
        """Take up the journal as it stood at the checkpoint."""
        stored = read_series(self._trial.folder, self._trial.frozen().segments())
        for (route, name), curve in sorted(
            ((route_and_name(each), curve) for each, curve in stored.items()), key=itemgetter(0)
        ):
            series = Series(name, int(curve.steps[-1]), float(curve.values[-1]), inherited=curve.steps)
            (self._own.series if route == OWN else self._adapted)[name] = series
            self._routes |= {} if route == OWN else {name: Route(route)}
            self._inherited_counts[name], self.first_inherited[name] = len(curve.steps), float(curve.values[0])

    def log(self, step: int, logged_at: float, metrics: Mapping[str, float]) -> None:
        self.active_at, time_ms = logged_at, int(logged_at * 1000)
        self.first_logged = self.first_logged or ((step, logged_at) if metrics else None)
        for name in self._adapted.keys() & metrics.keys() if self._adapted else ():
            self._drop_adapted(name)
        self._buffer.extend([(name, step, value, time_ms) for name, value in self._own.add(step, metrics).items()])

    def log_adapted(self, route: Route, step: int | None, logged_at: float, name: str, value: float) -> None:
        """Record a value that the job gave to another tool. A later one at the same step replaces it.

        Without a step, it follows the last one of its name. A name's values by any lower route are dropped.
        """
        self.active_at = logged_at
        if name in self._own.series or route < self._routes.get(name, route) or name.startswith(SYSTEM_PREFIX):
            return
        if route > self._routes.get(name, route):
            self._drop_adapted(name)
        if name not in self._adapted:
            if len(self._adapted) >= MOST_ADAPTED_NAMES and name not in self._objectives:
                self.has_dropped_names = True
                return
            self._adapted[name], self._routes[name] = Series(name), route
        series = self._adapted[name]
        step = int(max(series.step + 1, 0)) if step is None else step
        if name == self._objectives[0]:
            self.first_logged = self.first_logged or (step, logged_at)
        if step > series.step:
            series.logged.append(step)
        if step >= series.step:
            series.step, series.value = step, value
        self._buffer.append((stored_name(route, name), step, value, int(logged_at * 1000)))

    def extent(self, name: str) -> tuple[int, int, Route | None]:
        """Return an adapted metric's highest step, its number of steps and its route."""
        if series := self._adapted.get(name):
            return int(series.step), self._inherited_counts.get(name, 0) + len(series.logged), self._routes[name]
        return 0, 0, None

    def last_steps(self, route: Route) -> dict[str, int]:
        return {name: int(series.step) for name, series in self._adapted.items() if self._routes[name] == route}

    def log_system(self, metrics: Mapping[str, float]) -> None:
        """Record the machine's metrics, with the trial's age in seconds as the step."""
        now = time.time()
        step = int(now - self._trial.spec.created_at)
        self._buffer.extend([(f"{SYSTEM_PREFIX}{name}", step, each, int(now * 1000)) for name, each in metrics.items()])

    def objective_steps(self) -> dict[str, int]:
        """The highest step of each objective that has one."""
        return {name: step for name, step in self.steps().items() if name in self._objectives}

    def has_reached(self, rung: int | None) -> bool:
        """Whether every objective has a value at or past `rung`."""
        steps = self.objective_steps()
        return rung is not None and all(steps.get(name, -math.inf) >= rung for name in self._objectives)

    def last_values(self) -> tuple[int | None, dict[str, float]]:
        logged = self._logged()
        step = max((int(series.step) for series in logged.values()), default=None)
        return step, {name: series.value for name, series in logged.items()}

    def steps(self) -> dict[str, int]:
        return {name: int(series.step) for name, series in self._logged().items()}

    def seal(self) -> int:
        """End the present segment, and return the number of segments so far."""
        with self._sealing:
            rows = [self._buffer.popleft() for _ in range(len(self._buffer))]
            for start in range(0, len(rows), _SEGMENT_ROWS):
                self._sealed.append(rows[start : start + _SEGMENT_ROWS])
                self._segments += 1
            return self._segments

    def flush(self, segments: int | None = None) -> None:
        """Write that many segments, or else all that was logged. A failed write loses no row."""
        segments = self.seal() if segments is None else segments
        with self._flushing:
            while self.stored_segments < segments:
                write_segment(self._trial.folder, Segment(self._attempt, self.stored_segments), self._sealed[0])
                self._sealed.popleft()
                self.stored_segments += 1

    def _drop_adapted(self, name: str) -> None:
        """Forget another tool's metric once a higher route has its name. Readers skip the rows already stored."""
        dropped = stored_name(self._routes.pop(name), name)
        del self._adapted[name]
        self._inherited_counts.pop(name, None)
        with self._sealing:
            self._buffer = deque(row for row in self._buffer.copy() if row[0] != dropped)

    def _logged(self) -> dict[str, Series]:
        return {name: series for name, series in (self._adapted | self._own.series).items() if series.step > -math.inf}
