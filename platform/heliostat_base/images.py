"""Pictures in any of Pillow's modes, as 8 bits of grey or RGB."""

import numpy as np
from PIL import Image


def grey_or_rgb(picture: Image.Image) -> Image.Image:
    """Convert to the mode L or RGB. Raises ValueError for pixels that are neither 8 or 16 bits nor floats."""
    if picture.mode.startswith(("I", "F")):  # which `convert` would clip
        picture = Image.fromarray(_as_bytes(np.asarray(picture)))
    return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    """Scale whole numbers of 16 bits, or floats in [0, 1] or [0, 255], to bytes."""
    lowest, highest = pixels.min(), pixels.max()
    is_float = pixels.dtype.kind == "f"
    if not (lowest >= 0 and highest <= (255 if is_float else 65_535)):
        raise ValueError(f"its pixels go from {lowest:g} to {highest:g}. Give 8 or 16 bits, or floats in [0, 1].")
    if not is_float:
        return (pixels >> 8).astype(np.uint8)
    return ((255 * pixels).round() if highest <= 1 else pixels).astype(np.uint8)
