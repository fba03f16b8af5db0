import math
import os
from collections import Counter

import numpy as np
import pytest

import heliostat
from heliostat.data import read_records
from heliostat.spec.jobs import import_script, shipped_scripts
from heliostat_algorithms.judge_tuning.config import JudgeTuningConfig, Replay
from heliostat_algorithms.judge_tuning.pairs import generated_pairs, read_pairs, split
from heliostat_algorithms.judge_tuning.recorded import RecordedPanel
from heliostat_algorithms.judge_tuning.search import Rung, baseline_schedule, halve, judgements_of, schedule_for
from heliostat_algorithms.judge_tuning.simulated import SimulatedPanel
from heliostat_algorithms.judge_tuning.tuning import tune
from heliostat_algorithms.judge_tuning.verdicts import Scorer, free_judges
from heliostat_base.errors import UsageError
from support.outside_data import outside

SCRIPT = shipped_scripts()["judge_tuning"]
pareto_of = import_script(SCRIPT).pareto_of
DEFAULTS = JudgeTuningConfig()
PAIRS = generated_pairs(120)


def recorded(**judges):
    """Each judge is given as the number of pairs in ten that it gets right, and its price."""
    rows = [
        {"model": name, "pair_id": pair.id, "verdict": "ab"[(row % 10 < right) == bool(pair.label)], "dollars": price}
        for name, (right, price) in judges.items()
        for row, pair in enumerate(PAIRS)
    ]
    return RecordedPanel(rows, PAIRS, Replay())


def tuned(panel, **settings):
    config = JudgeTuningConfig(**settings)
    return tune(config, panel, PAIRS[:90], PAIRS[90:], pareto_of(config))


@pytest.fixture(scope="module")
def llmbar():
    pairs = read_pairs(read_records(outside("llmbar/pairs.jsonl.gz")))
    replay = Replay(
        **import_script(SCRIPT.parent / "claims" / SCRIPT.name, "claims").REPLAY.options["values"]["replay"]
    )
    return pairs, RecordedPanel(read_records(outside("llmbar/verdicts.csv.gz"), as_text=True), pairs, replay)


def test_schedules():
    paper = schedule_for(JudgeTuningConfig(schedule=[[4480, 400], [1200, 1200], [400, 3548]]), 4480, 3548)
    assert (sum(map(math.prod, paper)), judgements_of(paper)) == (4_651_200, 3_691_200)
    halving = schedule_for(DEFAULTS, 130, 270)
    assert (halving, judgements_of(halving)) == ([(130, 30), (44, 90), (15, 270)], 9240)
    assert [baseline_schedule(name, halving, 130) for name in ("random_search", "low_fidelity")] == [
        [(34, 270)],
        [(130, 71)],
    ]
    assert schedule_for(DEFAULTS, 9, 2) == [(9, 1), (1, 2)]
    with pytest.raises(ValueError, match="schedule"):
        JudgeTuningConfig(schedule=[[3, 10], [9, 30]])


def test_the_front_the_floor_and_the_cheapest_judge_that_is_good_enough():
    panel = recorded(useless=(4, 1e-5), fair=(7, 1e-4), dominated=(6, 1e-3), good=(9, 1e-2))
    plain = tuned(panel, rungs=1)
    assert (plain.front, plain.chosen) == ([0, 1, 3], 3)
    assert plain.metrics["halving/test/hypervolume"] == pytest.approx(0.2 * 2 + 0.4 * 1)
    assert tuned(panel, rungs=1, floor=0.5).front == [1, 3]
    assert tuned(panel, rungs=1, min_agreement=0.7).chosen == 1
    missed = tuned(panel, rungs=1, min_agreement=0.95)
    assert (missed.chosen, missed.metrics["min_agreement_met"]) == (3, False)
    with pytest.raises(UsageError, match=r"best agreement is 0\.900"):
        tuned(panel, floor=0.9)


def test_halving_keeps_both_ends_of_the_front_and_pays_for_a_prefix_once():
    panel = recorded(cheap=(6, 1.0), middle=(7, 2.0), second=(8, 9.0), best=(9, 8.0))
    result = tuned(panel, schedule=[[4, 10], [2, 90]])
    assert result.front == [0, 3]
    assert result.metrics["halving/dollars"] == 10 * 20 + 80 * 9
    assert result.metrics["agreement_only/dollars"] == 10 * 20 + 80 * 17
    assert result.metrics["exhaustive/dollars"] == 90 * 20


