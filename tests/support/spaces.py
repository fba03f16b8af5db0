"""A GFlowNet's space as a user writes one."""

import numpy as np

from heliostat_algorithms.gflownet.spaces import Space


class Bits(Space):
    """Each bit that is set multiplies the reward by e², so it is set with probability 0.88."""

    def __init__(self, config=None, count=4):
        count = (config or {}).get("count", count)
        super().__init__(moves=count, features=count, log_size=count * np.log(2))

    def move(self, states, actions):
        return states ^ np.eye(self.moves, dtype=int)[actions]

    def log_reward(self, states):
        return 2.0 * states.sum(1)

    def encode(self, states):
        return states

    def uniform(self, count, rng):
        return rng.integers(2, size=(count, self.moves))
