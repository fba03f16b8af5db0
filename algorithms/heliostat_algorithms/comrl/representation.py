"""The first stage: losses that make a transition's embedding tell its task, and its variance tell how well."""

import torch
from torch import Tensor
from torch.nn import functional

from heliostat_algorithms.comrl.network import VARIANCE_FLOOR, Network


def focal(points: Tensor, centres: Tensor) -> Tensor:
    """FOCAL's loss [tasks, n] of points [tasks, n, latent]: low near their task's centre and far from the others."""
    distances = (points[:, :, None] - centres).square().mean(-1)  # [tasks, n, tasks]
    is_own = torch.eye(len(centres), device=points.device)[:, None]
    apart = ((1 - is_own) / (distances + 0.1)).sum(-1) / (len(centres) - 1)
    return ((distances * is_own).sum(-1) + 1e-3).sqrt() + apart


def club(z: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """CSRO's bound on what z [tasks, n, latent] says about (s, a) in a task. The mean over pairs is in closed form."""
    with_any = z.square().mean(1, keepdim=True) - 2 * mean * z.mean(1, keepdim=True) + mean.square()
    return ((with_any - (z - mean).square()) / variance).mean()


def heteroscedastic(losses: Tensor, variances: Tensor) -> Tensor:
    """The loss ℓ / 2v + log(v) / 2, which is least at v = ℓ."""
    return (losses / (2 * variances) + variances.log() / 2).mean()


def representation_losses(network: Network, contexts: Tensor) -> dict[str, Tensor]:
    """The encoder's losses on contexts [tasks, 2, n, columns]. Each is judged against its task's other one."""
    settings, (z, variances) = network.settings, network.embed(contexts)
    causes, effects = network.causes_and_effects(contexts)
    is_per_transition = settings.has_variance and settings.uncertainty == "per_transition"
    means = z.mean(2, keepdim=True)
    judged = z if is_per_transition else means

    losses = z.new_zeros(variances.shape)
    if settings.base == "classifier":
        tasks = torch.arange(len(z), device=z.device)[:, None, None].expand(variances.shape)
        losses = functional.cross_entropy(network.classifier(z).movedim(-1, 1), tasks, reduction="none")
    if settings.base in ("reconstruction", "unicorn"):
        # Decoding a transition from its own z would let the reward pass through, and teach no task.
        predicted = network.decoder(torch.cat([causes.flip(1), judged.expand_as(z)], -1))
        losses = (predicted - effects.flip(1)).square().mean(-1)
    if settings.base in ("focal", "csro", "unicorn"):
        halves = [focal(judged[:, half], means[:, 1 - half, 0]) for half in range(2)]
        losses = losses + (settings.focal_weight if settings.base == "unicorn" else 1) * torch.stack(halves, 1)

    information = fit = z.new_zeros(())
    if settings.base == "csro":
        mean, raw = network.club(causes.flatten(1, 2)).chunk(2, -1)
        flat = z.flatten(1, 2)
        spread = functional.softplus(raw) + VARIANCE_FLOOR
        information = settings.club_weight * club(flat, mean.detach(), spread.detach())
        fit = 10 * heteroscedastic((flat.detach() - mean).square(), spread)

    base = losses.mean() + information
    if is_per_transition:
        total = heteroscedastic(losses, variances) + information
    else:
        total = heteroscedastic(base.clamp(min=1e-4), variances.mean()) if settings.has_variance else base
    return {"encoder_loss": total + fit, "base_loss": base, "variance": variances.mean()}
