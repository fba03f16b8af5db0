"""A Tune searcher, Optuna's or the user's own, that is told each config's mean over seeds."""

import copy
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from ray import tune
from ray.tune.search import Searcher

from heliostat.search.strategy import Means, Suggester, Values
from heliostat.spec.objective import Objective
from heliostat.spec.space import Domain, Space
from heliostat.spec.trees import flatten
from heliostat_base.errors import UsageError


def _tune_domain(domain: Domain) -> Any:
    if domain.kind == "choice":
        # Optuna takes only scalars as categories, so it chooses among positions when options are not.
        return tune.choice(domain.arguments if _is_scalar_choice(domain) else range(len(domain.arguments)))
    return getattr(tune, domain.kind)(*domain.arguments)


def _is_scalar_choice(domain: Domain) -> bool:
    return not any(isinstance(option, list | dict) for option in domain.arguments)


class TuneSuggester(Suggester):
    """Each grid point has a searcher of its own, and they take turns.

    A resumed study asks and tells in the stored order, which brings a seeded searcher to the very state it
    had. One that then suggests something else is given the stored point as an outside evaluation.
    """

    def __init__(self, searcher: Searcher | str, space: Space, samples: int, objectives: Sequence[Objective]) -> None:
        self._space, self._objectives, self._samples = space, objectives, samples
        self._grid = list(space.grid_points())
        self._searchers = [self._prepare(searcher, stream) for stream in range(len(self._grid))]
        self._left = [samples] * len(self._grid)
        self._streams: dict[int, int] = {}
        self._outside: dict[int, Values] = {}

    def _prepare(self, given: Searcher | str, stream: int) -> Searcher:
        names, modes = [each.name for each in self._objectives], [each.mode for each in self._objectives]
        if isinstance(given, str):
            import optuna
            from ray.tune.search.optuna import OptunaSearch

            optuna.logging.set_verbosity(optuna.logging.ERROR)
            # The liar keeps concurrent suggestions apart.
            searcher: Searcher = OptunaSearch(sampler=optuna.samplers.TPESampler(seed=stream, constant_liar=True))
        else:
            searcher = copy.deepcopy(given)
        domains = {key: _tune_domain(domain) for key, domain in self._space.sampled.items()}
        goal: tuple[Any, Any] = (names[0], modes[0]) if len(names) == 1 else (names, modes)
        if not searcher.set_search_properties(*goal, domains):
            raise UsageError("Build the searcher without a space of its own: it is given the study's.")
        return searcher

    @property
    def exhausted(self) -> bool:
        return not any(self._left)

    def suggest(self, candidate: int) -> tuple[int, Values] | None:
        for stream in sorted(range(len(self._left)), key=lambda each: -self._left[each]):
            if self._left[stream] and (values := self._ask(candidate, stream)):
                self._left[stream] -= 1
                return stream, values
        return None

    def replay(self, candidate: int, stream: int, values: Values) -> None:
        asked = self._ask(candidate, stream)
        self._left[stream] = max(0, self._left[stream] - 1)
        if asked != values:
            if asked:
                self._searchers[stream].on_trial_complete(str(candidate), error=True)
            self._streams[candidate], self._outside[candidate] = stream, values

    def _ask(self, candidate: int, stream: int) -> Values | None:
        suggestion = self._searchers[stream].suggest(str(candidate))
        if suggestion == Searcher.FINISHED:
            self._left[stream] = 0
        if not isinstance(suggestion, dict):
            return None
        self._streams[candidate] = stream
        values = {
            key: getattr(value, "item", lambda value=value: value)() for key, value in flatten(suggestion).items()
        }
        for key, domain in self._space.sampled.items():
            if not _is_scalar_choice(domain):
                values[key] = domain.arguments[values[key]]
        return {**self._grid[stream], **values}

    def report(self, candidate: int, step: int, means: Means) -> None:
        if candidate not in self._outside and all(map(math.isfinite, means.values())):
            result = {**means, "step": step, "training_iteration": step}
            self._searchers[self._streams[candidate]].on_trial_result(str(candidate), result)

    def close(self, candidate: int, how: Literal["complete", "pruned", "failed"], means: Means) -> None:
        searcher = self._searchers[self._streams[candidate]]
        usable = how == "complete" and all(map(math.isfinite, means.values()))
        if candidate in self._outside:
            if usable and len(self._objectives) == 1:
                point = {key: self._outside[candidate][key] for key in self._space.sampled}
                with suppress(NotImplementedError, ValueError):
                    searcher.add_evaluated_point(point, means[self._objectives[0].name])
        elif usable:
            searcher.on_trial_complete(str(candidate), dict(means))
        elif how == "complete" and type(searcher).__name__ == "OptunaSearch":
            # Optuna forgets failed points and would go on trying where training diverges.
            worst = {each.name: math.inf if each.mode == "min" else -math.inf for each in self._objectives}
            searcher.on_trial_complete(str(candidate), worst)
        else:
            searcher.on_trial_complete(str(candidate), error=how != "pruned")
