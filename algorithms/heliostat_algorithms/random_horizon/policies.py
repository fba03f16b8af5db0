"""Small policy networks, each with a NumPy twin: an episode of 10,000 steps cannot afford torch's cost per call."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from heliostat_algorithms.common.distributions import flat_features
from heliostat_algorithms.common.rollouts import Policy, draw_actions
from heliostat_algorithms.random_horizon.config import RandomHorizonSettings
from heliostat_base.errors import UsageError


class PolicyNetwork(nn.Module):
    """A policy that gives logits; or means followed by log deviations; or, if deterministic, the actions."""

    def __init__(self, observations: gym.Space, actions: gym.Space, settings: RandomHorizonSettings) -> None:
        super().__init__()
        self._space, self._settings = observations, settings
        self._is_discrete = isinstance(actions, gym.spaces.Discrete)
        if settings.deterministic and self._is_discrete:
            raise UsageError("deterministic needs continuous actions.")
        self._is_gaussian = not (self._is_discrete or settings.deterministic)
        inputs, outputs = gym.spaces.flatdim(observations), gym.spaces.flatdim(actions)
        if settings.network == "knots" and inputs != 1:
            raise UsageError(f"network=knots takes one observed dimension, and there are {inputs}.")
        self.hidden = nn.Linear(inputs, settings.hidden) if settings.network == "mlp" else None
        width = inputs if settings.network == "linear" else settings.hidden
        self._actions = outputs
        parameters = 2 * outputs if self._is_gaussian and settings.learn_std else outputs
        self.output = nn.Linear(width, parameters, bias=settings.network != "knots")
        for weight in self.output.parameters():
            if self.hidden:
                nn.init.uniform_(weight, -0.005, 0.005)
            else:
                nn.init.zeros_(weight)

    def forward(self, observations: Tensor) -> Tensor:
        settings, inputs = self._settings, flat_features(observations, self._space)
        if self.hidden:
            inputs = self.hidden(inputs).tanh()
        elif settings.network == "knots":  # hat functions, level beyond the ends
            knots = torch.linspace(*settings.knot_range, settings.hidden, device=inputs.device)
            inputs = (1 - (inputs.clamp(*settings.knot_range) - knots).abs() / (knots[1] - knots[0])).relu()
        outputs = self.output(inputs)
        if not self._is_gaussian:
            return outputs
        means, spreads = outputs.chunk(2, 1) if settings.learn_std else (outputs, torch.zeros_like(outputs))
        return torch.cat([means, np.log(settings.std) + spreads.asinh()], 1)  # asinh z = log(z + √(z² + 1))

    def array_policy(self, explore: bool) -> Policy:
        """The policy in NumPy, with a copy of the present weights."""
        settings, outputs_of, size = self._settings, self._array_outputs(), self._actions
        if self._is_discrete:
            return lambda observations, rng: draw_actions(outputs_of(observations), True, rng if explore else None)
        if not (self._is_gaussian and explore):
            return lambda observations, _: outputs_of(observations)[:, :size]

        def gaussian(observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            outputs = outputs_of(observations)
            if not settings.learn_std:
                return outputs + rng.normal(0, settings.std, outputs.shape)
            return rng.normal(outputs[:, :size], settings.std * np.exp(np.arcsinh(outputs[:, size:])))

        return gaussian

    def _array_outputs(self) -> Callable[[np.ndarray], np.ndarray]:
        space, settings = self._space, self._settings
        weights = {name: each.double().numpy(force=True).T.copy() for name, each in self.named_parameters()}
        last = weights["output.weight"]
        if settings.network == "knots":
            knots = np.linspace(*settings.knot_range, settings.hidden)
            if last.shape[1] == 1:
                return lambda points: np.interp(points.reshape(-1, 1), knots, last[:, 0])
            return lambda points: np.column_stack([np.interp(points.ravel(), knots, each) for each in last.T])
        states = int(space.start) + np.arange(int(space.n)) if isinstance(space, gym.spaces.Discrete) else None

        def outputs(observations: np.ndarray) -> np.ndarray:
            inputs = observations.reshape(len(observations), -1)
            inputs = inputs if states is None else inputs == states
            if settings.network == "mlp":
                inputs = np.tanh(inputs @ weights["hidden.weight"] + weights["hidden.bias"])
            return inputs @ last + weights["output.bias"]

        return outputs
