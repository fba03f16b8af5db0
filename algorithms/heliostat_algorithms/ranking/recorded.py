"""Verdicts that were given earlier: a log of battles, or a table of scores."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from heliostat_algorithms.common.records import Columns, Record, as_number, as_text, as_word, without_empty
from heliostat_algorithms.ranking.arena import Array, Pair
from heliostat_algorithms.ranking.config import RankingConfig, check_size
from heliostat_algorithms.ranking.dealer import Query, Source, Verdict
from heliostat_base.errors import UsageError

ITEM_COLUMNS = ("item", "model", "system", "checkpoint", "generator")
EXAMPLE_COLUMNS = ("example", "example_id", "question_id", "id", "prompt", "question")
_FIRST, _SECOND = ("model_a", "left"), ("model_b", "right")
_WINNERS = {
    **dict.fromkeys((*_FIRST, "a"), 0.0),
    **dict.fromkeys((*_SECOND, "b"), 1.0),
    **dict.fromkeys(("tie", "tie_(bothbad)", "tie_(inconsistent)", "both_bad", "draw"), 0.5),
}


def recorded_source(records: Sequence[Record], config: RankingConfig) -> Source:
    records = without_empty(records)
    columns = Columns(records, "Unless judges are named, the data")
    is_log = columns.find("model_a") or (columns.find("left") and columns.find("winner"))
    if not is_log and not columns.find(*ITEM_COLUMNS):
        raise columns.missing("the columns model_a, model_b and winner, or item, example and metrics")
    return (BattleLog if is_log else ScoreTable)(records, columns, config)


def name_in(record: Record, column: str, row: int) -> str:
    if not (name := as_text(record.get(column)).strip()):
        raise UsageError(f"Row {row} has nothing in its column {column}.")
    return name


def chosen(wanted: Sequence[str], found: Iterable[str], setting: str) -> list[str]:
    """`wanted`, or else all that were found. Sorted, so that the order of a file's rows changes nothing."""
    names = sorted(set(found))
    if unknown := [name for name in wanted if name not in names]:
        raise UsageError(f"{setting}: the data have no {unknown[0]!r}. They have {', '.join(names[:20])}.")
    return list(wanted or names)


def _prices(names: list[str], config: RankingConfig) -> Array:
    chosen(list(config.prices), names, "prices")
    return np.array([config.prices.get(name, 0.0) for name in names])


def _winners(records: Sequence[Record], columns: Columns) -> list[str]:
    """From the column `winner`, or from a 0/1 column for each outcome, such as `winner_model_a`."""
    if columns.find("winner") or not columns.find("winner_model_a"):
        column = columns.require("winner")
        return [as_text(record.get(column)).strip() for record in records]
    flags = {outcome: columns.require(f"winner_{outcome}") for outcome in ("model_a", "model_b", "tie")}
    winners = []
    for row, record in enumerate(records, start=1):
        marked = [outcome for outcome, flag in flags.items() if as_number(record.get(flag), f"Row {row}: {flag}") > 0]
        if len(marked) > 1:
            raise UsageError(f"Row {row} marks both {marked[0]} and {marked[1]} as the winner.")
        winners.append(marked[0] if marked else "")
    return winners


