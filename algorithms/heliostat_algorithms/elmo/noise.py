"""Random bits for rounding that depend on (seed, step, label, column) alone, so on no chunk or worker count."""

import numpy as np
import torch
from torch import Tensor

_LOW_32 = 0xFFFFFFFF


class Noise:
    """One step's draws: key[label] * multiplier[column] + offset[column], modulo 2^32.

    Each draw is uniform and any two are independent, which is all that the mean and variance of the rounding
    error depend on. It costs one pass over a chunk, a tenth of what a generator takes.
    """

    def __init__(self, seed: int, step: int, width: int, device: torch.device | str = "cpu") -> None:
        words = np.random.default_rng([seed, step]).integers(-(2**31), 2**31, (2, width + 1), dtype=np.int32)
        self._salts = [int(word) & _LOW_32 for word in words[:, 0]]
        self.multipliers = torch.tensor(words[0, 1:] | 1, device=device)  # odd, so that no bit of a key is lost
        self.offsets = torch.tensor(words[1, 1:], device=device)

    def keys(self, labels: range) -> Tensor:
        """A salted xor-shift-multiply hash of each label's number, as int32."""
        keys = torch.arange(labels.start, labels.stop, device=self.offsets.device)
        for salt in self._salts:
            keys ^= salt
            keys = (keys ^ keys >> 16) * 0x21F0AAAD & _LOW_32
            keys = (keys ^ keys >> 15) * 0x735A2D97 & _LOW_32
        return (keys ^ keys >> 15).int()

    def draw(self, labels: range) -> Tensor:
        """[labels, width] of int32. The high bits are the well mixed ones."""
        return (self.keys(labels)[:, None] * self.multipliers).add_(self.offsets)


def top_bits(draws: Tensor, count: int) -> Tensor:
    """Uniform integers below 2^count. Overwrites `draws`."""
    return draws.bitwise_right_shift_(32 - count).bitwise_and_((1 << count) - 1)


def unit_interval(draws: Tensor) -> Tensor:
    """Uniform fp32 in [0, 1). Overwrites `draws`."""
    # Random mantissa bits under the exponent of 1.0 are uniform in [1, 2).
    return top_bits(draws, 23).bitwise_or_(0x3F800000).view(torch.float32).sub_(1)
