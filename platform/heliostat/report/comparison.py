"""What differs between two studies, by name, and by how much their results do."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from heliostat.results import ConfigResult, StudyResult
from heliostat.spec.trees import as_text, flatten
from heliostat_base.statistics import Interval, difference_interval, paired_interval

_ABSENT = "(none)"
_DIGEST_LENGTH = 8
_SHOWN_AS_THEY_ARE = ("library", "python")
_KINDS = {"job": "code", "code": "code", "library": "library", "python": "library", "variable": "variable"}
_OF_DATA = ("file", "folder", "tree", "input")


class Difference(NamedTuple):
    kind: str  # value, search, code, data, library or variable
    name: str
    first: str
    second: str


@dataclass(frozen=True)
class Change:
    """An objective of the second study less that of the first, over their best configs' seeds."""

    objective: str
    interval: Interval
    is_paired: bool
    verdict: str


def differences(first: StudyResult, second: StudyResult) -> list[Difference]:
    one, other = _facts(first), _facts(second)
    found = []
    for kind, name in sorted(one.keys() | other.keys(), key=lambda key: (key[0] not in ("value", "search"), key)):
        pair = one.get((kind, name), _ABSENT), other.get((kind, name), _ABSENT)
        # A worker may have imported a library, or read a variable, for another config.
        is_chance = kind in ("library", "variable") and _ABSENT in pair
        if pair[0] != pair[1] and not is_chance:
            found.append(Difference(kind, name, *pair))
    return found


def changes(first: StudyResult, second: StudyResult) -> Iterator[Change]:
    """Yield the change in each objective of the first study that the second has logged too."""
    one, other = first.headline, second.headline
    for objective in first.objectives if one and other else ():
        assert one and other
        if not all(objective.name in trial.metrics for trial in other.trials):
            continue
        before, after = _by_seed(one, objective.name), _by_seed(other, objective.name)
        is_paired = before.keys() == after.keys()
        interval = (paired_interval if is_paired else difference_interval)([*after.values()], [*before.values()])
        if one.has_identical_seeds(objective.name) or other.has_identical_seeds(objective.name):
            interval = Interval(interval.mean, None, None, interval.n)
        if interval.low is None or interval.high is None:
            verdict = "no interval"
        elif interval.low > 0 or interval.high < 0:
            verdict = "better" if objective.loss(interval.mean) < 0 else "worse"
        else:
            verdict = "not separated"
        yield Change(objective.name, interval, is_paired, verdict)


def _by_seed(config: ConfigResult, metric: str) -> dict[int, float]:
    return dict(sorted(zip((trial.seed for trial in config.trials), config.samples(metric), strict=True)))


def _facts(study: StudyResult) -> dict[tuple[str, str], str]:
    example = study.headline or next(iter(study.configs), None)
    values: Mapping[str, Any] = flatten(example.config, keep_key_types=True) if example else {}
    facts = {("value", name): as_text(value) for name, value in values.items()}
    facts |= {("search", name): space for name, space in study.swept.items()}
    facts |= {("search", f"--{name}"): as_text(value) for name, value in study.search.items()}
    facts["value", "job"] = study.job
    facts |= {("search", "extends"): study.extends} if study.extends else {}
    for kind, states in example.trials[0].rests_on().items() if example else ():
        if kind in _KINDS or kind in _OF_DATA:
            length = None if kind in _SHOWN_AS_THEY_ARE else _DIGEST_LENGTH
            named = {os.path.normpath(name): state.removeprefix("times ")[:length] for name, state in states.items()}
            facts |= {(_KINDS.get(kind, "data"), name): state for name, state in named.items()}
    return facts
