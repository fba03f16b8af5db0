"""The whole record that a checkpoint or a result carries: the attempt's reads, those before it, and its inputs."""

import time
from collections.abc import Iterable

from heliostat.errors import UsageError
from heliostat.sources.digests import Survey
from heliostat.storage.records import CHANGED, Reads
from heliostat.trial.ledger import Ledger

_LARGEST_RECORDING_SHARE = 0.02
_QUICK_S = 0.1


class Evidence:
    """`inputs` are the declared ones that the attempt reads in place, as they were when it began."""

    def __init__(self, ledger: Ledger, inherited: Iterable[Reads], inputs: list[Survey]) -> None:
        self.ledger, self._inherited, self._inputs = ledger, list(inherited), inputs
        self.edited_input: str | None = None
        self._touched: set[str] = set()
        self._survey_at, self._has_hashed = 0.0, False

    def record(self, *, is_final: bool = False) -> Reads:
        began = time.monotonic()
        is_thorough = is_final or began >= self._survey_at
        own = self.ledger.record(is_thorough)
        if is_thorough:
            self._touched |= {each.source for each in self._inputs if self._is_touched(each)}
            took_s = time.monotonic() - began  # a walk over a million files must not follow every checkpoint
            self._survey_at = (
                began + took_s / _LARGEST_RECORDING_SHARE if took_s > _QUICK_S and self._has_hashed else 0.0
            )
            self._has_hashed = True
        of_inputs = Reads(states={"input": dict.fromkeys(self._touched, CHANGED)} if self._touched else {})
        return Reads.joined([*self._inherited, own, of_inputs])

    def _is_touched(self, before: Survey) -> bool:
        """Even an edit that was undone counts, since the job may have read the file in between."""
        try:
            now = Survey.of_input(before.source).stamps
        except UsageError:
            now = {}
        differing = (name for name in before.stamps.keys() | now.keys() if before.stamps.get(name) != now.get(name))
        foreign = [name for name in differing if not self.ledger.wrote(f"{before.folder}/{name}")]
        if any(name in before.stamps and before.stamps[name][:2] != now.get(name, ())[:2] for name in foreign):
            self.edited_input = before.source
        return bool(foreign)
