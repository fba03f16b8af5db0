"""Where a study's attempts run: on Ray Tune's workers, or under --debug from this process."""

from typing import Protocol

from heliostat.study.driver import Driver
from heliostat.trial.attempt import Context


class Executor(Protocol):
    def run(self, context: Context, driver: Driver) -> None:
        """Take attempts from the driver, run each under a supervisor, and give the driver their ends."""
