"""What a claims file is written with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from heliostat.claims.findings import Finding


class Arm:
    """One study. The keywords are those of `Job.run`; a value may be a `Dataset`.

    With `gpus`, the claim is `not run` on a cluster that lacks them.
    """

    def __init__(self, **options: Any) -> None:
        self.options = options


@dataclass(frozen=True)
class Claim:
    """What the decorator `claim` makes of a check."""

    check: Callable[..., Finding]
    statement: str
    source: Literal["paper", "ours"]
    gated: bool
    setting: str
    published: str
    scale: str
    arms: Mapping[str, Arm | Callable[..., Arm]] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.check.__name__


def claim(
    statement: str,
    *,
    arms: Mapping[str, Arm | Callable[..., Arm]],
    source: Literal["paper", "ours"] = "ours",
    gated: bool = False,
    setting: str = "",
    published: str = "",
    scale: str = "default",
) -> Callable[[Callable[..., Finding]], Claim]:
    """Turn a function of study results, one keyword for each arm, into a claim.

    Args:
        arms: The studies needed, in order. An arm may be a function of the results before it, so that
            one arm can tune and the next can report on other seeds.
        source: Whose statement it is.
        gated: Whether a correct implementation meets it at this scale. If it does not hold, the exit status is 1.
        setting: The model, data and sizes, in words.
        published: The paper's figure.
        scale: Claims of a scale other than `default` run on request.
    """
    return lambda check: Claim(check, statement, source, gated, setting, published, scale, arms)
