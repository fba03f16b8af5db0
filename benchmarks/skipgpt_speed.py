#!/usr/bin/env python3
"""Time SkipGPT's gathered path beside the dense model and the masked path.

Give it saved models (the `model` artifact of a run), or nothing to tune routers at 25% and 40% first.
Exits with 1 unless prefill realises 80% of the counted FLOP saving and decoding is faster than dense.
"""

import argparse
import sys
from pathlib import Path

import torch
from skipgpt_timing import Speed, markdown, time_decoding, time_prefill

from heliostat_algorithms.skipgpt.base_model import Base
from heliostat_algorithms.skipgpt.comparison import Comparison
from heliostat_algorithms.skipgpt.config import SkipGPTConfig, TextConfig
from heliostat_algorithms.skipgpt.saving import Tuned
from heliostat_algorithms.skipgpt.text import make_windows, reference_text

PREFILL_TARGET = 0.8


def tune(base: Base, sparsity: float) -> Tuned:
    config = SkipGPTConfig(sparsity=sparsity, baselines=[])
    windows = make_windows(reference_text(), base.tokenizer(), config.window, config.text)
    return Comparison(config, base, windows).run().tuned


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("saved", nargs="*", type=Path, help="folders of saved SkipGPT models")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="what to tune if none is given")
    parser.add_argument("--prompt", type=int, default=512, help="tokens in a prefill")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()

    models = [Tuned.load(folder) for folder in arguments.saved]
    models = models or [tune(Base(name=arguments.model), sparsity) for sparsity in (0.25, 0.4)]
    speeds: dict[str, Speed] = {}
    met = True
    for tuned in models:
        base = tuned.card.base
        model, dense = tuned.apply_to(base.load()), base.load()
        held_out = make_windows(reference_text(), base.tokenizer(), arguments.prompt, TextConfig()).test
        prefill = time_prefill(model, dense, list(held_out[: arguments.rounds].split(1)), arguments.rounds)
        decoding = time_decoding(model, dense, held_out[:1, :256], prompt_length=min(64, arguments.prompt // 4))
        budget = f"{tuned.card.sparsity:.0%}"
        speeds |= {f"Prefill, {budget}": prefill, f"Decoding, {budget}": decoding}
        met &= prefill.realised >= PREFILL_TARGET and decoding.gathered_time < 1
    print(markdown(speeds))
    print(f"\n{torch.get_num_threads()} threads, fp32. Targets {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
