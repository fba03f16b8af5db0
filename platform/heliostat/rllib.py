"""Run any RLlib algorithm, stock ones included, as a trial."""

import math
import numbers
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import numpy as np
from ray.rllib.algorithms import AlgorithmConfig
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from heliostat.trial.running.handle import Trial
from heliostat_base.errors import UsageError

__all__ = ["Agent"]

RETURN = "evaluation/return"
WEIGHTS_FILE = "weights.safetensors"
_MOST_POINTS = 200
_EPISODE_METRICS = {
    "episode_return_mean": "episode/return",
    "episode_len_mean": "episode/length",
    "num_episodes_lifetime": "episodes",
    "episode_return_lifetime": "episodes_return",
    "num_env_steps_sampled_lifetime": "env_steps",
}
_BOOKKEEPING = ("num_", "weights_seq_no", "diff_num_grad", "module_train_batch")

Measure = Callable[[], Mapping[str, float]]


class Agent(ExitStack):
    """Builds the algorithm with the trial's seed, CPUs and GPU, and continues from the trial's checkpoint.

    `start_from` is a folder that `save` wrote. Only its weights are read, so nothing in it is unpickled.
    """

    def __init__(self, trial: Trial, config: AlgorithmConfig, start_from: str | Path | None = None) -> None:
        super().__init__()
        self._trial, self.step = trial, 0
        trial.connect_ray()
        with ExitStack() as started:
            # RLlib gives runner i the bundle i of the current placement group, and a trial has one for all its CPUs.
            started.enter_context(mock.patch("ray.util.get_current_placement_group", return_value=None))
            self.algorithm: Any = _fitted(config, trial).build_algo()
            started.callback(self._stop)
            if saved := trial.last_checkpoint():
                self.algorithm.restore_from_path(str(saved.path))
                self.step = saved.step
            elif start_from:
                self._load_weights(Path(start_from))
            self.push(started.pop_all())

    def train(
        self,
        steps: int,
        *,
        unit: Literal["env_steps", "iterations"] = "env_steps",
        steps_per_iteration: int = 1,
        evaluations: int = 5,
        evaluate: Measure | None = None,
        measure: Measure = dict,
    ) -> bool:
        """Train up to `steps`, logging at most 200 times. Return False if a learner reported `diverged`.

        Each evaluation but the last is followed by a checkpoint. `measure` adds to every point. An iteration that
        makes several updates may count as `steps_per_iteration`.
        """
        evaluate = evaluate or self.evaluate
        if not steps:
            self._trial.log(0, {**measure(), **evaluate()})
        while (before := self.step) < steps:
            began = time.perf_counter()
            result = self.algorithm.train()
            metrics = readable(result)
            lifetime = int(result["num_env_steps_sampled_lifetime"])
            self.step = before + steps_per_iteration if unit == "iterations" else lifetime
            sampled = result.get("env_runners", {}).get("num_env_steps_sampled", 0)
            metrics["env_steps_per_second"] = sampled / (time.perf_counter() - began)
            if metrics.pop("learner/diverged", 0):
                self._trial.log(self.step, {**metrics, RETURN: math.nan})
                return False
            is_point, is_evaluation = (
                before * n // steps < self.step * n // steps for n in (_MOST_POINTS, evaluations)
            )
            if is_point or is_evaluation:
                self._trial.log(self.step, {**metrics, **measure(), **(evaluate() if is_evaluation else {})})
            if is_evaluation and self.step < steps:
                with self._trial.checkpoint(self.step) as folder:
                    self.algorithm.save_to_path(str(folder))
        return True

    def evaluate(self) -> dict[str, float]:
        """Run the algorithm's evaluation episodes, and return their figures."""
        episodes = self.algorithm.evaluate().get("env_runners", {})
        return {
            RETURN: float(episodes.get("episode_return_mean", math.nan)),
            "evaluation/length": float(episodes.get("episode_len_mean", math.nan)),
        }

    def save(self, name: str = "model") -> None:
        """Save the artifact `name`, which `start_from` and RLlib's `Algorithm.from_checkpoint` can load."""
        folder = self._trial.artifacts / name
        self.algorithm.save_to_path(str(folder))
        save_file(self._weights(), folder / WEIGHTS_FILE)

    def _weights(self) -> dict[str, np.ndarray]:
        modules = self.algorithm.learner_group.get_weights().items()
        return {
            f"{module}/{name}": np.array(value, order="C") for module, state in modules for name, value in state.items()
        }

    def _load_weights(self, folder: Path) -> None:
        try:
            saved = load_file(folder / WEIGHTS_FILE)
            own = self._weights()
        except (OSError, SafetensorError) as error:
            raise UsageError(f"{folder} is no saved agent: {error}") from None
        if odd := [
            name for name in saved | own if name not in saved or name not in own or saved[name].shape != own[name].shape
        ]:
            raise UsageError(
                f"The saved agent has another network ({odd[0]} differs). Pass its env and network fields."
            )
        modules: dict[str, dict[str, np.ndarray]] = {}
        for key, value in saved.items():
            module, _, name = key.rpartition("/")
            modules.setdefault(module, {})[name] = value
        self.algorithm.set_state({"learner_group": {"learner": {"rl_module": modules}}})

    def _stop(self) -> None:
        self.algorithm.stop()
        with suppress(OSError):  # RLlib leaves an empty folder in ~/ray_results for each algorithm
            Path(self.algorithm.logdir).rmdir()


