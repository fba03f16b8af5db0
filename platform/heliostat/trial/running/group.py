"""torch.distributed inside the attempts of a distributed job."""

import atexit
from typing import Any

# Votes go over gloo in a group of their own, so that they never wait for a GPU or come between a job's collectives.
_voters: list[Any] = []


def join_group(rank: int, world_size: int, gpu_index: int | None) -> None:
    """Choose this rank's GPU and join the process group, as a script under `torchrun` would."""
    import torch
    import torch.distributed as dist

    if gpu_index is not None:
        torch.cuda.set_device(gpu_index)
    backend = "gloo" if gpu_index is None else "nccl"
    if world_size == 1:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    else:
        dist.init_process_group(backend, rank=rank, world_size=world_size)
        _voters.append(dist.new_group(backend="gloo"))


def any_rank(world_size: int, *opinions: bool) -> list[bool]:
    """Wait for all ranks, and return for each opinion whether any of them holds it."""
    if world_size == 1:
        return list(opinions)
    import torch
    import torch.distributed as dist

    votes = torch.tensor([*opinions, False], dtype=torch.uint8, device="cpu")
    dist.all_reduce(votes, dist.ReduceOp.MAX, group=_voters[0])
    return [bool(vote) for vote in votes.tolist()[:-1]]
