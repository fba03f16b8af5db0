"""Problems, whole runs on the virtual clock, the comparison, and saved models."""

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression

from heliostat_algorithms.async_sgd import report
from heliostat_algorithms.async_sgd.config import AsyncSGDConfig
from heliostat_algorithms.async_sgd.experiment import Experiment
from heliostat_algorithms.async_sgd.factory import make_problem
from heliostat_algorithms.async_sgd.problems import Dataset
from heliostat_algorithms.async_sgd.saving import Trained
from heliostat_algorithms.async_sgd.streams import Purpose, Streams
from heliostat_algorithms.async_sgd.traces import periodic_trace
from heliostat_base.errors import UsageError
from support.journals import FolderJournal

CANCER = load_breast_cancer(return_X_y=True)
DIGITS = [each[:200] for each in load_digits(return_X_y=True)]
TUNING = {"lrs": [0.01, 0.25, 8], "sizes": [1, 4], "seeds": 2, "repeats": 3}
OWN_MODEL = {"model": f"{__name__}:noisy", "model_args": {"inputs": 64, "outputs": 10}}


def noisy(inputs, outputs):
    """A user's model whose gradient depends on more than its weights and its rows."""
    nn = torch.nn
    return nn.Sequential(nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, outputs))


def configure(**settings):
    return AsyncSGDConfig(**{"driver": "simulated", "steps": 200, "baselines": [], "tuning": TUNING} | settings)


def problem_of(rows, **settings):
    config = configure(**settings)
    return make_problem(config, Dataset.prepare(config, *rows) if rows else None, seed=0)


def train(folder, features, labels, columns=None, **settings):
    config = configure(**settings)
    data = Dataset.prepare(config, features, labels, columns)
    experiment = Experiment(config, data)
    Trained.of(config, experiment.problem, data, experiment.run().point).save(folder)
    return Trained.load(folder)


def test_the_logistic_minimum_is_scikit_learn_s():
    problem, features = problem_of(CANCER, intercept=False), CANCER[0]
    peer = LogisticRegression(C=1 / (2 * 5e-4 * 569), fit_intercept=False, tol=1e-10, max_iter=1000)
    peer.fit((features - features.mean(0)) / features.std(0), CANCER[1])
    np.testing.assert_allclose(problem.minimum[0], peer.coef_[0], atol=1e-4)
    assert problem.minimum[1] == pytest.approx(0.0598398, abs=1e-7)


@pytest.mark.parametrize(("rows", "settings"), [(None, {}), (CANCER, {}), (DIGITS, {"model": "mlp"})])
def test_gradients_are_unbiased_with_the_stated_noise_and_curvature(rows, settings):
    problem, streams = problem_of(rows, **settings), Streams(1, Purpose.SAMPLE)
    start, full = problem.start, problem.full_gradient(problem.start)
    noises = np.array([problem.gradient(start, streams.at(0, job)) - full for job in range(400)])
    noise = np.sqrt((noises**2).sum(axis=1).mean())
    assert noise == pytest.approx(problem.noise().value, rel=0.15)
    assert np.linalg.norm(noises.mean(axis=0)) < 3 * noise / 20

    step = 1e-2 * full / np.linalg.norm(full)
    assert (problem.error(start + step) - problem.error(start - step)) / 2 == pytest.approx(full @ step, rel=1e-3)
    assert np.linalg.norm(problem.full_gradient(start + step) - full) / 1e-2 <= problem.smoothness().value


def test_a_network_s_smoothness_is_the_top_of_its_hessian():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(50, 3)) * [1, 2, 4]
    settings = {"model": "torch.nn:Linear", "model_args": {"in_features": 3, "out_features": 1, "bias": False}}
    problem = problem_of((features, rng.normal(size=50)), task="regression", standardise=False, **settings)
    assert problem.smoothness().value == pytest.approx(2 * np.linalg.norm(features, 2) ** 2 / 50, rel=1e-3)


