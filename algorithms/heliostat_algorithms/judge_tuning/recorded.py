"""Judges replayed from a table of their verdicts."""

import math
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from heliostat_algorithms.common.llm.calls import CHARACTERS_PER_TOKEN, Prices
from heliostat_algorithms.common.records import Columns, Record, as_number, as_text, as_word, without_empty
from heliostat_algorithms.judge_tuning.config import Replay
from heliostat_algorithms.judge_tuning.pairs import TIE, A, B, Pair
from heliostat_algorithms.judge_tuning.verdicts import Array, Verdicts
from heliostat_base.errors import UsageError

_VERDICTS = {"a": A, "b": B, "tie": TIE, "": TIE}
_PARTS = ("shared", "ab", "ba")


class RecordedPanel:
    """Offers each recorded judge in the stored order and, if the other was recorded, in both.

    Both verdicts of a row name the winner as the pair is stored. An empty one could not be parsed, and a pair
    without a row counts as a failed call.
    """

    kind = "recorded"

    def __init__(self, records: Sequence[Record], pairs: Sequence[Pair], replay: Replay) -> None:
        records, self._replay = without_empty(records), replay
        self._rows = {pair.id: row for row, pair in enumerate(pairs)}
        if len(self._rows) < len(pairs):
            raise UsageError("Recorded verdicts are joined by the pairs' ids, and these repeat.")
        columns = Columns(records, "The recorded verdicts")
        model = columns.require("model", "judge")
        strategy = columns.find("strategy") or ""
        pair_id = columns.require("pair_id", "id")
        self._swapped = columns.find("verdict_ba")
        self._stored = columns.require("verdict_ab", "verdict")
        self._dollars = columns.find("dollars")
        self._sizes = [[columns.find(f"{part}_{way}_chars") for way in ("in", "out")] for part in _PARTS]
        if not (self._dollars or any(map(any, self._sizes))):
            raise columns.missing("a column called dollars, or ab_in_chars and ab_out_chars")

        tables: dict[tuple[str, str], Array] = defaultdict(lambda: np.full((6, len(pairs)), math.nan))
        for number, record in enumerate(records, start=1):
            if (row := self._rows.get(as_text(record.get(pair_id)))) is not None:
                judge, place = (as_text(record.get(model)), as_text(record.get(strategy))), f"Recorded row {number}"
                if not math.isnan(tables[judge][0, row]):
                    raise UsageError(f"{place} repeats the verdict of {' '.join(judge).strip()} on its pair.")
                tables[judge][:, row] = *self._preferences(record, place), *self._costs(record, place, *judge)
        if not tables:
            raise UsageError(f"No {pair_id} of the recorded verdicts is the id of a pair.")

        self.names, self._verdicts = [], []
        for judge, (stored, swapped, stored_unparsed, swapped_unparsed, one_order, two_orders) in tables.items():
            name = " ".join(judge).strip()
            self.names.append(name)
            self._verdicts.append(Verdicts(stored, swapped, False, stored_unparsed > 0, np.nan_to_num(one_order)))
            if self._swapped:
                self.names.append(f"{name}, both orders")
                unparsed = stored_unparsed + swapped_unparsed > 0
                self._verdicts.append(Verdicts(stored, swapped, True, unparsed, np.nan_to_num(two_orders)))

    def judge(self, candidates: Sequence[int], pairs: Sequence[Pair]) -> list[Verdicts]:
        rows = np.array([self._rows[pair.id] for pair in pairs])
        return [self._verdicts[index].at(rows) for index in candidates]

    def _preferences(self, record: Record, place: str) -> tuple[float, float, bool, bool]:
        stored, swapped = as_word(record.get(self._stored)), as_word(record.get(self._swapped or ""))
        if unknown := {stored, swapped} - _VERDICTS.keys():
            raise UsageError(f"{place} has the verdict {min(unknown)!r:.60}. Use a, b or tie, or leave it empty.")
        return _VERDICTS[stored], 1 - _VERDICTS[swapped] if self._swapped else math.nan, not stored, not swapped

    def _costs(self, record: Record, place: str, model: str, strategy: str) -> tuple[float, float]:
        """The dollars of a verdict in the stored order, and of one in both."""

        def amount(column: str | None) -> float:
            value = as_number(record.get(column), f"{place}: {column}") if column else 0.0
            if not 0 <= value < math.inf:
                raise UsageError(f"{place}: {column} must be zero or more, not {record.get(column or '')!r}.")
            return value

        if self._dollars:
            shared, ab, ba = 0.0, amount(self._dollars), amount(self._dollars)
        elif model in self._replay.prices:
            prices = Prices(*self._replay.prices[model])
            shared, ab, ba = (prices.dollars(*map(amount, sizes)) / CHARACTERS_PER_TOKEN for sizes in self._sizes)
        else:
            raise UsageError(f"The recorded model {model} has no price. Pass 'replay.prices.{model}=[IN,OUT]'.")
        always_both = any(fnmatchcase(strategy, pattern) for pattern in self._replay.always_both)
        return shared + ab + ba * always_both, shared + ab + ba
