"""Prefill and decoding speed of a routed model, beside the unwrapped model and the masked path."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from heliostat_algorithms.skipgpt.block import Routing
from heliostat_algorithms.skipgpt.model import SkipModel


@dataclass(frozen=True)
class Speed:
    """Times are shares of the dense model's: medians over rounds in which all three paths ran in turn."""

    parameters_skipped: float
    flops_saved: float
    dense_tokens_per_s: float
    masked_time: float
    gathered_time: float
    gathered_quartiles: tuple[float, float]

    @property
    def realised(self) -> float:
        """The share of the counted saving that shows on the clock."""
        return (1 - self.gathered_time) / self.flops_saved


@torch.no_grad()
def time_prefill(model: SkipModel, dense: Any, prompts: list[Tensor], rounds: int) -> Speed:
    """As `generate` does it: fill the cache, and take logits for the last token. Prompts take turns."""
    options = {"use_cache": True, "logits_to_keep": 1}
    gates = torch.cat([model(prompt, **options).gates for prompt in prompts], dim=1)
    length = prompts[0].shape[1]

    def run(path: str, turn: int) -> None:
        prompt = prompts[turn % len(prompts)]
        if path == "dense":
            dense(prompt, **options)
        else:
            model(prompt, routing=Routing(model.policy, gathered=path == "gathered"), **options)

    seconds = _take_turns(run, rounds, model.device)
    return _speed(model, gates, seconds, prompts[0].numel(), window=length, head_share=1 / length)


@torch.no_grad()
def time_decoding(model: SkipModel, dense: Any, text: Tensor, prompt_length: int, tokens_per_round: int = 8) -> Speed:
    """One token at a time after a prompt. All paths are fed the same `text`, so they do comparable work."""
    prompt, gates = text[:, :prompt_length], []
    caches = {
        path: (dense if path == "dense" else model)(prompt, use_cache=True, logits_to_keep=1).cache for path in _PATHS
    }

    def run(path: str, turn: int) -> None:
        start = prompt_length + turn * tokens_per_round
        for token in text[:, start : start + tokens_per_round].split(1, dim=1):
            if path == "dense":
                dense(token, cache=caches[path])
                continue
            output = model(token, routing=Routing(model.policy, path == "gathered"), cache=caches[path])
            if path == "gathered":
                gates.append(output.gates)

    seconds = _take_turns(run, (text.shape[1] - prompt_length) // tokens_per_round - 1, model.device)
    tokens = tokens_per_round * len(text)
    return _speed(model, torch.cat(gates, dim=2), seconds, tokens, window=prompt_length + text.shape[1], head_share=1)


_PATHS = ("dense", "gathered", "masked")


def _take_turns(run: Callable[[str, int], None], rounds: int, device: torch.device) -> list[dict[str, float]]:
    """Seconds by path for each round, after one that warms up. The order rotates to cancel drift."""

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    seconds: list[dict[str, float]] = [{} for _ in range(rounds + 1)]
    for turn, times in enumerate(seconds):
        for path in _PATHS[turn % 3 :] + _PATHS[: turn % 3]:
            start = now()
            run(path, turn)
            times[path] = now() - start
    return seconds[1:]


def _speed(
    model: SkipModel,
    gates: Tensor,
    seconds: list[dict[str, float]],
    tokens: int,
    *,
    window: int,
    head_share: float,
) -> Speed:
    rates = 1 - gates.double().mean((1, 2)).cpu().numpy()
    counted = model.costs.sparsity(rates, window=window, routed=True, head_share=head_share)
    low, middle, high = statistics.quantiles([each["gathered"] / each["dense"] for each in seconds], n=4)
    return Speed(
        parameters_skipped=counted.parameters,
        flops_saved=counted.flops,
        dense_tokens_per_s=tokens / statistics.median(each["dense"] for each in seconds),
        masked_time=statistics.median(each["masked"] / each["dense"] for each in seconds),
        gathered_time=middle,
        gathered_quartiles=(low, high),
    )


def markdown(speeds: dict[str, Speed]) -> str:
    columns = "Case,Parameters skipped,FLOPs saved,Dense tokens/s,Masked time,Gathered time,Saving realised"
    rows = [columns.split(","), ["---"] * 7]
    for case, speed in speeds.items():
        low, high = speed.gathered_quartiles
        counts = [f"{speed.parameters_skipped:.1%}", f"{speed.flops_saved:.1%}"]
        times = [f"{speed.masked_time:.2f}", f"{speed.gathered_time:.2f} ({low:.2f} to {high:.2f})"]
        rows.append([case, *counts, f"{speed.dense_tokens_per_s:.0f}", *times, f"{speed.realised:.0%}"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
