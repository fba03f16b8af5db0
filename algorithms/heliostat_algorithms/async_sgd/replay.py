"""Drive a method through a trace, wherever the trace came from."""

import numpy as np

from heliostat_algorithms.async_sgd.methods import Method
from heliostat_algorithms.async_sgd.problems import Problem
from heliostat_algorithms.async_sgd.state import State, Stateful, nest, part
from heliostat_algorithms.async_sgd.streams import Purpose, Streams
from heliostat_algorithms.async_sgd.traces import Trace


class Replay(Stateful):
    """Computes a gradient only if it will be used, and keeps a past point only while a job in flight holds it."""

    saved = ("method", "round", "accepted")

    def __init__(self, method: Method, problem: Problem, trace: Trace, seed: int) -> None:
        self.method, self.trace = method, trace
        self.round, self.accepted = 0, np.zeros(len(trace), bool)
        self._problem, self._samples = problem, Streams(seed, Purpose.SAMPLE)
        self._points: dict[int, np.ndarray] = {}  # by source round
        self._last_use = np.full(len(trace), -1)
        np.maximum.at(self._last_use, trace.source_rounds, np.arange(len(trace)))

    def advance(self, until: int) -> None:
        method, points, trace = self.method, self._points, self.trace
        span = slice(self.round, until)
        sources = trace.source_rounds[span]
        columns = sources, trace.workers[span], trace.jobs[span], self._last_use[span], self._last_use[sources]
        arrivals = zip(*(column.tolist() for column in columns), strict=True)
        with np.errstate(over="ignore", invalid="ignore"):  # divergence is a result
            for round, (source, worker, job, needed_until, source_needed_until) in enumerate(arrivals, self.round):
                if needed_until >= 0:
                    points[round] = method.point
                if method.accepts(source):
                    gradient = self._problem.gradient(points[source], self._samples.at(worker, job))
                    self.accepted[round] = method.on_gradient(round, source, gradient)
                if source_needed_until == round:
                    points.pop(source, None)
        self.round = until

    def state(self) -> State:
        wanted = {str(source): point for source, point in self._points.items() if self.method.accepts(source)}
        return super().state() | nest("points", wanted)

    def restore(self, state: State) -> None:
        super().restore(state)
        self._points = {int(source): point for source, point in part("points", state).items()}
