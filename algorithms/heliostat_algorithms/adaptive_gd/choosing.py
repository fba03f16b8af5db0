"""Choose the method whose model is delivered: fit each on some rows, choose on others, and test on the rest."""

from dataclasses import dataclass

import numpy as np

from heliostat_algorithms.adaptive_gd.baselines import ridge
from heliostat_algorithms.adaptive_gd.config import AdaptiveGDConfig
from heliostat_algorithms.adaptive_gd.datasets import Dataset
from heliostat_algorithms.adaptive_gd.fitting import Outcome, fit
from heliostat_algorithms.adaptive_gd.losses import make_loss
from heliostat_algorithms.adaptive_gd.model import Model
from heliostat_algorithms.adaptive_gd.saving import Separator
from heliostat_algorithms.adaptive_gd.sums import Shard

_LEAST_HELD_OUT = 10  # rows, below which a choice would be chance
_PENALTIES = np.logspace(-8, -1, 8)


@dataclass(frozen=True)
class Choice:
    method: str
    penalty: float  # of `ridge`
    validation_errors: dict[str, float]
    test_errors: dict[str, float]

    def metrics(self) -> dict[str, float]:
        metrics = {"validation/error": self.validation_errors[self.method], "test/error": self.test_errors[self.method]}
        for part, errors in ("validation", self.validation_errors), ("test", self.test_errors):
            metrics |= {f"{name}/{part}_error": error for name, error in errors.items()}
        return metrics


def choose(config: AdaptiveGDConfig, data: Dataset, outcome: Outcome, seed: int, device: str = "cpu") -> Choice | None:
    """The method with the fewest validation errors, or None if there is no choice. Ties go to ridge, then by margin."""
    held = int(config.held_out_share * len(data.signs))
    if not config.chooses or held < _LEAST_HELD_OUT:
        return None
    order = np.random.default_rng([seed, 2]).permutation(len(data.signs))
    validation, test, train = map(data.part, np.split(order, [held, 2 * held]))
    # The solver competes only if all the rows have a margin, since its model must then be fitted to them.
    changes = {"shards": 1, "solver": "solver" in _candidates(outcome), "require_separable": False}
    candidates = _candidates(fit(config.model_copy(update=changes), train, seed=seed, device=device))
    ridges = {float(penalty): ridge(train, penalty) for penalty in _PENALTIES}
    penalty = min(ridges, key=lambda each: np.logaddexp(0, -_margins(validation, ridges[each])).mean())
    candidates["ridge"] = ridges[penalty]

    def errors(part: Dataset) -> dict[str, float]:
        return {name: float((_margins(part, weights) <= 0).mean()) for name, weights in candidates.items()}

    def margin(name: str) -> float:
        return float(_margins(train, candidates[name]).min() / (np.linalg.norm(candidates[name]) or 1.0))

    validation_errors = errors(validation)
    # Few validation rows make ties common, and a penalised fit then tests better than a wider margin does.
    method = min(candidates, key=lambda name: (validation_errors[name], name != "ridge", -margin(name)))
    return Choice(method, penalty, validation_errors, errors(test))


def delivered(config: AdaptiveGDConfig, data: Dataset, outcome: Outcome, choice: Choice | None) -> Separator:
    """The chosen method's model on all the rows, of which `outcome` is the fit."""
    model, method = Model.of(config), choice.method if choice else "adaptive"
    weights = ridge(data, choice.penalty) if choice and method == "ridge" else _candidates(outcome)[method]
    score = Shard(data.inputs, data.signs, model, make_loss(config.loss, config.loss_args)).score(weights)
    return Separator.of(model, data, weights, score.log_risk, method)


def _candidates(outcome: Outcome) -> dict[str, np.ndarray]:
    candidates = {"adaptive": outcome.weights} | {each.name: each.weights for each in outcome.baselines}
    if (exact := outcome.exact) and exact.lower > 0:
        candidates["solver"] = exact.direction[None] / exact.lower  # the nearest rows score 1, as in an SVM
    return candidates


def _margins(data: Dataset, weights: np.ndarray) -> np.ndarray:
    return data.signs * (data.inputs @ weights[0])
