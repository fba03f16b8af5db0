"""The base of every method's config, the sections that several have, and the code that a config names."""

import pkgutil
from collections.abc import Collection, Hashable, Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from heliostat_algorithms.common.errors import refusing


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def taken_from(cls, config: BaseModel, **changes: Any) -> Self:
        """Take this class's fields from a job's wider config, whose own class Ray's tasks cannot import."""
        return cls(**config.model_dump(include=set(cls.model_fields)) | changes)


class AugmentConfig(Settings):
    flip: bool = Field(False, description="Mirror half of the training images.")
    shift: int = Field(
        0, ge=0, description="Move each training image by up to this many pixels. 4 is usual at 32 × 32."
    )
    cutout: int = Field(
        0, ge=0, description="Blank a square of this side in each training image. Half its side is usual."
    )


class AgentConfig(Settings):
    """The fields that reinforcement-learning jobs share."""

    env: str = Field("CartPole-v1", description="A Gymnasium id, envpool/ID, or your factory as module:attribute.")
    env_args: dict[str, Any] = Field({}, description="Keyword arguments for the environment or its factory.")
    runners: int = Field(0, ge=0, description="Remote env runners. With 0, the trial's own process samples.")
    evaluation_episodes: int = Field(16, ge=1, description="Episodes in each evaluation. 10 to 100 is usual.")
    evaluations: int = Field(5, ge=1, description="Evenly spaced evaluations, each with a checkpoint.")
    max_episode_steps: int = Field(10_000, ge=1, description="Where whole episodes are collected, cut them here.")


def checked_name(name: str, built_in: Collection[str]) -> str:
    """Return a field's value if it is one of the built-in names or has the form `module:attribute`."""
    if name not in built_in and not all(name.partition(":")):
        raise ValueError(f"{name!r} must be {', '.join(built_in)} or module:attribute")
    return name


def refuse_repeats(baselines: Sequence[Hashable]) -> None:
    if len(set(baselines)) < len(baselines):
        raise ValueError("a baseline is listed twice")


def resolve(field: str, name: str) -> Any:
    """Import the function or class that a config's field names as `module:attribute`."""
    with refusing(f"{field}: cannot load {name}", ImportError, AttributeError, ValueError):
        return pkgutil.resolve_name(name)
