"""Train the denoiser on generated circuits."""

import math

import torch
from torch import Tensor

from heliostat_algorithms.chip_placement.config import PlacementConfig
from heliostat_algorithms.chip_placement.denoiser import Denoiser, Graph
from heliostat_algorithms.chip_placement.generator import TRAINING, generate
from heliostat_algorithms.common.diffusion import noised
from heliostat_algorithms.common.stages import Stages
from heliostat_algorithms.common.training import cosine

_WARM_UP = 100


def train(denoiser: Denoiser, config: PlacementConfig, stages: Stages, seed: int, device: str = "cpu") -> None:
    optimizer, graphs = torch.optim.Adam(denoiser.to(device).parameters(), fused=True), list[Graph]()

    def take_step(step: int) -> dict[str, Tensor]:
        if not graphs:  # not before, since a restart may have nothing left to train
            graphs.extend(
                map(Graph.of, generate(config.generator, config.generator.circuits, seed, TRAINING, config.tasks))
            )
        chosen = torch.randint(len(graphs), (config.batch_size,)).repeat(config.noisings)
        graph, times = (
            Graph.join([graphs[each] for each in chosen.tolist()], device),
            torch.rand(len(chosen)).to(device),
        )
        angles, bodies = (math.pi / 2 * times)[graph.owners, None], len(graph.owners)
        clean, fixed = graph.centres[:bodies], graph.fixed[:bodies]
        noisy, velocity = noised(clean, angles.cos(), angles.sin())
        loss = (denoiser(graph, torch.where(fixed[:, None], clean, noisy), times) - velocity)[~fixed].square().mean()
        optimizer.param_groups[0]["lr"] = cosine(config.lr, step, config.steps) * min(1, (step + 1) / _WARM_UP)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(denoiser.parameters(), 1, foreach=True)
        optimizer.step()
        return {"loss": loss}

    stages.train("train", denoiser, [optimizer], config.steps, take_step)
