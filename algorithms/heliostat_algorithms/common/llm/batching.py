"""Which requests a local model takes together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from heliostat_algorithms.common.llm.calls import Request, shared_length

Batch = dict[str, Request]  # by key


def batches(requests: Batch, size: int) -> Iterator[Batch]:
    """Group requests into batches with the same choices and length limit, whose prompts start alike."""
    if size == 1:
        yield from ({key: request} for key, request in requests.items())
        return
    kinds = defaultdict(list)
    for key, request in sorted(requests.items(), key=lambda item: item[1].prompt):
        kinds[request.choices, request.max_tokens, request.chat].append(key)
    for keys in kinds.values():
        for start, end in pairwise([0, *_changes_of_prefix([requests[key].prompt for key in keys]), len(keys)]):
            for at in range(start, end, size):
                yield {key: requests[key] for key in keys[at : min(at + size, end)]}


def _changes_of_prefix(prompts: Sequence[str]) -> list[int]:
    """The places in sorted prompts where a batch that went on would lose a prefix worth half of a prompt."""
    shared = [0, *map(shared_length, pairwise(prompts)), 0]  # with the prompt before
    return [
        place
        for place in range(1, len(prompts))
        if max(shared[place - 1], shared[place + 1]) - shared[place] > len(prompts[place]) / 2
    ]
