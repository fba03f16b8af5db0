"""Refusing bad input."""

from collections.abc import Iterator
from contextlib import contextmanager

from heliostat_base.errors import UsageError

InputError = UsageError


@contextmanager
def refusing(problem: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn these kinds of exception into a `UsageError` that says `problem`, a colon, and their own message."""
    try:
        yield
    except kinds as error:
        raise UsageError(f"{problem}: {error}") from error
