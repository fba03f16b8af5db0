"""The JSON file that says what a saved model is."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from heliostat_base.errors import UsageError

Card = TypeVar("Card", bound=BaseModel)


def read_card(kind: type[Card], path: Path, expected: str) -> Card:
    try:
        return kind.model_validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise UsageError(f"{path.parent} is not {expected}: {error}") from None
