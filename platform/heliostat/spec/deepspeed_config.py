"""DeepSpeed's settings, for a job's config. Importing this does not import DeepSpeed."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class DeepSpeedConfig(BaseModel):
    """How a training step is spread over workers and memory."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    zero_stage: int = Field(
        0,
        ge=0,
        le=3,
        description="What the workers divide: 0 nothing, 1 optimizer state, 2 also gradients, 3 also weights."
        " Above 0, a run resumes only with the same number of workers.",
    )
    precision: Literal["fp32", "bf16"] = Field(
        "fp32",
        description="Precision of the forward and backward passes; bf16 is usual on GPUs. The optimizer stays in fp32.",
    )
    micro_batch_size: int | None = Field(
        None,
        ge=1,
        description="Most examples in one pass of one worker; gradients accumulate up to the global batch."
        " By default a worker takes its whole share at once.",
    )

    def micro_batches(self, batch_size: int, rank: int, world_size: int) -> list[slice]:
        """This worker's passes, as slices of the global batch. All have the same length."""
        share, left_over = divmod(batch_size, world_size)
        if left_over or share < 1:
            raise ValueError(
                f"batch_size={batch_size} does not divide among {world_size} workers."
                f" Use a multiple of {world_size}, such as {(max(share, 0) + 1) * world_size}."
            )
        size = max(n for n in range(1, min(self.micro_batch_size or share, share) + 1) if share % n == 0)
        return [slice(start, start + size) for start in range(rank * share, (rank + 1) * share, size)]
