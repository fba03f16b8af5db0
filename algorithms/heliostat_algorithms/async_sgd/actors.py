"""Drive a method with live Ray actors, and record the delays that occur."""

import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import ray

from heliostat_algorithms.async_sgd.clock import JobTimes
from heliostat_algorithms.async_sgd.config import ClusterConfig
from heliostat_algorithms.async_sgd.methods import Method
from heliostat_algorithms.async_sgd.problems import Problem
from heliostat_algorithms.async_sgd.state import Stateful
from heliostat_algorithms.async_sgd.streams import Purpose, Streams
from heliostat_algorithms.async_sgd.traces import Trace
from heliostat_base.errors import UsageError

_DEATHS_WITHOUT_A_RESULT = 4


class Worker:
    def __init__(
        self, make_problem: Callable[[], Problem], cluster: ClusterConfig, seed: int, index: int, devices: str | None
    ) -> None:
        if devices is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = devices
        self._problem, self._index = make_problem(), index
        self._samples = Streams(seed, Purpose.SAMPLE)
        self._times = JobTimes.drawn(cluster, seed) if cluster.job_seconds else None

    def process_id(self) -> int:
        return os.getpid()

    def gradient(self, point: np.ndarray, job: int) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            gradient = self._problem.gradient(point, self._samples.at(self._index, job))
        if self._times:
            time.sleep(self._times.seconds(self._index, job))
        return gradient


class _Job(NamedTuple):
    source_round: int
    worker: int
    number: int
    start: float


class Live(Stateful):
    """Drives a method with actors that each hold one job. It takes one result at a time, and returns the newest point.

    Use it as a context, which starts the actors and ends them. Jobs in flight are not part of its state: after
    `restore`, every worker starts from the restored point. With `synchronous`, workers wait for each other.
    """

    saved = ("method", "round", "accepted", "arrivals", "lost", "next_jobs")

    def __init__(
        self,
        method: Method,
        make_problem: Callable[[], Problem],
        cluster: ClusterConfig,
        seed: int,
        rounds: int,
        *,
        synchronous: bool = False,
    ) -> None:
        self.method, self.round = method, 0
        self.accepted, self.arrivals = np.zeros(rounds, bool), np.zeros((rounds, 5))
        self.lost: list[list[int]] = []  # round, worker and job number of each job whose actor died
        self.next_jobs = [0] * cluster.workers
        self.actors: list[Any] = []
        self._make_problem, self._cluster, self._seed, self._synchronous = make_problem, cluster, seed, synchronous
        self._pending: dict[ray.ObjectRef, _Job] = {}  # oldest first, so that `ray.wait` starves no worker
        self._deaths: Counter[int] = Counter()  # of each worker, since its last result

    @property
    def trace(self) -> Trace:
        return Trace.of_arrivals(self.arrivals[: self.round])

    def __enter__(self) -> Self:
        if not ray.is_initialized():
            raise UsageError("Live actors need Ray. Call ray.init first, or pass driver=simulated.")
        self._shared_problem = ray.put(self._make_problem)
        self.actors = [self._start(worker) for worker in range(self._cluster.workers)]
        try:
            self._wait_for_actors()
        except BaseException:
            self.__exit__()
            raise
        self._zero = time.perf_counter() - (self.arrivals[self.round - 1, -1] if self.round else 0.0)
        # A synchronous step that a checkpoint interrupted needs only the workers that had not yet delivered.
        begun = self.round % len(self.actors) if self._synchronous else 0
        delivered = self.trace.workers[self.round - begun :]
        for worker in range(len(self.actors)):
            if worker not in delivered:
                self._dispatch(worker)
        return self

    def __exit__(self, *_: object) -> None:
        for actor in self.actors:
            ray.kill(actor)

    def advance(self, until: int) -> None:
        with np.errstate(over="ignore", invalid="ignore"):  # divergence is a result
            while self.round < until:
                (ready,), _ = ray.wait(list(self._pending))
                job = self._pending.pop(ready)
                try:
                    gradient = ray.get(ready)
                except (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError) as error:
                    self._replace(job, error)
                else:
                    self._receive(job, gradient)

    def _receive(self, job: _Job, gradient: np.ndarray) -> None:
        round = self.round
        self.arrivals[round] = *job, time.perf_counter() - self._zero
        self.accepted[round] = self.method.on_gradient(round, job.source_round, gradient)
        self._deaths[job.worker] = 0
        self.round += 1
        if not self._synchronous:
            self._dispatch(job.worker)
        elif not self._pending:
            for worker in range(len(self.actors)):
                self._dispatch(worker)
        if round in self._cluster.kill_rounds:
            ray.kill(self.actors[next(reversed(self._pending.values())).worker])

    def _dispatch(self, worker: int) -> None:
        job = _Job(self.round, worker, self.next_jobs[worker], time.perf_counter() - self._zero)
        self.next_jobs[worker] += 1
        self._pending[self.actors[worker].gradient.remote(self.method.point, job.number)] = job

    def _replace(self, job: _Job, error: Exception) -> None:
        """Record a dead actor's job as lost, and start a new actor while the others carry on."""
        self.lost.append([self.round, job.worker, job.number])
        self._deaths[job.worker] += 1
        if self._deaths[job.worker] >= _DEATHS_WITHOUT_A_RESULT:
            raise RuntimeError(f"Worker {job.worker} died {_DEATHS_WITHOUT_A_RESULT} times in a row.") from error
        ray.kill(self.actors[job.worker])  # it may only have been out of reach
        self.actors[job.worker] = self._start(job.worker)
        self._dispatch(job.worker)

    def _start(self, worker: int) -> Any:
        cluster = self._cluster
        options: dict[str, Any] = {"num_cpus": cluster.actor_cpus, "num_gpus": cluster.actor_gpus}
        if cluster.actor_cpus or cluster.actor_gpus:
            options["scheduling_strategy"] = "SPREAD"  # and so out of the caller's placement group
        devices = None if cluster.actor_gpus else os.environ.get("CUDA_VISIBLE_DEVICES")
        return _RemoteWorker.options(**options).remote(self._shared_problem, cluster, self._seed, worker, devices)

    def _wait_for_actors(self) -> None:
        """Wait until every actor has started, so that start-up is not recorded as a delay."""
        try:
            ray.get([actor.process_id.remote() for actor in self.actors], timeout=self._cluster.start_timeout_s)
        except ray.exceptions.GetTimeoutError:
            raise UsageError(
                f"{len(self.actors)} actors did not start within cluster.start_timeout_s. "
                "Lower cluster.workers, cluster.actor_cpus or cluster.actor_gpus to what the cluster has free."
            ) from None


_RemoteWorker: Any = ray.remote(Worker)
