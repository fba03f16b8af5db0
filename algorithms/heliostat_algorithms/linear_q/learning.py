"""The behaviour policy and the update, compiled, since each transition takes one of each."""

import math
from typing import NamedTuple

import numpy as np

from heliostat_algorithms.common.compiled import compiled
from heliostat_algorithms.linear_q.config import LinearQSettings
from heliostat_base.errors import UsageError

_ADAPTIVE, _SOFTMAX, _GREEDY, _FIXED = range(4)
_BEHAVIOUR_NAMES = ("adaptive", "softmax", "greedy", "fixed")
_COUNT, _ERROR, _DRIFT, _SQUARE, _LARGEST, _GREEDY_SHARE = range(6)


class Rule(NamedTuple):
    """The settings as compiled code takes them. Zero switches `target_every` and `radius` off."""

    behaviour: int
    epsilon: float
    kappa: float
    fixed_policy: np.ndarray
    gamma: float
    lr: float
    lr_offset: float
    lr_power: float
    target_every: int
    radius: float
    ridge: float
    max_norm: float

    @classmethod
    def of(cls, settings: LinearQSettings, actions: int) -> "Rule":
        odds = np.array(settings.fixed_policy or [1.0] * actions)
        if len(odds) != actions:
            raise UsageError(f"fixed_policy has {len(odds)} entries, and there are {actions} actions.")
        values = settings.model_dump(include=set(cls._fields))
        values |= {"behaviour": _BEHAVIOUR_NAMES.index(settings.behaviour), "fixed_policy": odds / odds.sum()}
        values |= {"target_every": settings.target_every or 0, "radius": settings.radius or 0.0}
        return cls(**values)


class Weights(NamedTuple):
    """All that learning changes, in float64."""

    online: np.ndarray
    target: np.ndarray
    updates: np.ndarray  # t, in an array of one, so that compiled code can advance it

    @classmethod
    def start(cls, settings: LinearQSettings, size: int, usual: np.ndarray | None = None) -> "Weights":
        given = settings.initial_weights
        if isinstance(given, list) and len(given) != size:
            raise UsageError(f"initial_weights has {len(given)} entries, and there are {size} features.")
        default = 0 if usual is None else usual
        online = np.zeros(size) + (default if given is None else given)
        return cls(online, online.copy(), np.zeros(1, np.int64))


def new_sums() -> np.ndarray:
    return np.zeros(6)


def diagnostics(weights: Weights, sums: np.ndarray, rule: Rule) -> dict[str, float]:
    """The metrics of the summed steps. `drift` estimates E[Q (γ max Q' - Q)] / E[Q²]; below 0, large weights shrink."""
    norm = float(np.linalg.norm(weights.online))
    count = max(sums[_COUNT], 1)
    return {
        "weight_norm_squared": norm**2,
        "inverse_temperature": rule.kappa / max(1, norm) if rule.behaviour == _ADAPTIVE else rule.kappa,
        "lr": rule.lr / (weights.updates[0] + rule.lr_offset) ** rule.lr_power,
        "td_error_rms": math.sqrt(sums[_ERROR] / count),
        "largest_q": sums[_LARGEST],
        "greedy_probability": sums[_GREEDY_SHARE] / count,
        "drift": sums[_DRIFT] / sums[_SQUARE] if sums[_SQUARE] else 0,
        "diverged": not norm <= rule.max_norm,
    }


@compiled()
def behaviour(features: np.ndarray, weights: np.ndarray, rule: Rule) -> np.ndarray:
    """μ(· | s), from the state's features [actions, d]."""
    if rule.behaviour == _FIXED:
        return rule.fixed_policy.copy()
    values = features @ weights
    if rule.behaviour == _GREEDY:
        odds = (values == values.max()).astype(np.float64)
    else:
        scale = max(1.0, math.sqrt(weights @ weights)) if rule.behaviour == _ADAPTIVE else 1.0
        odds = np.exp(rule.kappa / scale * (values - values.max()))
    return rule.epsilon / len(odds) + (1 - rule.epsilon) * odds / odds.sum()


@compiled()
def _draw(probabilities: np.ndarray, uniform: float) -> int:
    return min(int(np.searchsorted(probabilities.cumsum(), uniform, side="right")), len(probabilities) - 1)


@compiled()
def act(features: np.ndarray, weights: np.ndarray, rule: Rule, uniforms: np.ndarray) -> np.ndarray:
    """An action for each of the states' features [states, actions, d]."""
    return np.array([_draw(behaviour(features[row], weights, rule), uniforms[row]) for row in range(len(features))])


@compiled()
def _update(
    here: np.ndarray,
    action: int,
    reward: float,
    there: np.ndarray,
    ended: bool,
    w: Weights,
    rule: Rule,
    sums: np.ndarray,
) -> bool:
    """Learn from one transition, and return whether the weights are still within `max_norm`."""
    weights, target, updates = w
    if rule.target_every and updates[0] % rule.target_every == 0:
        target[:] = weights
    values = here @ weights
    onward = 0.0 if ended else rule.gamma * (there @ (target if rule.target_every else weights)).max()
    error = reward + onward - values[action]
    sums[_COUNT] += 1
    sums[_ERROR] += error**2
    sums[_DRIFT] += values[action] * (onward - values[action])
    sums[_SQUARE] += values[action] ** 2
    sums[_LARGEST] = max(sums[_LARGEST], np.abs(values).max())
    sums[_GREEDY_SHARE] += action == values.argmax()
    rate = rule.lr / (updates[0] + rule.lr_offset) ** rule.lr_power
    weights += rate * (error * here[action] - rule.ridge * weights)
    updates[0] += 1
    norm = math.sqrt(weights @ weights)
    if rule.radius and norm > rule.radius:
        weights *= rule.radius / norm
        norm = rule.radius
    return bool(norm <= rule.max_norm)


@compiled()
def walk(
    here: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    there: np.ndarray,
    terminated: np.ndarray,
    weights: Weights,
    rule: Rule,
    sums: np.ndarray,
) -> None:
    """Update on recorded transitions, one at a time and in order. It stops at a divergence."""
    for row in range(len(actions)):
        if not _update(here[row], actions[row], rewards[row], there[row], terminated[row], weights, rule, sums):
            return


@compiled()
def simulate(
    transitions: np.ndarray,
    rewards: np.ndarray,
    features: np.ndarray,
    state: int,
    uniforms: np.ndarray,
    weights: Weights,
    rule: Rule,
    sums: np.ndarray,
) -> int:
    """The theorem's loop on a finite MDP, for `uniforms` of shape [steps, 2]. Returns the state reached."""
    for step in range(len(uniforms)):
        action = _draw(behaviour(features[state], weights.online, rule), uniforms[step, 0])
        following = _draw(transitions[state, action], uniforms[step, 1])
        reward = rewards[state, action]
        if not _update(features[state], action, reward, features[following], False, weights, rule, sums):
            break
        state = following
    return state