def test_the_constants_say_where_they_came_from():
    config = configure(constants={"gap": 3.0})
    constants = Experiment(config, Dataset.prepare(config, *CANCER)).run().constants
    assert constants["gap"] == (3.0, "supplied")
    assert (constants["noise"].origin, constants["smoothness"].origin) == ("estimated", "computed")


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (None, {"method": "plain", "lr": 0.1, "output": "random"}),
        (None, {"method": "threshold", "output": "average", "baselines": ["plain", "sweep"]}),
        (None, {"method": "synchronous"}),
        (None, {"method": "sweep", "optimizer": "accelerated", "warm_start": True, "quadratic": {"noise": 1}}),
        (CANCER, {"method": "quantile", "optimizer": "accelerated"}),
        (DIGITS, {"optimizer": "torch.optim:Adam", **OWN_MODEL}),
    ],
)
def test_a_run_resumes_from_any_checkpoint_to_the_same_bits(rows, settings, tmp_path):
    config = configure(steps=90, checkpoint_every=37, log_every=30, **settings)
    data = Dataset.prepare(config, *rows) if rows else None
    whole = Experiment(config, data, journal=(journal := FolderJournal(tmp_path))).run()
    steps = sorted(int(folder.name) for folder in tmp_path.iterdir())
    assert steps[:3] == [37, 74, 90]
    for step in steps:
        resumed = Experiment(config, data, journal=(again := FolderJournal(tmp_path, step))).run()
        np.testing.assert_array_equal(resumed.point, whole.point)
        assert (resumed.curve, resumed.standings) == (whole.curve, whole.standings)
        assert again.rows.items() <= journal.rows.items()
        assert (30, "error") not in again.rows


def test_the_comparison_chooses_on_some_seeds_and_reports_on_others():
    config = configure(baselines=["threshold"], tuning=TUNING | {"lrs": [0.01, 0.5, 1, 8]})
    (standing,) = Experiment(config).run().standings

    def errors(seeds, **setting):
        alone = configure(method="threshold", **setting)
        return [Experiment(alone, seed=2**32 + seed).run().curve.errors[-1] for seed in seeds]

    grid = [{"lr": lr, "max_staleness": size} for lr in config.tuning.lrs for size in (1, 4)]
    assert standing.setting == min(grid, key=lambda setting: np.mean(errors([0, 1], **setting)))
    assert standing.errors == errors([2, 3, 4], **standing.setting)
    assert standing.diverged == 0


def test_averaged_sgd_weighs_each_iterate_by_about_the_cube_of_its_number():
    config = configure(method="delay_free", optimizer="averaged", lr=0.5, steps=30, quadratic={"noise": 0})
    experiment, k = Experiment(config), np.arange(1, 31)
    iterates = (1 - 0.5 * experiment.problem.curvatures) ** k[:, None]
    np.testing.assert_allclose(experiment.run().point, np.average(iterates, axis=0, weights=k * (k + 1) * (k + 2)))


def test_the_baseline_that_tuned_best_is_trained_on_the_trial_s_own_seed_and_delivered():
    config = configure(lr=1e-3, baselines=["delay_free", "sweep", "threshold", "synchronous"])
    outcome = Experiment(config, seed=5).run()
    _, sweep, threshold, synchronous = outcome.standings
    on_tuning_seeds = [Experiment(configure(method="sweep"), seed=(6 << 32) + seed).run() for seed in (0, 1)]
    assert sweep.tuning_error == pytest.approx(np.mean([each.curve.errors[-1] for each in on_tuning_seeds]))
    assert threshold.tuning_error < min(sweep.tuning_error, synchronous.tuning_error)
    alone = Experiment(configure(method="threshold", **threshold.setting), seed=5).run()
    np.testing.assert_array_equal(outcome.delivery.point, alone.point)
    assert [row["method"] for row in report.ranking(config, outcome) if row["delivered"]] == ["threshold"]


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 1e-3, "baselines": ["plain"], "deliver": "method"},
        {"lr": 1e-3, "baselines": ["delay_free"]},
        {"baselines": ["plain"], "tuning": TUNING | {"lrs": [1e9]}},
    ],
)
def test_the_trial_s_own_weights_are_delivered_if_asked_for_or_if_no_real_method_ends_lower(settings):
    outcome = Experiment(configure(**settings)).run()
    assert outcome.delivery.baseline is None
    np.testing.assert_array_equal(outcome.delivery.point, outcome.point)


