"""Checkpoints as flat dictionaries of arrays, which NumPy saves without pickling."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

State = dict[str, np.ndarray]


def nest(prefix: str, state: State) -> State:
    return {f"{prefix}.{name}": value for name, value in state.items()}


def part(prefix: str, state: Mapping[str, np.ndarray]) -> State:
    """Return the part of a state that `nest` put under this prefix."""
    return {name.partition(".")[2]: value for name, value in state.items() if name.startswith(f"{prefix}.")}


class Stateful:
    """Saves the attributes named in `saved`: arrays, numbers, lists of numbers and other `Stateful` objects."""

    saved: ClassVar[tuple[str, ...]] = ()

    def state(self) -> State:
        state: State = {}
        for name in self.saved:
            value = getattr(self, name)
            state |= nest(name, value.state()) if isinstance(value, Stateful) else {name: np.array(value)}
        return state

    def restore(self, state: State) -> None:
        for name in self.saved:
            value = getattr(self, name)
            if isinstance(value, Stateful):
                value.restore(part(name, state))
            else:
                setattr(self, name, state[name] if isinstance(value, np.ndarray) else state[name].tolist())
