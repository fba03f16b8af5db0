"""The loss, the network and the optimiser."""

from typing import Literal, Self

from pydantic import Field, model_validator

from heliostat_algorithms.common.settings import Settings


class GFlowNetSettings(Settings):
    loss: Literal["db", "sdb", "tb", "soft_q"] = Field(
        "db", description="The loss: detailed balance, its stable form, trajectory balance, or soft Q."
    )
    scale: Literal["log", "flow"] = Field("log", description="Whether db and sdb compare log flows or flows.")
    penalty: float = Field(1e-3, ge=0, description="Weight λ of a state's flow. More gives shorter walks, and bias.")
    backward: Literal["learned", "fixed"] = Field(
        "learned", description="The backward policy. A fixed one is uniform over parents, and needs no penalty."
    )
    normalise_reward: bool = Field(True, description="Scale the reward to a mean near 1, since λ acts on its scale.")
    stable_epsilon: float = Field(
        1.0, gt=0, description="ε in sdb's loss log(1 + εΔ²) (1 + ηF). Higher damps large errors more."
    )
    stable_eta: float = Field(
        1e-3, ge=0, description="η in sdb's loss log(1 + εΔ²) (1 + ηF). Higher favours large flows."
    )

    hidden: int = Field(64, ge=1, description="Units in each of the two hidden layers. 64 to 256 is usual.")
    lr: float = Field(3e-3, gt=0, description="Learning rate of Adam. 1e-3 to 3e-3 is usual.")
    log_z_lr: float = Field(3e-2, gt=0, description="Learning rate of log Z. About ten times lr is usual.")
    log_z_offset: float = Field(0.0, description="log Z starts this far from the log of the number of first states.")
    decay_steps: int | None = Field(
        None, ge=1, description="Both learning rates fall linearly to 0 over this many updates."
    )
    batch_size: int = Field(64, ge=1, description="Walks in an update. 16 to 512 is usual.")
    updates_per_iteration: int = Field(50, ge=1, description="Updates in an RLlib iteration, which logs once.")
    logged_share: float = Field(
        0.5, gt=0, le=1, description="Share of a batch taken from logged walks, if there are any."
    )
    max_mean_length: float | None = Field(
        None, gt=1, description="The trial diverges once the mean walk is longer than this."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.loss == "soft_q" and self.backward != "fixed":
            raise ValueError("loss=soft_q takes its rewards from the backward policy, and so needs backward=fixed")
        if self.loss in ("tb", "soft_q") and self.scale != "log":
            raise ValueError(f"loss={self.loss} has only the log scale")
        return self
