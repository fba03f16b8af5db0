"""Tell apart the data sets that a Trainer is asked to evaluate, so that a test set never ends the validation curve."""

from collections.abc import Sized
from typing import Any


class DataSets:
    """Numbers them as they come. The one that the Trainer validates on is the first."""

    def __init__(self) -> None:
        self._numbers: dict[Any, int] = {}
        self._kept: list[Any] = []  # or a later one could get the same id

    def number_of(self, given: Any, own: Any) -> int:
        """If the Trainer has no `own` set, the script may make its one anew for each call, so only its size tells."""
        if own is not None and _fingerprint(given) == _fingerprint(own):
            return 1
        by_size = own is None and isinstance(given, Sized) and not hasattr(given, "_fingerprint")
        key = ("size", len(given)) if by_size else _fingerprint(given)
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers) + 1 + (own is not None)
            self._kept.append(given)
        return self._numbers[key]


def _fingerprint(data: Any) -> Any:
    """Those of Hugging Face's `datasets` have one."""
    return getattr(data, "_fingerprint", None) or id(data)
