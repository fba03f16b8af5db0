#!/usr/bin/env python3
"""Time SkipGPT's routed and static models beside the dense model.

Give it the `routed` and `static` artifacts of trials, or nothing to make both with the default settings first.
Exits with 1 unless, at batch 1, every routed model realises 85% of its FLOP saving in prefill and 70% in decoding.
"""

import argparse
import copy
import sys
from pathlib import Path
from typing import Any

import torch
from skipgpt_profile import profile_decoding, profile_table
from skipgpt_timing import Candidate, markdown, time_decoding, time_prefill

from heliostat_algorithms.skipgpt.base_model import Base
from heliostat_algorithms.skipgpt.comparison import Comparison
from heliostat_algorithms.skipgpt.config import SkipGPTConfig, TextConfig
from heliostat_algorithms.skipgpt.gates import DENSE
from heliostat_algorithms.skipgpt.model import SkipModel
from heliostat_algorithms.skipgpt.pretrained import as_pretrained
from heliostat_algorithms.skipgpt.saving import Card, Tuned, load
from heliostat_algorithms.skipgpt.text import make_windows, reference_text

TARGETS = {"Prefill": 0.85, "Decoding": 0.7}
DECODED_TOKENS = 384  # over all rows of a batch, and at most 128 a row


def routed(tuned: Tuned) -> Candidate:
    gated = tuned.apply_to(tuned.card.base.load())
    return Candidate(as_pretrained(gated, tuned.card), gated)


def fixed(model: Any) -> Candidate:
    # A second set of modules over the same weights, so that the one that is timed has no gates.
    gated = SkipModel(copy.deepcopy(model, {id(each): each for each in model.parameters()}))
    gated.policy = DENSE
    return Candidate(model, gated)


def read(folder: Path) -> Candidate:
    return routed(Tuned.load(folder)) if (folder / Card.FILE).is_file() else fixed(load(folder)[0])


def make(base: Base) -> dict[str, Candidate]:
    config = SkipGPTConfig(baselines=["static"])
    outcome = Comparison(
        config, base, make_windows(reference_text(), base.tokenizer(), config.window, config.text)
    ).run()
    return {"routed": routed(outcome.tuned), "static": fixed(outcome.static)}


def share_weights(model: Any, dense: Any) -> None:
    """Point the weights that equal the dense model's at its memory.

    Two copies of a matrix can be read at speeds that differ by 6%, which is a third of the saving to be measured.
    """
    theirs = dict(dense.named_parameters())
    for name, weight in model.named_parameters():
        if name in theirs and torch.equal(weight, theirs[name]):
            weight.data = theirs[name].data


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("saved", nargs="*", type=Path, help="folders of saved models")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="the dense model")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--prompt", type=int, default=512, help="tokens in a prefill, over all rows of the batch")
    parser.add_argument("--rounds", type=int, default=15, help="of prefill")
    parser.add_argument("--threads", type=int, default=1, help="with one, CPU time is measured")
    parser.add_argument("--profile", action="store_true", help="also divide a decoding step's time among operators")
    arguments = parser.parse_args()
    if arguments.profile and arguments.threads > 1:
        parser.error("--profile reads one thread's CPU time, so it needs --threads 1")

    base = Base(name=arguments.model)
    candidates = {str(folder): read(folder) for folder in arguments.saved} or make(base)
    dense = fixed(base.load())
    for each in candidates.values():
        share_weights(each.served, dense.served)
    beside = (candidates, dense.served, dense.gated.costs)
    text = make_windows(reference_text(), base.tokenizer(), arguments.prompt, TextConfig()).test
    torch.set_num_threads(arguments.threads)
    cases, profiles = {}, {}
    for batch in arguments.batches:
        prompts = list(text[: 2 * batch, : arguments.prompt // batch].split(batch))
        cases[f"Prefill, batch {batch}"] = time_prefill(*beside, prompts, arguments.rounds)
        decoded = text[:batch, : 32 + min(DECODED_TOKENS // batch, 128)]
        cases[f"Decoding, batch {batch}"] = time_decoding(*beside, decoded, prompt_length=32)
        if arguments.profile:
            models = {name: each.served for name, each in ({"dense": dense} | candidates).items()}
            found = profile_decoding(models, decoded[:, :64], prompt_length=32)
            profiles |= {f"{name}, batch {batch}": profile for name, profile in found.items()}
    met = all(
        speed.realised >= target
        for case, target in TARGETS.items()
        for name, speed in cases.get(f"{case}, batch 1", {}).items()
        if candidates[name].gated.policy != DENSE
    )
    print(markdown(cases))
    if profiles:
        print(f"\n{profile_table(profiles)}")
    print(f"\n{arguments.threads} threads, fp32. Targets {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
