"""What training loops in torch share: seeds, a step, a schedule, data-parallel workers and their engine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

Item = TypeVar("Item")
Result = TypeVar("Result")


def seed_from(*numbers: int) -> int:
    """Mix some numbers, such as a seed and a step, into one seed."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def seed_of(*numbers: int) -> int:
    """As `seed_from`, but lists that differ only in zeros at the end give different seeds too."""
    return seed_from(len(numbers), *numbers)


def reseed(seed: int) -> None:
    """As `torch.manual_seed`, which formats a traceback for each kind of accelerator: longer than a small step."""
    (torch.manual_seed if torch.cuda.is_available() else torch.default_generator.manual_seed)(seed)


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor, lr: float | None = None) -> None:
    for group in optimizer.param_groups:
        group["lr"] = group["lr"] if lr is None else lr
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def cosine(lr: float, step: int, steps: int) -> float:
    return lr * (1 + math.cos(math.pi * step / steps)) / 2


@dataclass(frozen=True)
class Workers:
    """This process's place in torch.distributed's default group. With a count of 1 no group is needed."""

    rank: int = 0
    count: int = 1

    @classmethod
    def here(cls) -> Self:
        """The place that torch.distributed gives this process. Without a process group there is one worker."""
        return cls(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else cls()

    def share_of(self, total: int) -> range:
        return range(total * self.rank // self.count, total * (self.rank + 1) // self.count)

    def add_up(self, values: Tensor) -> Tensor:
        """Overwrites `values` with their sum over the workers."""
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def total(self, count: int, device: torch.device | str) -> int:
        return int(self.add_up(torch.tensor(count, device=device)))

    def join(self, values: Tensor, dim: int = 0) -> Tensor:
        """Every worker's `values`, which have one shape, in the order of the ranks."""
        if self.count == 1:
            return values
        parts = [torch.empty_like(values) for _ in range(self.count)]
        dist.all_gather(parts, values.contiguous())
        return torch.cat(parts, dim)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`[function(item) for item in items]` on every worker, with each computing its share."""
        if self.count == 1:
            return [function(item) for item in items]
        # Sharded weights need every worker in every pass, so a worker that runs out repeats the last item.
        starts = range(0, len(items), self.count)
        own = [function(items[min(start + self.rank, len(items) - 1)]) for start in starts]
        shares: list[Any] = [None] * self.count
        dist.all_gather_object(shares, own)
        return [shares[index % self.count][index // self.count] for index in range(len(items))]


ALONE = Workers()


class Engine(Protocol):
    """Runs a model's passes and updates. `heliostat.deepspeed.Engine` meets this protocol."""

    def __call__(self, *inputs: Any) -> Any: ...
    def descend(self, loss: Tensor) -> None:
        """One step along the mean of the workers' gradients."""

    def save(self, folder: Path) -> None: ...
    def load(self, folder: Path) -> None: ...
    def close(self) -> None: ...
