"""The balance losses. Each transition has a forward log flow u and a backward one v, which should be equal."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from heliostat_algorithms.gflownet.config import GFlowNetSettings
from heliostat_algorithms.gflownet.network import MASKED, Outputs
from heliostat_algorithms.gflownet.walks import CUT


@dataclass(frozen=True)
class Flows:
    """The log flow and log probabilities at each visited state, in the order of `Problem.rows`."""

    log_flow: Tensor
    log_forward: Tensor  # of the action that left it
    log_backward: Tensor  # of the move that entered it
    log_rewards: Tensor
    is_first: Tensor
    is_stop: Tensor
    has_entry: Tensor

    @classmethod
    def of(cls, outputs: Outputs, rows: Mapping[str, Tensor], settings: GFlowNetSettings) -> "Flows":
        logits, actions = outputs.forward.masked_fill(~rows["forward_mask"], MASKED), rows["actions"]
        log_forward = logits.log_softmax(1).gather(1, actions.masked_fill(actions == CUT, 0)[:, None])[:, 0]
        if settings.backward == "fixed":
            log_backward = rows["log_backward"]
        else:
            logs = outputs.backward.masked_fill(~rows["backward_mask"], MASKED).log_softmax(1)
            log_backward = logs.gather(1, rows["entries"][:, None])[:, 0]
        # In soft Q-learning the logits are Q, and their soft maximum is the value, log F.
        log_flow = logits.logsumexp(1) if settings.loss == "soft_q" else outputs.log_flow
        is_first, is_stop = rows["entries"] == outputs.backward.shape[1] - 1, actions == logits.shape[1] - 1
        return cls(log_flow, log_forward, log_backward, rows["log_rewards"], is_first, is_stop, rows["has_entry"])

    def log_weights(self) -> Tensor:
        """log R + Σ log P_B − Σ log P_F of each whole walk. It is the same for all under a perfect sampler."""
        walk = self.is_first.cumsum(0) - 1
        terms = self.log_backward - self.log_forward + self.log_rewards
        totals = terms.new_zeros(int(walk[-1]) + 1).index_add(0, walk, terms)
        whole = walk[self.is_stop]
        return totals[whole[self.has_entry[self.is_first][whole]]]


def balance_loss(flows: Flows, log_start_flow: Tensor, settings: GFlowNetSettings) -> Tensor:
    """The loss as a mean over transitions, or for trajectory balance over walks."""
    if settings.loss == "tb":
        errors = log_start_flow - flows.log_weights()
        # It has no flow of its own to penalise, so it takes F(x) = R(x) / P_F(stop | x) where it stopped.
        stop_flows = (flows.log_rewards - flows.log_forward)[flows.is_stop].exp()
        return (errors.square().sum() + settings.penalty * stop_flows.sum()) / max(len(errors), 1)

    leaving, is_first = flows.log_flow + flows.log_forward, flows.is_first
    into = flows.has_entry.nonzero()[:, 0]
    stops = flows.is_stop.nonzero()[:, 0]
    begins, before = is_first[into], (into - 1).clamp(min=0)
    u = torch.cat([torch.where(begins, log_start_flow, leaving[before]), leaving[stops]])
    v = torch.cat([(flows.log_flow + flows.log_backward)[into], flows.log_rewards[stops]])
    # F is that of the state left or, from the source, of the state entered: Z is never penalised.
    flow = flows.log_flow[torch.cat([torch.where(begins, into, before), stops])].exp()
    if settings.loss == "soft_q":
        v = v.detach()
    errors = (u - v if settings.scale == "log" else u.exp() - v.exp()).square()
    if settings.loss == "sdb":
        errors = (settings.stable_epsilon * errors).log1p() * (1 + settings.stable_eta * flow)
    return (errors + settings.penalty * flow if settings.penalty else errors).mean()
