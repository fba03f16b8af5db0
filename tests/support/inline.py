"""Run a study's attempts from the test's own process, in a seeded order. All but Tune's placement is real."""

import random
from contextlib import ExitStack, closing
from unittest import mock

from heliostat.cluster.connection import Capacity, Cluster, NodeType
from heliostat.spec.jobs import find_job
from heliostat.study import launch
from heliostat.trial.supervision.supervisor import Supervisor


class ShuffledExecutor:
    """Ends the running attempts in a seeded order, and is interrupted once `stop_after` have run."""

    def __init__(self, order, stop_after):
        self.attempts, self._rng, self._stop_after = [], random.Random(order), stop_after

    def run(self, context, driver):
        running = []
        with closing(Supervisor(context)) as supervisor:
            while not driver.done:
                driver.poll()
                running += iter(driver.next_attempt, None)
                if len(self.attempts) == self._stop_after:
                    raise KeyboardInterrupt
                if running:
                    attempt = running.pop(self._rng.randrange(len(running)))
                    self.attempts.append(attempt)
                    driver.finish_attempt(attempt, supervisor.run(attempt))


class Inline:
    """`attempts` lists those of the last launch."""

    def __init__(self):
        self.attempts = []

    def run(self, script, *, order=0, slots=2, stop_after=None, tracked=False, **options):
        job = find_job(script)
        return self.launch(lambda: job.run(**options), order=order, slots=slots, stop_after=stop_after, tracked=tracked)

    def launch(self, start, *, order=0, slots=2, stop_after=None, tracked=False):
        executor, usual = ShuffledExecutor(order, stop_after), launch.executor_for
        self.attempts = executor.attempts

        def executor_for(options, cluster):
            return usual(options, cluster) if options.debug else executor

        with ExitStack() as patches:
            patches.enter_context(mock.patch.object(launch, "executor_for", executor_for))
            patches.enter_context(mock.patch.object(Cluster, "capacity", return_value=Capacity([NodeType(slots, 0)])))
            patches.enter_context(mock.patch.object(Cluster, "connect"))
            if not tracked:
                patches.enter_context(mock.patch.object(launch, "BackgroundWriter"))
            return start()
