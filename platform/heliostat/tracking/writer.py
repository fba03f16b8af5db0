"""The background thread that keeps MLflow in step with a launch. Training never waits for it."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from heliostat.spec.redaction import Scrubber
from heliostat.storage.leases import Launch
from heliostat.storage.studies import StudyStore
from heliostat.tracking.receipts import find_delivered
from heliostat.tracking.server import connect, tracking_uri

if TYPE_CHECKING:
    from heliostat.tracking.mirror import StudyMirror

_INTERVAL_S = 1.0
_SWITCH_INTERVAL_S = 0.0005  # a tenth of Python's
# Untold, it looks at the study this often: for new tags, and for trials that another launch has.
_LOOK_S, _BUCKET_LOOK_S, _BUCKET_WAIT_S = 1.0, 60.0, 10.0
_LONGEST_BACKOFF_S = 30.0
_UNNOTICED_S = 2.0
_PATIENCE_S = 60.0  # at the end: for a first connection, or for runs that another launch is writing


def describe_failure(launch: Launch, error: Exception) -> str:
    reason = " ".join(str(error).split())[:200] or type(error).__name__
    return Scrubber()(f"MLflow at {tracking_uri(launch.home)} is not taking updates ({reason}).")


class BackgroundWriter:
    def __init__(
        self, study: StudyStore, launch: Launch, warn: Callable[[str], None], *, is_told_of_growth: bool = True
    ) -> None:
        self._study, self._launch, self._warn, self._is_told_of_growth = study, launch, warn, is_told_of_growth
        self._touched: deque[str | None] = deque()
        self._growth: deque[tuple[str, tuple[int, int]]] = deque()
        self._look_at = 0.0
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mlflow", daemon=True)
        self._mirror: StudyMirror | None = None
        self._deadline: float | None = None
        self._has_warned = self._is_complete = False

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def touch(self, trial_id: str | None = None, *, urgent: bool = False) -> None:
        """Note that a trial, or else the study, has changed in storage. `urgent` wakes the thread at once."""
        self._touched.append(trial_id)
        if urgent:
            self._wake.set()

    def note_growth(self, trial_id: str, attempt: int, segments: int) -> None:
        self._growth.append((trial_id, (attempt, segments)))

    def finish(self, on_progress: Callable[[int, int], None]) -> str | None:
        """Wait for the rest to be delivered, unless MLflow is failing. Returns how to see the study there."""
        has_run_nothing = self._thread.ident is None and not any(self._touched)
        if has_run_nothing and (where := find_delivered(self._launch.home, self._study)):
            return where
        show_at = time.monotonic() + _UNNOTICED_S
        self._deadline = time.monotonic() + _PATIENCE_S
        self._wake.set()
        self.start()
        while self._thread.is_alive() and (self._mirror or time.monotonic() < self._deadline):
            self._thread.join(0.2)
            if (mirror := self._mirror) and time.monotonic() > show_at and self._thread.is_alive():
                on_progress(*mirror.progress)
        if not self._is_complete:
            self._warn_once("MLflow has not received all of this study.")
        return self._mirror.where if self._mirror and self._is_complete else None

    def _run(self) -> None:
        # After each step of a request, the driver waits this long for the interpreter while MLflow's code runs.
        usual_s = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        try:
            self._keep_in_step()
        finally:
            sys.setswitchinterval(usual_s)

    def _keep_in_step(self) -> None:
        wait_s = 0.0
        while not self._is_complete:
            self._wake.wait(wait_s)
            self._wake.clear()
            deadline, began = self._deadline, time.monotonic()
            try:
                self._is_complete = self._sync()
                wait_s = 0.2 if deadline else max(0.0, _INTERVAL_S - (time.monotonic() - began))
            except Exception as error:
                self._mirror = None
                self._warn_once(describe_failure(self._launch, error))
                wait_s = min(max(2 * wait_s, _INTERVAL_S), _LONGEST_BACKOFF_S)
                if deadline:
                    return
            if deadline and began > deadline:
                return

    def _sync(self) -> bool:
        touched = [self._touched.popleft() for _ in range(len(self._touched))]
        growth = dict(self._growth.popleft() for _ in range(len(self._growth)))
        if self._mirror is None:
            self._look_at = 0.0
            client = connect(self._launch.home)
            from heliostat.tracking.mirror import StudyMirror

            self._mirror = StudyMirror(client, self._study, self._launch)
        mirror, is_complete = self._mirror, False
        if touched or self._deadline or time.monotonic() >= self._look_at or not self._is_told_of_growth:
            is_complete = mirror.sync([*filter(None, touched), *(() if self._is_told_of_growth else mirror.running)])
            on_bucket_s = _BUCKET_WAIT_S if mirror.is_waiting else _BUCKET_LOOK_S
            self._look_at = time.monotonic() + (on_bucket_s if self._launch.home.root.is_bucket else _LOOK_S)
        self._touched += mirror.extend(growth)
        return is_complete

    def _warn_once(self, problem: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(f"{problem} Everything is safe in the home; `heliostat sync` delivers what is missing.")
