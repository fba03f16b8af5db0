"""Keep a process on its trial's GPUs, though its script or a shell sets `CUDA_VISIBLE_DEVICES=0`.

That would put every trial of a node on one card, which may be someone else's.
"""

from __future__ import annotations

import os

VISIBLE = "CUDA_VISIBLE_DEVICES"
HELD = "HELIOSTAT_CARDS"  # the variable that lists the trial's cards


def among_held(wanted: str, held: str) -> str:
    """Return the trial's cards that stand for those wanted. Its own stay as they are, and so does asking for none."""
    names, cards = wanted.replace(",", " ").split(), held.replace(",", " ").split()
    if set(names) <= set(cards) or names[0].startswith("-"):
        return wanted
    first = int(names[0]) if names[0].isdecimal() else 0
    return ",".join(cards[(first + place) % len(cards)] for place in range(min(len(names), len(cards))))


def install() -> None:
    if (held := os.environ.get(HELD)) is None:
        return
    environment = type(os.environ)
    put = environment.__setitem__

    def put_held(variables: os._Environ[str], name: str, value: str) -> None:
        put(variables, name, among_held(value, held) if name == VISIBLE and isinstance(value, str) else value)

    environment.__setitem__ = put_held  # type: ignore[method-assign]
    os.environ[VISIBLE] = os.environ.get(VISIBLE, held)
