"""The usual executor: Ray Tune places, starts and stops the workers, and each runs attempts one after another.

A worker is what Tune calls a trial, and an attempt is one of its steps. Tune keeps and scans every trial that it has
had, so with one for each attempt a long study would slow down as it went. Tune hears nothing of metrics.
"""

import logging
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray import tune
from ray.tune.execution import class_cache
from ray.tune.experiment import Trial
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from heliostat.cluster.bundles import SUPERVISOR, trial_bundles
from heliostat.cluster.connection import Cluster, environment
from heliostat.spec.redaction import Scrubber
from heliostat.storage.records import AttemptEnd
from heliostat.study.driver import Driver
from heliostat.study.executors.dispatch import Dispatch
from heliostat.trial.attempt import Attempt, Context
from heliostat.trial.supervision.ranks import lost_worker
from heliostat.trial.supervision.worker import Worker
from heliostat_base.errors import UsageError

_SPARE_S = 3.0  # for which a worker that has nothing to do is kept, with its imports
_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",  # the driver limits them, and an autoscaler must see the demand
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


class _Crew:
    """Asks Tune for as many workers as there are attempts, and gives each attempt to the first that is free."""

    def __init__(self, driver: Driver, context: Context) -> None:
        self._driver, self._dispatch = driver, Dispatch(driver)
        self._scrub = Scrubber(context.secrets.values())
        self.controller: Any = None
        self.workers: dict[str, Trial] = {}
        self._coming: dict[str, None] = {}  # an ordered set
        self._idle: list[str] = []
        self._busy: dict[str, tuple[Attempt, ray.ObjectRef]] = {}  # with the answer of `take`
        self._needed_at = time.monotonic()

    @property
    def is_over(self) -> bool:
        try:
            return bool(self._driver.halt.status or self._driver.done)
        except Exception as error:
            self._driver.halt.fail(error)
            return True

    def wants(self, worker: str) -> bool:
        if not (self._coming or self._idle or self._busy):  # Tune then does nothing but ask
            self.tend()
        if self._spare_count >= 0:
            return False
        self._coming[worker] = None
        return True

    def on_start(self, worker: str) -> None:
        self._coming.pop(worker, None)
        if self._dispatch.waiting:
            self._give(worker)

    def on_step(self, worker: str, end: str | None) -> None:
        if end:
            self._end(worker, AttemptEnd.model_validate_json(end))
        self._idle.append(worker)

    def on_death(self, worker: str) -> None:
        error_file = self.workers.pop(worker).error_file
        end = lost_worker("Its worker", self._scrub(Path(error_file).read_text()) if error_file else None)
        if worker in self._busy:
            self._end(worker, end)
        elif self._dispatch.waiting:  # it could not start, and that must not be tried for ever
            self._dispatch.note_end(self._dispatch.waiting.popleft(), end)
        self._coming.pop(worker, None)

    def tend(self) -> None:
        killed = {(each.trial, each.number) for each in self._dispatch.run_round()}
        for worker, (attempt, _) in self._busy.items() if killed else ():
            if (attempt.trial, attempt.number) in killed:
                ray.kill(self._actor(worker))
        while self._idle and self._dispatch.waiting and not self._driver.halt.status:
            self._give(worker := self._idle.pop())
            self.controller._schedule_trial_train(self.workers[worker])
        if self._spare_count <= 0:
            self._needed_at = time.monotonic()
        elif time.monotonic() - self._needed_at > _SPARE_S:
            for worker in [*reversed(self._coming), *self._idle][: self._spare_count]:
                self._dismiss(worker)

    def rest(self) -> None:
        """Tune waits for news only while a worker has a task."""
        if self._idle and not (self._busy or self._coming):
            time.sleep(0.02)

    @property
    def _spare_count(self) -> int:
        return len(self._coming) + len(self._idle) - len(self._dispatch.waiting)

    def _actor(self, worker: str) -> Any:
        return self.workers[worker].temporary_state.ray_actor

    def _give(self, worker: str) -> None:
        attempt, actor = self._dispatch.waiting.popleft(), self._actor(worker)
        self._busy[worker] = attempt, actor.take.remote(attempt.model_dump_json())

    def _end(self, worker: str, end: AttemptEnd) -> None:
        attempt, node = self._busy.pop(worker)
        if end.status == "lost":
            with suppress(ray.exceptions.RayError):  # it died before it could say
                end = end.model_copy(update={"nodes": [*end.nodes, ray.get(node, timeout=1)]})
        self._dispatch.note_end(attempt, end)

    def _dismiss(self, worker: str) -> None:
        self._coming.pop(worker, None)
        if worker in self._idle:
            self._idle.remove(worker)
        self.controller.stop_trial(self.workers.pop(worker))


