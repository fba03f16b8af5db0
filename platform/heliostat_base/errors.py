"""Errors that are shown to the user as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """Bad input. The message names the field or file and says what to do; the exit status is 2."""


class InputMissing(UsageError):
    """A file, model or run that the config names cannot be had."""


class NeverFits(UsageError):
    """A trial needs more than the cluster can ever give."""


class StorageError(RuntimeError):
    """The home failed in mid-study, as when its disk is full. The exit status is 1."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about `word`: the nearest known words, or else all of them."""
    words = sorted(known)
    by_folded = {candidate.casefold(): candidate for candidate in words}
    nearest = [by_folded[match] for match in difflib.get_close_matches(word.casefold(), by_folded, n=3)]
    if nearest:
        return f" Did you mean {' or '.join(map(repr, nearest))}?"
    if not words:
        return ""
    return f" Known: {', '.join(words[:20])}{', …' if len(words) > 20 else ''}."
