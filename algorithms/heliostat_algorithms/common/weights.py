"""A torch module's weights in a file, without running anything that the file holds."""

import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from heliostat_base.errors import UsageError


def save_weights(module: nn.Module, path: Path) -> None:
    save_file({name: value.to("cpu", copy=True).contiguous() for name, value in module.state_dict().items()}, path)


def load_weights(module: nn.Module, path: str | Path) -> None:
    """From safetensors, or from a state dict that `torch.save` wrote, which may sit in a training checkpoint."""
    try:
        is_safetensors = Path(path).suffix.lower() == ".safetensors"
        state: Any = load_file(path) if is_safetensors else torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, KeyError, RuntimeError, SafetensorError, pickle.UnpicklingError):
        raise UsageError(f"{path} is not a local file of weights alone. Save the model's state_dict().") from None
    if isinstance(state, dict):
        state = next((state[key] for key in ("state_dict", "model_state_dict", "model") if key in state), state)
    try:
        nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")  # DataParallel's
        module.load_state_dict(state)
    except (RuntimeError, TypeError, AttributeError) as error:
        raise UsageError(f"The weights in {path} do not fit the model: {error}") from None
