"""Ranking's claims, all on simulated judges at delta = 0.05. Costs are mean queries, without the audit."""

from functools import partial
from typing import Any

import numpy as np
from scipy.stats import binomtest

from heliostat.claims import Arm, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import Interval

REPEATS = 200


def simulated(setting: str, items: Any, judges: Any, methods: list[str], seeds: int = 1, **values: Any) -> Arm:
    simulation = {"setting": setting, "items": items, "judges": judges, "repeats": values.pop("repeats", 1)}
    common = {"method": methods[0], "baselines": methods[1:], "queries": 10**15, "audit": 0, "simulation": simulation}
    return Arm(values=common | values, seeds=seeds)


ONE_PAIR = simulated("flat", 2, "16,64,256", ["rmo_wst", "probe_rank"], repeats=REPEATS)
BETTING = simulated("flat", 2, "16,64", ["betting", "rmo_wst"], repeats=REPEATS)
EQUAL = simulated("equal", 2, 16, ["rmo_wst", "probe_rank", "betting"], repeats=REPEATS)
FLAT = simulated("flat", 10, 64, ["rmo_wst", "probe_rank", "rmo_sst", "iir", "ada_iir", "binary_insertion"], seeds=10)
ADJACENT = simulated("adjacent", 10, 16, ["rmo_wst", "binary_insertion", "all_pairs", "rmo_sst"], seeds=5)
GROWTH = simulated("flat", "16,64", 4, ["rmo_wst", "rmo_sst"], seeds=3)
CONTRARIAN = simulated("contrarian", 2, 16, ["betting", "pooled_betting"], repeats=REPEATS, audit=600)
MIXED = simulated("mixed", 8, 12, ["betting"], repeats=10, price_aware="false,true", share_quality="false,true")

ON_ONE_PAIR = "Simulated: one pair, one useful judge among 16, 64 and 256, 200 repeats"
ON_BETTING = "Simulated: one pair, one useful judge among 16 and 64, 200 repeats each"
ON_GROWTH = "Simulated: 16 and 64 items, one useful judge among 4, 3 seeds"

on_one_pair = partial(claim, setting=ON_ONE_PAIR, arms={"study": ONE_PAIR})
on_flat = partial(claim, setting="Simulated: 10 items, one useful judge among 64, 10 seeds", arms={"study": FLAT})
on_growth = partial(claim, gated=True, source="paper", setting=ON_GROWTH, arms={"study": GROWTH})
on_betting = partial(claim, setting=ON_BETTING, arms={"study": BETTING})


def cost(study: StudyResult, method: str) -> float:
    return float(study.values(f"{method}/queries").mean())


def costs(study: StudyResult, method: str, swept: str) -> np.ndarray:
    configs = sorted(study.configs, key=lambda config: config.config["simulation"][swept])
    return np.array([config.mean(f"{method}/queries") for config in configs])


def listed(values: np.ndarray) -> str:
    return " / ".join(f"{value:,.0f}" if value < 1e5 else f"{value:.2g}" for value in values)


def slope(study: StudyResult, method: str) -> float:
    return float(np.polyfit(np.log([16, 64, 256]), np.log(costs(study, method, "judges")), 1)[0])


def rate(study: StudyResult, metric: str) -> Interval:
    """A metric's rate over all repeats of the study, with the exact binomial interval."""
    repeats = REPEATS * len(study.trials)
    count = round(REPEATS * sum(trial.metrics[metric] for trial in study.trials))
    low, high = binomtest(count, repeats).proportion_ci()
    return Interval(count / repeats, low, high, repeats)


@on_one_pair(
    "RMO's cost grows about linearly with the judges (log-log slope)",
    gated=True,
    source="paper",
    published="hardness M / sum of squared gaps (definition unverified)",
)
def linear_in_judges(study: StudyResult) -> Finding:
    return Finding.below(slope(study, "rmo_wst"), 1.3, listed(costs(study, "rmo_wst", "judges")))


@on_one_pair("Pooling's cost grows about quadratically with the judges", gated=True)
def pooling_is_quadratic(study: StudyResult) -> Finding:
    return Finding.above(slope(study, "probe_rank"), 1.7, listed(costs(study, "probe_rank", "judges")))


@on_flat("RMO-WST and RMO-SST are each 50 times cheaper than Probe-Rank and IIR (the lower ratio)", gated=True)
def cheaper_than_pooling(study: StudyResult) -> Finding:
    each = {name: cost(study, name) for name in ("rmo_wst", "probe_rank", "rmo_sst", "iir", "ada_iir")}
    note = "{rmo_wst:.2g} against {probe_rank:.2g}; {rmo_sst:.2g} against {iir:.2g}; Ada-IIR {ada_iir:.2g}"
    ratio = min(each["probe_rank"] / each["rmo_wst"], each["iir"] / each["rmo_sst"])
    return Finding.above(ratio, 50, note.format_map(each))


