"""What the embeddings and variances know, measured without acting."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from heliostat_algorithms.comrl.config import Pooling
from heliostat_algorithms.comrl.logs import Logs
from heliostat_algorithms.comrl.network import Network

_CONTEXTS, _CENTROID_ROWS, _EPISODE_ROWS = 100, 1000, 20


def auroc(high: Tensor, low: Tensor) -> float:
    ranks = rankdata(torch.cat([high, low]).numpy())[: len(high)]
    return float((ranks.mean() - (len(high) + 1) / 2) / len(low))


def _nearest_is_own(network: Network, contexts: np.ndarray, references: np.ndarray, pooling: Pooling | None) -> Tensor:
    """For contexts [tasks, n, rows, columns], whose tasks are the first of `references` [all tasks, rows, columns]."""
    z, centroids = (network.infer_task(torch.from_numpy(each), pooling=pooling) for each in (contexts, references))
    return torch.cdist(z.flatten(0, 1), centroids).argmin(1).view(z.shape[:2]) == torch.arange(len(z))[:, None]


@torch.no_grad()
def identification(network: Network, logs: Logs, tasks: Sequence[str], rng: np.random.Generator) -> float:
    """How often 20 transitions of a held-out task lie nearer to its centroid than to these or the training tasks'."""
    references = logs.draw([*tasks, *network.settings.train_tasks], (_CENTROID_ROWS,), rng)
    contexts = logs.draw(tasks, (_CONTEXTS, _EPISODE_ROWS), rng)
    return _nearest_is_own(network, contexts, references, None).float().mean().item()


@torch.no_grad()
def on_the_point_robot(network: Network, fresh: Logs, is_sparse: bool, rng: np.random.Generator) -> dict[str, float]:
    """On new episodes of the training goals. Near the start, or with no reward, a transition fits many of them."""
    kinds: tuple[dict[str, np.ndarray], ...] = ({}, {})
    for task, rows in fresh.tasks.items():
        _, _, rewards, positions, _ = fresh.layout.split(rows)
        radius, rewarded = np.linalg.norm(positions, axis=1), rewards[:, 0] > 0
        for kind, chosen in zip(
            kinds, (~rewarded, rewarded) if is_sparse else (radius < 0.2, radius > 0.8), strict=True
        ):
            kind[task] = rows[chosen]
    tasks, (ambiguous, informative) = list(fresh.tasks), (Logs(fresh.layout, kind) for kind in kinds)
    if not all(len(rows) for kind in kinds for rows in kind.values()):
        return {}

    def variances(logs: Logs, drop: float = 0) -> Tensor:
        rows = torch.from_numpy(np.concatenate(list(logs.tasks.values())))
        for positions in logs.layout.split(rows)[::3]:
            positions[:, 1] -= drop
        return network.embed(rows)[1]

    mixed = np.concatenate(
        [logs.draw(tasks, (_CONTEXTS, n), rng) for logs, n in ((ambiguous, 16), (informative, 4))], 2
    )
    references = fresh.draw(tasks, (_CENTROID_ROWS,), rng)
    poolings: tuple[Pooling, ...] = ("mean", "softmax", "inverse_variance")
    return {
        "ambiguity_auroc": auroc(variances(ambiguous), variances(informative)),
        "unseen_auroc": auroc(variances(fresh, drop=2), variances(fresh)),  # moved far below any logged state
        **{
            f"accuracy_{each}": _nearest_is_own(network, mixed, references, each).float().mean().item()
            for each in poolings
        },
    }
