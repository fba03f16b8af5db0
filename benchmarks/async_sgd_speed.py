#!/usr/bin/env python3
"""Rounds per second on live actors beside a bare `ray.wait` loop, and replay time against the number of rounds.

Nothing sleeps, so the rates are those of the scheduling alone. Exits with 1 unless the live driver reaches 80% of the
bare loop and a round of the longest replay costs at most 1.3 times one of the shortest.
"""

import argparse
import statistics
import sys
import time

import numpy as np
import ray

from heliostat.cluster.connection import Cluster
from heliostat_algorithms.async_sgd.config import AsyncSGDConfig, ClusterConfig
from heliostat_algorithms.async_sgd.experiment import Experiment

LIVE_TARGET, REPLAY_TARGET = 0.8, 1.3


@ray.remote(num_cpus=0)
class Echo:
    def gradient(self, point: np.ndarray) -> np.ndarray:
        return point


def bare_rate(actors: list, rounds: int) -> float:
    point, began = np.ones(20), time.perf_counter()
    pending = {actor.gradient.remote(point): actor for actor in actors}
    for _ in range(rounds):
        (ready,), _ = ray.wait(list(pending))
        ray.get(ready)
        actor = pending.pop(ready)
        pending[actor.gradient.remote(point)] = actor
    return rounds / (time.perf_counter() - began)


def live_and_bare_rates(workers: int, rounds: int, turns: int) -> list[tuple[float, float]]:
    """The two loops take turns, so that both meet the same machine. The first turn warms them up."""
    cluster = ClusterConfig(workers=workers, job_seconds=0)
    config = AsyncSGDConfig(method="plain", lr=0.01, steps=rounds * (turns + 1), baselines=[], cluster=cluster)
    actors, rates = [Echo.remote() for _ in range(workers)], []
    with Experiment(config).driver as driver:
        for _ in range(turns + 1):
            bare, began = bare_rate(actors, rounds), time.perf_counter()
            driver.advance(driver.round + rounds)
            rates.append((rounds / (time.perf_counter() - began), bare))
    return rates[1:]


def replay_microseconds(rounds: int) -> float:
    """For each round, with 1,000 workers and every gradient used; the best of three."""
    cluster = ClusterConfig(workers=1000)
    config = AsyncSGDConfig(driver="simulated", method="plain", lr=1e-4, steps=rounds, baselines=[], cluster=cluster)
    trace, seconds = Experiment(config).driver.trace, []
    for _ in range(3):
        replay = Experiment(config, trace=trace).driver
        began = time.process_time()
        replay.advance(rounds)
        seconds.append(time.process_time() - began)
    return 1e6 * min(seconds) / rounds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=1000, help="in each turn")
    parser.add_argument("--turns", type=int, default=9)
    arguments = parser.parse_args()

    with Cluster(ignore_running=True) as cluster:
        cluster.connect()
        rates = live_and_bare_rates(arguments.workers, arguments.rounds, arguments.turns)
    shares = [live / bare for live, bare in rates]
    live, bare = (statistics.median(column) for column in zip(*rates, strict=True))
    share = statistics.median(shares)
    print(f"Live {live:,.0f} rounds/s, bare {bare:,.0f}: {share:.0%} ({min(shares):.0%} to {max(shares):.0%})")

    costs = {rounds: replay_microseconds(rounds) for rounds in (5_000, 50_000, 500_000)}
    for rounds, cost in costs.items():
        print(f"Replay of {rounds:,} rounds: {cost:.1f} µs a round")
    met = share >= LIVE_TARGET and costs[max(costs)] <= REPLAY_TARGET * costs[min(costs)]
    print(f"Targets {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
