"""The whole record that a checkpoint or a result carries: the attempt's reads, those before it, and its inputs."""

import time
from collections.abc import Iterable
from dataclasses import replace

from heliostat.sources.digests import Survey
from heliostat.sources.inputs import InPlace, content_digest
from heliostat.sources.reads.ledger import Ledger
from heliostat.storage.records import CHANGED, Reads
from heliostat_base.errors import UsageError

_LARGEST_RECORDING_SHARE = 0.02
_QUICK_S = 0.1


class Evidence:
    """Joins an attempt's reads to those it inherits. `edited_input` names an input that changed under it."""

    def __init__(self, ledger: Ledger, inherited: Iterable[Reads], inputs: list[InPlace]) -> None:
        self.ledger, self._inherited, self._inputs = ledger, list(inherited), inputs
        self.edited_input: str | None = None
        self._touched: set[str] = set()
        self._survey_at, self._has_hashed = 0.0, False

    def record(self, *, is_final: bool = False) -> Reads:
        began = time.monotonic()
        is_thorough = is_final or began >= self._survey_at
        own = self.ledger.record(is_thorough)
        if is_thorough:
            self._touched |= {each.survey.source for each in self._inputs if self._is_touched(*each)}
            took_s = time.monotonic() - began  # a walk over a million files must not follow every checkpoint
            self._survey_at = (
                began + took_s / _LARGEST_RECORDING_SHARE if took_s > _QUICK_S and self._has_hashed else 0.0
            )
            self._has_hashed = True
        of_inputs = Reads(states={"input": dict.fromkeys(self._touched, CHANGED)} if self._touched else {})
        return Reads.joined([*self._inherited, own, of_inputs])

    def _is_touched(self, before: Survey, content: str) -> bool:
        """Whether someone else wrote to an input. An undone edit counts, since the job may have read it."""
        try:
            now = Survey.of_input(before.source)
        except UsageError:
            self.edited_input = before.source
            return True
        names = before.stamps.keys() | now.stamps.keys()
        differing = (name for name in names if before.stamps.get(name) != now.stamps.get(name))
        foreign = {name for name in differing if not self.ledger.wrote(f"{before.folder}/{name}")}
        if foreign & before.stamps.keys():
            same_files = replace(now, stamps={name: now.stamps[name] for name in before.stamps if name in now.stamps})
            self.edited_input = self.edited_input or (before.source if content_digest(same_files) != content else None)
        return bool(foreign)