class BattleLog:
    """Replays a log of battles. One without a winner was a failed call, and is left out."""

    kind = "recorded"

    def __init__(self, records: Sequence[Record], columns: Columns, config: RankingConfig) -> None:
        first, second = columns.require(*_FIRST), columns.require(*_SECOND)
        winners = _winners(records, columns)
        judge = None if config.one_judge else columns.find("judge")
        question = columns.find(*EXAMPLE_COLUMNS)
        battles = []
        for row, (record, winner) in enumerate(zip(records, winners, strict=True), start=1):
            a = name_in(record, first, row)
            b = name_in(record, second, row)
            word = as_word(winner)
            # The exact name comes first, since v1 and v1.0 are one word.
            preference = {a: 0.0, b: 1.0}.get(winner, (_WINNERS | {as_word(a): 0.0, as_word(b): 1.0}).get(word))
            if preference is None and word:
                raise UsageError(f"Row {row} has the winner {word!r:.60}. Use model_a, model_b, tie or a model's name.")
            if preference is not None and a != b:
                example = as_text(record.get(question or "")) or row
                battles.append((a, b, name_in(record, judge, row) if judge else "all", example, preference))
        if not battles:
            raise UsageError("No row of the log has a winner between two different models.")
        self.items = chosen(config.items, (name for battle in battles for name in battle[:2]), "items")
        self.names = chosen([], (battle[2] for battle in battles), "judges")
        check_size(len(self.items), len(self.names))
        self.prices = _prices(self.names, config)

        items, judges = ({name: number for number, name in enumerate(names)} for names in (self.items, self.names))
        self._battles: dict[tuple[Pair, int], list[tuple[Hashable, float]]] = defaultdict(list)
        for a, b, name, example, preference in battles:
            if a in items and b in items:
                pair = min(items[a], items[b]), max(items[a], items[b])
                for_second = preference if items[a] < items[b] else 1 - preference
                self._battles[pair, judges[name]].append((example, for_second))

    def cases(self, pair: Pair, judge: int) -> Sequence[int]:
        return range(len(self._battles.get((pair, judge), ())))

    def example(self, pair: Pair, judge: int, case: int) -> Hashable:
        return self._battles[pair, judge][case][0]

    def verdicts(self, queries: Sequence[Query]) -> list[Verdict | None]:
        return [Verdict(self._battles[pair, judge][case][1], self.prices[judge]) for judge, pair, case in queries]


class ScoreTable:
    """Replays a table of scores. Each metric is a judge, which prefers the item that scores better on an example."""

    kind = "recorded"

    def __init__(self, records: Sequence[Record], columns: Columns, config: RankingConfig) -> None:
        item, example = columns.require(*ITEM_COLUMNS), columns.require(*EXAMPLE_COLUMNS)
        metric = columns.find("metric")
        others = columns.besides(item, example, columns.find("index"), columns.find("id"))
        if metric:
            numeric = [columns.require("score", "value")]
        else:
            numeric = [name for name in others if any(_is_number(record.get(name)) for record in records)]
        self._scores: dict[tuple[str, str, str], float] = {}
        for row, record in enumerate(records, start=1):
            for column in numeric:
                name = name_in(record, item, row)
                key = name, name_in(record, metric, row) if metric else column, name_in(record, example, row)
                if config.metrics and key[1] not in config.metrics:
                    continue
                if key in self._scores:
                    raise UsageError(f"Row {row} scores {key[0]} on {key[2]!r:.60} again. Give each a single row.")
                self._scores[key] = as_number(record.get(column), f"Row {row}: {column}")
        found = (name_in(record, metric, 0) for record in records) if metric else numeric
        self.names = chosen(config.metrics, found, "metrics")
        if not self.names:
            raise columns.missing("a column of numbers")
        self.items = chosen(config.items, (key[0] for key in self._scores), "items")
        check_size(len(self.items), len(self.names))
        self.prices = _prices(self.names, config)
        self._examples = sorted({key[2] for key in self._scores})
        chosen(config.lower_is_better, self.names, "lower_is_better")
        self._signs = [-1 if name in config.lower_is_better else 1 for name in self.names]

    def cases(self, pair: Pair, judge: int) -> Sequence[int]:
        return range(len(self._examples))

    def example(self, pair: Pair, judge: int, case: int) -> Hashable | None:
        return None if math.isnan(self._preference(judge, pair, case)) else case

    def verdicts(self, queries: Sequence[Query]) -> list[Verdict | None]:
        return [Verdict(self._preference(*query), self.prices[query.judge]) for query in queries]

    def _preference(self, judge: int, pair: Pair, case: int) -> float:
        metric, example = self.names[judge], self._examples[case]
        first, second = (self._scores.get((self.items[i], metric, example), math.nan) for i in pair)
        return 0.5 if first == second else 0.5 + self._signs[judge] * float(np.sign(second - first)) / 2


def _is_number(cell: object) -> bool:
    try:
        return not math.isnan(as_number(cell, ""))
    except UsageError:
        return False
