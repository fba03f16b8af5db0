"""Training transitions a second on a hypergrid, beside torchgfn, in one process on one thread.

Both minimise detailed balance with a learned backward policy, by Adam, on a shared trunk of two ReLU layers over a
one-hot state. torchgfn's grid only moves up, from the origin; ours moves both ways, from a uniform state. Both count
each move and each stop as a transition, over whole updates that include sampling.

torchgfn asks for NumPy 1, but its hypergrid runs on NumPy 2: install tensordict, dill, torch_geometric and
linear-attention-transformer, and then `pip install --no-deps torchgfn==2.4.1`.
"""

import argparse
import statistics
import time

import torch
from gfn.estimators import DiscretePolicyEstimator, ScalarEstimator
from gfn.gflownet import DBGFlowNet
from gfn.gym import HyperGrid
from gfn.preprocessors import KHotPreprocessor
from gfn.utils.modules import MLP

from heliostat.cluster.connection import Cluster
from heliostat_algorithms.gflownet.rllib import GFlowNetConfig

UPDATES, LR = 10, 1e-3
CASES = [(7, 2, 64, 64), (20, 4, 256, 16), (20, 4, 256, 512)]  # size, dimensions, hidden, batch


class Ours:
    def __init__(self, size: int, dimensions: int, hidden: int, batch: int) -> None:
        config = GFlowNetConfig().environment("hypergrid", env_config={"size": size, "dimensions": dimensions})
        config.training(hidden=hidden, batch_size=batch, lr=LR, updates_per_iteration=UPDATES)
        self._algorithm = config.debugging(seed=0).build_algo()

    def train(self) -> int:
        return int(self._algorithm.train()["env_runners"]["num_env_steps_sampled"])


class Torchgfn:
    def __init__(self, size: int, dimensions: int, hidden: int, batch: int) -> None:
        torch.manual_seed(0)
        rewards = {"R0": 1e-3, "R1": 0.5, "R2": 2.0}
        self._env = HyperGrid(dimensions, size, reward_fn_kwargs=rewards, validate_modes=False)
        self._batch, actions, encoding = batch, self._env.n_actions, KHotPreprocessor(size, dimensions)
        forward = MLP(size * dimensions, actions, hidden, 2)
        backward, flow = (MLP(size * dimensions, n, hidden, 2, trunk=forward.trunk) for n in (actions - 1, 1))
        self._model = DBGFlowNet(
            DiscretePolicyEstimator(forward, actions, encoding),
            DiscretePolicyEstimator(backward, actions, encoding, is_backward=True),
            ScalarEstimator(flow, encoding),
        )
        self._optimizer = torch.optim.Adam(self._model.parameters(), LR, fused=True)

    def train(self) -> int:
        count = 0
        for _ in range(UPDATES):
            with torch.no_grad():
                walks = self._model.sample_trajectories(self._env, self._batch)
            transitions = self._model.to_training_samples(walks)
            self._optimizer.zero_grad()
            self._model.loss(self._env, transitions, recalculate_all_logprobs=True).backward()
            self._optimizer.step()
            count += len(transitions)
        return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    with Cluster(ignore_running=True) as cluster:
        cluster.connect()
        print("| Grid, width, batch | Ours | torchgfn | Ratio | Mean lengths |\n" + "|---" * 5 + "|")
        for case in CASES:
            contenders, speeds, lengths = (Ours(*case), Torchgfn(*case)), ([], []), ([], [])
            for _ in range(rounds + 1):  # they take turns, and the first round warms up
                for contender, speed, length in zip(contenders, speeds, lengths, strict=True):
                    began, count = time.perf_counter(), contender.train()
                    speed.append(count / (time.perf_counter() - began))
                    length.append(count / UPDATES / case[3])
            ours, theirs = (statistics.median(each[1:]) for each in speeds)
            both = " and ".join(f"{statistics.mean(each[1:]):.1f}" for each in lengths)
            print("| {}^{}, {}, {} ".format(*case) + f"| {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f} | {both} |")


if __name__ == "__main__":
    main()
