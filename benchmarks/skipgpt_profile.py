"""Where the time of a decoding step goes, by kind of operator, on one CPU thread."""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from heliostat_algorithms.skipgpt.saving import is_bypass, is_router

_BLOCKS, _HEAD, _GATES = "Block products", "Head product", "Router and bypass products"
_ATTENTION, _SMALL, _PYTHON = "Attention kernel", "Small operators", "Python"
_PRODUCTS = ("linear", "addmm", "addmv", "mm", "mv", "dot")


class _Stopwatch(TorchFunctionMode):
    """Adds up CPU time by kind of operator. PyTorch's own profiler reads the wall clock, which other programs move."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.seconds: Counter[str] = Counter()
        weights = model.state_dict().items()
        self._kinds = {each.data_ptr(): _GATES for name, each in weights if is_router(name) or is_bypass(name)}
        self._kinds[model.get_output_embeddings().weight.data_ptr()] = _HEAD

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.thread_time()
        result = function(*args, **(kwargs or {}))
        seconds = time.thread_time() - start
        if function.__name__ in _PRODUCTS:
            known = (self._kinds.get(each.data_ptr()) for each in args if isinstance(each, Tensor))
            kind = next(filter(None, known), _BLOCKS)
        else:
            kind = _ATTENTION if function.__name__ == "scaled_dot_product_attention" else _SMALL
        if function.__name__ != "__get__":  # reading a shape costs less than timing it
            self.seconds[kind] += seconds  # type: ignore[assignment]
        return result


@torch.no_grad()
def profile_decoding(models: Mapping[str, Any], text: Tensor, prompt_length: int) -> dict[str, dict[str, float]]:
    """Return each model's median milliseconds a step, by kind. Python's are what an unwatched step takes besides."""
    caches = {name: model(text[:, :prompt_length], use_cache=True).cache for name, model in models.items()}
    watches = {name: _Stopwatch(model) for name, model in models.items()}
    steps: dict[str, list[dict[str, float]]] = {name: [] for name in models}
    for place in range(prompt_length, text.shape[1] - 1, 2):
        for name, model in models.items():
            start = time.thread_time()
            model(text[:, place, None], cache=caches[name])
            whole = time.thread_time() - start
            with watches[name] as watch:
                watch.seconds.clear()
                model(text[:, place + 1, None], cache=caches[name])
            steps[name].append({**watch.seconds, _PYTHON: whole - watch.seconds.total()})
    kinds = (_BLOCKS, _HEAD, _GATES, _ATTENTION, _SMALL, _PYTHON)
    return {
        name: {kind: 1000 * statistics.median(step.get(kind, 0) for step in taken) for kind in kinds}
        for name, taken in steps.items()
    }


def profile_table(profiles: Mapping[str, Mapping[str, float]]) -> str:
    kinds = list(next(iter(profiles.values())))
    rows = [["Milliseconds a step", *kinds], ["---"] * (len(kinds) + 1)]
    rows += [[name, *(f"{profile[kind]:.1f}" for kind in kinds)] for name, profile in profiles.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
