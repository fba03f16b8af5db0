"""Exact returns and lengths, by linear solves that torch can differentiate."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

_CELL, _LEFT, _TARGET, _START = 0.025, -3.0, 1.0, -1.0
_SIGMA, _TIME_STEP = math.sqrt(2), 0.01


def absorbing_chain(chain: Tensor, rewards: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """J and Z, from the transitions among transient states, their rewards and the start's law."""
    visits = torch.linalg.solve((torch.eye(len(chain), dtype=chain.dtype) - chain).T, start)
    return visits @ rewards, visits.sum()


class DoubleWell:
    """The one-dimensional `envs.double_well` on cells of width 0.025, which costs up to 2% of accuracy."""

    def __init__(self, height: float = 1.0) -> None:
        self._edges = torch.linspace(_LEFT, _TARGET, round((_TARGET - _LEFT) / _CELL) + 1, dtype=torch.float64)
        self.centres = (self._edges[1:] + self._edges[:-1]) / 2
        self._drift = 4 * height * self.centres * (1 - self.centres**2)
        self._start = (1 - (self.centres - _START).abs() / _CELL).relu()

    def solve(self, control: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """J and Z of a policy from states [n, 1] to actions [n, 1]."""
        actions = control(self.centres[:, None])[:, 0].double()
        return absorbing_chain(self._chain(actions), -(1 + actions**2 / 2) * _TIME_STEP, self._start)

    def bound_and_control(self) -> tuple[float, Tensor]:
        """The bound log ψ(x₀) on J, for ψ = E exp(-NΔt) without control, and the near-optimal control σ ∂ₓ log ψ."""
        chain = self._chain(torch.zeros_like(self.centres))
        kept = math.exp(-_TIME_STEP)
        psi = torch.linalg.solve(torch.eye(len(chain)) - kept * chain, kept * (1 - chain.sum(1)))
        return math.log(self._start @ psi), _SIGMA * torch.gradient(psi.log(), spacing=_CELL)[0]

    def _chain(self, actions: Tensor) -> Tensor:
        means = self.centres + (self._drift + _SIGMA * actions) * _TIME_STEP
        below = torch.special.ndtr((self._edges[1:] - means[:, None]) / (_SIGMA * math.sqrt(_TIME_STEP)))
        return below.diff(dim=1, prepend=torch.zeros_like(below[:, :1]))  # the first cell takes all to its left
