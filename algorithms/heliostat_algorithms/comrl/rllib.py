"""CERTAIN as an RLlib algorithm. It learns from logs alone; its env runners only evaluate."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from pyarrow import dataset as arrow_dataset
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.utils.metrics import LEARNER_RESULTS
from torch import Tensor

from heliostat_algorithms.common.environments import in_lockstep
from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.ray_data import spread
from heliostat_algorithms.common.rllib.algorithm import ArrayAlgorithm, ArrayConfig, ArrayLearner, ArrayModule, Rows
from heliostat_algorithms.common.rllib.runner import ArrayEnvRunner, as_tensor
from heliostat_algorithms.common.training import descend
from heliostat_algorithms.comrl.config import CertainSettings
from heliostat_algorithms.comrl.control import make_batch, make_optimizers, update_policy
from heliostat_algorithms.comrl.envs import bounds_of, checked, make_env
from heliostat_algorithms.comrl.episodes import Protocols
from heliostat_algorithms.comrl.logs import COLUMNS, Logs
from heliostat_algorithms.comrl.network import Network
from heliostat_algorithms.comrl.representation import representation_losses
from heliostat_algorithms.comrl.task_filter import TaskFilter
from heliostat_base.errors import UsageError
from heliostat_base.tables import refuse_pickled_columns

_READING_TASKS = 4


class CertainModule(ArrayModule):
    """The agent as an RLModule. A batch may hold `task`, from `infer_task`; without it, z is 0."""

    def setup(self) -> None:
        self.network = Network(*bounds_of(self.observation_space, self.action_space), self.settings)

    def infer_task(self, context: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.network.infer_task(context, mask)

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        network, observations = self.network, batch[Columns.OBS].flatten(1)
        z = batch.get("task", observations.new_zeros(network.settings.latent))
        return {Columns.ACTIONS: network.from_unit(network.act(observations, z))}


class TaskRunner(ArrayEnvRunner):
    """Evaluates held-out tasks. An RLlib episode is the second of two, so its return is the one-shot return."""

    def make_env(self) -> None:
        self._envs = [checked(self._single_env(make_env))]
        self.env = in_lockstep(lambda: self._envs[0], 1)

    def protocols(self, task: str, episodes: int) -> Protocols:
        if self.env is None:  # with remote runners, RLlib gives the local one no env
            self.make_env()
        self._envs += [checked(self._single_env(make_env)) for _ in range(episodes - len(self._envs))]
        network, longest = self.module.network, self.config.max_episode_steps
        rng = np.random.default_rng(np.random.SeedSequence(self.config.seed, spawn_key=[zlib.crc32(task.encode())]))
        return Protocols(network, self._envs[:episodes], network.settings.value_of(task), longest, rng)

    def sample(self, *, num_episodes: int | None = None, **_: Any) -> list[Any]:
        settings = self.module.network.settings
        if not (tasks := settings.validation_tasks or settings.test_tasks):
            raise UsageError("Evaluation needs validation_tasks or test_tasks.")
        wanted, played = len(tasks) if num_episodes is None else num_episodes, []
        for place, task in enumerate(tasks[:wanted]):
            protocols = self.protocols(task, len(range(place, wanted, len(tasks))))
            played.append(protocols.after(protocols.first_episode()))
        ended = [pair for each in played for pair in zip(each.returns.tolist(), each.mask.sum(1).tolist(), strict=True)]
        self._note(sum(each.env_steps() for each in played), ended, ended)
        return played

    def sampler_state(self) -> None:
        """Keep no state, since no episode feeds training."""

    def stop(self) -> None:
        for env in vars(self).get("_envs", []):
            env.close()


class CertainLearner(ArrayLearner):
    """Trains on rows [tasks, updates, ...]. With an optimiser for each part, the actor's loss never moves a critic."""

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self._optimizers = make_optimizers(self.module[module_id].network)
        for name, optimizer in self._optimizers.items():
            weights = optimizer.param_groups[0]["params"]
            self.register_optimizer(module_id=module_id, optimizer_name=name, optimizer=optimizer, params=weights)

    def learn(self, rows: Rows, **options: Any) -> dict[str, float]:
        network, history = self.module[DEFAULT_MODULE_ID].network, defaultdict(list)
        settings, generator = network.settings, torch.Generator().manual_seed(int(self.rng.integers(2**62)))
        tensors = {name: as_tensor(column, self.device) for name, column in rows.items()}
        if not network.updates:
            network.mean[:], network.deviation[:] = (as_tensor(each, self.device) for each in options["moments"])
        if "batches" in tensors and not network.mean_variance:
            network.mean_variance.fill_(network.embed(tensors["contexts"])[1].mean().item())
        for number, contexts in enumerate(tensors["contexts"].unbind(1)):
            if "batches" in tensors:
                with torch.no_grad():
                    z = network.infer_task(contexts)
                batch = make_batch(network, tensors["batches"][:, number], z, settings.explorer_rows)
                losses = update_policy(network, self._optimizers, batch, int(network.updates), generator)
            else:
                losses = representation_losses(network, contexts)
                descend(self._optimizers["encoder"], losses["encoder_loss"], settings.encoder_lr)
            network.updates += 1
            for name, value in losses.items():
                history[name].append(value.detach())
        metrics = {name: torch.stack(values).mean().item() for name, values in history.items()}
        return metrics | {"diverged": not all(map(math.isfinite, metrics.values()))}


