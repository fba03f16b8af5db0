"""Whole studies that search, schedule, rank and reuse. The logic alone is tested in `search/`."""

import math
import random
from collections import Counter
from statistics import fmean

import numpy as np
import pytest
from ray.tune.schedulers import MedianStoppingRule, PopulationBasedTraining
from ray.tune.search import ConcurrencyLimiter, Searcher
from scipy import stats

from heliostat import Objective, UsageError, load_study
from heliostat.pareto import pareto_order
from heliostat.storage.home import Home
from heliostat.storage.records import Reported
from support.walking import assert_unbroken, expected_losses

RATES = [0.002, 0.3, 0.01, 0.1, 0.005, 0.2, 0.02, 0.05, 0.001]
GRID = {"lr": ",".join(map(str, RATES))}
TWO_GOALS = [Objective("loss"), Objective("cost", log=True)]


def statuses(study):
    return {config.values["lr"]: config.status for config in study.configs}


def mean_loss(lr, step, seeds=2):
    return fmean(expected_losses(seed, lr)[step] for seed in range(seeds))


def test_widening_a_grid_or_adding_seeds_computes_only_what_is_new(inline):
    first = inline.run("walk.py", values={"lr": "0.1,0.2"}, seeds=2)
    assert len(inline.attempts) == 4
    wider = inline.run("walk.py", values={"lr": "0.1,0.2,0.3", "steps": 27}, seeds=3)
    assert len(inline.attempts) == 5
    assert {trial.id for trial in wider.trials if trial.reused} == {trial.id for trial in first.trials}
    assert inline.run("walk.py", values={"lr": "0.1,0.2"}, seeds=2).id == first.id
    assert not inline.attempts
    assert_unbroken(wider)


def test_fresh_adds_a_result_that_is_reused_from_then_on(inline):
    sweep = inline.run("walk.py", values={"lr": "0.1,0.2"})
    fresh = inline.run("walk.py", fresh=True)
    assert fresh.trials[0].id != sweep.trials[0].id
    assert Home.open().trial(sweep.trials[0].id).is_finished()
    assert inline.run("walk.py", values={"lr": "0.1,0.2"}).trials[0].id == fresh.trials[0].id
    assert not inline.attempts


def test_configs_rank_by_their_mean_and_broken_ones_last(inline):
    study = inline.run("walk.py", values={"lr": "1e15,0.01,1e30,0.2", "fails_above": 1e20}, seeds=3)
    assert [(each.values["lr"], each.status) for each in study.ranking[:2]] == [(0.2, "finished"), (0.01, "finished")]
    assert {each.status for each in study.ranking[2:]} == {"diverged", "failed"}
    losses = [expected_losses(seed, 0.2)[-1] for seed in range(3)]
    interval = study.best.interval("loss")
    assert (interval.low, interval.high) == pytest.approx(stats.t.interval(0.95, 2, fmean(losses), stats.sem(losses)))
    assert study.status == "failed"
    assert load_study(study.id).frame().groupby("config.lr")["loss"].mean()[0.2] == pytest.approx(fmean(losses))


def test_nan_never_wins_even_when_maximising(inline):
    study = inline.run("walk.py", values={"lr": "1e15,0.01"}, objectives=[Objective("loss", "max")])
    assert study.best.values == {"lr": 0.01}


def test_an_objective_that_is_never_logged_lists_the_nearest_names(inline):
    with pytest.raises(UsageError, match=r"never logged its objective 'los'\. Did you mean 'loss'"):
        inline.run("walk.py", values=GRID, objectives=[Objective("los")])
    assert len(inline.attempts) < len(RATES)
    (alone,) = inline.run("walk.py", objectives=[Objective("los")]).trials
    assert (alone.status, alone.bad_input, "never logged" in alone.error) == ("failed", True, True)


def test_asha_decides_on_means_over_seeds(inline):
    study = inline.run("walk.py", values=GRID, seeds=2, scheduler="asha", slots=1)
    seen, expected = {3: [], 9: []}, {}
    for lr in RATES:  # ASHA's rule, one config at a time
        expected[lr] = "finished"
        for rung, earlier in seen.items():
            is_cut = bool(earlier) and mean_loss(lr, rung) > np.percentile(earlier, 100 / 3)
            earlier.append(mean_loss(lr, rung))
            if is_cut:
                expected[lr] = "pruned"
                break
    assert statuses(study) == expected
    assert "pruned" in expected.values()
    assert_unbroken(study)


def test_asha_stops_a_job_without_checkpoints_and_never_promotes_nan(inline):
    study = inline.run(
        "walk.py", values={"lr": "0.3,1e200,0.001", "every": 0, "fails_above": 1e300}, scheduler="asha", slots=1
    )
    assert [(trial.status, trial.step) for trial in study.trials] == [("finished", 26), ("diverged", 3), ("pruned", 3)]
    assert_unbroken(study)


