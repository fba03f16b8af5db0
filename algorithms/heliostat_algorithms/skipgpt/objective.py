"""One optimizer step on prediction loss + alpha * |r - T|, exact over workers and micro-batches."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from heliostat_algorithms.common.training import Workers, reseed, seed_from
from heliostat_algorithms.skipgpt.block import Routing
from heliostat_algorithms.skipgpt.config import BudgetUnit
from heliostat_algorithms.skipgpt.engine import Engine
from heliostat_algorithms.skipgpt.gates import DENSE, Policy
from heliostat_algorithms.skipgpt.lora import lora_dropout, without_lora
from heliostat_algorithms.skipgpt.model import Output, SkipModel


@dataclass(frozen=True)
class Objective:
    sparsity: float  # T
    budget_unit: BudgetUnit
    budget_weight: float = 0.0  # alpha
    distillation: float = 0.0
    recompute: bool = False
    exact_budget: bool = True  # if not, the micro-batches so far stand in for the batch in the sign of r - T


def take_step(
    model: SkipModel,
    engine: Engine,
    objective: Objective,
    tokens: Tensor,
    policy_for: Callable[[slice], Policy],
    *,
    dropout_seed: int = 0,
    real: Tensor | None = None,
) -> dict[str, float]:
    """Step on the global batch `tokens`. `real` is false at padding, and `policy_for` gates some of its rows."""
    mask, workers = real, Workers.here()
    real = torch.ones_like(tokens, dtype=torch.bool) if real is None else real.bool()
    predicts = real[:, :-1] & real[:, 1:]
    shares = torch.tensor(model.costs.shares(objective.budget_unit), dtype=torch.float32, device=tokens.device)

    def run(rows: slice, policy: Policy, **options: int) -> Output:
        reseed(seed_from(dropout_seed, rows.start))
        routing = Routing(policy, gathered=False, recompute=objective.recompute)
        return engine(tokens[rows], None if mask is None else mask[rows], routing, **options)

    def skipped_in(rows: slice, output: Output) -> Tensor:
        """Return these rows' part of the skipped share r."""
        return shares @ ((1 - output.gates) * real[rows]).sum((1, 2)) / real.sum()

    totals = torch.zeros(2, device=tokens.device)
    so_far = torch.zeros(2, device=tokens.device)  # the skipped part of r, and the share of the batch that it is from
    with lora_dropout(model):
        # The gradient of |r - T| needs the sign for the whole batch before the first backward pass.
        skipped = None
        if objective.budget_weight and objective.exact_budget and len(engine.micro_batches) > 1:
            with torch.no_grad():
                parts = [
                    skipped_in(rows, run(rows, policy_for(rows), logits_to_keep=1)) for rows in engine.micro_batches
                ]
            skipped = workers.add_up(torch.stack(parts).sum())

        for rows in engine.micro_batches:
            teacher = None
            if objective.distillation:
                with torch.no_grad(), without_lora(model):
                    teacher = run(rows, DENSE).logits[:, :-1][predicts[rows]].float().softmax(-1)
            output = run(rows, policy_for(rows))
            predicted = output.logits[:, :-1][predicts[rows]].float().log_softmax(-1)
            loss = cross_entropy = F.nll_loss(predicted, tokens[rows, 1:][predicts[rows]], reduction="sum")
            if teacher is not None:
                # Cross-entropy against the teacher has the gradient of KL(teacher || model).
                loss = torch.lerp(cross_entropy, -(teacher * predicted).sum(), objective.distillation)
            loss = loss / predicts.sum()
            part = skipped_in(rows, output)
            if objective.budget_weight:
                so_far += workers.add_up(torch.stack([part.detach(), real[rows].sum() / real.sum()]))
                estimate = so_far[0] / so_far[1] if skipped is None else skipped
                loss = loss + objective.budget_weight * torch.sign(estimate - objective.sparsity) * part
            totals += torch.stack([cross_entropy / predicts.sum(), part]).detach()
            # These losses add up to the batch's, and the engine takes their mean.
            engine.descend(loss * len(engine.micro_batches) * workers.count)
    return dict(zip(("loss", "sparsity"), workers.add_up(totals).tolist(), strict=True))
