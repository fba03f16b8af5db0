"""The theorem's own setting: one unbroken stream on a finite MDP, each action drawn from the newest weights."""

import math

import numpy as np

from heliostat_algorithms.common.journal import Journal, Recorder
from heliostat_algorithms.linear_q import learning
from heliostat_algorithms.linear_q.config import LinearQSettings
from heliostat_algorithms.linear_q.mdp import FiniteMdp

_MOST_POINTS, _POINTS_PER_CHECKPOINT = 40, 10


def run_on_mdp(mdp: FiniteMdp, settings: LinearQSettings, steps: int, seed: int, journal: Journal) -> learning.Weights:
    """Learn on the MDP for `steps` transitions. A trial that diverges ends with an `evaluation/return` of NaN."""
    rule = learning.Rule.of(settings, mdp.rewards.shape[1])
    weights = learning.Weights.start(settings, mdp.features.shape[2], mdp.initial_weights)
    state = int(np.random.default_rng(seed).integers(len(mdp.rewards)))
    recorder = Recorder(journal)
    if recorder.resumed:
        stored = recorder.load("state.npz")
        weights = learning.Weights(**{name: stored[name] for name in weights._fields})
        state = int(stored["state"])
    interval = max(settings.steps_per_iteration, math.ceil(steps / _MOST_POINTS))
    while (done := int(weights.updates[0])) < steps:
        uniforms = np.random.default_rng([seed, 1 + done]).random((min(interval, steps - done), 2))
        sums = learning.new_sums()
        state = learning.simulate(mdp.transitions, mdp.rewards, mdp.features, state, uniforms, weights, rule, sums)
        metrics = learning.diagnostics(weights, sums, rule)
        done = int(weights.updates[0])
        has_diverged = metrics.pop("diverged")
        scores = {"evaluation/return": math.nan} if has_diverged else mdp.scores(weights.online, rule)
        recorder.log(done, {f"learner/{name}": value for name, value in metrics.items()} | scores)
        if has_diverged:
            break
        if done % (interval * _POINTS_PER_CHECKPOINT) == 0 and done < steps:
            recorder.save(done, {"state.npz": {"state": state, **weights._asdict()}})
    return weights
