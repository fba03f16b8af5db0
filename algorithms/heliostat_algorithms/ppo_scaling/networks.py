"""The trunks, with orthogonal initialisation."""

import math
from itertools import pairwise

import gymnasium as gym
import torch
from torch import Tensor, nn

from heliostat_algorithms.common.distributions import flat_features
from heliostat_algorithms.ppo_scaling.config import PPOSettings
from heliostat_base.errors import UsageError

_CONVOLUTIONS = {  # channels, kernel and stride
    "small_cnn": [(16, 3, 1)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
}


def orthogonal(layer: nn.Linear | nn.Conv2d, gain: float = math.sqrt(2)) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class Trunk(nn.Module):
    """Observations to the last hidden layer. Bytes are divided by 255, and an image's shortest axis is its channels."""

    def __init__(self, space: gym.Space, settings: PPOSettings) -> None:
        super().__init__()
        self._space, shape, layers = space, space.shape or (), []
        self._is_image, self._has_channels_last = settings.network != "mlp", bool(shape) and shape[-1] < shape[0]
        size = gym.spaces.flatdim(space)
        if self._is_image:
            if len(shape) != 3:
                raise UsageError(f"network={settings.network} needs images, and the observations are {space}.")
            channels, *sides = (shape[-1], *shape[:-1]) if self._has_channels_last else shape
            for outputs, kernel, stride in _CONVOLUTIONS[settings.network]:
                layers += [orthogonal(nn.Conv2d(channels, outputs, kernel, stride)), nn.ReLU()]
                channels, sides = outputs, [(side - kernel) // stride + 1 for side in sides]
            if min(sides) < 1:
                raise UsageError(f"Images of shape {shape} are too small for network={settings.network}.")
            layers.append(nn.Flatten())
            size = channels * math.prod(sides)
        for sizes in pairwise([size, *settings.hidden]):
            layers += [orthogonal(nn.Linear(*sizes)), nn.ReLU() if settings.activation == "relu" else nn.Tanh()]
        self.layers = nn.Sequential(*layers)

    def forward(self, observations: Tensor) -> Tensor:
        if self._is_image:
            inputs = (observations.permute(0, 3, 1, 2) if self._has_channels_last else observations).float()
        else:
            inputs = flat_features(observations, self._space)
        return self.layers(inputs / 255 if observations.dtype == torch.uint8 else inputs)