class _Hiring(Searcher):
    def __init__(self, crew: _Crew) -> None:
        super().__init__()
        self._crew = crew

    def suggest(self, trial_id: str) -> Any:
        if self._crew.wants(trial_id):
            return {"worker": trial_id}
        return Searcher.FINISHED if not self._crew.workers and self._crew.is_over else None

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        if error:
            self._crew.on_death(trial_id)

    def save_to_dir(self, checkpoint_dir: str, session_str: str = "") -> None:
        """The home is what a study resumes from."""


class _Shifts(FIFOScheduler):
    """Leaves a worker idle after each step, until the crew gives it another."""

    def __init__(self, crew: _Crew) -> None:
        super().__init__()
        self._crew = crew

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._crew.controller, self._crew.workers[trial.trial_id] = tune_controller._tune_controller, trial

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict) -> str:
        self._crew.on_step(trial.trial_id, result["end"])
        return self.NOOP

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts them in order anyway, and the usual choice scans them all."""


class _Watch(tune.Callback, tune.Stopper):
    def __init__(self, crew: _Crew) -> None:
        self._crew = crew

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._crew.on_start(trial.trial_id)

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        """Tune asks this after each piece of news, and else ten times a second."""
        self._crew.tend()
        if self._crew.is_over:
            self._crew.tend()  # after a halt, this kills what still runs
            return True
        self._crew.rest()
        return False

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its stopper into a snapshot that nothing reads


class _Silence(TrialProgressCallback):
    """Takes the place of Tune's own, which announces a dismissed worker at any verbosity."""

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        pass


@contextmanager
def _quiet_tune() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", module=r"ray\.")
        for logger in map(logging.getLogger, ("ray.tune", "ray.air", "ray.train")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


class TuneExecutor:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def run(self, context: Context, driver: Driver) -> None:
        try:
            self._cluster.connect()
        except OSError as error:
            raise UsageError(f"Cannot start Ray: {error}") from None
        with driver.halt.on_signals():  # again, because `ray.init` takes SIGTERM
            _run_tune(context, driver, self._cluster.has_this_platform)


def _run_tune(context: Context, driver: Driver, has_this_platform: bool) -> None:
    resources = context.resources
    # Train's workers reserve their CPUs apart: if the trial held one too, two of them could never start on two cores.
    bundles = [SUPERVISOR] if context.distributed else trial_bundles(resources)
    threads = {"OMP_NUM_THREADS": str(max(1, int(resources.cpus)))}
    crew = _Crew(driver, context)
    watch = _Watch(crew)
    # Tune copies these credentials into each worker's runtime_env, which the dashboard displays.
    propagated = {name for name in class_cache.ENV_VARS_TO_PROPAGATE if not name.startswith("AWS_")}
    if has_this_platform:  # any variable would give the workers a runtime_env
        threads, propagated = {}, propagated - _SETTINGS.keys()
    with (
        tempfile.TemporaryDirectory(prefix="heliostat-tune-", ignore_cleanup_errors=True) as scratch,
        environment(_SETTINGS),
        mock.patch.object(class_cache, "ENV_VARS_TO_PROPAGATE", propagated),
        mock.patch.dict(class_cache.DEFAULT_ENV_VARS, threads, clear=has_this_platform),
        # For its usage statistics, Tune would import each tracker that is installed. W&B alone takes a second.
        mock.patch("ray.air._internal.usage.tag_callbacks"),
        _quiet_tune(),
    ):
        tune.run(
            tune.with_parameters(Worker, context=context),
            search_alg=_Hiring(crew),
            scheduler=_Shifts(crew),
            num_samples=-1,
            resources_per_trial=tune.PlacementGroupFactory(bundles, "STRICT_PACK"),
            reuse_actors=False,
            stop=watch,
            callbacks=[watch, _Silence()],
            storage_path=scratch,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
