"""Whole fits on a user's features."""

import math

import numpy as np
import pytest

from heliostat_algorithms.adaptive_gd import report
from heliostat_algorithms.adaptive_gd.config import AdaptiveGDConfig
from heliostat_algorithms.adaptive_gd.datasets import Dataset
from heliostat_algorithms.adaptive_gd.fitting import fit
from heliostat_algorithms.adaptive_gd.losses import Loss
from heliostat_algorithms.adaptive_gd.model import Model
from heliostat_algorithms.adaptive_gd.saving import Separator
from heliostat_algorithms.adaptive_gd.sums import Shard
from heliostat_base.errors import UsageError
from support.journals import FolderJournal

CODES = np.arange(60) % 3
BLOBS = np.random.default_rng(0).normal(size=(60, 3)) + 10 * np.eye(3)[CODES]
NAMES = np.array(["cat", "dog", "owl"])[CODES]
XOR = np.array([[0, 0], [1, 1], [0, 1], [1, 0], [0, 0.1]]), np.array([0, 0, 1, 1, 0])


class Polynomial(Loss):
    """(1 + m)^-k above 0, continued by its tangent."""

    def __init__(self, power=2, slope_error=0.0):
        self.power, self.slope_error = power, slope_error

    def log_value(self, margins):
        return np.log1p(-self.power * np.minimum(margins, 0)) - self.power * np.log1p(np.maximum(margins, 0))

    def log_slope(self, margins):
        return math.log(self.power) - (self.power + 1) * np.log1p(np.maximum(margins, 0)) + self.slope_error


def run(rows=None, journal=None, **settings):
    config = AdaptiveGDConfig(**{"baselines": []} | settings)
    data = Dataset.prepare(config, *rows) if rows else Dataset.generate(config.generated, 0)
    return config, data, fit(config, data, journal=journal)


@pytest.mark.parametrize("model", ["linear", "network"])
@pytest.mark.parametrize("settings", [{}, {"standardise": True}, {"standardise": True, "intercept": False}])
def test_saved_weights_give_the_fit_s_own_margins_on_raw_features(model, settings, tmp_path):
    features, labels = BLOBS[CODES < 2] * [1, 2, 0.5] + [0, 0, 3], NAMES[CODES < 2]
    config, data, outcome = run((features, labels, ["a", "b", "c"]), model=model, **settings)
    Separator.of(Model.of(config), data, outcome.weights, outcome.score.log_risk).save(tmp_path)
    saved = Separator.load(tmp_path)
    assert np.linalg.norm(data.inputs, axis=1).max() == pytest.approx(1)
    assert (saved.scores(features) * data.signs).min() == pytest.approx(outcome.score.lowest)
    assert saved.predict(features[:, ::-1], ["C", "B", "A"]).tolist() == labels.tolist()


@pytest.mark.parametrize(("labels", "positive"), [(NAMES, "Dog"), (CODES.astype(float), 1), (CODES, "1")])
def test_one_class_is_told_from_the_rest(labels, positive):
    _, data, outcome = run((BLOBS, labels), positive=positive)
    separator = Separator.of(Model(), data, outcome.weights, 0.0)
    assert separator.predict(BLOBS).tolist() == separator.as_predicted(labels).tolist() == (CODES == 1).tolist()


def test_it_stops_at_a_target_risk_within_two_burn_ins_or_at_a_certified_margin():
    *_, outcome = run(target_risk=1e-30, steps=10_000)
    assert outcome.score.log_risk <= math.log(1e-30)
    assert outcome.progress.step < 200
    *_, outcome = run(margin_share=0.9, lr=10, steps=10_000, solver=False)
    assert outcome.progress.step < 10_000
    assert 0.09 < outcome.progress.history["margin"][-1] <= 0.1 <= outcome.progress.margin_bound + 1e-12


def test_inseparable_rows_are_named_or_bounded():
    with pytest.raises(UsageError, match=r"not linearly separable.* 4 data rows already overlap"):
        run(XOR)
    config, _, outcome = run(XOR, require_separable=False)
    assert report.verdict(config, outcome) == "not linearly separable"
    config, _, outcome = run(XOR, solver=False)
    assert report.verdict(config, outcome).startswith("not separated: no margin is above 0.00")
    config, _, outcome = run(steps=2, lr=1000, generated={"margin": 0.03})
    assert "burn-in is up to 1,112 steps" in report.verdict(config, outcome)


def test_a_loss_of_one_s_own_separates_and_is_promised_nothing():
    *_, outcome = run(loss=f"{__name__}:Polynomial", loss_args={"power": 3}, lr=10)
    assert not outcome.score.mistakes
    assert "guarantee" not in outcome.progress.history


def test_every_baseline_separates_and_is_drawn(tmp_path):
    config, _, outcome = run(baselines=AdaptiveGDConfig().baselines, generated={"margin": 0.2})
    assert [row["mistakes"] for row in report.table(config, outcome)] == [0] * 7
    for each in outcome.baselines:
        assert 0 < each.margin <= 0.2 + 1e-9
        assert each.first_separating <= each.passes[-1] <= 300
        if each.name in ("constant_small", "adaptive_unit", "lbfgs"):
            assert (np.diff(each.log_logistic_risks) <= 0).all()
    report.draw(config, outcome, tmp_path / "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("model", ["linear", "network"])
def test_a_fit_resumes_from_any_checkpoint_to_the_same_bits(model, tmp_path, monkeypatch):
    *_, whole = run(journal=FolderJournal(tmp_path), model=model, steps=50)
    pull, calls = Shard.pull, []
    monkeypatch.setattr(Shard, "pull", lambda *arguments: calls.append(1) or pull(*arguments))
    for step in (10, 50):
        calls.clear()
        *_, resumed = run(journal=FolderJournal(tmp_path, step), model=model, steps=50)
        assert (resumed.weights.tobytes(), resumed.progress) == (whole.weights.tobytes(), whole.progress)
        assert len(calls) == 2 + 50 - step


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ((BLOBS, NAMES), {}, "3 classes .* positive=CLASS"),
        ((BLOBS, NAMES), {"positive": "eel"}, "none of the labels"),
        ((0 * BLOBS, CODES > 0), {"intercept": False}, "length 0"),
        (None, {"margin": 0.2}, "cannot be right"),
        (None, {"loss": "math:nothing"}, "cannot load"),
        (None, {"loss": "builtins:dict"}, "must be a subclass"),
        (None, {"loss": f"{__name__}:Polynomial", "loss_args": {"k": 1}}, "loss_args"),
        (None, {"loss": f"{__name__}:Polynomial", "loss_args": {"slope_error": 0.1}}, "log_slope is not"),
    ],
)
def test_bad_input_is_refused(rows, settings, message):
    with pytest.raises(UsageError, match=message):
        run(rows, **settings)
