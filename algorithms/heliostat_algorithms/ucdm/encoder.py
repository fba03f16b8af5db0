"""A frozen pretrained backbone. Its features take the place of the pixels, so each image passes through it once."""

import json
import math
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from heliostat_algorithms.common.errors import refusing
from heliostat_algorithms.common.images import as_floats
from heliostat_algorithms.common.saving import PLAIN_WEIGHTS, hub_arguments
from heliostat_base.errors import UsageError

_PREPROCESSOR, _IMAGES_AT_ONCE = "preprocessor_config.json", 32


class Encoder:
    """A Transformers vision model from a folder, which sees images enlarged or shrunk to `size`."""

    def __init__(self, folder: str | Path, size: int, device: str = "cpu") -> None:
        from transformers import AutoModel

        self.size = size
        with refusing(f"encoder: {folder} is not a vision model with a {_PREPROCESSOR}", OSError, ValueError, KeyError):
            self._preprocessor = Path(folder, _PREPROCESSOR).read_bytes()
            settings = json.loads(self._preprocessor)
            moments = torch.tensor([settings["image_mean"], settings["image_std"]], device=device)
            self._model = AutoModel.from_pretrained(**hub_arguments(str(folder)), **PLAIN_WEIGHTS).float().to(device)
        self._mean, self._deviation = moments[..., None, None]
        with refusing(f"encoder: {folder} cannot encode images of encoder_size={size}", ValueError, RuntimeError):
            self.shape = self(np.zeros((1, 1, 1, 1), np.uint8)).shape[1:]

    def save(self, folder: Path) -> None:
        self._model.save_pretrained(folder)
        (folder / _PREPROCESSOR).write_bytes(self._preprocessor)

    @torch.no_grad()
    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Turn images [..., channels, height, width] into [..., features, 1, 1], with a root mean square of a half."""
        parts = []
        for part in torch.from_numpy(pixels).flatten(0, -4).split(_IMAGES_AT_ONCE):
            images = functional.interpolate(as_floats(part), self.size, mode="bilinear", antialias=True)
            images = (images.to(self._mean.device).expand(-1, 3, -1, -1) - self._mean) / self._deviation
            states = self._model(pixel_values=images).last_hidden_state
            # A transformer's class token, or a convolutional network's mean. A pooler's weights may be untrained.
            parts.append((states[:, 0] if states.ndim == 3 else states.mean((2, 3))).cpu())
        features = functional.normalize(torch.cat(parts))
        if not features.isfinite().all():
            raise UsageError("encoder: its features are not finite.")
        return (features * math.sqrt(features.shape[1]) / 2).view(*pixels.shape[:-3], -1, 1, 1).numpy()
