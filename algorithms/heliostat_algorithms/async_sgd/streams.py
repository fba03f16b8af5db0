"""Random numbers that depend on whose job they are for, and not on the order in which jobs finish."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    SAMPLE = 0
    JOB_TIME = 1
    OUTPUT = 2
    ESTIMATE = 3


class Streams:
    """One independent stream for each (seed, purpose, worker, job)."""

    def __init__(self, seed: int, purpose: Purpose) -> None:
        self._bits = np.random.Philox(key=np.array([seed, purpose], np.uint64))
        self._generator = np.random.Generator(self._bits)
        self._start = self._bits.state
        self._counter = self._start["state"]["counter"]

    def at(self, worker: int, job: int) -> np.random.Generator:
        """Return a job's generator, valid until the next call. Moving a counter is cheaper than seeding anew."""
        self._counter[2], self._counter[3] = job, worker
        self._bits.state = self._start
        return self._generator
