#!/usr/bin/env python3
"""How near the features' gradient comes to fp16's limit as the labels grow, under the Renee-style head.

That gradient is a sum over all labels. The features are MiniLM's for the built-in texts, each with five random labels,
and the rate rises as in the first steps of a warm-up over 1,000 steps to 0.05.
"""

import argparse
import math

import numpy as np
import torch

from heliostat_algorithms.elmo.config import EncoderConfig, HeadConfig
from heliostat_algorithms.elmo.dataset import read_phenotypes
from heliostat_algorithms.elmo.encoder import Encoder
from heliostat_algorithms.elmo.head import Pairs, fastest_chunk
from heliostat_algorithms.elmo.renee import ReneeHead

BATCH, FP16_LARGEST = 64, torch.finfo(torch.float16).max


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, nargs="+", default=[300, 3_000, 30_000, 300_000])
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()

    generator, (texts, _) = np.random.default_rng(0), read_phenotypes()
    encoder = Encoder.load("sentence-transformers/all-MiniLM-L6-v2", EncoderConfig())
    features = encoder.embed(generator.choice(texts, 256, replace=False))
    print(
        "| Labels | Largest gradient | Largest loss scale that fits | Steps lost to overflow |\n" + "| --- " * 4 + "|"
    )
    for labels in arguments.labels:
        config, chunk = HeadConfig(format="renee", start="xavier"), fastest_chunk(encoder.width, BATCH, "cpu")
        head, largest, lost = ReneeHead(config, labels, encoder.width, chunk_labels=chunk), 0.0, 0
        for step in range(1, arguments.steps + 1):
            tags = np.concatenate([generator.choice(labels, 5, replace=False) for _ in range(BATCH)])
            positives, rows = Pairs(np.arange(BATCH).repeat(5), tags), generator.choice(len(features), BATCH)
            lost += head.step(features[rows], positives, 0.05 * step / 1000, step).feature_gradient is None
            largest = max(largest, head.largest_gradient)
        scale = 2 ** math.floor(math.log2(FP16_LARGEST / largest))
        print(f"| {labels:,} | {largest:,.1f} | {scale:,} | {lost} of {arguments.steps} |")


if __name__ == "__main__":
    main()