def test_test_pairs_play_no_part_in_the_choice():
    config = JudgeTuningConfig(space={"temperature": [0], "format": ["letter"], "output": ["lines"]}, baselines=[])
    panel = SimulatedPanel(PAIRS, config, seed=0)
    first, second = (tune(config, panel, PAIRS[:60], test, pareto_of(config)) for test in (PAIRS[60:90], PAIRS[90:]))
    assert (first.front, first.chosen) == (second.front, second.chosen)
    assert all("simulated" in row["judge"] for row in first.candidates())


def test_an_extra_objective_keeps_a_judge_that_is_better_only_there():
    rows = [
        {"model": name, "pair_id": pair.id, "verdict_ab": "a", "verdict_ba": other, "dollars": price}
        for name, other, price in (("flips", "b", 1), ("steady", "a", 1.5))
        for pair in PAIRS
    ]
    panel = RecordedPanel(rows, PAIRS, Replay())
    assert [tuned(panel, rungs=1, extra_objectives=extra).front for extra in ([], ["flip_rate"])] == [[0], [0, 2]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"verdict": "yes"}, "row 1 has the verdict 'yes'"),
        ({"ab_in_chars": "-1"}, "zero or more"),
        ({"model": "other"}, r"replay\.prices\.other"),
        ({"pair_id": "unknown"}, "No pair_id"),
        ({}, "row 2 repeats"),
    ],
)
def test_a_bad_record_is_named(changes, message):
    row = {"model": "m", "pair_id": "0", "verdict": "a", "ab_in_chars": "40"} | changes
    with pytest.raises(UsageError, match=message):
        RecordedPanel([row, row], PAIRS, Replay(prices={"m": (1, 1)}))


def test_llmbars_known_figures(llmbar):
    pairs, panel = llmbar
    scorer, pareto = Scorer(pairs), pareto_of(DEFAULTS)
    scores = list(map(scorer, panel.judge(range(len(panel.names)), pairs)))
    assert round(419 * scorer(free_judges(pairs, 0)["longer"])["agreement"]) == 113
    assert round(419 * scores[panel.names.index("GPT-4 Vanilla")]["agreement"]) == 347
    assert (len(scores), len(pareto.front(scores))) == (130, 11)
    assert pareto.hypervolume(scores) == pytest.approx(0.6152, abs=1e-4)
    assert np.mean([each["agreement"] for each in scores[1::2]]) == pytest.approx(0.416, abs=1e-3)


@pytest.mark.slow
def test_ray_tune_with_the_pareto_scheduler_keeps_the_same_judges(llmbar, cluster, tmp_path):
    import ray
    from ray import tune as ray_tune

    pairs, panel = llmbar
    validation, _ = split(pairs, 149 / 419, None, seed=0)
    schedule = [Rung(130, 30), Rung(44, 90), Rung(15, 270)]
    table = [
        [Scorer(validation[:count])(each) for each in panel.judge(range(130), validation[:count])]
        for _, count in schedule
    ]

    class Replayed(ray_tune.Trainable):
        def step(self):
            return table[self.iteration][self.config["judge"]] | {"pairs": 30 * 3**self.iteration}

        def save_checkpoint(self, folder):
            return {}

        def load_checkpoint(self, checkpoint):
            pass

        def reset_config(self, config):
            return True

    objectives = [heliostat.Objective("agreement", "max"), heliostat.Objective("dollars", log=True)]
    scheduler = heliostat.ParetoScheduler(objectives, time_attr="pairs", min_t=30, max_t=270)
    with ray.init(os.environ["RAY_ADDRESS"]):
        results = ray_tune.Tuner(
            Replayed,
            param_space={"judge": ray_tune.grid_search(range(130))},
            tune_config=ray_tune.TuneConfig(scheduler=scheduler, reuse_actors=True),
            run_config=ray_tune.RunConfig(storage_path=str(tmp_path), verbose=0),
        ).fit()
    rungs = halve(panel, validation, schedule, pareto_of(DEFAULTS).order, max_failures=0, seed=0)
    expected = {judge: rung.pairs for rung in rungs for judge in rung.scores}
    assert {result.config["judge"]: result.metrics["pairs"] for result in results} == expected
    assert Counter(expected.values()) == {30: 86, 90: 29, 270: 15}