@on_flat("Each method finds the true order in 9 of 10 trials (the worst)", gated=True)
def orders_are_exact(study: StudyResult) -> Finding:
    methods = [FLAT.options["values"]["method"], *FLAT.options["values"]["baselines"]]
    return Finding.within(min(study.values(f"{name}/exact").sum() for name in methods), 9, 10)


@claim(
    "Under weak transitivity RMO-WST is 10 times cheaper than binary insertion, all pairs and RMO-SST",
    gated=True,
    source="paper",
    setting="Simulated: 10 items, 16 judges, only neighbours easy, 5 seeds",
    published="its bound sums over adjacent pairs only",
    arms={"study": ADJACENT},
)
def only_neighbours_matter(study: StudyResult) -> Finding:
    others = np.array([cost(study, name) for name in ("binary_insertion", "all_pairs", "rmo_sst")])
    ours = cost(study, "rmo_wst")
    return Finding.above(others.min() / ours, 10, f"{ours:,.0f} against {listed(others)}")


@on_growth(
    "With 4 times the items, RMO-WST costs 12 times as much or more", published="N x the sum over adjacent pairs"
)
def wst_is_quadratic(study: StudyResult) -> Finding:
    few, many = both = costs(study, "rmo_wst", "items")
    return Finding.above(many / few, 12, listed(both))


@on_growth("With 4 times the items, RMO-SST costs at most 8 times as much", published="log N x the sum over items")
def sst_is_nearly_linear(study: StudyResult) -> Finding:
    few, many = both = costs(study, "rmo_sst", "items")
    return Finding.below(many / few, 8, listed(both))


@on_flat("RMO-SST is cheaper than binary insertion (ratio)")
def sst_beats_binary_insertion(study: StudyResult) -> Finding:
    return Finding.below(cost(study, "rmo_sst") / cost(study, "binary_insertion"), 1)


@claim(
    "With equal judges RMO is no dearer than pooling (ratio)",
    setting="Simulated: one pair, 16 judges right at 0.6, 200 repeats",
    arms={"study": EQUAL},
)
def equal_judges(study: StudyResult) -> Finding:
    ours, pooled, betting = (cost(study, name) for name in ("rmo_wst", "probe_rank", "betting"))
    return Finding.below(ours / pooled, 1, f"{ours:,.0f} against {pooled:,.0f}; betting {betting:,.0f}")


@on_betting("Betting is 1.5 times cheaper than RMO's test (the lower ratio)", gated=True)
def betting_is_cheaper(study: StudyResult) -> Finding:
    betting, rmo = costs(study, "betting", "judges"), costs(study, "rmo_wst", "judges")
    return Finding.above((rmo / betting).min(), 1.5, f"{listed(betting)} against {listed(rmo)}")


@on_betting("Betting's error rate is not significantly above delta (lower end of its interval)", gated=True)
def betting_keeps_its_promise(study: StudyResult) -> Finding:
    errors = rate(study, "betting/wrong")
    return Finding.below(errors.low or 0.0, 0.05, f"the rate is {errors}")


@claim(
    "With a contrarian judge, a wrong order passes the audit in under a fifth of repeats",
    gated=True,
    setting="Simulated: one pair, 15 judges right at 0.6 and one at 0.05, 200 repeats",
    arms={"study": CONTRARIAN},
)
def audit_catches_a_contrarian(study: StudyResult) -> Finding:
    wrong = rate(study, "betting/wrong").mean
    pooled = rate(study, "pooled_betting/wrong").mean
    note = f"wrong before the audit in {wrong:.0%}; pooled betting is wrong in {pooled:.1%}"
    return Finding.below(rate(study, "betting/misled"), 0.2, note)


@claim(
    "Choosing judges by price and by their record saves dollars (ratio)",
    setting="Simulated: 8 items, 12 judges of mixed quality and price, 10 repeats",
    arms={"study": MIXED},
)
def choice_of_judges_saves(study: StudyResult) -> Finding:
    dollars = {(c.config["price_aware"], c.config["share_quality"]): c.mean("betting/dollars") for c in study.configs}
    neither, record, price, both = (dollars[key] for key in sorted(dollars))
    return Finding.below(both / neither, 1, f"price alone {price / neither:.2f}, record alone {record / neither:.2f}")
