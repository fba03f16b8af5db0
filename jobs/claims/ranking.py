"""Ranking's claims, at delta = 0.05. Costs are queries without the audit, and a ratio is taken seed by seed."""

import csv
import gzip
import json
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval, paired_interval, share_interval
from heliostat.storage.home import DEFAULT_HOME, Home

PANDALM = Dataset(
    "pandalm/testset.jsonl.gz",
    how="Save data/testset-v1.json of github.com/WeOpenML/PandaLM as gzipped JSON lines, with the verdicts of the "
    "two files beside it as gpt_result and pandalm_result.",
)
PANDALM_JUDGES = ("annotator1", "annotator2", "annotator3", "gpt_result", "pandalm_result")
FIRST_SEED = 1000  # the method and the bounds were developed on lower seeds
POINTS_FOR_FIRST = {"1": 1.0, "2": 0.0, "0": 0.5, "Tie": 0.5}


def simulated(setting: str, items: Any, judges: Any, methods: list[str], seeds: int = 5, **values: Any) -> Arm:
    simulation = {"setting": setting, "items": items, "judges": judges, "repeats": values.pop("repeats", 1)}
    common = {"method": methods[0], "baselines": methods[1:], "queries": 10**15, "audit": 0, "simulation": simulation}
    return Arm(values=common | values, seeds=seeds, first_seed=FIRST_SEED)


