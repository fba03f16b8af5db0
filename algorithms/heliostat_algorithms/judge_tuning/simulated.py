"""Simulated judges of known accuracy, position bias and price. They show the search, and nothing about real models."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from heliostat_algorithms.common.llm.calls import CHARACTERS_PER_TOKEN, Prices
from heliostat_algorithms.judge_tuning.config import Design, JudgeTuningConfig
from heliostat_algorithms.judge_tuning.pairs import TIE, Pair
from heliostat_algorithms.judge_tuning.prompts import request_for
from heliostat_algorithms.judge_tuning.verdicts import Verdicts


class SimulatedModel(NamedTuple):
    accuracy: float  # of its best design, in one order, if it had no position bias
    position_bias: float  # towards the first answer, in units of its noise
    price: float  # dollars for a million tokens, in or out


MODELS = {
    "simulated-1": SimulatedModel(0.60, 1.0, 0.05),
    "simulated-2": SimulatedModel(0.70, 0.8, 0.12),
    "simulated-3": SimulatedModel(0.68, 0.3, 0.30),
    "simulated-4": SimulatedModel(0.82, 0.6, 0.60),
    "simulated-5": SimulatedModel(0.89, 0.4, 2.0),
    "simulated-6": SimulatedModel(0.86, 0.2, 4.0),
    "simulated-7": SimulatedModel(0.95, 0.2, 10.0),
}
_LEAST_SKILL = 0.4  # a prompt keeps between this share of its model's skill and all of it
_GRADED = ("preference", "pair", "multi", "logprob")


class SimulatedPanel:
    """Judges that see the truth through Gaussian noise: one part for the pair, and one for each call."""

    kind = "simulated"

    def __init__(self, pairs: Sequence[Pair], config: JudgeTuningConfig, seed: int) -> None:
        designs = config.space.designs()
        self._candidates = [(model, design) for model in range(len(MODELS)) for design in designs]
        self.names = [f"{name}: {design}" for name in MODELS for design in designs]
        self._seed, self._limits, self._rows = seed, config.limits, {pair: row for row, pair in enumerate(pairs)}
        self._truth = np.array([2 * pair.label - 1 for pair in pairs])
        self._tokens = np.array([len(pair.instruction + pair.a + pair.b) for pair in pairs]) / CHARACTERS_PER_TOKEN
        self._misreadings = np.random.default_rng(seed).standard_normal((len(MODELS), len(pairs)))
        self._on_all_pairs = cache(self._simulate)

    def judge(self, candidates: Sequence[int], pairs: Sequence[Pair]) -> list[Verdicts]:
        rows = np.array([self._rows[pair] for pair in pairs])
        return [self._on_all_pairs(*self._candidates[index]).at(rows) for index in candidates]

    def _simulate(self, number: int, design: Design) -> Verdicts:
        model = list(MODELS.values())[number]
        prompt = str(design.model_copy(update={"both_orders": False, "temperature": 0.0}))
        generator = np.random.default_rng([self._seed, number, int.from_bytes(prompt.encode())])
        skill = ndtri(model.accuracy) * generator.uniform(_LEAST_SKILL, 1)
        impression = skill * self._truth + 0.6 * self._misreadings[number]
        noise = np.hypot(0.8, design.temperature) * generator.standard_normal((2, len(impression)))
        leanings = np.array([impression, -impression]) + noise - model.position_bias
        stored, swapped = TIE + (np.tanh(leanings) if design.format in _GRADED else np.sign(leanings)) / 2
        request = request_for(design, Pair("", "", ""), self._limits)
        dollars = Prices(model.price, model.price).dollars(request.likely_input_tokens, request.max_tokens)
        dollars_by_pair = (1 + design.both_orders) * (dollars + self._tokens * model.price / 1e6)
        return Verdicts(stored, swapped, design.both_orders, np.zeros(len(stored), dtype=bool), dollars_by_pair)