def test_to_another_study_a_pruned_trial_is_only_unfinished(inline):
    pruned = [each for each in inline.run("walk.py", values=GRID, scheduler="asha").trials if each.status == "pruned"]
    whole = inline.run("walk.py", values=GRID)
    assert {attempt.trial for attempt in inline.attempts} == {trial.id for trial in pruned}
    assert all(attempt.resume_from.step >= 3 for attempt in inline.attempts)
    assert_unbroken(whole)


def halving_survivors(rates):
    for rung in (3, 9):
        order = pareto_order([{"loss": mean_loss(lr, rung), "cost": lr} for lr in rates], TWO_GOALS)
        rates = [rates[index] for index in sorted(order[: math.ceil(len(rates) / 3)])]
    return set(rates)


@pytest.mark.parametrize(("order", "slots", "stop_after"), [(2, 3, 11), (3, 2, 45)])
@pytest.mark.slow
def test_pareto_halving_keeps_the_same_configs_in_any_order_and_after_a_resume(inline, order, slots, stop_after):
    rates = [round(0.001 * 1.37**power, 5) for power in range(19)]
    values = {"lr": ",".join(map(str, [0.9, *rates])), "fails_above": 0.5}
    options = {
        "values": values,
        "seeds": 2,
        "scheduler": "pareto",
        "objectives": TWO_GOALS,
        "order": order,
        "slots": slots,
    }
    assert inline.run("walk.py", stop_after=stop_after, **options).status == "interrupted"
    study = inline.run("walk.py", **options)
    assert {lr for lr, status in statuses(study).items() if status == "finished"} == halving_survivors(rates)
    assert statuses(study)[0.9] == "failed"
    assert {config.values["lr"] for config in study.front} == halving_survivors(rates)


@pytest.mark.slow
def test_optuna_is_told_means_and_a_resume_keeps_its_history(inline, tmp_path):
    options = {
        "values": {"lr": "loguniform:1e-3:1", "steps": 4},
        "samples": 14,
        "search": "optuna",
        "seeds": 2,
        "slots": 1,
    }
    unbroken = inline.run("walk.py", **options)
    reports = [event for event in Home.open().study(unbroken.id).events() if isinstance(event, Reported)]
    assert [each.means["loss"] for each in reports] == pytest.approx([each.mean("loss") for each in unbroken.configs])
    for stop_after in (7, 16, None):
        resumed = inline.run("walk.py", stop_after=stop_after, home=tmp_path / "other", **options)
    assert [config.values for config in resumed.configs] == [config.values for config in unbroken.configs]
    assert len(inline.attempts) == 28 - 7 - 16


def test_optuna_searches_each_grid_point_with_pruning_and_several_objectives(inline):
    values = {"lr": "uniform:0:0.4", "noise": "0.0,0.1", "every": "choice:1:3"}
    study = inline.run("walk.py", values=values, samples=5, search="optuna", scheduler="asha", objectives=TWO_GOALS)
    assert Counter(config.values["noise"] for config in study.configs) == {0.0: 5, 0.1: 5}
    assert study.status == "finished"


class Bisection(Searcher):
    """Halves the rate for as long as the loss falls."""

    def __init__(self):
        super().__init__()
        self.lr, self.best = 0.8, math.inf

    def set_search_properties(self, metric, mode, config, **spec):
        return list(config) == ["lr"]

    def suggest(self, trial_id):
        return {"lr": self.lr} if self.lr else Searcher.FINISHED

    def on_trial_complete(self, trial_id, result=None, error=False):
        loss = math.inf if error else result["loss"]
        self.lr, self.best = self.lr / 2 if loss <= self.best else None, loss


def test_a_suggestion_that_the_config_refuses_is_passed_over(inline, project):
    script = project / "walk.py"
    script.write_text(
        script.read_text().replace("lr: float = 0.1", "lr: float = __import__('pydantic').Field(0.1, lt=0.5)")
    )
    options = {"values": {"lr": "uniform:0:0.1"}, "search": ConcurrencyLimiter(Bisection(), 1), "samples": 3}
    for _ in range(2):
        assert [config.values["lr"] for config in inline.run("walk.py", **options).configs] == [0.4, 0.2]


def test_a_users_own_searcher(inline):
    searcher = ConcurrencyLimiter(Bisection(), max_concurrent=1)
    study = inline.run("walk.py", values={"lr": "uniform:0:1", "noise": 0, "steps": 3}, search=searcher, samples=50)
    assert [config.values["lr"] for config in study.configs] == [0.8, 0.4, 0.2]