class CertainConfig(ArrayConfig):
    settings_class = CertainSettings
    default_module = CertainModule
    default_learner = CertainLearner
    why_one_learner = "The encoder's losses compare all tasks of a batch, so num_learners is 0 or 1."

    def __init__(self, algo_class: Any = None) -> None:
        super().__init__(algo_class or Certain)
        self.env_runner_cls, self.normalize_actions, self.max_episode_steps = TaskRunner, False, 1000
        self.logs_path: Any = None

    def offline_data(self, *, input_: Any = None, **options: Any) -> Self:
        """Name the logs: `input_` is Parquet with a task_id. RLlib's own offline path knows no tasks and is unused."""
        self.logs_path = input_ or self.logs_path
        super().offline_data(**options)
        return self


def _read_parquet(path: str | list[str]) -> Logs:
    """Read logs with a Ray task for each file. Ray's own reader would wait for CPUs that Tune's trials hold."""
    with refusing(f"{path} is not Parquet that can be read", OSError, pa.ArrowException):
        files = list(arrow_dataset.dataset(path, format="parquet").get_fragments())

    def read(number: int) -> pa.Table:
        schema = files[number].physical_schema
        refuse_pickled_columns(schema, files[number].path)
        return files[number].to_table(columns=[name for name in (*COLUMNS, "task_id") if name in schema.names])

    local = [file.path for file in files if file.filesystem.type_name == "local"]
    return Logs.of_tables(spread(read, len(files), _READING_TASKS, files=local), str(path))


class Certain(ArrayAlgorithm):
    config_class = CertainConfig

    @cached_property
    def logs(self) -> Logs:
        """The logs, read at first use so that a restored agent can act without them. Assign it to give your own."""
        if not self.config.logs_path:
            raise UsageError("CERTAIN learns from logs. Name them with offline_data(input_=...).")
        return _read_parquet(self.config.logs_path)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        network = self.env_runner.module.network
        self.logs.check(network.settings.train_tasks, network.layout, network.low.numpy(), network.high.numpy())
        return self.logs.moments(network.settings.train_tasks)

    def improve(self) -> dict[str, float]:
        network, moments = self.env_runner.module.network, self._moments
        settings, done = network.settings, int(network.updates)
        rng = np.random.default_rng(np.random.SeedSequence(self.config.seed, spawn_key=(done,)))
        if done < settings.encoder_steps:
            shapes = {"contexts": [2, settings.encoder_context]}
        else:
            shapes = {"contexts": [settings.context], "batches": [settings.batch_size + settings.explorer_rows]}
        # RLlib would go on reporting the first stage's losses, as NaN.
        self.metrics.delete(LEARNER_RESULTS, DEFAULT_MODULE_ID, key_error=False)
        draw, updates = partial(self.logs.draw, settings.train_tasks, rng=rng), settings.updates_per_iteration
        return self.learn({name: draw((updates, *shape)) for name, shape in shapes.items()}, moments=moments)

    def returns(self, tasks: Sequence[str], episodes: int, baselines: bool = False) -> dict[str, float]:
        """Means over the tasks: zero-shot, one-shot, and with a context from the logs of those that have any."""
        shape, rng = (episodes, self.config.context), np.random.default_rng(self.config.seed)
        contexts = {task: self.logs.draw([task], shape, rng)[0] if task in self.logs.tasks else None for task in tasks}
        return self._mean_over(tasks, episodes, lambda task, protocols: protocols.returns(contexts[task], baselines))

    def stepwise_returns(self, tasks: Sequence[str], episodes: int, task_filter: TaskFilter | None) -> dict[str, float]:
        """Means over the tasks of both episodes' returns, with z inferred at every step by a filter or the encoder."""
        return self._mean_over(tasks, episodes, lambda _, protocols: protocols.stepwise_returns(task_filter))

    def _mean_over(
        self, tasks: Sequence[str], episodes: int, measure: Callable[[str, Protocols], dict[str, float]]
    ) -> dict[str, float]:
        def measure_share(runner: TaskRunner) -> list[dict[str, float]]:
            return [measure(task, runner.protocols(task, episodes)) for task in tasks[runner.share]]

        found = defaultdict(list)
        for figures in chain.from_iterable(self.collect(measure_share)):
            for name, value in figures.items():
                found[name].append(value)
        return {name: math.fsum(values) / len(values) for name, values in found.items()}