def test_divergence_and_a_narrow_grid_are_reported(tmp_path):
    config = configure(method="plain", lr=1e9, baselines=["plain", "synchronous"], tuning=TUNING | {"lrs": [1e9]})
    outcome = Experiment(config, trace=periodic_trace(200, 5)).run()
    own, plain, synchronous = report.ranking(config, outcome)
    assert not np.isfinite(own["error"])
    assert (plain["diverged"], plain["setting"]) == ("3 of 3", "lr=1e+09 (edge of grid)")
    assert synchronous["setting"] == "not run: the trace has no job times"
    report.write_files(config, outcome, tmp_path)
    assert (tmp_path / "delays_and_errors.png").read_bytes().startswith(b"\x89PNG")


def test_synchronous_sgd_gets_the_same_seconds_and_fewer_gradients():
    plain, synchronous, floor = Experiment(configure(baselines=["plain", "synchronous", "delay_free"])).run().standings
    assert synchronous.curve.seconds[-1] <= plain.curve.seconds[-1] == floor.curve.seconds[-1]
    assert synchronous.curve.rounds[-1] < plain.curve.rounds[-1] / 2
    assert floor.median < synchronous.median


def test_a_logistic_model_predicts_the_user_s_labels_from_columns_in_any_order(tmp_path):
    features, labels = CANCER[0], np.array(["malignant", "benign"])[CANCER[1]]
    columns = [f"x{index}" for index in range(30)]
    trained = train(tmp_path, features, labels, columns)
    predictions = trained.predict(features, columns)
    assert (predictions == labels).mean() > 0.95
    assert (trained.predict(features[:, ::-1], [name.upper() for name in columns[::-1]]) == predictions).all()
    with pytest.raises(UsageError, match=r"lacks columns .*: x0"):
        trained.predict(features[:, 1:], columns[1:])


def test_networks_learn_and_are_applied(tmp_path):
    settings = {"optimizer": "torch.optim:Adam", "lr": 0.02, "accumulation": 1, "steps": 300}
    assert (train(tmp_path, *DIGITS, model="mlp", **settings).predict(DIGITS[0]) == DIGITS[1]).mean() > 0.9

    own = train(tmp_path, *DIGITS, **OWN_MODEL, **settings)
    assert (own.predict(DIGITS[0], module=noisy(64, 10)) == DIGITS[1]).mean() > 0.9
    with pytest.raises(UsageError, match="Pass that model"):
        own.predict(DIGITS[0])
    with pytest.raises(UsageError, match="do not fit"):
        own.predict(DIGITS[0], module=torch.nn.Linear(64, 10))


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (DIGITS, {}, "needs two classes"),
        ((CANCER[0], None), {}, "no labels"),
        ((CANCER[0], np.ones(569)), {}, "nothing to tell apart"),
        ((CANCER[0], CANCER[0][:, 0]), {"model": "mlp"}, "look like amounts"),
        ((CANCER[0][:3], np.array(["Yes", "yes", "no"])), {}, "differ only in case"),
        (CANCER, OWN_MODEL, r"fail on inputs of shape \(8, 30\)"),
        (CANCER, {"model": "nowhere:net"}, "cannot load nowhere:net"),
        (CANCER, {"model": "mlp", "model_args": {"depth": 2}}, "model_args"),
        (CANCER, {"model": "quadratic"}, "takes no data"),
        (None, {"model": "logistic"}, "needs data"),
        (None, {"baselines": ["plain+torch.optim:Adamm"]}, "cannot load"),
        (None, {"optimizer": "torch.optim:LBFGS"}, "evaluates the loss itself"),
        (None, {"optimizer": "torch.optim:Adam", "optimizer_args": {"beta": 1}}, "optimizer_args"),
        (None, {"driver": "live", "method": "quantile"}, "needs delay_bound"),
        (None, {"driver": "live", "cluster": {"workers": 1000}}, "driver=simulated"),
    ],
)
def test_bad_input_is_refused_before_any_round(rows, settings, message):
    config = configure(**settings)
    with pytest.raises(UsageError, match=message):
        Experiment(config, Dataset.prepare(config, *rows) if rows else None)


@pytest.mark.parametrize(
    "settings",
    [
        {"baselines": ["hogwild"]},
        {"baselines": ["plain", "plain+sgd"]},
        {"optimizer": "adam"},
        {"optimizer_args": {"momentum": 0.9}},
        {"task": "regression"},
        {"cluster": {"job_seconds": 0}},
    ],
)
def test_a_config_that_makes_no_sense_is_refused(settings):
    with pytest.raises(ValidationError):
        configure(**settings)
