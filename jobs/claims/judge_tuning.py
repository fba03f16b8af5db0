"""Judge tuning's claims: on recorded judges, on simulated ones, and live on a small model."""

import json
import tempfile
from functools import partial

import numpy as np

from heliostat.claims import Arm, Dataset, Finding, claim, exact
from heliostat.results import StudyResult
from heliostat.statistics import Interval, mean_interval, paired_interval
from heliostat_algorithms.common.llm.client import Client
from heliostat_algorithms.judge_tuning.judge import Judge
from heliostat_algorithms.judge_tuning.pairs import read_pairs

HOW = "Reduce Dataset/LLMBar of github.com/princeton-nlp/LLMBar to the layout in docs/methods/judge_tuning.md."
# Dollars for a million tokens. The first three are from LLMBar's code, and the others are assumed.
PRICES = {
    "GPT-4": [30, 60],
    "ChatGPT": [1.5, 2],
    "ChatGPT-0301": [1.5, 2],
    "LLaMA2": [0.9, 0.9],
    "Falcon": [3, 3],
    "PaLM2": [1, 2],
}
LLMBAR = {
    "data": Dataset("llmbar/pairs.jsonl.gz", how=HOW),
    "verdicts": Dataset("llmbar/verdicts.csv.gz", how=HOW),
    "replay": {"prices": PRICES, "always_both": ["Swap*"]},
    "test_share": 149 / 419,
}
SPLITS = {"seeds": 20, "first_seed": 100, "cpus": 1}  # the bounds were set on seeds below 20
REPLAY = Arm(values=LLMBAR, **SPLITS)
# All 130 judges on 80 of the 270 pairs cost 30% of exhaustive search, a little more than halving does.
ONE_RUNG = Arm(values={**LLMBAR, "schedule": [[130, 80]], "baselines": []}, **SPLITS)
SIMULATED = Arm(values={"baselines": ["exhaustive", "random_search"]}, seeds=6, cpus=1)
LIVE = Arm(
    values={
        "models": ["HuggingFaceTB/SmolLM2-135M-Instruct"],
        "max_pairs": 96,
        "test_share": 0.25,
        "space": {
            "format": ["letter", "pair", "logprob"],
            "temperature": [0],
            "own_answer": [False],
            "explanation": [False],
            "output": ["json"],
        },
    }
)

ON_REPLAY = "LLMBar's 65 recorded judges in one order or both, 270 + 149 pairs, 20 splits"

on_replay = partial(claim, setting=ON_REPLAY, arms={"study": REPLAY})
on_live = partial(claim, setting="SmolLM2-135M-Instruct, 12 designs, 72 + 24 generated pairs", arms={"study": LIVE})


def share(study: StudyResult, search: str, metric: str = "test/hypervolume") -> np.ndarray:
    return study.values(f"{search}/{metric}") / study.values(f"exhaustive/{metric}")


def kept(study: StudyResult, search: str) -> Interval:
    return mean_interval(share(study, search))


def lead(study: StudyResult, one_rung: StudyResult, metric: str) -> Finding:
    ours, theirs = study.values(metric), one_rung.values(metric)
    spent = [each.values("halving/dollars").mean() for each in (study, one_rung)]
    note = f"{ours.mean():.3f} against {theirs.mean():.3f}, for {spent[0]:.0f} and {spent[1]:.0f} dollars"
    return Finding.above(paired_interval(ours, theirs), 0, note)


@on_replay(
    "The delivered front beats that from trying every judge on fewer pairs, at equal dollars "
    "(lead in test hypervolume)",
    arms={"study": REPLAY, "one_rung": ONE_RUNG},
)
def rival(study: StudyResult, one_rung: StudyResult) -> Finding:
    return lead(study, one_rung, "halving/test/hypervolume")


@on_replay(
    "The chosen judge beats that from trying every judge on fewer pairs, at equal dollars (lead in test agreement)",
    arms={"study": REPLAY, "one_rung": ONE_RUNG},
)
def chooses_a_better_judge(study: StudyResult, one_rung: StudyResult) -> Finding:
    return lead(study, one_rung, "test/agreement")


@on_replay("Halving keeps at least 97% of exhaustive search's test hypervolume", gated=True)
def keeps_the_hypervolume(study: StudyResult) -> Finding:
    finding = Finding.above(kept(study, "halving"), 0.97, f"worst {share(study, 'halving').min():.3f}")
    finding = finding.against("random search at equal judgements", kept(study, "random_search"))
    return finding.against("halving on agreement alone", kept(study, "agreement_only"))


@on_replay(
    "Halving spends at most 35% of exhaustive search's dollars",
    gated=True,
    published="about a third; the title's 1/1000 also counts a cheaper metric and cheaper models",
)
def at_a_third_of_the_cost(study: StudyResult) -> Finding:
    ours, theirs = (study.values(f"{name}/judgements").mean() for name in ("halving", "exhaustive"))
    dollars, control = (mean_interval(share(study, name, "dollars")) for name in ("halving", "agreement_only"))
    finding = Finding.below(dollars, 0.35, f"{ours:,.0f} of {theirs:,.0f} judgements")
    return finding.against("halving on agreement alone", control)


@on_replay("Halving's most accurate judge loses at most 0.03 of test agreement to exhaustive search's")
def keeps_the_best_judge(study: StudyResult) -> Finding:
    found = {name: study.values(f"{name}/test/agreement") for name in ("halving", "exhaustive", "random_search")}
    note = ", ".join(f"{name.replace('_', ' ')} {values.mean():.3f}" for name, values in found.items())
    return Finding.below(paired_interval(found["exhaustive"], found["halving"]), 0.03, note)


@claim(
    "On the whole space, halving keeps 97% of the hypervolume (simulated judges)",
    setting="4,480 simulated judges, 420 generated pairs, 6 seeds",
    arms={"study": SIMULATED},
)
def whole_space(study: StudyResult) -> Finding:
    dollars = share(study, "halving", "dollars").mean()
    random = share(study, "random_search").mean()
    note = f"for {dollars:.0%} of the dollars; random search reaches {random:.3f}"
    return Finding.above(mean_interval(share(study, "halving")), 0.97, note)


@on_live("A live search makes its schedule's 256 judgements")
def live_judgements(study: StudyResult) -> Finding:
    note = (
        "{llm/calls:.0f} calls with the test, {llm/failed:.0f} failed; a front of {halving/front_size:.0f}; "
        "test agreement {test/agreement:.2f} [{test/agreement_low:.2f}, {test/agreement_high:.2f}]"
    )
    metrics = study.trials[0].metrics
    return Finding.within(exact(metrics["halving/judgements"]), 256, 256, note.format_map(metrics))


@on_live("The saved judge, loaded with an empty cache, repeats its test preferences (largest difference)")
def saved_judge_repeats(study: StudyResult) -> Finding:
    (trial,) = study.trials
    rows = [json.loads(line) for line in trial.artifact("verdicts.jsonl").read_text().splitlines()]
    with tempfile.TemporaryDirectory() as cache:
        verdicts = Judge.load(trial.artifact("judge/judge.json")).apply(read_pairs(rows), Client(cache=cache))
    return Finding.below(exact(abs(verdicts.preferences - [row["p"] for row in rows]).max()), 1e-3)
