"""Moving values between fp32 and the 16- and 8-bit formats, and the random bits that rounding takes."""

import numpy as np
import torch
from torch import Tensor

from heliostat_algorithms.elmo.config import Format, Rounding

FP8 = torch.float8_e4m3fn
FP8_LARGEST, FP8_SMALLEST_NORMAL = 448.0, 2.0**-6
DTYPES: dict[Format, torch.dtype] = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp8": FP8, "renee": torch.float32}
_LOW_32 = 0xFFFFFFFF


class Noise:
    """One step's draws: key[label] * multiplier[column] + offset[column], modulo 2^32.

    They depend on (seed, step, label, column) alone, so on no chunk or worker count. Each draw is uniform and any
    two are independent, which is all that the mean and variance of the rounding error depend on. It costs one
    pass over a chunk, a tenth of what a generator takes.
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
        """Draw [labels, width] of int32. The high bits are the well mixed ones."""
        return (self.keys(labels)[:, None] * self.multipliers).add_(self.offsets)


def top_bits(draws: Tensor, count: int) -> Tensor:
    """Uniform integers below 2^count. Overwrites `draws`."""
    return draws.bitwise_right_shift_(32 - count).bitwise_and_((1 << count) - 1)


def unit_interval(draws: Tensor) -> Tensor:
    """Uniform fp32 in [0, 1). Overwrites `draws`."""
    # Random mantissa bits under the exponent of 1.0 are uniform in [1, 2).
    return top_bits(draws, 23).bitwise_or_(0x3F800000).view(torch.float32).sub_(1)


def widen(stored: Tensor) -> Tensor:
    """Convert finite values to fp32. An fp32 tensor is returned itself."""
    if stored.dtype != FP8 or stored.is_cuda:
        return stored.float()
    # torch decodes FP8 one value at a time on a CPU. Moved into an fp16's fields, the same bits mean
    # value / 256, subnormals included, and fp16 is decoded in hardware.
    fields = stored.view(torch.int8).short().bitwise_left_shift_(7).bitwise_and_(~0x4000)
    return fields.view(torch.float16).float().mul_(256)


def nearest_fp8(values: Tensor) -> Tensor:
    return values.clamp(-FP8_LARGEST, FP8_LARGEST).to(FP8)


def round_into(stored: Tensor, values: Tensor, rounding: Rounding, draws: Tensor) -> None:
    """Write fp32 `values` to the bf16 or FP8 tensor `stored`. Overwrites `values` and `draws`.

    Stochastic rounding takes the upper neighbour with probability (value - lower) / (upper - lower).
    """
    if stored.dtype == FP8 and rounding == "stochastic":
        _encode_fp8(stored.view(torch.uint8), values, draws)
        return
    if stored.dtype == FP8:
        values.clamp_(-FP8_LARGEST, FP8_LARGEST)
    if rounding != "nearest":
        # Random bits added to those that are dropped. That is exact wherever the format's step shrinks with the
        # exponent: everywhere in bf16, but in FP8 only from 2^-6 up. Below, the cast rounds once more, to nearest.
        dropped = 20 if stored.dtype == FP8 else 16
        values.view(torch.int32).add_(top_bits(draws, dropped)).bitwise_and_(-1 << dropped)
    stored.copy_(values)


def _encode_fp8(codes: Tensor, values: Tensor, draws: Tensor) -> None:
    """Round stochastically to FP8 codes by adding random bits, without the bias below 2^-6.

    m + max(m, 2^-6) lifts every magnitude m by one binade: it doubles a normal one, and moves the subnormal ones to
    [2^-6, 2^-5), where three mantissa bits have their step of 2^-9. The top bits are then FP8's code plus a constant.
    """
    is_negative = values.signbit().view(torch.uint8)
    magnitudes = values.abs_().clamp_(max=FP8_LARGEST)
    lifted = magnitudes.add_(magnitudes.clamp(min=FP8_SMALLEST_NORMAL)).view(torch.int32)
    codes.copy_(lifted.add_(top_bits(draws, 20)).bitwise_right_shift_(20))
    codes.sub_(((127 - 6) << 3) % 256).add_(is_negative, alpha=0x80)  # 2^-6 is the lifted zero
