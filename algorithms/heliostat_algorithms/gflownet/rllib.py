"""The GFlowNet as an RLlib algorithm. An update draws `batch_size` whole walks and takes one step."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID, Columns

from heliostat_algorithms.common.environments import in_lockstep
from heliostat_algorithms.common.rllib.algorithm import ArrayAlgorithm, ArrayConfig, ArrayLearner, ArrayModule, Rows
from heliostat_algorithms.common.rllib.runner import ArrayEnvRunner, as_tensor
from heliostat_algorithms.common.training import descend
from heliostat_algorithms.gflownet.config import GFlowNetSettings
from heliostat_algorithms.gflownet.losses import Flows, balance_loss
from heliostat_algorithms.gflownet.network import MASKED, FlowNetwork
from heliostat_algorithms.gflownet.problem import Problem
from heliostat_algorithms.gflownet.spaces import as_space, make_space
from heliostat_algorithms.gflownet.walks import Walks


class GFlowNetModule(ArrayModule):
    """The sampler as an RLModule. It always draws: the likeliest actions give the wrong law, and can circle."""

    def setup(self) -> None:
        space, settings = self.observation_space, self.settings
        moves, backward_moves = space["forward_mask"].shape[0] - 1, space["backward_mask"].shape[0]
        self.network = FlowNetwork(space["state"].shape[0], moves, backward_moves, settings.hidden)
        torch.nn.init.constant_(self.network.log_start_flow, settings.log_z_offset)

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        seen = batch[Columns.OBS]
        logits = self.network(seen["state"]).forward.masked_fill(seen["forward_mask"] == 0, MASKED)
        drawn = torch.distributions.Categorical(logits=logits).sample()
        return {Columns.ACTION_DIST_INPUTS: logits, Columns.ACTIONS: drawn}


class WalkRunner(ArrayEnvRunner):
    """Steps all walks as one array through the space's own methods. A walk's return is log R."""

    @cached_property
    def problem(self) -> Problem:
        """The problem, made at first use: beside remote runners, the local one needs it though it has no env."""
        return Problem(as_space(self._single_env(make_space)), self.config.settings)

    def make_env(self) -> None:
        self.env = in_lockstep(lambda: self.problem.space, 1, flatten=False)

    def collect_walks(self, count: int, rng: np.random.Generator) -> Walks:
        walks = self.problem.walks(self.module.network, count, self.config.max_episode_steps, rng)
        stopped = walks.stopped
        ended = list(zip(walks.log_rewards[stopped].tolist(), walks.lengths[stopped].tolist(), strict=True))
        self._note(walks.env_steps(), ended, ended)
        return walks

    def sample(self, *, num_episodes: int | None = None, **_: Any) -> list[Any]:
        count = self.config.batch_size if num_episodes is None else num_episodes
        return [self.collect_walks(count, self._rng(self.EVALUATION))] if count else []

    def sampler_state(self) -> None:
        """Keep no state, since each update's walks are seeded by its number."""


class GFlowNetLearner(ArrayLearner):
    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        network = self.module[module_id].network
        layers = [weight for weight in network.parameters() if weight is not network.log_start_flow]
        optimizer = torch.optim.Adam([{"params": layers}, {"params": [network.log_start_flow]}], fused=True)
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=list(network.parameters()))

    def learn(self, rows: Rows, **options: Any) -> dict[str, float]:
        settings, network, optimizer = options["settings"], self.module[DEFAULT_MODULE_ID].network, self.get_optimizer()
        left = max(0, 1 - (self._weights_seq_no - 1) / settings.decay_steps) if settings.decay_steps else 1
        for group, lr in zip(optimizer.param_groups, (settings.lr, settings.log_z_lr), strict=True):
            group["lr"] = lr * left
        batch = {name: as_tensor(column, self.device) for name, column in rows.items()}
        flows = Flows.of(network(batch["features"], batch["places"]), batch, settings)
        loss = balance_loss(flows, network.log_start_flow, settings)
        value = loss.item()
        if math.isfinite(value):
            descend(optimizer, loss)
        return {"loss": value, "diverged": not math.isfinite(value)}


class GFlowNetConfig(ArrayConfig):
    """The env is `hypergrid`, `permutations`, `graph`, or a `Space` by its class, registered name or module:name."""

    settings_class = GFlowNetSettings
    default_module = GFlowNetModule
    default_learner = GFlowNetLearner
    why_one_learner = "A walk's rows cannot be split among learners, so num_learners is 0 or 1."

    def __init__(self, algo_class: Any = None) -> None:
        super().__init__(algo_class or GFlowNet)
        self.env_runner_cls, self.batch_mode, self.max_episode_steps = WalkRunner, "complete_episodes", 1000
        self.logged_walks: Walks | None = None


def _collect_walks(count: int, runner: WalkRunner) -> Walks | None:
    quota = len(range(count)[runner.share])
    return runner.collect_walks(quota, runner.update_rng()) if quota else None


class GFlowNet(ArrayAlgorithm):
    config_class = GFlowNetConfig

    def improve(self) -> dict[str, float]:
        problem = self.env_runner.problem
        settings, history = problem.settings, []
        for _ in range(settings.updates_per_iteration):
            walks = self._batch(settings)
            seen = {"mean_length": float(walks.lengths.mean()), "truncated_share": 1 - float(walks.stopped.mean())}
            if seen["mean_length"] > (settings.max_mean_length or math.inf):
                return seen | {"diverged": 1}
            history.append(seen | self.learn(problem.rows(walks), settings=settings))
            if history[-1]["diverged"]:
                return history[-1]
        return {name: sum(each[name] for each in history) / len(history) for name in history[0]}

    def _batch(self, settings: GFlowNetSettings) -> Walks:
        logged, parts = self.config.logged_walks, []
        from_log = math.ceil(settings.logged_share * settings.batch_size) if logged else 0
        if from_log:
            parts.append(logged.take(self.env_runner.update_rng().integers(len(logged.lengths), size=from_log)))
        parts += filter(None, self.collect(partial(_collect_walks, settings.batch_size - from_log)))
        return Walks.join(parts)
