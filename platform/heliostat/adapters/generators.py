"""The global random generators of Python, NumPy and torch."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wrapt import register_post_import_hook

from heliostat.spec.trees import plain_data

States = dict[str, Any]  # JSON data


def seed(number: int) -> None:
    """Seed Python's generator now, and NumPy's and torch's when they are imported."""
    random.seed(number)
    register_post_import_hook(lambda module: module.seed(number), "numpy.random")
    register_post_import_hook(lambda torch: torch.manual_seed(number), "torch")


def capture() -> States:
    states: States = {"python": random.getstate()}
    if module := sys.modules.get("numpy.random"):
        states["numpy"] = plain_data(module.get_state(legacy=False))
    if torch := sys.modules.get("torch"):
        states["torch"] = bytes(torch.get_rng_state().tolist()).hex()
        if torch.cuda.is_initialized():
            states["cuda"] = [bytes(torch.cuda.get_rng_state(index).tolist()).hex() for index in _gpus(torch)]
    return states


def restore(states: States) -> None:
    version, words, spare_gaussian = states["python"]
    random.setstate((version, tuple(words), spare_gaussian))
    if "numpy" in states:
        register_post_import_hook(lambda module: module.set_state(states["numpy"]), "numpy.random")
    if "torch" in states:
        register_post_import_hook(lambda torch: _restore_torch(torch, states), "torch")


@contextmanager
def undisturbed() -> Iterator[None]:
    """Restore the generators afterwards, so that the platform's own work does not shift the job's draws."""
    states = capture()
    try:
        yield
    finally:
        restore(states)


def _restore_torch(torch: Any, states: States) -> None:
    def as_tensor(digits: str) -> Any:
        return torch.frombuffer(bytearray.fromhex(digits), dtype=torch.uint8)

    torch.set_rng_state(as_tensor(states["torch"]))
    for index, digits in zip(_gpus(torch), states["cuda"], strict=False) if "cuda" in states else ():
        torch.cuda.set_rng_state(as_tensor(digits), index)


def _gpus(torch: Any) -> list[int]:
    """List the GPUs from the current one on, since a rank may have another index when it resumes."""
    count = torch.cuda.device_count()
    return [(torch.cuda.current_device() + offset) % count for offset in range(count)]
