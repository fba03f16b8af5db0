"""One network gives the forward policy, the backward policy and the flow."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from heliostat_algorithms.gflownet.walks import Logits

MASKED = -1e9  # finite, so that nothing multiplies 0 by ∞
_ROWS_AT_ONCE = 512
_FEW_ONES = 256  # up to which a call of torch costs more than it saves


class Outputs(NamedTuple):
    forward: Tensor  # logits [n, moves + 1]; the last stops
    backward: Tensor  # logits [n, backward_moves + 1]; the last returns to the source
    log_flow: Tensor


class FlowNetwork(nn.Module):
    def __init__(self, features: int, moves: int, backward_moves: int, hidden: int) -> None:
        super().__init__()
        self._widths = [moves + 1, backward_moves + 1, 1]
        self.first, self.second = nn.Linear(features, hidden), nn.Linear(hidden, hidden)
        self.heads = nn.Linear(hidden, sum(self._widths))
        # log Z less the log of the number of first states. So log Z can start at log N: from 0, large spaces collapse.
        self.log_start_flow = nn.Parameter(torch.zeros(()))

    def forward(self, inputs: Tensor, places: Tensor | None = None) -> Outputs:
        """The outputs for rows of `Space.network_input` or, with `places`, for those among them."""
        first: Callable[[Tensor], Tensor] = self.first
        if not inputs.is_floating_point():
            first = partial(functional.embedding_bag, weight=self._bags(inputs.shape[1]), mode="sum")
        # On a CPU, parts whose activations stay in the cache are about twice as fast as one long pass.
        parts = inputs.split(_ROWS_AT_ONCE) if inputs.is_cpu else [inputs]
        joined = torch.cat([self.heads(self.second(first(part).relu_()).relu_()) for part in parts])
        joined = joined if places is None else joined.index_select(0, places)
        forward, backward, log_flow = joined.split(self._widths, -1)
        return Outputs(forward, backward, log_flow[..., 0])

    def _bags(self, ones: int) -> Tensor:
        """A row of the first layer for each feature, with its share of the bias."""
        return (self.first.weight.T + self.first.bias / ones).contiguous()

    def array_logits(self) -> Logits:
        """The forward logits in NumPy, whose calls cost a fraction of torch's on a few rows."""
        (w1, b1), (w2, b2), (w3, b3) = (
            (layer.weight.detach().cpu().numpy().T, layer.bias.detach().cpu().numpy())
            for layer in (self.first, self.second, self.heads)
        )
        w1, w3, b3 = w1.copy(), w3[:, : self._widths[0]], b3[: self._widths[0]]
        # relu(x + b) = max(x, −b) + b, and the next layer's bias takes in that last b. This saves a pass over x.
        floor1, b2 = -b1, b1 @ w2 + b2
        floor2, b3 = -b2, b2 @ w3 + b3

        def first(inputs: np.ndarray) -> np.ndarray:
            if inputs.dtype.kind == "f":
                return inputs @ w1
            if inputs.size <= _FEW_ONES:
                return w1.take(inputs.T, 0).sum(0)
            return functional.embedding_bag(torch.from_numpy(inputs), torch.from_numpy(w1), mode="sum").numpy()

        return lambda inputs: np.maximum(np.maximum(first(inputs), floor1) @ w2, floor2) @ w3 + b3
