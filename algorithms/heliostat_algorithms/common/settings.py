"""The base of every method's config, and the sections that several have."""

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class AugmentConfig(Settings):
    flip: bool = Field(False, description="Mirror half of the training images.")
    shift: int = Field(0, ge=0, description="Move each by up to this many pixels.")
    cutout: int = Field(0, ge=0, description="Blank a square of this side in each.")
