"""Score a trained agent: what its embeddings and variances know, and its returns on held-out tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from heliostat_algorithms.comrl.config import AdaptationConfig, GenerationConfig, Inference, Pooling
from heliostat_algorithms.comrl.envs import NoSimulator, PointRobot
from heliostat_algorithms.comrl.figures import draw_map
from heliostat_algorithms.comrl.generation import generate
from heliostat_algorithms.comrl.logs import Logs
from heliostat_algorithms.comrl.network import Network
from heliostat_algorithms.comrl.task_filter import TaskFilter

if TYPE_CHECKING:
    from heliostat_algorithms.comrl.rllib import Certain
_CONTEXTS, _CENTROID_ROWS, _EPISODE_ROWS = 100, 1000, 20
EPISODES = "first_episode", "second_episode"


def auroc(high: Tensor, low: Tensor) -> float:
    ranks = rankdata(torch.cat([high, low]).numpy())[: len(high)]
    return float((ranks.mean() - (len(high) + 1) / 2) / len(low))


def _identified(network: Network, contexts: np.ndarray, references: np.ndarray, pooling: Pooling | None) -> float:
    """The share of contexts [tasks, n, rows, columns] whose z is nearest to that of their own task's reference.

    `references` has [rows, columns] for each of these tasks, and then for any others to tell them from.
    """
    z, centroids = (network.infer_task(torch.from_numpy(each), pooling=pooling) for each in (contexts, references))
    nearest = torch.cdist(z.flatten(0, 1), centroids).argmin(1).view(z.shape[:2])
    return (nearest == torch.arange(len(z))[:, None]).float().mean().item()


@torch.no_grad()
def identification(network: Network, logs: Logs, tasks: Sequence[str], rng: np.random.Generator) -> float:
    """How often 20 transitions of a held-out task lie nearer to its centroid than to these or the training tasks'."""
    references = logs.draw([*tasks, *network.settings.train_tasks], (_CENTROID_ROWS,), rng)
    contexts = logs.draw(tasks, (_CONTEXTS, _EPISODE_ROWS), rng)
    return _identified(network, contexts, references, None)


@torch.no_grad()
def on_the_point_robot(network: Network, fresh: Logs, is_sparse: bool, rng: np.random.Generator) -> dict[str, float]:
    """Score the variance on new episodes of the training goals. Steps near the start or unrewarded are ambiguous."""
    tasks = list(fresh.tasks)
    ambiguous, informative = Logs(fresh.layout, {}), Logs(fresh.layout, {})
    for task, rows in fresh.tasks.items():
        _, _, rewards, positions, _ = fresh.layout.split(rows)
        radius, rewarded = np.linalg.norm(positions, axis=1), rewards[:, 0] > 0
        ambiguous.tasks[task] = rows[~rewarded if is_sparse else radius < 0.2]
        informative.tasks[task] = rows[rewarded if is_sparse else radius > 0.8]
        if not (len(ambiguous.tasks[task]) and len(informative.tasks[task])):
            return {}

    def variances(logs: Logs, drop: float = 0) -> Tensor:
        rows = torch.from_numpy(np.concatenate(list(logs.tasks.values())))
        for positions in logs.layout.split(rows)[::3]:
            positions[:, 1] -= drop
        return network.embed(rows)[1]

    parts = ambiguous.draw(tasks, (_CONTEXTS, 16), rng), informative.draw(tasks, (_CONTEXTS, 4), rng)
    mixed = np.concatenate(parts, 2)
    references = fresh.draw(tasks, (_CENTROID_ROWS,), rng)
    poolings: tuple[Pooling, ...] = ("mean", "softmax", "inverse_variance")
    return {
        "ambiguity_auroc": auroc(variances(ambiguous), variances(informative)),
        "unseen_auroc": auroc(variances(fresh, drop=2), variances(fresh)),  # moved far below any logged state
        **{f"accuracy_{each}": _identified(network, mixed, references, each) for each in poolings},
    }


@dataclass(frozen=True)
class Assessment:
    algorithm: "Certain"
    env: gym.Env
    episodes: int
    adaptation: AdaptationConfig

    @property
    def network(self) -> Network:
        return self.algorithm.env_runner.module.network

    @cached_property
    def _fitted_filter(self) -> TaskFilter:
        seed = self.algorithm.config.seed or 0
        return TaskFilter.fitted(self.network, self.algorithm.logs, self.adaptation.filter_steps, seed)

    def filter_of(self, inference: Inference) -> TaskFilter | None:
        if inference != "filter":
            return None
        self._fitted_filter.anchor(self.network, self.algorithm.logs)
        return self._fitted_filter

    def best_inference(self, validation: Mapping[str, float]) -> Inference:
        """The candidate with the highest return over both episodes. With no simulator to tell, it is the first."""
        if isinstance(self.env, NoSimulator):
            return self.adaptation.candidates[0]
        return max(self.adaptation.candidates, key=lambda name: sum(validation[f"{name}/{each}"] for each in EPISODES))

    def on_tasks(
        self, tasks: Sequence[str], baselines: bool = False, delivered: Inference | None = None
    ) -> dict[str, float]:
        """Measure the agent on these tasks. Without `delivered`, the candidate that is best on them is reported.

        `score` is the second episode's return or, with no simulator, identification.
        """
        logs, figures = self.algorithm.logs, {}
        if logged := [task for task in tasks if task in logs.tasks]:
            figures["identification"] = identification(self.network, logs, logged, np.random.default_rng(0))
        if isinstance(self.env, NoSimulator):
            return {"score": figures["identification"], **figures}
        figures = self.algorithm.returns(tasks, self.episodes, baselines) | figures
        if baselines and isinstance(self.env, PointRobot):
            figures["blind"] = self.env.best_blind_return(list(map(self.network.settings.value_of, tasks)))
        for name in self.adaptation.candidates:
            if name == "episode":
                returns = {"first_episode": figures["zero_shot"], "second_episode": figures["one_shot"]}
            else:
                returns = self.algorithm.stepwise_returns(tasks, self.episodes, self.filter_of(name))
            figures |= {f"{name}/{episode}": value for episode, value in returns.items()}
        chosen = delivered or self.best_inference(figures)
        returns = {episode: figures[f"{chosen}/{episode}"] for episode in EPISODES}
        return {"score": returns["second_episode"], **returns, **figures}

    def of_the_variance(self) -> dict[str, float]:
        """Measure the variance on the point robot, the only env that says which transitions are ambiguous."""
        if not (isinstance(self.env, PointRobot) and self.network.settings.has_variance):
            return {}
        training = self.network.settings.model_copy(update={"validation_tasks": [], "test_tasks": []})
        tables = generate(partial(PointRobot, self.env.sparse), training, GenerationConfig(), PointRobot.STEPS, seed=1)
        fresh = Logs.of_tables(tables)
        return on_the_point_robot(self.network, fresh, self.env.sparse, np.random.default_rng(0))

    def draw(self, tasks: Sequence[str], path: Path) -> None:
        episodes, goals = {}, None
        for task in () if isinstance(self.env, NoSimulator) else tasks:
            protocols = self.algorithm.env_runner.protocols(task, 1)
            first = protocols.first_episode()
            episodes[task] = first, protocols.after(first)
        if isinstance(self.env, PointRobot):
            goals = np.array([self.env.goal_of(self.network.settings.value_of(task)) for task in tasks])
        draw_map(self.network, self.algorithm.logs, episodes, goals, path)
