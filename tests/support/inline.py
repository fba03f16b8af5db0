"""Supervise a study's legs from the test's own process, in a seeded order. All but Tune's placement is real."""

import random
from contextlib import ExitStack, closing
from unittest import mock

from heliostat.cluster.connection import Capacity, Cluster, NodeType
from heliostat.spec.jobs import find_job
from heliostat.trial.supervisor import Supervisor


class Inline:
    """`legs` lists those of the last launch. `stop_after` interrupts a launch once that many have run."""

    def __init__(self):
        self.legs = []

    def run(self, script, *, order=0, slots=2, stop_after=None, tracked=False, **options):
        job = find_job(script)
        return self.launch(lambda: job.run(**options), order=order, slots=slots, stop_after=stop_after, tracked=tracked)

    def launch(self, start, *, order=0, slots=2, stop_after=None, tracked=False):
        rng, self.legs = random.Random(order), []

        def run_legs(context, source):
            running, supervisor = [], patches.enter_context(closing(Supervisor(context)))
            while not source.done:
                source.poll()
                running += iter(source.next_leg, None)
                if len(self.legs) == stop_after:
                    raise KeyboardInterrupt
                if running:
                    self.legs.append(leg := running.pop(rng.randrange(len(running))))
                    source.finish_leg(leg, supervisor.run(leg))

        with ExitStack() as patches:
            patches.enter_context(mock.patch("heliostat.study.tune_executor.run_legs", run_legs))
            patches.enter_context(mock.patch.object(Cluster, "connect"))
            patches.enter_context(mock.patch.object(Cluster, "capacity", return_value=Capacity([NodeType(slots, 0)])))
            if not tracked:
                patches.enter_context(mock.patch("heliostat.study.launch.BackgroundWriter"))
            return start()
