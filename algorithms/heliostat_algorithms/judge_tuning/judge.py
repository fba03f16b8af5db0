"""Judges that call a model: applied, saved and loaded."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from heliostat_algorithms.common.llm.calls import Estimate, Model, Prices, Reply, Request
from heliostat_algorithms.common.llm.client import Client
from heliostat_algorithms.common.llm.config import ModelSpec
from heliostat_algorithms.common.llm.saving import Saved
from heliostat_algorithms.judge_tuning.config import Design, JudgeTuningConfig, Limits
from heliostat_algorithms.judge_tuning.pairs import TIE, Pair
from heliostat_algorithms.judge_tuning.prompts import preference_in, request_for
from heliostat_algorithms.judge_tuning.verdicts import Verdicts

_PAIRS_AT_ONCE = 1024  # over all judges; it bounds the prompts held in memory


class Judge(Saved):
    FILE = "judge.json"
    design: Design = Design()
    limits: Limits = Limits()
    wording: Literal[1] = 1  # a saved judge was scored with these prompts; raise it with any change to them

    def apply(self, pairs: Sequence[Pair], client: Client | None = None) -> Verdicts:
        return LivePanel([self], client or Client()).judge([0], pairs)[0]

    def requests(self, pair: Pair, *, swap: bool = False) -> list[Request]:
        """The requests for a pair. `swap` asks for the other order even if the design does not use it."""
        orders = [pair, pair.swapped()] if swap or self.design.both_orders else [pair]
        return [request_for(self.design, each, self.limits) for each in orders]

    def read(self, replies: Sequence[Sequence[Reply]]) -> Verdicts:
        """Read each pair's replies to `requests`. An order that only measures flips costs the judge nothing."""
        used = 1 + self.design.both_orders
        parsed = [[preference_in(self.design, reply) for reply in each] for each in replies]
        preferences = np.array([[TIE if p is None else p for p in [*each, math.nan][:2]] for each in parsed])
        return Verdicts(
            stored=preferences[:, 0],
            swapped=preferences[:, 1],
            both_orders=self.design.both_orders,
            unparsed=np.array([None in each[:used] for each in parsed]),
            dollars=np.array([sum(reply.dollars for reply in each[:used]) for each in replies]),
        )

    def estimate(self, pairs: Sequence[Pair], *, swap: bool = False, prices: Prices | None = None) -> Estimate:
        """Estimate the calls, tokens and dollars for the average pair."""
        prices = prices or Prices.stated_by(self.model)
        requests = (request for pair in pairs for request in self.requests(pair, swap=swap))
        return sum((Estimate.of(request, prices) for request in requests), Estimate()) * (1 / len(pairs))


def candidates(models: Mapping[str, ModelSpec], config: JudgeTuningConfig) -> list[Judge]:
    designs = config.space.designs()
    return [
        Judge(name=name, model=model, design=design, limits=config.limits)
        for name, model in models.items()
        for design in designs
    ]


class LivePanel:
    kind = "live"

    def __init__(self, judges: Sequence[Judge], client: Client, *, swap: bool = False) -> None:
        self.judges, self.names = judges, [f"{judge.name}: {judge.design}" for judge in judges]
        self._client, self._swap = client, swap
        self._models: dict[str, Model] = client.open({judge.name: judge.model for judge in judges})

    def judge(self, candidates: Sequence[int], pairs: Sequence[Pair]) -> list[Verdicts]:
        verdicts, group_size = [], max(1, _PAIRS_AT_ONCE // len(pairs))
        for start in range(0, len(candidates), group_size):
            judges = [self.judges[index] for index in candidates[start : start + group_size]]
            asked = [(judge, [judge.requests(pair, swap=self._swap) for pair in pairs]) for judge in judges]
            calls = [(self._models[judge.name], each) for judge, rows in asked for row in rows for each in row]
            replies = iter(self._client.ask(calls))
            verdicts += [judge.read([[next(replies) for _ in row] for row in rows]) for judge, rows in asked]
        return verdicts
