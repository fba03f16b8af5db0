"""Images in memory, their split, and their augmentation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from heliostat_algorithms.common.settings import AugmentConfig
from heliostat_base.errors import UsageError


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray  # (images, channels, height, width): bytes, or floats in [0, 1]
    labels: np.ndarray | None
    is_test: np.ndarray
    names: list[str] | None = None

    @classmethod
    def of(cls, pixels: np.ndarray, labels: np.ndarray | None, is_test: bool, size: int | None, place: str) -> Self:
        """Make a set from an array of grey images, or of coloured ones with the channels first or last."""
        pixels = pixels[:, None] if pixels.ndim == 3 else pixels
        if pixels.ndim == 4 and pixels.shape[1] not in (1, 3) and pixels.shape[3] in (1, 3):
            pixels = pixels.transpose(0, 3, 1, 2)
        if pixels.ndim != 4 or pixels.shape[1] not in (1, 3) or pixels.dtype.kind not in "iuf" or not pixels.size:
            raise UsageError(
                f"{place} must hold images of 1 or 3 channels, not {pixels.dtype} of shape {pixels.shape}."
            )
        if labels is not None and labels.size != len(pixels):
            raise UsageError(f"{place} has {len(pixels):,} images, and {labels.size:,} labels.")
        lowest = pixels.min()
        highest = pixels.max()
        is_unit = pixels.dtype.kind == "f" and highest <= 1
        if not (lowest >= 0 and highest <= 255 and (is_unit or pixels.dtype.kind != "f" or (pixels % 1 == 0).all())):
            raise UsageError(
                f"{place} has pixels from {lowest:g} to {highest:g}. Give bytes, or floats in [0, 1] that are not "
                "normalised: the model does that, so that eps is in pixels."
            )
        pixels = np.array(pixels, np.float32 if is_unit else np.uint8, order="C")
        if size and pixels.shape[2:] != (size, size):
            parts = torch.from_numpy(pixels).split(1024)
            pixels = torch.cat([_resized(as_floats(part), size) for part in parts]).numpy()
        return cls(pixels, None if labels is None else labels.ravel(), np.full(len(pixels), is_test))

    @classmethod
    def digits(cls, size: int | None = None) -> Self:
        """scikit-learn's copy of the UCI digits, which have 8 × 8 pixels and 17 levels."""
        from sklearn.datasets import load_digits

        digits = load_digits()
        return cls.of(digits.images / 16, digits.target, False, size, "digits")

    def batch(self, rows: np.ndarray, device: str = "cpu") -> Tensor:
        return as_floats(torch.from_numpy(self.pixels[rows]).to(device))


def as_floats(pixels: Tensor) -> Tensor:
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels


def _resized(images: Tensor, size: int) -> Tensor:
    mode = "area" if size <= min(images.shape[2:]) else "bilinear"
    return functional.interpolate(images, size, mode=mode).clamp(0, 1)


def split(images: Images, test_share: float, validation_share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training, validation and test rows, shuffled. They are the same for every seed."""
    order = np.random.default_rng(0).permutation(len(images.pixels))
    is_test = images.is_test[order]
    if is_test.all() or not is_test.any():
        is_test = np.arange(len(order)) < max(1, round(test_share * len(order)))
    rest = order[~is_test]
    held = max(1, round(validation_share * len(rest)))
    if len(rest) <= held:
        raise UsageError(f"{len(order)} images are too few to train, validate and test on.")
    return rest[held:], rest[:held], order[is_test]


def augment(images: Tensor, config: AugmentConfig) -> Tensor:
    count, _, height, width = images.shape
    rows, columns = torch.arange(height), torch.arange(width)
    if config.flip:
        images = torch.where((torch.rand(count, 1, 1, 1) < 0.5).to(images.device), images.flip(3), images)
    if config.shift:
        padded = functional.pad(images, [config.shift] * 4).permute(0, 2, 3, 1)
        down, across = torch.randint(2 * config.shift + 1, (2, count, 1, 1))
        images = padded[torch.arange(count)[:, None, None], rows[:, None] + down, columns + across].permute(0, 3, 1, 2)
    if config.cutout:
        top, left = (torch.randint(max(1, side - config.cutout + 1), (count, 1, 1, 1)) for side in (height, width))
        down, across = rows[:, None] - top, columns - left
        inside = (down >= 0) & (down < config.cutout) & (across >= 0) & (across < config.cutout)
        images = images.masked_fill(inside.to(images.device), 0)
    return images