def readable(result: Mapping[str, Any]) -> dict[str, float]:
    """Pick the episodes' and the learners' figures out of the hundreds in an RLlib result."""
    episodes = result.get("env_runners", {})
    metrics = {
        ours: episodes[name] for name, ours in _EPISODE_METRICS.items() if math.isfinite(episodes.get(name, math.nan))
    }
    for module, values in result.get("learners", {}).items():
        prefix = "learner" if module == "default_policy" else f"learner/{module}"
        if module != "__all_modules__":
            metrics |= {
                f"{prefix}/{name}": value for name, value in values.items() if not name.startswith(_BOOKKEEPING)
            }
    if restarts := result.get("fault_tolerance", {}).get("num_remote_worker_restarts"):
        metrics["runner_restarts"] = restarts
    return {name: float(value) for name, value in metrics.items() if isinstance(value, numbers.Real)}


def _fitted(config: AlgorithmConfig, trial: Trial) -> Any:
    """Divide the trial's CPUs and GPU among the actors. One that asked for more would wait for ever."""
    fitted = config.copy(copy_frozen=False).debugging(seed=trial.seed)
    learners = fitted.num_learners
    actors = fitted.num_env_runners + fitted.evaluation_num_env_runners + learners
    aggregators = (learners or 1) * fitted.num_aggregator_actors_per_learner  # each takes a whole CPU
    if aggregators > trial.cpus or (actors and aggregators == trial.cpus):
        raise UsageError(f"{aggregators} aggregator actors need more than the trial's CPUs. Raise --cpus.")
    share = min(1, math.floor(1000 * (trial.cpus - aggregators) / max(actors, 1)) / 1000)
    for_learner, for_runner = _gpu_shares(fitted, trial.gpus)
    fitted.env_runners(num_cpus_per_env_runner=share, num_gpus_per_env_runner=for_runner)
    return fitted.learners(num_cpus_per_learner=share, num_gpus_per_learner=for_learner)


def _gpu_shares(config: Any, gpus: float) -> tuple[float, float]:
    """Return the GPUs of a learner and of an env runner. Runners get some only if the config asks for any."""
    learners, wants_gpu = config.num_learners, config.num_gpus_per_env_runner > 0
    runners = config.num_env_runners + config.evaluation_num_env_runners if wants_gpu else 0
    if learners > 1 and gpus:
        if gpus < learners:
            raise UsageError(
                f"{learners} learners need a GPU each, since NCCL refuses two ranks on one card, and the trial has "
                f"{gpus:g}. Pass --gpus {learners}, or lower num_learners."
            )
        return 1, _even_share(gpus - learners, runners) if wants_gpu else 0
    share = _even_share(gpus, learners + runners)
    return share, share if wants_gpu else 0


def _even_share(gpus: float, actors: int) -> float:
    """Return the most that each of the actors can take. A share cannot straddle two cards."""
    if not gpus:
        return 0
    on_a_card = max(1, math.ceil(actors / math.ceil(gpus)))
    return math.floor(1000 * min(gpus, 1) / on_a_card) / 1000
