"""An RLlib env runner that fills arrays, where the stock one builds an object for each episode."""

import pickle
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import VectorEnv
from ray import cloudpickle
from ray.rllib.core import COMPONENT_RL_MODULE, DEFAULT_MODULE_ID, Columns
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils import metrics as keys
from ray.rllib.utils.checkpoints import Checkpointable
from ray.rllib.utils.framework import get_device

from heliostat_algorithms.common.environments import in_lockstep, make_vector_env
from heliostat_algorithms.common.rollouts import Collector, Episodes, Policy, Rollout, draw_actions

RETURN_LIFETIME = "episode_return_lifetime"
_MOST_EVALUATION_ENVS = 64


class ArrayEnvRunner(EnvRunner, Checkpointable):
    """An env runner that fills arrays. It runs no connectors or episode callbacks: wrap the env instead.

    A module may offer `array_policy(explore)`, a NumPy `Policy` with its present weights, to bypass torch. The module
    is on a GPU if the config has `num_gpus_per_env_runner`.
    """

    TRAINING, EVALUATION = range(2)  # purposes, each with random streams of its own

    def __init__(self, *, config: Any, env_creator: Any = None, spaces: Any = None, **options: Any) -> None:
        super().__init__(config=config, **options)
        self._env_creator, self._spaces, self._weights_seq_no = env_creator, spaces, 0
        self._ended: list[tuple[float, int]] = []  # since the last `get_metrics`
        self._shown: Sequence[tuple[float, int]] = []
        self._steps = 0
        if not spaces:
            self.make_env()
        self.make_module()

    def make_env(self) -> None:
        self.env = self._new_env(self.config.num_envs_per_env_runner, self.TRAINING)

    def make_module(self) -> None:
        self.device = get_device(self.config, self.config.num_gpus_per_env_runner)
        self.module: Any = self.config.get_rl_module_spec(spaces=self.get_spaces(), inference_only=False).build()
        self.module.to(self.device)

    def get_spaces(self) -> dict[str, Any]:
        if self.env is None:
            return self._spaces
        single = self.env.single_observation_space, self.env.single_action_space
        batched = self.env.observation_space, self.env.action_space
        return {INPUT_ENV_SPACES: batched, INPUT_ENV_SINGLE_SPACES: single, DEFAULT_MODULE_ID: single}

    @property
    def share(self) -> slice:
        """The slice of a sequence that falls to this runner when the runners divide it."""
        return slice(max((self.worker_index or 0) - 1, 0), None, self.config.num_env_runners or 1)

    def update_rng(self) -> np.random.Generator:
        """A training stream that the seed, this runner and the number of updates fix."""
        return self._rng(self.TRAINING)

    def collect_steps(self, count: int, policy: Policy | None = None) -> Rollout:
        """Take `count` more steps in each training environment, by `policy` or else by the module's own."""
        rollout, ended = self._collector.steps(policy or self._policy(self.config.explore), count)
        self._note(rollout.env_steps(), ended, self._collector.recent)
        return rollout

    def collect_episodes(self, count: int, info_keys: Sequence[str] = ()) -> Episodes:
        longest = self.config.max_episode_steps
        return self._noted(self._collector.episodes(self._policy(self.config.explore), count, longest, info_keys))

    def sample(
        self,
        *,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        explore: bool | None = None,
        **_: Any,
    ) -> list[Rollout | Episodes]:
        """Play evaluation episodes, in environments and with seeds of their own, so training is not disturbed."""
        if explore is None:
            explore = (self.config.evaluation_config or {}).get("explore", self.config.explore)
        collector = Collector(self._evaluation_env, self._rng(self.EVALUATION))
        if num_episodes == 0:
            return []
        if num_episodes is not None:
            # The frames of 16 long Atari episodes would take 12 GB.
            longest = self.config.max_episode_steps
            return [self._noted(collector.episodes(self._policy(explore), num_episodes, longest, observations=False))]
        count = -(-num_timesteps // collector.env.num_envs) if num_timesteps else self.config.rollout_fragment_length
        rollout, ended = collector.steps(self._policy(explore), count)
        self._note(rollout.env_steps(), ended, ended)
        return [rollout]

    def get_metrics(self) -> Any:
        """Return RLlib's usual metrics: means over a stream's last 100 episodes, or over those asked for."""
        log, returns = self.metrics.log_value, [each for each, _ in self._ended]
        log(keys.NUM_ENV_STEPS_SAMPLED, self._steps, reduce="sum")
        log(keys.NUM_ENV_STEPS_SAMPLED_LIFETIME, self._steps, reduce="lifetime_sum")
        log(keys.NUM_EPISODES, len(returns), reduce="sum")
        log(keys.NUM_EPISODES_LIFETIME, len(returns), reduce="lifetime_sum")
        log(RETURN_LIFETIME, float(sum(returns)), reduce="lifetime_sum")
        if self._shown:
            mean_return, mean_length = np.mean(self._shown, 0).tolist()
            log(keys.EPISODE_RETURN_MEAN, mean_return, window=1)
            log(keys.EPISODE_LEN_MEAN, mean_length, window=1)
        self._ended, self._shown, self._steps = [], [], 0
        return self.metrics.reduce()

    def get_state(self, *_: Any, **__: Any) -> dict[str, Any]:
        """Return the state that all runners share. Each one's environments are in `sampler_state`."""
        return {COMPONENT_RL_MODULE: self.module.get_state(), keys.WEIGHTS_SEQ_NO: self._weights_seq_no}

    def set_state(self, state: dict[str, Any]) -> None:
        if (weights := state.get(COMPONENT_RL_MODULE)) is not None:
            self.module.set_state(weights.get(DEFAULT_MODULE_ID, weights))
            self._weights_seq_no = state.get(keys.WEIGHTS_SEQ_NO, 0)

    def sampler_state(self) -> bytes | None:
        """Return this runner's environments, or None if they cannot be saved and so start anew on a restore."""
        parts = getattr(self.env.unwrapped, "envs", [self.env])
        if isinstance(parts[0].unwrapped, gym.utils.EzPickle):  # it would come back as it was built
            return None
        try:
            return cloudpickle.dumps(self._collector)
        except (TypeError, pickle.PicklingError):
            return None

    def restore_sampler(self, state: bytes | None) -> None:
        collector = state and pickle.loads(state)
        if collector and collector.env.num_envs == self.env.num_envs:
            self.env.close()
            self._collector, self.env = collector, collector.env

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[()], dict[str, Any]]:
        return (), {"config": self.config}

    def assert_healthy(self) -> None:
        assert self.env is not None

    def stop(self) -> None:
        for env in filter(None, (self.env, vars(self).get("_evaluation_env"))):
            env.close()

    @cached_property
    def _collector(self) -> Collector:
        """The collector, made at first use, when a restarted runner knows the update's number for its seeds."""
        return Collector(self.env, self._rng(self.TRAINING))

    @cached_property
    def _evaluation_env(self) -> VectorEnv:
        wanted = self.config.evaluation_duration if self.config.evaluation_duration_unit == "episodes" else 1
        return self._new_env(min(wanted, _MOST_EVALUATION_ENVS), self.EVALUATION)

    def _rng(self, purpose: int) -> np.random.Generator:
        place = (self.worker_index or 0, purpose, self._weights_seq_no)
        return np.random.default_rng(np.random.SeedSequence(self.config.seed, spawn_key=place))

    def _new_env(self, count: int, purpose: int) -> VectorEnv:
        if self._is_named:
            seed = int(self._rng(purpose).integers(2**30))
            return make_vector_env(self.config.env, count, self.config.env_config, seed)
        return in_lockstep(self._created_env, count)

    def _single_env(self, make: Callable[[str, Any], gym.Env]) -> gym.Env:
        """Make one environment: with `make` if a subclass knows its name, and otherwise as RLlib does."""
        return make(self.config.env, self.config.env_config) if self._is_named else self._created_env()

    @property
    def _is_named(self) -> bool:
        # For a name that is not in Tune's registry, RLlib's creator is a function of its own.
        is_rllibs = getattr(self._env_creator, "func", self._env_creator).__module__.startswith("ray.rllib.")
        return isinstance(self.config.env, str) and is_rllibs

    @property
    def _created_env(self) -> Callable[[], gym.Env]:
        context = EnvContext(self.config.env_config, self.worker_index or 0, num_workers=self.num_workers)
        return partial(self._env_creator, context)

    def _policy(self, explore: bool) -> Policy:
        if hasattr(self.module, "array_policy"):
            return self.module.array_policy(explore)
        forward = self.module.forward_exploration if explore else self.module.forward_inference
        is_discrete = isinstance(self.module.action_space, gym.spaces.Discrete)

        @torch.no_grad()
        def policy(observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            outputs = forward({Columns.OBS: as_tensor(observations, self.device)})
            if Columns.ACTIONS in outputs:
                return outputs[Columns.ACTIONS].cpu().numpy()
            parameters = outputs[Columns.ACTION_DIST_INPUTS].cpu().numpy()
            return draw_actions(parameters, is_discrete, rng if explore else None)

        return policy

    def _noted(self, episodes: Episodes) -> Episodes:
        ended = list(zip(episodes.returns.tolist(), episodes.lengths.tolist(), strict=True))
        self._note(episodes.env_steps(), ended, ended)
        return episodes

    def _note(self, steps: int, ended: list[tuple[float, int]], shown: Sequence[tuple[float, int]]) -> None:
        self._steps, self._ended, self._shown = self._steps + steps, self._ended + ended, shown


def as_tensor(values: np.ndarray, device: Any = None) -> torch.Tensor:
    """In single precision, as RLlib's modules expect. Arrays from Ray's object store are read-only, and are copied."""
    if values.dtype == np.float64 or not values.flags.writeable:
        values = values.astype(np.float32 if values.dtype == np.float64 else values.dtype)
    return torch.as_tensor(values, device=device)
