"""One network gives the forward policy, the backward policy and the flow."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from heliostat_algorithms.gflownet.walks import Logits

MASKED = -1e9  # finite, so that nothing multiplies 0 by ∞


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

    def forward(self, encoded: Tensor) -> Outputs:
        forward, backward, log_flow = self.heads(self.second(self.first(encoded).relu()).relu()).split(self._widths, -1)
        return Outputs(forward, backward, log_flow[..., 0])

    def array_logits(self) -> Logits:
        """The forward logits in NumPy, whose calls cost a fraction of torch's on a few rows."""
        (w1, b1), (w2, b2), (w3, b3) = (
            (layer.weight.detach().cpu().numpy().T, layer.bias.detach().cpu().numpy())
            for layer in (self.first, self.second, self.heads)
        )
        w3, b3 = w3[:, : self._widths[0]], b3[: self._widths[0]]
        return lambda encoded: np.maximum(np.maximum(encoded @ w1 + b1, 0) @ w2 + b2, 0) @ w3 + b3
