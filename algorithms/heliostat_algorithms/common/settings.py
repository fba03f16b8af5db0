"""The base of every method's config, and the sections that several have."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def taken_from(cls, config: BaseModel, **changes: Any) -> Self:
        """This class's fields of a wider config. A job's own class is in a script, which Ray's tasks cannot import."""
        return cls(**config.model_dump(include=set(cls.model_fields)) | changes)


class AugmentConfig(Settings):
    flip: bool = Field(False, description="Mirror half of the training images.")
    shift: int = Field(0, ge=0, description="Move each by up to this many pixels.")
    cutout: int = Field(0, ge=0, description="Blank a square of this side in each.")
