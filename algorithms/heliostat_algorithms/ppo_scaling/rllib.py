"""PPO as an RLlib algorithm. A batch is all the runners' environments times `rollout_fragment_length`."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from torch import Tensor, nn

from heliostat_algorithms.common.distributions import log_probability_and_entropy
from heliostat_algorithms.common.rllib.algorithm import ArrayAlgorithm, ArrayConfig, ArrayLearner, ArrayModule, Rows
from heliostat_algorithms.common.rllib.runner import ArrayEnvRunner, as_tensor
from heliostat_algorithms.common.rollouts import Rollout, draw_actions
from heliostat_algorithms.ppo_scaling import diagnostics, objective
from heliostat_algorithms.ppo_scaling.config import PPOSettings
from heliostat_algorithms.ppo_scaling.networks import Trunk, orthogonal

_ROWS_AT_ONCE = 2048  # in passes without gradients, to bound the memory that images take


class ActorCritic(ArrayModule, ValueFunctionAPI):
    def setup(self) -> None:
        settings, space = self.settings, self.observation_space
        outputs = gym.spaces.flatdim(self.action_space)
        self.trunk = Trunk(space, settings)
        self.value_trunk = Trunk(space, settings) if settings.trunk == "separate" else None
        self.policy = orthogonal(nn.Linear(settings.hidden[-1], outputs), 0.01)
        self.value = orthogonal(nn.Linear(settings.hidden[-1], 1), 1)
        self.log_std = nn.Parameter(torch.zeros(outputs)) if isinstance(self.action_space, gym.spaces.Box) else None

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        hidden = self.trunk(batch[Columns.OBS])
        parameters = self.policy(hidden)
        if self.log_std is not None:
            parameters = torch.cat([parameters, self.log_std.expand_as(parameters)], 1)
        return {Columns.ACTION_DIST_INPUTS: parameters, Columns.EMBEDDINGS: hidden}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        if self.value_trunk or embeddings is None:
            embeddings = (self.value_trunk or self.trunk)(batch[Columns.OBS])
        return self.value(embeddings)[:, 0]


@torch.no_grad()
def _outputs(module: Any, observations: Tensor) -> tuple[Tensor, Tensor]:
    """Action parameters and values."""
    parameters, values = [], []
    for batch in ({Columns.OBS: part} for part in observations.split(_ROWS_AT_ONCE)):
        outputs = module.forward_train(batch)
        parameters.append(outputs[Columns.ACTION_DIST_INPUTS])
        values.append(module.compute_values(batch, outputs.get(Columns.EMBEDDINGS)))
    return torch.cat(parameters), torch.cat(values)


class Behaviour:
    """The policy of one rollout. It keeps the network's outputs, so that no frame passes through it again."""

    def __init__(self, module: Any, device: Any = None, *, explore: bool = True) -> None:
        self._module, self._device, self._explore = module, device, explore
        self._is_discrete = isinstance(module.action_space, gym.spaces.Discrete)
        self._parameters: list[Tensor] = []  # on the CPU, which draws the actions
        self._observations: list[Tensor] = []
        self._embeddings: list[Any] = []  # None, if the module gives none

    @torch.no_grad()
    def __call__(self, observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self._observations.append(as_tensor(observations, self._device))
        outputs = self._module.forward_train({Columns.OBS: self._observations[-1]})
        self._embeddings.append(outputs.get(Columns.EMBEDDINGS))
        self._parameters.append(outputs[Columns.ACTION_DIST_INPUTS].cpu())
        return draw_actions(self._parameters[-1].numpy(), self._is_discrete, rng if self._explore else None)

    @torch.no_grad()
    def _values(self) -> Iterator[Tensor]:
        """The values of the frames that were acted on, from their embeddings, for many steps at a time."""
        steps_at_once = max(1, _ROWS_AT_ONCE // len(self._observations[0]))
        for first in range(0, len(self._observations), steps_at_once):
            steps = slice(first, first + steps_at_once)
            embeddings = None if self._embeddings[0] is None else torch.cat(self._embeddings[steps])
            yield self._module.compute_values({Columns.OBS: torch.cat(self._observations[steps])}, embeddings)

    def training_rows(self, rollout: Rollout, settings: PPOSettings) -> dict[str, np.ndarray]:
        """The real steps of the rollout that this policy made, with log-probabilities, advantages and targets."""
        real, (steps, envs) = rollout.real, rollout.real.shape
        not_acted_on = np.concatenate([rollout.observations[-1], rollout.final_observations])
        _, last_values = _outputs(self._module, as_tensor(not_acted_on, self._device))
        values, final_values = np.split(torch.cat([*self._values(), last_values]).cpu().numpy(), [(steps + 1) * envs])
        values = values.reshape(steps + 1, envs)
        gains, actions = objective.advantages(rollout, values, final_values, settings)[real], rollout.actions[real]
        parameters = torch.cat(self._parameters)[real.ravel()]
        log_probabilities, _ = log_probability_and_entropy(parameters, as_tensor(actions))
        return {
            Columns.OBS: rollout.observations[:-1][real],
            Columns.ACTIONS: actions,
            Columns.ACTION_LOGP: log_probabilities.numpy(),
            Columns.ADVANTAGES: gains,
            Columns.VALUE_TARGETS: gains + values[:-1][real],
        }


def _collect_rows(settings: PPOSettings, runner: ArrayEnvRunner) -> dict[str, np.ndarray]:
    behaviour = Behaviour(runner.module, runner.device, explore=runner.config.explore)
    rollout = runner.collect_steps(runner.config.rollout_fragment_length, behaviour)
    return behaviour.training_rows(rollout, settings)


class PPOScalingLearner(ArrayLearner):
    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        weights = self.get_parameters(self.module[module_id])
        optimizer = torch.optim.Adam(weights, config.lr, eps=1e-5, fused=True)
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=weights)

    def losses(self, rows: dict[str, Tensor], settings: PPOSettings) -> dict[str, Tensor]:
        module: Any = self.module[DEFAULT_MODULE_ID]
        outputs = module.forward_train(rows)
        values = module.unwrapped().compute_values(rows, outputs.get(Columns.EMBEDDINGS))
        return objective.losses(outputs[Columns.ACTION_DIST_INPUTS], values, rows, settings)

    def learn(self, rows: Rows, **options: Any) -> dict[str, float]:
        settings, rng, optimizer = self.config.settings, self.rng, self.get_optimizer()
        batch = {name: as_tensor(column, self.device) for name, column in rows.items()}
        (group,) = optimizer.param_groups
        group["lr"], history = options["lr"], []
        for _ in range(settings.num_epochs):
            order = torch.as_tensor(rng.permutation(len(batch[Columns.OBS])), device=self.device)
            for chosen in order.tensor_split(options["minibatches"]):
                losses = self.losses({name: column.index_select(0, chosen) for name, column in batch.items()}, settings)
                optimizer.zero_grad()
                losses["total_loss"].backward()
                nn.utils.clip_grad_norm_(group["params"], settings.grad_clip, foreach=True)
                optimizer.step()
                history.append(torch.stack(list(losses.values())).detach())
        metrics = dict(zip(losses, torch.stack(history).mean(0).tolist(), strict=True))
        has_diverged = not math.isfinite(metrics["total_loss"])
        metrics |= {"gradient_steps": len(history), "lr": options["lr"], "diverged": has_diverged}
        return metrics | self._diagnose(batch) if settings.diagnostics and not has_diverged else metrics

    @torch.no_grad()
    def _diagnose(self, batch: dict[str, Tensor]) -> dict[str, float]:
        module: Any = self.module[DEFAULT_MODULE_ID].unwrapped()
        observations, actions = batch[Columns.OBS], batch[Columns.ACTIONS]
        parameters, _ = _outputs(module, observations)
        log_ratios = log_probability_and_entropy(parameters, actions)[0] - batch[Columns.ACTION_LOGP]
        metrics = diagnostics.policy_change(log_ratios) | diagnostics.weight_norms(module)
        metrics["policy_variance"] = diagnostics.policy_variance(parameters, not actions.is_floating_point())
        metrics["kurtosis"] = diagnostics.gradient_kurtosis(w.grad for w in module.parameters() if w.grad is not None)
        spread = torch.linspace(0, len(actions) - 1, min(diagnostics.ROWS, len(actions)), device=self.device).long()
        hidden = module.forward_train({Columns.OBS: observations[spread]}).get(Columns.EMBEDDINGS)
        if hidden is not None and hidden.isfinite().all():
            metrics["feature_rank"] = diagnostics.feature_rank(hidden)
            metrics["dormant_share"] = diagnostics.dormant_share(hidden)
        return metrics


class PPOScalingConfig(ArrayConfig):
    settings_class = PPOSettings
    default_module = ActorCritic
    default_learner = PPOScalingLearner

    def __init__(self, algo_class: Any = None) -> None:
        super().__init__(algo_class or PPOScaling)
        self.num_envs_per_env_runner = 8


class PPOScaling(ArrayAlgorithm):
    config_class = PPOScalingConfig

    def improve(self) -> dict[str, float]:
        settings = self.config.settings
        parts = self.collect(partial(_collect_rows, settings))
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        # Every learner must take the same number of steps, so it is fixed here and not from each one's share.
        share = len(rows[Columns.OBS]) // max(self.config.num_learners, 1)
        if not share:  # a rollout of one step, in which every environment only reset
            return {}
        wanted = round(share / settings.minibatch_size) if settings.minibatch_size else settings.num_minibatches
        left = max(0, 1 - self.env_steps / settings.decay_steps) if settings.decay_steps else 1
        return self.learn(rows, lr=settings.lr * left, minibatches=min(max(wanted, 1), share))
