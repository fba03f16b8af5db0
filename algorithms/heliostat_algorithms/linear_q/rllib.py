"""Linear Q-learning as an RLlib algorithm. The behaviour lags the weights by up to `rollout_fragment_length` steps."""

import logging
import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID, Columns

from heliostat_algorithms.common.rllib.algorithm import ArrayAlgorithm, ArrayConfig, ArrayLearner, ArrayModule, Rows
from heliostat_algorithms.common.rllib.runner import ArrayEnvRunner
from heliostat_algorithms.common.rollouts import Policy
from heliostat_algorithms.linear_q import learning
from heliostat_algorithms.linear_q.config import LinearQSettings
from heliostat_algorithms.linear_q.features import feature_map
from heliostat_algorithms.linear_q.mdp import FiniteEnv, FiniteMdp
from heliostat_base.errors import UsageError

logger = logging.getLogger(__name__)


class LinearQModule(ArrayModule):
    def setup(self) -> None:
        settings, mdp, space = self.settings, self.model_config["mdp"], self.observation_space
        if not isinstance(self.action_space, gym.spaces.Discrete):
            raise UsageError(f"Linear Q-learning needs Discrete actions, not {self.action_space}.")
        actions = int(self.action_space.n)
        self.features = mdp.features.__getitem__ if mdp else feature_map(space, actions, settings)
        self.rule = learning.Rule.of(settings, actions)
        size = self.features(np.array([space.sample()])).shape[2]
        self.weights = learning.Weights.start(settings, size, mdp and mdp.initial_weights)

    def array_policy(self, explore: bool) -> Policy:
        features, weights, rule = self.features, self.weights.online, self.rule
        if explore:
            return lambda states, rng: learning.act(features(states), weights, rule, rng.random(len(states)))
        return lambda observations, _: (features(observations) @ weights).argmax(1)

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        values = self.features(np.asarray(batch[Columns.OBS])) @ self.weights.online
        return {Columns.ACTIONS: torch.from_numpy(values.argmax(1)), "qf_preds": torch.from_numpy(values)}

    def _forward_exploration(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        states = self.features(np.asarray(batch[Columns.OBS]))
        policy = np.array([learning.behaviour(each, self.weights.online, self.rule) for each in states])
        return {Columns.ACTION_DIST_INPUTS: torch.from_numpy(policy).log()}

    def get_state(self, *_: Any, **__: Any) -> dict[str, np.ndarray]:
        """Copy the weights in float64, which RLlib's own method would round to float32."""
        return {name: each.copy() for name, each in self.weights._asdict().items()}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        self.weights = learning.Weights(**{name: each.copy() for name, each in state.items()})


class LinearQLearner(ArrayLearner):
    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        """Make no optimiser: a torch step for each transition would take a thousand times the compiled one's time."""

    def learn(self, rows: Rows, **options: Any) -> dict[str, float]:
        """Update on each row in turn. The diagnostics cover all updates since the last call with `is_first`."""
        module: Any = self.module[DEFAULT_MODULE_ID]
        if options["is_first"]:
            self._sums = learning.new_sums()
        here, there = module.features(rows[Columns.OBS]), module.features(rows[Columns.NEXT_OBS])
        actions, rewards, ended = (
            rows[name].copy() for name in (Columns.ACTIONS, Columns.REWARDS, Columns.TERMINATEDS)
        )
        learning.walk(here, actions, rewards, there, ended, module.weights, module.rule, self._sums)
        return learning.diagnostics(module.weights, self._sums, module.rule)


def _collect_transitions(runner: ArrayEnvRunner) -> dict[str, np.ndarray]:
    rollout = runner.collect_steps(runner.config.rollout_fragment_length)
    columns = {
        Columns.OBS: rollout.observations[:-1],
        Columns.ACTIONS: rollout.actions,
        Columns.REWARDS: rollout.rewards,
        Columns.NEXT_OBS: rollout.next_observations(),
        Columns.TERMINATEDS: rollout.terminated,
    }
    return {name: column[rollout.real] for name, column in columns.items()}


class LinearQConfig(ArrayConfig):
    settings_class = LinearQSettings
    default_module = LinearQModule
    default_learner = LinearQLearner
    why_one_learner = "Linear Q-learning updates on one transition at a time, and so takes one learner."

    def __init__(self, algo_class: Any = None) -> None:
        super().__init__(algo_class or LinearQ)
        self.rollout_fragment_length = 32
        self.mdp: FiniteMdp | None = None

    def finite_mdp(self, mdp: FiniteMdp) -> "LinearQConfig":
        """Use a finite MDP in place of `environment`. Its features replace the `features` setting."""
        self.mdp, self.env, self.env_config = mdp, f"{FiniteEnv.__module__}:{FiniteEnv.__name__}", {"mdp": mdp}
        return self

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        return super()._model_config_auto_includes | {"mdp": self.mdp}


class LinearQ(ArrayAlgorithm):
    config_class = LinearQConfig

    def setup(self, config: Any) -> None:
        super().setup(config)
        if config.epsilon > (safe := config.settings.safe_epsilon(self.env_runner.module.action_space.n)):
            logger.warning("epsilon is above %.3g, below which large weights are sure to shrink. Watch `drift`.", safe)

    def improve(self) -> dict[str, float]:
        config, metrics = self.config, dict[str, float]()
        fragment = config.rollout_fragment_length * config.num_envs_per_env_runner * (config.num_env_runners or 1)
        for _ in range(math.ceil(config.steps_per_iteration / fragment)):
            parts = self.collect(_collect_transitions)
            rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            if len(rows[Columns.OBS]):
                metrics = self.learn(rows, is_first=not metrics)
                if metrics["diverged"]:
                    break
        return metrics
