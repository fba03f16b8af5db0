"""How far a sampler and its baselines are from R / Z: exactly where states can be listed, and else from samples."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from scipy.special import logsumexp, softmax

from heliostat_algorithms.gflownet.exact import Table
from heliostat_algorithms.gflownet.losses import Flows
from heliostat_algorithms.gflownet.network import FlowNetwork
from heliostat_algorithms.gflownet.problem import Problem
from heliostat_algorithms.gflownet.spaces import Space, log_rewards_at
from heliostat_algorithms.gflownet.walks import Walks

_STATES_AT_ONCE, _WALKS_AT_ONCE, _MOST_IN_A_PROGRAMME = 4096, 512, 5000


class Evaluation:
    """Compares samplers with `target`: the law R / Z of the states, or else of the space's statistic, or None."""

    def __init__(self, problem: Problem, samples: int, longest: int, seed: int) -> None:
        self.problem, self._samples, self._longest, self._seed = problem, samples, longest, seed
        states = problem.space.listed()
        masses = problem.space.log_mass_by_statistic()
        self.table = None if states is None else Table(problem.space, states)
        self.statistic_target = None if masses is None else softmax(masses)
        self.target = self.table.target if self.table else self.statistic_target
        self.log_z = None if masses is None else float(logsumexp(masses))
        if self.table:
            self.log_z = self.table.log_z

    def measure(self, network: FlowNetwork) -> tuple[dict[str, float], np.ndarray | None]:
        """Return the sampler's figures, and its law in the form of `target`."""
        log_z = network.log_start_flow.item() + self.problem.log_first_states + self.problem.log_reward_scale
        figures, law = self._solved(network, self.table) if self.table else self._sampled(network)
        figures["log_z"] = log_z
        if self.log_z is not None:
            figures["log_z_error"] = abs(log_z - self.log_z)
        if law is not None:
            figures["error"] = _l1(law, self.target)
        if law is not None and self.statistic_target is not None:
            figures["statistic_error"] = _l1(self.law_of_statistic(law), self.statistic_target)
        return figures, law

    def law_of_statistic(self, law: np.ndarray) -> np.ndarray:
        assert self.statistic_target is not None
        if not self.table:
            return law
        return np.bincount(self.problem.space.statistic(self.table.states), law, len(self.statistic_target))

    def error_of(self, draws: np.ndarray) -> float:
        return _l1(self._counts(draws) / len(draws), self.target)

    def yardsticks(self, chain_steps: int) -> dict[str, float]:
        """Score the uniform sampler, the shortest exact one, and Metropolis-Hastings with a batch of chains."""
        space, table, target = self.problem.space, self.table, self.target
        if target is None:
            return {}
        figures, rng = {}, np.random.default_rng(self._seed)
        if table:
            figures["uniform/error"] = _l1(table.allowed[:, -1] / table.allowed[:, -1].sum(), target)
            if len(table.states) <= _MOST_IN_A_PROGRAMME:
                figures["shortest/length"] = table.shortest_length(table.first_law(self.problem.starts_anywhere))
        elif space.log_size is not None:
            figures["uniform/error"] = self.error_of(space.uniform(self._samples, rng))
        if chain_steps:
            first = space.first_states(self.problem.settings.batch_size, space.log_size is not None, rng)
            kept = islice(chains(space, first, chain_steps, rng), chain_steps // 2, None)
            counts = np.zeros(len(target))
            while block := list(islice(kept, 256)):
                counts += self._counts(np.concatenate(block))
            figures["metropolis/error"] = _l1(counts / counts.sum(), target)
            figures["histogram/error"] = _l1(rng.multinomial(int(counts.sum()), target) / counts.sum(), target)
        return figures

    def _solved(self, network: FlowNetwork, table: Table) -> tuple[dict[str, float], np.ndarray]:
        logits, encode = network.array_logits(), self.problem.space.network_input
        parts = np.array_split(table.states, -(-len(table.states) // _STATES_AT_ONCE))
        scores = np.concatenate([logits(encode(part)) for part in parts]).astype(float)
        policy = softmax(np.where(table.allowed, scores, -np.inf), axis=1)
        law, length = table.law_and_length(policy, table.first_law(self.problem.starts_anywhere))
        return {"length": length}, law

    def _sampled(self, network: FlowNetwork) -> tuple[dict[str, float], np.ndarray | None]:
        rng = np.random.default_rng(self._seed)
        walks, log_weights = weighed_walks(self.problem, network, self._samples, self._longest, rng)
        figures = {"length": walks.lengths.mean(), "truncated_share": 1 - walks.stopped.mean()}
        if not walks.stopped.any():
            return figures | {"error": np.nan}, None
        figures["error"] = figures["log_weight_std"] = float(log_weights.std())
        return figures, None if self.target is None else self._counts(walks.samples) / len(walks.samples)

    def _counts(self, states: np.ndarray) -> np.ndarray:
        assert self.target is not None
        places = self.table.index(states) if self.table else self.problem.space.statistic(states)
        return np.bincount(places, minlength=len(self.target))


@torch.no_grad()
def weighed_walks(
    problem: Problem, network: FlowNetwork, count: int, longest: int, rng: np.random.Generator
) -> tuple[Walks, np.ndarray]:
    """Draw walks, and give the log importance weight of each one that stopped."""
    parts, log_weights = [], []
    for left in range(count, 0, -_WALKS_AT_ONCE):
        parts.append(problem.walks(network, min(left, _WALKS_AT_ONCE), longest, rng))
        rows = {name: torch.from_numpy(column) for name, column in problem.rows(parts[-1]).items()}
        log_weights.append(Flows.of(network(rows["features"], rows["places"]), rows, problem.settings).log_weights())
    return Walks.join(parts), torch.cat(log_weights).double().numpy()


def _l1(law: np.ndarray, target: np.ndarray | None) -> float:
    return float(np.abs(law - target).sum())


def chains(space: Space, states: np.ndarray, steps: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the states of Metropolis-Hastings chains after each step, which costs a chain one reward call at most.

    A move that no move undoes is never accepted, and neither is one to a state without a reward.
    """
    log_rewards = log_rewards_at(space, states)
    for _ in range(steps):
        around = _neighbours(space, states)
        proposed = around[np.arange(len(states)), rng.integers(space.moves, size=len(states))]
        ways_there = (around == proposed[:, None]).all(2).sum(1)
        ways_back = (_neighbours(space, proposed) == states[:, None]).all(2).sum(1)
        offered = log_rewards_at(space, proposed)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_odds = offered - log_rewards + np.log(ways_back / ways_there)
        accepted = (np.log(rng.random(len(states))) < log_odds) | np.isinf(log_rewards)
        states, log_rewards = np.where(accepted[:, None], proposed, states), np.where(accepted, offered, log_rewards)
        yield states


def _neighbours(space: Space, states: np.ndarray) -> np.ndarray:
    """The state after each move, as [n, moves, width]. An illegal move stays where it is."""
    rows, actions = np.nonzero(space.forward_mask(states)[:, :-1])
    around = np.repeat(states[:, None], space.moves, 1)
    around[rows, actions] = space.move(states[rows], actions)
    return around
