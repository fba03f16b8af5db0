"""Exemplar selection's claims: on synthetic bandits, on a recorded table, and live on a small model."""

from functools import partial

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim
from heliostat.results import StudyResult
from heliostat.statistics import mean_interval, ratio_interval, share_interval

HOW = "TREC question classification (Li and Roth, 2002) as JSON lines with id, text and label."
TRAIN = Dataset("trec/train.jsonl.gz", how=HOW)
TABLE = Dataset("trec/recorded_arms.json.gz", how="docs/methods/exemplar_selection.md gives its layout.")

SYNTHETIC = {"data": "builtin:bandit", "calls": 800, "bandit": {"sigma": 0.5, "epsilon": 0.1}}
FEW_ARMS = Arm(values=SYNTHETIC | {"arms": 20, "top": 3, "synthetic.unit_vectors": True}, seeds=30, cpus=1)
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
SIMULATED = Arm(
    values={"model": "builtin:simulated", "embedder": "builtin:tfidf", "deliver": "prompt"}, seeds=12, cpus=1
)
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
}
PROMPTS = ON_TREC | {"deliver": "prompt", "random_sets": 10}
DELIVERED = Arm(values=ON_TREC | {"calls": 240, "baselines": []}, seeds=10, first_seed=200)
LIVE = Arm(values=PROMPTS | {"calls": 640}, seeds=3, first_seed=100)
LIVE_LARGE = Arm(values=PROMPTS | {"calls": 1600}, seeds=10)

ON_FEW = "20 unit vectors, m = 3, 30 seeds"
ON_MANY = "1,000 Gaussian arms, m = 10, 10 seeds"
ON_RECORDED = "TREC, 27 recorded sets, 50 splits of 40 + 40 questions, 640 calls"
ON_LIVE = "SmolLM2-135M-Instruct, TREC, 640 calls, 40 + 300 questions, 10 random sets, 3 seeds"
RULES = {"case": "CASE", "lingape": "m-LinGapE", "uniform": "uniform"}

on_many_arms = partial(claim, setting=ON_MANY, arms={"study": MANY_ARMS})
on_recorded = partial(claim, setting=ON_RECORDED, arms={"study": RECORDED})
on_live = partial(claim, setting=ON_LIVE, arms={"study": LIVE}, scale="long")


def median(study: StudyResult, metric: str) -> float:
    return float(np.median(study.values(metric)))


def medians(study: StudyResult, metric: str) -> str:
    return ", ".join(f"{label} {median(study, f'{rule}/{metric}'):,.0f}" for rule, label in RULES.items())


def lead(study: StudyResult, over: str, of: str = "selected") -> np.ndarray:
    return study.values(f"{of}/test/score") - study.values(f"{over}/test/score")


def scores(study: StudyResult, *names: str) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {study.values(f'{name}/test/score').mean():.3f}" for name in names)


def route(study: StudyResult) -> str:
    used = study.values("case/used")
    r_squared = median(study, "surrogate/r2")
    return f"CASE ran in {used.sum():.0f} of {len(used)}; median R² {r_squared:.2f}"


@claim(
    "The delivered answers beat a tuned classifier on TF-IDF and MiniLM that learns from the same labels "
    "(lead in accuracy)",
    setting="SmolLM2-135M-Instruct, TREC, 240 labels, 240 calls to search, 195 to choose, 300 test items, 10 seeds",
    arms={"study": DELIVERED},
)
def rival(study: StudyResult) -> Finding:
    chosen = [row["prompt"].lower() for trial in study.trials for row in trial.summary() if row["delivered"]]
    counts = ", ".join(f"{name} in {chosen.count(name)}" for name in sorted(set(chosen)))
    note = f"{scores(study, 'delivered', 'classifier', 'blend', 'selected')}. Delivered: {counts}"
    return Finding.above(mean_interval(lead(study, "classifier", of="delivered")), 0, note)


@claim(
    "CASE returns arms within epsilon of the m-th best (share of trials)",
    setting=f"{ON_FEW}; {ON_MANY}",
    arms={"few": FEW_ARMS, "many": MANY_ARMS},
)
def finds_the_best_arms(few: StudyResult, many: StudyResult) -> Finding:
    share = share_interval(np.concatenate([study.values("case/correct") for study in (few, many)]))
    return Finding.within(share, 0.9, 1, f"median pulls at 20 arms: {medians(few, 'pulls')}")


@on_many_arms("CASE computes 10 times fewer gap indices than m-LinGapE (times fewer)", gated=True)
def fewer_gap_indices(study: StudyResult) -> Finding:
    lingape, case, uniform = (study.values(f"{rule}/gap_indices") for rule in ("lingape", "case", "uniform"))
    found = Finding.above(ratio_interval(lingape, case), 10, f"medians: {medians(study, 'gap_indices')}")
    return found.against("uniform pulls", ratio_interval(lingape, uniform))


@on_many_arms("CASE pulls less than uniform sampling (ratio)")
def fewer_pulls_than_uniform(study: StudyResult) -> Finding:
    ratio = ratio_interval(study.values("case/pulls"), study.values("uniform/pulls"))
    return Finding.below(ratio, 1, f"medians: {medians(study, 'pulls')}")


@on_recorded("The selected set gains 0.03 over the mean set (accuracy)")
def gains_on_the_table(study: StudyResult) -> Finding:
    gains = {name: lead(study, "random_set", of=name).mean() for name in ("random_search", "case", "exhaustive")}
    note = "random search {random_search:.3f}, CASE alone {case:.3f}, exhaustive {exhaustive:.3f}".format_map(gains)
    return Finding.above(mean_interval(lead(study, "random_set")), 0.03, note)


@on_recorded("The selected set comes within 0.04 of exhaustive search's (shortfall in accuracy)")
def close_to_exhaustive(study: StudyResult) -> Finding:
    share = (study.values("selected/calls") / study.values("exhaustive/calls")).max()
    return Finding.below(mean_interval(-lead(study, "exhaustive")), 0.04, f"at most {share:.0%} of the calls")


@on_recorded("The selection beats random search at equal calls (lead)")
def beats_random_search(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(lead(study, "random_search")), 0, route(study))


@claim(
    "The selection beats random search on a simulated model that copies from similar exemplars (lead)",
    setting="A simulated model on generated requests, 640 calls, 12 seeds",
    arms={"study": SIMULATED},
)
def beats_random_search_when_simulated(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(lead(study, "random_search")), 0, route(study))


@on_live("Live, random sets differ by 0.12 from best to worst (range of accuracy)")
def exemplars_matter(study: StudyResult) -> Finding:
    return Finding.above(mean_interval(study.values("random_set/test/spread")), 0.12)


@on_live("Live, the selected set gains 0.02 over a random one (accuracy)")
def gains_live(study: StudyResult) -> Finding:
    note = scores(study, "selected", "random_search", "random_set", "zero_shot")
    return Finding.above(mean_interval(lead(study, "random_set")), 0.02, note)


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