def pandalm() -> Arm:
    """Replay PandaLM's verdicts as a battle log. The true order is by points in the whole log."""
    log, points, games = [], Counter[str](), Counter[str]()
    with gzip.open(PANDALM.locate(Home.open()), "rt", encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            first, second = row["cmp_key"].split("_")
            for judge in PANDALM_JUDGES:
                if (score := POINTS_FOR_FIRST.get(str(row[judge]))) is not None:
                    log.append((first, second, {1.0: first, 0.0: second, 0.5: "tie"}[score], judge, row["idx"]))
                    points.update({first: round(2 * score), second: round(2 - 2 * score)})
                    games.update([first, second])
    path = (Home.open().root.local or Path(DEFAULT_HOME).expanduser()) / "data" / "pandalm" / "battles.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("model_a", "model_b", "winner", "judge", "question_id"), *log])
    truth = sorted(games, key=lambda model: -points[model] / games[model])
    values = {"queries": 300, "audit": 0, "baselines": ["bradley_terry"], "simulation": {"repeats": 100}}
    return Arm(values={"data": str(path), "truth": truth, **values}, seeds=12, first_seed=FIRST_SEED)


ON_FLAT = ["rmo_wst", "probe_rank", "rmo_sst", "iir", "ada_iir", "binary_insertion"]
DEFAULT = simulated("mixed", 8, 12, ["focused", "betting"], seeds=8, repeats=5)
ANY_PRICE = simulated("mixed", 8, 12, ["focused"], seeds=8, repeats=5, price_aware=False)
EQUAL_ITEMS = simulated("coins", 2, 4, ["focused", "betting"], seeds=4, repeats=250, queries=200)
LAX = simulated("coins", 2, 4, ["focused"], seeds=1, repeats=200, queries=200, delta=0.5)
WHOLE = simulated("mixed", 4, 6, ["focused"], seeds=4, repeats=50)
LAX_WHOLE = simulated("coins", 4, 6, ["focused"], seeds=1, repeats=50, queries=400, delta=0.9)
EQUAL_PANEL = simulated("equal", 8, 16, ["focused", "pooled_betting", "betting"], repeats=2)
SPECIALISTS = simulated("adjacent", 8, 16, ["focused", "betting"])
ONE_PAIR = simulated("flat", 2, "16,64,256", ["rmo_wst", "probe_rank"], seeds=4, repeats=50)
BETTING = simulated("flat", 2, "16,64", ["betting", "rmo_wst"], seeds=4, repeats=50)
EQUAL = simulated("equal", 2, 16, ["rmo_wst", "probe_rank"], seeds=4, repeats=50)
FLAT = simulated("flat", 10, 64, ON_FLAT, seeds=10)
ADJACENT = simulated("adjacent", 10, 16, ["rmo_wst", "binary_insertion", "all_pairs", "rmo_sst"])
GROWTH = simulated("flat", "16,64", 4, ["rmo_wst", "rmo_sst"], seeds=5)
CONTRARIAN = simulated("contrarian", 2, 16, ["focused", "pooled_betting"], seeds=4, repeats=50, audit=600)

ON_DEFAULT = "Simulated: 8 items, 12 judges of mixed quality and price, 8 seeds of 5 repeats"
ON_ONE_PAIR = "Simulated: one pair, one useful judge among 16, 64 and 256, 4 seeds of 50 repeats"
ON_BETTING = "Simulated: one pair, one useful judge among 16 and 64, 4 seeds of 50 repeats"
ON_GROWTH = "Simulated: 16 and 64 items, one useful judge among 4, 5 seeds"

on_one_pair = partial(claim, setting=ON_ONE_PAIR, arms={"study": ONE_PAIR})
on_flat = partial(claim, setting="Simulated: 10 items, one useful judge among 64, 10 seeds", arms={"study": FLAT})
on_growth = partial(claim, gated=True, source="paper", setting=ON_GROWTH, arms={"study": GROWTH})
on_betting = partial(claim, setting=ON_BETTING, arms={"study": BETTING})


def cost(study: StudyResult, method: str) -> np.ndarray:
    return study.values(f"{method}/queries")


def costs(study: StudyResult, method: str, swept: str) -> np.ndarray:
    """[size, seed], for rising sizes of the swept field."""
    configs = sorted(study.configs, key=lambda config: config.config["simulation"][swept])
    return np.array([config.samples(f"{method}/queries") for config in configs])


def listed(*samples: np.ndarray) -> str:
    return " / ".join(f"{mean:,.0f}" if mean < 1e5 else f"{mean:.2g}" for mean in map(np.mean, samples))


def times_dearer(study: StudyResult, method: str, than: str) -> tuple[Interval, str]:
    dear, cheap = cost(study, method), cost(study, than)
    return mean_interval(dear / cheap), f"{listed(dear)} queries against {listed(cheap)}"


def slope(study: StudyResult, method: str) -> Interval:
    return mean_interval(np.polyfit(np.log([16, 64, 256]), np.log(costs(study, method, "judges")), 1)[0])


def rate(study: StudyResult, *metrics: str) -> Interval:
    """The rate of these metrics over all repeats of the study, with the exact binomial interval."""
    shares = np.concatenate([study.values(metric) for metric in metrics])
    repeats = len(shares) * study.trials[0].config["simulation"]["repeats"]
    count = round(repeats * shares.mean())
    return share_interval(np.arange(repeats) < count)


@claim(
    "The default misorders fewer pairs than a Bradley-Terry fit to as many uniform queries (difference, of 10 pairs)",
    setting="PandaLM: 5 models, 3 people and 2 LLMs as judges, 300 queries, no audit, 12 seeds of 100 repeats",
    arms={"study": pandalm},
)
def rival(study: StudyResult) -> Finding:
    ours, theirs = (study.values(f"{method}/misordered") for method in ("focused", "bradley_terry"))
    return Finding.below(paired_interval(ours, theirs), 0, f"{ours.mean():.2f} against {theirs.mean():.2f}")


@claim(
    "Focused certifies an order with a third of betting's queries (times fewer)",
    setting=ON_DEFAULT,
    arms={"study": DEFAULT},
)
def fewer_queries(study: StudyResult) -> Finding:
    ratio, note = times_dearer(study, "betting", "focused")
    dollars = mean_interval(study.values("betting/dollars") / study.values("focused/dollars"))
    return Finding.above(ratio, 3, f"{note}; {dollars} times fewer dollars; wrong in {rate(study, 'focused/wrong')}")


@claim(
    "Focused certifies a given order of two equal items less often than delta (rate)",
    gated=True,
    setting="Simulated: one pair, 4 judges that guess, 200 queries, 4 seeds of 250 repeats",
    arms={"study": EQUAL_ITEMS, "lax": LAX},
)
def focused_keeps_its_promise(study: StudyResult, lax: StudyResult) -> Finding:
    finding = Finding.below(rate(study, "focused/wrong"), 0.05, f"betting: {rate(study, 'betting/wrong')}")
    return finding.against("at delta = 0.5", rate(lax, "focused/wrong"))


@claim(
    "Of whole rankings by focused, fewer than delta certify any wrong pair (rate)",
    gated=True,
    setting="Simulated: 4 items, 6 judges of mixed quality and price, 4 seeds of 50 repeats",
    arms={"study": WHOLE, "guessing": LAX_WHOLE},
)
def whole_rankings_keep_the_promise(study: StudyResult, guessing: StudyResult) -> Finding:
    note = f"{listed(cost(study, 'focused'))} queries; the true order in {rate(study, 'focused/exact')}"
    finding = Finding.below(rate(study, "focused/wrong"), 0.05, note)
    return finding.against("judges that guess, at delta = 0.9", rate(guessing, "focused/wrong"))


@claim(
    "With equal judges, focused needs fewer queries than pooled betting (times fewer)",
    setting="Simulated: 8 items, 16 judges right at 0.6, 5 seeds of 2 repeats",
    arms={"study": EQUAL_PANEL},
)
def focused_beats_pooling(study: StudyResult) -> Finding:
    ratio, note = times_dearer(study, "pooled_betting", "focused")
    return Finding.above(ratio, 1, f"{note}; {times_dearer(study, 'betting', 'focused')[0]} times fewer than betting")


@claim(
    "Where each pair has its own expert, focused needs fewer queries than betting (times fewer)",
    setting="Simulated: 8 items, 16 judges, only neighbours easy, 5 seeds",
    arms={"study": SPECIALISTS},
)
def focused_finds_specialists(study: StudyResult) -> Finding:
    ratio, note = times_dearer(study, "betting", "focused")
    return Finding.above(ratio, 1, note)


@claim(
    "Choosing judges by price saves focused dollars (ratio)",
    setting=ON_DEFAULT,
    arms={"aware": DEFAULT, "unaware": ANY_PRICE},
)
def choice_of_judges_saves(aware: StudyResult, unaware: StudyResult) -> Finding:
    note = f"{listed(cost(aware, 'focused'))} queries against {listed(cost(unaware, 'focused'))}"
    return Finding.below(mean_interval(aware.values("focused/dollars") / unaware.values("focused/dollars")), 1, note)


@claim(
    "With a contrarian judge, a wrong order from focused passes the audit in under a fifth of repeats",
    gated=True,
    setting="Simulated: one pair, 15 judges right at 0.6 and one at 0.05, 4 seeds of 50 repeats",
    arms={"study": CONTRARIAN},
)
def audit_catches_a_contrarian(study: StudyResult) -> Finding:
    unaudited, pooled = rate(study, "focused/wrong"), rate(study, "pooled_betting/wrong")
    finding = Finding.below(rate(study, "focused/misled"), 0.2, f"pooled betting is wrong in {pooled.mean:.1%}")
    return finding.against("without the audit", unaudited)


@on_one_pair(
    "RMO's cost grows about linearly with the judges (log-log slope)",
    gated=True,
    source="paper",
    published="hardness M / sum of squared gaps (definition unverified)",
)
def linear_in_judges(study: StudyResult) -> Finding:
    note = f"{listed(*costs(study, 'rmo_wst', 'judges'))} queries"
    return Finding.below(slope(study, "rmo_wst"), 1.3, note).against("pooling", slope(study, "probe_rank"))


@on_flat("RMO-WST and RMO-SST are each 50 times cheaper than Probe-Rank and IIR (the lower ratio)")
def cheaper_than_pooling(study: StudyResult) -> Finding:
    ratios = cost(study, "probe_rank") / cost(study, "rmo_wst"), cost(study, "iir") / cost(study, "rmo_sst")
    note = "{rmo_wst} queries against {probe_rank}; {rmo_sst} against {iir}; Ada-IIR {ada_iir}"
    means = {name: listed(cost(study, name)) for name in ON_FLAT}
    return Finding.above(mean_interval(np.minimum(*ratios)), 50, note.format_map(means))


@on_flat("RMO-WST, RMO-SST and their four baselines find the true order (share of their 60 rankings)")
def orders_are_exact(study: StudyResult) -> Finding:
    return Finding.above(rate(study, *(f"{name}/exact" for name in ON_FLAT)), 0.9)


@claim(
    "Under weak transitivity RMO-WST is 10 times cheaper than the best of binary insertion, all pairs and RMO-SST",
    source="paper",
    setting="Simulated: 10 items, 16 judges, only neighbours easy, 5 seeds",
    published="its bound sums over adjacent pairs only",
    arms={"study": ADJACENT},
)
def only_neighbours_matter(study: StudyResult) -> Finding:
    others = np.array([cost(study, name) for name in ("binary_insertion", "all_pairs", "rmo_sst")])
    ours = cost(study, "rmo_wst")
    return Finding.above(mean_interval(others.min(0) / ours), 10, f"{listed(ours)} queries against {listed(*others)}")


def growth(study: StudyResult, method: str) -> Interval:
    few, many = costs(study, method, "items")
    return mean_interval(many / few)


@on_growth(
    "With 4 times the items, RMO-WST costs 12 times as much or more", published="N x the sum over adjacent pairs"
)
def wst_is_quadratic(study: StudyResult) -> Finding:
    note = f"{listed(*costs(study, 'rmo_wst', 'items'))} queries"
    return Finding.above(growth(study, "rmo_wst"), 12, note).against("RMO-SST", growth(study, "rmo_sst"))


@on_growth("With 4 times the items, RMO-SST costs at most 8 times as much", published="log N x the sum over items")
def sst_is_nearly_linear(study: StudyResult) -> Finding:
    note = f"{listed(*costs(study, 'rmo_sst', 'items'))} queries"
    return Finding.below(growth(study, "rmo_sst"), 8, note).against("RMO-WST", growth(study, "rmo_wst"))


@on_flat("RMO-SST is cheaper than binary insertion (ratio of queries)")
def sst_beats_binary_insertion(study: StudyResult) -> Finding:
    ratio, note = times_dearer(study, "rmo_sst", "binary_insertion")
    return Finding.below(ratio, 1, note)


@claim(
    "With equal judges RMO is no dearer than pooling (ratio of queries)",
    setting="Simulated: one pair, 16 judges right at 0.6, 4 seeds of 50 repeats",
    arms={"study": EQUAL},
)
def equal_judges(study: StudyResult) -> Finding:
    ratio, note = times_dearer(study, "rmo_wst", "probe_rank")
    return Finding.below(ratio, 1, note)


@on_betting("Betting is 1.5 times cheaper than RMO's test (the lower ratio)")
def betting_is_cheaper(study: StudyResult) -> Finding:
    betting, rmo = costs(study, "betting", "judges"), costs(study, "rmo_wst", "judges")
    return Finding.above(
        mean_interval((rmo / betting).min(0)), 1.5, f"{listed(*betting)} queries against {listed(*rmo)}"
    )


@on_betting("Betting certifies a wrong order less often than delta (rate)")
def betting_keeps_its_promise(study: StudyResult) -> Finding:
    return Finding.below(rate(study, "betting/wrong"), 0.05)
