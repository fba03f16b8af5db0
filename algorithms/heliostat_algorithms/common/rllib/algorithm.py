"""The config, module, algorithm and learner that a method on the array runner extends."""

import time
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from pydantic import BaseModel
from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core import COMPONENT_LEARNER, COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils import metrics as keys

from heliostat_algorithms.common.rllib.runner import ArrayEnvRunner
from heliostat_algorithms.common.settings import AgentConfig

Collected = TypeVar("Collected")
Rows = Mapping[str, np.ndarray]
_SAMPLERS = "samplers"
_COLLECTION_TRIES = 5


class ArrayConfig(AlgorithmConfig):
    """An RLlib config in which each field of `settings_class` is an attribute, so Tune can search it."""

    settings_class: ClassVar[type[BaseModel]]
    default_module: ClassVar[type]
    default_learner: ClassVar[type]
    why_one_learner: ClassVar[str | None] = None  # the refusal of num_learners above 1, if the method has one

    def __init__(self, algo_class: type[Algorithm]) -> None:
        super().__init__(algo_class=algo_class)
        self.env_runner_cls, self.num_env_runners, self.rollout_fragment_length = ArrayEnvRunner, 0, 128
        self.max_episode_steps = 10_000
        # The runner has no connectors, and so no state of theirs to merge.
        self.merge_env_runner_states = self.broadcast_env_runner_states = False
        self.add_default_connectors_to_learner_pipeline = False  # nor has the learner, and each is slow to build
        self._dont_auto_sync_env_runner_states = True
        self.__dict__.update(self.settings_class())

    @property
    def settings(self) -> Any:
        return self.settings_class(**{name: getattr(self, name) for name in self.settings_class.model_fields})

    def training(self, **options: Any) -> Self:
        for name in options.keys() & {"max_episode_steps", *self.settings_class.model_fields}:
            setattr(self, name, options.pop(name))
        super().training(**options)
        return self

    def following(self, config: AgentConfig, envs: int = 1) -> Self:
        """Take the environment, evaluation and settings from a job's config. `envs` counts over all runners."""
        self.environment(config.env, env_config=config.env_args)
        self.env_runners(num_env_runners=config.runners, num_envs_per_env_runner=-(-envs // (config.runners or 1)))
        self.evaluation(evaluation_duration=config.evaluation_episodes)
        return self.training(**config.model_dump(include={"max_episode_steps", *self.settings_class.model_fields}))

    def build_algo(self, *arguments: Any, **options: Any) -> Algorithm:
        self.settings  # noqa: B018 (before it validates, RLlib resets any value of -1, its mark for a deprecated one)
        return super().build_algo(*arguments, **options)

    def validate(self) -> None:
        super().validate()
        self.settings  # noqa: B018 (building it checks every value)
        if self.is_multi_agent or not isinstance(self.rollout_fragment_length, int):
            raise ValueError("The array runner takes a single agent, and a rollout_fragment_length that is a number.")
        if self.why_one_learner and self.num_learners > 1:
            raise ValueError(self.why_one_learner)

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(module_class=self.default_module)

    def get_default_learner_class(self) -> type:
        return self.default_learner

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        return super()._model_config_auto_includes | {"settings": self.settings}


class ArrayModule(TorchRLModule):
    """An RLModule with the method's settings, which `ArrayConfig` passes in `model_config`."""

    model_config: Any
    observation_space: Any
    action_space: Any

    @property
    def settings(self) -> Any:
        return self.model_config["settings"]


class ArrayAlgorithm(Algorithm):
    """An RLlib algorithm on arrays. A subclass writes `improve`, using `collect` and `learn`."""

    config_class: ClassVar[Callable[[], ArrayConfig]]
    config: Any
    env_runner: Any
    env_runner_group: Any
    learner_group: Any

    @classmethod
    def get_default_config(cls) -> ArrayConfig:
        return cls.config_class()

    def improve(self) -> dict[str, float]:
        """One iteration. Returns the learner's metrics, with `diverged` set to 1 if training cannot go on."""
        raise NotImplementedError

    def setup(self, config: AlgorithmConfig) -> None:
        super().setup(config)
        self._take_weights()

    def training_step(self) -> None:
        self.metrics.log_dict(self.improve(), key=(keys.LEARNER_RESULTS, DEFAULT_MODULE_ID), window=1)
        self.metrics.aggregate(self._on_samplers(lambda runner: runner.get_metrics()), key=keys.ENV_RUNNER_RESULTS)

    @property
    def env_steps(self) -> int:
        """The environment steps taken before this iteration."""
        return int(self.metrics.peek((keys.ENV_RUNNER_RESULTS, keys.NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0))

    def collect(self, work: Callable[[ArrayEnvRunner], Collected]) -> list[Collected]:
        """Collect samples from every runner at the present weights, without a time limit.

        If one is lost, all collect again: the survivors' part alone would favour short episodes.
        """
        if not self.config.num_env_runners:
            return [work(self.env_runner)]
        weights = self.env_runner.get_state()

        def with_weights(runner: ArrayEnvRunner) -> Collected:
            runner.set_state(weights)
            return work(runner)

        for _ in range(_COLLECTION_TRIES):
            parts = self._on_samplers(with_weights)
            if len(parts) == self.config.num_env_runners:
                return parts
            self._await_lost_runners()
        raise RuntimeError(f"An env runner failed in each of {_COLLECTION_TRIES} tries. See its error in the log.")

    def learn(self, rows: Rows, **options: Any) -> dict[str, float]:
        """Update the learners, each on its share of the rows, and give the mean of their metrics."""
        batch = MultiAgentBatch({DEFAULT_MODULE_ID: SampleBatch(rows)}, len(next(iter(rows.values()))))
        results = [each[DEFAULT_MODULE_ID] for each in self.learner_group.update(batch=batch, **options)]
        self._take_weights()
        return {name: sum(each[name] for each in results) / len(results) for name in results[0]}

    def get_state(self, components: Any = None, *, not_components: Any = None, **options: Any) -> dict[str, Any]:
        state = super().get_state(components, not_components=not_components, **options)
        if self._check_component(_SAMPLERS, components, not_components):
            state[_SAMPLERS] = dict(self._on_samplers(lambda runner: (runner.worker_index, runner.sampler_state())))
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if samplers := state.get(_SAMPLERS):
            self._on_samplers(lambda runner: runner.restore_sampler(samplers.get(runner.worker_index)))

    def _await_lost_runners(self) -> None:
        """Wait for runners that are being restarted. RLlib's own probe of one fails at once."""
        group, deadline = self.env_runner_group, time.monotonic() + self.config.env_runner_restore_timeout_s
        while group.num_healthy_remote_workers() < self.config.num_env_runners:
            if not self.config.restart_failed_env_runners or time.monotonic() > deadline:
                raise RuntimeError("An env runner was lost, and has not come back.")
            if not self.restore_env_runners(group):
                time.sleep(0.2)

    def _on_samplers(self, work: Callable[[Any], Any]) -> list[Any]:
        return self.env_runner_group.foreach_env_runner(work, local_env_runner=not self.config.num_env_runners)

    def _take_weights(self) -> None:
        state = self.learner_group.get_state(components=f"{COMPONENT_LEARNER}/{COMPONENT_RL_MODULE}")
        self.env_runner.set_state(state[COMPONENT_LEARNER])


class ArrayLearner(TorchLearner):
    """Takes flat rows past RLlib's connectors and minibatch iterator, whose bookkeeping outweighs a small network."""

    config: Any

    def learn(self, rows: Rows, **options: Any) -> dict[str, float]:
        raise NotImplementedError

    def compute_loss_for_module(self, **_: Any) -> Any:
        raise NotImplementedError("`learn` takes the place of RLlib's loop over losses.")

    def update(self, batch: Any = None, *, training_data: Any = None, **options: Any) -> Any:
        for name in ("timesteps", "return_state"):  # which LearnerGroup adds
            options.pop(name, None)
        self._weights_seq_no += 1
        rows = (training_data.batch if training_data else batch)[DEFAULT_MODULE_ID]
        return {DEFAULT_MODULE_ID: self.learn(dict(rows), **options)}

    @property
    def rng(self) -> np.random.Generator:
        """Return a new random stream for each update, so that a checkpoint needs no generator's state."""
        place = (self._learner_index, self._weights_seq_no)
        return np.random.default_rng(np.random.SeedSequence(self.config.seed, spawn_key=place))
