"""Workers on a virtual clock, and the trace that each kind of method meets. No trace depends on the weights."""

import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heliostat_algorithms.async_sgd.config import AsyncSGDConfig, ClusterConfig
from heliostat_algorithms.async_sgd.streams import Purpose, Streams
from heliostat_algorithms.async_sgd.traces import Trace
from heliostat_base.errors import UsageError


@dataclass(frozen=True)
class JobTimes:
    workers: int
    seconds: Callable[[int, int], float]  # of a worker and its job number

    @classmethod
    def drawn(cls, cluster: ClusterConfig, seed: int) -> "JobTimes":
        streams = Streams(seed, Purpose.JOB_TIME)

        def seconds(worker: int, job: int) -> float:
            slowdown = cluster.slowdowns[worker % len(cluster.slowdowns)]
            return cluster.job_seconds * slowdown * _draw(cluster, streams.at(worker, job))

        return cls(cluster.workers, seconds)

    @classmethod
    def observed(cls, trace: Trace) -> "JobTimes":
        """Take job times from a trace: each worker takes as long as it did there, and then starts over."""
        if trace.starts is None or trace.ends is None:
            raise UsageError("Synchronous SGD needs job times, and this trace has no worker, start and end.")
        order = np.argsort(trace.workers, kind="stable")
        first_jobs = np.flatnonzero(np.diff(trace.workers[order])) + 1
        durations = [each.tolist() for each in np.split((trace.ends - trace.starts)[order], first_jobs)]
        return cls(len(durations), lambda worker, job: durations[worker][job % len(durations[worker])])


def _draw(cluster: ClusterConfig, rng: np.random.Generator) -> float:
    match cluster.times:
        case "constant":
            return 1.0
        case "exponential":
            return rng.exponential()
        case "pareto":
            return 1 + rng.pareto(cluster.pareto_shape)
        case "mixture":
            return rng.exponential() * (cluster.slow_factor if rng.random() < cluster.slow_share else 1)


def simulate(times: JobTimes, rounds: int) -> Trace:
    """Simulate workers that start their next job as they deliver. Ties go to the lower worker."""
    busy = [(times.seconds(worker, 0), worker, 0, 0, 0.0) for worker in range(times.workers)]
    heapq.heapify(busy)
    arrivals = []
    for round in range(rounds):
        end, worker, job, source_round, start = busy[0]
        arrivals.append((source_round, worker, job, start, end))
        heapq.heapreplace(busy, (end + times.seconds(worker, job + 1), worker, job + 1, round + 1, end))
    return Trace.of_arrivals(arrivals)


def simulate_synchronous(times: JobTimes, rounds: int, deadline: float = math.inf) -> Trace:
    """Simulate workers that start together and wait for the slowest, until the rounds or the seconds run out."""
    arrivals: list[tuple[int, int, int, float, float]] = []
    start = 0.0
    for job in itertools.count():
        source_round = len(arrivals)
        ends = sorted((start + times.seconds(worker, job), worker) for worker in range(times.workers))
        arrivals += [(source_round, worker, job, start, end) for end, worker in ends if end <= deadline]
        start = ends[-1][0]
        if len(arrivals) >= rounds or start > deadline:
            break
    return Trace.of_arrivals(arrivals[:rounds])


@dataclass(frozen=True)
class Scenario:
    """One cluster's behaviour: an `observed` record or trace, or else job times drawn from the seed."""

    config: AsyncSGDConfig
    seed: int
    observed: Trace | None = None

    @cached_property
    def times(self) -> JobTimes:
        if self.observed is None:
            return JobTimes.drawn(self.config.cluster, self.seed)
        return JobTimes.observed(self.observed)

    @cached_property
    def asynchronous(self) -> Trace:
        # The delays of workers that waited for each other say nothing of those that do not, but their job times do.
        if self.observed is None or self._was_synchronous:
            return simulate(self.times, self.config.steps)
        return self.observed

    @cached_property
    def _was_synchronous(self) -> bool:
        trace = self.observed
        return trace is not None and trace.starts is not None and trace.has_barriers()

    def trace_for(self, method: str, *, on_the_clock: bool = False) -> Trace:
        """Return the trace that a method meets. `on_the_clock` stops synchronous workers when the others end."""
        if method == "synchronous":
            if self.observed is not None and self._was_synchronous and not on_the_clock:
                return self.observed
            ends = self.asynchronous.ends if on_the_clock else None
            return simulate_synchronous(self.times, self.config.steps, math.inf if ends is None else ends[-1])
        return self.asynchronous.without_delays() if method == "delay_free" else self.asynchronous
