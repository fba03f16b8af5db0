"""A graph network that predicts the velocity of each object on a die scaled to [-1, 1]², and its training."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from heliostat_algorithms.chip_placement.circuit import Circuit
from heliostat_algorithms.chip_placement.config import PlacementConfig, Size
from heliostat_algorithms.chip_placement.generator import TRAINING, generate
from heliostat_algorithms.common.diffusion import noised
from heliostat_algorithms.common.saving import ModelCard, load_weights
from heliostat_algorithms.common.stages import Stages
from heliostat_algorithms.common.training import cosine

SIZES = {"small": (64, 2), "medium": (128, 2), "large": (256, 3)}
_HEADS, _FREQUENCIES, _TIME_WIDTH, _EDGE_FEATURES = 4, 16, 32, 6
_WARM_UP = 100


class Graph(NamedTuple):
    """One circuit or several. Bodies, which have an area, come first; pads only send messages."""

    centres: Tensor  # [bodies + pads, 2]
    sizes: Tensor
    fixed: Tensor
    owners: Tensor  # [bodies]: the number of each one's circuit
    ends: Tensor  # [2, edges]: sources and targets
    offsets: Tensor  # [edges, 4]: of those two pins
    log_weights: Tensor

    @classmethod
    def of(cls, circuit: Circuit) -> Self:
        """The circuit's graph. Each net is a star from its driver, and the wires of a large net count for less."""
        half, is_body = np.ptp(circuit.die, axis=0) / 2, circuit.bodies
        order, nets = np.argsort(~is_body, kind="stable"), circuit.pin_nets
        star = np.stack([circuit.net_starts[nets], np.arange(len(nets))])
        pins = np.hstack([star, star[::-1]])
        objects = circuit.pin_objects[pins]
        pins = pins[:, (objects[0] != objects[1]) & is_body[objects[1]]]
        floats = (
            (circuit.centres[order] - circuit.die.mean(0)) / half,
            circuit.sizes[order] / half,
            np.hstack(circuit.pin_offsets[pins] / half),
            -np.log(np.diff(circuit.net_starts)[nets[pins[0]]] - 1) / 2,
        )
        centres, sizes, offsets, weights = (torch.tensor(np.nan_to_num(each), dtype=torch.float32) for each in floats)
        owners = torch.zeros(is_body.sum(), dtype=torch.long)
        ends = order.argsort()[circuit.pin_objects[pins]]
        return cls(centres, sizes, torch.tensor(circuit.fixed[order]), owners, torch.tensor(ends), offsets, weights)

    @classmethod
    def join(cls, graphs: Sequence["Graph"], device: torch.device | str = "cpu") -> Self:
        """Join the graphs of single circuits into one batch."""
        centres, sizes, fixed, _, ends, offsets, weights = map(
            torch.cat, zip(*(each._replace(ends=each.ends.T) for each in graphs), strict=True)
        )
        nodes, bodies, edges = torch.tensor([[len(g.fixed), len(g.owners), len(g.offsets)] for g in graphs]).T
        firsts = nodes.cumsum(0) - nodes
        is_pad = torch.arange(len(fixed)) >= (firsts + bodies).repeat_interleave(nodes)
        order = is_pad.argsort(stable=True)
        ends = order.argsort()[ends.T + firsts.repeat_interleave(edges)]
        parts = centres[order], sizes[order], fixed[order], torch.repeat_interleave(bodies), ends, offsets, weights
        return cls(*(each.to(device) for each in parts))


class GraphAttention(nn.Module):
    """A GATv2 layer. An edge's features enter its score and its message."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.out = nn.Linear(width, width)
        self.source, self.target, self.edge = (nn.Linear(n, width) for n in (width, width, _EDGE_FEATURES))
        self.score = nn.Parameter(torch.randn(_HEADS, width // _HEADS) * (_HEADS / width) ** 0.5)

    def forward(self, hidden: Tensor, pads: Tensor, edges: Tensor, graph: Graph) -> Tensor:
        (sources, targets), hidden = graph.ends, self.norm(hidden)
        messages = self.source(torch.cat([hidden, pads])).index_select(0, sources) + self.edge(edges)
        mixed = functional.leaky_relu(messages + self.target(hidden).index_select(0, targets), 0.2)
        scores = mixed @ torch.block_diag(*self.score).T + graph.log_weights[:, None]
        zeros = scores.new_zeros(len(hidden), _HEADS)
        top = zeros.scatter_reduce(0, targets[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
        shares = (scores - top[targets]).exp()
        shares = shares / zeros.index_add(0, targets, shares).index_select(0, targets)
        weighted = (messages.unflatten(1, (_HEADS, -1)) * shares[..., None]).flatten(1)
        return self.out(torch.zeros_like(hidden).index_add(0, targets, weighted))


class SelfAttention(nn.Module):
    """Attention among the bodies of each circuit, with their positions and sizes as further inputs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width + 4, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, hidden: Tensor, geometry: Tensor, is_real: Tensor, places: Tensor) -> Tensor:
        projected = self.project(torch.cat([self.norm(hidden), geometry], 1))
        padded = projected.new_zeros(is_real.numel(), projected.shape[1]).index_copy(0, places, projected)
        queries, keys, values = padded.view(*is_real.shape, 3, _HEADS, -1).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(queries, keys, values, is_real[:, None, None])
        return self.out(attended.transpose(1, 2).reshape(is_real.numel(), -1).index_select(0, places))


class TimedMlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.film = nn.Linear(_TIME_WIDTH, 2 * width)
        self.layers = nn.Sequential(nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width))

    def forward(self, hidden: Tensor, time_code: Tensor, owners: Tensor) -> Tensor:
        scale, shift = self.film(time_code).index_select(0, owners).chunk(2, 1)
        return self.layers(self.norm(hidden) * (1 + scale) + shift)


def _waves(values: Tensor, count: int) -> Tensor:
    angles = (values[..., None] * torch.logspace(0, 2, count, device=values.device)).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], 1)


class Card(ModelCard):
    FILE = "denoiser.json"
    KIND = "a model that chip_placement saved"
    size: Size


class Denoiser(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size, (width, blocks) = size, SIZES[size]
        self.plain, self.waves = nn.Linear(8, width), nn.Linear(8 * _FREQUENCIES, width)
        nn.init.zeros_(self.waves.weight)  # at first, high frequencies would only hide the position
        parts = GraphAttention, GraphAttention, TimedMlp, GraphAttention, SelfAttention, TimedMlp
        self.parts = nn.ModuleList(part(width) for _ in range(blocks) for part in parts)
        self.out = nn.Linear(width, 2)
        nn.init.zeros_(self.out.weight)

    def forward(self, graph: Graph, noisy: Tensor, times: Tensor) -> Tensor:
        """Predict velocities. `noisy` is [bodies, 2], with the fixed ones in place; each circuit has one time."""
        bodies, (sources, targets) = len(noisy), graph.ends
        centres = torch.cat([noisy, graph.centres[bodies:]])
        geometry = torch.cat([centres, graph.sizes], 1)
        wires = centres[sources] + graph.offsets[:, :2] - centres[targets] - graph.offsets[:, 2:]
        # The mean of an object's wires, and how many it has: attention alone cannot count.
        pull = centres.new_zeros(len(centres), 3).index_add(0, targets, functional.pad(wires, (0, 1), value=1))
        counts = pull[:, 2:]
        inputs = [geometry, graph.fixed[:, None], pull[:, :2] / counts.clamp(min=1), counts.clamp(max=8).log1p()]
        embedded = self.plain(torch.cat(inputs, 1)) + self.waves(_waves(geometry, _FREQUENCIES))
        hidden, pads, edges = embedded[:bodies], embedded[bodies:], torch.cat([graph.offsets, wires], 1)

        time_code = _waves(times[:, None], _TIME_WIDTH // 2)
        sizes = graph.owners.bincount()
        is_real = torch.arange(int(sizes.max()), device=sizes.device) < sizes[:, None]
        contexts: dict[type, tuple] = {
            GraphAttention: (pads, edges, graph),
            SelfAttention: (geometry[:bodies], is_real, is_real.flatten().nonzero()[:, 0]),
            TimedMlp: (time_code, graph.owners),
        }
        for part in self.parts:
            hidden = hidden + part(hidden, *contexts[type(part)])
        return self.out(hidden)

    def save(self, folder: Path) -> None:
        Card(size=self.size).write_to(folder, denoiser=self)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        denoiser = cls(Card.read_from(folder).size)
        load_weights(denoiser, Path(folder, "denoiser.safetensors"))
        return denoiser


def train(denoiser: Denoiser, config: PlacementConfig, stages: Stages, seed: int, device: str = "cpu") -> None:
    optimizer, graphs = torch.optim.Adam(denoiser.to(device).parameters(), fused=True), list[Graph]()

    def take_step(step: int) -> dict[str, Tensor]:
        if not graphs:  # not before, since a restart may have nothing left to train
            circuits = generate(config.generator, config.generator.circuits, seed, TRAINING, config.tasks)
            graphs.extend(map(Graph.of, circuits))
        chosen = torch.randint(len(graphs), (config.batch_size,)).repeat(config.noisings)
        graph = Graph.join([graphs[each] for each in chosen.tolist()], device)
        times = torch.rand(len(chosen)).to(device)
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
