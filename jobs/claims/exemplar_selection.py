"""Exemplar selection's claims: on synthetic bandits, on a recorded table, and live on a small model."""

from functools import partial

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import mean_interval

HOW = "TREC question classification (Li and Roth, 2002) as JSON lines with id, text and label."
TRAIN = Dataset("trec/train.jsonl.gz", how=HOW)
TABLE = Dataset("trec/recorded_arms.json.gz", how="docs/methods/exemplar_selection.md gives its layout.")

SYNTHETIC = {"data": "builtin:bandit", "calls": 800, "bandit": {"sigma": 0.5, "epsilon": 0.1}}
FEW_ARMS = Arm(values=SYNTHETIC | {"arms": 20, "top": 3, "synthetic.unit_vectors": True}, seeds=20, cpus=1)
MANY_ARMS = Arm(values=SYNTHETIC | {"arms": 1000, "top": 10}, seeds=10, cpus=1)
RECORDED = Arm(
    values={
        "data": TRAIN,
        "recorded": TABLE,
        "baselines": ["random_set", "random_search", "case", "exhaustive"],
        "random_sets": 27,
        "bandit.pulls": 100,
    },
    seeds=50,
    cpus=1,
)
SIMULATED = Arm(values={"model": "builtin:simulated", "embedder": "builtin:tfidf"}, seeds=12, cpus=1)
ON_TREC = {
    "data": TRAIN,  # the test questions too, since the two files of TREC mix the labels differently
    "labels": {
        "DESC": "description",
        "ENTY": "entity",
        "ABBR": "abbreviation",
        "HUM": "person",
        "NUM": "number",
        "LOC": "location",
    },
    "template.example": "Question: {input}\nType: {output}",
    "pool": 200,
    "test": 300,
    "random_sets": 10,
}
LIVE = Arm(values=ON_TREC | {"calls": 640}, seeds=3)
LIVE_LARGE = Arm(values=ON_TREC | {"calls": 1600}, seeds=10)

ON_FEW = "20 unit vectors, m = 3, 20 seeds"
ON_MANY = "1,000 Gaussian arms, m = 10, 10 seeds"
ON_RECORDED = "TREC, 27 recorded sets, 50 splits of 40 + 40 questions, 640 calls"
ON_LIVE = "SmolLM2-135M-Instruct, TREC, 640 calls, 40 + 300 questions, 10 random sets, 3 seeds"
RULES = {"case": "CASE", "lingape": "m-LinGapE", "uniform": "uniform"}

on_many_arms = partial(claim, setting=ON_MANY, arms={"study": MANY_ARMS})
on_recorded = partial(claim, setting=ON_RECORDED, arms={"study": RECORDED})
on_live = partial(claim, setting=ON_LIVE, arms={"study": LIVE})


def median(study: StudyResult, metric: str) -> float:
    return float(np.median(study.values(metric)))


def medians(study: StudyResult, metric: str) -> str:
    return ", ".join(f"{label} {median(study, f'{rule}/{metric}'):,.0f}" for rule, label in RULES.items())


def lead(study: StudyResult, over: str, of: str = "selected") -> np.ndarray:
    return study.values(f"{of}/test/score") - study.values(f"{over}/test/score")


def route(study: StudyResult) -> str:
    used = study.values("case/used")
    r_squared = median(study, "surrogate/r2")
    return f"CASE ran in {used.sum():.0f} of {len(used)}; median R² {r_squared:.2f}"


@claim(
    "CASE returns arms within epsilon of the m-th best in 90% of trials (the lower share)",
    gated=True,
    setting=f"{ON_FEW}; {ON_MANY}",
    arms={"few": FEW_ARMS, "many": MANY_ARMS},
)
def finds_the_best_arms(few: StudyResult, many: StudyResult) -> Finding:
    share = min(study.values("case/correct").mean() for study in (few, many))
    return Finding.within(share, 0.9, 1, f"median pulls at 20 arms: {medians(few, 'pulls')}")


@on_many_arms("CASE computes 10 times fewer gap indices than m-LinGapE (ratio of medians)", gated=True)
def fewer_gap_indices(study: StudyResult) -> Finding:
    ratio = median(study, "lingape/gap_indices") / median(study, "case/gap_indices")
    return Finding.above(ratio, 10, medians(study, "gap_indices"))


@on_many_arms("CASE pulls less than uniform sampling (ratio of medians)", gated=True)
def fewer_pulls_than_uniform(study: StudyResult) -> Finding:
    return Finding.below(median(study, "case/pulls") / median(study, "uniform/pulls"), 1, medians(study, "pulls"))


@on_recorded("The selected set gains 0.03 over the mean set", gated=True)
def gains_on_the_table(study: StudyResult) -> Finding:
    gains = {name: lead(study, "random_set", of=name).mean() for name in ("random_search", "case", "exhaustive")}
    note = "random search {random_search:.3f}, CASE alone {case:.3f}, exhaustive {exhaustive:.3f}".format_map(gains)
    return Finding.above(mean_interval(lead(study, "random_set")), 0.03, note)


@on_recorded("The selection comes within 0.04 of exhaustive search, with at most 60% of its calls", gated=True)
def close_to_exhaustive(study: StudyResult) -> Finding:
    share = (study.values("selected/calls") / study.values("exhaustive/calls")).max()
    if share > 0.6:
        return Finding.below(share, 0.6, "its share of the calls")
    return Finding.below(mean_interval(-lead(study, "exhaustive")), 0.04, f"at most {share:.0%} of the calls")


@on_recorded("The selection trails random search at equal calls by less than 0.03 (lead)", gated=True)
def not_behind_random_search(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(lead(study, "random_search")), -0.03, route(study))


@on_recorded("The selection beats random search at equal calls (lead)")
def beats_random_search(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(lead(study, "random_search")), 0)


@claim(
    "The selection beats random search on a simulated model that copies from similar exemplars (lead)",
    setting="A simulated model on generated requests, 640 calls, 12 seeds",
    arms={"study": SIMULATED},
)
def beats_random_search_when_simulated(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(lead(study, "random_search")), 0, route(study))


@on_live("Live, random sets differ by 0.12 from best to worst (mean)", gated=True)
def exemplars_matter(study: StudyResult) -> Finding:
    return Finding.above(study.values("random_set/test/spread").mean(), 0.12)


@on_live("Live, the selected set gains 0.02 over a random one (mean)", gated=True)
def gains_live(study: StudyResult) -> Finding:
    names = "selected", "random_search", "random_set", "zero_shot"
    scores = ", ".join(f"{name.replace('_', ' ')} {study.values(f'{name}/test/score').mean():.3f}" for name in names)
    gains = lead(study, "random_set")
    return Finding.above(gains.mean(), 0.02, f"by seed {', '.join(f'{gain:+.2f}' for gain in gains)}; {scores}")


@on_live("Live, the selection beats random search at equal calls (lead)")
def beats_random_search_live(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(lead(study, "random_search")), 0, route(study))


@claim(
    "Live, with 1,600 calls, the selection beats random search",
    setting="SmolLM2-135M-Instruct, TREC, 1,600 calls, 40 + 300 questions, 10 seeds",
    scale="large",
    arms={"study": LIVE_LARGE},
)
def beats_random_search_at_length(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(lead(study, "random_search")), 0, route(study))
