"""A baseline after ReplaceMe: blocks are removed, and a fitted linear map bridges each run of them."""

from torch import Tensor

from heliostat_algorithms.skipgpt.fitting import fit_bypasses
from heliostat_algorithms.skipgpt.gates import Static
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_algorithms.skipgpt.pruning import Survey

RIDGE = 0.03  # on inputs of unit variance; chosen on validation text


def bridge_gaps(model: SkipModel, mask: Static, measured: Survey, windows: Tensor, batch_size: int) -> None:
    """Give the model this mask, and at the end of each gap a map of full rank that aims at the dense model's state."""
    firsts = sorted(module for module in mask.shut if module - 1 not in mask.shut)
    lasts = sorted(module for module in mask.shut if module + 1 not in mask.shut)
    model.reset(rank=model.language_model.config.hidden_size, bypassed=lasts)
    for first, last in zip(firsts, lasts, strict=True):
        # The map reads the state that entered the gap.
        model.bypasses[last].mean.copy_(measured.mean[first])
        model.bypasses[last].spread.copy_(measured.spread[first])
    fit_bypasses(model, mask.shut, windows, batch_size, RIDGE)
    model.policy = mask
