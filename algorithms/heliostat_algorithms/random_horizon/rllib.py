"""The policy gradients as an RLlib algorithm. An iteration is K whole episodes and one step."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID, Columns

from heliostat_algorithms.common.rllib.algorithm import ArrayAlgorithm, ArrayConfig, ArrayLearner, ArrayModule, Rows
from heliostat_algorithms.common.rllib.runner import ArrayEnvRunner, as_tensor
from heliostat_algorithms.common.rollouts import Episodes, Policy
from heliostat_algorithms.random_horizon import estimators
from heliostat_algorithms.random_horizon.config import RandomHorizonSettings
from heliostat_algorithms.random_horizon.policies import PolicyNetwork


class RandomHorizonModule(ArrayModule):
    def setup(self) -> None:
        self.network = PolicyNetwork(self.observation_space, self.action_space, self.settings)
        self._output = Columns.ACTIONS if self.settings.deterministic else Columns.ACTION_DIST_INPUTS

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {self._output: self.network(batch[Columns.OBS])}

    def array_policy(self, explore: bool) -> Policy:
        return self.network.array_policy(explore)


class RandomHorizonLearner(ArrayLearner):
    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        weights = self.get_parameters(self.module[module_id])
        optimizer = (torch.optim.SGD if config.optimizer == "sgd" else torch.optim.Adam)(weights, config.lr)
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=weights)

    def learn(self, rows: Rows, **options: Any) -> dict[str, float]:
        config, optimizer = self.config, self.get_optimizer()
        (group,) = optimizer.param_groups
        group["lr"] = config.lr  # a checkpoint's may be another
        optimizer.zero_grad()
        for parts in zip(*(np.array_split(column, options["passes"]) for column in rows.values()), strict=True):
            batch = {name: as_tensor(part, self.device) for name, part in zip(rows, parts, strict=True)}
            (outputs,) = self.module[DEFAULT_MODULE_ID].forward_train(batch).values()
            # Learners average their gradients, and the rows' losses must add.
            (max(config.num_learners, 1) * estimators.surrogate_loss(outputs, batch, config.deterministic)).backward()
        norm = torch.nn.utils.get_total_norm([each.grad for each in group["params"]]).item()
        if math.isfinite(norm):
            if config.optimizer == "sgd" and config.lr * norm > (config.longest_step or math.inf):
                group["lr"] = config.longest_step / norm
            optimizer.step()
        return {"gradient_norm": norm, "diverged": not math.isfinite(norm)}


def _collect_episodes(settings: RandomHorizonSettings, runner: ArrayEnvRunner) -> Episodes | None:
    quota = len(range(settings.episodes)[runner.share])
    return runner.collect_episodes(quota, estimators.MODEL_KEYS if settings.deterministic else ()) if quota else None


class RandomHorizonConfig(ArrayConfig):
    settings_class = RandomHorizonSettings
    default_module = RandomHorizonModule
    default_learner = RandomHorizonLearner

    def __init__(self, algo_class: Any = None) -> None:
        super().__init__(algo_class or RandomHorizon)
        self.num_envs_per_env_runner, self.max_episode_steps = 16, 300_000


class RandomHorizon(ArrayAlgorithm):
    config_class = RandomHorizonConfig

    def improve(self) -> dict[str, float]:
        settings, learners = self.config.settings, max(self.config.num_learners, 1)
        episodes = Episodes.join([each for each in self.collect(partial(_collect_episodes, settings)) if each])
        mean_length, returns = float(episodes.lengths.mean()), episodes.returns
        metrics = {
            "mean_length": mean_length,
            "longest_episode": float(episodes.lengths.max()),
            "truncated_share": float(episodes.truncated.mean()),
            "return_standard_error": float(returns.std() / math.sqrt(max(len(returns) - 1, 1))),
            "effective_lr": settings.lr / mean_length if settings.estimator == "biased" else settings.lr,
        }
        is_cut = episodes.truncated.any() and not settings.allow_truncation
        if is_cut or mean_length > (settings.max_mean_length or math.inf):
            return metrics | {"diverged": 1}
        rng = np.random.default_rng(np.random.SeedSequence(self.config.seed, spawn_key=(self.env_steps,)))
        rows = estimators.gradient_rows(episodes, settings, rng)
        passes = math.ceil(len(rows["weights"]) / learners / settings.micro_batch_size)
        return metrics | self.learn(rows, passes=passes)