def test_a_users_own_scheduler(inline):
    scheduler = MedianStoppingRule("step", grace_period=3, min_samples_required=2)
    found = statuses(inline.run("walk.py", values={"lr": "0.3,0.1,0.001"}, scheduler=scheduler, rung=9, slots=1))
    assert found == {0.3: "finished", 0.1: "finished", 0.001: "pruned"}


@pytest.mark.parametrize(("rung", "every", "generations"), [(6, 3, 3), (3, 10, 2)])
@pytest.mark.slow
def test_pbt_copies_checkpoints_and_records_the_lineage(inline, tmp_path, rung, every, generations):
    values = {"lr": "loguniform:1e-4:0.1", "noise": 0, "every": every}
    options = {"values": values, "samples": 4, "seeds": 2, "scheduler": "pbt", "rung": rung}
    study = inline.run("walk.py", **options)
    copies = 0
    for number, config in enumerate(study.configs):
        for seed, trial in enumerate(config.trials):
            curves = trial.curves()
            assert curves["loss"].steps.tolist() == list(range(27))
            for step, parent, lr in zip(*curves["pbt/parent"], curves["pbt/lr"].values, strict=True):
                before = study.configs[int(parent)].trials[seed].curves()["loss"].values[step]
                assert curves["loss"].values[step + 1] == pytest.approx(before * (1 - 2 * lr) ** 2)
                copies += parent != number
            assert trial.config["lr"] == curves["pbt/lr"].values[-1]
    assert copies == 2 * generations  # two seeds of one config in four
    for stop_after in (9, 10, None):
        resumed = inline.run("walk.py", stop_after=stop_after, order=5, home=tmp_path / "other", **options)
    assert resumed.values("loss").tolist() == study.values("loss").tolist()
    inline.run("walk.py", values=values, samples=4, seeds=2)
    assert len(inline.attempts) == 8


def test_confirm_compares_the_leaders_on_fresh_seeds(inline):
    study = inline.run("walk.py", values={"lr": "0.001,0.03,0.01,0.002", "steps": 9}, seeds=2, confirm=6)
    confirmation = study.confirmation
    assert [each.values["lr"] for each in study.leaders] == [0.03, 0.01, 0.002]
    assert [trial.seed for trial in confirmation.winner.trials] == list(range(2, 8))
    losses = [[expected_losses(seed, lr, 9)[-1] for seed in range(2, 8)] for lr in (0.01, 0.03)]
    lead = confirmation.comparisons[0].lead
    assert (lead.low, lead.high) == pytest.approx(tuple(stats.ttest_rel(*losses).confidence_interval()))
    assert confirmation.verdict == "ahead"


def test_max_trials_counts_over_launches_and_spares_reused_ones(inline):
    inline.run("walk.py", values={"lr": RATES[0]}, seeds=2)
    for cap, attempts, status in ((5, 4, "capped"), (5, 0, "capped"), (16, 12, "finished")):
        assert inline.run("walk.py", values=GRID, seeds=2, max_trials=cap).status == status
        assert len(inline.attempts) == attempts


def test_retries_continue_from_the_checkpoint_and_a_relaunch_tries_failures_again(inline, control):
    values = {"control": str(control.folder)}
    control.order("raise", 8)
    assert inline.run("walk.py", values=values).status == "failed"
    control.order("raise", 14)
    study = inline.run("walk.py", values=values, retries=1)
    assert [attempt.resume_from.step for attempt in inline.attempts] == [6, 12]
    assert study.status == "finished"
    assert_unbroken(study)


GENERATORS = """
import random
import numpy
import heliostat

@heliostat.job(objective="python")
def generators(config: heliostat.Config, trial):
    trial.log(0, {"python": random.random(), "numpy": numpy.random.rand()})
"""


def test_global_generators_start_from_the_trials_seed(inline, project):
    (project / "generators.py").write_text(GENERATORS)
    for trial in inline.run("generators.py", seeds=3).trials:
        assert trial.metrics == {
            "python": random.Random(trial.seed).random(),
            "numpy": np.random.RandomState(trial.seed).rand(),
        }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": {"lr": "0.1,0.2"}, "samples": 4}, "--samples needs a sampled field"),
        ({"values": {"lr": "0.1,0.2", "steps": "9,27"}, "scheduler": "asha"}, "steps cannot be swept"),
        ({"values": GRID, "scheduler": "ahsa"}, "Did you mean 'asha'"),
        ({"values": GRID, "scheduler": PopulationBasedTraining(hyperparam_mutations={"lr": [1]})}, "scheduler='pbt'"),
        ({"values": GRID, "confirm": 1}, "at least 2 seeds"),
        ({"values": {"lr": "uniform:0:1"}, "samples": 10**6}, "limit is 100,000"),
        ({"seed": 3}, "Did you mean 'seeds'"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(inline, home, options, message):
    with pytest.raises(UsageError, match=message):
        inline.run("walk.py", **options)
    assert not (home / "studies").exists()
