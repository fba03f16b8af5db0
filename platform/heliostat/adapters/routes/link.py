"""A program's side of its trial: where the adapters send its values and ask for checkpoints."""

import os
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from heliostat.spec.routes import Route

RUN = ""  # the first part of a writer that is no folder


@dataclass
class Link:
    """`tell` and `ask` are those of the attempt's channel to its supervisor."""

    tell: Callable[..., None]
    ask: Callable[..., Any]
    before_pause: Callable[[], None] = lambda: None
    trainings: int = 0  # calls of a Trainer so far
    steps_before: int = 0  # those of the calls that have ended, so that the steps of the next one follow them

    def log(
        self,
        route: Route,
        step: int | None,
        metrics: Mapping[Any, Any],
        writer: tuple[str, ...] = (),
        open_ones: Collection[tuple[str, ...]] = (),
    ) -> None:
        """Record the numbers among `metrics`. Without a step, each follows the last of its name.

        `writer` is the folder or the run that they went to, and `open_ones` are those that are open beside it.
        """
        if is_first_rank() and (numbers := dict(scalars(metrics))):
            step = None if step is None else int(step)
            self.tell("adapted", int(route), step, time.time(), numbers, writer, open_ones)


def run_as_writer(run_id: Any, name: Any) -> tuple[str, ...]:
    """A run goes by its id, since a child process that joins it may not know its name."""
    return RUN, str(run_id), str(name or "")


def scalars(metrics: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield the single numbers of a nested mapping, named `outer/inner`. Other tools also take text and pictures."""
    for name, value in metrics.items():
        if isinstance(value, Mapping):
            yield from scalars(value, f"{prefix}{name}/")
        elif not isinstance(value, str | bytes):
            with suppress(TypeError, ValueError, RuntimeError, OverflowError):
                yield f"{prefix}{name}", float(value.item() if hasattr(value, "item") else value)


def process_group() -> Any:
    """Return `torch.distributed` if this process is one of several ranks."""
    group = sys.modules.get("torch.distributed")
    is_up = group and hasattr(group, "get_world_size") and group.is_initialized()
    return group if group and is_up and group.get_world_size() > 1 else None


def is_first_rank() -> bool:
    if group := process_group():
        return group.get_rank() == 0
    return os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0")) in ("0", "-1")


def from_first_rank(compute: Callable[[], Any]) -> Any:
    """Return on every rank what the first one computes."""
    shared = [compute() if is_first_rank() else None]
    if group := process_group():
        group.broadcast_object_list(shared)
    return shared[0]
