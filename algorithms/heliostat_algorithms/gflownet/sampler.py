"""A trained sampler, on disk and in use. It needs no Ray."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from heliostat_algorithms.common.saving import ModelCard, load_weights
from heliostat_algorithms.gflownet.config import GFlowNetSettings
from heliostat_algorithms.gflownet.network import FlowNetwork
from heliostat_algorithms.gflownet.problem import Problem
from heliostat_algorithms.gflownet.spaces import Space, make_space
from heliostat_base.errors import UsageError

_WALKS_AT_ONCE = 4096


class Card(ModelCard):
    FILE = "sampler.json"
    KIND = "a sampler that gflownet saved"
    env: str
    env_args: dict[str, Any]
    settings: GFlowNetSettings
    longest: int


@dataclass(frozen=True)
class Sampler:
    card: Card
    problem: Problem
    network: FlowNetwork

    def save(self, folder: Path) -> None:
        self.card.write_to(folder, sampler=self.network)

    @classmethod
    def load(cls, folder: str | Path, space: Space | None = None) -> Self:
        """Load a sampler. Pass the `space` if it or its reward is your code: a file does not choose what to import."""
        card = Card.read_from(folder)
        if space is None and (":" in card.env or card.env_args.get("log_reward")):
            raise UsageError(f"This sampler needs your code. Pass its space: {card.env} with {card.env_args}.")
        problem = Problem(space or make_space(card.env, card.env_args), card.settings)
        network = problem.new_network()
        load_weights(network, Path(folder, "sampler.safetensors"))
        return cls(card, problem, network)

    def draw(self, count: int, seed: int | None = None) -> list[dict[str, Any]]:
        """Draw dicts of a `state`, its `log_reward` and the `length` of its walk. A cut walk is drawn again."""
        rng, drawn = np.random.default_rng(seed), list[dict[str, Any]]()
        while (left := count - len(drawn)) > 0:
            walks = self.problem.walks(self.network, int(np.clip(left, 64, _WALKS_AT_ONCE)), self.card.longest, rng)
            if not walks.stopped.any():
                raise self.no_walk_stopped()
            states = self.problem.space.describe(walks.samples)
            columns = zip(states, walks.log_rewards[walks.stopped], walks.lengths[walks.stopped], strict=True)
            drawn += [{"state": state, "log_reward": float(value), "length": int(n)} for state, value, n in columns]
        return drawn[:count]

    def no_walk_stopped(self) -> UsageError:
        return UsageError(f"No walk stopped within {self.card.longest:,} steps. Train with a larger penalty.")
